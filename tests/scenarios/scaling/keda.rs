//! The jobs in flight that the controller serves, and KEDA itself on them.

use super::*;

const EXAMPLE: &str = "keda-redis.yaml";

/// The example's own path and field, for another workload.
fn live_jobs(t: &Test, workload: &str) -> (Value, Value) {
    let trigger = serde_saphyr::from_str::<Value>(&example(EXAMPLE)).unwrap()["spec"]["triggers"][1]["metadata"].take();
    let (_, path) = trigger["url"].as_str().unwrap().split_once(":9479").unwrap();
    let reply = t.controller_get(&path.replace("/jobs/rq", &format!("/{}/{workload}", t.namespace)));
    assert_eq!(reply.status, 200, "{reply:?}");
    (reply.json()[trigger["valueLocation"].as_str().unwrap()].clone(), reply.json())
}

#[test]
fn the_controller_counts_a_workloads_jobs_live_and_draining_apart() {
    let t = Test::shared();
    let wait_for = |workload: &str, live: f64, draining: f64, pods: usize| {
        eventually(&format!("{workload} has {live} live and {draining} draining jobs in {pods} pods"), || {
            let (read, all) = live_jobs(&t, workload);
            (read == live && all["draining"] == draining && all["pods"] == pods).then_some(()).ok_or(all)
        });
    };
    wait_for("worker", 0.0, 0.0, 0);
    let pods = t.worker("worker").gauge().arg("--slots=2").deployment(2);
    let namesake = t.worker("worker-mail").gauge().deployment(1).remove(0);
    let unknown = t.worker("unknown").set("gauge", ":1/metrics#none").pod();
    wait_for("worker", 0.0, 0.0, 2);
    [&pods[0], &pods[0], &pods[1], &namesake].iter().for_each(|pod| drop(t.start_job(pod, Job::sleep())));
    wait_for("worker", 3.0, 0.0, 2);
    wait_for("Worker-Mail", 1.0, 0.0, 1);
    t.wait_state(&unknown, "unknown");
    wait_for("unknown", 1.0, 0.0, 1);
    t.scale("worker", 0);
    wait_for("worker", 0.0, 3.0, 2);
    pods.iter().for_each(|pod| t.end_jobs(pod));
    wait_for("worker", 0.0, 0.0, 0);

    let refused = t.controller_get(&format!("/v1/in-flight/{}/deploy%2Fworker", t.namespace));
    assert!(refused.status == 400 && refused.body.contains("is not a name"), "{refused:?}");
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
#[ignore = "needs KEDA: make test-autoscalers"]
fn keda_scales_a_redis_lists_workers_from_zero_and_back_and_takes_none_that_works() {
    let setup = Setup::private(1).value("controller.replicas=1").weight(5);
    let t = setup.controller_flags(autoscaler::KEDA_CONTROLLER_FLAGS).start();
    let _keda = t.start_keda();
    let redis = t.real_pod("redis", &["redis-server", "--protected-mode", "no", "--save", ""], Some(6379));
    t.example("rq").host("redis", &redis).deploy(0);

    // The cluster has no DNS. With no delays, a wrong count would take a pod within seconds.
    let address = |pod: &Pod, port| std::net::SocketAddr::new(pod.ip().unwrap(), port).to_string();
    let text = example(EXAMPLE)
        .replace("redis.jobs.svc:6379", &address(&t.pod(&redis), 6379))
        .replace("idlefirst-controller.idlefirst.svc:9479", &address(&t.controllers()[0], 9479))
        .replace("/jobs/", &format!("/{}/", t.namespace));
    let mut scaled: Value = serde_saphyr::from_str(&text).unwrap();
    let at_once = json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}});
    let quick =
        json!({"pollingInterval": 2, "cooldownPeriod": 0, "advanced": {"horizontalPodAutoscalerConfig": at_once}});
    json_patch::merge(&mut scaled, &json!({"metadata": {"namespace": t.namespace}, "spec": quick}));
    t.apply_object(scaled);

    let history = t.history();
    t.exec(&redis, &["python3", "rq_jobs.py", "sleep-90", "sleep-120", "sleep-150"]);
    eventually("three jobs run at once", || t.records().runs.iter().filter(|run| run.is_running()).count() == 3);
    eventually("the workload is back at zero", || t.pods("app=rq").is_empty());
    assert_eq!(t.jobs_cut(), 0);
    for run in t.records().runs {
        let deleted = history.when(run.pod(), run.started, |change| change.pod.is_terminating());
        assert!(run.finished <= Some(deleted), "{} was scaled away under its job", run.pod());
    }
}
