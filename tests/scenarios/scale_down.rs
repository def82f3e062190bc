//! Which pods a scale-down takes, and that nothing stalls it.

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
fn a_bare_replica_set_gets_fresh_costs_through_its_scale_subresource_too() {
    let t = Test::shared();
    // Only the template has the mode label. One pod runs, and the others stay Pending for the scale-downs to take.
    let alone = json!({"labelSelector": {"matchLabels": {"app": "bare"}}, "topologyKey": "kubernetes.io/os"});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [alone]}});
    let worker = t.worker("bare").gauge().set("idle-after", "1h").patch(json!({"spec": {"affinity": affinity}}));
    let mut replicas = 16;
    t.apply_object(json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "bare"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": "bare"}}, "template": worker.template()},
    }));
    let pod = eventually("one pod runs", || t.pods("app=bare").into_iter().find(Pod::is_ready)).name_any();

    let sets = t.api::<ReplicaSet>();
    for through_scale in [true, false] {
        t.start_job(&pod, Job::sleep());
        t.wait_pod(&pod, "costs as a busy pod", |pod| pod.state() == Some("busy") && pod.cost() > Some(0));
        t.end_jobs(&pod);
        eventually("its count is zero", || t.agent_view(&pod)["reason"].to_string().contains("quiet"));
        // The webhook waits only so long, and this machine may be slower. Then a further scale-down does it.
        eventually("a scale-down has lowered its cost", || {
            if replicas > 1 {
                replicas -= 1;
                let fewer = Patch::Merge(json!({"spec": {"replicas": replicas}}));
                if through_scale {
                    t.block_on(sets.patch_scale("bare", &Default::default(), &fewer)).unwrap();
                } else {
                    t.block_on(sets.patch("bare", &Default::default(), &fewer)).unwrap();
                }
            }
            t.pod(&pod).cost() < Some(0)
        });
    }
    assert_eq!(t.jobs_cut(), 0);
}

/// `make bench ONLY=stalls` judges the times.
#[test]
fn no_scale_down_is_stalled_by_a_changing_status_a_frozen_agent_or_a_frozen_controller() {
    let t = Setup::private(1).faults().start();
    let calls = || t.controller_metric(r#"admissions_total{webhook="scale-down",outcome="passed"}"#);
    t.unscheduled_deployment("plain", false, 2);
    let stock = t.while_status_changes("plain", || t.time_scale("plain", 1));
    assert_eq!(calls(), 0.0, "a workload with no label never calls the controller");

    t.worker("churning").gauge().deployment(4);
    t.while_status_changes("churning", || {
        let healthy = t.time_scale("churning", 3);
        assert!(calls() > 0.0, "the scale-down was held");
        t.during(Fault::AgentFrozen, "node1", || {
            announce(&format!("with the agent frozen: {:.1?}", t.time_scale("churning", 2)));
        });
        let frozen = t.while_controller_is_frozen(|| t.time_scale("churning", 1));
        announce(&format!(
            "with the controller frozen: {frozen:.1?}; with neither: {healthy:.1?}; with no label: {stock:.1?}"
        ));
    });

    let crowd: Vec<_> = (0..count(6, 24)).map(|number| format!("crowd-{number}")).collect();
    crowd.iter().for_each(|name| t.unscheduled_deployment(name, true, 3));
    let healthy = t.time_scale_up_behind(&crowd, 2, "plain", 2);
    let frozen = t.while_controller_is_frozen(|| {
        let took = t.time_scale_up_behind(&crowd, 1, "plain", 3);
        let controllers = || t.system_pods("controller");
        eventually("the frozen replica leaves its Service", || controllers().iter().all(|pod| !pod.is_ready()));
        assert!(controllers().iter().all(|pod| pod.restarts() == 0), "it is still frozen");
        took
    });
    announce(&format!(
        "a scale-up behind {} scale-downs: {healthy:.1?}, and {frozen:.1?} with the controller frozen",
        crowd.len()
    ));
}
