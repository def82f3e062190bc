//! What others set is theirs.

use std::time::SystemTime;

use idlefirst_tests::*;

use super::start_protected_job;

fn annotate(t: &Test, pod: &str, key: &str, value: Value) {
    t.patch::<Pod>(pod, json!({"metadata": {"annotations": {key: value}}}));
}

/// With no rank by node, other tests' pods cannot cause a write.
fn worker<'t>(t: &'t Test, name: &str) -> Workload<'t> {
    t.worker(name).gauge().set("pack", "false")
}

#[test]
fn a_hand_set_do_not_disrupt_is_left_and_reported_until_it_is_removed() {
    let t = Test::shared();
    let history = t.history();
    let pod = worker(&t, "pinned").patch(json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})).pod();
    assert!(t.wait_event(&pod, "KeySetByOthers").contains(DO_NOT_DISRUPT));
    start_protected_job(&t, &pod);
    t.end_jobs(&pod);
    let idle = t.wait_state(&pod, "idle");
    assert_eq!(idle.annotation(SAFE_TO_EVICT), None);
    holds_for(secs(5), "nothing is written", || t.pod(&pod).annotations() == idle.annotations());
    assert_eq!(history.values(&pod, DO_NOT_DISRUPT), ["true"]);

    // Moving off it in mid-job needs no restart.
    start_protected_job(&t, &pod);
    annotate(&t, &pod, DO_NOT_DISRUPT, Value::Null);
    t.wait_pod(&pod, "is protected by idlefirst", Pod::is_protected);
    t.end_jobs(&pod);
    t.wait_pod(&pod, "is released", super::is_released);
}

#[test]
fn a_rivals_cost_stands_and_starts_no_write_loop() {
    let t = Test::shared();
    let history = t.history();
    let pod = worker(&t, "contested").pod();
    t.wait_state(&pod, "idle");
    annotate(&t, &pod, COST, json!("100"));
    assert!(t.wait_event(&pod, "KeySetByOthers").contains(COST));
    start_protected_job(&t, &pod);

    let contest = SystemTime::now();
    for cost in 101..=110 {
        annotate(&t, &pod, COST, json!(cost.to_string()));
        holds_for(millis(500), "the rival's cost stands", || t.pod(&pod).cost() == Some(cost));
    }
    let last = history.when(&pod, contest, |change| change.pod.cost() == Some(110));
    let versions = history.of(&pod).into_iter().filter(|c| c.pod.cost() > Some(100) && c.at <= last).count();
    assert!(versions <= 11, "{versions} versions: the rival's ten, and at most one for the job's age");
    assert_eq!(t.events(&pod).iter().filter(|event| event.contains("KeySetByOthers")).count(), 1);

    annotate(&t, &pod, COST, Value::Null);
    t.wait_pod(&pod, "has idlefirst's cost again", |pod| pod.cost() > Some(110));
}
