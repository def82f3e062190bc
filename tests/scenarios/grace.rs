//! After a drain the app gets its own grace period: no less, and not the hours that the kubelet would allow.

use std::time::SystemTime;

use idlefirst_tests::*;

pub fn stubborn<'t>(t: &'t Test, name: &str) -> Workload<'t> {
    t.worker(name).gauge().arg("--on-term=ignore")
}

pub fn is_alive(t: &Test, pod: &str) -> bool {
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
    assert!(history.when(&idle, deleted, |change| change.gone) >= deleted + secs(6 + 3));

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
    let t = Setup::private(1).value("agent.enforceGrace=false").value("controller.enabled=false").start();
    let pod = stubborn(&t, "lingers").pod();
    t.wait_state(&pod, "idle");
    t.delete(&pod);
    t.wait_note(&pod, "signal TERM");
    t.wait_event(&pod, "GraceNotEnforced");
    assert!(is_alive(&t, &pod));
    assert_eq!(t.jobs_cut(), 0);
}
