//! Checks of whether a workload's work is seen, and whether a drain lets it finish.

use idlefirst_core::objects::pod::Pod;
use idlefirst_core::policy::{DrainUntil, Miss, Mode, Policy, PreStopEffect, Setting, Source};
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::status::detail::Findings;
use idlefirst_core::work::State;

use super::snapshot::{Subject, Workload, names};
use super::{Check, Finding};

pub(super) fn findings(subject: &Subject) -> Vec<Finding> {
    [unknown_state, cpu_only, log_patterns, work_unseen, never_idle, no_stop, pre_stop_unclear, preset_fits]
        .iter()
        .filter_map(|check| check(subject))
        .collect()
}

pub fn is_watched_by_cpu_alone(policy: &Policy) -> bool {
    policy.cpu.is_some() && !policy.counts_work()
}

pub fn cpu_only_fix(mode: Mode) -> &'static str {
    match mode {
        Mode::Job => "Count its work: set idlefirst.io/preset, log-start and log-end, gauge, process, exec or holds.",
        Mode::Service => "Count its requests: set idlefirst.io/requests to its ports.",
    }
}

fn unknown_state(Subject { workload, .. }: &Subject) -> Option<Finding> {
    let is_unknown = |pod: &&Pod| {
        agents_detail(pod).is_some_and(|detail| detail.state == State::Unknown)
            && !pod.is_deleted()
            && Policy::of(pod).is_some_and(|policy| policy.doubt().is_none())
    };
    let unknown: Vec<_> = workload.pods.iter().filter(is_unknown).collect();
    let first = unknown.first()?;
    Some(Check::UnknownState.found(
        format!("idlefirst cannot tell whether there is work in {}: {}.", names(&unknown), agents_detail(first)?.why),
        format!(
            "Fix that source. kubectl idlefirst why -n {} {} shows each reading.",
            workload.namespace, first.metadata.name
        ),
    ))
}

fn cpu_only(Subject { workload, managed, .. }: &Subject) -> Option<Finding> {
    let policy = Some(&managed.policy).filter(|policy| is_watched_by_cpu_alone(policy) && policy.errors.is_empty())?;
    let waiting = match policy.mode {
        Mode::Job => "a job that waits on a database or the network",
        Mode::Service => "a stream, a WebSocket or a slow request",
    };
    let unless = match policy.recognises && workload.pods.is_empty() {
        true => " That holds unless idlefirst recognises its program once it runs.",
        false => "",
    };
    let loss = match policy.drain_until {
        DrainUntil::Exit => {
            ". A drain waits for the worker's exit, but its pod may be the first to go, and holds no node."
        }
        DrainUntil::Idle => ", and is cut.",
    };
    let cause = format!("Only CPU is watched, so {waiting} looks idle{loss}{unless}");
    Some(Check::CpuOnly.found(cause, use_suggestion(workload).unwrap_or_else(|| cpu_only_fix(policy.mode).into())))
}

/// An edit of the template would replace pods whose work is not seen yet, so the running pods get the patterns first.
fn use_suggestion(workload: &Workload) -> Option<String> {
    workload.advice.offer()?;
    Some(match workload.adopt_command() {
        Some(command) => {
            format!("Set the patterns that its logs suggest. This gives them to its running pods too: {command}")
        }
        None => "Set the patterns that its logs suggest: on its running pods first, and then in its template.".into(),
    })
}

/// A job that stays open may only be long. So this takes other patterns that pair more jobs.
fn log_patterns(Subject { workload, .. }: &Subject) -> Option<Finding> {
    let why = workload.advice.given.as_ref()?.misfit()?;
    Some(Check::LogPatterns.found(format!("Its patterns do not fit its logs: {why}."), use_suggestion(workload)?))
}

/// The first pod of which its agent has found this out.
fn found<T>(subject: &Subject, finding: impl Fn(&Findings) -> Option<T>) -> Option<(String, T)> {
    let of = |pod: &Pod| Some((pod.metadata.name.clone(), finding(&subject.snapshot.findings(pod)?)?));
    subject.workload.pods.iter().filter(|pod| !pod.is_deleted()).find_map(of)
}

fn work_unseen(subject: &Subject) -> Option<Finding> {
    let policy = &subject.managed.policy;
    let preset = policy.preset?;
    if let Some((pod, why)) = found(subject, |findings| findings.uncounted.clone()) {
        let cause = format!("Pod {pod} runs {}, but its work cannot be counted, so only CPU is watched.", preset.name);
        return Some(Check::WorkUnseen.found(cause, format!("See to this: {why}.")));
    }
    let has_no_count = policy.sources().all(|source| matches!(source, Source::Cpu | Source::Calls));
    if !has_no_count {
        return None;
    }
    let Miss { work: missed, fix: change } = preset.misses.as_ref()?;
    let cause = format!("From outside, {} does not show {missed}.", preset.name);
    Some(Check::WorkUnseen.found(cause, format!("To show that, {change}.")))
}

fn never_idle(subject: &Subject) -> Option<Finding> {
    let (pod, cpu) = found(subject, |findings| findings.suggested_cpu.clone())?;
    Some(Check::NeverIdle.found(
        format!("Pod {pod} has never been idle: its CPU use has stayed above its threshold. A drain would last until its timeout."),
        format!("If it has had no work, set {} to {cpu}.", Setting::Cpu.key()),
    ))
}

fn no_stop(Subject { managed, .. }: &Subject) -> Option<Finding> {
    let policy = &managed.policy;
    (policy.mode == Mode::Job && !policy.batch && !policy.can_stop_intake() && policy.errors.is_empty()).then(|| {
        Check::NoStop.found(
            "Nothing stops it taking jobs during a drain. A steady queue keeps it until the drain timeout, and a job that starts as the drain ends is cut.",
            "Use holds, or set idlefirst.io/stop to what makes the worker take no more work. Check first that it lets running jobs finish: many workers cancel them on TERM.",
        )
    })
}

fn pre_stop_unclear(Subject { managed, .. }: &Subject) -> Option<Finding> {
    let hooks = managed.running.spec.containers.iter().filter_map(|container| container.hook.as_deref());
    let mut unclear = hooks.filter(|hook| {
        hook.is_measured() && hook.pre_stop.as_ref().map(PreStopEffect::of) == Some(PreStopEffect::Unclear)
    });
    if managed.policy.pre_stop.is_some() {
        return None;
    }
    let hook = unclear.next()?;
    Some(Check::PreStopUnclear.found(
        format!("Container {} has a preStop of its own, which runs before the wait. If it ends the worker, it cuts the job.", hook.container),
        format!("Set {} to after if it ends the worker, and otherwise to before.", Setting::PreStop.key()),
    ))
}

/// Where recognition is off, or leaves out a part of the preset.
fn preset_fits(Subject { managed, .. }: &Subject) -> Option<Finding> {
    let (policy, preset) = (&managed.policy, managed.program?);
    let is_in_force = |setting| policy.values.iter().any(|value| value.setting == setting);
    if policy.batch || policy.mode != preset.mode || is_in_force(Setting::Preset) {
        return None;
    }
    let gain = if !policy.recognises {
        (!policy.counts_work()).then_some("counts its work")?
    } else if preset.value(Setting::DrainTimeout, None).is_some() && policy.has_default_timeout() {
        "gives its long streams the time to end"
    } else if preset.mode == Mode::Job && policy.stop.is_none() && preset.value(Setting::Stop, None).is_some() {
        "stops its intake"
    } else {
        return None;
    };
    Some(Check::PresetFits.found(
        format!("It runs {}, whose preset {gain}.", preset.name),
        format!("Set {}: {1}. kubectl idlefirst presets {1} shows what that does.", Setting::Preset.key(), preset.name),
    ))
}
