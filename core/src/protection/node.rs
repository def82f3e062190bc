//! When a Node itself is protected. Karpenter takes a node whose last pod is terminating for empty, which would use up
//! its disruption budget, and start its `terminationGracePeriod`, for as long as the drain lasts.

use crate::objects::keys::{DO_NOT_DISRUPT, NODE_DRAINING};
use crate::objects::pod::{Pod, Strings};
use crate::protection::sweep::agents_detail;

pub fn drains(pod: &Pod) -> bool {
    pod.is_deleted() && !pod.is_finished() && agents_detail(pod).is_some_and(|detail| detail.has_work_at_stake())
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
    use crate::testing::strings;

    #[test]
    fn only_our_own_keys_come_and_go() {
        let (theirs, ours) = ([(DO_NOT_DISRUPT, "true")], [(DO_NOT_DISRUPT, "true"), (NODE_DRAINING, "true")]);
        for (keys, changes) in [(&[][..], [Some(true), None]), (&theirs, [None, None]), (&ours, [None, Some(false)])] {
            assert_eq!([true, false].map(|has_drain| change(&strings(keys), has_drain)), changes, "{keys:?}");
        }
    }
}
