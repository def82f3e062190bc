//! The injection webhook, the eviction guard and the sweeper. It keeps no state of its own, any number of replicas
//! can run, and everything that it does fails open.

mod admission;
mod agents;
mod bursts;
mod cache;
mod check;
mod custom_metrics;
mod in_flight;
mod metrics;
mod names;
mod nodes;
mod recent;
mod release;
mod serve;
pub mod server;
mod sweeper;
pub mod tls;
mod uninstall;

use std::process::ExitCode;

use idlefirst_core::policy::{PRESETS_ENV, add_presets};
use idlefirst_k8s::process::Logging;

use names::NAME;

/// Injects the drain hook, guards evictions and lifts stale protection
#[derive(clap::Parser)]
#[command(name = NAME, version)]
pub struct Program {
    #[command(flatten)]
    logging: Logging,
    /// More presets, as JSON
    #[arg(long, env = PRESETS_ENV, default_value = "{}")]
    presets: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the controller
    Serve(serve::Args),
    /// Wait until the API server reaches the webhooks
    Check(check::Args),
    /// Once the agents have gone, remove every key that they published
    Uninstall(uninstall::Args),
}

impl Program {
    pub async fn run(self) -> ExitCode {
        self.logging.start();
        let presets = add_presets(&self.presets)
            .inspect_err(|error| tracing::error!(error, "a preset of the chart does not work"));
        let result = match self.command {
            // This fails the install, while the controller itself goes on with the presets that work.
            Command::Check(_) if presets.is_err() => presets.map_err(anyhow::Error::msg),
            Command::Serve(args) => serve::run(args).await,
            Command::Check(args) => check::run(args).await,
            Command::Uninstall(args) => uninstall::run(args).await,
        };
        if let Err(error) = &result {
            tracing::error!(error = format!("{error:#}"), "failed");
        }
        if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
