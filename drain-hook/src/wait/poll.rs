//! Asks the agent for the next step, for as long as the hook waits.

use std::time::Duration;

use idlefirst_core::objects::time::millis;
use idlefirst_core::policy::Source;
use idlefirst_core::protocol::step::Progress;
use idlefirst_core::protocol::wire::{Call, Deletion, DrainReply, DrainRequest};
use idlefirst_core::work::Activity;
use tokio::time::timeout;

use super::drain::{Contact, Drain, PACE};
use crate::agent::Agent;

pub async fn poll_agent(drain: &Drain<'_>) {
    let (mut agent, mut changes) = (Agent::new(drain.settings, &drain.pod, Call::Drain), drain.progress.subscribe());
    loop {
        let Some(progress) = changes.borrow_and_update().clone() else {
            let _ = changes.changed().await;
            continue;
        };
        let (asked_at, request) = (drain.now(), request(drain, &progress));
        // The agent holds a call until it has a step, and that answer would be to what is no longer so.
        let answer = tokio::select! {
            answer = agent.ask::<DrainReply>(&request) => answer,
            _ = changes.changed() => continue,
        };
        let was_away = matches!(*drain.contact.borrow(), Contact::Away);
        match &answer {
            Ok(_) if was_away && drain.spec.is_measured() => drain.log("the agent answers again"),
            Err(error) if !was_away && drain.spec.is_measured() => {
                drain.log(&format!("measuring from inside, since the agent cannot be reached: {error}"));
            }
            _ => {}
        }
        let answer = answer.inspect(|reply| take_in(drain, reply));
        drain.contact.replace(answer.map_or(Contact::Away, |reply| Contact::Answered(Box::new((reply, progress)))));
        drain.news.notify_one();
        let _ = timeout((asked_at + PACE).since(drain.now()), changes.changed()).await;
    }
}

fn request(drain: &Drain<'_>, progress: &Progress) -> DrainRequest {
    let (state, sample) = (drain.state_file.get(), drain.own_sample.borrow().clone());
    DrainRequest {
        uid: drain.pod.uid.clone(),
        container: drain.spec.container.clone(),
        token: drain.token,
        elapsed_ms: millis(drain.elapsed()),
        deletion: drain.deletion.get(),
        // The progress stands still while the app's own preStop runs.
        holds: if drain.policy.as_ref().is_some_and(|policy| policy.holds) { drain.holds() } else { None },
        stop_trouble: drain.stop_trouble.borrow().clone(),
        stopped_after_ms: state.stop.map(|stop| millis(stop.at.0.since(state.started_at.0))),
        progress: Some(progress.clone()),
        sample: sample.map(|sample| {
            let age = millis(drain.now().since(sample.taken_at));
            (sample, age)
        }),
    }
}

fn take_in(drain: &Drain<'_>, reply: &DrainReply) {
    // A deletion is never undone, and an agent that has lost the API server knows no more than we do.
    match reply.deletion {
        Deletion::Unknown => {}
        Deletion::NotDeleted if drain.state_file.get().deleted => {}
        deletion => drain.deletion.set(deletion),
    }
    match reply.activity {
        Activity::Working { source: Source::Logs, .. } => drain.had_logged_work.set(true),
        Activity::Quiet => drain.had_logged_work.set(false),
        _ => {}
    }
    drain.heard_at.set(drain.now());
    drain.cap.set(reply.max_drain_timeout_seconds.map(Duration::from_secs).or(drain.cap.get()));
    drain.state_file.change(|state| {
        state.deleted |= matches!(drain.deletion.get(), Deletion::Deleted { .. } | Deletion::Forced);
        state.seen_busy |= reply.seen_busy;
    });
}
