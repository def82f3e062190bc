//! `kubectl idlefirst report`

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use idlefirst_core::history::{Date, KEPT, slots};
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::pod::Strings;
use idlefirst_core::objects::time::{Moment, parse_duration, parse_moment};
use idlefirst_core::protocol::wire::TallyList;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;

use crate::cluster::{Cluster, Connection, Failure, Kind, NOT_INSTALLED, Presence, block_on, now};
use crate::output::{Data, some_of};
use crate::report::{Inputs, Report};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// How far back to go, as 7d or 2027-01-15. The history has whole days, in UTC
    #[arg(long, value_name = "DURATION|DATE", default_value = "30d", value_parser = |text: &str| since(text, now()))]
    since: Moment,
    /// Data for programs
    #[arg(short, long)]
    output: Option<Data>,
    #[command(flatten)]
    connection: Connection,
}

fn since(text: &str, now: Moment) -> Result<Moment, String> {
    let text = text.trim();
    if let Ok(length) = parse_duration(text) {
        return Ok(now - length);
    }
    match parse_moment(text).or_else(|_| parse_moment(&format!("{text}T00:00:00Z"))) {
        Ok(moment) if moment <= now => Ok(moment),
        Ok(_) => Err("that is in the future".into()),
        Err(_) => Err("write a duration of up to a year, such as 7d or 36h, or a date, such as 2027-01-15".into()),
    }
}

/// The data of the history's ConfigMaps, by name. It goes by their names, since a damaged one may have lost its labels.
async fn stored(cluster: &Cluster, namespace: &str) -> Result<BTreeMap<String, Strings>, Failure> {
    let maps: Vec<ConfigMap> = cluster.list(Kind::CONFIG_MAPS, Some(namespace), &ListParams::default()).await?;
    let named = maps.into_iter().filter_map(|map| Some((map.metadata.name?, map.data?)));
    Ok(named.filter(|(name, _)| slots::is_name(name)).collect())
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    // The second allows for the time since `--since` was read.
    let oldest = Date::of(now() - KEPT - Duration::from_secs(1));
    block_on(async {
        let cluster = args.connection.open().await?;
        let presence = cluster.presence().await?;
        if matches!(presence, Presence::Absent) {
            bail!(NOT_INSTALLED);
        }
        let agents = cluster.agents(&presence, None).await?;
        let everything = ListParams::default();
        let ((answers, failure), nodes) = futures::join!(
            cluster.ask_all(&agents, agents.nodes()),
            cluster.list::<Node>(Kind::NODES, None, &everything)
        );
        // This comes second, so that it holds whatever an agent has written since its answer.
        let stored = stored(&cluster, &agents.namespace).await;
        let failure = if answers.is_empty() { failure } else { None };
        let stored = match (stored, failure) {
            (Ok(stored), None) => Some(stored),
            (Ok(stored), Some(failure)) => {
                warn(&format!("this is only what the agents have stored: {failure}"));
                Some(stored)
            }
            (Err(Failure::Forbidden(action)), _) if !answers.is_empty() => {
                warn(&format!("no permission to {action}, so this is only what the running agents have counted"));
                None
            }
            (Err(failure), _) => bail!(failure),
        };
        if Date::of(args.since) < oldest {
            warn("the history keeps 30 days");
        }
        // Whoever may not list nodes still learns of agents that are down.
        let linux = nodes.into_iter().flatten().filter(|node| !node.has_label("kubernetes.io/os=windows"));
        let nodes =
            linux.map(|node| node.metadata.name).chain(agents.nodes().map(String::from)).chain(agents.down.clone());
        let report = Report::of(Inputs {
            answers: &answers,
            nodes: nodes.collect(),
            stored,
            from: Date::of(args.since).max(oldest),
            namespace: (!args.all_namespaces).then_some(cluster.namespace.as_str()),
        });
        warn_of_gaps(&report, &answers, &agents.namespace);
        terminal::print(&args.output.map_or_else(|| Ok(report.text()), |data| data.render(&report))?)?;
        Ok(ExitCode::SUCCESS)
    })
}

fn warn(message: &str) {
    terminal::say("warning", message);
}

fn warn_of_gaps(report: &Report, answers: &BTreeMap<String, TallyList>, namespace: &str) {
    if !report.nodes_not_answering.is_empty() {
        let names = some_of(report.nodes_not_answering.iter().map(String::as_str));
        warn(&format!("the counts leave out the latest from the nodes that did not answer: {names}"));
    }
    for (name, why) in &report.history_not_read {
        warn(&format!("the counts leave out the ConfigMap {namespace}/{name}, which {why}. It is left as it is"));
    }
    let failure = |list: &TallyList| list.recent.as_ref()?.failure.clone();
    if let Some((node, why)) = answers.iter().find_map(|(node, list)| Some((node, failure(list)?))) {
        warn(&format!("the agent on {node} cannot write the history, so its latest counts would go with it: {why}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_takes_a_duration_a_date_or_a_time() {
        let now = parse_moment("2027-01-15T08:00:00Z").unwrap();
        for (typed, meant) in [
            ("7d", Ok("2027-01-08T08:00:00Z")),
            (" 7D ", Ok("2027-01-08T08:00:00Z")),
            ("1 week", Ok("2027-01-08T08:00:00Z")),
            ("36h", Ok("2027-01-13T20:00:00Z")),
            ("2027-01-10", Ok("2027-01-10T00:00:00Z")),
            ("2027-01-10T01:00:00+02:00", Ok("2027-01-09T23:00:00Z")),
            ("2027-02-01", Err("in the future")),
            ("7", Err("such as 7d")),
            ("-7d", Err("such as 7d")),
            ("", Err("such as 7d")),
        ] {
            match (since(typed, now), meant) {
                (Ok(moment), Ok(meant)) => assert_eq!(moment.to_string(), meant),
                (Err(why), Err(meant)) => assert!(why.contains(meant), "{typed}: {why}"),
                (got, _) => panic!("{typed}: {got:?}"),
            }
        }
    }
}
