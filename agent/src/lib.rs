//! The node agent. `index` knows and decides, `tasks` do its I/O, and `api` answers hooks and people.
//!
//! One lock guards the index, and every hook's call needs it. So each walk of `/proc` or of cgroups runs outside the lock,
//! on threads apart from the async runtime.
//!
//! While a container is being stopped, the agent looks at the pod's processes four times a second. What it kills follows
//! from those and from the pod, so no message can be lost.

mod api;
mod config;
mod index;
mod shared;
mod tasks;

pub use config::Config;

use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::add_presets;
use index::Effect;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shared::Agent;
use std::convert::Infallible;
use std::sync::Arc;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;

/// Runs until SIGTERM. It leaves what it published in place, for the next agent.
pub async fn run(config: Config) -> anyhow::Result<()> {
    // The pods of this node must be watched whatever is wrong with a preset.
    if let Err(error) = add_presets(&config.presets) {
        tracing::error!(error, "a preset of the chart does not work");
    }
    let shutdown = idlefirst_k8s::process::shutdown()?;
    let client = idlefirst_k8s::client::connect().await?;
    let (agent, effects) = Agent::new(config, client, idlefirst_k8s::process::now());
    tokio::select! {
        () = shutdown => tracing::info!("stopping"),
        Err(error) = work(agent.clone(), effects) => return Err(error),
    }
    tasks::history::finish(&agent).await;
    Ok(())
}

/// The agent itself, until it fails or is dropped. `now` is the node's time of day.
pub async fn serve(config: Config, client: kube::Client, now: Moment) -> anyhow::Result<Infallible> {
    let (agent, effects) = Agent::new(config, client, now);
    work(agent, effects).await
}

async fn work(agent: Arc<Agent>, effects: UnboundedReceiver<Effect>) -> anyhow::Result<Infallible> {
    // One file stays open for each container.
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files })?;

    let mut running = JoinSet::new();
    for listener in api::listen(&agent.config).await? {
        running.spawn(api::serve(listener, agent.clone()));
    }
    tasks::start(&agent, effects, &mut running);
    let Config { node_name, dry_run, .. } = &*agent.config;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), node = node_name, dry_run, "started");

    anyhow::bail!("a task ended: {:?}", running.join_next().await)
}
