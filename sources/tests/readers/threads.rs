use std::path::Path;
use std::time::{Duration, Instant};

use idlefirst_sources::threads::{MOST_READ, Threads};

use crate::fixtures::Tree;

fn thread(tree: &Tree, pid: u32, id: u32, ran_ms: u64, waited_ms: u64) {
    tree.write(&format!("{pid}/task/{id}/schedstat"), format!("{} {} 7\n", ran_ms * 1_000_000, waited_ms * 1_000_000));
}

fn read(threads: &mut Threads, tree: &Tree, pids: &[u32]) -> (u128, u128) {
    let time = threads.read(tree.root(), pids);
    (time.ran.as_millis(), time.waited.as_millis())
}

#[test]
fn waits_are_summed_over_threads_and_processes_since_the_last_read() {
    let (tree, mut threads) = (Tree::new(), Threads::default());
    thread(&tree, 1, 1, 9000, 9000);
    thread(&tree, 1, 2, 9000, 9000);
    assert_eq!(read(&mut threads, &tree, &[1]), (0, 0), "the past is not demand");
    thread(&tree, 1, 1, 9500, 9400);
    thread(&tree, 1, 2, 9100, 9300);
    thread(&tree, 5, 5, 50, 60);
    assert_eq!(read(&mut threads, &tree, &[1, 5]), (650, 760), "a new thread counts from its start");
}

#[test]
fn a_thread_that_is_gone_garbled_or_renumbered_adds_nothing() {
    let (tree, mut threads) = (Tree::new(), Threads::default());
    (1..=3).for_each(|id| thread(&tree, 1, id, 100, 100));
    read(&mut threads, &tree, &[1]);
    thread(&tree, 1, 1, 110, 120);
    thread(&tree, 1, 2, 5, 5);
    tree.write("1/task/3/schedstat", b"\xff x");
    assert_eq!(read(&mut threads, &tree, &[1, 404]), (10, 20));
}

#[test]
fn among_many_threads_the_few_that_run_are_found_and_followed() {
    let (tree, mut threads) = (Tree::new(), Threads::default());
    (1..=1000).for_each(|id| thread(&tree, 1, id, 1, 1));
    let rounds = (1..=12).map(|round| {
        [3, 500, 999].into_iter().for_each(|id| thread(&tree, 1, id, round * 100, round * 200));
        read(&mut threads, &tree, &[1])
    });
    assert_eq!(rounds.collect::<Vec<_>>()[9..], [(300, 600); 3]);
}

#[test]
fn no_round_reads_more_than_the_bound() {
    let (tree, mut threads) = (Tree::new(), Threads::default());
    let pids: Vec<u32> = (1..=400).collect();
    for round in 1..=4 {
        pids.iter().for_each(|pid| thread(&tree, *pid, *pid, round, round));
        let (counted, _) = read(&mut threads, &tree, &pids);
        assert!(counted <= MOST_READ as u128 && (round == 1 || counted >= 100), "{counted}");
    }
}

#[test]
fn this_kernel_shows_more_threads_than_cores_waiting() {
    let (mut threads, own) = (Threads::default(), [std::process::id()]);
    threads.read(Path::new("/proc"), &own);
    let spinners = std::thread::available_parallelism().unwrap().get() * 2;
    let (spun, was_read) = (std::sync::Barrier::new(spinners + 1), std::sync::Barrier::new(spinners + 1));
    let until = Instant::now() + Duration::from_millis(200);
    let time = std::thread::scope(|scope| {
        for _ in 0..spinners {
            scope.spawn(|| {
                while Instant::now() < until {}
                spun.wait();
                was_read.wait();
            });
        }
        spun.wait();
        let time = threads.read(Path::new("/proc"), &own);
        was_read.wait();
        time
    });
    assert!(time.waited > Duration::from_millis(20), "{time:?}");
}
