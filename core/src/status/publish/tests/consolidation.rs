//! Several pods on one node, with the node's window.

use super::*;
use crate::protection::consolidation::{Holders, Window};

const PROTECT_AFTER: u64 = 30;
const WINDOW: u64 = 360;

fn worker(settings: &[(&str, &str)]) -> Play {
    Play::new("job", &[&[("idle-after", "10s"), ("protect-after", "30s")], settings].concat()).hooked()
}

/// A pod that has finished one job of a minute, on a node whose window has just opened.
fn in_window(mut play: Play) -> Play {
    play.run(60, BUSY).run(1, QUIET).window_is_open = true;
    play
}

#[test]
fn in_the_window_a_new_job_relies_on_the_drain_until_the_window_closes() {
    let mut play = in_window(worker(&[]));
    assert!(!play.run(200, BUSY).restart().run(200, BUSY).is_protected());
    assert!(play.publisher.detail().unwrap().has_work_at_stake(), "the guard still covers it");
    play.window_is_open = false;
    assert!(play.run(1, BUSY).is_protected());
}

#[test]
fn a_job_that_the_drain_might_not_save_is_protected_in_the_window_too() {
    let mut first_job = worker(&[]);
    first_job.window_is_open = true;
    let mut deleted = in_window(worker(&[]));
    deleted.pod.metadata.deletion_timestamp = Some(at(61));
    for (what, mut play) in [
        ("nothing is known of its jobs", first_job),
        ("it cannot stop its intake", in_window(worker(&[("holds", "false")]))),
        ("it has no hook", in_window(Play::new("job", &[("protect-after", "30s")]))),
        ("its owner wants every job protected", in_window(worker(&[("protect-after", "0s")]))),
        ("a job has taken over half the drain timeout", in_window(worker(&[("drain-timeout", "100s")]))),
        ("it drains", deleted),
    ] {
        assert!(play.run(PROTECT_AFTER + 1, BUSY).is_protected(), "{what}");
    }
    let mut play = in_window(worker(&[("drain-timeout", "10m")]));
    assert!(!play.run(300, BUSY).is_protected());
    assert!(play.run(2, BUSY).is_protected(), "this job has grown too long");
}

#[test]
fn only_a_pod_that_relies_on_its_drain_is_handed_to_cluster_autoscaler() {
    let (mut waiting, mut protected) = (in_window(worker(&[])), worker(&[]));
    let keeps_grace = |play: &mut Play, node_is_removed| {
        play.node_is_removed = node_is_removed;
        play.run(60, BUSY).publisher.detail().unwrap().keeps_grace
    };
    assert_eq!([false, true, false].map(|is_removed| keeps_grace(&mut waiting, is_removed)), [false, true, false]);
    assert!(!keeps_grace(&mut protected, true));
}

/// A pod whose slots each run jobs of the given lengths for ever.
struct Worker {
    play: Play,
    policy: Policy,
    /// For each slot, the second at which its job began and the one at which it ends.
    slots: Vec<(u64, u64)>,
    /// Its source tells when each job began. If not, it shows a zero whenever no job runs.
    has_starts: bool,
    /// The last second at which a job ends that the pod was protected for.
    protected_until: u64,
}

impl Worker {
    fn step(&mut self, second: u64, window_is_open: bool, lengths: &mut impl Iterator<Item = u64>) {
        let pause = u64::from(!self.has_starts);
        for slot in self.slots.iter_mut().filter(|(_, ends)| *ends <= second) {
            *slot = (second + pause, second + pause + lengths.next().unwrap());
        }
        let running: Vec<_> = self.slots.iter().filter(|(began, _)| *began <= second).collect();
        let was_protected = self.play.is_protected();
        self.play.window_is_open = window_is_open;
        self.play.job_starts = JobStarts::of(running.iter().map(|(began, _)| at(*began))).filter(|_| self.has_starts);
        self.play.run_under(&self.policy, 1, if running.is_empty() { QUIET } else { BUSY });
        if self.play.is_protected() && (!window_is_open || !was_protected) {
            self.protected_until = running.iter().map(|(_, ends)| *ends).fold(self.protected_until, u64::max);
        }
    }
}

/// Plays an hour, and gives the lengths of the stretches in which the node was held and those in which it was free.
fn play_node(shapes: &[(usize, bool)], lengths: &[u64], restart_at: Option<u64>) -> [Vec<u64>; 2] {
    let new = |&(slots, has_starts): &(usize, bool)| Worker {
        play: worker(&[]),
        policy: Policy::of(&worker(&[]).pod).unwrap(),
        slots: vec![(0, 0); slots],
        has_starts,
        protected_until: 0,
    };
    let (mut workers, mut lengths): (Vec<_>, _) = (shapes.iter().map(new).collect(), lengths.iter().copied().cycle());
    let (mut window, mut held) = (Window::default(), Vec::new());
    for second in 1..3600 {
        if restart_at == Some(second) {
            let awaits = |worker: &Worker| worker.play.publisher.detail().is_some_and(|own| own.awaits_consolidation);
            window = Window::resume(workers.iter().any(awaits), at(second));
            workers.iter_mut().for_each(|worker| _ = worker.play.restart());
        }
        for worker in &mut workers {
            worker.step(second, window.is_open(), &mut lengths);
            assert!(second >= worker.protected_until || worker.play.is_protected(), "lost in mid-job at {second} s");
        }
        let publishers = || workers.iter().map(|worker| &worker.play.publisher);
        let holders = Holders {
            is_held: publishers().any(Publisher::protects_a_job),
            job_ended_at: publishers().filter_map(Publisher::protected_job_ended_at).max(),
            is_leaving: false,
        };
        window.observe(holders, Duration::from_secs(WINDOW), at(second));
        held.push(workers.iter().any(|worker| worker.play.is_protected()));
    }
    let stretches =
        |is_held| held.chunk_by(bool::eq).filter(|run| run[0] == is_held).map(|run| run.len() as u64).collect();
    [true, false].map(stretches)
}

fn lengths() -> impl Strategy<Value = Vec<u64>> {
    prop::collection::vec(PROTECT_AFTER + 5..=180, 1..9)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..seeded() })]

    #[test]
    fn busy_workers_leave_their_node_free_for_a_whole_window_again_and_again(
        shapes in prop::collection::vec(prop_oneof![Just((1, false)), (1..4usize, Just(true))], 1..4),
        lengths in lengths(),
    ) {
        let [held, free] = play_node(&shapes, &lengths, None);
        prop_assert!(held.iter().all(|seconds| *seconds <= 2 * 180 + 2), "held for {held:?}");
        prop_assert!(free.iter().filter(|seconds| **seconds >= WINDOW - 1).count() >= 4, "free for {free:?}");
    }

    #[test]
    fn a_protected_job_stays_protected_to_its_end_whatever_counts_it_and_across_a_restart(
        shapes in prop::collection::vec((1..4usize, any::<bool>()), 1..4),
        lengths in lengths(),
        restart_at in 20..2000u64,
    ) {
        let [held, _] = play_node(&shapes, &lengths, Some(restart_at));
        prop_assert!(!held.is_empty());
    }
}
