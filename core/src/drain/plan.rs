//! Works out from a container's processes what its own shutdown would do to its jobs, and so how to end it.

use super::stop_target::{self, Regex, Target, ancestors, has_trap, is_init, is_shell, program};
use crate::objects::injection::HookSpec;
use crate::policy::{DrainUntil, Mode, Policy, PreStopEffect, PreStopOrder, Preset, Setting, Signal, Stop};
use crate::protocol::step::{Approach, Plan};
use crate::work::process::Process;

#[cfg(test)]
mod tests;

/// A measured container, seen from inside.
pub struct InsideView<'a> {
    pub policy: &'a Policy,
    pub spec: &'a HookSpec,
    /// See `stop_target::app_processes`.
    pub processes: &'a [Process],
    /// Gives the text of a file.
    pub read: &'a dyn Fn(&str) -> Option<String>,
    /// The environment makes tini signal the worker's whole process group.
    pub tini_signals_group: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    pub plan: Plan,
    /// What the hook does at the step `Stop`. With `Approach::AtOnce` it signals the first process instead.
    pub stop: Option<Stop>,
    pub preset: Option<&'static Preset>,
    pub workers: Vec<Process>,
}

/// What becomes of the kubelet's signal on its way down to a worker, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Direct,
    /// A script passes it on, and waits for the worker.
    Forwarded,
    /// The first process does not catch it.
    Lost,
    /// A wrapper dies of it, kills the worker after a time of its own, or signals the jobs too.
    Cuts,
    /// A program or a trap does something that cannot be seen from here, and that must still run.
    Unclear,
}

impl InsideView<'_> {
    pub fn choose(&self) -> Choice {
        let policy = self.policy;
        let found = || if policy.finds_worker { stop_target::recognise(self.processes) } else { None };
        let preset = policy.preset.or_else(found);
        let is_owners = policy.stop.is_some() && !policy.stop_is_presets;
        let known = preset.and_then(|preset| Some((preset, finishing_signal(preset)?)));
        let stop = policy.stop.clone().or(known.map(|(_, signal)| Stop::Signal(signal)));
        let signal = match &stop {
            Some(Stop::Signal(signal)) => Some(*signal),
            Some(_) => None,
            None => kubelets_signal(self.spec),
        };
        let workers = match signal.map(|signal| stop_target::target(self.processes.to_vec(), signal.number, preset)) {
            Some(Target::Handles(workers)) => workers,
            _ => Vec::new(),
        };
        let route = workers.iter().flat_map(|worker| self.route_to(worker)).max().unwrap_or(Route::Direct);
        let exits = match policy.stop {
            Some(_) => policy.drain_until == DrainUntil::Exit,
            None => stop.as_ref().is_some_and(Stop::ends_the_worker),
        };
        let finisher = known.filter(|(preset, own)| signal == Some(*own) && self.will_finish(preset, &workers));
        // A worker's preset gives no stop signal only if the worker cuts its jobs on one.
        let may_finish = !workers.is_empty() && preset.is_none_or(|preset| preset.mode != Mode::Job);
        let approach = match (&stop, known) {
            (None, _) if may_finish && route <= Route::Forwarded => Approach::LeastWork,
            (None, _) => Approach::NoWork,
            (Some(_), Some(_)) if !is_owners && finisher.is_none() => Approach::NoWork,
            (Some(_), Some((preset, signal))) if !is_owners && exits => {
                self.end_finisher(preset, signal, route, &workers)
            }
            (Some(_), _) if exits => Approach::StopWorker,
            (Some(_), _) => Approach::StopIntake,
        };
        let finishes_jobs =
            approach.ends_the_worker() && finisher.is_some_and(|(preset, _)| !self.own_pre_stop_may_cut(preset));
        let limit = finisher.map(|(preset, _)| preset.cuts_after_seconds.unwrap_or(u64::MAX));
        // Only an init passes the worker's exit code on.
        let finishes_within = if finishes_jobs && route == Route::Direct { limit } else { None };
        Choice { plan: Plan { approach, finishes_jobs, finishes_within }, stop, preset, workers }
    }

    /// Whether these very processes finish their jobs on the preset's signal.
    fn will_finish(&self, preset: &Preset, workers: &[Process]) -> bool {
        let cancels = preset.cancels.as_ref().and_then(|pattern| Regex::new(pattern).ok());
        let has_handler = |worker: &Process| preset.handler_shown_by.is_none_or(|signal| worker.handles(signal));
        // An owner who names the preset may start the worker by a script of their own.
        let is_named = self.policy.preset.is_some() && !self.policy.recognises;
        let program = stop_target::program_pattern(preset);
        let is_program =
            |worker: &Process| is_named || program.as_ref().is_some_and(|own| own.is_match(&worker.command));
        !workers.is_empty()
            && workers.iter().all(|worker| is_program(worker) && has_handler(worker))
            && !cancels.is_some_and(|cancels| self.processes.iter().any(|own| cancels.is_match(&own.command)))
    }

    fn end_finisher(&self, preset: &Preset, signal: Signal, route: Route, workers: &[Process]) -> Approach {
        let is_kubelets = kubelets_signal(self.spec) == Some(signal);
        // The worker's exit would end the container before a preStop that runs after the wait.
        if let Some(own) =
            self.spec.pre_stop.as_ref().filter(|own| self.policy.pre_stop_order(own) == PreStopOrder::After)
        {
            let only_stops = self.policy.pre_stop.is_none() && PreStopEffect::of(own) == PreStopEffect::SendsTerm;
            let is_safe = is_kubelets && only_stops && !preset.second_term_cuts && route <= Route::Forwarded;
            return if is_safe { Approach::AtOnce } else { Approach::NoWork };
        }
        // Under a script, the first of several workers to exit may end the others.
        let waits_for_all = |shell: &Process| script_words(&self.script(shell)).last() == Some(&"wait");
        let mut parents = workers.iter().filter_map(|worker| ancestors(self.processes, worker).next());
        let exits_early = workers.len() > 1 && parents.any(|parent| is_shell(parent) && !waits_for_all(parent));
        match route {
            Route::Direct | Route::Forwarded if is_kubelets => Approach::AtOnce,
            Route::Forwarded | Route::Unclear => Approach::NoWork,
            _ if exits_early => Approach::NoWork,
            _ => Approach::StopWorker,
        }
    }

    /// One that runs first may have cut a job, or sent the first of two signals, before the worker was asked to finish.
    fn own_pre_stop_may_cut(&self, preset: &Preset) -> bool {
        let safe = if preset.second_term_cuts { PreStopEffect::Harmless } else { PreStopEffect::Unclear };
        let may_cut = |own| self.policy.pre_stop_order(own) == PreStopOrder::Before && PreStopEffect::of(own) > safe;
        self.spec.pre_stop.as_ref().is_some_and(may_cut)
    }

    /// What each process above the worker does with the signal, from the top down to the first that does not pass it on.
    fn route_to(&self, worker: &Process) -> Vec<Route> {
        let mut line: Vec<_> = std::iter::once(worker).chain(ancestors(self.processes, worker)).collect();
        line.reverse();
        let mut routes: Vec<_> = line.windows(2).map(|pair| self.passes_on(pair[0], pair[1])).collect();
        routes.truncate(routes.iter().position(|route| *route > Route::Forwarded).map_or(usize::MAX, |at| at + 1));
        routes
    }

    fn passes_on(&self, parent: &Process, child: &Process) -> Route {
        let signal = kubelets_signal(self.spec).unwrap_or(Signal::TERM);
        let has_flag = |flags: &[&str]| {
            let mut own = parent.command.split(' ').skip(1).take_while(|word| word.starts_with('-') && *word != "--");
            own.any(|word| flags.iter().any(|flag| word.contains(flag)))
        };
        let uncaught = if parent.pid == 1 { Route::Lost } else { Route::Cuts };
        match program(parent) {
            "tini" | "tini-static" | "docker-init" | "catatonit" if !self.tini_signals_group && !has_flag(&["g"]) => {
                Route::Direct
            }
            "dumb-init" if child.group == parent.group && !has_flag(&["-r"]) => Route::Direct,
            _ if is_init(parent) => Route::Cuts,
            _ if is_shell(parent) && !has_trap(parent, signal.number) => uncaught,
            _ if is_shell(parent) => route_through_trap(&self.script(parent), signal),
            _ if parent.handles(signal.number) => Route::Unclear,
            _ => uncaught,
        }
    }

    /// Empty if it cannot be read.
    fn script(&self, shell: &Process) -> String {
        let mut arguments = shell.command.split(' ').skip(1).skip_while(|word| is_shell_name(word));
        match arguments.find(|word| !word.starts_with('-') || (!word.starts_with("--") && word.ends_with('c'))) {
            Some(flag) if flag.starts_with('-') => arguments.collect::<Vec<_>>().join(" "),
            Some(path) => (self.read)(path).unwrap_or_default(),
            None => String::new(),
        }
    }
}

/// None for one that no worker handles. An image's own `STOPSIGNAL` cannot be seen from a pod.
pub fn kubelets_signal(spec: &HookSpec) -> Option<Signal> {
    spec.stop_signal.as_deref().map_or(Some(Signal::TERM), Signal::named)
}

fn is_shell_name(word: &str) -> bool {
    is_shell(&Process { command: word.into(), ..Process::default() })
}

/// The signal on which a preset's worker stops taking jobs and finishes those that it has.
fn finishing_signal(preset: &Preset) -> Option<Signal> {
    if preset.mode == Mode::Job {
        Signal::named(preset.value(Setting::Stop, None)?.strip_prefix("signal:")?)
    } else {
        None
    }
}

fn script_words(script: &str) -> Vec<&str> {
    let code = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words = code.flat_map(|line| line.split(|c: char| c.is_whitespace() || ";&|(){}'\"".contains(c)));
    words.filter(|word| !word.is_empty()).collect()
}

/// A trapped signal interrupts `wait`. So a script that passes the signal on outlives its worker only if it waits again.
fn route_through_trap(script: &str, signal: Signal) -> Route {
    let words = script_words(script);
    let names_signal = |word: &&str| Signal::named(word) == Some(signal);
    // Bash catches every signal for a trap on EXIT, and then dies of it.
    if words.contains(&"EXIT") && !words.iter().any(names_signal) {
        return Route::Cuts;
    }
    let mut targets =
        words.windows(2).filter(|pair| pair[0] == "kill" && pair[1] != "-0").map(|pair| pair[1]).peekable();
    // Another signal, or one to the whole process group, may cut jobs.
    let is_plain = |word: &str| word.starts_with('$') || word.strip_prefix('-').is_some_and(|name| names_signal(&name));
    let forwards = targets.peek().is_some() && targets.all(is_plain);
    let waits = words.iter().filter(|word| **word == "wait").count();
    if forwards && waits >= 2 { Route::Forwarded } else { Route::Unclear }
}
