//! Four workers, two of them busy, are scaled to two.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use idlefirst_tests::*;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use kube::api::Patch;

/// How many busy pods the ReplicaSet chose to delete.
fn play_round(t: &Test, round: usize, managed: bool) -> usize {
    let name = format!("round-{round}");
    // On a starved machine a light job gets nothing in some seconds.
    let workload = t.worker(&name).cpu("100m").sees_light_jobs().set("idle-after", "4s");
    let mut pods = if managed { workload } else { workload.stock() }.deployment(4);
    fastrand::Rng::with_seed(round as u64).shuffle(&mut pods);
    let (busy, idle) = pods.split_at(2);
    for pod in busy {
        t.start_job(pod, Job::light());
    }
    if managed {
        busy.iter().for_each(|pod| drop(t.wait_state(pod, "busy")));
        idle.iter().for_each(|pod| drop(t.wait_state(pod, "idle")));
    }

    let survivors = t.scale(&name, 2);
    pods.iter().filter(|pod| !survivors.contains(pod) && !managed).for_each(|pod| t.wait_gone(pod));
    busy.iter().for_each(|pod| t.end_jobs(pod));
    t.block_on(t.api::<Deployment>().delete(&name, &Default::default())).unwrap();
    busy.iter().filter(|pod| !survivors.contains(pod)).count()
}

#[test]
fn a_scale_down_takes_the_idle_pods() {
    let t = Setup::shared().weight(3).start();
    let rounds = count(3, 20);
    let deleted: usize = (0..rounds).map(|round| play_round(&t, round, true)).sum();
    println!("idlefirst: {deleted} of {} busy pods deleted", rounds * 2);
    assert_eq!(deleted, 0);
    assert_eq!(t.jobs_cut(), 0);
    eventually("every pod has ended", || t.pods("app").is_empty());
}

#[test]
fn stock_kubernetes_takes_busy_pods_as_readily() {
    let t = Setup::shared().weight(2).start();
    let (mut rounds, mut deleted) = (0, 0);
    // One round in six is lucky, so the short form plays on until one is not.
    while rounds < 20 && count(deleted == 0, true) {
        deleted += play_round(&t, rounds, false);
        rounds += 1;
    }
    println!("stock: {deleted} of {} busy pods deleted", rounds * 2);
    assert!(count(1..=2, 10..=30).contains(&deleted), "{deleted} in {rounds} rounds");
    assert_eq!(t.jobs_cut(), deleted);
}

#[test]
fn a_pod_that_has_just_finished_goes_before_one_that_works() {
    let t = Test::shared();
    for (name, worker) in [("held", t.worker("held").holds()), ("gauged", t.worker("gauged").gauge())] {
        let pods = worker.set("idle-after", "1h").deployment(4);
        for pod in &pods {
            t.start_job(pod, Job::sleep());
            t.wait_state(pod, "busy");
        }
        // Those that would otherwise stay.
        let mut by_cost = pods.clone();
        by_cost.sort_by_key(|pod| t.pod(pod).cost());
        let (working, finished) = by_cost.split_at(2);
        finished.iter().for_each(|pod| t.end_jobs(pod));
        eventually("their counts are zero", || {
            finished.iter().all(|pod| t.agent_view(pod)["reason"].to_string().contains("quiet"))
        });
        // The webhook waits only so long, and this machine may be slower. `make bench` has it in one step.
        let cost = |pod: &String| t.get::<Pod>(pod).and_then(|pod| pod.cost());
        // So a first scale-down has an idle pod to take.
        t.scale(name, 5).iter().filter(|pod| !pods.contains(pod)).for_each(|new| drop(t.wait_state(new, "idle")));
        t.scale(name, 4);
        eventually("the scale-down has lowered their costs", || {
            finished.iter().map(cost).max() < working.iter().map(cost).min()
        });
        let kept = t.scale(name, 2);
        assert!(working.iter().all(|pod| kept.contains(pod)), "{name}: {kept:?} of {by_cost:?}");
    }
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_replica_set_whose_status_keeps_changing_shrinks_even_with_its_agent_frozen() {
    let t = Setup::own_node().start();
    t.worker("churning").gauge().deployment(3);
    let sets = t.api::<ReplicaSet>();
    let name = t.block_on(sets.list(&Default::default())).unwrap().items[0].name_any();
    let has_shrunk = AtomicBool::new(false);
    std::thread::scope(|scope| {
        // The ReplicaSet's controller puts the count right again, which is a second change.
        scope.spawn(|| {
            let (wrong, began) = (Patch::Merge(json!({"status": {"fullyLabeledReplicas": 0}})), Instant::now());
            while !has_shrunk.load(Relaxed) && began.elapsed() < secs(300) {
                t.block_on(sets.patch_status(&name, &Default::default(), &wrong)).unwrap();
                std::thread::sleep(millis(200));
            }
        });
        let shrinks_to = |replicas: i32| {
            t.patch::<Deployment>("churning", json!({"spec": {"replicas": replicas}}));
            eventually("the ReplicaSet shrinks", || json!(t.get::<ReplicaSet>(&name))["spec"]["replicas"] == replicas);
        };
        shrinks_to(2);
        t.during(Fault::AgentFrozen, t.node(), || shrinks_to(1));
        has_shrunk.store(true, Relaxed);
    });
}
