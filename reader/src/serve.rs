//! Answers one connection of the agent, which is about one source of one pod.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::policy::{Policy, Source};
use idlefirst_core::protocol::reader::{Answer, IN_DRAIN, Order};
use idlefirst_core::work::Reading;
use idlefirst_sources::probe::{Containers, Probe, Read, Target};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::gauge::InsideGauge;
use crate::logs::LogProbe;
use crate::node::Node;
use crate::unfinished::UnfinishedProbe;

const MOST_ORDER_BYTES: u64 = 256 * 1024;
/// A second less than the agent waits.
const READ_TIMEOUT: Duration = Duration::from_secs(4);

pub async fn serve(agent: UnixStream, node: Arc<Node>) -> io::Result<()> {
    let (mut agent, mut line) = (BufReader::with_capacity(256, agent), String::new());
    (&mut agent).take(MOST_ORDER_BYTES).read_line(&mut line).await?;
    let order: Order = serde_json::from_str(&std::mem::take(&mut line))?;
    let set_up = {
        let node = node.clone();
        move || (probe(&order, &node), target(&order, &node))
    };
    let ((probe, target), _) = node.readers.run(set_up).await.map_err(io::Error::other)?;
    let (in_drain, usual) = (Arc::new(Target { is_drain: true, ..target.clone() }), Arc::new(target));
    loop {
        let target = if agent.read_u8().await? == IN_DRAIN { &in_drain } else { &usual };
        let (measurement, cost) = match probe.clone().map(|probe| probe.read(target.clone())) {
            Ok(Read::Blocking(read)) => node.readers.run(read).await.map_err(io::Error::other)?,
            Ok(Read::Async(read)) => (read.await, Duration::ZERO),
            Err(why) => (Reading::Failed(why).into(), Duration::ZERO),
        };
        let mut answer = serde_json::to_vec(&Answer { measurement, cost })?;
        answer.push(b'\n');
        agent.write_all(&answer).await?;
    }
}

fn probe(order: &Order, node: &Node) -> Result<Arc<dyn Probe>, String> {
    let unset = || "the node's reader does not know this source".to_owned();
    let policy = Policy::restate(&order.settings).ok_or_else(unset)?;
    Ok(match order.source {
        Source::Logs => Arc::new(LogProbe::new(order, &policy, &node.log_root)?),
        Source::Unfinished => Arc::new(UnfinishedProbe::new(order.host_network)),
        Source::Gauge => {
            let gauge = policy.gauge.ok_or_else(unset)?;
            Arc::new(InsideGauge { gauge, headers: policy.gauge_headers, readers: node.readers.clone() })
        }
        Source::Requests | Source::Calls | Source::Pool => {
            idlefirst_sources::probe(order.source, &policy).ok_or_else(unset)?
        }
        // Above all it runs no command, whatever the agent asks.
        _ => return Err(unset()),
    })
}

fn target(order: &Order, node: &Node) -> Target {
    Target {
        proc_root: "/proc".into(),
        containers: Containers::Measured(order.containers.iter().map(|(_, id)| node.cgroups.find(id)).collect()),
        addresses: order.addresses.clone(),
        node_addresses: order.node_addresses.clone(),
        meshed: order.meshed,
        is_drain: false,
        timeout: READ_TIMEOUT,
    }
}
