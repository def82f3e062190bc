//! Runs shapes side by side, each with the label and as a stock twin.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use idlefirst_tests::*;

use super::judge::{Judgement, Round, judge};
use super::shape::{Ending, Init, Second, Shape, Trouble};

/// Past this a pod counts as hung.
const GIVE_UP: Duration = secs(150);
const TROUBLE_LASTS: Duration = secs(11);
/// From the deletions to the node's end.
const NOTICE: Duration = secs(20);
/// Enough for every job.
const SECOND_GRACE: u32 = 60;

pub struct Pair {
    pub shape: Shape,
    /// With the label, and without.
    pub pods: [String; 2],
}

/// All the shapes have the same trouble, which meets the whole node.
pub fn play(t: &Test, shapes: &[Shape]) -> Vec<Judgement> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let history = t.history();
    let create = |shape: &Shape| {
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let pods = [("managed", false), ("twin", true)]
            .map(|(name, is_twin)| shape.workload(t, &format!("{name}-{number}"), is_twin).create_pod());
        Pair { shape: *shape, pods }
    };
    let pairs: Vec<_> = shapes.iter().map(create).collect();
    let pods = || pairs.iter().flat_map(|pair| &pair.pods);
    pairs.iter().for_each(|pair| wait_started(t, pair));
    pairs.iter().for_each(|pair| start_jobs(t, pair));
    pairs.iter().filter(|pair| pair.shape.job().is_some()).for_each(|pair| drop(t.wait_state(&pair.pods[0], "busy")));

    let ended_at = |pod: &str| {
        history.of(pod).iter().find(|change| change.gone || is_finished(&change.pod)).map(|change| change.at)
    };
    let wait_ended = |limit: Duration| {
        let waiting = Instant::now();
        eventually_within(limit * 2, "every pod has ended or hung", || {
            waiting.elapsed() > limit || pods().all(|pod| ended_at(pod).is_some())
        });
    };
    let mut round = Round { began: SystemTime::now(), trouble_ended: None, node_ends: None };
    std::thread::scope(|scope| {
        let end_all = || {
            let began = SystemTime::now();
            pairs.iter().for_each(|pair| pair.pods.iter().for_each(|pod| end(t, pair.shape, pod)));
            scope.spawn(|| end_jobs(t, &pairs));
            began
        };
        match shapes[0].trouble {
            Trouble::None => round.began = end_all(),
            Trouble::AgentAway => {
                t.during(Fault::AgentDeleted, t.node(), || {
                    round.began = end_all();
                    std::thread::sleep(TROUBLE_LASTS);
                });
                round.trouble_ended = Some(SystemTime::now());
            }
            trouble @ (Trouble::ApiAway | Trouble::RuntimeRestart) => {
                round.began = end_all();
                std::thread::sleep(secs(3));
                pairs.iter().filter(|pair| pair.shape.init != Init::Stuck).for_each(|pair| wait_hooked(t, pair));
                let (fault, lasts) = if trouble == Trouble::ApiAway {
                    (Fault::ApiServerCutOff, TROUBLE_LASTS)
                } else {
                    (Fault::RuntimeRestarted, secs(1))
                };
                t.during(fault, t.node(), || std::thread::sleep(lasts));
                round.trouble_ended = Some(SystemTime::now());
            }
            Trouble::NodeEnd => {
                t.while_node_ends(t.node(), *round.node_ends.insert(SystemTime::now() + NOTICE), || {
                    round.began = end_all();
                    wait_ended(GIVE_UP);
                })
            }
            Trouble::Shortage => {
                pods().for_each(|pod| t.ask_to_end_jobs(pod));
                t.while_short_of_memory(t.node(), || wait_ended(GIVE_UP));
            }
        }
    });
    wait_ended(GIVE_UP);
    let judgements =
        pairs.iter().map(|pair| judge(t, pair, round, pair.pods.each_ref().map(|pod| ended_at(pod)))).collect();
    // Most have gone, and one may be going just now.
    let at_once = kube::api::DeleteParams::default().grace_period(0);
    for pod in pods() {
        t.set_queue(pod, []);
        drop(t.block_on(t.api::<Pod>().delete(pod, &at_once)));
    }
    judgements
}

fn is_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Failed" | "Succeeded"))
}

fn wait_started(t: &Test, Pair { shape, pods }: &Pair) {
    for pod in pods {
        if shape.init == Init::Stuck {
            let is_stuck = |own: &Value| own["name"] == "stuck" && own["state"]["running"].is_object();
            t.wait_pod(pod, "is stuck", |pod| {
                json!(pod.status)["initContainerStatuses"].as_array().into_iter().flatten().any(is_stuck)
            });
        } else {
            t.wait_ready(pod);
            t.wait_note(pod, "up");
        }
        if shape.second == Second::Debugger {
            t.debug(pod);
        }
    }
}

/// The trouble is to come in mid-drain, and a busy kubelet can take seconds to start a hook.
fn wait_hooked(t: &Test, Pair { pods: [pod, _], .. }: &Pair) {
    let of_worker = kube::api::LogParams { container: Some("worker".into()), ..Default::default() };
    eventually("its hook has run", || {
        let log = t.block_on(t.api::<Pod>().logs(pod, &of_worker)).unwrap_or_default();
        log.contains("drain-hook: draining") || t.get::<Pod>(pod).is_none_or(|pod| is_finished(&pod))
    });
}

fn start_jobs(t: &Test, Pair { shape, pods }: &Pair) {
    let Some(job) = shape.job() else { return };
    for pod in pods {
        (0..shape.slots()).for_each(|_| drop(t.start_job(pod, job)));
        t.set_queue(pod, shape.queue());
    }
}

fn end(t: &Test, shape: Shape, pod: &str) {
    match shape.ending {
        Ending::Delete | Ending::DeleteTwice => t.delete(pod),
        Ending::Evict => assert_eq!(t.evict(pod, None).status, 201),
        Ending::Probe => t.break_pod(&t.pod(pod), PodFault::FailedLiveness),
        Ending::Deadline => t.patch::<Pod>(pod, json!({"spec": {"activeDeadlineSeconds": 1}})),
    }
}

/// Each at its time, which is part of the shape.
fn end_jobs(t: &Test, pairs: &[Pair]) {
    let began = Instant::now();
    std::thread::sleep(secs(2));
    for pair in pairs.iter().filter(|pair| pair.shape.ending == Ending::DeleteTwice) {
        let again = kube::api::DeleteParams::default().grace_period(SECOND_GRACE);
        pair.pods.iter().for_each(|pod| drop(t.block_on(t.api::<Pod>().delete(pod, &again))));
    }
    let mut in_order: Vec<_> = pairs.iter().collect();
    in_order.sort_by_key(|pair| pair.shape.job_ends_after());
    for pair in in_order {
        std::thread::sleep(pair.shape.job_ends_after().saturating_sub(began.elapsed()));
        pair.pods.iter().for_each(|pod| t.ask_to_end_jobs(pod));
    }
}
