//! What must hold for any input to the parsers that are written here. `make fuzz` searches for one that breaks it.

use idlefirst_core::objects::downward_api::{expand, parse_map};
use idlefirst_core::objects::keys::{MODE, SETTING_PREFIX};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Policy;
use idlefirst_core::policy::gauge::Gauge;
use idlefirst_core::work::exchange::{Counters, Exchange};
use idlefirst_sources::gauge::Scanner;
use idlefirst_sources::sock_diag;

/// The first line says which parser gets the rest.
pub fn check(input: &[u8]) {
    let (parser, rest) = first_line(input);
    match &*parser {
        "settings" => settings(&String::from_utf8_lossy(rest)),
        "gauge" => gauge(rest),
        "sockets" => sockets(rest),
        "downward" => downward_api(&String::from_utf8_lossy(rest)),
        _ => {}
    }
}

fn first_line(input: &[u8]) -> (String, &[u8]) {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    (String::from_utf8_lossy(parts.next().unwrap_or_default()).into(), parts.next().unwrap_or_default())
}

/// One `name=value` a line. No setting takes a pod out of idlefirst's care, and no message can drive a terminal.
fn settings(text: &str) {
    let container = serde_json::json!({"name": "app", "resources": {"requests": {"cpu": "1"}}});
    let mut pod: Pod = serde_json::from_value(serde_json::json!({"spec": {"containers": [container]}})).unwrap();
    pod.metadata.labels.insert(MODE.into(), "job".into());
    let entries = text.lines().filter_map(|line| line.split_once('='));
    pod.metadata.annotations.extend(entries.map(|(name, value)| (format!("{SETTING_PREFIX}{name}"), value.into())));
    for error in Policy::of(&pod).expect("the pod is managed").errors {
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }
}

/// A setting, and then a reply to read with it.
fn gauge(input: &[u8]) {
    let (setting, reply) = first_line(input);
    let Ok(gauge) = setting.parse::<Gauge>() else { return };
    // What is printed can be longer than the limit, and otherwise reads back the same.
    let printed = gauge.to_string();
    assert!(printed.len() > 1024 || printed.parse().as_ref() == Ok(&gauge), "{setting:?} is printed as {printed:?}");
    let scan = |size| {
        let mut scanner = Scanner::new(&gauge);
        reply.chunks(size).try_for_each(|chunk| scanner.push(chunk)).and_then(|()| scanner.finish())
    };
    let whole = scan(usize::MAX);
    assert_eq!([scan(1), scan(7)], [whole; 2]);
    assert!(whole.iter().all(|count| count.is_finite() && *count >= 0.0));
}

/// The kernel's list, each entry of which is then taken for a sample of one connection.
fn sockets(dump: &[u8]) {
    let (mut found, mut exchange) = (Vec::new(), Exchange::default());
    sock_diag::parse(dump, &mut found);
    assert!(found.len() <= dump.len() / 88);
    for (second, socket) in (0..).zip(found) {
        let counters = Counters { asked: socket.received, answered: socket.sent, is_sending: false };
        exchange.observe(counters, Moment::from_millis(second * 1000), &mut Default::default());
    }
}

fn downward_api(text: &str) {
    assert!(parse_map(text).iter().flatten().all(|(_, value)| value.len() < text.len()));
    assert!(expand(text, |_| Some(String::new())).is_ok_and(|expanded| expanded.len() <= text.len()));
}
