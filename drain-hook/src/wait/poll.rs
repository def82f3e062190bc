//! The long poll of the agent, which lasts as long as the hook.

use std::time::Duration;

use idlefirst_core::drain::completion::Sample;
use idlefirst_core::objects::time::{Moment, millis};
use idlefirst_core::protocol::wire::{Call, Deletion, DrainReply, DrainRequest};
use idlefirst_core::work::Activity;

use super::drain::{Contact, Drain};
use crate::agent::Agent;

pub async fn poll_agent(drain: &Drain<'_>) {
    let mut agent = Agent::new(drain.settings, &drain.pod, Call::Drain);
    loop {
        let (asked_at, state) = (drain.now(), drain.state_file.get());
        let request = DrainRequest {
            uid: drain.pod.uid.clone(),
            container: drain.spec.container.clone(),
            elapsed_ms: millis(drain.elapsed()),
            deletion: drain.deletion(),
            holds: drain.holds.get().map(|holds| holds as u32),
            stop_trouble: drain.stop_trouble.borrow().clone(),
            stopped_after_ms: state.stop.map(|stop| millis(stop.at.0.since(state.started_at.0))),
        };
        let had_verdict = drain.agent_verdict().is_some();
        let before = match agent.ask(&request).await {
            Ok(reply) => {
                take_in(drain, reply, asked_at);
                let before = drain.contact.replace(Contact::Answering);
                if before == Contact::Away && drain.spec.is_measured() {
                    drain.log("the agent answers again");
                }
                before
            }
            Err(error) => {
                drain.agent_sample.take();
                let before = drain.contact.replace(Contact::Away);
                if before != Contact::Away && drain.spec.is_measured() {
                    drain.log(&format!("measuring from inside, since the agent cannot be reached: {error}"));
                }
                before
            }
        };
        drain.news.notify_one();
        if (had_verdict || before == Contact::Untried) && drain.agent_verdict().is_none() {
            drain.hurry();
        }
        // An answer that a new deletion cut short has no reading in it.
        if drain.deletion() == request.deletion {
            drain.pace(asked_at).await;
        }
    }
}

fn take_in(drain: &Drain<'_>, reply: DrainReply, asked_at: Moment) {
    // A deletion is never undone, and an agent that has lost the API server knows no more than we do.
    let was_deleted = drain.state_file.get().deleted;
    match reply.deletion {
        Deletion::Unknown => {}
        Deletion::NotDeleted if was_deleted => {}
        deletion => drain.deletion.set(deletion),
    }
    drain.cap.set(reply.max_drain_timeout_seconds.map(Duration::from_secs).or(drain.cap.get()));
    drain.state_file.change(|state| {
        state.deleted |= matches!(drain.deletion(), Deletion::Deleted { .. } | Deletion::Forced);
        state.seen_busy |= reply.seen_busy;
    });
    if reply.activity != Activity::Measuring {
        let (activity, awaits_stop, answered_at) = (reply.activity, reply.awaits_stop, drain.now());
        let last_work = reply.quiet_ms.map(|quiet| answered_at - Duration::from_millis(quiet));
        drain.agent_sample.replace(Some(Sample { asked_at, answered_at, activity, awaits_stop, last_work }));
    }
}
