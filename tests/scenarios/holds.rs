//! Holds: `drain-hook run` and the sidecar.

use idlefirst_tests::*;

/// The example that users copy.
const HELD_LOOP: &str = include_str!("../../deploy/examples/holds/loop.sh");
const STOCK_LOOP: &str = "trap 'exit 0' TERM; while :; do \"$@\"; done";

/// A shell loop of one-job workers, with nothing set but `holds`. Its jobs outlast its grace.
fn looping<'t>(t: &'t Test, name: &str, script: &str) -> Workload<'t> {
    let defaults = json!({"metadata": {"annotations": null}});
    t.worker(name).patch(defaults).set("holds", "true").grace(1).shell(script, &["/worker", "once"])
}

#[test]
fn a_run_loop_on_an_endless_queue_loses_no_job_to_rollouts_and_scale_downs() {
    let t = Setup::shared().weight(3).start();
    let of = |name: &str, runs: &[Run]| runs.iter().filter(|run| run.worker.starts_with(name)).count();
    let until_all_work = |pods: Vec<String>| eventually("all work", || pods.iter().all(|pod| t.is_working(pod)));
    let replicas = count(2, 4);
    t.endless_queue(Some(Job::sleep().lasting(secs(count(6, 4)))));
    for (name, workload) in
        [("held", looping(&t, "held", HELD_LOOP)), ("stock", looping(&t, "stock", STOCK_LOOP).stock())]
    {
        until_all_work(workload.deployment(replicas));
        loop {
            until_all_work(t.rollout_restart(name));
            until_all_work(t.scale(name, 1));
            if of(name, &t.records().runs) >= count(1, 200) {
                break;
            }
            until_all_work(t.scale(name, replicas));
        }
        t.scale(name, 0);
        eventually("every pod ends", || t.pods(&format!("app={name}")).is_empty());
    }
    let (cut, all) = (t.cut_runs(), t.records().runs);
    let [held, stock] = ["held", "stock"].map(|name| (of(name, &cut), of(name, &all)));
    println!("jobs cut: {} of {} under `drain-hook run`, {} of {} on stock", held.0, held.1, stock.0, stock.1);
    assert!(held.0 == 0 && stock.0 > 0);
}

#[test]
fn the_last_message_runs_once_when_its_worker_is_scaled_to_zero() {
    let t = Test::shared();
    let held = looping(&t, "held", HELD_LOOP).deployment(1).remove(0);
    let stock = looping(&t, "stock", STOCK_LOOP).stock().deployment(1).remove(0);
    for (name, pod) in [("held", &held), ("stock", &stock)] {
        t.start_job(pod, Job::sleep());
        t.scale(name, 0);
    }
    t.wait_gone(&stock);
    t.wait_event(&held, "Waiting for the work to end (holds: 1)");
    t.push_job(&held, Job::sleep());
    t.end_jobs(&held);
    t.wait_gone(&held);
    assert_eq!((t.runs(&held).len(), t.records().queue.len()), (1, 1));
    assert_eq!(t.workers_cut(), [stock]);
}

#[test]
fn a_stop_file_on_a_read_only_root_is_reported_and_the_hold_still_drains() {
    let t = Test::shared();
    t.restrict_namespace();
    let worker = |name| t.worker(name).restricted().container(json!({"securityContext": {"runAsUser": 12345}}));
    let (pod, stock) = (worker("held").holds().set("stop", "file:/stop").pod(), worker("stock").stock().pod());
    for pod in [&pod, &stock] {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
    }
    assert!(t.wait_event(&pod, "StopFailed").contains("Read-only file system"));
    t.wait_gone(&stock);
    eventually("the gate is closed", || t.logs(&pod, "worker").contains("waiting: holds"));
    t.push_job(&pod, Job::sleep());
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.runs(&pod).len(), 1);
    assert_eq!(t.workers_cut(), [stock]);
}

#[test]
fn a_container_that_failed_its_probe_takes_holds_again_in_its_next_life() {
    let t = Test::shared();
    let probe = json!({"httpGet": {"path": "/healthz", "port": WORKER_PORT}, "periodSeconds": 2, "timeoutSeconds": 20});
    // With this grace the gate's own expiry is too far off to be what opens it.
    let pod =
        t.worker("sick").holds().arg("--on-term=finish").grace(600).container(json!({"livenessProbe": probe})).pod();
    t.start_job(&pod, Job::sleep());
    t.http(&pod, WORKER_PORT, "POST", "/sicken").unwrap();
    t.wait_note(&pod, "signal TERM");
    t.end_jobs(&pod);
    t.wait_pod(&pod, "has restarted", |pod| pod.restarts() == 1 && pod.is_ready());
    t.start_job(&pod, Job::sleep());
    t.wait_state(&pod, "busy");
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_gauge_that_the_node_cannot_read_is_read_from_inside_the_pod() {
    let t = Test::shared();
    // The workers take no hold, so only the gauge shows their jobs.
    let relayed = ["refused", "dropped"].map(|outsiders| {
        t.worker(outsiders).gauge().set("holds", "true").arg(&format!("--outsiders={outsiders}")).pod()
    });
    let no_sidecar = t.worker("no-sidecar").gauge().arg("--outsiders=dropped").pod();
    let stock = t.worker("stock").stock().pod();
    t.wait_state(&no_sidecar, "unknown");
    for pod in &relayed {
        t.wait_state(pod, "idle");
        t.start_job(pod, Job::sleep());
        t.wait_pod(pod, "is protected", |pod| pod.is_protected());
    }
    [&no_sidecar, &stock].into_iter().for_each(|pod| _ = t.start_job(pod, Job::sleep()));

    let hooked = [&relayed[0], &relayed[1], &no_sidecar];
    hooked.into_iter().chain([&stock]).for_each(|pod| t.delete(pod));
    t.wait_gone(&stock);
    holds_for(secs(5), "the jobs run on", || hooked.iter().all(|pod| t.is_working(pod)));
    hooked.iter().for_each(|pod| t.end_jobs(pod));
    hooked.iter().for_each(|pod| t.wait_gone(pod));
    assert_eq!(t.workers_cut(), [stock]);
}
