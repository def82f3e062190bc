//! One module for each command.

mod adopt;
mod change;
pub mod completion;
mod demo;
mod doctor;
mod hold;
mod inject;
mod pause;
mod pause_namespace;
mod presets;
mod release;
mod report;
mod rewrite;
mod signals;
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
    /// Show the work that each workload has saved and lost, and the node time that it has held, for up to 30 days
    Report(report::Args),
    /// Move a running workload, or all of a namespace's, under idlefirst, replacing each pod when that cuts no job
    Adopt(adopt::Args),
    /// Count a pod as busy for a time
    Hold(hold::Args),
    /// End that before its time
    Unhold(hold::Target),
    /// End the protection and the drain of a pod, or of a workload's or a node's pods, now
    Release(release::Args),
    /// Turn idlefirst off for the whole cluster, or with -n for one namespace: nothing is protected, and no drain waits
    Pause(pause::Args),
    /// Turn it on again
    Resume(change::Change),
    /// Scale busy workers down without and with idlefirst, in a namespace that it makes and deletes
    Demo(demo::Args),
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
            Self::Report(args) => report::run(&args),
            Self::Adopt(args) => adopt::run(&args),
            Self::Hold(args) => hold::hold(&args),
            Self::Unhold(args) => hold::unhold(&args),
            Self::Release(args) => release::run(&args),
            Self::Pause(args) => pause::pause(&args),
            Self::Resume(args) => pause::resume(&args),
            Self::Demo(args) => demo::run(&args),
            Self::Presets(args) => presets::run(&args),
            Self::Completion(args) => completion::run(&args, Cli::command()),
            Self::Inject(args) => inject::run(&args),
            Self::Uninject(args) => uninject::run(&args),
        }
    }
}
