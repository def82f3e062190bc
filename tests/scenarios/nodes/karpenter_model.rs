//! Consolidation, drift and expiry under the model of Karpenter, each beside a stock pool that loses its jobs.

use idlefirst_tests::autoscaler::{Karpenter, Pool};
use idlefirst_tests::*;

use super::pool::{Side, autoscaled, side_by_side};

/// Long enough for the model to have chosen a node twice over.
const WATCH: std::time::Duration = Karpenter::POLL.saturating_add(Karpenter::VALIDATION).saturating_mul(2);

#[test]
fn consolidation_drift_and_expiry_cut_no_job_and_every_node_goes() {
    let t = autoscaled().weight(6).start();
    let play = |name| {
        let side = Side::start(&t, name, Karpenter::default(), Pool::karpenter());
        let cut = [consolidation(&side), drift(&side), expiry(&side)];
        println!("{name}: pods that lost a job to consolidation, drift and expiry (model): {cut:?}");
        // A stock worker on an endless queue may just be between two jobs.
        assert!(cut.iter().all(|cut| if side.is_managed() { *cut == 0 } else { *cut >= 2 }));
        ["mixed", "endless"].iter().for_each(|workload| drop(t.scale(&side.named(workload), 0)));
        eventually("the empty nodes go", || side.model.nodes().is_empty());
    };
    side_by_side(&[&|| play("managed"), &|| play("stock"), &|| a_nodes_deadline_cannot_be_held(&t)]);
    assert!(t.workers_cut().iter().all(|worker| !worker.starts_with("managed")));
}

/// Each job is longer than a stock pod's grace, and the next one follows at once.
fn feed_for_ever(side: &Side, pod: &str) {
    (0..200).for_each(|_| side.t.push_job(pod, Job::sleep().lasting(secs(5))));
    eventually("the worker has begun", || side.t.is_working(pod));
}

/// A shorter job and a longer one. The node must stay for both.
fn end_in_turn(side: &Side, pods: &[String], is_held: impl Fn() -> bool) {
    for pod in pods.iter().filter(|_| side.is_managed()) {
        holds_for(WATCH, "the node is held", || is_held() && !side.t.pod(pod).is_terminating());
        side.t.end_jobs(pod);
    }
}

/// The overlapping workers are never idle at once, so protection would keep their node for ever.
fn consolidation(side: &Side) -> usize {
    side.fill_first_node();
    let mixed = side.deploy("mixed", 2, |worker| worker);
    let overlapping =
        side.deploy("overlapping", 2, |worker| worker.set("stop", "signal:TSTP").set("protect-for", "0s"));
    let node = side.node_of(&mixed[0]);
    overlapping.iter().for_each(|pod| feed_for_ever(side, pod));
    mixed.iter().for_each(|pod| side.start_job(pod));
    side.make_room();
    end_in_turn(side, &mixed, || !side.is_tainted(&node));
    side.model.wait_removed(&node);
    side.t.scale(&side.named("overlapping"), 0);
    side.cut(&mixed) + side.cut(&overlapping)
}

fn drift(side: &Side) -> usize {
    side.t.delete(&side.named("anchor"));
    let mixed = side.pods("mixed");
    let node = side.node_of(&mixed[0]);
    mixed.iter().for_each(|pod| side.start_job(pod));
    side.model.drift(&node);
    end_in_turn(side, &mixed, || !side.is_tainted(&node));
    side.model.wait_removed(&node);
    side.cut(&mixed)
}

/// Expiry taints a protected node. The endless worker hands over; the others are evicted as their jobs end.
fn expiry(side: &Side) -> usize {
    let mixed = side.pods("mixed");
    let endless = side.deploy("endless", 1, |worker| worker.set("stop", "signal:TSTP"));
    let node = side.node_of(&mixed[0]);
    assert_eq!(side.node_of(&endless[0]), node);
    feed_for_ever(side, &endless[0]);
    side.t.wait_pod(&endless[0], "is protected", |pod| !side.is_managed() || pod.is_protected());
    mixed.iter().for_each(|pod| side.start_job(pod));
    side.model.expire(&node);
    end_in_turn(side, &mixed, || side.model.has(&node));
    side.model.wait_removed(&node);
    if side.is_managed() {
        side.t.wait_event(&endless[0], "ProtectionHandedOver");
    }
    side.cut(&mixed) + side.cut(&endless)
}

/// The limit that the guide states: with a `terminationGracePeriod` below the pod's grace, the drain gets only that.
/// A PodDisruptionBudget's 429 holds until the deadline too, and no longer.
fn a_nodes_deadline_cannot_be_held(t: &Test) {
    let karpenter = Karpenter::default().termination_grace_period(secs(15));
    let side = Side::start(t, "deadline", karpenter, Pool::karpenter());
    let busy = side.deploy("busy", 1, |worker| worker).remove(0);
    let budgeted = t.worker("budgeted").stock().in_pool(&side.model.pool).pod();
    t.apply_object(json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "budgeted"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "budgeted"}}},
    }));
    side.start_job(&busy);
    let node = side.node_of(&busy);
    side.model.drift(&node);
    t.wait_pod(&busy, "is deleted though it is protected", |pod| pod.is_terminating() && pod.is_protected());
    t.scale(&side.named("busy"), 0);
    t.wait_event(&busy, "DrainCutShort");
    side.model.wait_removed(&node);
    let log = side.model.log();
    for step in [format!("evicting {budgeted}: 429"), format!("deleted {budgeted}")] {
        assert!(log.contains(&format!("{node}: {step}")), "{step}");
    }
}
