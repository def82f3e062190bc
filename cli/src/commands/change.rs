//! What the commands that change the cluster share.

use std::process::ExitCode;

use anyhow::{bail, ensure};
use idlefirst_core::objects::keys::MODE;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::policy::Policy;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Connection, NOT_INSTALLED, PodName, Presence, Writer};
use crate::output::{Data, safe};
use crate::terminal;

#[derive(clap::Args)]
#[group(skip)]
pub struct Change {
    /// Have the API server check the change, but make none
    #[arg(long, value_name = "STRATEGY", num_args = 0..=1, require_equals = true, default_value = "none",
        default_missing_value = "server", value_parser = ["none", "client", "server"])]
    dry_run: String,
    /// Data for programs
    #[arg(short, long)]
    output: Option<Data>,
    #[command(flatten)]
    pub connection: Connection,
}

impl Change {
    pub fn writer<'a>(&self, cluster: &'a Cluster) -> Writer<'a> {
        Writer { cluster, dry_run: self.is_dry_run() }
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run != "none"
    }

    /// Prints what was done: a line for people, or the fields for programs.
    pub fn done(&self, line: &str, mut fields: Value) -> anyhow::Result<ExitCode> {
        fields["dryRun"] = json!(self.is_dry_run());
        let text = format!("{}{}\n", safe(line), if self.is_dry_run() { " (dry run)" } else { "" });
        terminal::print(&self.output.map_or(Ok(text), |data| data.render(&fields))?)?;
        Ok(ExitCode::SUCCESS)
    }
}

pub async fn managed_pod(cluster: &Cluster, name: &PodName) -> anyhow::Result<Pod> {
    let pod: Pod = cluster.pod(name).await?;
    ensure!(Policy::of(&pod).is_some(), "pod {} is not managed: it lacks the label {MODE}", name.1);
    ensure!(!pod.is_finished(), "pod {} has finished", name.1);
    Ok(pod)
}

/// A patch of this pod's annotations, which a namesake does not get.
pub fn annotate(pod: &Pod, annotations: Value) -> Value {
    json!({"metadata": {"uid": pod.metadata.uid, "annotations": annotations}})
}

/// Fails unless new pods would get the hook.
pub async fn check_install(cluster: &Cluster) -> anyhow::Result<()> {
    let install = match cluster.presence().await? {
        Presence::Absent => bail!(NOT_INSTALLED),
        Presence::Hidden => return Ok(()),
        Presence::Installed(install) => install,
    };
    ensure!(!install.dry_run, "idlefirst is in a dry run: upgrade its chart with dryRun=false first");
    ensure!(!install.is_paused, "idlefirst is paused: run kubectl idlefirst resume first");
    if let Ok(controller) = cluster.controller(&install).await {
        let is_ready = controller.is_some_and(|controller| controller["status"]["readyReplicas"].as_u64() > Some(0));
        ensure!(is_ready, "no controller is ready, so new pods would get no hook: see kubectl idlefirst doctor");
    }
    Ok(())
}
