use idlefirst_inject::{Defaults, Options, inject};
use serde_json::{Value, json};

use super::origins::Source as From;
use super::*;
use crate::testing::*;

fn explained(whole: &Value, namespace: Option<&Strings>) -> Explanation {
    let pod = slim(whole);
    let evidence = Evidence {
        whole,
        pod: &pod,
        policy: &Policy::of(&pod).unwrap(),
        neighbours: std::slice::from_ref(&pod),
        namespace,
        live: Err("no permission".into()),
        dry_run: false,
        is_paused: false,
        max_drain_timeout: None,
    };
    explain(&evidence, at(1000))
}

#[test]
fn what_injection_wrote_out_is_traced_to_where_it_came_from() {
    let annotations = Strings::from([("idlefirst.io/idle-after".into(), "3s".into())]);
    let namespace = Defaults { mode: None, annotations };
    let options =
        Options { namespace: Some(&namespace), max_drain_timeout: Duration::from_secs(60), ..Options::new("i") };
    let pod =
        running("a", inject(&template(json!({"preset": "sidekiq", "endpoint-wait": "0s"})), &options).unwrap().pod);
    let origins = |readable| {
        let settings = explained(&pod, readable).settings;
        ["preset", "endpoint-wait", "stop", "cpu", "protect-for", "idle-after", "drain-timeout"]
            .map(|name| settings.iter().find(|setting| setting.name == name).unwrap().from)
    };
    let (own, others) = ([From::Annotation; 2], [From::Preset, From::Default, From::Default]);
    assert_eq!(origins(Some(&namespace.annotations)), [&own[..], &others, &[From::Namespace, From::Cap]].concat()[..]);
    assert_eq!(origins(None), [&own[..], &others, &[From::Injection; 2]].concat()[..]);
}

#[test]
fn the_forecast_follows_the_hook_the_sources_and_the_state() {
    let pod = |settings: Value, state| published(running("a", hooked(&template(settings))), state, 0, 1);
    let gauge = json!({"gauge": ":80/m#jobs"});
    for (pod, sentence) in [
        (pod(gauge.clone(), "idle"), "hook exits at once"),
        (pod(gauge.clone(), "busy"), "waits until no work is left, 4h at most"),
        (pod(gauge.clone(), "unknown"), "waits 13s at most"),
        (pod(json!({}), "busy"), "idle for 10s, 4h at most"),
        (pod(json!({"preset": "rq", "drain-timeout": "90m"}), "busy"), "longer while it has work: 1h30m more at most"),
        (pod(json!({"holds": "true"}), "busy"), "New holds are refused"),
        (published(running("a", template(gauge.clone())), "busy", 0, 1), "SIGTERM at once, and SIGKILL after 30s"),
        (deleted(pod(gauge, "busy"), 400), "waiting for the work to end (gauge: 2), and stops waiting in 3h50m"),
    ] {
        let deletion = explained(&pod, None).deletion.join(" ");
        assert!(deletion.contains(sentence), "{sentence}: {deletion}");
    }
}

#[test]
fn the_parts_of_the_cost_add_up_to_it() {
    let rank = json!({"fate": "staying", "autoscaled": true, "fullness": 1, "age": 2, "hash": 7});
    let detail = json!({"v": 1, "state": "busy", "since": at(0), "why": "cpu: 90m", "workStep": 4, "node": rank});
    let cost = idlefirst_core::ranking::cost::Order::WorkFirst.cost(
        idlefirst_core::work::State::Busy,
        4,
        serde_json::from_value(rank).ok(),
    );
    let pod = published(running("a", template(json!({}))), "busy", 0, cost);
    let lines = explained(&annotated(pod, idlefirst_core::objects::keys::DETAIL, &detail.to_string()), None).scale_down;
    let parts: Vec<i32> = lines.iter().filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect();
    assert_eq!((parts.len(), parts.iter().sum::<i32>()), (3, cost), "{lines:?}");
    assert!(lines.concat().contains("busy for 8m or more"), "{lines:?}");
}

#[test]
fn secrets_and_control_characters_stay_out() {
    let settings = json!({"stop": "http:PUT :80/q", "stop-headers": "Token: hunter2", "process": "a\u{1b}[2J\u{9b}b"});
    let explanation = explained(&running("a", hooked(&template(settings))), None);
    for text in [explanation.text(at(1000)), serde_json::to_string(&explanation).unwrap()] {
        assert!(!text.contains("hunter2") && !text.contains(['\u{1b}', '\u{9b}']) && text.contains("[2J"), "{text}");
    }
}
