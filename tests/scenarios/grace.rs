//! After a drain the app gets its own grace period: no less, and not the hours that the kubelet would allow.

use std::time::SystemTime;

use idlefirst_tests::*;

fn stubborn<'t>(t: &'t Test, name: &str) -> Workload<'t> {
    t.worker(name).gauge().arg("--on-term=ignore")
}

fn is_alive(t: &Test, pod: &str) -> bool {
    t.http(pod, WORKER_PORT, "GET", "/healthz").is_ok()
}

#[test]
fn a_pod_that_ignores_term_goes_after_its_own_grace() {
    let t = Test::shared();
    let history = t.history();
    let [idle, busy] = ["idle", "busy"].map(|name| stubborn(&t, name).grace(6).pod());
    t.start_job(&busy, Job::sleep());
    let deleted = SystemTime::now();
    t.delete(&idle);
    t.delete(&busy);
    // Its own grace, and the time that is allowed for its TERM to come.
    assert!(history.when(&idle, deleted, |change| change.gone) >= deleted + secs(6 + 5));

    let ended = SystemTime::now();
    t.end_jobs(&busy);
    assert!(
        history.when(&busy, ended, |change| change.gone) >= ended + secs(6),
        "the grace counts from the drain's end"
    );
    for pod in [idle, busy] {
        assert_eq!(t.notes(&pod), ["up", "signal TERM"]);
        t.wait_event(&pod, "grace");
    }
    assert_eq!(t.jobs_cut(), 0);
}

/// The control for the test above.
#[test]
fn without_the_capability_the_agent_runs_and_such_a_pod_lingers() {
    let t = Setup::private(1).value("agent.enforceGrace=false").start();
    let pod = stubborn(&t, "lingers").pod();
    t.wait_state(&pod, "idle");
    t.delete(&pod);
    t.wait_note(&pod, "signal TERM");
    holds_for(secs(13), "the app lingers", || is_alive(&t, &pod));
    assert_eq!(t.jobs_cut(), 0);
}

/// With the kubelet away no hook runs, which must not pass for a finished drain.
#[test]
fn nothing_is_killed_while_the_kubelet_is_stopped() {
    let t = Test::private(1);
    let pods = ["kept", "draining", "deleted-unseen", "idle-unseen"].map(|name| stubborn(&t, name).grace(2).pod());
    let [kept, draining, deleted_unseen, idle_unseen] = &pods;
    for pod in [kept, draining, deleted_unseen] {
        t.start_job(pod, Job::sleep());
    }
    t.delete(draining);
    t.wait_draining(draining);
    // Its hook runs and lets go for a failed probe, but the kubelet stops before it has killed the container.
    let reprieved = stubborn(&t, "reprieved").grace(2).fragile().pod();
    t.break_pod(&t.pod(&reprieved), PodFault::FailedLiveness);
    t.wait_note(&reprieved, "signal TERM");

    t.stop("node1", "kubelet");
    eventually("that drain is forgotten", || t.agent_view(&reprieved)["drain"].is_null());
    t.start_job(&reprieved, Job::sleep());
    t.delete(&reprieved);
    t.delete(deleted_unseen);
    t.delete(idle_unseen);
    let untouched = |pod: &String| is_alive(&t, pod) && t.notes(pod) == ["up"];
    holds_for(secs(12), "every process lives", || pods.iter().all(untouched) && t.is_working(&reprieved));
    t.end_jobs(&reprieved);

    t.start("node1", "kubelet");
    t.wait_gone(idle_unseen);
    holds_for(secs(4), "the drains go on", || [kept, draining, deleted_unseen].into_iter().all(untouched));
    for pod in [draining, deleted_unseen] {
        t.end_jobs(pod);
    }
    t.wait_gone(draining);
    t.wait_gone(deleted_unseen);
    assert!(untouched(kept));
    assert_eq!(t.jobs_cut(), 0);
}
