//! Measures each managed pod's CPU demand, once a second. Only pods that use CPU have their threads read.

use crate::shared::Agent;
use idlefirst_core::work::demand::SAMPLE_EVERY;
use idlefirst_sources::cgroup::Cgroup;
use idlefirst_sources::threads::Threads;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::MissedTickBehavior;

/// What is remembered from one round to the next about a pod whose threads are being read.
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
    let mut ticks = tokio::time::interval_at(agent.next_second(), SAMPLE_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut followed: BTreeMap<String, Followed> = BTreeMap::new();
    loop {
        ticks.tick().await;
        let mut before = std::mem::take(&mut followed);
        let (now, using_cpu) = agent.with(|index, now| (now, index.sample_demand(now)));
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
        for (uid, pod) in &followed {
            agent.with_pod(uid, |entry, context| entry.close_demand_sample(pod.waited, now, context));
        }
    }
}
