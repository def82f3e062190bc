//! Measures each managed pod's CPU demand, once a second. Only pods that use CPU have their threads read.

use crate::Agent;
use crate::entry::Entry;
use crate::state::Context;
use crate::tracked::{Containers, Managed};
use idlefirst_core::demand::{Meter, SAMPLE_EVERY};
use idlefirst_core::time::Moment;
use idlefirst_core::verdict::State;
use idlefirst_core::wire::Load;
use idlefirst_sources::cgroup::{Cgroup, CgroupError};
use idlefirst_sources::threads::Threads;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::MissedTickBehavior;

#[derive(Default)]
pub struct Demand(Meter);

impl Demand {
    /// `Containers::take_cpu`, counted towards the demand. A failed read leaves the pod with no value.
    pub fn take_cpu(&mut self, from: &mut Containers, names: &[String], now: Moment) -> Result<Duration, CgroupError> {
        let used = from.take_cpu(names, now);
        match used {
            Ok(used) => self.0.add_use(used),
            Err(_) => *self = Self::default(),
        }
        used
    }

    /// Use and demand, in cores.
    pub fn average(&self) -> Option<(f64, f64)> {
        self.0.average()
    }
}

impl Entry {
    fn close_sample(&mut self, waited: Duration, at: Moment, context: &Context) {
        let sample = self.managed.as_mut().and_then(|managed| managed.demand.0.close(waited, at));
        self.tend_burst(sample, context);
    }

    /// None for a pod that is `unknown`: an HPA treats a missing value with caution, and a zero with none.
    pub fn load(&self) -> Option<Load> {
        let managed = self.managed.as_ref().filter(|_| !self.gone && !self.pod.is_finished())?;
        let state = managed.judge.verdict().state;
        (state != State::Unknown).then(|| Load {
            uid: self.pod.metadata.uid.clone(),
            busy: state == State::Busy,
            in_flight: managed.readings.in_flight(),
            cpu_demand_cores: managed.demand.average().map(|(_, demand)| demand),
        })
    }
}

/// What is kept, between rounds, of a pod whose threads are read.
#[derive(Default)]
struct Followed {
    threads: Threads,
    used: Option<Duration>,
    waited: Duration,
}

impl Followed {
    fn read(&mut self, proc_root: &Path, cgroups: &[Cgroup]) {
        let pids: Vec<u32> = cgroups.iter().flat_map(|cgroup| cgroup.pids().unwrap_or_default()).collect();
        let time = self.threads.read(proc_root, &pids);
        let total = cgroups.iter().filter_map(|cgroup| cgroup.cpu_usage().ok()).sum();
        self.waited =
            time.whole_wait(self.used.replace(total).map_or(Duration::ZERO, |used| total.saturating_sub(used)));
    }
}

pub async fn run(agent: Arc<Agent>) {
    let mut ticks = tokio::time::interval(SAMPLE_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut followed: BTreeMap<String, Followed> = BTreeMap::new();
    loop {
        ticks.tick().await;
        let (now, mut before) = (agent.now(), std::mem::take(&mut followed));
        let using_cpu = close_quiet_pods(&agent, now);
        if using_cpu.is_empty() {
            continue;
        }
        let proc_root = agent.config.proc_root.clone();
        let read = move |(uid, cgroups): (String, Vec<Cgroup>)| {
            let mut pod = before.remove(&uid).unwrap_or_default();
            pod.read(&proc_root, &cgroups);
            (uid, pod)
        };
        followed = tokio::task::spawn_blocking(|| using_cpu.into_iter().map(read).collect()).await.unwrap_or_default();
        let mut state = agent.state();
        for (uid, pod) in &followed {
            state.with(uid, &agent, |entry, context| entry.close_sample(pod.waited, now, context));
        }
    }
}

/// Ends the sample of each pod that uses no CPU, and gives the others' UIDs and cgroups.
fn close_quiet_pods(agent: &Arc<Agent>, now: Moment) -> Vec<(String, Vec<Cgroup>)> {
    let (mut state, mut using_cpu) = (agent.state(), Vec::new());
    let (pods, context) = state.split(agent);
    for (uid, entry) in pods.iter_mut().filter(|_| context.synced) {
        let Entry { managed, containers, .. } = &mut **entry;
        if let Some(Managed { demand, policy, .. }) = managed.as_deref_mut() {
            // A pod that is judged by its CPU has been read at each tick.
            if policy.cpu.is_none() {
                let _ = demand.take_cpu(containers, &policy.containers, now);
            }
            if demand.0.wants_threads(now) {
                using_cpu.push((uid.clone(), containers.cgroups(&policy.containers).unwrap_or_default()));
                continue;
            }
        }
        entry.close_sample(Duration::ZERO, now, &context);
    }
    using_cpu
}
