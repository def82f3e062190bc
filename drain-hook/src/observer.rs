//! `drain-hook observe`, the postStart hook, and the observer that it leaves running. That runs the owner's `exec` command,
//! reads a gauge that answers only inside the pod, and tells the agent.

use std::cell::{Cell, RefCell};
use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use idlefirst_core::objects::injection::HookSpec;
use idlefirst_core::policy::{Policy, Shape, Source};
use idlefirst_core::protocol::wire::{Call, HEARTBEAT, Observed, REPORT_EVERY, ReportReply};
use idlefirst_core::work::{Reading, Readings};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::agent::Agent;
use crate::pod::PodInfo;
use crate::settings::Settings;
use crate::{actions, container};

pub const COMMAND: &str = "observer";
/// Its flags go here, since an app's `pgrep -f` would find the container's name on a command line.
const FLAGS_ENV: &str = "IDLEFIRST_OBSERVER";
/// The time for the agent to hear that a command is about to run.
const NOTICE: Duration = Duration::from_millis(100);
const GAUGE_EVERY: Duration = Duration::from_secs(1);

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// A postStart that fails has its container killed, so only the app's own can make this one fail.
pub fn start(settings: &Settings, flags: &[String]) -> io::Result<()> {
    let spec = HookSpec::from_flags(flags);
    let _ = std::env::current_exe().and_then(|program| {
        let flags = HookSpec { pre_stop: None, presets: None, ..spec.clone() }.to_command().join(" ");
        Command::new(program)
            .arg(COMMAND)
            .env(FLAGS_ENV, flags)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    });
    let Some(own) = &spec.pre_stop else { return Ok(()) };
    let failed = |why| io::Error::other(format!("the app's own postStart failed: {why}"));
    runtime()?.block_on(actions::handler(settings, own, Stdio::inherit)).map_err(failed)
}

pub fn observe(settings: &Settings) -> io::Result<()> {
    let flags: Vec<_> = std::env::var(FLAGS_ENV).map_err(io::Error::other)?.split(' ').map(String::from).collect();
    let shape = Shape::of_hook(&HookSpec::from_flags(&flags));
    let mut pod = PodInfo::read(&settings.pod_info_dir);
    runtime()?.block_on(async {
        // A gauge that the pod has set itself may be behind a mesh.
        let is_needed = |policy: &Policy| policy.needs_observer() || (policy.gauge.is_some() && !policy.recognises);
        while let Some(policy) = pod.policy(&shape, None).filter(is_needed) {
            let observer = Observer { settings, policy: &policy, report: RefCell::default(), relays_gauge: Cell::default(), changed: Notify::new() };
            pod = tokio::select! {
                _ = async { tokio::join!(observer.read_gauge(), observer.run_command(), observer.report(&pod)) } => break,
                changed = changed_settings(settings, &pod) => changed,
            };
        }
    });
    Ok(())
}

async fn changed_settings(settings: &Settings, known: &PodInfo) -> PodInfo {
    loop {
        sleep(REPORT_EVERY).await;
        let pod = PodInfo::read(&settings.pod_info_dir);
        if pod.fault().is_none() && pod.settings() != known.settings() {
            return pod;
        }
    }
}

struct Observer<'a> {
    settings: &'a Settings,
    policy: &'a Policy,
    report: RefCell<Observed>,
    /// The agent cannot reach the gauge.
    relays_gauge: Cell<bool>,
    changed: Notify,
}

impl Observer<'_> {
    fn change(&self, change: impl FnOnce(&mut Observed)) {
        let before = self.report.borrow().clone();
        change(&mut self.report.borrow_mut());
        if *self.report.borrow() != before {
            self.changed.notify_one();
        }
    }

    fn note(&self, source: Source, reading: Reading) {
        self.change(|report| {
            let others =
                report.readings.iter().filter(|(own, _)| *own != source).map(|(own, reading)| (own, reading.clone()));
            let mut all: Vec<_> = others.chain([(source, reading)]).collect();
            all.sort_by_key(|(source, _)| *source);
            report.readings = Readings::from_iter(all);
        });
    }

    async fn read_gauge(&self) {
        let Some(probe) = idlefirst_sources::probe(Source::Gauge, self.policy) else { return };
        loop {
            // A preset's gauge is often not there at all.
            let is_relayed = self.relays_gauge.get()
                && !(self.policy.pool.is_some() && self.policy.alternatives.contains(&Source::Gauge));
            if is_relayed || self.policy.is_read_inside(Source::Gauge) {
                let read = probe.clone().read(container::target(self.settings, true, false));
                self.note(Source::Gauge, read.on_this_thread().await.reading);
            }
            sleep(GAUGE_EVERY).await;
        }
    }

    async fn run_command(&self) {
        let Some((probe, exec)) = idlefirst_sources::probe(Source::Exec, self.policy).zip(self.policy.exec.as_ref())
        else {
            return;
        };
        loop {
            let next = sleep(exec.every);
            if self.policy.cpu.is_some() {
                self.change(|report| report.command_runs = true);
                sleep(NOTICE).await;
            }
            let read = probe.clone().read(container::target(self.settings, true, false));
            self.note(Source::Exec, read.on_this_thread().await.reading);
            self.change(|report| report.command_runs = false);
            next.await;
        }
    }

    async fn report(&self, pod: &PodInfo) {
        let mut agent = Agent::new(self.settings, pod, Call::Observe);
        loop {
            let report = Observed { uid: pod.uid.clone(), ..self.report.borrow().clone() };
            let reply: Option<ReportReply> = agent.ask(&report).await.ok();
            self.relays_gauge.set(reply.as_ref().is_some_and(|reply| reply.wants_gauge));
            let _ = timeout(if reply.is_some() { REPORT_EVERY } else { HEARTBEAT }, self.changed.notified()).await;
        }
    }
}
