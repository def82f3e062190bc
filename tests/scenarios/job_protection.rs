//! A pod holds its node exactly while it works.

use idlefirst_tests::*;

#[test]
fn protection_lasts_from_a_jobs_start_to_its_end_through_an_agent_restart() {
    let t = Setup::private(1).audit().start();
    let history = t.history();
    let [pod, idle] = ["works", "rests"].map(|name| t.worker(name).gauge().pod());
    let control = t.worker("control").stock().pod();
    t.wait_state(&pod, "idle");
    t.wait_state(&idle, "idle");
    assert_eq!(history.values(&pod, DO_NOT_DISRUPT), ["-"]);

    t.start_job(&pod, Job::sleep());
    t.start_job(&control, Job::sleep());
    let protected = t.wait_pod(&pod, "is protected", Pod::is_protected);
    assert!(protected.cost() > t.pod(&idle).cost());

    let writes_to_idle =
        || t.api_writes("idlefirst-agent").iter().filter(|write| write["objectRef"]["name"] == idle).count();
    let before = writes_to_idle();
    t.restart_agent("node1");
    eventually("the new agent has measured the pod", || t.agent_view(&pod)["state"] == "busy");
    holds_for(secs(5), "the pod stays protected", || t.pod(&pod).is_protected());
    assert!(before > 0);
    assert_eq!(writes_to_idle(), before, "a restart rewrites nothing that is right");

    let ended = std::time::SystemTime::now();
    t.end_jobs(&pod);
    history.when(&pod, ended, |change| change.pod.state() == Some("idle") && !change.pod.is_protected());
    assert_eq!(history.values(&pod, DO_NOT_DISRUPT), ["-", "true", "-"]);
    assert_eq!(history.values(&pod, SAFE_TO_EVICT), ["-", "false", "-"]);
    assert_eq!(history.values(&idle, DO_NOT_DISRUPT), ["-"]);
    assert!(history.of(&control).iter().all(|change| change.pod.annotations().is_empty()));
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn removing_the_label_releases_a_busy_pod() {
    let t = Test::shared();
    let pod = t.worker("leaves").gauge().pod();
    t.start_job(&pod, Job::sleep());
    t.wait_pod(&pod, "is protected", Pod::is_protected);
    t.patch::<Pod>(&pod, json!({"metadata": {"labels": {"idlefirst.io/mode": null}}}));
    let published = [STATE, DETAIL, COST, DO_NOT_DISRUPT, SAFE_TO_EVICT];
    t.wait_pod(&pod, "is released", |pod| published.iter().all(|key| pod.annotation(key).is_none()));
    assert_eq!(t.jobs_cut(), 0);
}
