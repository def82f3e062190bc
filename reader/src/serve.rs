//! Answers the agent. Each source of each pod has a task of its own, so a slow one delays no other.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::policy::{Policy, Source};
use idlefirst_core::protocol::reader::{Answer, Order, Phase, Question};
use idlefirst_core::work::Reading;
use idlefirst_sources::probe::{Containers, Probe, Read, Target, thread_time};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::gauge::InsideGauge;
use crate::logs::LogProbe;
use crate::node::Node;
use crate::unfinished::Unfinished;

/// A pod's annotations fit, however they are escaped.
const MOST_LINE_BYTES: u64 = 2 << 20;
/// A second less than the agent waits.
const READ_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone)]
enum Reader {
    Probe(Arc<dyn Probe>),
    /// Unlike a probe, it goes by the pod's phase.
    Unfinished(Arc<Unfinished>),
}

pub async fn serve(agent: UnixStream, node: Arc<Node>) -> io::Result<()> {
    let ((from_agent, to_agent), (answers, due)) = (agent.into_split(), unbounded_channel());
    tokio::try_join!(take_questions(from_agent, node, answers), send_answers(to_agent, due)).map(drop)
}

async fn take_questions(agent: OwnedReadHalf, node: Arc<Node>, answers: UnboundedSender<String>) -> io::Result<()> {
    let (mut agent, mut line, mut sources) = (BufReader::new(agent), String::new(), HashMap::new());
    loop {
        line.clear();
        (&mut agent).take(MOST_LINE_BYTES).read_line(&mut line).await?;
        match serde_json::from_str(&line)? {
            Question::Order(id, order) => {
                let (asks, asked) = unbounded_channel();
                tokio::spawn(read_source(id, order, node.clone(), asked, answers.clone()));
                sources.insert(id, asks);
            }
            Question::Read(id, phase) => drop(sources.get(&id).map(|asks| asks.send(phase))),
            Question::Forget(id) => drop(sources.remove(&id)),
        }
    }
}

async fn send_answers(mut agent: OwnedWriteHalf, mut due: UnboundedReceiver<String>) -> io::Result<()> {
    let mut lines = Vec::new();
    while due.recv_many(&mut lines, usize::MAX).await > 0 {
        agent.write_all(lines.concat().as_bytes()).await?;
        lines.clear();
    }
    Ok(())
}

async fn read_source(
    id: u64,
    order: Box<Order>,
    node: Arc<Node>,
    mut asked: UnboundedReceiver<Phase>,
    answers: UnboundedSender<String>,
) -> io::Result<()> {
    let set_up = {
        let node = node.clone();
        move || (reader(&order, &node), target(&order, &node))
    };
    let ((reader, target), _) = node.readers.run(set_up).await.map_err(io::Error::other)?;
    let (in_drain, usual) = (Arc::new(Target { is_drain: true, ..target.clone() }), Arc::new(target));
    while let Some(phase) = asked.recv().await {
        let target = if phase == Phase::Running { usual.clone() } else { in_drain.clone() };
        let read = match reader.clone() {
            Ok(Reader::Probe(probe)) => probe.read(target),
            Ok(Reader::Unfinished(unfinished)) => Read::Blocking(Box::new(move || unfinished.measure(&target, phase))),
            Err(why) => Read::Async(Box::pin(async { Reading::Failed(why).into() })),
        };
        let (measurement, cost) = match read {
            Read::Blocking(read) => node
                .readers
                .run(read)
                .await
                .unwrap_or_else(|_| (Reading::failed("the reader failed").into(), Duration::ZERO)),
            Read::Async(read) => with_cost(read).await,
        };
        let rests = matches!(&reader, Ok(Reader::Unfinished(unfinished)) if unfinished.rests());
        let _ = answers.send(format!("{id} {}\n", serde_json::to_string(&Answer { measurement, cost, rests })?));
    }
    Ok(())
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
        Source::Unfinished => return Ok(Reader::Unfinished(Unfinished::new(order).into())),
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
