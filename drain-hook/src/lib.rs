//! The preStop hook, holds and sidecar that run inside a workload.

mod actions;
mod agent;
mod clock;
mod container;
mod install;
mod log;
mod observer;
mod pod;
mod run;
mod settings;
mod sidecar;
mod wait;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use idlefirst_core::objects::injection::OBSERVE;
use idlefirst_core::text::quoted;

use settings::Settings;

const USAGE: &str = "\
Lets a pod finish its work before it ends. `kubectl idlefirst inject` adds it to a workload.

Usage: drain-hook COMMAND

  run [--] CMD [ARG]...  Run CMD under a hold. Exits as CMD does, or with 75 if the pod takes no more work
  wait [FLAG]...         The preStop hook: stop the intake, and wait for the work to end
  observe [FLAG]...      The postStart hook: start the observer, for exec and a gauge that answers only inside
  sidecar                Serve holds on 127.0.0.1:9478, and report them to the node's agent
  install                Copy this program into the pod's shared volume

  -h, --help             Print this
  -V, --version          Print the version
";
/// `EX_USAGE`.
const BAD_USAGE: u8 = 64;

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let settings = Settings::from_env();
    let words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let finished = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["help", ..] | ["-h" | "--help", ..] | [_, "-h" | "--help", ..] => {
            std::io::stdout().write_all(USAGE.as_bytes())
        }
        ["version" | "-V" | "--version"] => writeln!(std::io::stdout(), "drain-hook {}", env!("CARGO_PKG_VERSION")),
        ["run"] | ["run", "--"] => return misused("run needs a command, as in: drain-hook run -- ./job"),
        ["run", "--", ..] => return run::run(&settings, &arguments[2], &arguments[3..]),
        ["run", flag, ..] if flag.starts_with('-') => return misused(&format!("run has no flag {}", quoted(flag))),
        ["run", ..] => return run::run(&settings, &arguments[1], &arguments[2..]),
        // Run by hand, it would stop a worker that nobody means to stop.
        ["wait"] => return misused("wait is a preStop hook, and takes the flags that injection gives it"),
        ["wait", ..] => {
            wait::wait(&settings, &words[1..]);
            Ok(())
        }
        [OBSERVE, ..] => observer::start(&settings, &words[1..]),
        [observer::COMMAND] => observer::observe(&settings),
        // Flags are ignored, since a template injected by a later release may name an older image.
        ["sidecar", ..] => sidecar::serve(settings),
        ["install", ..] => install::install(&settings.shared_dir),
        [other, ..] => return misused(&format!("{} is not a command", quoted(other))),
        [] => return misused("a command is needed"),
    };
    match finished {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::to_stderr(&format!("{}: {error}", words[0]));
            ExitCode::FAILURE
        }
    }
}

fn misused(message: &str) -> ExitCode {
    log::to_stderr(&format!("{message}; see drain-hook --help"));
    ExitCode::from(BAD_USAGE)
}
