//! Which old pod can be replaced now.

use std::time::Duration;

use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Mode;
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::status::detail::policy_in_force;
use idlefirst_core::work::State;

use crate::doctor::{cpu_only_fix, is_watched_by_cpu_alone};
use crate::output::counted;

#[derive(Debug)]
pub enum Turn<'a> {
    /// With this grace period in place of its own, if any.
    Replace(&'a Pod, Option<Duration>),
    Wait(String),
    Done,
}

/// One pod at a time, and only while as many as `replicas` are ready. A pod is watched from `began` for `idle-after` first.
pub fn next_turn(pods: &[Pod], replicas: usize, began: Moment, now: Moment) -> Turn<'_> {
    let staying = || pods.iter().filter(|pod| !pod.is_deleted() && !pod.is_finished());
    let old: Vec<_> = staying().filter(|pod| pod.hook().is_none()).collect();
    let is_up = |pod: &&Pod| pod.status.ready_since.is_some() || pod.hook().is_none();
    if staying().filter(is_up).count() < replicas {
        return Turn::Wait("waiting for a new pod to be ready".into());
    }
    let mut reasons = Vec::new();
    for pod in &old {
        match grace_to_replace(pod, now.since(began), now) {
            Ok(grace) => return Turn::Replace(pod, grace),
            Err(why) => reasons.push(format!("{} {why}", pod.metadata.name)),
        }
    }
    match reasons.first() {
        Some(first) => Turn::Wait(format!("{} left: {first}", counted(old.len(), "old pod"))),
        None => Turn::Done,
    }
}

fn grace_to_replace(pod: &Pod, watched: Duration, now: Moment) -> Result<Option<Duration>, String> {
    if pod.running().next().is_none() && pod.status.ready_since.is_none() && !watched.is_zero() {
        return Ok(None);
    }
    let (detail, policy) = agents_detail(pod).zip(policy_in_force(pod)).ok_or("has no state yet")?;
    match detail.state {
        _ if detail.findings.is_released(pod) => Ok(None),
        _ if watched < policy.idle_after => Err("is being watched".into()),
        // Its own shutdown is a drain, given the time.
        _ if detail.findings.finishes_on_term && !policy.is_held(now) => Ok(Some(policy.drain_timeout)),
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
        let cases: [(Value, u64, &str); 9] = [
            (old("idle"), 10, "replace None"),
            (old("idle"), 9, "is being watched"),
            (old("busy"), 9999, "old is busy"),
            (old("unknown"), 9999, "old is unknown"),
            (annotated(old("busy"), keys::RELEASED, "now"), 0, "replace None"),
            (annotated(old("busy"), keys::DETAIL, &detail.to_string()), 10, "replace Some(14400s)"),
            (service, 60, "replace None"),
            (deleted(old("idle"), 0), 10, "waiting for a new pod"),
            (new.clone(), 0, "done"),
        ];
        for (pod, seconds, wanted) in cases {
            let turn = match next_turn(&[slim(&new), slim(&pod)], 2, at(0), at(seconds)) {
                Turn::Replace(_, grace) => format!("replace {grace:?}"),
                Turn::Wait(why) => why,
                Turn::Done => "done".into(),
            };
            assert!(turn.contains(wanted), "{wanted}: {turn}");
        }
    }
}
