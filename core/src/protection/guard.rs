//! The eviction guard's rule: refuse only where the eviction would lose work, and the hook could not save it.

use crate::objects::keys;
use crate::objects::pod::Pod;
use crate::objects::time::{Moment, format_duration};
use crate::policy::{Mode, Policy};
use crate::protection::sweep::agents_detail;
use crate::status::detail::Detail;
use crate::text::plain;
use crate::work::State;
use std::time::Duration;

/// Enough for a busy kubelet to stop a pod and report it, native sidecars included.
const TIME_TO_FINISH: Duration = Duration::from_secs(60);

/// A pod with work at risk, cut down to what the guard needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guarded {
    since: Moment,
    until: Moment,
    work: String,
    risk: Risk,
    /// See `Detail::keeps_grace`.
    keeps_grace: bool,
}

/// What an eviction would do to the work.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Risk {
    /// Its Job replaces a terminating pod at once, and the work runs twice.
    Batch {
        job: String,
    },
    /// The same, although the work is over.
    Finishing {
        job: String,
    },
    /// It runs to completion, and whoever started it takes a deletion for a failure.
    Task,
    NoHook,
    /// Nothing, if it leaves the pod this much grace.
    LessGraceThan(Duration),
}

impl Guarded {
    /// None if no eviction of this pod could lose work.
    pub fn of(pod: &Pod) -> Option<Self> {
        let is_off = Mode::parse(pod.metadata.labels.get(keys::MODE)?) == Ok(None);
        if is_off || pod.is_finished() {
            return None;
        }
        let detail = agents_detail(pod)?;
        if !detail.has_work_at_stake() {
            return Self::of_finishing_job(pod, &detail);
        }
        let drain = pod.hook().map(|hook| hook.drain_timeout + hook.own_grace);
        let risk = match (pod.controller(), drain) {
            // It has been chosen already. All that an eviction can still do is to bring its deadline forward.
            _ if pod.is_deleted() => {
                let granted = pod.metadata.deletion_grace_period_seconds.map_or(Duration::MAX, Duration::from_secs);
                Risk::LessGraceThan(drain?.min(granted))
            }
            (Some(job), _) if pod.is_batch() => Risk::Batch { job: plain(&job.name, 100) },
            _ if pod.is_task() => Risk::Task,
            (_, None) => Risk::NoHook,
            (_, Some(drain)) => Risk::LessGraceThan(drain),
        };
        let (since, until) = match detail.protection {
            Some(protection) => (protection.since, protection.until),
            None => (detail.since, detail.since + Policy::of(pod)?.protect_for),
        };
        let until = detail.findings.must_leave_from(pod).map_or(until, |from| from.min(until));
        Some(Self { since, until, work: plain(&detail.why, 200), risk, keeps_grace: detail.keeps_grace })
    }

    /// The agent sees the work end before the kubelet reports the pod's success. A pod that is deleted in between
    /// counts as failed, and its Job starts it again.
    fn of_finishing_job(pod: &Pod, detail: &Detail) -> Option<Self> {
        let has_worked = detail.state == State::Idle && detail.seen_busy;
        if !has_worked || !pod.is_batch() || pod.is_deleted() {
            return None;
        }
        let job = pod.controller()?;
        Policy::of(pod).filter(Policy::protects)?;
        let risk = Risk::Finishing { job: plain(&job.name, 100) };
        Some(Self {
            since: detail.since,
            until: detail.since + TIME_TO_FINISH,
            work: String::new(),
            risk,
            keeps_grace: false,
        })
    }

    /// Whether an eviction that asks for this grace should be given the pod's own, so that it need not be refused.
    /// That holds nothing up, so it does not end with `protect-for`, which a worker that is never idle will outlast.
    pub fn keeps_grace(&self, grace: Duration) -> bool {
        self.keeps_grace && matches!(self.risk, Risk::LessGraceThan(needed) if grace < needed)
    }

    /// Why an eviction that asks for this grace must wait, or None if it may go ahead.
    pub fn refusal(&self, namespace: &str, name: &str, grace: Option<Duration>, now: Moment) -> Option<String> {
        if now >= self.until {
            return None;
        }
        let Self { since, until, work, .. } = self;
        let delete = format!("To override: kubectl delete pod -n {namespace} {name}");
        let (loss, flags) = match &self.risk {
            Risk::Finishing { job } => {
                return Some(format!(
                    "pod {namespace}/{name} ended its work at {since}, and evicting it before it has succeeded would \
                     make Job {job} run that work again. It can be evicted then, or at {until}. {delete}"
                ));
            }
            Risk::Batch { job } => {
                (format!("evicting it would make Job {job} cut that work, or run it twice"), String::new())
            }
            Risk::Task => ("it runs to completion, so evicting it would cancel that work".into(), String::new()),
            Risk::NoHook => ("it has no drain hook, so evicting it would cut that work".into(), String::new()),
            Risk::LessGraceThan(needed) => {
                let grace = grace.filter(|grace| grace < needed)?;
                let (given, needed) = (format_duration(grace), format_duration(*needed));
                let loss = format!("this eviction gives it {given} of grace where its drain may need {needed}");
                (loss, format!(" --grace-period={}", grace.as_secs().max(1)))
            }
        };
        Some(format!(
            "pod {namespace}/{name} has been working since {since} ({work}), and {loss}. It can be evicted when the work \
             ends, or at {until}. {delete}{flags}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protection::sweep::tests::protected;
    use crate::testing::at;
    use serde_json::{Value, json};

    type Edit = fn(&mut Value);

    /// A drain of 1h, after which the app has 30 s.
    const HOOKED: Edit = |pod| {
        let command = ["/idlefirst/drain-hook", "wait", "--own-grace=30s", "--drain-timeout=1h"];
        pod["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"exec": {"command": command}}});
    };
    const BATCH: Edit = |pod| {
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "report", "controller": true}]);
    };
    const DELETED: Edit = |pod| {
        pod["metadata"]["deletionTimestamp"] = json!(at(600));
        pod["metadata"]["deletionGracePeriodSeconds"] = 600.into();
    };

    fn refusal(edits: &[Edit], grace: Option<u64>, now: u64) -> Option<String> {
        let mut pod = protected(|_| vec![keys::FIELD_MANAGER]);
        edits.iter().for_each(|edit| edit(&mut pod));
        Guarded::of(&serde_json::from_value(pod).unwrap())?.refusal(
            "jobs",
            "w",
            grace.map(Duration::from_secs),
            at(now),
        )
    }

    #[test]
    fn an_eviction_is_refused_only_where_it_would_lose_work() {
        let cases: [(&[Edit], _, _); 10] = [
            (&[], None, Some("no drain hook")),
            (&[BATCH], None, Some("Job report")),
            (&[BATCH, HOOKED], None, Some("Job report")),
            (&[HOOKED], None, None),
            (&[HOOKED], Some(3630), None),
            (&[HOOKED], Some(3629), Some("1h29s of grace")),
            (&[HOOKED], Some(0), Some("--grace-period=1")),
            (&[DELETED, BATCH], Some(1), None),
            (&[DELETED, HOOKED], Some(600), None),
            (&[DELETED, HOOKED], Some(599), Some("may need 10m")),
        ];
        for (index, (edits, grace, expected)) in cases.into_iter().enumerate() {
            match (refusal(edits, grace, 50), expected) {
                (Some(message), Some(part)) => assert!(message.contains(part), "{index}: {message}"),
                (message, expected) => assert_eq!(message.as_deref(), expected, "{index}"),
            }
        }
    }

    #[test]
    fn only_a_pod_that_its_agent_has_handed_to_cluster_autoscaler_keeps_its_grace() {
        let handed: Edit = |pod| {
            let detail =
                json!({"v": 1, "state": "busy", "since": at(0), "why": "", "deferred": true, "keepsGrace": true});
            pod["metadata"]["annotations"][keys::DETAIL] = detail.to_string().into();
        };
        let cases: [(&[Edit], _, _); 5] = [
            (&[HOOKED, handed], 600, true),
            (&[HOOKED, handed], 3630, false),
            (&[HOOKED], 600, false),
            (&[handed], 600, false),
            (&[HOOKED, BATCH, handed], 600, false),
        ];
        for (index, (edits, grace, keeps)) in cases.into_iter().enumerate() {
            let mut pod = protected(|_| vec![keys::FIELD_MANAGER]);
            edits.iter().for_each(|edit| edit(&mut pod));
            let guarded = Guarded::of(&serde_json::from_value(pod).unwrap()).unwrap();
            assert_eq!(guarded.keeps_grace(Duration::from_secs(grace)), keeps, "{index}");
        }
    }

    #[test]
    fn a_pod_that_is_not_protected_can_always_be_evicted() {
        let edits: [Edit; 5] = [
            |pod| pod["metadata"]["labels"][keys::MODE] = "off".into(),
            |pod| pod["status"]["phase"] = "Succeeded".into(),
            |pod| pod["metadata"]["annotations"][keys::DETAIL] = "garbled".into(),
            |pod| *pod = protected(|_| vec!["kube-controller-manager"]),
            |pod| {
                let detail = &mut pod["metadata"]["annotations"][keys::DETAIL];
                *detail = detail.as_str().unwrap().replace("held", "spent").into();
            },
        ];
        for (index, edit) in edits.into_iter().enumerate() {
            assert_eq!(refusal(&[edit], None, 50), None, "{index}");
        }
    }

    #[test]
    fn a_batch_jobs_pod_is_guarded_from_the_end_of_its_work_until_it_has_succeeded() {
        let done: Edit = |pod| {
            let detail =
                json!({"v": 1, "state": "idle", "since": at(10), "why": "no container is running", "seenBusy": true});
            pod["metadata"]["annotations"][keys::DETAIL] = detail.to_string().into();
        };
        assert!(refusal(&[BATCH, done], None, 69).unwrap().contains("make Job report run that work again"));
        assert_eq!(refusal(&[BATCH, done], None, 70), None);
        assert_eq!(refusal(&[done], None, 11), None);
        let ends: [Edit; 3] = [
            DELETED,
            |pod| pod["status"]["phase"] = "Succeeded".into(),
            |pod| pod["metadata"]["annotations"]["idlefirst.io/protect-for"] = "0s".into(),
        ];
        assert_eq!(ends.map(|end| refusal(&[BATCH, done, end], None, 11)), [None, None, None]);
    }

    #[test]
    fn protection_ends_at_its_time_whatever_a_dead_agent_left_behind() {
        assert_eq!([99, 100].map(|now| refusal(&[], None, now).is_some()), [true, false]);
    }

    #[test]
    fn a_refusal_says_what_runs_since_when_and_how_to_override_it() {
        assert_eq!(
            refusal(&[HOOKED], Some(600), 50).unwrap(),
            "pod jobs/w has been working since 2027-01-15T08:00:00Z (gauge: 2), and this eviction gives it 10m of grace \
             where its drain may need 1h30s. It can be evicted when the work ends, or at 2027-01-15T08:01:40Z. \
             To override: kubectl delete pod -n jobs w --grace-period=600"
        );
    }
}
