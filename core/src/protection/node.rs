//! When a Node itself is protected. Karpenter takes a node whose last pod is terminating for empty, which would use up
//! its disruption budget, and start its `terminationGracePeriod`, for as long as the drain lasts.

use crate::objects::keys::{DO_NOT_DISRUPT, NODE_DRAINING};
use crate::objects::pod::{Pod, Strings};
use crate::objects::time::Moment;
use crate::protection::sweep::agents_detail;
use std::time::Duration;

/// Karpenter looks again 15 s after it has chosen a node. Most young jobs end sooner, and should not make it pass one over.
const YOUNG_JOBS_TURN: Duration = Duration::from_secs(8);

/// When the pod's drain begins to protect its Node.
pub fn protected_from(pod: &Pod) -> Option<Moment> {
    if pod.is_finished() {
        return None;
    }
    let deleted = pod.first_deletion()?;
    let detail = agents_detail(pod).filter(|detail| detail.has_work_at_stake())?;
    Some(if detail.deferred { deleted + YOUNG_JOBS_TURN } else { deleted })
}

/// Whether to set the Node's two keys or to remove them, if either. A key that someone else has set stays as it is.
pub fn change(annotations: &Strings, has_drain: bool) -> Option<bool> {
    match (has_drain, annotations.contains_key(NODE_DRAINING), annotations.contains_key(DO_NOT_DISRUPT)) {
        (true, false, false) => Some(true),
        (false, true, _) => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::keys::{DETAIL, FIELD_MANAGER};
    use crate::protection::sweep::tests::protected;
    use crate::testing::{at, strings};
    use serde_json::json;

    #[test]
    fn a_young_job_protects_the_node_only_if_its_drain_lasts() {
        let held = json!({"status": "held", "since": at(0), "until": at(100)});
        for (protection, deferred, phase, deleted, from) in [
            (held.clone(), false, "Running", true, Some(at(50))),
            (json!(null), true, "Running", true, Some(at(58))),
            (json!(null), false, "Running", true, None),
            (held.clone(), false, "Succeeded", true, None),
            (held, false, "Running", false, None),
        ] {
            let mut pod = protected(|_| vec![FIELD_MANAGER]);
            let detail = json!({"v": 1, "state": "busy", "since": at(0), "why": "", "protection": protection, "deferred": deferred});
            pod["metadata"]["annotations"][DETAIL] = detail.to_string().into();
            pod["metadata"]["deletionTimestamp"] = json!(deleted.then(|| at(80)));
            pod["metadata"]["deletionGracePeriodSeconds"] = json!(deleted.then_some(30));
            pod["status"]["phase"] = phase.into();
            assert_eq!(protected_from(&serde_json::from_value(pod).unwrap()), from, "{detail}, {phase}");
        }
    }

    #[test]
    fn only_our_own_keys_come_and_go() {
        let (theirs, ours) = ([(DO_NOT_DISRUPT, "true")], [(DO_NOT_DISRUPT, "true"), (NODE_DRAINING, "true")]);
        for (keys, changes) in [(&[][..], [Some(true), None]), (&theirs, [None, None]), (&ours, [None, Some(false)])] {
            assert_eq!([true, false].map(|has_drain| change(&strings(keys), has_drain)), changes, "{keys:?}");
        }
    }
}
