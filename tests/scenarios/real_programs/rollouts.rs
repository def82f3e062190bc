//! A program's pods are replaced under load. Each gives the jobs that were started, and those that were cut.

use std::time::SystemTime;

use idlefirst_tests::*;
use k8s_openapi::api::core::v1::Service;

use super::programs::{Feed, Program};

pub fn roll_out(program: &Program, stock: bool) -> (usize, usize) {
    let t = Setup::shared().weight(2).start();
    let example = if stock { program.example(&t).stock() } else { program.example(&t) };
    let name = example.name();
    match program.feed {
        _ if program.needs_a_pause => {
            program.start_job(&t, &example.deploy(1)[0], "sleep-30");
            t.rollout_restart(&name);
        }
        Feed::Queue(..) | Feed::Notebook => on_an_endless_queue(&t, program, example),
        Feed::Http(_) => under_steady_requests(&t, example),
    }
    t.scale(&name, 0);
    eventually("every pod has ended", || t.pods(&format!("app={name}")).is_empty());
    if !stock && t.jobs_cut() > 0 {
        announce(&format!("{} lost jobs. Its client noted: {:?}", program.name, t.notes("load")));
    }
    (t.records().runs.len(), t.jobs_cut())
}

/// Waits until each pod has worked, and one has only just begun a job: the worst moment to remove them.
fn wait_for_fresh_work(t: &Test, pods: &[String]) {
    eventually("every pod has worked", || pods.iter().all(|pod| !t.runs(pod).is_empty()));
    let since = SystemTime::now();
    eventually("a job starts", || pods.iter().flat_map(|pod| t.runs(pod)).any(|run| run.started > since));
}

fn on_an_endless_queue(t: &Test, program: &Program, example: Example) {
    let (replicas, jobs_wanted, queued) = count((1, 0, 200), (2, 200, 1000));
    program.enqueue(t, &["sleep-4", "sleep-5", "sleep-6"].into_iter().cycle().take(queued).collect::<Vec<_>>());
    let name = example.name();
    let mut pods = example.deploy(replicas + 1);
    loop {
        wait_for_fresh_work(t, &pods);
        wait_for_fresh_work(t, &t.scale(&name, replicas));
        wait_for_fresh_work(t, &t.rollout_restart(&name));
        if t.records().runs.len() >= jobs_wanted {
            break;
        }
        pods = t.scale(&name, replicas + 1);
    }
    assert!(t.records().runs.len() < queued, "the queue ran empty");
}

fn under_steady_requests(t: &Test, example: Example) {
    let ((replicas, rollouts), name) = (count((1, 1), (2, 5)), example.name());
    example.deploy(replicas);
    let address = t.get::<Service>(&name).and_then(|service| service.spec?.cluster_ip).unwrap();
    let load = t.real_pod("load", &["python3", "load.py", &address], None);
    let answered =
        || t.records().runs.iter().filter(|run| run.id.starts_with("slow") && run.finished.is_some()).count();
    for _ in 0..rollouts {
        let earlier = answered();
        eventually("slow requests are answered", || answered() >= earlier + 2);
        t.rollout_restart(&name);
        eventually("the old pods have ended", || t.pods(&format!("app={name}")).len() == replicas);
    }
    t.delete(&load);
    t.wait_gone(&load);
}
