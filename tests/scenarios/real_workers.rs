//! Celery, RQ, Dramatiq and Sidekiq, as `deploy/examples` runs them, on a real Redis.

use std::time::SystemTime;

use idlefirst_tests::*;

/// Jobs outlast the pod's own grace, as jobs of minutes outlast the usual 30 s.
const GRACE_SECONDS: u32 = 1;
const JOB_SECONDS: [&str; 3] = ["4", "5", "6"];
const UNTIL_ENDED: &str = "0";

struct Worker {
    preset: &'static str,
    /// Queues a job for each further argument.
    producer: [&'static str; 2],
}

const CELERY: Worker = Worker { preset: "celery", producer: ["python3", "tasks.py"] };
const DRAMATIQ: Worker = Worker { preset: "dramatiq", producer: ["python3", "actors.py"] };
const RQ: Worker = Worker { preset: "rq", producer: ["python3", "rq_jobs.py"] };
const SIDEKIQ: Worker = Worker { preset: "sidekiq", producer: ["ruby", "jobs.rb"] };

impl Worker {
    fn example<'t>(&self, t: &'t Test) -> Example<'t> {
        let redis = t.real_pod("redis", &["redis-server", "--protected-mode", "no", "--save", ""], Some(6379));
        t.example(self.preset).host("redis", &redis).grace(GRACE_SECONDS)
    }

    fn enqueue(&self, t: &Test, lengths: &[&str]) {
        let environment = ["env", "REDIS_URL=redis://127.0.0.1", "CELERY_BROKER_URL=redis://127.0.0.1"];
        t.exec("redis", &[&environment[..], &self.producer, lengths].concat());
    }

    /// Starts a job that waits on a socket, and so uses no CPU, until the test ends it.
    fn start_job(&self, t: &Test, pod: &str) {
        let earlier = t.runs(pod).len();
        self.enqueue(t, &[UNTIL_ENDED]);
        eventually("the job starts", || t.runs(pod).len() > earlier);
    }
}

/// Waits until each pod has worked, and one has only just begun a job: the worst moment to remove them.
fn wait_for_fresh_work(t: &Test, pods: &[String]) {
    eventually("every pod has worked", || pods.iter().all(|pod| !t.runs(pod).is_empty()));
    let since = SystemTime::now();
    eventually("a job starts", || pods.iter().flat_map(|pod| t.runs(pod)).any(|run| run.started > since));
}

/// Scales down and rolls out on a queue that never empties, until every pod has ended. Returns jobs started and cut.
fn churn(worker: &Worker, stock: bool) -> (usize, usize) {
    let (replicas, jobs_wanted, queued) = count((1, 0, 400), (2, 200, 1000));
    let t = Setup::shared().weight(2).start();
    let example = if stock { worker.example(&t).stock() } else { worker.example(&t) };
    worker.enqueue(&t, &JOB_SECONDS.into_iter().cycle().take(queued).collect::<Vec<_>>());
    let mut pods = example.deploy(replicas + 1);
    loop {
        wait_for_fresh_work(&t, &pods);
        wait_for_fresh_work(&t, &t.scale(worker.preset, replicas));
        wait_for_fresh_work(&t, &t.rollout_restart(worker.preset));
        if t.records().runs.len() >= jobs_wanted {
            break;
        }
        pods = t.scale(worker.preset, replicas + 1);
    }
    t.scale(worker.preset, 0);
    eventually("every pod has ended", || t.pods(&format!("app={}", worker.preset)).is_empty());
    let started = t.records().runs.len();
    assert!(started < queued, "the queue ran empty");
    let cut = t.cut_runs();
    assert_eq!(!cut.is_empty(), stock, "{cut:?}");
    (started, cut.len())
}

fn loses_no_job(worker: &Worker) {
    let ((started, cut), (stock_started, stock_cut)) = beside_stock(|stock| churn(worker, stock));
    announce(&format!("{}: {cut} of {started} jobs cut; stock: {stock_cut} of {stock_started}", worker.preset));
}

/// Idle before its first job, which for Dramatiq is an empty page; busy during one; then idle again.
fn is_seen_rightly(worker: &Worker, t: &Test, example: Example) -> String {
    let pod = example.set("idle-after", "1s").deploy(1).remove(0);
    t.wait_state(&pod, "idle");
    worker.start_job(t, &pod);
    assert!(t.wait_state(&pod, "busy").is_protected());
    holds_for(secs(3), "it stays busy", || t.pod(&pod).state() == Some("busy"));
    t.end_jobs(&pod);
    assert!(!t.wait_state(&pod, "idle").is_protected());
    pod
}

/// Deletes the pod as soon as a job starts, perhaps before any count shows it.
fn finishes_a_job_that_just_began(worker: &Worker, t: &Test, pod: &str) {
    worker.start_job(t, pod);
    t.delete(pod);
    holds_for(secs(8), "the pod stays for its job", || t.exists(pod) && t.is_working(pod));
    t.end_jobs(pod);
    t.wait_gone(pod);
    assert_eq!(t.jobs_cut(), 0);
}

fn is_seen_and_drained(worker: &Worker, prepare: fn(Example) -> Example) {
    let t = Test::shared();
    let pod = is_seen_rightly(worker, &t, prepare(worker.example(&t)));
    finishes_a_job_that_just_began(worker, &t, &pod);
}

/// A worker that shows no count is never called idle, the reason names the fix, and its stop still saves the job.
fn is_unknown_yet_drained(worker: &Worker, fix: &str, prepare: fn(Example) -> Example) {
    let t = Test::shared();
    let history = t.history();
    let pod = prepare(worker.example(&t)).set("idle-after", "1s").deploy(1).remove(0);
    worker.start_job(&t, &pod);
    t.end_jobs(&pod);
    t.wait_pod(&pod, "is unknown, and says why", |pod| {
        pod.state() == Some("unknown") && pod.annotation(DETAIL).is_some_and(|detail| detail.contains(fix))
    });
    // Before its container runs, any pod is idle.
    let states = history.values(&pod, STATE);
    assert!(states.iter().skip_while(|state| *state != "unknown").all(|state| state == "unknown"), "{states:?}");
    finishes_a_job_that_just_began(worker, &t, &pod);
}

fn behind_a_shell(command: Vec<String>) -> Vec<String> {
    vec!["sh".into(), "-c".into(), format!("{}; true", command.join(" "))]
}

#[test]
fn celery_loses_no_job() {
    loses_no_job(&CELERY);
}

#[test]
fn dramatiq_loses_no_job() {
    loses_no_job(&DRAMATIQ);
}

#[test]
fn rq_loses_no_job() {
    loses_no_job(&RQ);
}

#[test]
fn sidekiq_loses_no_job() {
    loses_no_job(&SIDEKIQ);
}

#[test]
fn celery_behind_a_shell_is_seen_and_drained() {
    is_seen_and_drained(&CELERY, |example| example.command(behind_a_shell));
}

#[test]
fn celery_with_threads_is_seen_and_drained() {
    is_seen_and_drained(&CELERY, |example| {
        example.command(|command| [command, vec!["--pool=threads".into()]].concat())
    });
}

#[test]
fn dramatiq_is_seen_and_drained() {
    is_seen_and_drained(&DRAMATIQ, |example| example);
}

#[test]
fn rq_is_seen_and_drained() {
    is_seen_and_drained(&RQ, |example| example);
}

#[test]
fn sidekiq_is_seen_and_drained_though_its_title_lags() {
    is_seen_and_drained(&SIDEKIQ, |example| example);
}

#[test]
fn celery_without_the_snippet_is_unknown_yet_drained() {
    is_unknown_yet_drained(&CELERY, "snippet", |example| {
        example.command(|command| command.into_iter().filter(|word| !word.starts_with("--include")).collect())
    });
}

#[test]
fn rq_without_titles_is_unknown_yet_drained() {
    is_unknown_yet_drained(&RQ, "setproctitle", |example| example.without_setproctitle());
}

#[test]
fn a_worker_deleted_while_it_starts_is_stopped_once_it_can_be() {
    let t = Test::shared();
    let example = DRAMATIQ.example(&t);
    DRAMATIQ.enqueue(&t, &[JOB_SECONDS[0]; 400]);
    let slow_start =
        |command: Vec<String>| vec!["sh".into(), "-c".into(), format!("sleep 4; exec {}", command.join(" "))];
    let pod = example.command(slow_start).deploy(1).remove(0);
    // A replacement pod would go on with the queue, and always have a job in hand.
    t.scale("dramatiq", 0);
    t.wait_gone(&pod);
    assert_eq!(t.jobs_cut(), 0);
}
