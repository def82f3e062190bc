//! The kubectl plugin. Data goes to standard output, and everything else to standard error.

mod cluster;
mod commands;
mod doctor;
pub mod manifest;
mod output;
mod status;
mod terminal;
#[cfg(test)]
mod testing;
mod why;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use commands::{Cli, completion};

pub fn run() -> ExitCode {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let is_helper = words.next().is_some_and(|program| Path::new(&program).ends_with(completion::KUBECTL_HELPER));
    let result = if is_helper {
        completion::answer_kubectl(&words.collect::<Vec<_>>(), Cli::command())
    } else {
        Cli::parse().command.run()
    };
    result.unwrap_or_else(|error| {
        terminal::say("error", &format!("{error:#}"));
        ExitCode::FAILURE
    })
}
