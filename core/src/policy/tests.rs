use super::*;
use crate::objects::injection::HookSpec;
use crate::objects::keys;
use crate::objects::pod::{Pod, Strings};
use crate::objects::quantity::Millicores;
use crate::testing::{pod, policy, seeded, strings};
use proptest::prelude::*;
use serde_json::json;
use std::time::Duration;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn clean(mode: &str, settings: &[(&str, &str)]) -> Policy {
    let policy = policy(mode, settings);
    assert_eq!(policy.errors, [], "{settings:?}");
    policy
}

fn shaped(settings: &[(&str, &str)], shape: impl FnOnce(&mut Shape)) -> Policy {
    let pod = pod("job", settings);
    let mut own = Shape::of(&pod);
    shape(&mut own);
    Policy::resolve(&pod.metadata.labels, &pod.metadata.annotations, &own).unwrap()
}

/// All that a policy does, less the text that it was read from.
fn meaning(policy: Policy) -> String {
    format!("{:?}", Policy { values: Vec::new(), ..policy })
}

#[test]
fn the_label_alone_gives_the_documented_defaults() {
    let (job, service) = (clean("job", &[]), clean("service", &[]));
    assert_eq!((job.cpu, job.idle_after, job.protect_for), (Some(Millicores(50)), secs(10), secs(24 * 3600)));
    assert_eq!((job.endpoint_wait, job.drain_timeout, job.protects()), (secs(0), secs(4 * 3600), true));
    assert_eq!((service.endpoint_wait, service.drain_timeout, service.protects()), (secs(5), secs(60), false));
    assert!(job.pack && job.rank && job.wants_hook && job.stop.is_none() && job.burst_cpu.is_none());
}

#[test]
fn a_pod_without_the_label_or_with_it_off_is_not_managed() {
    assert!(Policy::of(&Pod::default()).is_none());
    for label in ["off", "Off", "false", ""] {
        assert!(Policy::of(&pod(label, &[("cpu", "wrong")])).is_none(), "{label}");
    }
}

#[test]
fn values_as_people_type_them_mean_the_same_as_clean_ones() {
    assert_eq!(meaning(clean("Job", &[])), meaning(clean("job", &[])));
    for (name, tidy, typed) in [
        ("holds", "true", &["True", " TRUE\n", "yes", "on"][..]),
        ("cpu", "100m", &[" 0.1 ", ".1", "5%", "5 %", "100 m"]),
        ("cpu", "off", &["Off", "false"]),
        ("drain-timeout", "90m", &["1h30m", "1H 30M", "1.5h", "5400s\n"]),
        ("protect-for", "0s", &["0", "off"]),
        ("connections", "8080,8443", &["8080, 8443", "8080 8443", ":8080,:8443,", "8080\r\n8443\r\n"]),
        ("stop", "signal:TSTP", &["signal:SIGTSTP", "Signal: tstp", "signal:20", "signal:-TSTP"]),
        ("stop", "http:POST :8080/drain", &["http:post 8080/drain", "http::8080/drain", "http://localhost:8080/drain"]),
        ("stop", "exec:quiet 'a b'", &[r#"exec: quiet "a b""#, r#"exec:["quiet", "a b"]"#]),
        ("process", "^job ", &["^job \n"]),
        ("preset", "sidekiq", &["Sidekiq", " sidekiq\n"]),
        ("idle-after", "10s", &["", " "]),
    ] {
        for text in typed {
            assert_eq!(
                meaning(clean("job", &[(name, text)])),
                meaning(clean("job", &[(name, tidy)])),
                "{name}: {text:?}"
            );
        }
    }
}

#[test]
fn each_mistake_names_its_key_and_its_fix() {
    for (name, text, fix) in [
        ("drain-timout", "1h", "did you mean idlefirst.io/drain-timeout?"),
        ("drainTimeout", "1h", "did you mean idlefirst.io/drain-timeout?"),
        ("mode", "job", "is a label"),
        ("cpu", "5O", "\"5O\" is not an amount of CPU: write it like 100m"),
        ("cpu", "100M", "write it like 100m"),
        ("cpu", "50", "write 50m for millicores"),
        ("cpu", "-5%", "write it like 20%"),
        ("idle-after", "30", "write 30s"),
        ("holds", "maybe", "neither \"true\" nor \"false\""),
        ("connections", "http", "like 8080,8443"),
        ("connections", "70000", "from 1 to 65535"),
        ("containers", "ap", "it has app"),
        ("process", "(", "is not a regex"),
        ("process", "(a)(b)", "several capture groups"),
        ("process", "(?:a{999}){999}", "is not a regex"),
        ("process", &"a".repeat(5000), "limit of 4096 bytes"),
        ("preset", "sidekick", "did you mean sidekiq?"),
        ("requests", "http", "like 8080,8443"),
        ("calls", "all butt 6379", "like 8080,8443"),
        ("exec", "count-jobs", "needs the observer"),
        ("log-start", "job started", "needs log-end"),
        ("log-end", ".*", "matches every line"),
        ("exec-every", "5s", "needs exec"),
        ("gauge-headers", "A: b", "needs a gauge"),
        ("stop", "TERM", "write signal:TERM"),
        ("stop", "signal:KILL", "use HUP, INT"),
        ("stop", "http:POST example.test:80/drain", "with no host"),
        ("stop", "exec:a && b", "sh -c"),
        ("stop", "file:stop", "absolute path"),
        ("stop-body", "{}", "needs an http: stop"),
        ("drain-until", "exit", "needs a stop action"),
    ] {
        let errors = policy("job", &[(name, text)]).errors;
        assert_eq!(errors.len(), 1, "{name}: {errors:?}");
        assert_eq!(errors[0].key, format!("idlefirst.io/{name}"));
        assert!(errors[0].to_string().contains(fix), "{}", errors[0]);
    }
    assert!(policy("jobs", &[]).errors[0].to_string().contains("use job, service or off"));
    let labels = strings(&[(keys::MODE, "job"), ("idlefirst.io/preset", "rq")]);
    let misplaced = Policy::resolve(&labels, &Strings::new(), &Shape::default()).unwrap();
    assert!(misplaced.errors[0].to_string().contains("move it from the labels"));
}

#[test]
fn a_colon_in_a_value_or_a_fix_does_not_move_the_line_between_them() {
    for (settings, cause, fix) in [
        (&[("holds", "a: b")][..], r#""a: b" is neither "true" nor "false""#, None),
        (
            &[("stop", "http::1/"), ("stop-headers", "x")],
            "header 1 is malformed",
            Some(r#"write one "Name: value" on each line"#),
        ),
    ] {
        let problem = policy("job", settings).errors.remove(0).problem;
        assert_eq!((problem.cause.as_str(), problem.fix.as_deref()), (cause, fix));
    }
}

#[test]
fn a_wrong_stop_action_never_has_its_text_repeated() {
    let stop = ("stop", "http:PUT :1/");
    for settings in [&[("stop", "exec:login hunter2 'x")][..], &[stop, ("stop-headers", "Bearer hunter2")]] {
        let errors = policy("job", settings).errors;
        assert!(errors.len() == 1 && !errors[0].to_string().contains("hunter2"), "{errors:?}");
    }
}

#[test]
fn a_work_count_turns_cpu_off_unless_it_is_set() {
    for count in [("gauge", ":1/#a"), ("connections", "80"), ("process", "a"), ("holds", "true"), ("preset", "rq")] {
        assert_eq!(clean("job", &[count]).cpu, None, "{count:?}");
        assert_eq!(clean("job", &[count, ("cpu", "1")]).cpu, Some(Millicores(1000)), "{count:?}");
    }
}

#[test]
fn a_drain_ends_on_exit_only_for_signals_that_end_the_worker() {
    for (stop, until) in [
        ("signal:TERM", DrainUntil::Exit),
        ("signal:INT", DrainUntil::Exit),
        ("signal:QUIT", DrainUntil::Exit),
        ("signal:TSTP", DrainUntil::Idle),
        ("file:/stop", DrainUntil::Idle),
    ] {
        assert_eq!(clean("job", &[("stop", stop)]).drain_until, until, "{stop}");
    }
}

#[test]
fn a_long_endpoint_wait_does_not_use_up_the_default_timeout() {
    assert_eq!(clean("service", &[("endpoint-wait", "40s")]).drain_timeout, secs(60));
    assert_eq!(clean("service", &[("endpoint-wait", "2m")]).drain_timeout, secs(180));
}

#[test]
fn a_host_network_pod_cannot_have_holds_or_connections() {
    for setting in [("holds", "true"), ("connections", "80"), ("requests", "80"), ("calls", "all")] {
        let policy = shaped(&[setting], |shape| shape.host_network = true);
        assert!(policy.errors[0].to_string().contains("host-network") && !policy.counts_work(), "{setting:?}");
    }
}

#[test]
fn a_batch_pod_is_busy_until_exit_and_unhooked_unless_it_says_otherwise() {
    let batch = |settings| {
        let policy = shaped(settings, |shape| shape.batch = true);
        (policy.busy_until_exit, policy.wants_hook)
    };
    assert_eq!(batch(&[]), (true, false));
    assert_eq!(batch(&[("drain-timeout", "1h")]), (true, true));
    assert_eq!(batch(&[("holds", "true")]), (false, true));
}

#[test]
fn a_daemon_is_never_protected_and_a_spread_pod_is_not_packed() {
    assert!(!shaped(&[], |shape| shape.bound_to_node = true).protects());
    assert!(!shaped(&[], |shape| shape.spreads = true).pack);
    assert!(shaped(&[("pack", "true")], |shape| shape.spreads = true).pack);
    let spreads = |spec| serde_json::from_value::<Pod>(json!({ "spec": spec })).unwrap().spreads();
    assert!(spreads(json!({"topologySpreadConstraints": [{}]})));
    assert!(spreads(
        json!({"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}})
    ));
    assert!(!spreads(
        json!({"affinity": {"podAntiAffinity": {}, "nodeAffinity": {}}, "topologySpreadConstraints": null})
    ));
}

#[test]
fn proxies_and_log_shippers_are_not_measured_unless_nothing_else_runs() {
    let measured = |containers| {
        let pod = json!({"metadata": {"labels": {keys::MODE: "job"}}, "spec": {"containers": containers}});
        Policy::of(&serde_json::from_value(pod).unwrap()).unwrap().containers
    };
    let logs = json!({"name": "logs", "image": "fluent/fluent-bit:3"});
    assert_eq!(measured(json!([{"name": "istio-proxy"}, {"name": "app"}, logs])), ["app"]);
    assert_eq!(measured(json!([{"name": "envoy"}])), ["envoy"]);
}

#[test]
fn an_annotation_wins_over_the_preset_and_port_moves_its_port() {
    let policy = clean("service", &[("preset", "gitlab-runner"), ("port", "8081"), ("stop", "off")]);
    assert_eq!((policy.gauge.unwrap().port, policy.stop), (8081, None));
    assert_eq!(clean("service", &[("preset", "triton"), ("port", "80")]).requests, Some(Ports::Only(vec![80])));
    let misplaced = crate::testing::policy("job", &[("holds", "true"), ("port", "8080")]);
    assert!(misplaced.errors[0].to_string().contains("moves a preset's port"));
}

#[test]
fn recognition_only_adds_to_what_the_label_gives() {
    let resolve = |settings, program| {
        let pod = pod("job", settings);
        let shape = Shape::of_hook(&HookSpec::from_flags(&["--observed=true".into()]));
        Policy::resolve_running(&pod.metadata.labels, &pod.metadata.annotations, &shape, Some(program)).unwrap()
    };
    for program in Preset::all() {
        let recognised = resolve(&[], program);
        assert_eq!(
            (recognised.recognised(), recognised.cpu, &recognised.errors[..]),
            (Some(program), policy("job", &[]).cpu, &[][..])
        );
        assert!(program.mode == Mode::Job || recognised.stop.is_none(), "{}", program.name);
        for own in [&[("preset", "none")], &[("stop", "signal:USR1")], &[("holds", "true")]] {
            assert_eq!(resolve(own, program).preset, None, "{own:?}");
        }
    }
}

#[test]
fn a_hint_or_a_log_pattern_takes_away_nothing_that_recognition_gives() {
    let shape = Shape::of_hook(&HookSpec::from_flags(&[]));
    for settings in [&[("calls", "all")][..], &[("log-start", "a"), ("log-end", "b")]] {
        let pod = pod("job", settings);
        let celery = Preset::named("celery");
        let policy = Policy::resolve_running(&pod.metadata.labels, &pod.metadata.annotations, &shape, celery).unwrap();
        assert!(policy.pool.is_some() && policy.stop.is_some() && policy.cpu.is_some(), "{settings:?}");
    }
}

#[test]
fn a_token_goes_to_no_port_of_the_hosts_network_that_the_owner_has_not_named() {
    let shape = Shape::of_hook(&HookSpec::from_flags(&["--host-network=true".into()]));
    for (settings, sends) in [(&[][..], false), (&[("port", "8890")], true)] {
        let (pod, jupyter) = (pod("job", settings), Preset::named("jupyter"));
        let policy = Policy::resolve_running(&pod.metadata.labels, &pod.metadata.annotations, &shape, jupyter).unwrap();
        assert_eq!((policy.gauge.is_some(), !policy.gauge_headers.is_empty()), (sends, sends));
    }
}

#[test]
fn lists_of_ports_are_read_as_people_write_them() {
    for (text, with, without) in
        [("5432, 443", 443, 80), ("all", 80, 9477), ("All but 25", 80, 25), ("all except 25,26", 80, 26)]
    {
        let ports = Ports::parse(text).unwrap();
        assert!(ports.contains(with) && !ports.contains(without), "{text}");
    }
}

#[test]
fn writing_a_policy_out_does_not_change_it() {
    for preset in Preset::all() {
        let mut pod = pod(preset.mode.name(), &[("preset", &preset.name)]);
        let before = Policy::of(&pod).unwrap();
        assert_eq!(before.errors, [], "{}", preset.name);
        pod.metadata.annotations.extend(before.written_out().map(|value| (value.setting.key(), value.text.clone())));
        assert_eq!(meaning(Policy::of(&pod).unwrap()), meaning(before), "{}", preset.name);
    }
}

#[test]
fn a_pattern_counts_matches_or_sums_its_group() {
    let count = |pattern, commands| clean("job", &[("process", pattern)]).process.unwrap().count(commands);
    assert_eq!(count("^job", &["job 2", "job 3", "sleep"]), Ok(2.0));
    assert_eq!(count("^job", &["sleep"]), Ok(0.0));
    assert_eq!(count(r"^job (\d+)", &["job 2", "job 3", "sleep"]), Ok(5.0));
    assert!(count(r"^job (\d+)", &["sleep"]).is_err());
    assert!(matches!(count("^(job|task)", &["job"]), Err(why) if why.contains("(?:")));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_gives_a_policy_whose_errors_are_safe_to_print(
        setting in prop::sample::select(Setting::ALL),
        text in "(signal:|http:|exec:|file:|:80/|)(?s:.{0,20})|[0-9.e%mhs -]{0,12}",
        key in "(?s).{0,20}",
    ) {
        for error in policy("job", &[(setting.name(), &text), (&key, "x")]).errors {
            prop_assert!(!error.to_string().contains(char::is_control));
        }
    }
}

#[test]
fn a_model_server_gets_the_time_for_a_long_stream() {
    for preset in ["vllm", "tgi", "triton"] {
        assert_eq!(policy("service", &[("preset", preset)]).drain_timeout.as_secs(), 900);
    }
}
