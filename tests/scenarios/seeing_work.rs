//! What the node's reader and the observer read, and work that a simple look at CPU or at addresses gets wrong.

use std::io::{Read, Write};
use std::net::TcpStream;

use idlefirst_tests::*;

fn wait_reading(t: &Test, pod: &str, source: &str, words: &str) {
    eventually(&format!("{source} of {pod} has {words:?}"), || {
        let reading = t.agent_view(pod)["readings"][source].to_string();
        reading.contains(words).then_some(()).ok_or(reading)
    });
}

pub fn is_seen_and_drained(t: &Test, pod: &str) {
    t.wait_state(pod, "idle");
    t.start_job(pod, Job::sleep());
    assert!(t.wait_state(pod, "busy").is_protected());
    t.delete(pod);
    holds_for(secs(6), "the job runs on", || t.is_working(pod));
    t.end_jobs(pod);
    t.wait_gone(pod);
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_request_is_work_and_a_kept_connection_is_none_in_a_restricted_pod() {
    let t = Test::shared();
    t.restrict_namespace();
    let server = t.worker("web").mode("service").set("requests", &WORKER_PORT.to_string());
    let pod = server.set("endpoint-wait", "0s").set("drain-timeout", "1h").restricted().pod();
    let ask = |millis: u32| {
        let mut client = TcpStream::connect((t.pod(&pod).ip().unwrap(), WORKER_PORT)).unwrap();
        client.write_all(format!("GET /sleep/{millis} HTTP/1.1\r\nHost: web\r\n\r\n").as_bytes()).unwrap();
        client
    };
    let mut kept = ask(50);
    assert!(kept.read(&mut [0; 1000]).unwrap() > 0);
    t.wait_state(&pod, "idle");
    let slow = ask(3_600_000);
    t.wait_state(&pod, "busy");
    t.delete(&pod);
    holds_for(secs(6), "the pod stays for its request", || t.exists(&pod));
    drop(slow);
    t.wait_gone(&pod);
}

#[test]
fn states_behind_a_token_are_counted_and_the_token_is_shown_nowhere() {
    let t = Test::shared();
    t.apply_object(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"t": "hunter2"}}),
    );
    let worker = t.worker("lab").set("gauge", &format!(":{WORKER_PORT}/kernels#/*/execution_state=busy"));
    let mut environment = worker.template()["spec"]["containers"][0]["env"].take();
    environment
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "t"}}}));
    let worker = worker.container(json!({"env": environment}));
    let pod = worker.clone().set("gauge-headers", "Authorization: token $(TOKEN)").pod();
    t.wait_state(&pod, "idle");
    let shown = [json!(t.pod(&pod)).to_string(), t.agent_view(&pod).to_string(), t.logs(&pod, "worker")];
    is_seen_and_drained(&t, &pod);
    assert!(!shown.into_iter().chain(t.events(&pod)).any(|text| text.contains("hunter2")));
}

#[test]
fn a_gauge_that_a_mesh_refuses_is_read_from_inside() {
    let t = Test::shared();
    for (proxy, status) in [("istio-proxy", 403), ("linkerd-proxy", 502)] {
        let gauge = format!(":{WORKER_PORT}/meshed/{status}#jobs_running");
        let pod = t.worker(&format!("behind-{status}")).set("gauge", &gauge).beside(proxy).pod();
        is_seen_and_drained(&t, &pod);
    }
}

#[test]
fn a_command_gives_the_count_and_a_bad_one_fails_its_own_source_alone() {
    let t = Test::shared();
    let worker = |name, command| t.worker(name).set("exec", command).set("exec-every", "1s").shell("exec /worker", &[]);
    let count = format!("sh -c 'wget -qO- 127.0.0.1:{WORKER_PORT}/metrics | grep -c \"^jobs_running [1-9]\"'");
    let (good, bad) = (worker("good", &count).pod(), worker("bad", "yes").gauge().pod());
    t.wait_event(&bad, "exec: the command prints over");
    t.start_job(&bad, Job::sleep());
    t.wait_state(&bad, "busy");
    t.end_jobs(&bad);
    is_seen_and_drained(&t, &good);
}

#[test]
fn a_dead_observer_makes_its_pod_unknown_and_leaves_the_app_alone() {
    let t = Test::shared();
    let pod = t.worker("counted").set("exec", "/shell/sh -c 'echo 0'").shell("exec /worker", &[]).pod();
    t.wait_state(&pod, "idle");
    t.exec(&pod, &["/shell/sh", "-c", "killall drain-hook"]);
    assert_eq!(t.wait_state(&pod, "unknown").restarts(), 0);
    t.wait_event(&pod, "the observer has stopped");
}

#[test]
fn a_job_that_is_throttled_below_the_threshold_is_busy() {
    let t = Test::shared();
    let pod = t.worker("slow").container(json!({"resources": {"limits": {"cpu": "40m"}}})).pod();
    t.wait_state(&pod, "idle");
    t.start_job(&pod, Job::spin(1));
    t.wait_state(&pod, "busy");
    t.delete(&pod);
    holds_for(secs(10), "the job runs on", || t.is_working(&pod));
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_pod_that_has_never_been_idle_is_given_its_threshold() {
    let t = Test::shared();
    let worker = t.worker("warm").set("cpu", "10m").set("idle-after", "3s");
    t.push_job("warm", Job::light());
    let pod = worker.pod();
    let event = t.wait_event(&pod, "NeverIdle");
    wait_reading(&t, &pod, "cpu", "count");
    t.wait_pod(&pod, "has it published", |pod| {
        pod.annotation(DETAIL).is_some_and(|detail| detail.contains("suggestedCpu"))
    });
    let threshold = event.trim_end_matches('.').rsplit(' ').next().unwrap();
    for command in [&["why", &pod][..], &["doctor"]] {
        let said = t.plugin(&[command, &["-n", &t.namespace]].concat(), "").stdout;
        assert!(String::from_utf8_lossy(&said).contains(&format!("idlefirst.io/cpu to {threshold}")), "{command:?}");
    }
}

#[test]
fn a_costly_pattern_fails_its_own_source() {
    let t = Test::shared();
    let script = "long=$(head -c 4000 /dev/zero | tr '\\0' x); for n in $(seq 50); do sh -c 'sleep inf; :' $long$n & done; exec /worker";
    let pod = t.worker("costly").set("process", ".{0,500}run-job").shell(script, &[]).pod();
    wait_reading(&t, &pod, "process", "takes too long");
}

#[test]
fn a_client_with_the_nodes_address_is_work_and_probes_are_not() {
    let t = Test::shared();
    let probe =
        json!({"httpGet": {"port": WORKER_PORT, "path": "/sleep/500"}, "periodSeconds": 1, "timeoutSeconds": 30});
    for source in ["connections", "requests"] {
        let server = t.worker(source).mode("service").set(source, &WORKER_PORT.to_string()).set("idle-after", "3s");
        let pod = server.container(json!({"readinessProbe": probe})).pod();
        let (node, address) = (t.pod(&pod).node().to_owned(), t.pod(&pod).ip().unwrap());
        t.wait_state(&pod, "idle");
        // As Cilium's proxy does, for a pod under an L7 policy.
        let request = format!(
            "exec 3<>/dev/tcp/{address}/{WORKER_PORT}; printf 'GET /sleep/8000 HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
        );
        let history = t.history();
        t.on_node(&node, &format!("bash -c \"{request}\""));
        history.when(&pod, std::time::UNIX_EPOCH, |change| change.pod.state() == Some("busy"));
        t.wait_state(&pod, "idle");
    }
}

#[test]
fn probes_that_a_mesh_carries_are_not_work() {
    let t = Test::shared();
    let server = |name| t.worker(name).mode("service").set("connections", &WORKER_PORT.to_string());
    // Linkerd's proxy keeps each probe's connection for 3 s.
    let carry = format!("while true; do nc 127.0.0.1 {WORKER_PORT} -e sleep 3; sleep 1; done & exec /worker");
    let pods = [server("linkerd").beside("linkerd-proxy").shell(&carry, &[]).pod(), server("ambient").pod()];
    pods.iter().for_each(|pod| drop(t.wait_state(pod, "idle")));
    let ambient = t.pod("ambient");
    let probe =
        format!("curl -sf --noproxy '*' --interface 169.254.7.127 {}:{WORKER_PORT}/sleep/700", ambient.ip().unwrap());
    t.on_node(ambient.node(), "ip address replace 169.254.7.127/32 dev lo");
    let is_idle = |pod: &String| t.agent_view(pod)["state"] == "idle";
    // On a starved machine one probe may outlast what any probe should, so it is enough that a run of them goes unnoticed.
    eventually("four probes in a row leave both idle", || {
        (0..4).all(|_| t.on_node(ambient.node(), &probe).is_empty() && pods.iter().all(is_idle))
    });
}

#[test]
fn a_log_line_that_a_meshs_proxy_has_accepted_is_no_request() {
    let t = Test::shared();
    let script = "sleep inf | nc -l -p 15001 & sleep 1; { echo a line of the log; sleep inf; } | nc 127.0.0.1 15001 & exec /worker";
    let server = |name| t.worker(name).mode("service").set("requests", "all").shell(script, &[]);
    let (meshed, plain) = (server("meshed").beside("istio-proxy").pod(), server("plain").pod());
    t.wait_state(&plain, "busy");
    t.wait_state(&meshed, "idle");
    holds_for(secs(8), "it stays idle", || t.agent_view(&meshed)["state"] == "idle");
}

#[test]
fn a_flood_of_log_or_of_sockets_fails_its_own_source_with_an_event() {
    let t = Setup::shared().weight(10).start();
    let server =
        t.example("gunicorn").command(|_| ["gunicorn", "--bind=:8000", "sockets:app"].map(String::from).into());
    let crowded = server.deploy(1).remove(0);
    t.wait_event(&crowded, "the pod's sockets cannot be listed: there are over");

    let loud = t.worker("loud").logs().shell("yes a private line of the log & exec /worker", &[]).pod();
    let event = t.wait_event(&loud, "WorkUnknown");
    assert!(event.contains("logs: "), "{event}");
    is_seen_and_drained(&t, &t.worker("neighbour").logs().pod());
    assert!(!t.events(&loud).into_iter().chain([t.agent_view(&loud).to_string()]).any(|text| text.contains("private")));
}
