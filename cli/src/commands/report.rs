//! `kubectl idlefirst report`

use std::process::ExitCode;

use anyhow::bail;
use idlefirst_core::objects::node::Node;
use kube::api::ListParams;

use crate::cluster::{Connection, Kind, NOT_INSTALLED, Presence, block_on, now};
use crate::output::{Data, some_of};
use crate::report::Report;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Data for programs
    #[arg(short, long)]
    output: Option<Data>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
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
        if let Some(failure) = failure.filter(|_| answers.is_empty()) {
            bail!(failure);
        }
        // Whoever may not list nodes still learns of agents that are down.
        let linux = nodes.into_iter().flatten().filter(|node| !node.has_label("kubernetes.io/os=windows"));
        let nodes =
            linux.map(|node| node.metadata.name).chain(agents.nodes().map(String::from)).chain(agents.down.clone());
        let report =
            Report::of(&answers, nodes.collect(), Some(cluster.namespace.as_str()).filter(|_| !args.all_namespaces));
        if !report.nodes_not_answering.is_empty() {
            let names = some_of(report.nodes_not_answering.iter().map(String::as_str));
            terminal::say("warning", &format!("the counts leave out the nodes that did not answer: {names}"));
        }
        terminal::print(&args.output.map_or_else(|| Ok(report.text(now())), |data| data.render(&report))?)?;
        Ok(ExitCode::SUCCESS)
    })
}
