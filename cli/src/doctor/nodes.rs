//! Checks of how a workload and a node autoscaler get on.

use idlefirst_core::objects::keys::{self, KARPENTER_NODE_POOL, KARPENTER_TAINT};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::parse_duration;
use idlefirst_core::policy::Setting;
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::status::publish::hands_over;
use idlefirst_core::work::State;
use serde_json::{Value, json};

use super::snapshot::{Subject, entries, items, text};
use super::{Check, Finding};
use crate::output::{counted, some_of, span};
use crate::status::protected_by_hand;

pub(super) fn findings(subject: &Subject) -> Vec<Finding> {
    if subject.managed.policy.bound_to_node {
        return Vec::new();
    }
    [hand_set_protection, tolerates_disruption, node_deadline, long_hold]
        .iter()
        .filter_map(|check| check(subject))
        .collect()
}

fn hand_set_protection(Subject { workload, managed, .. }: &Subject) -> Option<Finding> {
    let is_idle = |pod: &&Pod| agents_detail(pod).is_some_and(|detail| detail.state == State::Idle);
    let idle: Vec<_> = workload.pods.iter().filter(is_idle).filter(|pod| protected_by_hand(pod).is_some()).collect();
    let in_template = if workload.object.is_null() { None } else { protected_by_hand(&managed.pod) };
    if let Some(key) = in_template.or_else(|| protected_by_hand(idle.first()?)) {
        let names = some_of(idle.iter().map(|pod| pod.metadata.name.as_str()));
        let cause = match idle.len() {
            0 => format!("{key} is set by hand, so its pods hold their nodes even while idle."),
            count => format!("{key} is set by hand, so nodes are held by {} ({names}).", counted(count, "idle pod")),
        };
        let fix = match in_template {
            Some(_) => format!("Remove it from {}.", workload.in_template("metadata.annotations")),
            None => {
                let all = idle.iter().filter(|pod| protected_by_hand(pod) == Some(key));
                let all: Vec<_> = all.map(|pod| pod.metadata.name.as_str()).collect();
                format!("Remove it: kubectl annotate pod -n {} {} {key}-", workload.namespace, all.join(" "))
            }
        };
        return Some(
            Check::HandSetProtection
                .found(cause, format!("In job mode, idlefirst sets it only while a pod works. {fix}")),
        );
    }
    let is_off = |key: &&str| managed.pod.annotation(key).is_some_and(|value| !crate::status::holds_node(key, value));
    if !managed.policy.protects() {
        return None;
    }
    let key = [keys::DO_NOT_DISRUPT, keys::SAFE_TO_EVICT].into_iter().find(is_off)?;
    Some(Check::HandSetProtection.found(
        format!("{key} is set by hand to allow disruption. idlefirst leaves it, so a busy pod does not hold its node."),
        format!("Remove it from {}.", workload.in_template("metadata.annotations")),
    ))
}

fn tolerates(spec: &Value, taint: &Value) -> bool {
    items(&spec["tolerations"]).iter().any(|toleration| {
        let fits = |field: &str| text(&toleration[field]) == text(&taint[field]);
        let is_open = |field: &str| text(&toleration[field]).is_empty();
        let exists = toleration["operator"] == "Exists";
        (is_open("effect") || fits("effect"))
            && ((exists && is_open("key")) || (fits("key") && (exists || fits("value"))))
    })
}

fn tolerates_disruption(Subject { workload, .. }: &Subject) -> Option<Finding> {
    tolerates(workload.spec(), &json!({"key": KARPENTER_TAINT, "effect": "NoSchedule"})).then(|| {
        Check::ToleratesDisruption.found(
            format!("It tolerates {KARPENTER_TAINT}, so Karpenter neither evicts it nor waits for it. It dies with its node, with no drain."),
            format!("In {}, name only the taints that it needs.", workload.in_template("spec.tolerations")),
        )
    })
}

/// As far as a node selector and taints tell.
fn may_run_in(spec: &Value, pool: &Value) -> bool {
    let node = &pool["spec"]["template"];
    let is_offered = |(key, wanted): (&str, &Value)| {
        let rule =
            items(&node["spec"]["requirements"]).iter().find(|rule| rule["key"] == key && rule["operator"] == "In");
        match node["metadata"]["labels"].get(key) {
            _ if key == KARPENTER_NODE_POOL => pool["metadata"]["name"] == *wanted,
            Some(label) => label == wanted,
            None => rule.is_none_or(|rule| items(&rule["values"]).contains(wanted)),
        }
    };
    let is_borne = |taint: &Value| taint["effect"] == "PreferNoSchedule" || tolerates(spec, taint);
    entries(&spec["nodeSelector"]).all(is_offered) && items(&node["spec"]["taints"]).iter().all(is_borne)
}

fn node_deadline(Subject { snapshot, workload, managed, .. }: &Subject) -> Option<Finding> {
    let pools = snapshot.node_pools.iter().filter(|pool| may_run_in(workload.spec(), pool));
    let deadlines = pools.filter_map(|pool| {
        let deadline = parse_duration(text(&pool["spec"]["template"]["spec"]["terminationGracePeriod"])).ok()?;
        Some((deadline, text(&pool["metadata"]["name"])))
    });
    let (deadline, pool) = deadlines.filter(|(deadline, _)| *deadline < managed.grace).min()?;
    Some(Check::NodeDeadline.found(
        format!(
            "NodePool {pool} ends a node {} after it starts to drain it, and the pod's grace period is {}. \
             Karpenter then deletes the pod at once, protected or not, and cuts its drain short.",
            span(deadline),
            span(managed.grace)
        ),
        format!(
            "Raise the NodePool's spec.template.spec.terminationGracePeriod above {}, or shorten {}.",
            span(managed.grace),
            Setting::DrainTimeout.key()
        ),
    ))
}

/// A node that jobs keep in turns, or a worker that is never idle although a drain would cut none of its jobs.
fn long_hold(Subject { snapshot, workload, managed, held_for, now }: &Subject) -> Option<Finding> {
    let live = snapshot.live.as_ref()?;
    let holds = workload.pods.iter().filter(|pod| !pod.is_deleted()).filter_map(|pod| {
        let own = agents_detail(pod).filter(|detail| detail.is_protected())?.protection?.since;
        let can_drain = hands_over(pod, &managed.policy);
        let since = live.held_in_turns.get(&pod.spec.node_name).copied().or(can_drain.then_some(own))?;
        (now.since(since) >= *held_for).then_some((since, &pod.spec.node_name, can_drain))
    });
    let (since, node, can_drain) = holds.min()?;
    let protect_for = Setting::ProtectFor.key();
    let fix = match can_drain {
        true => format!(
            "Its drain lets each job finish, so set {protect_for} to about one job's length, or to 0s under Karpenter."
        ),
        false => format!(
            "Give it a stop action or holds, so that a drain lets each job finish, and then shorten {protect_for}."
        ),
    };
    let cause = format!(
        "Node {node} has been held for {} without a break. If these are short jobs that follow one another, it is never consolidated.",
        span(now.since(since))
    );
    Some(Check::LongHold.found(cause, fix))
}
