//! Real workers and servers with the label alone. `make test` runs these few, and `table` has them all.

mod home_made;
mod orchestrators;
pub mod programs;
mod rollouts;
mod round_trips;
mod shutdown;
mod table;

use std::io::{Read, Write};
use std::net::TcpStream;

use idlefirst_tests::*;
use programs::*;

fn loses_no_job(program: &Program) {
    let ((all, cut), (stock_all, stock_cut)) = beside_stock(|stock| rollouts::roll_out(program, stock));
    announce(&format!("{}: {cut} of {all} jobs cut; stock: {stock_cut} of {stock_all}", program.name));
    assert!(cut == 0 && stock_cut > 0);
}

fn deploy(example: Example) -> String {
    example.set("idle-after", "2s").set("protect-after", "0s").set("endpoint-wait", "0s").deploy(1).remove(0)
}

fn wait_detail(t: &Test, pod: &str, words: &str) {
    t.wait_pod(pod, &format!("has {words:?}"), |pod| {
        pod.annotation(DETAIL).is_some_and(|detail| detail.contains(words))
    });
}

/// Deletes the pod as soon as a job starts, perhaps before any count shows it.
fn finishes_a_job_that_just_began(program: &Program, t: &Test, pod: &str) {
    let (run, _client) = program.start_job(t, pod, "wait");
    t.delete(pod);
    holds_for(secs(8), "the pod stays for its job", || t.exists(pod) && t.is_working(&run.worker));
    t.end_jobs(&run.worker);
    t.wait_gone(pod);
    assert_eq!(t.jobs_cut(), 0);
}

/// Idle though it polls its broker or is probed, busy in a job that uses no CPU, and idle again with its client connected.
fn is_seen_and_drained(program: &Program, prepare: fn(Example) -> Example) {
    let t = Test::shared();
    let pod = deploy(prepare(program.example(&t)));
    wait_detail(&t, &pod, &format!(r#""recognised":"{}""#, program.name));
    let state = || t.agent_view(&pod)["state"].clone();
    eventually("it is idle", || state() == "idle");
    let (run, _client) = program.start_job(&t, &pod, "wait");
    eventually("its job is counted", || {
        let readings = t.agent_view(&pod)["readings"].take();
        let counts = |(source, reading): (&String, &Value)| source != "cpu" && reading["count"].as_f64() > Some(0.0);
        readings.as_object().unwrap().iter().any(counts).then_some(()).ok_or(readings)
    });
    t.wait_state(&pod, "busy");
    let is_worker = matches!(program.feed, Feed::Queue(..));
    holds_for(secs(4), "it stays busy", || state() == "busy" && t.pod(&pod).is_protected() == is_worker);
    t.end_jobs(&run.worker);
    assert!(!t.wait_state(&pod, "idle").is_protected());
    finishes_a_job_that_just_began(program, &t, &pod);
}

fn with<'t>(example: Example<'t>, flags: &str) -> Example<'t> {
    example.command(|command| command.into_iter().chain(flags.split(' ').map(String::from)).collect())
}

#[test]
fn celery_loses_no_job() {
    loses_no_job(&CELERY);
}

#[test]
fn gunicorn_fails_no_request() {
    loses_no_job(&GUNICORN);
}

#[test]
fn celery_behind_a_shell_is_seen_and_drained() {
    is_seen_and_drained(&CELERY, |example| {
        example.command(|command| vec!["sh".into(), "-c".into(), format!("{}; true", command.join(" "))])
    });
}

#[test]
fn celery_with_beat_shows_its_jobs_and_not_a_process_that_one_has_left() {
    let t = Test::shared();
    let pod = deploy(with(CELERY.example(&t).with_setproctitle(), "--concurrency=1 --beat --schedule=/tmp/beat"));
    let jobs = || t.agent_view(&pod)["readings"]["pool"]["count"].as_f64();
    CELERY.start_job(&t, &pod, "helper");
    eventually("that job is over", || !t.is_working(&pod) && jobs() == Some(0.0));
    CELERY.start_job(&t, &pod, "command-3600");
    eventually("the next one is counted", || jobs() == Some(1.0));
    holds_for(secs(4), "it stays counted", || jobs() == Some(1.0));
}

#[test]
fn celery_with_threads_and_the_snippet_is_seen_and_drained() {
    is_seen_and_drained(&CELERY, |example| with(example.with_setproctitle(), "--pool=threads --include=celery_jobs"));
}

#[test]
fn celery_with_threads_alone_says_what_to_add_and_is_drained() {
    let t = Test::shared();
    let pod = deploy(with(CELERY.example(&t), "--pool=threads"));
    wait_detail(&t, &pod, "snippet");
    for command in [&["why", &pod][..], &["doctor"]] {
        let said = t.plugin(&[command, &["-n", &t.namespace]].concat(), "").stdout;
        assert!(String::from_utf8_lossy(&said).contains("snippet"), "{command:?}");
    }
    finishes_a_job_that_just_began(&CELERY, &t, &pod);
}

#[test]
fn celery_is_adopted_in_a_job_that_nothing_shows() {
    let t = Test::shared();
    let old = CELERY.example(&t).stock().deploy(1).remove(0);
    CELERY.start_job(&t, &old, "wait");
    let adopted = t.plugin(&["adopt", "deployment/celery", "-n", &t.namespace], "");
    assert!(String::from_utf8_lossy(&adopted.stderr).contains("recognised celery"), "{adopted:?}");
    holds_for(secs(5), "the job runs on", || t.is_working(&old) && t.pod(&old).is_terminating());
    t.end_jobs(&old);
    t.wait_gone(&old);
    assert_eq!(t.jobs_cut(), 0);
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
fn sidekiq_is_seen_and_drained() {
    is_seen_and_drained(&SIDEKIQ, |example| example);
}

#[test]
fn huey_is_seen_by_its_log_and_drained_by_its_own_signal() {
    is_seen_and_drained(&HUEY, |example| example);
}

#[test]
fn nginx_is_seen_and_drained() {
    is_seen_and_drained(&NGINX, |example| example);
}

#[test]
fn php_fpm_is_seen_and_drained() {
    is_seen_and_drained(&PHP_FPM, |example| example);
}

#[test]
fn puma_is_seen_and_drained() {
    is_seen_and_drained(&PUMA, |example| example);
}

#[test]
fn a_worker_that_only_polls_its_broker_makes_no_call() {
    let t = Test::shared();
    let pod = deploy(RQ.example(&t).set("preset", "none").set("calls", "all").set("cpu", "off"));
    let (run, _) = RQ.start_job(&t, &pod, "wait");
    wait_detail(&t, &pod, "calls: 1");
    t.end_jobs(&run.worker);
    t.wait_state(&pod, "idle");
    holds_for(secs(8), "it stays idle", || t.agent_view(&pod)["state"] == "idle");
}

#[test]
fn a_stream_of_events_ends_though_its_pod_is_deleted() {
    let (managed, stock) = beside_stock(|stock| {
        let t = Test::shared();
        let example = UVICORN.example(&t);
        let pod = if stock { example.stock().deploy(1).remove(0) } else { deploy(example) };
        let mut client = TcpStream::connect((t.pod(&pod).ip().unwrap(), 8000)).unwrap();
        client.write_all(b"GET /events?15 HTTP/1.1\r\nHost: app\r\nConnection: close\r\n\r\n").unwrap();
        client.read_exact(&mut [0]).unwrap();
        t.delete(&pod);
        client.set_read_timeout(Some(secs(60))).unwrap();
        let mut reply = String::new();
        let _ = client.read_to_string(&mut reply);
        t.wait_gone(&pod);
        reply.contains("done")
    });
    assert!(managed && !stock);
}

#[test]
fn a_worker_deleted_while_it_starts_is_stopped_once_it_can_be() {
    let t = Test::shared();
    let example = DRAMATIQ.example(&t).set("preset", "dramatiq");
    DRAMATIQ.enqueue(&t, &["sleep-4"; 400]);
    let slow_start =
        |command: Vec<String>| vec!["sh".into(), "-c".into(), format!("sleep 4; exec {}", command.join(" "))];
    let pod = example.command(slow_start).deploy(1).remove(0);
    // A replacement pod would go on with the queue, and always have a job in hand.
    t.scale("dramatiq", 0);
    t.wait_gone(&pod);
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_server_that_closes_its_port_to_stop_is_released_after_its_last_connection() {
    const SERVER: &str = "import signal, socket, time
listener = socket.create_server(('', 8000))
signal.signal(signal.SIGUSR1, lambda *_: listener.close())
accepted = []
try:
    while True: accepted.append(listener.accept())
except OSError:
    time.sleep(3600)";
    let t = Test::shared();
    let server = GUNICORN.example(&t).command(|_| ["python3", "-c", SERVER].map(String::from).into());
    let pod = deploy(server.set("connections", "8000").set("stop", "signal:USR1").set("drain-timeout", "1h"));
    let address = (t.pod(&pod).ip().unwrap(), 8000);
    let client = TcpStream::connect(address).unwrap();
    t.wait_state(&pod, "busy");
    t.delete(&pod);
    eventually("the port is closed", || TcpStream::connect(address).is_err());
    holds_for(secs(4), "the pod stays for its client", || t.exists(&pod));
    drop(client);
    t.wait_gone(&pod);
}
