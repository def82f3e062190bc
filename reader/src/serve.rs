//! Answers one connection of the agent, which is about one source of one pod.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::policy::{Policy, Source};
use idlefirst_core::protocol::reader::{Answer, Order, Phase};
use idlefirst_core::work::Reading;
use idlefirst_sources::probe::{Containers, Probe, Read, Target, thread_time};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::gauge::InsideGauge;
use crate::logs::LogProbe;
use crate::node::Node;
use crate::unfinished::Unfinished;

const MOST_ORDER_BYTES: u64 = 256 * 1024;
/// A second less than the agent waits.
const READ_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone)]
enum Reader {
    Probe(Arc<dyn Probe>),
    /// Unlike a probe, it goes by the pod's phase.
    Unfinished(Arc<Unfinished>),
}

pub async fn serve(agent: UnixStream, node: Arc<Node>) -> io::Result<()> {
    let (mut agent, mut line) = (BufReader::with_capacity(256, agent), String::new());
    (&mut agent).take(MOST_ORDER_BYTES).read_line(&mut line).await?;
    let order: Order = serde_json::from_str(&std::mem::take(&mut line))?;
    let set_up = {
        let node = node.clone();
        move || (reader(&order, &node), target(&order, &node))
    };
    let ((reader, target), _) = node.readers.run(set_up).await.map_err(io::Error::other)?;
    let (in_drain, usual) = (Arc::new(Target { is_drain: true, ..target.clone() }), Arc::new(target));
    loop {
        let byte = agent.read_u8().await?;
        let phase = [Phase::Draining, Phase::Signalled]
            .into_iter()
            .find(|phase| *phase as u8 == byte)
            .unwrap_or(Phase::Running);
        let target = if phase == Phase::Running { usual.clone() } else { in_drain.clone() };
        let read = match reader.clone() {
            Ok(Reader::Probe(probe)) => probe.read(target),
            Ok(Reader::Unfinished(unfinished)) => Read::Blocking(Box::new(move || unfinished.measure(&target, phase))),
            Err(why) => Read::Async(Box::pin(async { Reading::Failed(why).into() })),
        };
        let (measurement, cost) = match read {
            Read::Blocking(read) => node.readers.run(read).await.map_err(io::Error::other)?,
            Read::Async(read) => with_cost(read).await,
        };
        let rests = matches!(&reader, Ok(Reader::Unfinished(unfinished)) if unfinished.rests());
        let mut answer = serde_json::to_vec(&Answer { measurement, cost, rests })?;
        answer.push(b'\n');
        agent.write_all(&answer).await?;
    }
}

/// Also gives the CPU time that it took, by which the agent holds each source to its share.
async fn with_cost<T>(mut read: impl Future<Output = T> + Unpin) -> (T, Duration) {
    let mut cost = Duration::ZERO;
    let result = poll_fn(|context| {
        let before = thread_time();
        let step = std::pin::Pin::new(&mut read).poll(context);
        cost += thread_time() - before;
        step
    })
    .await;
    (result, cost)
}

fn reader(order: &Order, node: &Node) -> Result<Reader, String> {
    let unset = || "the node's reader does not know this source".to_owned();
    let policy = Policy::restate(&order.settings).ok_or_else(unset)?;
    Ok(Reader::Probe(match order.source {
        Source::Logs => Arc::new(LogProbe::new(order, &policy, &node.log_root)?),
        Source::Unfinished => return Ok(Reader::Unfinished(Unfinished::new(order.host_network).into())),
        Source::Gauge => {
            let gauge = policy.gauge.ok_or_else(unset)?;
            Arc::new(InsideGauge { gauge, headers: policy.gauge_headers, readers: node.readers.clone() })
        }
        Source::Requests | Source::Calls | Source::Pool => {
            idlefirst_sources::probe(order.source, &policy).ok_or_else(unset)?
        }
        // Above all it runs no command, whatever the agent asks.
        _ => return Err(unset()),
    }))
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
