//! The agent on a node full of idle pods with default settings: what it costs at rest, and how soon it sees a job.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use idlefirst_test_worker::job::thread_cpu_time;
use idlefirst_tests::report::{Row, millis_between, percentile, size};
use idlefirst_tests::usage::{millicores, resident_mb};
use idlefirst_tests::*;

const NODE: &str = "node1";
const AGENT_SAMPLES_EVERY: Duration = millis(250);

pub fn measure() -> Vec<Row> {
    let t = Setup::private(1).audit().start();
    let pods = fill_node(&t, size(6, 110));
    let mut rows = at_rest(&t, &pods, secs(size(10, 60)));
    rows.push(detection(&t, &pods));
    assert_eq!(t.jobs_cut(), 0);
    rows
}

fn fill_node(t: &Test, wanted: usize) -> Vec<String> {
    let defaults = json!({"metadata": {"annotations": null}});
    t.worker("idle").patch(defaults).deployment(1);
    let pods = t.grow("idle", wanted);
    pods.iter().for_each(|pod| drop(t.wait_state(pod, "idle")));
    // The node's rank follows its filling up by a minute at most.
    sleep(secs(size(0, 65)));
    pods
}

fn at_rest(t: &Test, pods: &[String], length: Duration) -> Vec<Row> {
    let (agent, kubelet) = (t.process(NODE, "/idlefirst-agent"), t.process(NODE, "kubelet"));
    let counters = cpu_counters(t, pods);
    let writes = || t.api_writes("idlefirst-agent").len();
    let (writes_before, start) = (writes(), Instant::now());
    let before = [agent.cpu_time(), kubelet.cpu_time()];
    let floor = bare_reads(&counters, length);
    let after = [agent.cpu_time(), kubelet.cpu_time()];
    let [agent_cpu, kubelet_cpu] = [0, 1].map(|at| millicores(after[at] - before[at], start.elapsed()));
    let cpu = format!("Agent CPU at {} idle pods", pods.len());
    let quiet = format!("API writes in {} s at rest", length.as_secs());
    vec![
        Row::at_most(&format!("{cpu}, within 2x the floor"), agent_cpu, 2.0 * floor, "mcores").beside(
            "a bare loop of the same reads",
            floor,
            "mcores",
        ),
        Row::at_most(&format!("{cpu}, within 1/15 of the kubelet's"), agent_cpu, kubelet_cpu / 15.0, "mcores").beside(
            "the kubelet",
            kubelet_cpu,
            "mcores",
        ),
        Row::at_most(&quiet, (writes() - writes_before) as f64, 0.0, "").beside(
            "while the pods started",
            writes_before as f64,
            "",
        ),
        Row::at_most("Agent resident memory", agent.resident_mb(), 16.0, "MB").beside(
            "a bare kube watcher",
            bare_watcher_mb(t, pods.len()),
            "MB",
        ),
    ]
}

/// Each worker's CPU counter, from cgroup v1 where the host has it.
fn cpu_counters(t: &Test, pods: &[String]) -> Vec<File> {
    let roots = fs::read_to_string(t.cluster_dir().join(NODE).join("cgroups")).unwrap();
    let v1 = roots.lines().find(|root| root.contains("cpuacct")).map(|root| (root, "cpuacct.usage"));
    let (root, file) = v1.unwrap_or((roots.trim(), "cpu.stat"));
    let open = |pod: &String| {
        let pod = t.pod(pod);
        let (uid, statuses) = (pod.uid().unwrap(), pod.status.unwrap().container_statuses.unwrap());
        let id = statuses[0].container_id.as_ref().unwrap().rsplit('/').next().unwrap();
        File::open(format!("{root}/kubepods/burstable/pod{uid}/{id}/{file}")).unwrap()
    };
    pods.iter().map(open).collect()
}

fn bare_reads(counters: &[File], length: Duration) -> f64 {
    let (start, used, mut buffer) = (Instant::now(), thread_cpu_time(), [0; 128]);
    while start.elapsed() < length {
        for counter in counters {
            counter.read_at(&mut buffer, 0).unwrap();
        }
        sleep(AGENT_SAMPLES_EVERY);
    }
    millicores(thread_cpu_time() - used, start.elapsed())
}

fn bare_watcher_mb(t: &Test, pods: usize) -> f64 {
    let mut watcher = Command::new(repository("target/image/bare-watcher"));
    watcher.env_clear().env("KUBECONFIG", t.cluster_dir().join("admin.conf")).stdout(Stdio::piped());
    let mut watcher = watcher.spawn().expect("`make bench` builds the bare watcher");
    let listed = BufReader::new(watcher.stdout.as_mut().unwrap()).lines().next().and_then(Result::ok);
    let status = fs::read_to_string(format!("/proc/{}/status", watcher.id()));
    watcher.kill().and_then(|()| watcher.wait()).unwrap();
    assert_eq!(listed, Some(pods.to_string()));
    resident_mb(&status.unwrap())
}

/// One job on each pod in turn.
fn detection(t: &Test, pods: &[String]) -> Row {
    let history = t.history();
    let sample_age = percentile(&kubelet_sample_ages(t), 50);
    let mut phase = fastrand::Rng::with_seed(1);
    let delay = |pod: &String| {
        sleep(AGENT_SAMPLES_EVERY.mul_f64(phase.f64()));
        let started = t.start_job(pod, Job::spin(1)).started;
        let seen = history.when(pod, started, |change| change.pod.state() == Some("busy"));
        t.end_jobs(pod);
        millis_between(started, seen)
    };
    let delays: Vec<_> = pods.iter().map(delay).collect();
    println!("  median delay {:.0} ms, longest {:.0} ms", percentile(&delays, 50), percentile(&delays, 100));
    let what = format!("Full-core job starts -> annotation seen, p99 of {}", delays.len());
    Row::at_most(&what, percentile(&delays, 99), 1000.0, "ms").beside(
        "median age of the kubelet's CPU sample",
        sample_age,
        "ms",
    )
}

/// From the page that metrics-server reads, at several moments.
fn kubelet_sample_ages(t: &Test) -> Vec<f64> {
    let mut ages = Vec::new();
    for _ in 0..size(1, 10) {
        sleep(millis(1700));
        let page = t.call_api("GET", &format!("/api/v1/nodes/{NODE}/proxy/metrics/resource"), "").unwrap().body;
        let samples = page.lines().filter(|line| line.starts_with("container_cpu_usage_seconds_total{"));
        let taken = samples.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).map(|at| UNIX_EPOCH + millis(at));
        ages.extend(taken.map(|taken| millis_between(taken, SystemTime::now())));
    }
    ages
}
