//! One module for each command.

mod inject;
mod rewrite;
mod uninject;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print manifests with the drain hook added to their labelled pods. Needs no cluster
    Inject(inject::Args),
    /// Print manifests with the drain hook taken out again. Needs no cluster
    Uninject(uninject::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Inject(args) => inject::run(&args),
            Self::Uninject(args) => uninject::run(&args),
        }
    }
}
