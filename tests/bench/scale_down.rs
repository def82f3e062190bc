//! Scale-downs at the worst moments: while idle pods take brief holds, just as a new pod has started a job, and
//! while a part of idlefirst is frozen.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

use idlefirst_tests::report::{Row, size};
use idlefirst_tests::*;
use k8s_openapi::api::apps::v1::Deployment;

use crate::order;

/// Four for its readiness probe, two for the news to reach the API server, and two for a call that began just before.
const FROZEN_FOR_SECONDS: f64 = 8.0;

/// Plays one scale-down of a Deployment that has one idle pod, and says whether that pod was kept.
type Round = fn(&Test, &str, &str) -> bool;

/// Returns as soon as the second pod works.
fn add_working_pod(t: &Test, name: &str, idle: &str) {
    t.patch::<Deployment>(name, json!({"spec": {"replicas": 2}}));
    let new = eventually("there is a second pod", || {
        t.pods(&format!("app={name}")).into_iter().find(|pod| !pod.is_terminating() && pod.name_any() != idle)
    });
    t.start_job(&new.name_any(), Job::sleep());
}

fn just_started(t: &Test, name: &str, idle: &str) -> bool {
    add_working_pod(t, name, idle);
    t.scale(name, 1) == [idle]
}

/// A job of no length takes a hold for as long as a worker that loses the race for a job does.
fn brief_holds(t: &Test, name: &str, idle: &str) -> bool {
    add_working_pod(t, name, idle);
    t.settled(name);
    let has_chosen = AtomicBool::new(false);
    scope(|scope| {
        scope.spawn(|| {
            while !has_chosen.load(Relaxed) {
                t.push_job(idle, Job::sleep().lasting(Duration::ZERO));
                sleep(millis(50));
            }
        });
        let kept = t.scale(name, 1);
        has_chosen.store(true, Relaxed);
        kept == [idle]
    })
}

pub fn measure() -> Vec<Row> {
    let (t, rounds) = (Test::private(1), size(1, 20));
    let wrongly_chosen = |name: &str, round: Round| {
        let play = |_: &usize| {
            let is_wrong = round(&t, name, &t.settled(name)[0]);
            t.cut_runs();
            is_wrong
        };
        (0..rounds).filter(play).count() as f64
    };
    t.worker("managed").unset("idle-after").unset("protect-after").holds().deployment(1);
    t.worker("stock").stock().deployment(1);
    let row = |(what, round): (&str, Round)| {
        let what = format!("Working pods deleted before an idle one, of {rounds}: {what}");
        Row::at_most(&what, wrongly_chosen("managed", round), 0.0, "").beside(
            "stock",
            wrongly_chosen("stock", round),
            "",
        )
    };
    [("just started", just_started as Round), ("brief holds", brief_holds)].map(row).into()
}

/// Replicas go from four to eight and back, at random moments, under a stream of short jobs.
fn wrongly_chosen_in_churn(t: &Test, name: &str, rounds: usize) -> f64 {
    t.settled(name);
    let (history, is_over) = (t.history(), AtomicBool::new(false));
    scope(|scope| {
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(1);
            while !is_over.load(Relaxed) {
                t.enqueue([Job::sleep().lasting(millis(random.u64(1200..3000)))]);
                sleep(millis(random.u64(..1400)));
            }
        });
        let mut random = fastrand::Rng::with_seed(2);
        for replicas in [8, 4].repeat(rounds) {
            t.patch::<Deployment>(name, json!({"spec": {"replicas": replicas}}));
            sleep(millis(random.u64(1000..3500)));
        }
        is_over.store(true, Relaxed);
    });
    let changes = history.all();
    t.scale(name, 0);
    order::wrongly_chosen(&changes, &t.records().runs) as f64
}

pub fn churn() -> Vec<Row> {
    let (t, rounds) = (Test::private(2), size(1, 40));
    t.worker("managed").unset("idle-after").unset("protect-after").holds().deployment(4);
    let ours = wrongly_chosen_in_churn(&t, "managed", rounds);
    t.worker("stock").stock().arg("--on-term=finish").deployment(4);
    let stock = wrongly_chosen_in_churn(&t, "stock", rounds);
    let what = format!("Working pods deleted before an idle one, in {rounds} rounds");
    vec![Row::at_most(&what, ours, 0.0, "").beside("stock", stock, "")]
}

/// How much later than stock a scale-down takes effect, and how long a workload with no label waits behind others.
pub fn stalls() -> Vec<Row> {
    let t = Setup::private(1).faults().start();
    let row = |what: &str, ours: Duration, stock: Duration, more: f64| {
        let stock = stock.as_secs_f64();
        Row::at_most(what, ours.as_secs_f64(), stock + more, "s").beside("with nothing to wait for", stock, "s")
    };
    t.worker("stock").stock().deployment(2);
    t.worker("managed").gauge().deployment(4);
    let shrink = |name, replicas| t.while_status_changes(name, || t.time_scale(name, replicas));
    let stock = shrink("stock", 1);
    let mut rows = vec![row("A scale-down under ten status changes a second", shrink("managed", 3), stock, 3.0)];
    t.during(Fault::AgentFrozen, "node1", || {
        rows.push(row("The same, with the agent frozen", shrink("managed", 2), stock, 3.0));
    });
    let frozen = t.while_controller_is_frozen(|| shrink("managed", 1));
    rows.push(row("The same, as the controller freezes", frozen, stock, FROZEN_FOR_SECONDS));

    let crowd: Vec<_> = (0..size(6, 24)).map(|number| format!("crowd-{number}")).collect();
    crowd.iter().for_each(|name| t.unscheduled_deployment(name, true, 4));
    let healthy = t.time_scale_up_behind(&crowd, 3, "stock", 2);
    let [first, later] = t.while_controller_is_frozen(|| {
        [(2, 3), (1, 4)].map(|(fewer, more)| t.time_scale_up_behind(&crowd, fewer, "stock", more))
    });
    let what = format!("A scale-up with no label behind {} scale-downs, as the controller freezes", crowd.len());
    rows.push(row(&what, first, healthy, FROZEN_FOR_SECONDS));
    rows.push(row("The same, once it has left its Service", later, healthy, 1.0));
    rows
}
