//! Runs shapes side by side, each with the label and as a stock twin, and judges them by the ledger.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use idlefirst_tests::*;

use super::shape::{Ending, Init, Shape, Trouble};

/// The promise's 10 s. The short form shares its machine, so it leaves speed out.
fn slack() -> Duration {
    count(secs(90), secs(10))
}

/// Past this a pod counts as hung.
const GIVE_UP: Duration = secs(150);
const TROUBLE_LASTS: Duration = secs(11);
/// Enough for every job.
const SECOND_GRACE: u32 = 60;

struct Pair {
    shape: Shape,
    /// With the label, and without.
    pods: [String; 2],
}

/// What each shape got wrong. They all have the same trouble, which meets the whole node.
pub fn play(t: &Test, shapes: &[Shape]) -> Vec<Vec<String>> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let history = t.history();
    let create = |shape: &Shape| {
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let pods = [("managed", false), ("twin", true)]
            .map(|(name, is_twin)| shape.workload(t, &format!("{name}-{number}"), is_twin).create_pod());
        Pair { shape: *shape, pods }
    };
    let pairs: Vec<_> = shapes.iter().map(create).collect();
    pairs.iter().for_each(|pair| wait_started(t, pair));
    pairs.iter().for_each(|pair| start_jobs(t, pair));

    let end_all = || {
        let began = SystemTime::now();
        pairs.iter().for_each(|pair| pair.pods.iter().for_each(|pod| end(t, pair.shape, pod)));
        began
    };
    let mut trouble_ended = None;
    let began = std::thread::scope(|scope| {
        let with_jobs = |began| {
            let pairs = &pairs;
            scope.spawn(move || end_jobs(t, pairs));
            began
        };
        let mut began = None;
        let (fault, comes_first) = match shapes[0].trouble {
            Trouble::None => return with_jobs(end_all()),
            Trouble::AgentAway => (Fault::AgentDeleted, true),
            Trouble::ApiAway => (Fault::ApiServerCutOff, false),
            Trouble::RuntimeRestart => (Fault::RuntimeRestarted, false),
        };
        if !comes_first {
            began = Some(with_jobs(end_all()));
            std::thread::sleep(secs(3));
            pairs.iter().filter(|pair| pair.shape.ending == Ending::Probe).for_each(|pair| wait_hooked(t, pair));
        }
        t.during(fault, t.node(), || {
            began.get_or_insert_with(|| with_jobs(end_all()));
            std::thread::sleep(if fault == Fault::RuntimeRestarted { secs(1) } else { TROUBLE_LASTS });
        });
        trouble_ended = Some(SystemTime::now());
        began.expect("the pods were ended")
    });

    let ended_at = |pod: &str| {
        history.of(pod).iter().find(|change| change.gone || is_finished(&change.pod)).map(|change| change.at)
    };
    let waiting = Instant::now();
    eventually("every pod has ended or hung", || {
        waiting.elapsed() > GIVE_UP || pairs.iter().flat_map(|pair| &pair.pods).all(|pod| ended_at(pod).is_some())
    });
    let faults = pairs
        .iter()
        .map(|pair| judge(t, pair, began, trouble_ended, pair.pods.each_ref().map(|pod| ended_at(pod))))
        .collect();
    // Most have gone, and one may be going just now.
    let at_once = kube::api::DeleteParams::default().grace_period(0);
    pairs.iter().flat_map(|pair| &pair.pods).for_each(|pod| drop(t.block_on(t.api::<Pod>().delete(pod, &at_once))));
    faults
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
    }
}

/// The trouble is to come in mid-drain. A failed probe shows only in the hook that the kubelet then starts.
fn wait_hooked(t: &Test, Pair { pods: [pod, _], .. }: &Pair) {
    eventually("its hook has run", || {
        is_finished(&t.pod(pod)) || t.logs(pod, "worker").contains("drain-hook: draining")
    });
}

fn start_jobs(t: &Test, Pair { shape, pods }: &Pair) {
    if let Some(job) = shape.job() {
        pods.iter().for_each(|pod| drop(t.start_job(pod, job)));
        t.wait_state(&pods[0], "busy");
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

fn judge(
    t: &Test,
    pair: &Pair,
    began: SystemTime,
    trouble_ended: Option<SystemTime>,
    ended: [Option<SystemTime>; 2],
) -> Vec<String> {
    let Pair { shape, pods: [pod, twin] } = pair;
    let [Some(ended), Some(twin_ended)] = ended else {
        return vec![format!("{pod} or its twin hung: they ended at {ended:?}")];
    };
    let is_cut = |pod| t.runs(pod).iter().any(|run| run.finished.is_none());
    let mut faults = Vec::new();
    if is_cut(pod) && !is_cut(twin) {
        faults.push(format!("the job of {pod} was cut, and its twin's finished"));
    }

    // Nothing can go while the node is in trouble, and the twin shows how long it takes to recover.
    let finishes = t.runs(pod).into_iter().filter_map(|run| run.finished);
    let free_from = finishes.chain(trouble_ended).fold(began, SystemTime::max);
    let since = |at: SystemTime, start| at.duration_since(start).unwrap_or_default();
    let (stayed, allowed) = (since(ended, free_from), since(twin_ended, began) + shape.idle_after() + slack());
    if stayed > allowed {
        faults.push(format!("{pod} stayed {stayed:.1?} after its work, of {allowed:.1?} at most"));
    }

    // An agent that was away for a pod's whole end never learns of it.
    let was_unseen = shape.trouble == Trouble::AgentAway && Some(ended) < trouble_ended;
    let asked = Instant::now();
    let results = eventually("the agent has had its time", || {
        let results = t.results(t.node(), pod);
        (!results.is_empty() || was_unseen || asked.elapsed() > slack() * 3).then_some(results)
    });
    let agrees = match results[..] {
        [] => was_unseen,
        ["clean"] => !is_cut(pod),
        ["cut"] => is_cut(pod),
        [_] => true,
        _ => false,
    };
    if !agrees {
        faults.push(format!("the result of {pod} is {results:?}, and by the ledger its job was cut: {}", is_cut(pod)));
    }
    println!(
        "{pod}: {results:?}, cut {} (twin {}), stayed {stayed:.1?} of {allowed:.1?}, {shape:?}",
        is_cut(pod),
        is_cut(twin)
    );
    faults
}
