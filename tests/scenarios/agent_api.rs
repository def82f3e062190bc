//! The agent's API, as someone on the node uses it.

use std::process::Stdio;

use idlefirst_tests::*;

#[test]
fn curl_on_the_node_lists_the_pods_and_waits_for_idleness() {
    let t = Test::shared();
    let [busy, idle] = ["busy", "idle"].map(|name| t.worker(name).gauge().on_node("node1").pod());
    t.worker("unmanaged").stock().on_node("node1").pod();
    t.start_job(&busy, Job::sleep());
    t.wait_pod(&busy, "is protected", Pod::is_protected);
    t.wait_state(&idle, "idle");
    let curl = |path: &str| format!("curl -s --noproxy '*' -w '\\n%{{http_code}}' '127.0.0.1:9477/v1/pods{path}'");
    let parse = |output: &str| {
        let (body, status) = output.rsplit_once('\n').unwrap();
        (status.parse::<u16>().unwrap(), serde_json::from_str::<Value>(body).unwrap_or_default())
    };

    let (_, list) = parse(&t.on_node("node1", &curl("")));
    let ours = list["pods"].as_array().unwrap().iter().filter(|pod| pod["namespace"] == t.namespace);
    let mut shown: Vec<_> = ours.map(|pod| json!([pod["name"], pod["uid"], pod["state"], pod["protected"]])).collect();
    shown.sort_by_key(Value::to_string);
    let uid = |pod: &str| t.pod(pod).uid();
    assert_eq!(shown, [json!([busy, uid(&busy), "busy", true]), json!([idle, uid(&idle), "idle", false])]);

    let ask = |rest: &str| curl(&format!("/{}/{rest}", t.namespace));
    assert_eq!(parse(&t.on_node("node1", &ask("unmanaged"))).0, 404);
    let (status, body) = parse(&t.on_node("node1", &ask("busy?wait=idle&timeout=1s")));
    assert_eq!((status, &body["state"]), (408, &json!("busy")));

    let mut waiting =
        t.node_command("node1", &ask("busy?wait=idle&timeout=4m")).stdout(Stdio::piped()).spawn().unwrap();
    holds_for(secs(4), "the call blocks", || waiting.try_wait().unwrap().is_none());
    t.end_jobs(&busy);
    let (status, body) = parse(&String::from_utf8_lossy(&waiting.wait_with_output().unwrap().stdout));
    assert_eq!((status, &body["state"]), (200, &json!("idle")));
    assert_eq!(t.jobs_cut(), 0);
}
