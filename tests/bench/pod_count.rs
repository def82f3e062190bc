//! How the agent's cost grows with the number of pods on its node.

use std::thread::sleep;
use std::time::Instant;

use idlefirst_tests::report::{Row, size};
use idlefirst_tests::usage::millicores;
use idlefirst_tests::*;

pub fn measure() -> Vec<Row> {
    let t = Setup::private(1).value("controller.enabled=false").start();
    let (few, many) = size((2, 6), (25, 250));
    t.worker("idle").patch(json!({"metadata": {"annotations": null}})).cpu("1m").deployment(1);
    let agent = t.process("node1", "/idlefirst-agent");
    let at_rest = |pods| {
        t.grow("idle", pods).iter().for_each(|pod| drop(t.wait_state(pod, "idle")));
        let (start, before) = (Instant::now(), agent.cpu_time());
        sleep(secs(size(10, 60)));
        (millicores(agent.cpu_time() - before, start.elapsed()), agent.anonymous_mb())
    };
    let ((cpu_few, memory_few), (cpu_many, memory_many)) = (at_rest(few), at_rest(many));
    let (factor, more) = ((many / few) as f64, (many - few) as f64);
    let (at_few, cpu) = (format!("at {few} pods"), format!("Agent CPU at {many} pods, within {factor}x"));
    let growth = format!("Agent heap for each further pod, to {memory_many:.1} MB");
    vec![
        Row::at_most(&cpu, cpu_many, cpu_few * factor, "mcores").beside(&at_few, cpu_few, "mcores"),
        Row::at_most(&growth, (memory_many - memory_few) * 1000.0 / more, 20.0, "KB").beside(&at_few, memory_few, "MB"),
    ]
}
