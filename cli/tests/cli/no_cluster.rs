//! With no cluster to talk to, each command says so in one line.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use serde_json::json;

use crate::run;

fn assert_refused(kubeconfig: Option<&str>, flags: &[&str], words: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config");
    kubeconfig.into_iter().for_each(|text| std::fs::write(&path, text).unwrap());
    for command in [&["status"][..], &["status", "--watch"], &["why", "w"], &["doctor"]] {
        let run = run(&[command, &["--kubeconfig", path.to_str().unwrap()], flags].concat(), "");
        assert_eq!((run.succeeded, run.stdout.as_str(), run.stderr.lines().count()), (false, "", 1), "{}", run.stderr);
        assert!(run.stderr.contains(words) && !run.stderr.contains("hunter2"), "{command:?}: {}", run.stderr);
    }
}

fn kubeconfig_for(server: &TcpListener) -> String {
    format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: c}}}}]\n\
         clusters: [{{name: c, cluster: {{server: 'http://{}'}}}}]",
        server.local_addr().unwrap()
    )
}

#[test]
fn a_kubeconfig_that_leads_nowhere_is_named() {
    assert_refused(None, &[], "no cluster (cannot read");
    assert_refused(Some("{}"), &[], "no current context");
    assert_refused(Some("{}"), &["--context=prod"], "no context prod");
    assert_refused(Some("users: [{token: hunter2"), &[], "the kubeconfig is not valid");
}

#[test]
fn a_server_that_is_silent_or_hangs_up_is_named() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = kubeconfig_for(&server);
    assert_refused(Some(&kubeconfig), &["--request-timeout=200ms"], "no answer from the cluster at 127.0.0.1");
    std::thread::spawn(move || server.incoming().for_each(drop));
    assert_refused(Some(&kubeconfig), &[], "cannot reach the cluster at 127.0.0.1");
}

#[test]
fn a_credential_plugin_runs_once_and_its_token_is_sent() {
    let (folder, server) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (path, runs) = (folder.path().join("config"), folder.path().join("runs"));
    let credential = json!({"status": {"token": "hunter2", "expirationTimestamp": "2999-01-01T00:00:00Z"}});
    let script = format!("echo >>'{}'; echo '{credential}'", runs.display());
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]});
    let context = kubeconfig_for(&server).replace("{cluster: c}", "{cluster: c, user: u}");
    std::fs::write(&path, format!("{context}\nusers: {}", json!([{"name": "u", "user": {"exec": exec}}]))).unwrap();
    let (tell, told) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for call in server.incoming().flatten() {
            let head = BufReader::new(call).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let _ = tell.send(head.collect::<String>());
        }
    });
    let run = run(&["why", "w", "--kubeconfig", path.to_str().unwrap()], "");
    assert!(run.stderr.contains("cannot reach the cluster"), "{}", run.stderr);
    assert!(told.recv().unwrap().contains("Bearer hunter2"));
    assert_eq!(std::fs::read_to_string(runs).unwrap(), "\n");
}
