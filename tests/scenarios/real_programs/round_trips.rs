//! `requests` on a real server and `calls` on its client, under TLS and gRPC, with a relay that lengthens each round trip.

use idlefirst_tests::*;

use super::deploy;

const PORT: u16 = 8443;
/// Longer than a request counts that is only inferred.
const LONG_CALL_SECONDS: u64 = 75;

/// Gives each step at which a pod's count was wrong.
fn faults((protocol, round_trip_ms): &(&str, u32)) -> Vec<String> {
    let t = Test::shared();
    let example = |name: &str, source: &str, role: &str, argument: &str| {
        let command = ["python3", "remote.py", role, argument].map(String::from);
        t.example("rq").named(name).set(source, &PORT.to_string()).command(|_| command.into())
    };
    let server = deploy(example("server", "requests", "serve", protocol));
    let relay = example("relay", "", "relay", &round_trip_ms.to_string()).host("server", &server).stock().deploy(1);
    let client = deploy(example("client", "calls", "call", protocol).host("sqs", &relay[0]));
    for pod in [&server, &relay[0]] {
        eventually("it listens", || {
            t.exec(pod, &["cat", "/proc/net/tcp", "/proc/net/tcp6"]).contains(&format!(":{PORT:04X}"))
        });
    }

    let count = |pod: &str, source: &str| t.agent_view(pod)["readings"][source]["count"].as_f64();
    let counts = || [("requests", count(&server, "requests")), ("calls", count(&client, "calls"))];
    let mut faults = Vec::new();
    // Each count has some readings to come right, and must then stay so.
    let mut expect = |what: &str, jobs: f64, seconds: u64| {
        let wrong = || counts().into_iter().filter(|(_, count)| *count != Some(jobs)).map(|(source, _)| source);
        let look = |_| {
            std::thread::sleep(secs(1));
            wrong().collect::<Vec<_>>()
        };
        let _ = (0..8).map(look).find(Vec::is_empty);
        let sources: std::collections::BTreeSet<_> = (0..seconds).flat_map(look).collect();
        faults.extend(sources.iter().map(|source| format!("{source}: {what}")));
    };
    let order = |line: &str| {
        let earlier = t.runs(&server).len();
        t.exec(
            &client,
            &["sh", "-c", &format!("until [ -p /tmp/orders ]; do sleep 1; done; echo {line} >/tmp/orders")],
        );
        eventually("the server has the call", || t.runs(&server).len() > earlier);
    };
    for (line, seconds) in [("new wait", 8), ("kept wait", LONG_CALL_SECONDS), ("new wait", 8)] {
        order(line);
        expect(&format!("during {line}"), 1.0, seconds);
        t.end_jobs(&server);
        expect(&format!("after {line}"), 0.0, 3);
    }
    order("kept sleep-0");
    expect("after a quick call", 0.0, 3);
    if *protocol != "https" {
        order("kept stream");
        // Until it has had three parts, a stream can look like a request that has been answered.
        std::thread::sleep(secs(3));
        expect("during a stream", 1.0, 8);
        eventually("the stream ends", || !t.is_working(&server));
        expect("after a stream", 0.0, 3);
    }
    // A new connection's quick call may be taken for a slow one, for a minute at most.
    order("new sleep-0");
    eventually_within(secs(LONG_CALL_SECONDS), "both are at rest", || {
        counts().iter().all(|(_, count)| *count == Some(0.0))
    });
    faults
}

#[test]
#[ignore = "make round-trips"]
fn a_request_counts_at_both_ends_until_it_is_answered() {
    let cases: Vec<_> = ["https", "grpc", "grpcs"].into_iter().flat_map(|own| [(own, 1), (own, 50)]).collect();
    let faults = side_by_side(&cases, |(protocol, millis)| format!("round_trips::{protocol}_{millis}"), faults);
    cases
        .iter()
        .zip(&faults)
        .for_each(|((protocol, millis), own)| announce(&format!("{protocol}, {millis} ms: {own:?}")));
    assert!(faults.iter().all(|own| own.as_ref().is_some_and(Vec::is_empty)));
}
