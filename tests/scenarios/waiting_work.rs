//! Work that CPU does not show: long waits, open connections, and traffic that comes late.

use std::net::TcpStream;
use std::time::Instant;

use idlefirst_tests::*;

fn connect(t: &Test, pod: &str) -> TcpStream {
    TcpStream::connect((t.pod(pod).ip().unwrap(), WORKER_PORT)).unwrap()
}

#[test]
fn a_job_that_is_a_sleeping_child_finishes() {
    let t = Test::shared();
    let script = "trap 'exit 143' TERM; tell() { wget -qO- \"$LEDGER/$1/$POD_NAME/query\"; }
        sh -c 'sleep 9999; wget -qO- \"$LEDGER/finish/$POD_NAME/query\"' & tell start; wait; sleep inf & wait";
    let worker = |name| t.worker(name).set("process", "^sh -c sleep 9999").shell(script, &[]).pod();
    let (pod, stock) = (worker("query"), t.worker("stock").stock().shell(script, &[]).pod());
    for pod in [&pod, &stock] {
        eventually("the job starts", || t.is_working(pod));
        t.delete(pod);
    }
    t.wait_gone(&stock);
    t.wait_event(&pod, "Waiting for the work to end (process: 1)");
    let answer = "for p in /proc/[0-9]*; do [ \"$(tr -d '\\0' <$p/cmdline)\" != sleep9999 ] || kill ${p#/proc/}; done";
    // The pod may be gone before the command has returned.
    t.command("kubectl").args(["-n", &t.namespace, "exec", &pod, "--", "/shell/sh", "-c", answer]).output().unwrap();
    t.wait_gone(&pod);
    assert_eq!(t.workers_cut(), [stock]);
}

#[test]
fn a_rollout_neither_waits_for_long_jobs_nor_cuts_them_before_the_drain_timeout() {
    let t = Test::shared();
    let [patient, hasty] = [("patient", "24h"), ("hasty", "5s")].map(|(name, timeout)| {
        let old = t.worker(name).gauge().set("drain-timeout", timeout).deployment(1).remove(0);
        t.start_job(&old, Job::sleep());
        t.start_job(&t.rollout_restart(name)[0], Job::sleep());
        old
    });
    t.wait_gone(&hasty);
    assert!(t.wait_event(&hasty, "DrainTimedOut").contains("gauge: 1"));
    assert!(t.is_working(&patient));
    t.end_jobs(&patient);
    t.wait_gone(&patient);
    assert_eq!(t.workers_cut(), [hasty]);
}

#[test]
fn a_silent_connection_holds_a_service_until_the_timeout_and_the_event_says_so() {
    let t = Test::shared();
    let service = t.worker("web").mode("service").set("connections", &WORKER_PORT.to_string());
    let pod = service.set("drain-timeout", "10s").pod();
    let _silent = connect(&t, &pod);
    t.wait_state(&pod, "busy");
    let deleted = Instant::now();
    t.delete(&pod);
    t.wait_gone(&pod);
    assert!(deleted.elapsed() >= secs(10));
    assert!(t.wait_event(&pod, "DrainTimedOut").contains("connections: 1"));
}

#[test]
fn calls_from_a_slow_load_balancer_are_answered_through_the_endpoint_wait() {
    let t = Test::shared();
    let pod = t.worker("web").mode("service").set("endpoint-wait", "40s").pod();
    let stock = t.worker("stock").stock().pod();
    let deleted = Instant::now();
    let [web, stock] = [&pod, &stock].map(|pod| {
        let address = (t.pod(pod).ip().unwrap(), WORKER_PORT).into();
        t.delete(pod);
        address
    });
    // By the time a pod is gone its address may be another's, so the control is called only until it first fails.
    let answers = |address| {
        let call = async { tokio::time::timeout(secs(20), request(address, "GET", "/healthz", "")).await };
        matches!(t.block_on(call), Ok(Ok(reply)) if reply.status == 200)
    };
    let control = t.spawn(async move {
        while request(stock, "GET", "/healthz", "").await.is_ok() {
            tokio::time::sleep(millis(100)).await;
        }
    });
    holds_for(secs(35).saturating_sub(deleted.elapsed()), "calls are answered", || answers(web));
    eventually("a call to the stock pod fails", || control.is_finished());
    t.wait_gone(&pod);
}

#[test]
fn an_image_with_no_shell_drains_where_a_shell_hook_fails() {
    let t = Test::shared();
    let shell_hook = json!({"lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", "sleep 600"]}}}});
    let pod = t.worker("distroless").gauge().pod();
    let stock = t.worker("stock").stock().container(shell_hook).pod();
    for pod in [&pod, &stock] {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
    }
    t.wait_event(&stock, "FailedPreStopHook");
    t.wait_gone(&stock);
    t.wait_draining(&pod);
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert!(!t.events(&pod).iter().any(|event| event.starts_with("FailedPreStopHook")));
    assert_eq!(t.workers_cut(), [stock]);
}

#[test]
fn a_server_on_both_ip_versions_is_counted_right() {
    let t = Test::shared();
    // The cluster is IPv4, so the IPv6 client is inside the pod.
    let script = format!("while sleep 1; do nc ::1 {WORKER_PORT} -e sleep inf; done & exec /worker");
    let pod = t.worker("dual").gauge().set("connections", &WORKER_PORT.to_string()).shell(&script, &[]).pod();
    let counts_are = |gauge: f64, connections: f64| {
        eventually("the counts are right", || {
            let readings = t.agent_view(&pod)["readings"].take();
            let right = readings["gauge"]["count"] == gauge && readings["connections"]["count"] == connections;
            right.then_some(()).ok_or(readings)
        })
    };
    counts_are(0.0, 1.0);
    let over_ipv4 = [connect(&t, &pod), connect(&t, &pod)];
    t.start_job(&pod, Job::sleep());
    counts_are(1.0, 3.0);
    drop(over_ipv4);
    t.end_jobs(&pod);
    counts_are(0.0, 1.0);
    assert_eq!(t.jobs_cut(), 0);
}
