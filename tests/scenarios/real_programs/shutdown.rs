//! Real workers under the entrypoints and preStop hooks that images have, with the label alone.

use idlefirst_tests::*;

use super::programs::*;
use super::{deploy, wait_detail};

const CELERY_COMMAND: &str = "celery --app=tasks worker --concurrency=1";

fn under<'t>(example: Example<'t>, script: &str) -> Example<'t> {
    // The kubelet would read `$$` as `$`.
    example.command(|_| vec!["busybox".into(), "sh".into(), "-c".into(), script.replace('$', "$$")])
}

fn note(text: &str) -> String {
    format!(r#"python3 -c "import ledger; ledger.record(\"note\", \"{text}\")""#)
}

fn wait_recognised(t: &Test, pod: &str, program: &Program) {
    wait_detail(t, pod, &format!(r#""recognised":"{}""#, program.name));
}

/// Deletes the pod in mid-job, lets the job outlast the pod's own grace, and waits until the pod has gone.
fn drain_in_mid_job(t: &Test, program: &Program, pod: &str) {
    wait_recognised(t, pod, program);
    program.start_job(t, pod, "wait");
    t.delete(pod);
    holds_for(secs(7), "the pod stays for its job", || t.exists(pod) && t.is_working(pod));
    t.end_jobs(pod);
    t.wait_gone(pod);
    assert_eq!(t.jobs_cut(), 0);
}

fn finishes_with_a_clean_result_and_no_warning(program: &Program) {
    let t = Test::shared();
    let pod = deploy(program.example(&t).grace(3));
    drain_in_mid_job(&t, program, &pod);
    let nodes: Vec<_> = t.nodes().iter().map(ResourceExt::name_any).collect();
    eventually("it is clean", || {
        let results: Vec<_> = nodes.iter().flat_map(|node| t.results(node, program.name)).collect();
        if results == ["clean"] { Ok(()) } else { Err(results) }
    });
    let warnings = format!("--field-selector=type=Warning,involvedObject.name={pod}");
    assert_eq!(t.kubectl(&["get", "events", "--output=name", &warnings]), "", "{:?}", t.events(&pod));
}

#[test]
fn celery_finishes_with_a_clean_result_and_no_warning() {
    finishes_with_a_clean_result_and_no_warning(&CELERY);
}

#[test]
fn so_does_rq() {
    finishes_with_a_clean_result_and_no_warning(&RQ);
}

#[test]
fn so_does_dramatiq() {
    finishes_with_a_clean_result_and_no_warning(&DRAMATIQ);
}

#[test]
fn two_celery_workers_under_a_trap_finish_and_clean_up() {
    let t = Test::shared();
    let workers = format!("{CELERY_COMMAND} -n a & A=$!; {CELERY_COMMAND} -n b & B=$!");
    let script = format!("trap 'kill $A $B; wait $A $B; {}' TERM; {workers}; wait -n", note("cleaned-up"));
    let pod = deploy(under(CELERY.example(&t).grace(10), &script));
    drain_in_mid_job(&t, &CELERY, &pod);
    assert_eq!(t.notes(&pod), ["cleaned-up"]);
}

#[test]
fn celerys_own_pre_stop_runs_though_it_signals_the_worker() {
    let t = Test::shared();
    let script = format!("{}; kill -TERM 1", note("deregistered"));
    let pod = deploy(CELERY.example(&t).grace(5).pre_stop(&["sh", "-c", &script]));
    drain_in_mid_job(&t, &CELERY, &pod);
    assert_eq!(t.notes(&pod), ["deregistered"]);
}

#[test]
fn idle_celery_with_a_thread_that_outlives_its_shutdown_goes() {
    let t = Test::shared();
    let example = super::with(CELERY.example(&t), "--pool=threads --include=lingering_thread");
    let pod = deploy(example);
    drain_in_mid_job(&t, &CELERY, &pod);
}

#[test]
fn celerys_exit_is_put_off_for_a_hold_and_for_a_job_beside_it() {
    let t = Test::shared();
    let job = r#"python3 -c "import ledger; ledger.job('spin-25')""#;
    let pod = deploy(under(CELERY.example(&t), &format!("{job} & {CELERY_COMMAND}; true")));
    wait_recognised(&t, &pod, &CELERY);
    t.delete(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.runs(&pod).iter().map(|run| run.finished.is_some()).collect::<Vec<_>>(), [true]);

    let pod = t.settled("celery").remove(0);
    wait_recognised(&t, &pod, &CELERY);
    eventually("its job is over", || t.runs(&pod).first().is_some_and(|run| run.finished.is_some()));
    assert!(t.plugin(&["hold", &pod, "--for=2h", "-n", &t.namespace], "").status.success());
    eventually("it is held", || t.agent_view(&pod)["reason"] == "held by busy-until");
    t.kubectl(&["scale", "deployment/celery", "--replicas=0"]);
    holds_for(secs(10), "the pod stays", || t.exists(&pod));
    assert!(t.plugin(&["unhold", &pod, "-n", &t.namespace], "").status.success());
    t.wait_gone(&pod);
}

#[test]
fn laravel_without_pcntl_is_not_signalled_in_mid_job() {
    let t = Test::shared();
    let pod = deploy(under(RQ.example(&t), "php8.2 artisan queue:work; true"));
    eventually("it works", || t.is_working(&pod));
    t.delete(&pod);
    holds_for(secs(7), "the job runs on", || t.is_working(&pod));
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert!(t.runs(&pod)[0].finished.is_some());
}

#[test]
#[ignore = "make real-programs"]
fn pgbouncer_finishes_a_transaction_in_which_its_client_pauses() {
    let (managed, stock) = beside_stock(|stock| {
        let t = Test::shared();
        let example = worker("pgbouncer", "pgbouncer pgbouncer.ini", Broker::Postgres, "").example(&t);
        let pod = if stock { example.stock().deploy(1).remove(0) } else { deploy(example) };
        let address = t.pod(&pod).ip().unwrap();
        eventually("it listens", || std::net::TcpStream::connect((address, 6432)));
        let client = t.real_pod(
            "client",
            &["sh", "-c", &format!("python3 transaction.py {address}; echo over; sleep inf")],
            None,
        );
        eventually("the transaction is open", || t.is_working(&client));
        t.delete(&pod);
        if stock {
            t.wait_gone(&pod);
        } else {
            holds_for(secs(20), "the pod stays for the transaction", || t.exists(&pod));
        }
        t.ask_to_end_jobs(&client);
        eventually("the client has ended", || t.logs(&client, "client").contains("over"));
        t.wait_gone(&pod);
        t.runs(&client)[0].finished.is_some()
    });
    assert!(managed && !stock);
}
