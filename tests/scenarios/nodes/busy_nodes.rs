//! Workers that always have a job, on a node that the autoscaler could do without. The autoscalers are the models.

use std::time::Duration;

use idlefirst_tests::autoscaler::{ClusterAutoscaler, Karpenter, Model, Pool};
use idlefirst_tests::*;

use super::pool::{Side, autoscaled, side_by_side};

/// The first is no multiple of the others, so a pod's two slots are never empty together.
const FIRST_JOB: Duration = secs(20);
const LATER_JOB: Duration = secs(8);

#[test]
fn a_node_that_jobs_hold_in_turn_is_consolidated_and_no_job_is_cut() {
    let t = autoscaled().weight(4).start();
    // Under Cluster Autoscaler the last jobs outlast its cap on the grace period, and the pod's own grace.
    let past_the_cap = ClusterAutoscaler::MAX_GRACE + secs(8);
    side_by_side(&[&|| play(&t, "busy-k", Karpenter::default(), Pool::karpenter(), secs(4)), &|| {
        play(&t, "busy-ca", ClusterAutoscaler::default(), Pool::node_group(), past_the_cap)
    }]);
    assert_eq!(t.jobs_cut(), 0);
}

fn awaits_consolidation(pod: &Pod) -> bool {
    pod.annotation(DETAIL).is_some_and(|detail| detail.contains(r#""awaitsConsolidation":true"#))
}

fn play(t: &Test, name: &'static str, model: impl Model, pool: Pool, drain: Duration) {
    let side = Side::start(t, name, model, pool);
    side.fill_first_node();
    let deploy = |name, shape: fn(Workload) -> Workload| {
        side.deploy(name, 1, |worker| shape(worker.unset("gauge").cpu("100m").set("protect-after", "2s"))).remove(0)
    };
    // One runs a job at a time. The other two run two, so their counts never reach zero.
    let single = deploy("single", |worker| worker.gauge().set("stop", "signal:TSTP"));
    let overlapping = [
        deploy("held", |worker| worker.holds().arg("--slots=2")),
        deploy("logged", |worker| worker.logs().set("stop", "signal:TSTP").arg("--slots=2")),
    ];
    let (node, history) = (side.node_of(&single), t.history());
    side.start_job(&single);
    for pod in &overlapping {
        t.start_job(pod, Job::sleep().lasting(FIRST_JOB));
        t.set_queue(pod, vec![Job::sleep().lasting(LATER_JOB); 100]);
    }
    eventually("all are protected", || overlapping.iter().all(|pod| side.model.sees_protected(pod)));

    // A protected job ends while others hold the node, so that pod's next job is not protected.
    t.end_jobs(&single);
    t.wait_pod(&single, "has no job", |pod| !pod.is_protected());
    t.start_job(&single, Job::sleep());
    t.wait_pod(&single, "awaits consolidation", |pod| awaits_consolidation(pod) && !pod.is_protected());
    side.make_room();

    t.wait_pod(&single, "is evicted", Pod::is_terminating);
    holds_for(drain, "its job runs on", || t.is_working(&single));
    t.end_jobs(&single);
    side.model.wait_removed(&node);
    for pod in &overlapping {
        let mut changes = history.of(pod).into_iter().skip_while(|change| !change.pod.is_protected());
        let exposed = changes.find(|change| !change.pod.is_protected() || change.pod.is_terminating()).unwrap();
        let first_ended = t.runs(pod)[0].finished.expect("its first job has finished");
        // The worker gives up its hold, and logs the end, only once the ledger has the end.
        assert!(first_ended <= exposed.at, "{pod} lost its protection in mid-job");
        assert!(awaits_consolidation(&exposed.pod), "{pod}: {:?}", exposed.pod.annotation(DETAIL));
    }
}
