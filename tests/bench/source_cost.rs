//! What each source costs on a full node, and how soon it shows work.

use std::io::Write;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Instant, SystemTime};

use idlefirst_tests::report::{Row, millis_between, percentile, size};
use idlefirst_tests::usage::millicores;
use idlefirst_tests::*;

const NODE: &str = "node1";
const SOURCES: [(&str, &str); 5] = [
    ("process", "^/worker sleep"),
    ("connections", "8080"),
    ("gauge", ":8080/metrics#jobs_running"),
    ("requests", "8080"),
    ("calls", "9"),
];

pub fn measure() -> Vec<Row> {
    let t = Setup::private(1).value("controller.enabled=false").start();
    t.worker("w").set("requests", "8080").deployment(1);
    let pods = t.grow("w", size(5, 100));
    let [agent, reader, kubelet] =
        ["/idlefirst-agent", "/idlefirst-reader", "kubelet"].map(|name| t.process(NODE, name));
    let cpu_of = |state, processes: &[&usage::Process]| {
        pods.iter().for_each(|pod| drop(t.wait_state(pod, state)));
        sleep(secs(8));
        let (start, before): (_, Vec<_>) =
            (Instant::now(), processes.iter().map(|process| process.cpu_time()).collect());
        sleep(secs(size(5, 30)));
        processes
            .iter()
            .zip(before)
            .map(|(process, before)| millicores(process.cpu_time() - before, start.elapsed()))
            .collect::<Vec<_>>()
    };
    let mut rows = vec![detection(&t, &pods, "requests")];
    for (name, most, share) in
        [("mixed", 20.0, 5.0), ("process", 10.0, 10.0), ("connections", 10.0, 10.0), ("gauge", 20.0, 5.0)]
    {
        for (at, pod) in pods.iter().enumerate() {
            let chosen = if name == "mixed" { SOURCES[at % SOURCES.len()].0 } else { name };
            let mut settings: Value = SOURCES
                .map(|(source, value)| (format!("idlefirst.io/{source}"), (source == chosen).then_some(value)))
                .into_iter()
                .collect();
            settings["idlefirst.io/preset"] = "none".into();
            t.patch::<Pod>(pod, json!({"metadata": {"annotations": settings}}));
        }
        let [agents, readers, theirs] = cpu_of("idle", &[&agent, &reader, &kubelet])[..] else { unreachable!() };
        let what = format!("Agent and reader CPU, {} pods with {name}", pods.len());
        rows.push(Row::at_most(&what, agents + readers, f64::min(most, theirs / share), "mcores").beside(
            "the kubelet",
            theirs,
            "mcores",
        ));
        if name == "connections" {
            rows.push(Row::at_most("Agent threads", agent.threads() as f64, 16.0, ""));
        }
        if matches!(name, "process" | "connections") {
            rows.push(detection(&t, &pods, name));
        }
    }
    t.endless_queue(Some(Job::sleep()));
    let [ours, theirs] = cpu_of("busy", &[&agent, &kubelet])[..] else { unreachable!() };
    println!(
        "  Busy pods with gauge, which take a new connection at each read: {ours:.1} mcores; the kubelet: {theirs:.1}"
    );
    rows
}

/// Work starts on all pods within a few seconds, and each one's annotation is timed.
pub fn detection(t: &Test, pods: &[String], source: &str) -> Row {
    let (history, mut random) = (t.history(), fastrand::Rng::with_seed(1));
    let (mut starts, mut clients) = (Vec::new(), Vec::new());
    for pod in pods {
        sleep(millis(random.u64(100..400)));
        let mut client = TcpStream::connect((t.pod(pod).ip().unwrap(), WORKER_PORT)).unwrap();
        let path = if source == "process" { "/spawn/4000" } else { "/sleep/600000" };
        client.write_all(format!("GET {path} HTTP/1.1\r\nHost: w\r\n\r\n").as_bytes()).unwrap();
        starts.push(SystemTime::now());
        clients.push(client);
    }
    let delay = |(pod, start): (&String, SystemTime)| {
        millis_between(start, history.when(pod, start, |change| change.pod.state() == Some("busy")))
    };
    let delays: Vec<_> = pods.iter().zip(starts).map(delay).collect();
    Row::at_most(&format!("Work starts -> annotation, {source}, p99"), percentile(&delays, 99), 1200.0, "ms").beside(
        "median",
        percentile(&delays, 50),
        "ms",
    )
}
