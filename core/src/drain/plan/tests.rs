use super::Approach::{AtOnce, LeastWork, NoWork, StopIntake, StopWorker};
use super::*;
use crate::objects::injection::PreStop;
use crate::objects::keys;
use crate::policy::Shape;
use crate::testing::{pod, strings};

const TERM: u64 = 1 << 14;
const CONT: u64 = 1 << 17;
const TSTP: u64 = 1 << 19;
const CELERY: &str = "/usr/bin/python3 /usr/local/bin/celery -A tasks worker";
const FORWARDS: &str = "#!/bin/sh\n# Do not wait for it.\nstop() { kill -TERM \"$pid\"; wait $pid; }\ntrap stop TERM\ncelery worker & pid=$!\nwait $pid";

/// A parent, a command and the signals that it catches. The pids count from 1.
type Row<'a> = (u32, &'a str, u64);

fn plan_with(rows: &[Row], settings: &[(&str, &str)], spec: &HookSpec) -> Plan {
    let process = |(pid, &(parent, command, catches)): (u32, &Row)| Process {
        pid,
        parent,
        group: pid,
        start_ticks: pid.into(),
        command: command.into(),
        catches,
        ..Process::default()
    };
    let processes: Vec<_> = (1..).zip(rows).map(process).collect();
    let shape = Shape::of_hook(&HookSpec { observed: true, ..spec.clone() });
    let (labels, annotations) = (strings(&[(keys::MODE, "job")]), pod("job", settings).metadata.annotations);
    let policy = &Policy::resolve_running(&labels, &annotations, &shape, stop_target::recognise(&processes)).unwrap();
    let read = &|path: &str| (path == "/start.sh").then(|| FORWARDS.to_owned());
    InsideView { policy, spec, processes: &processes, read, tini_signals_group: false }.choose().plan
}

fn plan(rows: &[Row], settings: &[(&str, &str)]) -> Plan {
    plan_with(rows, settings, &HookSpec::from_flags(&[]))
}

#[test]
fn a_known_worker_is_ended_by_what_stands_above_it() {
    for (wrapper, catches, approach) in [
        ("/sbin/tini -- celery worker", 0, AtOnce),
        ("/sbin/tini -g -- celery worker", 0, StopWorker),
        ("dumb-init celery worker", 0, StopWorker),
        ("sh -c celery worker; true", 0, StopWorker),
        ("su -m nobody -c celery worker", TERM, StopWorker),
        ("timeout -k 5 1d celery worker", TERM, StopWorker),
        ("/usr/bin/python3 /usr/bin/supervisord", TERM, StopWorker),
        ("bash -c trap clean-up EXIT; celery worker", TERM, StopWorker),
        ("/bin/sh /start.sh", TERM, AtOnce),
        ("/bin/busybox sh -ec trap 'kill $A; wait $A; clean-up' TERM; celery worker & A=$!; wait", TERM, AtOnce),
        ("sh -c trap 'kill $!' TERM; celery worker & wait", TERM, NoWork),
        ("sh -c trap 'kill -QUIT $!; wait' TERM; celery worker & wait", TERM, NoWork),
        ("sh -c trap 'kill 0; wait' TERM; celery worker & wait", TERM, NoWork),
        ("sh /unreadable.sh", TERM, NoWork),
        ("python3 launch.py", TERM, NoWork),
    ] {
        assert_eq!(
            plan(&[(0, wrapper, catches), (1, CELERY, TERM), (2, CELERY, TERM)], &[]).approach,
            approach,
            "{wrapper}"
        );
    }
}

#[test]
fn several_workers_are_signalled_only_if_their_script_outlives_them_all() {
    for (script, catches, approach) in [
        ("sh -c a & b & wait", 0, StopWorker),
        ("sh -c a & b & wait -n", 0, NoWork),
        ("sh -c a & b", 0, NoWork),
        ("sh -c trap 'kill $A $B; wait $A $B; clean-up' TERM; a & b & wait -n", TERM, AtOnce),
    ] {
        assert_eq!(
            plan(&[(0, script, catches), (1, CELERY, TERM), (1, CELERY, TERM)], &[]).approach,
            approach,
            "{script}"
        );
    }
}

#[test]
fn a_signal_is_trusted_only_where_this_process_will_finish_on_it() {
    let gauge = ("gauge", ":9090/jobs");
    type Case<'a> = (&'a [Row<'a>], &'a [(&'a str, &'a str)], Approach);
    let cases: &[Case] = &[
        (&[(0, CELERY, TERM)], &[], AtOnce),
        (&[(0, CELERY, TERM)], &[gauge], AtOnce),
        (&[(0, CELERY, 0)], &[], NoWork),
        (&[(0, CELERY, TERM)], &[("preset", "none")], LeastWork),
        (&[(0, CELERY, TERM)], &[("stop", "signal:TERM")], StopWorker),
        (&[(0, CELERY, TERM)], &[("holds", "true")], LeastWork),
        (&[(0, "python3 run.py", TERM)], &[("preset", "celery")], AtOnce),
        (&[(0, "sidekiq 7.0 app [0 of 5 busy]", TERM | TSTP)], &[], StopIntake),
        (&[(0, "php artisan queue:work", TERM | CONT)], &[], AtOnce),
        (&[(0, "php artisan queue:work", TERM)], &[], NoWork),
        (&[(0, "sh start.sh", 0), (1, "php artisan queue:work", TERM)], &[], NoWork),
        (&[(0, "airflow edge worker", TERM), (1, "airflow serve-logs", TERM)], &[], NoWork),
        (&[(0, "airflow edge worker", TERM)], &[("preset", "airflow")], NoWork),
        (&[(0, "buildkite-agent start", TERM)], &[], AtOnce),
        (&[(0, "buildkite-agent start --kubernetes-exec", TERM)], &[], NoWork),
        (&[(0, "arq jobs.Settings", TERM)], &[], NoWork),
        (&[(0, "prefect worker start", TERM)], &[gauge], NoWork),
        (&[(0, "worker", TERM)], &[gauge], LeastWork),
        (&[(0, "worker", 0)], &[gauge], NoWork),
        (&[(0, "sh -c worker; true", 0), (1, "worker", TERM)], &[gauge], NoWork),
        (&[(0, "worker", 0)], &[("stop", "http::8080/drain")], StopIntake),
    ];
    for (rows, settings, approach) in cases {
        assert_eq!(plan(rows, settings).approach, *approach, "{rows:?} {settings:?}");
    }
}

#[test]
fn the_pods_own_pre_stop_and_stop_signal_are_taken_into_account() {
    let approach = |worker, spec| plan_with(&[(0, worker, TERM)], &[], &spec).approach;
    let running = |script: &str| HookSpec {
        pre_stop: Some(PreStop::Exec { command: ["sh", "-c", script].map(String::from).into() }),
        ..HookSpec::from_flags(&[])
    };
    assert_eq!(approach(CELERY, running("deregister; kill -TERM 1")), AtOnce);
    assert_eq!(approach(CELERY, running("kill -9 1")), NoWork);
    assert_eq!(approach("dramatiq actors", running("kill 1")), NoWork, "the kubelet's TERM would be its second");
    assert_eq!(approach(CELERY, HookSpec::from_flags(&["--stop-signal=SIGQUIT".into()])), StopWorker);

    let finishes = |worker, script| plan_with(&[(0, worker, TERM)], &[], &running(script)).finishes_jobs;
    assert!(finishes(CELERY, "/deregister.sh") && finishes("rq worker", "sleep 5"));
    assert!(!finishes("rq worker", "kill -INT 1; sleep 5"), "the kubelet's TERM is its second signal");
    assert!(!finishes("rq worker", "/pre-stop.sh"));
}

#[test]
fn an_exit_code_is_evidence_only_if_it_is_the_workers_own() {
    let within = |rows: &[Row]| plan(rows, &[]).finishes_within;
    assert_eq!(within(&[(0, CELERY, TERM)]), Some(u64::MAX));
    assert_eq!(within(&[(0, "dramatiq actors", TERM)]), Some(600));
    assert_eq!(within(&[(0, "/bin/sh /start.sh", TERM), (1, CELERY, TERM)]), None);
    assert_eq!(within(&[(0, "sh -c celery worker; true", 0), (1, CELERY, TERM)]), None);
    assert_eq!(within(&[(0, "worker", TERM)]), None);
}
