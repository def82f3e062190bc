//! The kubectl plugin. Data goes to standard output, and everything else to standard error.

mod adopt;
mod cluster;
mod commands;
mod doctor;
pub mod manifest;
mod output;
mod report;
mod status;
mod terminal;
#[cfg(test)]
mod testing;
mod why;

use std::path::Path;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use commands::{Cli, completion};

pub fn run() -> ExitCode {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let is_helper = words.next().is_some_and(|program| Path::new(&program).ends_with(completion::KUBECTL_HELPER));
    let result = if is_helper {
        completion::answer_kubectl(&words.collect::<Vec<_>>(), Cli::command())
    } else {
        match Cli::try_parse() {
            Ok(cli) => cli.command.run(),
            // Its first line says it all.
            Err(error) if error.kind() == ErrorKind::ValueValidation => {
                terminal::say(
                    "error",
                    error.to_string().trim_start_matches("error: ").split("\n\n").next().unwrap_or_default(),
                );
                Ok(ExitCode::from(2))
            }
            Err(error) => error.exit(),
        }
    };
    result.unwrap_or_else(|error| {
        terminal::say("error", &format!("{error:#}"));
        ExitCode::FAILURE
    })
}
