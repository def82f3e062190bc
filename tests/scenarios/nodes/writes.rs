//! Writes follow changes, and die down when the changes do not.

use std::time::{Instant, SystemTime};

use idlefirst_tests::*;

use super::writes_since;

#[test]
fn a_flapping_pod_settles_at_two_writes_a_minute_and_is_not_left_idle_while_busy() {
    let t = Test::shared();
    let history = t.history();
    let pod = t.worker("flapping").gauge().pod();
    t.wait_state(&pod, "idle");
    let wait_live =
        |state: &str| eventually(&format!("the agent sees it {state}"), || t.agent_view(&pod)["state"] == state);
    // No job ends before the pod is published busy, so a busy that the damping held back would hang here.
    let flip = || {
        let run = t.start_job(&pod, Job::sleep());
        wait_live("busy");
        t.wait_pod(&pod, "is busy and protected", |pod| pod.state() == Some("busy") && pod.is_protected());
        let lag = run.started.elapsed().unwrap_or_default();
        t.end_jobs(&pod);
        wait_live("idle");
        std::thread::sleep(secs(2));
        lag
    };

    let mut lags = vec![flip()];
    let mut quiet_flips = 0;
    eventually("three flips in a row cause no write", || {
        let before = SystemTime::now();
        lags.push(flip());
        quiet_flips = if writes_since(&history, &pod, before).is_empty() { quiet_flips + 1 } else { 0 };
        quiet_flips == 3
    });
    let (settled, start, minutes) = (SystemTime::now(), Instant::now(), count(1, 5));
    while start.elapsed() < secs(count(30, 300)) {
        lags.push(flip());
    }
    let writes = writes_since(&history, &pod, settled).len();
    println!(
        "{} flips; {} writes in all, {writes} in the last {:.0?}; busy was seen published within {:.1?}",
        lags.len(),
        writes_since(&history, &pod, SystemTime::UNIX_EPOCH).len(),
        start.elapsed(),
        lags.iter().max().unwrap()
    );
    assert!(writes <= 2 * minutes, "{writes} writes");
    t.wait_state(&pod, "idle");
}

#[test]
fn pods_that_come_and_go_rewrite_their_neighbours_once_a_minute_at_most() {
    let t = Test::private(1);
    let history = t.history();
    let resident = t.worker("resident").gauge().pod();
    t.wait_state(&resident, "idle");
    let cores = idlefirst_core::quantity::Quantity::parse(
        &t.nodes()[0].status.as_ref().unwrap().allocatable.as_ref().unwrap()["cpu"].0,
    );
    let visitor = |name: &str, share: f64| {
        t.worker(name).stock().cpu(&format!("{:.0}m", cores.unwrap().0 * share * 1000.0)).pod()
    };
    let visit = |name: String, share: f64| {
        let pod = visitor(&name, share);
        std::thread::sleep(secs(2));
        t.delete(&pod);
        t.wait_gone(&pod);
        std::thread::sleep(secs(2));
    };

    // Past the minute in which the first rank would stand anyway.
    let small = SystemTime::now();
    for number in (0..).take_while(|_| small.elapsed().unwrap() < secs(65)) {
        visit(format!("small-{number}"), 0.1);
    }
    assert_eq!(writes_since(&history, &resident, small), [std::time::UNIX_EPOCH; 0]);

    let (large, length) = (SystemTime::now(), count(15, 200));
    for number in (0..).take_while(|_| large.elapsed().unwrap() < secs(length)) {
        visit(format!("large-{number}"), 0.8);
    }
    let writes = eventually("the resident is re-ranked", || {
        Some(writes_since(&history, &resident, large)).filter(|w| !w.is_empty())
    });
    let elapsed = large.elapsed().unwrap();
    println!("{} writes in {elapsed:.0?} of large pods coming and going", writes.len());
    assert!(writes.len() as u64 <= 1 + elapsed.as_secs() / 60);
}
