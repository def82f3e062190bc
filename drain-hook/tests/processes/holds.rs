//! `drain-hook run` and the sidecar.

use std::fs;
use std::io::{Write, read_to_string};
use std::net::{Shutdown, TcpStream};
use std::os::unix::process::CommandExt;

use idlefirst_core::protocol::hold::{MAX_HOLDS, MAX_NAME_BYTES};
use idlefirst_core::protocol::wire::{Deletion, DrainReply, Outcome, Report, ReportReply};
use idlefirst_core::work::Reading;
use rustix::process::Signal;

use crate::pod::{HOLDS, IDLE, PROGRAM, Pod, Running, app, is_root, until};
use crate::server::Server;

fn last_report(agent: &Server) -> Option<Report> {
    agent.received("report").pop()
}

#[track_caller]
fn until_reported(agent: &Server, holds: u32) {
    until("the count is reported", || last_report(agent).is_some_and(|report| report.holds == holds));
}

#[test]
fn run_exits_as_a_shell_would() {
    let pod = Pod::new(&[HOLDS]);
    for (arguments, code) in [
        (&["run", "--", "sh", "-c", "exit 7"][..], 7),
        (&["run", "true"], 0),
        (&["run", "--", "sh", "-c", "kill -9 $$"], 137),
        (&["run", "--", "./absent"], 127),
        (&["run", "--", "/"], 126),
        (&["run", "--"], 64),
        (&["run", "--ttl=1m", "true"], 64),
        (&["rum"], 64),
        (&["wait"], 64),
        (&["--help"], 0),
        (&["--version"], 0),
    ] {
        assert_eq!(pod.drain_hook().args(arguments).status().unwrap().code(), Some(code), "{arguments:?}");
    }
    let left = fs::read_dir(pod.path("shared/v1/holds")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(left.collect::<Vec<_>>(), ["killed"]);
}

#[test]
fn run_passes_signals_on_and_leaves_ignored_ones_ignored() {
    let pod = Pod::new(&[HOLDS]);
    let job = "trap 'exit 9' TERM; kill -HUP $$; echo; while :; do sleep 0.05; done";
    let mut job = Running::job(pod.command("nohup").args([PROGRAM, "run", "--", "sh", "-c", job])).unwrap();
    job.signal(Signal::TERM);
    assert_eq!(job.exit().code(), Some(9));
}

#[test]
fn a_hold_lasts_as_long_as_the_work_even_if_run_is_killed() {
    let agent = Server::saying(ReportReply::default());
    let pod = Pod::new(&[HOLDS]).with_agent(&agent);
    let _sidecar = pod.sidecar();
    let mut job = pod.job().unwrap();
    until_reported(&agent, 1);
    let input = job.0.stdin.take();
    drop(job);
    assert_eq!(pod.holds(), 1);
    drop(input);
    until_reported(&agent, 0);
}

#[test]
fn a_job_still_runs_when_the_shared_volume_is_unusable() {
    let pod = Pod::new(&[HOLDS]);
    fs::remove_dir_all(pod.path("shared/v1")).unwrap();
    pod.job().unwrap().finish();
    assert!(pod.read("log").contains("running with no hold"));
}

/// The kubelet goes on without the postStart if the runtime restarts under it.
#[test]
fn the_sidecar_installs_the_hook_whole_with_its_post_start_or_without() {
    for post_starts in [0, 4] {
        let pod = Pod::new(&[HOLDS]);
        let installed = pod.path("shared/drain-hook");
        fs::remove_dir_all(pod.path("shared/v1")).unwrap();
        fs::remove_file(&installed).unwrap();
        let beside: Vec<_> = (0..post_starts).map(|_| pod.command(PROGRAM).arg("install").spawn().unwrap()).collect();
        let _sidecar = pod.serving(pod.command(PROGRAM).arg("sidecar"));
        beside.into_iter().for_each(|mut post_start| assert!(post_start.wait().unwrap().success()));
        assert!(fs::read(installed).unwrap() == fs::read(PROGRAM).unwrap());
        let _job = pod.job().unwrap();
        assert_eq!(pod.holds(), 1);
    }
}

#[test]
fn holds_work_across_uids_and_outlive_the_sidecar() {
    if !is_root() {
        // Past the test runner's capture, so that it is seen.
        let note = b"NOT RUN: holds_work_across_uids_and_outlive_the_sidecar needs root\n";
        return std::io::Write::write_all(&mut std::io::stderr(), note).unwrap();
    }
    let pod = Pod::new(&[HOLDS]);
    let program = pod.path("shared/drain-hook").display().to_string();
    let strict = ["-c", "umask 077; exec \"$0\" \"$@\"", &program];
    fs::remove_dir_all(pod.path("shared/v1")).unwrap();
    fs::remove_file(&program).unwrap();
    fs::copy(PROGRAM, pod.path("image-hook")).unwrap();
    let install = pod.command("sh").args(["-c", "umask 077; ./image-hook install"]).uid(65532).gid(65532).status();
    assert!(install.unwrap().success());

    let sidecar = pod.serving(pod.command("sh").args(strict).arg("sidecar").uid(65532).gid(65532));
    let run =
        || Running::job(pod.command("sh").args(strict).args(["run", "sh", "-c", "echo; cat"]).uid(1000).gid(1000));
    let job = run().unwrap();
    assert_eq!(pod.http("PUT /v1/holds/mail").0, 200);
    assert_eq!(pod.http("GET /v1/holds").1["holds"], 2);
    drop(sidecar);

    let container = pod.container(IDLE);
    let mut hook = container.exec();
    hook.args(["--setuid=2000", "--setgid=2000", "sh"]).args(strict).args(&app().to_command()[1..]);
    let mut hook = Running::start(&mut hook);
    pod.assert_waits(&mut hook, "app", "waiting: holds: 2");
    assert_eq!(run().err(), Some(Some(75)));
    job.finish();
    pod.until_holds_are_served();
    assert_eq!(pod.http("PUT /v1/holds/mail").0, 200);
    assert_eq!(pod.http("DELETE /v1/holds/mail").0, 200);
    assert_eq!(pod.outcome(hook, "app"), Outcome::Idle);
}

#[test]
fn requests_past_a_limit_are_refused_with_the_cause() {
    let pod = Pod::new(&[HOLDS]);
    let _sidecar = pod.sidecar();
    let long_name = format!("PUT /v1/holds/{}", "x".repeat(MAX_NAME_BYTES + 1));
    for (call, status, cause) in [
        (long_name.as_str(), 400, "1 to 128"),
        ("PUT /v1/holds/", 400, "1 to 128"),
        ("PUT /v1/holds/../x", 400, "no slash"),
        ("PUT /v1/holds/a?ttl=25h", 400, "24h at most"),
        ("PUT /v1/holds/a?ttl=600", 400, "with a unit"),
        ("PUT /v1/holds/a?tll=1h", 400, "the options are"),
        ("POST /v1/holds/a", 405, "use PUT"),
        ("PUT /holds/a", 404, "/v1/holds/NAME"),
    ] {
        let (answered, body) = pod.http(call);
        assert!(answered == status && body["error"].as_str().unwrap().contains(cause), "{call}: {answered} {body}");
    }
    assert_eq!(pod.http(&format!("PUT /v1/holds/{}", "x".repeat(20_000))).0, 431);
    assert_eq!(pod.holds(), 0);

    for number in 0..MAX_HOLDS {
        assert_eq!(pod.http(&format!("PUT /v1/holds/{number}")).0, 200);
    }
    assert_eq!(pod.http("PUT /v1/holds/more").0, 429);
    assert_eq!(pod.http("PUT /v1/holds/7").0, 200);
    assert_eq!(pod.http("DELETE /v1/holds/7").0, 200);
    assert_eq!(pod.http("PUT /v1/holds/more").0, 200);
}

#[test]
fn a_hold_that_is_not_renewed_expires() {
    let pod = Pod::new(&[HOLDS]);
    let mut sidecar = pod.sidecar();
    assert_eq!(pod.http("PUT /v1/holds/kept?ttl=1h").0, 200);
    assert_eq!(pod.http("PUT /v1/holds/lost?ttl=200ms").0, 200);
    until("the hold expires", || pod.read("log").contains("hold \"lost\" expired"));
    assert_eq!(pod.holds(), 1);
    sidecar.signal(Signal::TERM);
    assert!(sidecar.exit().success());
}

#[test]
fn the_sidecar_outlasts_its_signal_only_for_the_holds_of_an_init_container() {
    for initializing in [true, false] {
        let agent = Server::saying(ReportReply { initializing, ..ReportReply::default() });
        let pod = Pod::new(&[HOLDS]).with_agent(&agent);
        let mut sidecar = pod.sidecar();
        assert_eq!(pod.http("PUT /v1/holds/first?ttl=1h").0, 200);
        until_reported(&agent, 1);
        sidecar.signal(Signal::TERM);
        if initializing {
            assert_eq!(pod.http("PUT /v1/holds/second?ttl=1h").0, 200);
            until_reported(&agent, 2);
            assert_eq!(pod.http("DELETE /v1/holds/first").0, 200);
            until_reported(&agent, 1);
            assert_eq!(pod.http("DELETE /v1/holds/second").0, 200);
            until_reported(&agent, 0);
        }
        assert!(sidecar.exit().success());
    }
}

#[test]
fn the_agent_can_close_the_gate_of_a_pod_in_which_no_hook_has_run() {
    let agent = Server::saying(ReportReply { deleted: true, closes_gate: true, ..ReportReply::default() });
    let pod = Pod::new(&[HOLDS]).with_agent(&agent);
    let _sidecar = pod.sidecar();
    until("the gate closes", || pod.http("GET /v1/holds").1["draining"] == true);
    assert_eq!(pod.http("PUT /v1/holds/new").0, 409);
}

#[test]
fn a_drain_refuses_new_holds_and_keeps_old_ones_while_the_sidecar_is_down() {
    let pod = Pod::new(&[HOLDS]);
    let (sidecar, container) = (pod.sidecar(), pod.container(IDLE));
    assert_eq!(pod.http("PUT /v1/holds/old").0, 200);
    let mut hook = container.hook(&app());
    pod.assert_waits(&mut hook, "app", "waiting: holds: 1");
    assert_eq!((pod.http("PUT /v1/holds/new").0, pod.http("PUT /v1/holds/old").0), (409, 200));

    drop(sidecar);
    let hold = fs::File::options().write(true).open(pod.path("shared/v1/holds/ttl.old")).unwrap();
    hold.set_modified(std::time::UNIX_EPOCH).unwrap();
    pod.assert_waits(&mut hook, "app", "waiting: holds: 1");
    pod.until_holds_are_served();
    assert_eq!((pod.http("PUT /v1/holds/new").0, pod.http("DELETE /v1/holds/old").0), (409, 200));
    assert_eq!(pod.outcome(hook, "app"), Outcome::Idle);
}

#[test]
fn a_caller_can_wait_until_protection_is_published() {
    let agent = Server::saying(ReportReply { protection_pending: true, ..ReportReply::default() });
    let pod = Pod::new(&[HOLDS]).with_agent(&agent);
    let _sidecar = pod.sidecar();
    assert_eq!(pod.http("PUT /v1/holds/a?wait=protected&timeout=100ms").1["protected"], false);
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| pod.http("PUT /v1/holds/b?wait=protected&timeout=60s"));
        until("it is asked for", || last_report(&agent).is_some_and(|last| last.holds == 2 && last.await_protection));
        agent.say(ReportReply { protected: true, ..ReportReply::default() });
        assert_eq!(caller.join().unwrap().1["protected"], true);
    });
}

#[test]
fn the_sidecar_reads_a_gauge_while_the_agent_asks_for_it() {
    let (agent, gauge) =
        (Server::saying(ReportReply { wants_gauge: true, ..ReportReply::default() }), Server::saying(3));
    let pod = Pod::new(&[HOLDS, ("gauge", &format!(":{}/jobs", gauge.port))]).with_agent(&agent);
    let _sidecar = pod.sidecar();
    until("it is reported", || last_report(&agent).is_some_and(|last| last.gauge == Some(Reading::Count(3.0))));
    agent.say(ReportReply::default());
    gauge.say(4);
    until("it is left out", || last_report(&agent).is_some_and(|last| last.gauge.is_none()));
}

#[test]
fn the_gate_opens_in_the_next_life_unless_the_pod_is_deleted() {
    for (deletion, reopens) in [(Deletion::NotDeleted, true), (Deletion::Deleted { grace_seconds: 99_999 }, false)] {
        let reply = |life: &str| {
            let mut reply = serde_json::json!(DrainReply { deletion, ..DrainReply::default() });
            reply["life"] = life.into();
            reply
        };
        let agent = Server::saying(reply("first"));
        let pod = Pod::new(&[HOLDS]).with_agent(&agent);
        let (_sidecar, first) = (pod.sidecar(), pod.container(IDLE));
        until_reported(&agent, 0);
        let spec =
            idlefirst_core::objects::injection::HookSpec { own_grace: std::time::Duration::from_secs(600), ..app() };
        assert_eq!(pod.outcome(first.hook(&spec), "app"), if reopens { Outcome::NotDeleted } else { Outcome::Idle });
        let run = [PROGRAM, "run", "true"];
        assert_eq!(first.exec().args(run).status().unwrap().code(), Some(75));
        assert_eq!(pod.http("PUT /v1/holds/a").0, 409);

        let mut dying = TcpStream::connect(("127.0.0.1", pod.sidecar_port)).unwrap();
        dying
            .write_all(b"PUT /v1/holds/orphan HTTP/1.1\r\n\r\n")
            .and_then(|()| dying.shutdown(Shutdown::Write))
            .unwrap();
        assert_eq!(pod.holds(), 0);

        // Start times count in ticks of 10 ms.
        std::thread::sleep(std::time::Duration::from_millis(20));
        let second = pod.container(IDLE);
        agent.say(reply("second"));
        assert_eq!(second.exec().args(run).status().unwrap().success(), reopens);
        assert_eq!(pod.http("PUT /v1/holds/a").0 == 200, reopens);
        assert!(
            read_to_string(dying).unwrap().starts_with("HTTP/1.1 409"),
            "the first life gets no hold in the second"
        );
    }
}

/// As BullMQ's `close` does, the worker waits for a job that it had fetched, and that has yet to take its hold.
#[test]
fn a_stopped_worker_still_gets_the_holds_of_jobs_that_it_had_fetched() {
    let pod = Pod::new(&[HOLDS, ("stop", "signal:TERM")]);
    let last_job = "until shared/drain-hook run -- touch done; do sleep 1; done; exit";
    let container = pod.container(&format!("trap '{last_job}' TERM; touch ready; while :; do sleep 0.05; done"));
    let mut hook = container.hook(&app());
    hook.exit();
    assert!(pod.path("done").exists());
}

#[test]
fn a_hold_whose_command_was_killed_is_counted_apart() {
    let pod = Pod::new(&[HOLDS]);
    let killed = || idlefirst_sources::holds::Volume::new(&pod.path("shared")).holds().killed();
    pod.job().unwrap().finish();
    assert!(!pod.drain_hook().args(["run", "false"]).status().unwrap().success());
    assert_eq!(killed(), 0);
    let mut job = pod.job().unwrap();
    job.signal_child(Signal::KILL);
    job.exit();
    assert_eq!(killed(), 1);
}
