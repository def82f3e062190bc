//! Each pod that ends gets one result, and the ledger agrees with it.

use idlefirst_tests::*;

#[test]
fn a_result_says_what_became_of_the_work() {
    let t = Setup::shared().weight(2).start();
    let worker = |name| t.worker(name).gauge().on_node("node1");
    let kill = ["/shell/kill", "1"];
    let pods = [
        ("clean", worker("waited-for").create_pod()),
        ("cut", worker("pre-stop").set("pre-stop", "before").shell("exec /worker", &[]).pre_stop(&kill).create_pod()),
        ("cut", worker("unhooked").unhooked_pod()),
        ("unverified", worker("cancels").set("stop", "signal:TERM").arg("--on-term=cancel").create_pod()),
        ("unverified", t.worker("uncounted").on_node("node1").create_pod()),
        ("unverified", t.worker("unknown").set("gauge", ":9/none#jobs").on_node("node1").create_pod()),
    ];
    for (_, pod) in &pods {
        t.start_job(pod, Job::sleep());
        t.wait_state(
            pod,
            match pod.as_str() {
                "unknown" => "unknown",
                "uncounted" => "idle",
                _ => "busy",
            },
        );
        t.delete(pod);
    }
    t.wait_event("waited-for", "Draining");
    t.end_jobs("waited-for");
    for (result, pod) in &pods {
        t.wait_gone(pod);
        let reasons = [("clean", "Drained"), ("cut", "WorkCut"), ("unverified", "DrainUnverified")];
        t.wait_event(pod, &format!("{}:", reasons.iter().find(|(own, _)| own == result).unwrap().1));
        let has = |reason| t.events(pod).iter().any(|event| event.starts_with(&format!("{reason}:")));
        assert!(reasons.iter().all(|(own, reason)| has(reason) == (own == result)), "{pod}: {:?}", t.events(pod));
        assert_eq!(t.result("node1", pod), *result, "{pod}");
    }
    t.wait_event("pre-stop", "Set idlefirst.io/pre-stop to after");
    assert_eq!(t.workers_cut(), ["pre-stop", "unhooked", "cancels", "uncounted", "unknown"]);
}

#[test]
fn a_second_container_that_leaves_right_after_the_last_job_has_cut_nothing() {
    let t = Test::shared();
    let script = "exec -a 'celery worker' /worker --on-term=finish --clean-up-ms=2000";
    let pod = t.worker("with-shipper").gauge().on_node("node1").shell(script, &[]).beside("shipper").pod();
    t.start_job(&pod, Job::sleep());
    t.wait_state(&pod, "busy");
    t.delete(&pod);
    t.wait_note(&pod, "signal TERM");
    holds_for(secs(3), "the shipper waits for the job", || t.notes(&format!("{pod}.shipper")) == ["up"]);
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!((t.result("node1", &pod), t.jobs_cut()), ("clean", 0));
}

#[test]
fn an_idle_connection_is_not_a_cut_job() {
    let t = Test::shared();
    let service = t.worker("api").mode("service").set("endpoint-wait", "0s").set("drain-timeout", "3s");
    let pod = service.set("connections", &WORKER_PORT.to_string()).on_node("node1").pod();
    let _client = std::net::TcpStream::connect((t.pod(&pod).ip().unwrap(), WORKER_PORT)).unwrap();
    t.wait_state(&pod, "busy");
    t.delete(&pod);
    t.wait_event(&pod, "DrainUnverified");
    assert_eq!((t.result("node1", &pod), t.jobs_cut()), ("unverified", 0));
}
