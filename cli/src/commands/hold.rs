//! `kubectl idlefirst hold` and `unhold`

use std::process::ExitCode;
use std::time::Duration;

use idlefirst_core::objects::keys::{HOLD_REASON, RELEASED};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::parse_duration;
use idlefirst_core::policy::{Policy, Setting};
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_k8s::events::{Event, reference};
use serde_json::json;

use super::change::{Change, annotate, managed_pod};
use crate::cluster::{Kind, PodName, block_on, now, pod_name};
use crate::output::{safe, span};
use crate::terminal;

const LONGEST_REASON: usize = 256;

#[derive(clap::Args)]
pub struct Target {
    /// The pod, as NAME, pod/NAME or NAMESPACE/NAME
    #[arg(value_parser = pod_name)]
    pod: PodName,
    #[command(flatten)]
    change: Change,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kubectl idlefirst hold worker-7xk2p --for 2h --reason 'heap dump'")]
pub struct Args {
    /// For how long it counts as busy
    #[arg(long = "for", value_name = "DURATION", value_parser = length, allow_hyphen_values = true)]
    length: Duration,
    /// Shown by why, and in the Event
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
    #[command(flatten)]
    target: Target,
}

fn length(text: &str) -> Result<Duration, String> {
    let length = parse_duration(text).map_err(|why| why.to_string())?;
    if length.as_secs() == 0 { Err("is under a second: unhold ends a hold".into()) } else { Ok(length) }
}

fn reason(text: &str) -> Result<String, String> {
    if text.len() > LONGEST_REASON {
        Err(format!("is longer than the limit of {LONGEST_REASON} bytes"))
    } else {
        Ok(safe(text))
    }
}

/// How long a deletion would wait for the pod. Its grace period was fixed when it was made, so a hold cannot add to that.
fn longest_drain(pod: &Pod) -> Duration {
    let cap = agents_detail(pod).and_then(|detail| detail.findings.drain_cap_seconds).map(Duration::from_secs);
    let limits = Policy::of(pod).map(|policy| policy.drain_timeout).into_iter().chain(cap);
    limits.fold(pod.hook().map_or(Duration::ZERO, |hook| hook.drain_timeout), Duration::min)
}

/// What the line that reports a hold must add, where a rollout or a scale-down would end the pod before the hold does.
fn caveat(drain: Duration, length: Duration) -> String {
    if drain.is_zero() {
        ", but a deletion does not wait for it".into()
    } else if drain < length {
        format!(", but a deletion waits for it for only {} (drain-timeout)", span(drain))
    } else {
        String::new()
    }
}

pub fn hold(Args { length, reason, target: Target { pod, change } }: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        let cluster = change.connection.open().await?;
        let (pod, writer, until) = (managed_pod(&cluster, pod).await?, change.writer(&cluster), now() + *length);
        let (namespace, name) = (&pod.metadata.namespace, &pod.metadata.name);
        let annotations = json!({Setting::BusyUntil.key(): until, HOLD_REASON: reason, RELEASED: null});
        writer.patch(Kind::PODS, namespace, name, &annotate(&pod, annotations)).await?;
        let because = reason.as_ref().map(|reason| format!(" Reason: {reason}")).unwrap_or_default();
        let drain = longest_drain(&pod);
        let caveat = caveat(drain, *length);
        let note = format!("It counts as busy until {until}{caveat}.{because}");
        writer.record(reference(&pod), Event::normal("Held", note)).await;
        match Policy::of(&pod) {
            Some(policy) if !policy.protects() => {
                terminal::say("warning", "it ranks as busy, but this pod never holds its node")
            }
            Some(policy) if policy.protect_for < *length => {
                terminal::say(
                    "warning",
                    &format!("it holds its node for {} at most (protect-for)", span(policy.protect_for)),
                );
            }
            _ => {}
        }
        change.done(
            &format!("pod/{name} held until {until}{caveat}"),
            json!({"namespace": namespace, "name": name, "busyUntil": until, "drainTimeoutSeconds": drain.as_secs()}),
        )
    })
}

pub fn unhold(Target { pod, change }: &Target) -> anyhow::Result<ExitCode> {
    block_on(async {
        let cluster = change.connection.open().await?;
        let (pod, writer, key) = (managed_pod(&cluster, pod).await?, change.writer(&cluster), Setting::BusyUntil.key());
        let (namespace, name, was_held) = (&pod.metadata.namespace, &pod.metadata.name, pod.annotation(&key).is_some());
        writer.patch(Kind::PODS, namespace, name, &annotate(&pod, json!({key: null, HOLD_REASON: null}))).await?;
        if was_held {
            writer.record(reference(&pod), Event::normal("HoldEnded", "It no longer has busy-until.".into())).await;
        }
        let line = format!("pod/{name} {}", if was_held { "is no longer held" } else { "was not held" });
        change.done(&line, json!({"namespace": namespace, "name": name, "wasHeld": was_held}))
    })
}
