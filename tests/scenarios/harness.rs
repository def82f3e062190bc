//! The count of jobs cut, on which every other scenario rests, is itself right.

use idlefirst_tests::*;

#[test]
fn the_ledger_tells_cut_jobs_from_finished_ones() {
    let t = Test::shared();
    let history = t.history();
    let dies = t.worker("dies").stock().pod();
    let killed = t.worker("killed").stock().arg("--on-term=ignore").grace(1).pod();
    let finishes = t.worker("finishes").stock().arg("--on-term=finish").grace(600).pod();
    let stays = t.worker("stays").stock().deployment(1).remove(0);
    for pod in [&dies, &killed, &finishes, &stays] {
        t.start_job(pod, Job::sleep());
    }
    assert!(t.http(&stays, WORKER_PORT, "GET", "/metrics").unwrap().body.ends_with("jobs_running 1\n"));

    t.delete(&dies);
    t.delete(&finishes);
    assert_eq!(t.evict(&killed, None).status, 201);
    t.wait_gone(&dies);
    t.wait_gone(&killed);
    t.wait_note(&finishes, "signal TERM");

    assert_eq!(t.workers_cut(), ["dies", "killed"]);
    assert_eq!(t.notes(&killed), ["up", "signal TERM"]);
    history.when(&finishes, std::time::UNIX_EPOCH, |change| change.gone);
}
