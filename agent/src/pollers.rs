//! Sources that can be slow. Each has a task of its own for each pod, so none delays another.

use crate::Agent;
use crate::state::Context;
use crate::tracked::{Containers, Polled};
use idlefirst_core::gauge::Gauge;
use idlefirst_core::pod::Pod;
use idlefirst_core::policy::{Policy, ProcessRule};
use idlefirst_core::process::without_hook;
use idlefirst_core::time::Moment;
use idlefirst_core::verdict::{Reading, Source};
use idlefirst_sources::cgroup::{Cgroup, CgroupError};
use idlefirst_sources::connections::{ConnectionsError, Counter};
use idlefirst_sources::{gauge, process};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until, timeout};

const POLL_EVERY: Duration = Duration::from_secs(1);
/// While a hook waits for a reading.
const HURRIED_EVERY: Duration = Duration::from_millis(250);
const READ_TIMEOUT: Duration = Duration::from_secs(5);

struct Poller {
    source: Source,
    task: AbortHandle,
    hurry: Arc<Notify>,
    /// When its last finished read began.
    read_at: Option<Moment>,
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
pub struct Pollers {
    pub address: Option<IpAddr>,
    all: Vec<Poller>,
}

type BlockingRead = Arc<dyn Fn() -> anyhow::Result<Polled> + Send + Sync>;

enum Probe {
    Gauge(Option<IpAddr>, Gauge),
    /// Reads `/proc`, which can block.
    Blocking(BlockingRead),
}

impl Pollers {
    pub fn start(policy: &Policy, pod: &Pod, containers: &Containers, context: &Context) -> Self {
        let address = pod.addresses().next();
        let mut probes = Vec::new();
        if policy.errors.is_empty() && containers.any_runs(&policy.containers) {
            let place = || (containers.cgroups(&policy.containers), context.agent.config.proc_root.clone());
            if let Some(gauge) = &policy.gauge {
                probes.push((Source::Gauge, Probe::Gauge(address, gauge.clone())));
            }
            if let Some(rule) = policy.process.clone() {
                let (cgroups, root) = place();
                let read = move || count_processes(&root, &pids(&cgroups)?, &rule);
                probes.push((Source::Process, Probe::Blocking(Arc::new(read))));
            }
            if !policy.connections.is_empty() {
                let ((cgroups, root), ports, node) = (place(), policy.connections.clone(), context.node_addresses());
                let counter = Counter::default();
                let read = move || count_connections(&counter, &root, &pids(&cgroups)?, &ports, &node);
                probes.push((Source::Connections, Probe::Blocking(Arc::new(read))));
            }
        }
        let spawn = |(source, probe)| {
            let hurry = Arc::new(Notify::new());
            let task = poll(context.agent.clone(), pod.metadata.uid.clone(), source, probe, hurry.clone());
            Poller { source, task: tokio::spawn(task).abort_handle(), hurry, read_at: None }
        };
        Self { address, all: probes.into_iter().map(spawn).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn hurry(&self) {
        self.all.iter().for_each(|poller| poller.hurry.notify_one());
    }

    pub fn note_read(&mut self, source: Source, started: Moment) {
        if let Some(poller) = self.all.iter_mut().find(|poller| poller.source == source) {
            poller.read_at = Some(started);
        }
    }

    pub fn have_read_since(&self, since: Moment) -> bool {
        self.all.iter().all(|poller| poller.read_at >= Some(since))
    }
}

async fn poll(agent: Arc<Agent>, uid: String, source: Source, probe: Probe, hurry: Arc<Notify>) {
    let failed = |why: String| Polled::from(Reading::Failed(why));
    loop {
        let (began, started) = (Instant::now(), agent.now());
        let record = |polled| {
            agent.state().with(&uid, &agent, |entry, context| {
                if let Some(managed) = &mut entry.managed {
                    managed.note_polled(source, polled, started, context);
                }
                entry.evaluate(context);
            })
        };
        match &probe {
            Probe::Gauge(None, _) => record(failed("the pod has no address".into())),
            Probe::Gauge(Some(address), gauge) => {
                let count = gauge::read(*address, gauge, READ_TIMEOUT).await;
                let unreachable = count.is_err_and(|error| error.is_unreachable());
                record(Polled { reading: count.into(), unreachable, awaits_stop: false })
            }
            Probe::Blocking(read) => {
                let read = read.clone();
                let mut thread = tokio::task::spawn_blocking(move || read());
                match timeout(READ_TIMEOUT, &mut thread).await {
                    Ok(Ok(polled)) => record(polled.unwrap_or_else(|error| failed(error.to_string()))),
                    Ok(Err(_)) => record(failed("the reader failed".into())),
                    Err(_) => {
                        record(failed("reading /proc is blocked".into()));
                        // One stuck thread for a pod is enough.
                        thread.await.ok().map(drop)
                    }
                }
            }
        };
        tokio::select! {
            () = sleep_until(began + POLL_EVERY) => {}
            () = hurry.notified() => sleep_until(began + HURRIED_EVERY).await,
        }
    }
}

fn pids(cgroups: &Result<Vec<Cgroup>, CgroupError>) -> Result<Vec<u32>, CgroupError> {
    let lists: Result<Vec<_>, _> = cgroups.as_ref().map_err(|error| *error)?.iter().map(Cgroup::pids).collect();
    Ok(lists?.concat())
}

fn count_processes(proc_root: &Path, pids: &[u32], rule: &ProcessRule) -> anyhow::Result<Polled> {
    let processes = without_hook(process::read(proc_root, pids)?);
    anyhow::ensure!(!processes.is_empty(), "no process of the container can be seen");
    let commands: Vec<_> = processes.iter().map(|process| process.command.as_str()).collect();
    Ok(Polled { reading: rule.count(&commands), unreachable: false, awaits_stop: rule.awaits_stop(&commands) })
}

fn count_connections(
    counter: &Counter,
    proc_root: &Path,
    pids: &[u32],
    ports: &[u16],
    node: &[IpAddr],
) -> anyhow::Result<Polled> {
    for pid in pids {
        match counter.count(proc_root, *pid, ports, node) {
            Err(ConnectionsError::ProcessGone) => {}
            count => return Ok(Reading::Count(count?.into()).into()),
        }
    }
    anyhow::bail!("no process of the container can be seen")
}
