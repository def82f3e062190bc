//! The wait: with the agent and without, its deadlines, several containers, and the app's own preStop.

use std::fs;
use std::time::Duration;

use idlefirst_core::objects::injection::{HookSpec, PreStop};
use idlefirst_core::policy::Source;
use idlefirst_core::protocol::step::{Step, Wait};
use idlefirst_core::protocol::wire::{Deletion, DrainReply, DrainRequest, Outcome, Release};
use idlefirst_core::work::Activity;

use crate::pod::{HOLDS, IDLE, Pod, app, spec, until};
use crate::server::Server;

/// Nothing in an idle container matches it.
const JOBS: (&str, &str) = ("process", "^sh job");
const BUSY: Activity = Activity::Working { source: Source::Process, amount: 2.0 };

fn reply(activity: Activity) -> DrainReply {
    DrainReply { activity, ..DrainReply::default() }
}

fn with_pre_stop(spec: HookSpec, script: &str) -> HookSpec {
    HookSpec { pre_stop: Some(PreStop::Exec { command: ["sh", "-c", script].map(String::from).into() }), ..spec }
}

#[test]
fn the_hook_waits_on_the_agent_and_reports_its_release() {
    let agent = Server::saying(reply(BUSY));
    let pod = Pod::new(&[JOBS]).with_agent(&agent);
    let container = pod.container(IDLE);
    let mut hook = container.hook(&app());
    pod.assert_waits(&mut hook, "app", "waiting: process: 2");
    agent.say(reply(Activity::Quiet));
    assert_eq!(pod.outcome(hook, "app"), Outcome::Idle);
    let [release] = &agent.received::<Release>("release")[..] else { panic!("not one release") };
    assert_eq!((&*release.uid, &*release.container, release.outcome), ("uid-1", "app", Outcome::Idle));
}

#[test]
fn no_call_follows_a_release_that_the_agent_is_slow_to_take() {
    let agent = Server::saying(reply(BUSY));
    let pod = Pod::new(&[JOBS, ("drain-timeout", "1s")]).with_agent(&agent);
    let container = pod.container(IDLE);
    agent.freeze_on("/release ");
    assert!(container.hook(&app()).exit().success());
    let released_ms = agent.received::<Release>("release")[0].elapsed_ms;
    assert!(agent.received::<DrainRequest>("drain").iter().all(|call| call.elapsed_ms <= released_ms));
}

#[test]
fn a_container_that_is_clear_reports_the_timeout_that_another_causes() {
    let pod = Pod::new(&[JOBS]);
    fs::write(pod.path("job"), "touch ready; sleep 600; true").unwrap();
    let (first, second) = (pod.container(IDLE), pod.container("sh job; true"));
    let measured = ["app", "helper"];
    let _helper = second.hook(&spec("helper", &measured));
    until("the helper waits", || pod.read("log").contains("waiting: process"));
    let hook = first.hook(&HookSpec { drain_timeout: Duration::from_secs(1), ..spec("app", &measured) });
    assert_eq!(pod.outcome(hook, "app"), Outcome::TimedOut);
}

#[test]
fn it_measures_for_itself_when_the_agent_is_frozen_starting_or_cannot_tell() {
    let starting = Server::frozen();
    starting.answer(503, "not synced");
    let unknown = Server::saying(reply(Activity::Unknown { reason: "gauge: cannot connect".into() }));
    for agent in [Server::frozen(), starting, unknown] {
        let gauge = Server::saying(1);
        let pod = Pod::new(&[("gauge", &format!(":{}/jobs", gauge.port))]).with_agent(&agent);
        let container = pod.container("trap exit TERM; touch ready; sleep 86400 & wait");
        let mut hook = container.hook(&app());
        pod.assert_waits(&mut hook, "app", "waiting: gauge: 1");
        until("it tries the agent again", || agent.received::<DrainRequest>("drain").len() > 1);
        gauge.say(0);
        assert_eq!(pod.outcome(hook, "app"), Outcome::Idle);
    }
}

#[test]
fn with_no_agent_it_leaves_no_process_for_the_app_to_wait_for() {
    let pod = Pod::new(&[HOLDS]);
    let container = pod.container(IDLE);
    assert_eq!(pod.outcome(container.hook(&app()), "app"), Outcome::Idle);
    assert!(container.exec().args(["sh", "-c", "! grep -q drain-hook /proc/[0-9]*/comm"]).status().unwrap().success());
}

#[test]
fn an_own_pre_stop_that_looks_for_the_containers_name_does_not_find_the_hook() {
    let pod = Pod::new(&[HOLDS]);
    let container = pod.container(IDLE);
    let spec = with_pre_stop(
        spec("transcoder", &["transcoder"]),
        "grep -l '[t]ranscode' /proc/[0-9]*/cmdline >found; env >>found",
    );
    assert_eq!(pod.outcome(container.hook(&spec), "transcoder"), Outcome::Idle);
    assert!(pod.read("found").contains("PATH=") && !pod.read("found").contains("cmdline"), "{}", pod.read("found"));
}

#[test]
fn the_hook_takes_the_agents_steps_and_its_own_if_it_does_not_know_them() {
    let told = |step| DrainReply { step: Some(step), ..reply(Activity::Quiet) };
    let agent = Server::saying(told(Step::Wait(Wait::Work(BUSY))));
    let pod = Pod::new(&[JOBS]).with_agent(&agent);
    let container = pod.container(IDLE);
    let mut hook = container.hook(&app());
    pod.assert_waits(&mut hook, "app", "waiting: process: 2");
    agent.say(told(Step::Begin { outcome: Outcome::Deadline, held_by: None }));
    assert_eq!(pod.outcome(hook, "app"), Outcome::Deadline);
    assert!(agent.received::<DrainRequest>("drain").iter().all(|call| call.token.is_some() && call.progress.is_some()));

    agent.say(serde_json::json!({"step": {"somethingNew": 1}}));
    assert_eq!(pod.outcome(container.hook(&app()), "app"), Outcome::Idle);
}

#[test]
fn with_no_agent_it_sees_a_job_that_only_waits_but_not_its_own_command_line() {
    let pod = Pod::new(&[("process", "sh job")]);
    fs::write(pod.path("job"), "touch ready; until [ -e go ]; do sleep 0.05; done").unwrap();
    let container = pod.container("j=job; sh $j; exec sleep 600");
    let mut hook = container.hook(&with_pre_stop(app(), ": sh job"));
    pod.assert_waits(&mut hook, "app", "waiting: process: ");
    pod.touch("go");
    assert_eq!(pod.outcome(hook, "app"), Outcome::Idle);
}

#[test]
fn it_stops_waiting_at_each_bound_and_says_what_held_it() {
    let deleted = |grace_seconds| DrainReply { deletion: Deletion::Deleted { grace_seconds }, ..reply(BUSY) };
    for (timeout, later, outcome) in [
        ("3s", deleted(33), Outcome::TimedOut),
        ("4h", DrainReply { max_drain_timeout_seconds: Some(1), ..reply(BUSY) }, Outcome::TimedOut),
        ("4h", deleted(31), Outcome::Deadline),
        ("4h", DrainReply { deletion: Deletion::Forced, ..reply(BUSY) }, Outcome::Forced),
    ] {
        let agent = Server::saying(reply(BUSY));
        let pod = Pod::new(&[JOBS, ("drain-timeout", timeout)]).with_agent(&agent);
        let container = pod.container(IDLE);
        let hook = container.hook(&app());
        until("it waits", || pod.read("log").contains("waiting: process: 2"));
        agent.say(later);
        assert_eq!(pod.outcome(hook, "app"), outcome);
        assert_eq!(agent.received::<Release>("release")[0].held_by.as_deref(), Some("process: 2"));
    }
}

#[test]
fn a_proxy_leaves_after_every_measured_container_and_then_runs_its_own_pre_stop() {
    let pod = Pod::new(&[JOBS]);
    fs::write(pod.path("job"), "touch ready; until [ -e go ]; do sleep 0.05; done").unwrap();
    let measured = ["app", "helper"];
    let containers = [pod.container(IDLE), pod.container("sh job; exec sleep 600"), pod.container(IDLE)];
    let helper = containers[1].hook(&spec("helper", &measured));
    until("the helper waits", || pod.read("log").contains("waiting: process"));
    let mut first = containers[0].hook(&with_pre_stop(spec("app", &measured), "echo app >>order"));
    let mut proxy = containers[2].hook(&with_pre_stop(spec("proxy", &measured), "echo proxy >>order"));
    until("the app is clear", || pod.state("app").clear);
    pod.assert_waits(&mut first, "app", "");
    assert!(proxy.runs() && pod.read("order") == "app\n");
    pod.touch("go");
    let outcomes = [pod.outcome(proxy, "proxy"), pod.outcome(first, "app"), pod.outcome(helper, "helper")];
    assert_eq!(outcomes, [Outcome::Followed, Outcome::Idle, Outcome::Idle]);
    assert_eq!(pod.read("order"), "app\nproxy\n");
}

#[test]
fn a_proxy_that_is_stopped_alone_leaves_the_gate_open() {
    let pod = Pod::new(&[HOLDS]);
    let container = pod.container(IDLE);
    let hook = container.hook(&spec("proxy", &["app"]));
    until("the hook has started", || pod.state("proxy").version > 0);
    pod.job().unwrap().finish();
    assert_eq!(pod.outcome(hook, "proxy"), Outcome::Followed);
    pod.job().unwrap().finish();
}

#[test]
fn the_gate_stays_open_through_the_endpoint_wait_and_a_force_delete_still_runs_the_pre_stop() {
    let (agent, web) = (Server::saying(DrainReply::default()), Server::saying("bye"));
    let pod = Pod::new(&[HOLDS, ("endpoint-wait", "1h")]).with_agent(&agent);
    let container = pod.container(IDLE);
    let headers = vec![("X-Why".into(), "deploy".into())];
    let pre_stop = Some(PreStop::HttpGet { host: String::new(), port: web.port, path: "bye".into(), headers });
    let mut hook = container.hook(&HookSpec { pre_stop, ..app() });
    pod.assert_waits(&mut hook, "app", "draining");
    let _job = pod.job().unwrap();
    assert!(web.calls().is_empty());
    agent.say(DrainReply { deletion: Deletion::Forced, ..DrainReply::default() });
    assert_eq!(pod.outcome(hook, "app"), Outcome::Forced);
    let [(head, _)] = &web.calls()[..] else { panic!("not one call") };
    assert!(head.starts_with("GET /bye ") && head.contains("x-why: deploy"), "{head}");
}

#[test]
fn an_own_pre_stop_that_hangs_has_the_apps_own_grace_and_runs_once() {
    let pod = Pod::new(&[HOLDS]);
    let container = pod.container(IDLE);
    let spec = HookSpec { own_grace: Duration::from_secs(2), ..with_pre_stop(app(), "echo ran >>runs; sleep 600") };
    for hook in [container.hook(&spec), container.hook(&spec)] {
        assert_eq!(pod.outcome(hook, "app"), Outcome::Idle);
    }
    assert!(pod.read("runs") == "ran\n" && pod.read("log").contains("did not finish within 2s"));
}

#[test]
fn a_pod_that_is_turned_off_is_released_at_once() {
    let pod = Pod::new(&[HOLDS]);
    fs::write(pod.path("info/labels"), "idlefirst.io/mode=\"off\"").unwrap();
    let (container, _job) = (pod.container(IDLE), pod.job().unwrap());
    assert_eq!(pod.outcome(container.hook(&with_pre_stop(app(), "touch ran")), "app"), Outcome::Followed);
    assert!(pod.path("ran").exists());
}

#[test]
fn with_neither_volume_the_hook_says_so_and_waits_by_cpu() {
    let pod = Pod::new(&[]);
    fs::remove_dir_all(pod.path("info")).unwrap();
    fs::remove_dir_all(pod.path("shared/v1")).unwrap();
    let container = pod.container(IDLE);
    assert!(container.hook(&HookSpec { drain_timeout: Duration::from_secs(1), ..app() }).exit().success());
    let log = pod.read("log");
    assert!(log.contains("the pod's settings: cannot read") && log.contains("stopped waiting at the drain timeout"));
}
