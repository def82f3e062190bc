//! Stopping a worker's intake. The test worker cuts its jobs on a second TERM, as RQ and Dramatiq do.

use idlefirst_tests::*;

pub fn signals(t: &Test, pod: &str) -> Vec<String> {
    t.notes(pod).iter().filter_map(|note| note.strip_prefix("signal ").map(String::from)).collect()
}

#[test]
fn a_worker_behind_a_shell_gets_one_signal_and_finishes() {
    let t = Test::shared();
    let worker = |name| t.worker(name).set("stop", "signal:TERM").shell("/worker --on-term=finish; true", &[]);
    let (pod, stock) = (worker("wrapped").pod(), worker("stock").stock().pod());
    for pod in [&pod, &stock] {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
    }
    t.wait_note(&pod, "signal TERM");
    t.wait_gone(&stock);
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!((signals(&t, &pod), signals(&t, &stock)), (vec!["TERM".into()], vec![]));
    assert_eq!(t.workers_cut(), [stock]);
}

#[test]
fn a_worker_on_an_endless_queue_goes_quiet_finishes_and_leaves() {
    let t = Test::shared();
    t.endless_queue(Some(Job::sleep()));
    let old = t.worker("quiet").gauge().set("stop", "signal:TSTP").deployment(1).remove(0);
    let stock = t.worker("stock").stock().deployment(1).remove(0);
    eventually("both work", || t.is_working(&old) && t.is_working(&stock));
    t.rollout_restart("quiet");
    t.rollout_restart("stock");
    t.wait_note(&old, "signal TSTP");
    t.wait_gone(&stock);
    t.end_jobs(&old);
    t.wait_gone(&old);
    assert_eq!((t.runs(&old).len(), signals(&t, &old)), (1, vec!["TSTP".into(), "TERM".into()]));
    assert_eq!(t.workers_cut(), [stock]);
}

#[test]
fn a_stop_file_leaves_the_worker_able_to_hear_a_cancellation() {
    let t = Test::shared();
    let worker =
        |name| t.worker(name).gauge().set("stop", "file:/tmp/stop").arg("--stop-file=/tmp/stop").scratch("/tmp");
    let (pod, stock) = (worker("listening").pod(), worker("stock").stock().pod());
    for pod in [&pod, &stock] {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
    }
    t.wait_gone(&stock);
    eventually("the file is made", || t.logs(&pod, "worker").contains("stopped the intake with a stop file"));
    t.push_job(&pod, Job::sleep());
    holds_for(secs(5), "no signal comes", || t.is_working(&pod) && signals(&t, &pod).is_empty());
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.runs(&pod).len(), 1);
    assert_eq!(t.workers_cut(), [stock]);
}

#[test]
fn an_http_stop_carries_a_secret_that_shows_nowhere_else() {
    const SECRET: &str = "correct-horse-battery";
    let t = Test::shared();
    t.apply_object(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"key": SECRET}}),
    );
    let worker = |name, port: u16| {
        let worker = t.worker(name).gauge().set("stop", &format!("http:PUT :{port}/drain"));
        let worker = worker.set("stop-headers", "X-Key: $(KEY)").set("stop-body", r#"{"mode":"quiet"}"#);
        let mut env = worker.template()["spec"]["containers"][0]["env"].take();
        let key = json!({"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "key", "key": "key"}}});
        env.as_array_mut().unwrap().push(key);
        worker.container(json!({ "env": env })).pod()
    };
    // A stop that fails says more, and so has more chances to tell.
    let pods = [worker("stopped", WORKER_PORT), worker("refused", WORKER_PORT + 1)];
    for pod in &pods {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
    }
    t.wait_note(&pods[0], r#"PUT /drain {"mode":"quiet"}"#);
    t.wait_note(&pods[0], &format!("header x-key: {SECRET}"));
    t.wait_event(&pods[1], "StopFailed");
    t.push_job(&pods[0], Job::sleep());
    for pod in &pods {
        let object = t.pod(pod);
        let agent = t.agent(object.node()).name_any();
        let agent_log = t.call_api("GET", &format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/pods/{agent}/log"), "");
        // The test worker prints the headers that it gets.
        let hook_log: String = t.logs(pod, "worker").lines().filter(|line| line.starts_with("drain-hook: ")).collect();
        let metrics = t.agent_get(object.node(), "/metrics").body;
        let shown = [hook_log, agent_log.unwrap().body, t.events(pod).concat(), t.agent_view(pod).to_string(), metrics];
        for text in shown.into_iter().chain([json!(object).to_string()]) {
            assert!(!text.is_empty() && !text.contains(SECRET), "{text}");
        }
        t.end_jobs(pod);
        t.wait_gone(pod);
    }
    assert_eq!((t.runs(&pods[0]).len(), t.jobs_cut()), (1, 0));
}

#[test]
fn a_stop_reaches_every_worker_and_passes_over_a_supervisor() {
    let t = Test::shared();
    let two = "/worker --on-term=finish --name=a & /worker --on-term=finish --name=b --port=8090 & wait";
    let supervised = "exec -a supervisord /worker supervise -- --on-term=finish";
    let shape = |name, script| t.worker(name).set("stop", "signal:TERM").shell(script, &[]);
    let pods = [
        shape("two", two).create_pod(),
        shape("supervised", supervised).create_pod(),
        shape("stock", supervised).stock().create_pod(),
    ];
    ["two.a", "two.b", "supervised", "stock"].iter().for_each(|worker| drop(t.start_job(worker, Job::sleep())));
    pods.iter().for_each(|pod| t.delete(pod));
    t.wait_note("two.a", "signal TERM");
    t.end_jobs("two.a");
    t.wait_gone("stock");
    holds_for(secs(8), "the other jobs run on", || t.is_working("two.b") && t.is_working("supervised"));
    ["two.b", "supervised"].iter().for_each(|worker| t.end_jobs(worker));
    pods.iter().for_each(|pod| t.wait_gone(pod));
    assert_eq!((signals(&t, "two.b"), t.workers_cut()), (vec!["TERM".into()], vec!["stock".into()]));
}

#[test]
fn a_stopped_worker_that_has_no_work_and_does_not_leave_is_released() {
    let t = Test::shared();
    let pod = t.worker("lingers").gauge().set("stop", "signal:TERM").arg("--on-term=ignore").pod();
    t.delete(&pod);
    t.wait_gone(&pod);
    assert_eq!((signals(&t, &pod).len(), t.jobs_cut()), (2, 0));
}
