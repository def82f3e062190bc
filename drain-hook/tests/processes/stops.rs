//! Each kind of stop action, and that it happens once.

use std::time::Duration;

use idlefirst_core::objects::injection::HookSpec;
use idlefirst_core::protocol::wire::{Deletion, DrainReply, DrainRequest, Outcome, Release, StopTroubleKind};
use rustix::process::Signal;

use crate::pod::{HOLDS, IDLE, Pod, app, spec, until};
use crate::server::Server;

const TERM: (&str, &str) = ("stop", "signal:TERM");
const AT_ONCE: (&str, &str) = ("idle-after", "0s");
/// Behind a shell with no trap. It notes each TERM, and leaves when the file `go` appears.
const WORKER: &str = r#"sh -c 'trap "echo TERM >>signals" TERM; touch ready; until [ -e go ]; do sleep 0.05; done'
    exec sleep 600"#;

#[test]
fn two_copies_and_a_restarted_hook_send_one_signal_and_wait_for_the_exit() {
    let pod = Pod::new(&[TERM]);
    let container = pod.container(WORKER);
    let (mut first, mut second) = (container.hook(&app()), container.hook(&app()));
    pod.assert_waits(&mut first, "app", "waiting: the stopped worker has not exited");
    let started_at = pod.state("app").started_at;
    first.signal_child(Signal::KILL);
    first.exit();

    let mut third = container.hook(&app());
    until("all three have waited", || pod.read("log").matches("waiting: the stopped worker").count() == 3);
    // As an app's own `pkill -f` might.
    third.signal_child(Signal::TERM);
    pod.assert_waits(&mut third, "app", "with SIGTERM");
    assert!(second.runs());
    pod.touch("go");
    assert_eq!((pod.outcome(second, "app"), pod.outcome(third, "app")), (Outcome::Exited, Outcome::Exited));
    assert_eq!((pod.read("signals").as_str(), pod.state("app").started_at), ("TERM\n", started_at));
}

#[test]
fn a_full_volume_changes_nothing() {
    let pod = Pod::new(&[TERM]);
    let fill = "mount -t tmpfs -o size=256k none shared && mkdir -p shared/v1/holds shared/v1/hooks &&
        head -c 65536 /dev/zero >shared/v1/reserve && ! cat /dev/zero >shared/junk";
    let container = pod.container(&format!("{fill} || exit; {WORKER}"));
    let mut hooks = [container.hook(&app()), container.hook(&app())];
    until("both wait", || pod.read("log").matches("waiting: the stopped worker").count() == 2);
    assert_eq!(container.exec().args([crate::pod::PROGRAM, "run", "true"]).status().unwrap().code(), Some(75));
    until("the signal is noted", || !pod.read("signals").is_empty());
    pod.touch("go");
    assert!(hooks.iter_mut().all(|hook| hook.exit().success()));
    assert_eq!((pod.read("signals").as_str(), pod.read("log").matches("with SIGTERM").count()), ("TERM\n", 1));
}

#[test]
fn the_next_life_of_a_deleted_pod_gets_a_signal_of_its_own() {
    let agent =
        Server::saying(DrainReply { deletion: Deletion::Deleted { grace_seconds: 9999 }, ..Default::default() });
    let pod = Pod::new(&[TERM]).with_agent(&agent);
    let mut starts = Vec::new();
    for signals in ["TERM\n", "TERM\nTERM\n"] {
        let container = pod.container(WORKER);
        let mut hook = container.hook(&app());
        until("the worker has the signal", || pod.read("signals") == signals && pod.state("app").deleted);
        starts.push(pod.state("app").started_at);
        drop(container);
        hook.exit();
    }
    assert_eq!(starts[0], starts[1]);
}

#[test]
fn a_signal_that_the_worker_would_not_handle_is_reported_and_not_sent() {
    let agent = Server::saying(DrainReply::default());
    let pod = Pod::new(&[TERM, HOLDS, AT_ONCE]).with_agent(&agent);
    let mut container = pod.container("sh -c 'touch ready; exec sleep 600'; true");
    assert_eq!(pod.outcome(container.hook(&app()), "app"), Outcome::Idle);
    let trouble = agent.received::<Release>("release").remove(0).stop_trouble.unwrap();
    assert_eq!(trouble.kind, StopTroubleKind::Unhandled);
    assert!(container.init.runs() && pod.state("app").stop.is_none());
}

#[test]
fn after_giving_way_the_hooks_spare_a_stopped_worker_the_second_term() {
    let agent = Server::saying(DrainReply::default());
    let pod = Pod::new(&[TERM]).with_agent(&agent);
    let brief = |spec| HookSpec { drain_timeout: Duration::from_secs(1), own_grace: Duration::from_secs(600), ..spec };
    let (container, proxy) = (pod.container(WORKER), pod.container(IDLE));
    let mut hook = container.hook(&brief(app()));
    until("the signal is noted", || !pod.read("signals").is_empty());
    let mut follower = proxy.hook(&brief(spec("proxy", &["app"])));
    until("both stay", || pod.read("log").matches("leaving the stopped worker its own grace").count() == 2);
    pod.assert_waits(&mut hook, "app", "");
    assert!(follower.runs());
    pod.touch("go");
    assert_eq!((pod.outcome(hook, "app"), pod.outcome(follower, "proxy")), (Outcome::Exited, Outcome::Followed));
    assert_eq!(pod.read("signals"), "TERM\n");
}

#[test]
fn an_http_stop_is_retried_until_it_works_and_keeps_its_secret() {
    let (agent, worker) = (Server::saying(DrainReply::default()), Server::frozen());
    worker.answer(503, "hunter2");
    let stop = format!("http:PUT :{}/drain?key=hunter2", worker.port);
    let settings = [("stop", &*stop), ("stop-headers", "X-Key: $(KEY)"), ("stop-body", r#"{"key":"$(KEY)"}"#)];
    let pod = Pod::new(&[&settings[..], &[HOLDS, AT_ONCE]].concat()).with_agent(&agent);
    let (container, job) = (pod.container(IDLE), pod.job().unwrap());
    let hook = crate::pod::Running::start(container.hook_command(&app()).env("KEY", "hunter2\n"));
    let trouble = || agent.received::<DrainRequest>("drain").pop().and_then(|request| request.stop_trouble);
    until("the failure is reported", || trouble().is_some_and(|trouble| trouble.reason.ends_with("HTTP status 503")));
    worker.say("ok");
    until("the stop works", || pod.state("app").stop.is_some());
    let calls = worker.calls();
    job.finish();
    assert_eq!(pod.outcome(hook, "app"), Outcome::Idle);

    let (head, body) = calls.last().unwrap();
    assert!(head.starts_with("PUT /drain?key=hunter2 ") && head.contains("x-key: hunter2\r\n"), "{head}");
    assert_eq!((body.as_str(), worker.calls().len()), (r#"{"key":"hunter2"}"#, calls.len()));
    assert!(!format!("{}{:?}", pod.read("log"), agent.calls()).contains("hunter2"));
}

#[test]
fn an_exec_stop_runs_once_beside_a_second_copy() {
    let pod = Pod::new(&[("stop", "exec:sh -c 'echo quiet >>stops; sleep 0.3'"), HOLDS, AT_ONCE]);
    let container = pod.container(IDLE);
    for hook in [container.hook(&app()), container.hook(&app())] {
        assert_eq!(pod.outcome(hook, "app"), Outcome::Idle);
    }
    assert_eq!(pod.read("stops"), "quiet\n");
}

#[test]
fn a_stop_file_is_made_only_once_the_pod_is_deleted() {
    let agent = Server::saying(DrainReply { deletion: Deletion::NotDeleted, ..DrainReply::default() });
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("stop");
    let pod = Pod::new(&[("stop", &format!("file:{}", file.display())), HOLDS, AT_ONCE]).with_agent(&agent);
    let container = pod.container(IDLE);
    let job = pod.job().unwrap();
    assert_eq!(pod.outcome(container.hook(&app()), "app"), Outcome::NotDeleted);
    assert!(!file.exists());
    agent.say(DrainReply { deletion: Deletion::Deleted { grace_seconds: 9999 }, ..DrainReply::default() });
    let hook = container.hook(&app());
    until("the file is made", || file.exists());
    job.finish();
    assert_eq!(pod.outcome(hook, "app"), Outcome::Idle);
}
