//! Which old pod can be replaced now.

use std::time::Duration;

use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Mode;
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::status::detail::policy_in_force;
use idlefirst_core::work::State;

use super::strategy::is_extra;
use crate::doctor::{cpu_only_fix, is_watched_by_cpu_alone};
use crate::output::counted;

#[derive(Debug)]
pub enum Turn<'a> {
    /// With this grace period in place of its own, if any.
    Replace(&'a Pod, Option<Duration>),
    /// Only CPU shows its work, so the user must agree first.
    Ask(&'a Pod),
    /// An old pod could go, but only once there is one more.
    AddPod,
    /// None if its controller has yet to make it.
    AwaitNewPod(Option<&'a Pod>),
    Wait(String),
    Done,
}

/// What limits the replacement of a workload's pods.
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub replicas: usize,
    pub may_lack_a_pod: bool,
    pub min_ready: Duration,
    /// The name of a PodDisruptionBudget that lets none of its pods go now.
    pub spent_budget: Option<&'a str>,
    pub accepts_cpu_only: bool,
}

/// One pod at a time. A ready one goes only while all are ready. A pod is watched from `began` for `idle-after` first.
pub fn next_turn<'a>(pods: &'a [Pod], limits: &Limits, began: Moment, now: Moment) -> Turn<'a> {
    let staying = pods.iter().filter(|pod| !pod.is_deleted() && !pod.is_finished());
    let (extra, own): (Vec<_>, Vec<_>) = staying.partition(|pod| is_extra(pod));
    let is_ready = |pod: &Pod| pod.status.ready_since.is_some();
    let is_available = |pod: &Pod| pod.status.ready_since.is_some_and(|since| now.since(since) >= limits.min_ready);
    let (mut old, new): (Vec<&Pod>, Vec<&Pod>) = own.into_iter().partition(|pod| pod.hook().is_none());
    if old.len() + new.iter().filter(|pod| is_available(pod)).count() < limits.replicas {
        return Turn::AwaitNewPod(new.into_iter().find(|pod| !is_available(pod)));
    }
    old.sort_by_key(|pod| is_ready(pod));
    let mut reasons = Vec::new();
    for pod in &old {
        let needs_extra = is_ready(pod) && !limits.may_lack_a_pod && !extra.iter().any(|pod| is_available(pod));
        let why = match (grace_to_replace(pod, now.since(began), now), limits.spent_budget) {
            (Err(why), _) => why,
            (Ok(_), _) if is_ready(pod) && !is_ready(old[0]) => {
                format!("stays while {} is not ready", old[0].metadata.name)
            }
            (Ok(None), _) if !limits.accepts_cpu_only && may_hide_a_job(pod) => return Turn::Ask(pod),
            (Ok(_), _) if needs_extra && extra.is_empty() => return Turn::AddPod,
            (Ok(_), _) if needs_extra => return Turn::AwaitNewPod(Some(extra[0])),
            (Ok(_), Some(budget)) if is_ready(pod) => {
                format!("stays, since the PodDisruptionBudget {budget} lets no pod go")
            }
            (Ok(grace), _) => return Turn::Replace(pod, grace),
        };
        reasons.push(format!("{} {why}", pod.metadata.name));
    }
    match reasons.first() {
        Some(first) => Turn::Wait(format!("{} left: {first}", counted(old.len(), "old pod"))),
        None => Turn::Done,
    }
}

pub fn may_hide_a_job(pod: &Pod) -> bool {
    let Some((detail, policy)) = agents_detail(pod).zip(policy_in_force(pod)) else { return false };
    let is_cpu_only = is_watched_by_cpu_alone(&policy) || detail.findings.uncounted.is_some();
    is_cpu_only && pod.running().next().is_some() && !detail.findings.is_released(pod)
}

fn grace_to_replace(pod: &Pod, watched: Duration, now: Moment) -> Result<Option<Duration>, String> {
    if pod.running().next().is_none() && pod.status.ready_since.is_none() && !watched.is_zero() {
        return Ok(None);
    }
    let (detail, policy) = agents_detail(pod).zip(policy_in_force(pod)).ok_or("has no state yet")?;
    match detail.state {
        _ if detail.findings.is_released(pod) => Ok(None),
        _ if watched < policy.idle_after => Err("is being watched".into()),
        // Its own shutdown is a drain, given the time. But a container beside it, such as a proxy, would not wait.
        _ if detail.findings.finishes_on_term && pod.spec.containers.len() == 1 && !policy.is_held(now) => {
            let own = pod.spec.termination_grace_period_seconds.map_or(Duration::ZERO, Duration::from_secs);
            Ok(Some(policy.drain_timeout.max(own)))
        }
        State::Idle => Ok(None),
        // A service under steady traffic is never idle, and its hook would wait no longer.
        _ if policy.mode == Mode::Service && watched >= policy.drain_timeout => Ok(None),
        state => Err(format!(
            "is {} ({}). To replace it anyway, run kubectl idlefirst release on it",
            state.name(),
            detail.why
        )),
    }
}

/// What its agent has made of a live pod. None until it has said.
pub fn found(pod: &Pod) -> Option<String> {
    let (findings, policy) = agents_detail(pod).map(|detail| detail.findings).zip(policy_in_force(pod))?;
    let sources: Vec<_> = policy.sources().map(|source| source.name()).collect();
    Some(match findings.recognised {
        Some(program) => format!("recognised {program}"),
        None if is_watched_by_cpu_alone(&policy) => {
            format!(
                "only CPU is watched, so work that waits looks idle. {} Pass that as --set",
                cpu_only_fix(policy.mode)
            )
        }
        None => format!("its work is seen by {}", sources.join(" and ")),
    })
}

#[cfg(test)]
mod tests {
    use idlefirst_core::objects::keys;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::*;

    #[test]
    fn an_old_pod_goes_only_once_that_is_safe_and_the_rest_are_ready() {
        let old = |state| published(running("old", template(json!({}))), state, 0, 1);
        let (new, detail) = (
            running("new", hooked(&template(json!({})))),
            json!({"v": 1, "state": "busy", "since": at(0), "why": "", "finishesOnTerm": true}),
        );
        let service = patched(old("busy"), json!({"metadata": {"labels": {keys::MODE: "service"}}}));
        let finishing = annotated(old("busy"), keys::DETAIL, &detail.to_string());
        let cases: [(Value, u64, &str); 11] = [
            (old("idle"), 10, "replace None"),
            (old("idle"), 9, "is being watched"),
            (old("busy"), 9999, "old is busy"),
            (old("unknown"), 9999, "old is unknown"),
            (annotated(old("busy"), keys::RELEASED, "now"), 0, "replace None"),
            (finishing.clone(), 10, "replace Some(14400s)"),
            (
                patched(finishing.clone(), json!({"spec": {"containers": [{"name": "worker"}, {"name": "proxy"}]}})),
                10,
                "old is busy",
            ),
            (patched(finishing, json!({"spec": {"terminationGracePeriodSeconds": 43200}})), 10, "replace Some(43200s)"),
            (service, 60, "replace None"),
            (deleted(old("idle"), 0), 10, "waiting for a new pod"),
            (new.clone(), 0, "done"),
        ];
        for (pod, seconds, wanted) in cases {
            let turn = turn_of(&[&new, &pod], None, true, seconds);
            assert!(turn.contains(wanted), "{wanted}: {turn}");
        }
    }

    #[test]
    fn a_ready_pod_stays_for_an_unready_one_for_a_budget_and_until_the_user_accepts_cpu_alone() {
        let old = |name, state| published(running(name, template(json!({}))), state, 0, 1);
        let runs = json!([{"name": "worker", "containerID": "x://1", "state": {"running": {}}}]);
        let old = |name, state| patched(old(name, state), json!({"status": {"containerStatuses": runs}}));
        let unready = |pod| patched(pod, json!({"status": {"conditions": []}}));
        let (ready, other) = (old("ready", "idle"), old("other", "idle"));
        assert_eq!(turn_of(&[&ready, &unready(other.clone())], Some("b"), true, 10), "replace None other");
        assert!(
            turn_of(&[&ready, &unready(old("other", "busy"))], None, true, 10).starts_with("2 old pods left: other is")
        );
        assert!(turn_of(&[&ready, &other], Some("b"), true, 10).contains("PodDisruptionBudget b"));
        assert_eq!(turn_of(&[&ready, &other], None, false, 10), "ask");
    }

    #[test]
    fn where_no_pod_may_be_missing_an_extra_one_is_available_before_a_ready_one_goes() {
        let old = |name| published(running(name, template(json!({}))), "idle", 0, 1);
        let owner = json!({"kind": "Deployment", "name": "w", "controller": true});
        let extra =
            patched(running("extra", hooked(&template(json!({})))), json!({"metadata": {"ownerReferences": [owner]}}));
        let (first, second) = (old("first"), old("second"));
        let limits = Limits { may_lack_a_pod: false, min_ready: Duration::from_secs(20), ..LIMITS };
        assert_eq!(turn_within(&[&first, &second], limits, 10), "add");
        assert_eq!(turn_within(&[&first, &second, &extra], limits, 10), "waiting for a new pod extra");
        assert_eq!(turn_within(&[&first, &second, &extra], limits, 20), "replace None first");
        assert_eq!(turn_within(&[&second, &extra], limits, 20), "waiting for a new pod ", "it is not a replica");
        let unready = patched(second, json!({"status": {"conditions": []}}));
        assert_eq!(turn_within(&[&first, &unready], limits, 10), "replace None second");
    }

    const LIMITS: Limits = Limits {
        replicas: 2,
        may_lack_a_pod: true,
        min_ready: Duration::ZERO,
        spent_budget: None,
        accepts_cpu_only: true,
    };

    fn turn_of(pods: &[&Value], spent_budget: Option<&str>, accepts_cpu_only: bool, seconds: u64) -> String {
        turn_within(pods, Limits { spent_budget, accepts_cpu_only, ..LIMITS }, seconds)
    }

    fn turn_within(pods: &[&Value], limits: Limits, seconds: u64) -> String {
        let pods: Vec<_> = pods.iter().map(|pod| slim(pod)).collect();
        match next_turn(&pods, &limits, at(0), at(seconds)) {
            Turn::Replace(pod, grace) => format!("replace {grace:?} {}", pod.metadata.name),
            Turn::Ask(_) => "ask".into(),
            Turn::AddPod => "add".into(),
            Turn::AwaitNewPod(pod) => format!("waiting for a new pod {}", pod.map_or("", |pod| &pod.metadata.name)),
            Turn::Wait(why) => why,
            Turn::Done => "done".into(),
        }
    }
}
