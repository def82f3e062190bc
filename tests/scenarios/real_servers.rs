//! nginx, php-fpm, gunicorn and Puma, as `deploy/examples` runs them, behind a Service.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use idlefirst_tests::*;
use k8s_openapi::api::core::v1::Service;

/// Slow requests take 5 s, and so outlast the pod's own grace.
const GRACE_SECONDS: u32 = 1;

fn example<'t>(t: &'t Test, preset: &str) -> Example<'t> {
    let example = t.example(preset).grace(GRACE_SECONDS);
    if preset != "nginx" {
        return example;
    }
    example.host("app", &t.real_pod("app", &["gunicorn", "--bind=:8000", "--threads=32", "web:app"], Some(8000)))
}

fn wait_for_slow_requests(t: &Test, more: usize) {
    let answered =
        || t.records().runs.iter().filter(|run| run.id.starts_with("slow") && run.finished.is_some()).count();
    let earlier = answered();
    eventually("slow requests are answered", || answered() >= earlier + more);
}

/// Rolls out under steady load. Returns requests sent and failed.
fn roll_out(preset: &str, stock: bool) -> (usize, usize) {
    let (replicas, rollouts) = count((1, 1), (2, 5));
    let t = Setup::shared().weight(2).start();
    let mut server = example(&t, preset);
    if preset == "nginx" {
        // QUIT closes its port, and on a starved machine kube-proxy can take longer than the default to let go.
        server = server.set("endpoint-wait", count("20s", "5s"));
    }
    if stock { server.stock() } else { server }.deploy(replicas);
    let address = t.get::<Service>(preset).and_then(|service| service.spec?.cluster_ip).unwrap();
    let load = t.real_pod("load", &["python3", "load.py", &address], None);
    for _ in 0..rollouts {
        wait_for_slow_requests(&t, 2);
        t.rollout_restart(preset);
        eventually("the old pods have ended", || t.pods(&format!("app={preset}")).len() == replicas);
    }
    t.delete(&load);
    t.wait_gone(&load);
    let failed = t.jobs_cut();
    assert_eq!(failed > 0, stock, "{:?}", t.notes(&load));
    (t.runs(&load).len(), failed)
}

fn fails_no_request(preset: &str) {
    let ((sent, failed), (stock_sent, stock_failed)) = beside_stock(|stock| roll_out(preset, stock));
    announce(&format!("{preset}: {failed} of {sent} requests failed; stock: {stock_failed} of {stock_sent}"));
}

/// Idle though it is probed, busy during a request that uses no CPU, and deleted without cutting it.
fn is_seen_and_drained(preset: &str, port: u16) {
    let t = Test::shared();
    let pod = example(&t, preset).set("idle-after", "1s").set("endpoint-wait", "0s").deploy(1).remove(0);
    let address = SocketAddr::new(t.pod(&pod).ip().unwrap(), port);
    let state = || t.agent_view(&pod)["state"].clone();
    let send = || {
        let mut client = TcpStream::connect(address).unwrap();
        client.write_all(b"GET /?job HTTP/1.0\r\n\r\n").unwrap();
        (client, eventually("the request is taken up", || t.records().runs.into_iter().find(Run::is_running)).worker)
    };
    let receive = |(mut client, worker): (TcpStream, String)| {
        t.end_jobs(&worker);
        let mut reply = String::new();
        client.read_to_string(&mut reply).unwrap();
        assert!(reply.ends_with("\r\n\r\ndone"), "{reply}");
    };

    eventually("it is idle", || state() == "idle");
    let request = send();
    eventually("it is busy", || state() == "busy");
    holds_for(secs(3), "it stays busy, and pins no node", || state() == "busy" && !t.pod(&pod).is_protected());
    receive(request);
    eventually("it is idle again", || state() == "idle");

    let request = send();
    t.delete(&pod);
    holds_for(secs(6), "the pod stays for its request", || t.exists(&pod));
    receive(request);
    t.wait_gone(&pod);
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn gunicorn_fails_no_request() {
    fails_no_request("gunicorn");
}

#[test]
fn nginx_fails_no_request() {
    fails_no_request("nginx");
}

#[test]
fn php_fpm_fails_no_request() {
    fails_no_request("php-fpm");
}

#[test]
fn puma_fails_no_request() {
    fails_no_request("puma");
}

#[test]
fn gunicorn_is_seen_and_drained() {
    is_seen_and_drained("gunicorn", 8000);
}

#[test]
fn nginx_is_seen_and_drained() {
    is_seen_and_drained("nginx", 80);
}

#[test]
fn php_fpm_is_seen_and_drained() {
    is_seen_and_drained("php-fpm", 80);
}

#[test]
fn puma_is_seen_and_drained() {
    is_seen_and_drained("puma", 3000);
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
    let server = example(&t, "gunicorn").command(|_| ["python3", "-c", SERVER].map(String::from).into());
    let server = server.set("stop", "signal:USR1").set("idle-after", "1s").set("endpoint-wait", "0s");
    let pod = server.set("drain-timeout", "1h").deploy(1).remove(0);
    let address = SocketAddr::new(t.pod(&pod).ip().unwrap(), 8000);
    let client = TcpStream::connect(address).unwrap();
    t.wait_state(&pod, "busy");
    t.delete(&pod);
    eventually("the port is closed", || TcpStream::connect(address).is_err());
    holds_for(secs(4), "the pod stays for its client", || t.exists(&pod));
    drop(client);
    t.wait_gone(&pod);
}
