//! What the node reads on Debian's Linux 5.10, which gives `0` for what any thread waits for.

use idlefirst_tests::*;

use crate::seeing_work::is_seen_and_drained;

fn on_the_old_kernel() -> Test {
    let t = Test::shared();
    assert!(t.on_node("node1", "uname -r").starts_with("5.10."));
    t
}

#[test]
#[ignore = "needs a virtual machine: make test-old-kernel"]
fn a_logged_job_is_seen_and_drained() {
    let t = on_the_old_kernel();
    is_seen_and_drained(&t, &t.worker("logs").logs().pod());
}

/// The test worker runs under Celery's command line, with one child that reads a pipe as an idle pool process does.
#[test]
#[ignore = "needs a virtual machine: make test-old-kernel"]
fn an_idle_pool_whose_waits_do_not_show_is_not_busy_and_says_why() {
    let t = on_the_old_kernel();
    let script = "mkfifo /shell/jobs; cat <>/shell/jobs & exec -a 'celery worker' /worker";
    let pod = t.worker("pool").shell(script, &[]).pod();
    t.wait_pod(&pod, "says what to set", |pod| {
        pod.annotation(DETAIL).is_some_and(|detail| detail.contains("the kernel does not tell"))
    });
    t.wait_state(&pod, "idle");
    assert_eq!(t.agent_view(&pod)["coverage"], "cpu-only");
}
