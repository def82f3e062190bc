//! The Event that says what became of a pod's work.

use super::notices::seconds;
use idlefirst_core::drain::result::{Cause, Doubt, Verdict};
use idlefirst_core::protocol::wire::Outcome;
use idlefirst_k8s::events::Event;
use std::time::Duration;

/// `waited` is how long a drain waited for work. A pod that had none ends with no Event.
pub fn event(verdict: Verdict, exit_code: Option<i32>, waited: Option<Duration>, lost_its_hook: bool) -> Option<Event> {
    let harmless =
        if lost_its_hook { " A FailedPreStopHook says only that the hook ended with the worker." } else { "" };
    Some(match verdict {
        Verdict::Clean => Event::normal("Drained", format!("The work ended after {}.{harmless}", seconds(waited?))),
        Verdict::Cut(cause) => {
            Event::warning("WorkCut", format!("Work was in flight when the worker ended. {}", cut(cause, exit_code)))
        }
        Verdict::Unverified(doubt) => Event::normal(
            "DrainUnverified",
            format!("Cannot tell whether work was cut. {}{harmless}", unverified(doubt)),
        ),
    })
}

/// The cause, and then the fix.
fn cut(cause: Cause, exit_code: Option<i32>) -> String {
    let exit = match exit_code {
        Some(137) => "was killed (exit code 137): check its memory limit, and any supervisor's stop timeout".to_owned(),
        Some(code) => format!("exited with code {code}: see its log, and raise its own shutdown timeout if it has one"),
        None => "left: see its log".to_owned(),
    };
    match cause {
        Cause::NoHook => "The pod had no drain hook. Recreate it with the label while the controller runs; one that runs to completion also needs idlefirst.io/drain-timeout.".into(),
        Cause::Bound(Outcome::TimedOut) => "The drain timeout had passed. Raise idlefirst.io/drain-timeout above the longest job, and set idlefirst.io/stop if new jobs kept coming.".into(),
        Cause::Bound(Outcome::Released) => "The pod had been released, or idlefirst was paused. If it still is, run kubectl idlefirst resume.".into(),
        Cause::Bound(Outcome::Forced) => "The pod was force-deleted. Delete without --force to let the work finish.".into(),
        Cause::Bound(Outcome::NotDeleted) => "The kubelet stopped it with no deletion. Check its probes, activeDeadlineSeconds and the pressure on its node.".into(),
        Cause::Bound(Outcome::NodeEnd) => "Its node was about to end. Save the job's state on TERM, or run long jobs on nodes that are not reclaimed.".into(),
        Cause::Bound(_) => "The deletion's grace period had run out. Delete without --grace-period, or lengthen the node's termination grace period.".into(),
        Cause::OwnPreStop => "The pod's own preStop had just run. Set idlefirst.io/pre-stop to after.".into(),
        Cause::Stop => format!("It was asked to finish its jobs, and {exit}."),
        Cause::HoldKilled => "A command under a hold was killed. See that nothing passes a signal on to the jobs, and check the memory limit.".into(),
        Cause::Died => format!("It {exit}."),
    }
}

fn unverified(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::Unknown => "The pod's state was unknown. kubectl idlefirst doctor names the source to fix.",
        Doubt::Uncounted => {
            "Nothing counts its jobs, so one that was only waiting would not have been seen. Set idlefirst.io/log-start and log-end to count them, and idlefirst.io/stop if the worker finishes them on a signal."
        }
        Doubt::BetweenJobs => {
            "It was ended in a short pause between two jobs, and may have begun the next. Set idlefirst.io/stop to stop its intake first."
        }
        Doubt::LeftUnseen => {
            "The worker left in its drain, and its work was last seen in flight. Its log says whether it finished."
        }
        Doubt::EndedAtSignal => {
            "The work ended just as the worker was signalled, so it may have been cancelled. If it was, use a stop action that lets jobs finish."
        }
        Doubt::Connections => {
            "A connection or a call was still open, and may have been an idle one. For a server, idlefirst.io/requests tells them apart."
        }
        Doubt::OtherContainer => {
            "A second container ended shortly before the work did. If it runs no jobs, leave it out of idlefirst.io/containers."
        }
        Doubt::CpuPaused => "It had been using CPU until a moment before. Count its work to be sure.",
    }
}
