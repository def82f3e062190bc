use super::*;
use crate::policy::Source;
use crate::testing::{at, pod};

const WORKING: Activity = Activity::Working { source: Source::Gauge, amount: 1.0 };
const DELETED: Deletion = Deletion::Deleted { grace_seconds: 60 };

/// The hook of `app` first called at 10 s.
fn called() -> AgentSession {
    let mut session = AgentSession::begin(0, None, at(0), at(10));
    session.note_call("app", at(10));
    session
}

fn request() -> DrainRequest {
    DrainRequest { container: "app".into(), deletion: DELETED, ..DrainRequest::default() }
}

#[test]
fn a_hook_hears_of_quiet_at_once_but_only_from_a_fresh_reading() {
    use Activity::{Measuring, Quiet, Stopped};
    // What is seen, the answer at once, and the answer at the heartbeat.
    for (observation, at_once, at_heartbeat) in [
        (Observation::Fresh(Quiet), Some(Quiet), Quiet),
        (Observation::Stale(Quiet), None, Measuring),
        (Observation::Settled(Quiet), None, Quiet),
        (Observation::Settled(Stopped), None, Stopped),
        (Observation::Fresh(WORKING), None, WORKING),
        (Observation::Stale(WORKING), None, WORKING),
    ] {
        let answer = |deletion, due| called().answer(&request(), observation.clone(), deletion, due);
        assert_eq!(answer(DELETED, false), at_once, "{observation:?}");
        assert_eq!(answer(DELETED, true), Some(at_heartbeat.clone()), "{observation:?}");
        assert_eq!(answer(Deletion::Forced, false), Some(at_heartbeat), "a new deletion, with {observation:?}");
    }
}

#[test]
fn a_reading_slower_than_the_heartbeat_still_counts_and_counts_once() {
    let mut session = called();
    session.answer(&request(), Observation::Stale(Activity::Quiet), DELETED, true);
    session.note_call("app", at(11));
    session.note_call("helper", at(11));
    assert_eq!(session.asked_at("app"), Some(at(10)));
    session.answer(&request(), Observation::Fresh(Activity::Quiet), DELETED, false);
    session.note_call("app", at(13));
    assert_eq!(["app", "helper"].map(|name| session.asked_at(name)), [Some(at(13)), Some(at(11))]);
}

#[test]
fn only_a_live_read_shows_that_a_pod_is_not_deleted() {
    let (running, mut session) = (pod("job", &[]), called());
    let deleted = |grace| {
        let mut pod = running.clone();
        (pod.metadata.deletion_timestamp, pod.metadata.deletion_grace_period_seconds) = (Some(at(70)), grace);
        pod
    };
    assert_eq!(session.deletion(&running, false, Deletion::Unknown, at(10)), Deletion::Unknown);
    assert_eq!([10, 11, 12].map(|second| session.take_live_read(at(second))), [true, false, true]);
    session.note_live_read(&running);
    assert!(!session.take_live_read(at(99)));
    for (pod, gone, deletion) in [
        (running.clone(), false, Deletion::NotDeleted),
        (running.clone(), true, Deletion::Forced),
        (deleted(Some(60)), false, DELETED),
        (deleted(Some(0)), false, Deletion::Forced),
        (deleted(None), false, Deletion::Unknown),
    ] {
        assert_eq!(session.deletion(&pod, gone, Deletion::Unknown, at(10)), deletion);
    }
}

#[test]
fn a_later_deletion_leaves_what_it_grants_from_then_on() {
    let pod = pod("job", &[]);
    // Seconds into the drain and the grace that the pod then shows, and the grace from the first deletion that follows.
    for (deletions, told) in [
        (&[(0, 14_400)][..], 14_400),
        (&[(0, 14_400), (32, 41)], 74),
        (&[(0, 14_400), (32, 41), (40, 41)], 74),
        (&[(0, 14_400), (32, 41), (42, 1)], 74),
        (&[(0, 14_400), (70, 1)], 142),
        (&[(0, 50), (32, 41)], 50),
    ] {
        let mut session = called();
        let restated =
            deletions.iter().map(|(second, shown)| session.restate(*shown, &pod, Deletion::Unknown, at(10 + second)));
        assert_eq!(restated.collect::<Vec<_>>().pop(), Some(told), "{deletions:?}");
    }
    let heard = Deletion::Deleted { grace_seconds: 14_400 };
    assert_eq!(called().restate(41, &pod, heard, at(42)), 74, "a new agent learns of the first from the hook");
}

#[test]
fn a_restarted_agent_repeats_nothing_that_the_last_one_reported() {
    let failed = Some(StopTroubleKind::Failed);
    for (agent_started, trouble, news) in
        [(0, failed, [true, true]), (9, failed, [false, false]), (9, None, [false, true])]
    {
        let mut session = AgentSession::begin(4000, trouble, at(agent_started), at(10));
        assert_eq!((session.since(), [session.announce(), session.report_trouble()]), (at(6), news));
        assert_eq!([session.announce(), session.report_trouble()], [false, false]);
        assert_eq!([session.conclude(at(11)), session.conclude(at(12))], [true, false]);
    }
}

#[test]
fn silence_ends_no_drain_of_a_deleted_pod_whose_worker_runs() {
    for (deleted, worker_left, second, meaning) in [
        (true, false, 9999, None),
        (true, true, 15, None),
        (true, true, 16, Some(Silence::WorkerExited)),
        (false, false, 15, None),
        (false, false, 16, Some(Silence::Restarted)),
        (false, true, 16, Some(Silence::Restarted)),
    ] {
        assert_eq!(called().silence(deleted, worker_left, at(second)), meaning, "{deleted} {worker_left} {second}");
    }
}
