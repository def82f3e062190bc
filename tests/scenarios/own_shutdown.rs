//! A labelled pod's own shutdown runs whole and once, and is never worse than its stock twin's.

use idlefirst_tests::*;

use crate::hangs::twins;
use crate::stop_actions::signals;

fn short_jobs(seconds: u64) -> [Job; 60] {
    [Job::sleep().lasting(secs(seconds)); 60]
}

#[test]
fn a_worker_under_su_gets_the_signal_and_su_does_not() {
    let t = Test::shared();
    let script = "(exec -a su /worker supervise --once --title='celery worker' -- --on-term=finish); true";
    let [pod, stock] = twins("su", |name| t.worker(name).shell(script, &[]));
    for pod in [&pod, &stock] {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
    }
    t.wait_note(&pod, "signal TERM");
    holds_for(secs(6), "the job outlasts the time that su would give it", || t.is_working(&pod));
    t.end_jobs(&pod);
    [&pod, &stock].into_iter().for_each(|pod| t.wait_gone(pod));
    assert_eq!(t.workers_cut(), [stock]);
}

#[test]
fn a_pre_stop_that_sends_the_workers_graceful_signal_is_not_put_off() {
    let t = Test::shared();
    let pods = twins("graceful", |name| {
        let worker = t.worker(name).gauge().grace(30).shell("exec /worker --finish-on-int", &[]);
        worker.pre_stop(&["/shell/sh", "-c", "kill -INT 1; sleep 20"])
    });
    for pod in &pods {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
        t.wait_note(pod, "signal INT");
        t.set_queue(pod, short_jobs(1));
        t.end_jobs(pod);
        t.wait_gone(pod);
        assert_eq!(t.runs(pod).len(), 1);
    }
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_stop_waits_for_the_app_to_have_started() {
    let t = Test::shared();
    let probe =
        json!({"startupProbe": {"tcpSocket": {"port": WORKER_PORT}, "periodSeconds": 1, "failureThreshold": 120}});
    let booting = t.worker("booting").gauge().set("stop", "signal:TERM").grace(30).arg("--on-term=finish");
    let pod = booting.arg("--boot-ms=12000").container(probe).create_pod();
    t.set_queue(&pod, short_jobs(20));
    t.wait_note(&pod, "booting");
    t.delete(&pod);
    t.wait_gone(&pod);
    assert!(t.runs(&pod).len() <= 1);
    assert_eq!((signals(&t, &pod), t.jobs_cut()), (vec!["TERM".into()], 0));
}

#[test]
fn a_stop_that_has_no_effect_is_named() {
    let t = Test::shared();
    let pod = t.worker("deaf").gauge().set("stop", "signal:USR1").set("idle-after", "5s").arg("--pause-ms=1000").pod();
    t.set_queue(&pod, short_jobs(1));
    t.wait_state(&pod, "busy");
    t.delete(&pod);
    t.wait_event(&pod, "IntakeNotStopped: New jobs go on beginning");
    t.set_queue(&pod, []);
    t.wait_gone(&pod);
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_worker_whose_jobs_always_overlap_gets_its_term_at_the_least_work() {
    let t = Test::shared();
    let pod = t.worker("overlapping").gauge().arg("--on-term=finish").arg("--slots=2").arg("--pause-ms=600").pod();
    // One job ends while the other is half done, so the count is never zero.
    let first = Job::sleep().lasting(std::time::Duration::from_millis(700));
    t.set_queue(&pod, [first].into_iter().chain([Job::sleep().lasting(secs(2)); 400]));
    t.wait_state(&pod, "busy");
    t.delete(&pod);
    t.wait_gone(&pod);
    assert!(t.runs(&pod).len() < 60, "it has not worked off its queue");
    assert_eq!((signals(&t, &pod), t.jobs_cut()), (vec!["TERM".into()], 0));
}

#[test]
fn a_debug_container_keeps_only_the_pods_own_grace() {
    let t = Test::shared();
    let pods = twins("debugged", |name| t.worker(name).gauge());
    for pod in &pods {
        t.wait_ready(pod);
        t.debug(pod);
        t.delete(pod);
    }
    pods.iter().for_each(|pod| t.wait_gone(pod));
}

#[test]
fn an_init_container_keeps_its_pod_for_as_long_as_it_has_a_hold() {
    let t = Test::shared();
    let pods = twins("migrating", |name| {
        let worker = t.worker(name).set("holds", "true");
        let mut init = worker.template()["spec"]["containers"][0].take();
        let holds = if name.ends_with("stock") { "--slots=1" } else { "--holds" };
        json_patch::merge(&mut init, &json!({"name": "migrate", "args": ["--on-term=finish", "--port=8070", holds]}));
        worker.init(init)
    });
    for pod in &pods {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
    }
    let [pod, stock] = pods;
    t.wait_gone(&stock);
    // The agent believes a report for 15 seconds, so this shows that the sidecar goes on reporting after its TERM.
    holds_for(secs(25), "the job outlasts the pod's own grace", || t.is_working(&pod));
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.workers_cut(), [stock]);
}

#[test]
fn a_container_that_is_slow_to_shut_down_gets_one_term() {
    let t = Test::shared();
    let worker = t.worker("slow").gauge().set("stop", "signal:TERM").arg("--on-term=finish").grace(30);
    let mut template = worker.clone().beside("envoy").template();
    template["spec"]["containers"][1]["args"]
        .as_array_mut()
        .unwrap()
        .extend(["--on-term=finish", "--clean-up-ms=9000"].map(Value::from));
    let pod = worker.patch(template).sidecar("mesh", &[], json!({})).pod();
    t.wait_note("slow.envoy", "up");
    t.delete(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.notes("slow.envoy"), ["up", "signal TERM", "cleaned up"]);
}

#[test]
fn a_release_from_anything_but_the_pods_own_hook_is_refused() {
    let t = Test::shared();
    let port = json!({"command": ["/worker", "--port=8871", "--on-term=ignore"]});
    let pod = t.worker("host").on_node("node1").patch(json!({"spec": {"hostNetwork": true}})).container(port).pod();
    t.wait_state(&pod, "idle");
    let object = t.pod(&pod);
    for token in [Value::Null, json!(42)] {
        let body = json!({"uid": object.uid(), "container": "worker", "outcome": "idle", "token": token});
        let url = format!(
            "http://{}/v1/pods/{}/host/release",
            std::net::SocketAddr::new(object.ip().unwrap(), 9477),
            t.namespace
        );
        let curl = format!(
            "curl -gs --noproxy '*' -o /dev/null -w '%{{http_code}}' -H content-type:application/json -d '{body}' '{url}'"
        );
        assert_eq!(t.on_node("node1", &curl), "403");
    }
    holds_for(secs(7), "nothing is killed", || t.pod(&pod).restarts() == 0);
}

#[test]
fn a_soft_eviction_sends_term_at_once_so_that_the_job_fits_in_its_grace() {
    let t = Setup::own_node().start();
    let pods = twins("evicted", |name| t.worker(name).gauge().arg("--on-term=finish").grace(60));
    for pod in &pods {
        t.set_queue(pod, short_jobs(12));
        eventually("it works", || t.is_working(pod));
    }
    t.while_short_of_memory(t.node(), || {
        for pod in &pods {
            t.wait_event(pod, "Evicted");
            t.wait_pod(pod, "has ended", |pod| json!(pod.status)["phase"] != "Running");
        }
    });
    assert_eq!(t.jobs_cut(), 0);
}
