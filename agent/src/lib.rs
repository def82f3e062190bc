//! The node agent: watch pods → sample → judge → publish, and the HTTP API.

mod api;
mod bursts;
mod config;
mod demand;
mod enforcer;
mod entry;
mod metrics;
mod notices;
mod pollers;
mod state;
mod tracked;
mod watch;
mod writer;

pub use config::Config;

use idlefirst_core::keys;
use idlefirst_core::time::Moment;
use idlefirst_k8s::events::Events;
use idlefirst_sources::cgroup::Cgroups;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use state::State;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

const TICK: Duration = Duration::from_millis(250);

/// What every task shares.
struct Agent {
    config: Config,
    client: kube::Client,
    cgroups: Cgroups,
    events: Events,
    metrics: metrics::Metrics,
    state: Mutex<State>,
    /// Wakes the writer.
    writes: Notify,
    /// Wakes the task that resizes pods.
    bursts: Notify,
    started: (Moment, Instant),
}

impl Agent {
    /// The wall clock at the start plus the time since, so that a step of the clock ends no wait early.
    fn now(&self) -> Moment {
        self.started.0 + self.started.1.elapsed()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs until SIGTERM. It leaves what it published in place, for the next agent.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let shutdown = idlefirst_k8s::process::shutdown()?;
    let client = idlefirst_k8s::client::connect().await?;
    tokio::select! {
        () = shutdown => tracing::info!("stopping"),
        Err(error) = serve(config, client, idlefirst_k8s::process::now()) => return Err(error),
    }
    Ok(())
}

/// The agent itself, until it fails or is dropped. `now` is the node's time of day.
pub async fn serve(config: Config, client: kube::Client, now: Moment) -> anyhow::Result<Infallible> {
    // One file stays open for each container.
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files })?;

    let agent = Arc::new(Agent {
        cgroups: Cgroups::new(&config.cgroup_root),
        events: Events::start(client.clone(), keys::FIELD_MANAGER, &config.node_name),
        metrics: metrics::Metrics::new(),
        state: Mutex::default(),
        writes: Notify::new(),
        bursts: Notify::new(),
        started: (now, Instant::now()),
        client,
        config,
    });

    let mut tasks = JoinSet::new();
    for listener in api::listen(&agent.config).await? {
        tasks.spawn(api::serve(listener, agent.clone()));
    }
    tasks.spawn(watch::pods(agent.clone()));
    tasks.spawn(watch::node(agent.clone()));
    tasks.spawn(writer::run(agent.clone()));
    tasks.spawn(tick(agent.clone()));
    tasks.spawn(demand::run(agent.clone()));
    tasks.spawn(bursts::run(agent.clone()));
    let Config { node_name, dry_run, .. } = &agent.config;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), node = node_name, dry_run, "started");

    anyhow::bail!("a task ended: {:?}", tasks.join_next().await)
}

async fn tick(agent: Arc<Agent>) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        agent.state().tick(&agent);
    }
}
