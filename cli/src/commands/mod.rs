//! One module for each command.

pub mod completion;
mod doctor;
mod inject;
mod presets;
mod rewrite;
mod status;
mod uninject;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Idle pods go first, busy pods finish, and nodes are held only while work runs.
#[derive(Parser)]
#[command(name = "kubectl-idlefirst", bin_name = "kubectl idlefirst", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what is busy, in the order that a scale-down would take it, or what holds each node
    Status(status::Args),
    /// Explain one pod: its readings, its settings, its cost, and what deleting it would do
    Why(why::Args),
    /// Find what is set up wrongly, in a cluster or in files
    Doctor(doctor::Args),
    /// List the presets for well-known workers and servers. Needs no cluster
    Presets(presets::Args),
    /// Print manifests with the drain hook added to their labelled pods. Needs no cluster
    Inject(inject::Args),
    /// Print manifests with the drain hook taken out again. Needs no cluster
    Uninject(uninject::Args),
    /// Print a shell completion script
    Completion(completion::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Status(args) => status::run(&args),
            Self::Why(args) => why::run(&args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Presets(args) => presets::run(&args),
            Self::Completion(args) => completion::run(&args, Cli::command()),
            Self::Inject(args) => inject::run(&args),
            Self::Uninject(args) => uninject::run(&args),
        }
    }
}
