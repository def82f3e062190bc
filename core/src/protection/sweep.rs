//! What to take off a pod when its agent cannot: protection past its time, or everything at uninstall.

use crate::objects::keys;
use crate::objects::pod::Pod;
use crate::objects::time::Moment;
use crate::policy::Policy;
use crate::ranking::cost::Order;
use crate::status::detail::Detail;
use crate::status::ownership::{Ownership, ownership};
use std::time::Duration;

/// A live agent lifts protection itself. This leaves it the time, with its node's clock a little behind.
const AGENTS_TURN: Duration = Duration::from_secs(5);
/// When a tool clears `managedFields`, keys have no manager, and after the next apply they have this one.
const FORGOTTEN: &str = "before-first-apply";

fn is_forgotten(pod: &Pod, key: &str) -> bool {
    matches!(ownership(pod, key), Ownership::Theirs(None | Some(FORGOTTEN)))
}

/// The detail that an agent wrote. A copy that came with a template says nothing about this pod.
pub fn agents_detail(pod: &Pod) -> Option<Detail> {
    let is_agents = ownership(pod, keys::DETAIL) == Ownership::Ours || is_forgotten(pod, keys::DETAIL);
    is_agents.then(|| Detail::of(pod)).flatten()
}

/// The keys on the pod that an agent set, and nobody else did.
pub fn published_keys(pod: &Pod) -> Vec<&'static str> {
    let detail_on_pod = is_forgotten(pod, keys::DETAIL).then(|| Detail::of(pod)).flatten();
    let is_vouched_for = |key| {
        let value = detail_on_pod.as_ref().and_then(|detail| value_implied(detail, pod, key));
        is_forgotten(pod, key) && value.as_deref() == pod.annotation(key)
    };
    keys::PUBLISHED.into_iter().filter(|key| ownership(pod, key) == Ownership::Ours || is_vouched_for(key)).collect()
}

/// What an agent that wrote `detail` wrote under `key`.
fn value_implied(detail: &Detail, pod: &Pod, key: &str) -> Option<String> {
    match key {
        keys::STATE | keys::DETAIL => pod.annotation(key).map(str::to_owned),
        _ if detail.left.iter().any(|left| left == key) => None,
        keys::DELETION_COST => Some(
            Order::of(&Policy::of_running(pod, detail.findings.program())?)?
                .cost(detail.ranked_state(), detail.work_step, detail.node)
                .to_string(),
        ),
        _ => keys::PROTECTION.iter().find(|(own, _)| *own == key && detail.is_protected()).map(|(_, on)| (*on).into()),
    }
}

/// Protection that the sweeper will lift, unless the agent does so first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sweep {
    pub until: Moment,
    pub keys: Vec<&'static str>,
}

impl Sweep {
    pub fn of(pod: &Pod) -> Option<Self> {
        let mut keys = published_keys(pod);
        keys.retain(|key| keys::PROTECTION.iter().any(|(protection, _)| protection == key));
        if keys.is_empty() {
            return None;
        }
        Some(Self { until: Detail::of(pod)?.protection?.until, keys })
    }

    pub fn is_due(&self, now: Moment) -> bool {
        now >= self.until + AGENTS_TURN
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::objects::keys::{DELETION_COST, DETAIL, DO_NOT_DISRUPT, FIELD_MANAGER, SAFE_TO_EVICT, STATE};
    use crate::testing::at;
    use serde_json::{Value, json};

    /// A busy pod, protected from 0 s to 100 s. `managers` says who set each key.
    pub(crate) fn protected(managers: impl Fn(&str) -> Vec<&'static str>) -> Value {
        let protection = json!({"status": "held", "since": at(0), "until": at(100)});
        let detail = json!({"v": 1, "state": "busy", "since": at(0), "why": "gauge: 2", "protection": protection});
        let annotations = json!({
            STATE: "busy", DETAIL: detail.to_string(), DELETION_COST: "7", DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: "false",
        });
        let entry = |key: &str, manager| {
            let fields = json!({"f:metadata": {"f:annotations": {format!("f:{key}"): {}}}});
            json!({"manager": manager, "operation": "Apply", "fieldsV1": fields})
        };
        let keys = annotations.as_object().unwrap().keys();
        let fields: Vec<_> = keys.flat_map(|key| managers(key).into_iter().map(|by| entry(key, by))).collect();
        json!({
            "metadata": {
                "name": "w", "namespace": "jobs", "labels": {keys::MODE: "job"},
                "annotations": annotations, "managedFields": fields,
            },
            "spec": {"containers": [{"name": "app"}]},
            "status": {"phase": "Running"},
        })
    }

    fn parsed(pod: Value) -> Pod {
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn protection_is_swept_only_after_the_agent_has_had_its_turn() {
        let sweep = Sweep::of(&parsed(protected(|_| vec![FIELD_MANAGER]))).unwrap();
        assert_eq!(sweep.keys, [DO_NOT_DISRUPT, SAFE_TO_EVICT]);
        assert_eq!([99, 104, 105].map(|seconds| sweep.is_due(at(seconds))), [false, false, true]);
    }

    #[test]
    fn a_key_that_is_anothers_shared_or_a_webhooks_is_left() {
        for others in [vec!["kubectl"], vec!["kubectl", FIELD_MANAGER], vec![]] {
            let pod = parsed(protected(|key| if key == DO_NOT_DISRUPT { others.clone() } else { vec![FIELD_MANAGER] }));
            assert_eq!(Sweep::of(&pod).unwrap().keys, [SAFE_TO_EVICT], "{others:?}");
            assert_eq!(published_keys(&pod), [STATE, DETAIL, DELETION_COST, SAFE_TO_EVICT], "{others:?}");
        }
    }

    #[test]
    fn keys_that_came_with_a_template_are_left() {
        assert_eq!(published_keys(&parsed(protected(|_| vec!["kube-controller-manager"]))), [""; 0]);
    }

    #[test]
    fn with_managed_fields_cleared_the_detail_says_which_keys_are_the_agents() {
        for managers in [vec![], vec![FORGOTTEN]] {
            let mut pod = parsed(protected(|_| managers.clone()));
            assert_eq!(published_keys(&pod), [STATE, DETAIL, DO_NOT_DISRUPT, SAFE_TO_EVICT], "the cost is not its");

            let mut detail = Detail::of(&pod).unwrap();
            detail.left.push(DO_NOT_DISRUPT.into());
            let cost = Order::of(&Policy::of(&pod).unwrap()).unwrap().cost(detail.state, 0, None);
            pod.metadata.annotations.insert(DETAIL.into(), json!(detail).to_string());
            pod.metadata.annotations.insert(DELETION_COST.into(), cost.to_string());
            assert_eq!(published_keys(&pod), [STATE, DETAIL, DELETION_COST, SAFE_TO_EVICT]);
        }
    }
}
