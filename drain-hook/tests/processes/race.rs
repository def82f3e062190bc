//! Taking a hold against closing the gate.

use std::fs;
use std::time::Duration;

use crate::pod::{HOLDS, IDLE, Pod, app, until};

/// Ends a job.
type Finish<'a> = Box<dyn FnOnce() + 'a>;

/// Starts a hook and then a job, again and again. The gap between them shrinks when the job is refused and grows when
/// it is not, so that it stays where the two collide.
fn race(take_hold: fn(&Pod) -> Option<Finish<'_>>) {
    let rounds = if std::env::var_os("IDLEFIRST_TEST_SOAK").is_some() { 5000 } else { 100 };
    let pod = Pod::new(&[HOLDS]);
    let (_sidecar, container) = (pod.sidecar(), pod.container(IDLE));
    let (mut gap, mut refused, mut waited_for) = (Duration::ZERO, 0, 0);
    while refused + waited_for < rounds || refused == 0 || waited_for == 0 {
        assert!(refused + waited_for < rounds + 1000, "no collision: {refused} refused, {waited_for} waited for");
        let mut hook = container.hook(&app());
        std::thread::sleep(gap);
        if let Some(finish) = take_hold(&pod) {
            until("the hook sees the hold, or leaves", || pod.state("app").seen_busy || !hook.runs());
            assert!(hook.runs() && pod.state("app").outcome.is_none(), "a job started, and was not waited for");
            finish();
            (waited_for, gap) = (waited_for + 1, gap.mul_f32(1.05) + Duration::from_micros(100));
        } else {
            (refused, gap) = (refused + 1, gap.mul_f32(0.93));
        }
        assert!(hook.exit().success());
        fs::remove_file(pod.path("shared/v1/hooks/app.json")).unwrap();
    }
    println!("{refused} refused, {waited_for} waited for, none lost");
}

#[test]
fn a_run_that_races_the_gate_is_refused_or_waited_for() {
    race(|pod| match pod.job() {
        Ok(job) => Some(Box::new(|| job.finish())),
        Err(code) => {
            assert_eq!(code, Some(75));
            None
        }
    });
}

#[test]
fn an_http_hold_that_races_the_gate_is_refused_or_waited_for() {
    race(|pod| match pod.http("PUT /v1/holds/job").0 {
        200 => Some(Box::new(|| assert_eq!(pod.http("DELETE /v1/holds/job").0, 200))),
        status => {
            assert_eq!(status, 409);
            None
        }
    });
}
