//! How soon the operator's commands take effect, and what a sidecar adds to a pod's start.

use std::time::SystemTime;

use idlefirst_tests::report::{Row, millis_between, percentile, size};
use idlefirst_tests::*;

const OWN_GRACE_SECONDS: u32 = 3;

pub fn measure() -> Vec<Row> {
    let t = Test::private(2);
    let history = t.history();
    let timed = |command: &str, pods: &[String], check: fn(&Change) -> bool| {
        let scope = if matches!(command, "pause" | "resume") { vec![] } else { vec!["-n", &t.namespace] };
        let (start, words): (_, Vec<_>) = (SystemTime::now(), command.split(' ').chain(scope).collect());
        assert!(t.plugin(&words, "").status.success(), "{command}");
        pods.iter().map(|pod| millis_between(start, history.when(pod, start, check)) / 1000.0).fold(0.0, f64::max)
    };
    let deaf = |node| t.worker(node).gauge().on_node(node).grace(OWN_GRACE_SECONDS).arg("--on-term=ignore").pod();
    let pods = ["node1", "node2"].map(deaf);
    t.wait_state(&pods[0], "idle");
    let hold = timed("hold node1 --for 2h", &pods[..1], |change| change.pod.is_protected());
    for pod in &pods {
        t.start_job(pod, Job::sleep());
        t.wait_state(pod, "busy");
    }
    let pause = timed("pause", &pods, |change| !change.pod.is_protected());
    let resume = timed("resume", &pods, |change| change.pod.is_protected());
    for pod in &pods {
        t.delete(pod);
        t.wait_draining(pod);
    }
    let of_pod = timed("release node1 --yes", &pods[..1], |change| change.gone);
    let of_node = timed("release node/node2 --yes", &pods[1..], |change| change.gone);

    let mut phase = fastrand::Rng::with_seed(1);
    let mut start = |worker: Workload| {
        // The kubelet looks at its containers once a second, and the last start ended just after a look.
        std::thread::sleep(millis(phase.u64(1000..2000)));
        let (asked, pod) = (SystemTime::now(), worker.with_token().uninjected().create_pod());
        millis_between(asked, t.wait_note(&pod, "up")) / 1000.0
    };
    let (mut held, mut stock, mut inert) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..size(1, 21) {
        held.push(start(t.worker(&format!("held{round}")).holds()));
        stock.push(start(t.worker(&format!("stock{round}")).stock()));
        inert.push(start(t.worker(&format!("inert{round}")).stock().sidecar("inert", &[], json!({}))));
    }
    let (mut held_on_new, mut stock_on_new) = (Vec::new(), Vec::new());
    for number in 3..size(5, 13) {
        let (node, has_holds) = (format!("node{number}"), number % 2 == 0);
        let worker = t.worker(&node).on_node(&node).with_token().uninjected();
        let (pod, asked) = (if has_holds { worker.holds() } else { worker.stock() }.create_pod(), SystemTime::now());
        t.add_node(number, &[]);
        let times = if has_holds { &mut held_on_new } else { &mut stock_on_new };
        times.push(millis_between(asked, t.wait_note(&pod, "up")) / 1000.0);
        t.remove_node(&node);
    }
    let later = |what: &str, held: &[f64], stock: &[f64]| {
        let (held, stock) = (percentile(held, 50), percentile(stock, 50));
        Row::at_most(what, held, stock + 1.0, "s").beside("stock", stock, "s")
    };
    let within = f64::from(OWN_GRACE_SECONDS) + 10.0;
    vec![
        Row::at_most("hold -> protected", hold, 2.0, "s"),
        Row::at_most("pause -> no node is protected", pause, 10.0, "s"),
        Row::at_most("resume -> protected again", resume, 10.0, "s"),
        Row::at_most("release of a pod that ignores TERM -> gone", of_pod, within, "s"),
        Row::at_most("The same of its node", of_node, within, "s"),
        later("Start of a pod with holds, median", &held, &stock),
        Row::at_most("The same, beside any sidecar", percentile(&held, 50), percentile(&inert, 50) + 0.5, "s").beside(
            "an empty one",
            percentile(&inert, 50),
            "s",
        ),
        later("The same with the start of its node", &held_on_new, &stock_on_new),
    ]
}
