//! A scale-down under the model of Cluster Autoscaler, beside a stock node group that loses its jobs.

use idlefirst_tests::autoscaler::{ClusterAutoscaler, Pool};
use idlefirst_tests::*;

use super::pool::{Side, autoscaled, side_by_side};

#[test]
fn a_scale_down_waits_for_the_jobs_and_then_takes_the_node() {
    let t = autoscaled().weight(3).start();
    let play = |name| {
        let side = Side::start(&t, name, ClusterAutoscaler::default(), Pool::node_group());
        side.fill_first_node();
        let pods = side.deploy("mixed", 2, |worker| worker);
        let node = side.node_of(&pods[0]);
        pods.iter().for_each(|pod| side.start_job(pod));
        side.make_room();
        if side.is_managed() {
            assert!(t.pod(&pods[0]).annotation(DETAIL).unwrap().contains(r#""autoscaled":true"#));
            // Set by hand, this leaves the first job to the eviction guard.
            t.kubectl(&["annotate", "--overwrite", "pod", &pods[0], &format!("{SAFE_TO_EVICT}=true")]);
            // This one outlasts the capped grace, and still blocks the node while it drains.
            t.delete(&pods[1]);
            let watch = ClusterAutoscaler::UNNEEDED * 2;
            holds_for(watch, "the node is held", || !side.is_tainted(&node) && t.is_working(&pods[1]));
            t.end_jobs(&pods[1]);
            for step in [format!("evicting {}: 429", pods[0]), format!("{node}: kept, since an eviction was refused")] {
                eventually(&step, || side.model.log().iter().any(|line| line.contains(&step)));
            }
            assert!(t.is_working(&pods[0]) && !t.pod(&pods[0]).is_terminating());
            t.end_jobs(&pods[0]);
        }
        side.model.wait_removed(&node);
        let log = side.model.log();
        assert!(log.iter().any(|line| line.contains(&format!("evicting {}: 201", pods[0]))), "{log:#?}");
        assert!(!log.iter().any(|line| line.contains("evicting idlefirst-agent")), "{log:#?}");
        assert_eq!(side.cut(&pods), if side.is_managed() { 0 } else { 2 });
    };
    side_by_side(&[&|| play("managed"), &|| play("stock")]);
    assert!(t.workers_cut().iter().all(|worker| worker.starts_with("stock")));
}
