//! A node's own end is a deadline for every drain on it.

use std::time::SystemTime;

use idlefirst_tests::*;

#[test]
fn a_long_job_gets_its_term_in_time_to_save_its_state() {
    let t = Setup::own_node().start();
    let worker = |name| t.worker(name).arg("--on-term=save");
    // The first one's own grace is nearly all of a spot notice, so its deadline comes within seconds.
    let (spot, stock) = (worker("spot").holds().grace(100).pod(), worker("stock").stock().pod());
    let expiring = worker("expiring").gauge().pod();
    [&spot, &stock, &expiring].into_iter().for_each(|pod| drop(t.start_job(pod, Job::sleep())));
    t.wait_pod(&spot, "is protected", Pod::is_protected);

    let noticed = SystemTime::now();
    let taint = json!({"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"});
    t.patch_node(t.node(), json!({"spec": {"taints": [taint]}}));
    t.wait_pod(&spot, "has given up its protection", |pod| !pod.is_protected());
    let address =
        "nsenter --net=/proc/$(pgrep -f '^/worker.*--holds')/ns/net curl -s --noproxy '*' 127.0.0.1:9478/v1/holds";
    eventually("the app can read its deadline", || {
        serde_json::from_str::<Value>(&t.on_node(t.node(), address)).unwrap()["deadline"].is_string()
    });
    let why = t.plugin(&["why", &spot, "-n", &t.namespace], "");
    assert!(String::from_utf8_lossy(&why.stdout).contains("Its node ends at"), "{why:?}");
    [&spot, &stock].into_iter().for_each(|pod| t.delete(pod));
    for pod in [&spot, &stock] {
        assert!(t.wait_note(pod, "saved") < noticed + secs(120));
    }
    t.wait_event(&spot, "since the node is about to end");

    let end = SystemTime::now() + secs(20);
    t.while_node_ends(t.node(), end, || {
        t.delete(&expiring);
        assert!(t.wait_note(&expiring, "saved") >= end - secs(3 + 3 + 1), "the job has what time there is");
    });
    assert_eq!(t.workers_cut(), [spot, stock, expiring]);
}
