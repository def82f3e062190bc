//! When the node itself will be gone, by the signs that spot handlers, Karpenter and the kubelet give.

use super::machine::ALLOWANCE;
use crate::objects::event::RecordedEvent;
use crate::objects::keys;
use crate::objects::node::Node;
use crate::objects::time::{Moment, parse_moment};
use crate::status::detail::SPOT_NOTICE;
use std::time::Duration;

/// A handler polls for the notice, so its sign comes a few seconds after it.
const SIGN_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreadable;

/// Neither sign says when it was given, so callers keep the earliest answer.
pub fn by_node(node: &Node, now: Moment) -> Option<Moment> {
    if node.is_shutting_down() {
        return Some(now);
    }
    node.has_taint(keys::SPOT_TAINT).then(|| now + SPOT_NOTICE - SIGN_DELAY)
}

pub fn by_event(event: &RecordedEvent, node: &Node) -> Result<Option<Moment>, Unreadable> {
    // Names are used again, and an Event outlives its Node by up to an hour.
    let Some(at) = event.metadata.creation_timestamp.filter(|at| Some(*at) >= node.metadata.creation_timestamp) else {
        return Ok(None);
    };
    match event.reason.as_str() {
        // The first is Karpenter's, and the second is aws-node-termination-handler's.
        "SpotInterrupted" | "SpotInterruption" => Ok(Some(at + SPOT_NOTICE - SIGN_DELAY)),
        // Karpenter ends this message with the time by which it will have deleted every pod.
        "TerminationGracePeriodExpiring" => {
            event.message.split_whitespace().last().and_then(|time| parse_moment(time).ok()).map(Some).ok_or(Unreadable)
        }
        _ => Ok(None),
    }
}

/// When the pod's own shutdown must begin, to have its whole grace before the node goes.
pub fn shutdown_by(node_ends_at: Moment, own_grace: Duration) -> Moment {
    node_ends_at - own_grace - ALLOWANCE
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;
    use serde_json::{Value, json};

    fn node(rest: Value) -> Node {
        Node {
            metadata: serde_json::from_value(json!({"creationTimestamp": at(50)})).unwrap(),
            ..serde_json::from_value(rest).unwrap()
        }
    }

    #[test]
    fn a_spot_taint_and_a_shutdown_end_the_node_and_a_rebalance_does_not() {
        let tainted = |key: &str| json!({"spec": {"taints": [{"key": key}]}});
        let not_ready =
            |why: &str| json!({"status": {"conditions": [{"type": "Ready", "status": "False", "message": why}]}});
        for (sign, end) in [
            (tainted(keys::SPOT_TAINT), Some(at(215))),
            (tainted("aws-node-termination-handler/rebalance-recommendation"), None),
            (not_ready("node is shutting down"), Some(at(100))),
            (not_ready("container runtime is down"), None),
        ] {
            assert_eq!(by_node(&node(sign.clone()), at(100)), end, "{sign}");
        }
    }

    #[test]
    fn an_event_gives_an_end_only_if_it_can_be_read_and_is_about_this_node() {
        let expiry = format!("All pods will be deleted by {}", at(900));
        for (reason, message, created, end) in [
            ("SpotInterrupted", "", 100, Ok(Some(at(215)))),
            ("SpotInterruption", "", 100, Ok(Some(at(215)))),
            ("SpotInterrupted", "", 10, Ok(None)),
            ("SpotRebalanceRecommendation", "", 100, Ok(None)),
            ("TerminationGracePeriodExpiring", &expiry, 100, Ok(Some(at(900)))),
            ("TerminationGracePeriodExpiring", "All pods will be deleted soon", 100, Err(Unreadable)),
        ] {
            let event = json!({"metadata": {"creationTimestamp": at(created)}, "reason": reason, "message": message});
            assert_eq!(by_event(&serde_json::from_value(event).unwrap(), &node(json!({}))), end, "{reason}");
        }
    }
}
