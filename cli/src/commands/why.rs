//! `kubectl idlefirst why`

use std::process::ExitCode;

use anyhow::bail;
use idlefirst_core::objects::keys::MODE;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::policy::{Inherited, Policy};
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::protocol::wire::{PodList, PodStatus};
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Cluster, Connection, Failure, Kind, NOT_INSTALLED, PodName, Presence, block_on, now, pod_name};
use crate::output::Data;
use crate::status::mode_of;
use crate::terminal;
use crate::why::{Evidence, explain};

#[derive(clap::Args)]
pub struct Args {
    /// The pod, as NAME, pod/NAME or NAMESPACE/NAME
    #[arg(value_parser = pod_name)]
    pod: PodName,
    /// Data for programs
    #[arg(short, long)]
    output: Option<Data>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        let cluster = args.connection.open().await?;
        let whole: Value = cluster.pod(&args.pod).await?;
        let mut pod = Pod::deserialize(&whole)?;
        let (namespace, name) = (&pod.metadata.namespace.clone(), &args.pod.1);
        let everything = ListParams::default();
        let (presence, neighbours, defaults) = futures::join!(
            cluster.presence(),
            cluster.list::<Pod>(Kind::PODS, Some(namespace), &everything),
            cluster.get::<Value>(Kind::NAMESPACES, None, namespace),
        );
        let presence = presence?;
        if matches!(presence, Presence::Absent) && agents_detail(&pod).is_none() {
            bail!(NOT_INSTALLED);
        }
        let defaults = defaults.ok().map(|namespace| idlefirst_inject::Defaults::of(&namespace));
        // In a dry run the namespace's label reaches only the agent's copy of the pod.
        if let Some(defaults) = defaults.as_ref()
            && presence.is_dry_run()
            && mode_of(&pod).is_none()
        {
            Inherited::apply(&mut pod, defaults, false);
        }
        let Some(policy) = Policy::of(&pod) else {
            bail!(
                "pod {name} is not managed: give its template the label {MODE}: job or service, or run kubectl idlefirst doctor"
            );
        };
        let live = live(&cluster, &presence, &pod).await;
        let findings =
            live.as_ref().ok().map(|live| live.findings.clone()).or_else(|| Some(agents_detail(&pod)?.findings));
        let policy = Policy::of_running(&pod, findings.and_then(|findings| findings.program())).unwrap_or(policy);
        let evidence = Evidence {
            whole: &whole,
            pod: &pod,
            policy: &policy,
            neighbours: &neighbours.unwrap_or_default(),
            namespace: defaults.as_ref().map(|defaults| &defaults.annotations),
            live,
            dry_run: presence.is_dry_run(),
            is_paused: presence.is_paused(),
            max_drain_timeout: presence.install().and_then(|install| install.max_drain_timeout),
        };
        let explanation = explain(&evidence, now());
        terminal::print(&args.output.map_or_else(|| Ok(explanation.text(now())), |data| data.render(&explanation))?)?;
        Ok(ExitCode::SUCCESS)
    })
}

async fn live(cluster: &Cluster, presence: &Presence, pod: &Pod) -> Result<PodStatus, String> {
    let node = pod.spec.node_name.as_str();
    if node.is_empty() {
        return Err("the pod is not scheduled".into());
    }
    let answer = async { cluster.ask(&cluster.agents(presence, Some(node)).await?, node).await }.await;
    let list: PodList = answer.map_err(|failure| match failure {
        Failure::Forbidden(action) => format!("asking the agent takes permission to {action}"),
        other => other.to_string(),
    })?;
    let status = list.pods.into_iter().find(|status| status.uid == pod.metadata.uid);
    status.ok_or_else(|| format!("the agent on {node} has not seen the pod yet"))
}
