//! The kubectl plugin. Data goes to standard output, and everything else to standard error.

mod commands;
pub mod manifest;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

/// Idle pods go first, busy pods finish, and nodes are held only while work runs.
#[derive(Parser)]
#[command(name = "kubectl-idlefirst", bin_name = "kubectl idlefirst", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

pub fn run() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        terminal::say("error", &format!("{error:#}"));
        ExitCode::FAILURE
    })
}
