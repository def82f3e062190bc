//! What seeing work from the node costs, with 100 recognised servers that each have 20 clients.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Instant;

use idlefirst_tests::report::{Row, size};
use idlefirst_tests::usage::millicores;
use idlefirst_tests::*;

use crate::source_cost::detection;

const NODE: &str = "node1";
const CLIENTS: usize = 20;

pub fn measure() -> Vec<Row> {
    let t = Setup::private(1).value("controller.enabled=false").start();
    // The test worker runs under the command line of a server that has a preset. It logs once it is told to.
    let script = "exec -a uvicorn /worker --slots=0 --log-lines-while=/idlefirst/log";
    t.worker("w").mode("service").shell(script, &[]).deployment(1);
    let pods = t.grow("w", size(5, 100));
    let keep_alive = |pod: &String| {
        let mut client = TcpStream::connect((t.pod(pod).ip().unwrap(), WORKER_PORT)).unwrap();
        client.write_all(b"GET /healthz HTTP/1.1\r\nHost: w\r\n\r\n").unwrap();
        assert!(client.read(&mut [0; 1000]).unwrap() > 0);
        client
    };
    let _clients: Vec<_> = pods.iter().flat_map(|pod| [pod; CLIENTS]).map(keep_alive).collect();
    let processes = ["/idlefirst-agent", "/idlefirst-reader", "kubelet"].map(|name| t.process(NODE, name));
    let cost = |what: &str, source: &str| {
        for pod in &pods {
            eventually("it is counted, and idle", || {
                let view = t.agent_view(pod);
                (view["readings"][source]["count"].is_number() && view["state"] == "idle").then_some(()).ok_or(view)
            });
        }
        sleep(secs(size(5, 60)));
        let (start, before) = (Instant::now(), processes.each_ref().map(usage::Process::cpu_time));
        sleep(secs(size(5, 60)));
        let [agent, reader, kubelet] =
            [0, 1, 2].map(|at| millicores(processes[at].cpu_time() - before[at], start.elapsed()));
        println!("  {what}: the agent takes {agent:.1} mcores, and the reader {reader:.1}");
        let memory = processes[0].resident_mb() + processes[1].resident_mb();
        [
            Row::at_most(
                &format!("Agent and reader CPU, {what}"),
                agent + reader,
                f64::min(15.0, kubelet / 5.0),
                "mcores",
            )
            .beside("the kubelet", kubelet, "mcores"),
            Row::at_most(&format!("Agent and reader memory, {what}"), memory, 30.0, "MB"),
        ]
    };
    let mut rows = Vec::from(cost("recognised servers", "requests"));
    rows.push(detection(&t, &pods, "requests"));

    let patterns =
        json!({"idlefirst.io/log-start": r"job (\S+) started", "idlefirst.io/log-end": r"job (\S+) (?:done|failed)"});
    pods.iter().for_each(|pod| t.patch::<Pod>(pod, json!({"metadata": {"annotations": patterns}})));
    t.on_node(
        NODE,
        "for volume in /var/lib/kubelet/pods/*/volumes/kubernetes.io~empty-dir/idlefirst; do touch $volume/log; done",
    );
    rows.extend(cost("and 20 lines of log a second", "logs"));
    rows
}
