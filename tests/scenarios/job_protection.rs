//! A pod holds its node exactly while it works.

use idlefirst_tests::*;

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
