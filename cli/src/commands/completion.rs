//! Shell completion: a script for `kubectl-idlefirst`, and the answers that kubectl asks of `kubectl_complete-idlefirst`.

use std::process::ExitCode;
use std::time::Duration;

use clap::{Arg, Command, CommandFactory, Parser};
use clap_complete::Shell;
use idlefirst_core::objects::keys::MODE;
use kube::api::ListParams;
use serde_json::Value;

use crate::cluster::{Connection, Kind, block_on};
use crate::output::safe;
use crate::terminal;

/// kubectl runs the program of this name with the words so far.
pub const KUBECTL_HELPER: &str = "kubectl_complete-idlefirst";
/// The last line of an answer: whether the shell should offer file names.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(
    after_help = "The script completes kubectl-idlefirst. For `kubectl idlefirst`, kubectl needs a link on your PATH:\n  \
    ln -s \"$(command -v kubectl-idlefirst)\" /usr/local/bin/kubectl_complete-idlefirst"
)]
pub struct Args {
    shell: Shell,
}

/// `cli` is the whole command line's definition, here and below.
pub fn run(args: &Args, mut cli: Command) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    // clap's script for bash completes nothing after a subcommand if the program's name has a dash.
    let program = if args.shell == Shell::Bash { "kubectl_idlefirst" } else { "kubectl-idlefirst" };
    clap_complete::generate(args.shell, &mut cli, program, &mut script);
    terminal::print(&String::from_utf8(script)?.replace(" kubectl_idlefirst\n", " kubectl-idlefirst\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// The last word is the one being typed, and may be empty.
pub fn answer_kubectl(words: &[String], mut cli: Command) -> anyhow::Result<ExitCode> {
    let (typed, before) = words.split_last().map_or(("", words), |(typed, before)| (typed, before));
    cli.build();
    let command = before.first().and_then(|name| cli.find_subcommand(name)).unwrap_or(&cli);
    let (flag, typed) = match typed.split_once('=') {
        Some((flag, value)) if flag.starts_with('-') => (flag_named(command, flag), value),
        _ => (before.last().and_then(|word| flag_named(command, word)), typed),
    };
    let candidates = match flag.or(command.get_positionals().next()) {
        Some(flag) if flag.get_value_names().is_some_and(|names| names[0] == "FILE") => None,
        _ if flag.is_none() && typed.starts_with('-') => {
            Some(command.get_arguments().filter_map(Arg::get_long).map(|long| format!("--{long}")).collect())
        }
        Some(argument) => Some(values(argument, command, before)),
        None => Some(command.get_subcommands().map(|sub| sub.get_name().to_owned()).collect()),
    };
    let matching = candidates.iter().flatten().filter(|candidate| candidate.starts_with(typed));
    let lines: String = matching.map(|candidate| safe(candidate) + "\n").collect();
    terminal::print(&format!("{lines}{}\n", if candidates.is_some() { NO_FILES } else { FILES }))?;
    Ok(ExitCode::SUCCESS)
}

/// Only a flag that takes a value.
fn flag_named<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let is_named = |flag: &Arg| {
        flag.get_long().is_some_and(|long| word == format!("--{long}"))
            || flag.get_short().is_some_and(|short| word == format!("-{short}"))
    };
    command.get_arguments().find(|flag| is_named(flag) && flag.get_action().takes_values())
}

fn values(argument: &Arg, command: &Command, before: &[String]) -> Vec<String> {
    let Some(connection) = connection(command, before) else { return Vec::new() };
    match argument.get_id().as_str() {
        "context" => {
            connection.kubeconfig().into_iter().flat_map(|file| file.contexts).map(|context| context.name).collect()
        }
        "namespace" => names(&connection, &[(Kind::NAMESPACES, "")]).unwrap_or_default(),
        "pod" => names(&connection, &[(Kind::PODS, "")]).unwrap_or_default(),
        "workload" => names(&connection, &[(Kind::DEPLOYMENTS, "deployment/"), (Kind::STATEFUL_SETS, "statefulset/")])
            .unwrap_or_default(),
        _ => argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect(),
    }
}

/// From the cluster flags that are already whole on the line.
fn connection(command: &Command, before: &[String]) -> Option<Connection> {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        connection: Connection,
    }
    let known = Flags::command();
    let is_known = |flag: &Arg| known.get_arguments().any(|own| own.get_id() == flag.get_id());
    let pairs = before.iter().enumerate().filter_map(|(at, word)| {
        let (flag, value) = word.split_once('=').or_else(|| Some((word, before.get(at + 1)?)))?;
        Some(format!("--{}={value}", flag_named(command, flag).filter(|flag| is_known(flag))?.get_long()?))
    });
    Flags::try_parse_from(std::iter::once(String::new()).chain(pairs)).ok().map(|flags| flags.connection)
}

/// Each kind's names, after its prefix. Of pods, only the managed ones.
fn names(connection: &Connection, kinds: &[(Kind, &str)]) -> anyhow::Result<Vec<String>> {
    let list = async {
        let (cluster, mut names) = (connection.open().await?, Vec::new());
        for &(kind, prefix) in kinds {
            let namespace = if kind != Kind::NAMESPACES { Some(cluster.namespace.as_str()) } else { None };
            let selection = ListParams::default().labels(if kind == Kind::PODS { MODE } else { "" });
            let take =
                |object: Value| names.extend(object["metadata"]["name"].as_str().map(|name| format!("{prefix}{name}")));
            cluster.each(kind, namespace, &selection, take).await?;
        }
        anyhow::Ok(names)
    };
    block_on(async { tokio::time::timeout(PATIENCE, list).await? })
}
