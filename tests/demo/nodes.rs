//! A service surges onto autoscaled nodes and shrinks again. A node that keeps one pod is still paid for.

use std::sync::mpsc;
use std::time::Instant;

use idlefirst_tests::report::columns;
use idlefirst_tests::surge::{BASE_NODES, RESTING, Surge};
use idlefirst_tests::*;

use crate::Score;
use crate::screen::Screen;

const BURST_NODES: usize = 3;

/// Starts its cluster now, while an earlier situation has the screen, and plays when the result is called.
pub fn prepare() -> impl FnOnce() -> Vec<Score> {
    let (give_turn, turn) = mpsc::channel();
    let play = move || {
        let surge = Surge::start(BURST_NODES);
        surge.deploy("stock", false);
        turn.recv().expect("the demo goes on");
        let stock = surge_and_shrink(&surge, "stock", "Stock Kubernetes");
        surge.scale("stock", 0);
        surge.deploy("managed", true);
        let idlefirst = surge_and_shrink(&surge, "managed", "With the label idlefirst.io/mode: service");
        vec![Score { what: "Autoscaled nodes kept after a surge", stock, idlefirst }]
    };
    let player = std::thread::Builder::new().name("nodes".into()).spawn(play).expect("a thread starts");
    move || {
        println!("\nA second cluster, of {BASE_NODES} base nodes and {BURST_NODES} autoscaled ones...");
        let _ = give_turn.send(());
        player.join().expect("the situation plays")
    }
}

fn surge_and_shrink(surge: &Surge, name: &str, title: &str) -> String {
    println!("\n== {title} ==");
    let peak = surge.peak();
    surge.fill_base_nodes(name);
    for (replicas, caption) in [
        (peak, format!("A service grows from {RESTING} to {peak} replicas")),
        (RESTING, format!("It shrinks to {RESTING} again")),
    ] {
        surge.t.patch::<k8s_openapi::api::apps::v1::Deployment>(name, json!({"spec": {"replicas": replicas}}));
        let (mut screen, start) = (Screen::default(), Instant::now());
        eventually(&caption, || {
            let pods = surge.t.pods(&format!("app={name}"));
            screen.draw(format!("\n{caption}\n{}", table(surge, &pods)));
            let settled = pods.len() == replicas && pods.iter().all(|pod| pod.is_ready() && !pod.is_terminating());
            settled && (name == "stock" || surge.is_ranked(name)) && start.elapsed() > secs(2)
        });
    }
    format!("{} of {BURST_NODES}", surge.burst_nodes_kept(name))
}

fn table(surge: &Surge, pods: &[Pod]) -> String {
    let mut rows = vec![["  NODE", "KIND", "PODS", ""].map(String::from)];
    for node in (1..=BASE_NODES + BURST_NODES).map(|number| format!("node{number}")) {
        let here = pods.iter().filter(|pod| pod.node() == node);
        let marks: String = here.map(|pod| if pod.is_ready() && !pod.is_terminating() { "# " } else { ". " }).collect();
        let (kind, fate) = match surge.burst_node_names().contains(&node) {
            false => ("base", ""),
            true => ("autoscaled", if marks.is_empty() { "empty: can go" } else { "paid for" }),
        };
        rows.push([format!("  {node}"), kind.into(), format!("{marks:6}"), fate.into()]);
    }
    columns(&rows)
}
