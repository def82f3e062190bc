//! Four workers each run a job. Two finish, and the Deployment is scaled to two, as an HPA would do.

use std::time::{Duration, Instant};

use idlefirst_tests::report::columns;
use idlefirst_tests::*;

use crate::Score;
use crate::screen::Screen;

const ROUNDS: u64 = 4;

pub fn play() -> Vec<Score> {
    println!("Starting a Kubernetes cluster of two nodes, and installing idlefirst...");
    let t = Test::private(2);
    let [stock, idlefirst] = [false, true].map(|managed| {
        println!("\n== {} ==", if managed { "With the label idlefirst.io/mode: job" } else { "Stock Kubernetes" });
        let scaled: usize = (1..=ROUNDS).map(|round| scale_down(&t, managed, round)).sum();
        (format!("{scaled} of {}", 2 * ROUNDS), format!("{} of 1", delete_busy_pod(&t, managed)))
    });
    vec![
        Score { what: "Jobs cut by scaling down", stock: stock.0, idlefirst: idlefirst.0 },
        Score { what: "Jobs cut by deleting a busy pod", stock: stock.1, idlefirst: idlefirst.1 },
    ]
}

fn scale_down(t: &Test, managed: bool, round: u64) -> usize {
    let mut scene = Scene::start(t, managed, &format!("round{round}"), 4);
    let mut pods = scene.pods.clone();
    fastrand::Rng::with_seed(round).shuffle(&mut pods);
    let (done, working) = pods.split_at(2);
    scene.show(&format!("Round {round}: four workers each take a job"), || is_published(t, managed, &pods, "busy"));

    done.iter().for_each(|pod| t.end_jobs(pod));
    scene.show(&format!("Round {round}: two jobs end"), || {
        is_published(t, managed, done, "idle") && is_published(t, managed, working, "busy")
    });

    t.scale(&scene.name, 2);
    let two_left = || pods.iter().filter(|pod| t.exists(pod)).count() == 2;
    scene.show(&format!("Round {round}: two of four jobs ended, then a scale-down to two"), two_left);
    scene.finish()
}

fn delete_busy_pod(t: &Test, managed: bool) -> usize {
    let mut scene = Scene::start(t, managed, "deleted", 1);
    let pods = scene.pods.clone();
    scene.show("A worker with 3 s of grace takes a job", || is_published(t, managed, &pods, "busy"));
    t.scale(&scene.name, 0);
    let deleted = Instant::now();
    let caption = "A worker with 3 s of grace is deleted, 8 s before its job would end";
    scene.show(caption, || deleted.elapsed() > secs(8) || !t.exists(&pods[0]));
    t.end_jobs(&pods[0]);
    scene.show(caption, || !t.exists(&pods[0]));
    scene.finish()
}

/// Stock Kubernetes publishes nothing, so there is nothing to wait for.
fn is_published(t: &Test, managed: bool, pods: &[String], state: &str) -> bool {
    !managed || pods.iter().all(|pod| t.pod(pod).state() == Some(state))
}

/// A Deployment whose pods each run a job, shown live.
struct Scene<'t> {
    t: &'t Test,
    name: String,
    pods: Vec<String>,
    screen: Screen,
}

impl<'t> Scene<'t> {
    /// Long enough to read a step.
    const PAUSE: Duration = millis(1000);

    fn start(t: &'t Test, managed: bool, name: &str, replicas: usize) -> Self {
        let name = format!("{}-{name}", if managed { "managed" } else { "stock" });
        let workload = t.worker(&name).set("idle-after", "2s");
        let pods = if managed { workload } else { workload.stock() }.deployment(replicas);
        pods.iter().for_each(|pod| drop(t.start_job(pod, Job::light())));
        Self { t, name, pods, screen: Screen::default() }
    }

    fn show(&mut self, caption: &str, mut until: impl FnMut() -> bool) {
        let start = Instant::now();
        eventually(caption, || {
            let reached = until();
            self.screen.draw(format!("\n{caption}\n{}", self.table()));
            reached && start.elapsed() > Self::PAUSE
        });
    }

    fn table(&self) -> String {
        let listed = self.t.pods(&format!("app={}", self.name));
        let mut rows = vec![["  POD", "STATUS", "JOB", "STATE", "DO-NOT-DISRUPT"].map(String::from)];
        rows.extend(self.pods.iter().map(|name| {
            let pod = listed.iter().find(|pod| pod.name_any() == *name);
            let status = pod.map_or("deleted", |pod| if pod.is_terminating() { "Terminating" } else { "Running" });
            let job = match self.t.runs(name).last() {
                Some(run) if run.finished.is_some() => "finished",
                Some(run) if run.is_running() => "working",
                _ => "CUT",
            };
            let published = |key| pod.and_then(|pod| pod.annotation(key)).unwrap_or("-");
            let short_name = format!("  worker-{}", name.rsplit('-').next().unwrap_or(name));
            [&short_name, status, job, published(STATE), published(DO_NOT_DISRUPT)].map(String::from)
        }));
        columns(&rows)
    }

    /// Lets the remaining jobs end, and counts those that were cut.
    fn finish(self) -> usize {
        let cut = self.t.workers_cut().iter().filter(|pod| self.pods.contains(pod)).count();
        self.t.scale(&self.name, 0);
        cut
    }
}
