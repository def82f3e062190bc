//! Compares a labelled pod with its stock twin, by the ledger.

use std::time::{Duration, Instant, SystemTime};

use idlefirst_tests::*;
use k8s_openapi::api::core::v1::Event;

use super::play::Pair;
use super::shape::{Ending, Entrypoint, PreStop, Sidecar, Source, Trouble};

/// What the promise allows beyond the twin's time and `idle-after`.
const SLACK: Duration = secs(10);
/// The kubelet waits at least this long, and up to half as long again, before it retries a stop that has failed.
const KUBELET_BACK_OFF: Duration = secs(10);
/// The notes that the steps of a pod's own shutdown leave, in its worker and in the containers beside that.
const STEPS: [&str; 6] = ["deregistered", "signal INT", "signal TERM", "saved", "cleaned up", "trapped"];
const WORKERS: [&str; 5] = ["", ".b", ".envoy", ".shipper", ".mesh"];
/// So many jobs for each slot are "a few jobs' length".
const FEW_JOBS: usize = 6;

#[derive(Clone, Copy)]
pub struct Round {
    pub began: SystemTime,
    pub trouble_ended: Option<SystemTime>,
    pub node_ends: Option<SystemTime>,
}

#[derive(Clone, Debug, Default)]
pub struct Judgement {
    pub faults: Vec<String>,
    /// The kubelet lost the pod, and a container of it got no signal. `docs/drain.md` gives this limit.
    pub lost_a_signal: bool,
    /// Whether its result is `clean`, if its jobs were counted and none was cut.
    pub is_clean: Option<bool>,
}

fn since(at: SystemTime, start: SystemTime) -> Duration {
    at.duration_since(start).unwrap_or_default()
}

/// When the pod first had an Event with this reason.
fn first_event(t: &Test, pod: &str, reason: &str) -> Option<SystemTime> {
    let about = kube::api::ListParams::default().fields(&format!("involvedObject.name={pod},reason={reason}"));
    let events = t.block_on(t.api::<Event>().list(&about)).unwrap();
    events.into_iter().filter_map(|event| Some(SystemTime::from(event.first_timestamp?.0))).min()
}

pub fn judge(t: &Test, pair: &Pair, round: Round, ended: [Option<SystemTime>; 2]) -> Judgement {
    let Pair { shape, pods: [pod, twin] } = pair;
    let [Some(ended), Some(twin_ended)] = ended else {
        println!("{pod}: hung, {shape:?}\n{}", t.agent_view(pod));
        return Judgement {
            faults: vec![format!("{pod} or its twin hung: they ended at {ended:?}")],
            ..Judgement::default()
        };
    };
    // A shortage ends each pod at a time of its own.
    let [began, twin_began] = pair.pods.each_ref().map(|pod| first_event(t, pod, "Evicted").unwrap_or(round.began));
    let (runs, twin_runs, records) = (t.runs(pod), t.runs(twin), t.records());
    let cuts = |runs: &[Run]| runs.iter().filter(|run| run.finished.is_none()).count();
    let is_cut = cuts(&runs) > 0;
    let mut faults = Vec::new();
    let is_lost_job =
        |(own, twins): (&Run, &Run)| own.finished.is_none() && twins.finished.is_some() && own.started < began;
    // With no deletion both get their TERM at once. A restart of the runtime may hold up just one of them, and on an
    // endless queue the kill meets a job or a pause.
    let is_undeleted = matches!(shape.ending, Ending::Probe | Ending::Deadline) && !shape.finishes_on_term();
    let is_luck = is_undeleted && shape.trouble == Trouble::RuntimeRestart;
    let is_any_cut =
        is_cut && cuts(&twin_runs) == 0 && !((is_undeleted || shape.is_killed_by_su()) && shape.is_endless());
    let is_same_cut = shape.trouble != Trouble::Shortage && runs.iter().zip(&twin_runs).any(is_lost_job);
    if (is_any_cut || is_same_cut) && !is_luck {
        faults.push(format!("a job of {pod} was cut, and its twin's finished"));
    }

    let noted = |pod: &str, worker: &str, step: &str| -> Vec<SystemTime> {
        let worker = format!("{pod}{worker}");
        records.notes.iter().filter(|note| note.worker == worker && note.text == step).map(|note| note.at).collect()
    };
    let may_be_lost =
        shape.trouble == Trouble::RuntimeRestart && (shape.sidecar != Sidecar::None || shape.source == Source::Holds);
    let mut lost_a_signal = false;
    for (worker, step) in WORKERS.into_iter().flat_map(|worker| STEPS.map(|step| (worker, step))) {
        let (own, twins) = (noted(pod, worker, step), noted(twin, worker, step));
        // An owner whose stop makes the worker leave has chosen that in place of the pod's own shutdown.
        let is_replaced = shape.source == Source::GaugeAndTerm && matches!(worker, "" | ".b");
        // A worker that leaves on its preStop's INT races the TERM that follows. With its job done it has nothing to save.
        let has_left = shape.pre_stop == PreStop::Interrupt
            && (step == "signal TERM" || (step == "saved" && !is_cut))
            && !noted(pod, worker, "cleaned up").is_empty();
        // A script that leaves right after its `kill` ends the container, and so races every step of its worker.
        let is_raced = shape.entrypoint == Entrypoint::HastyTrap
            && worker.is_empty()
            && matches!(step, "signal TERM" | "saved" | "cleaned up");
        if !is_replaced && !has_left && !is_raced && !twins.is_empty() && own.is_empty() {
            if may_be_lost {
                lost_a_signal = true;
            } else {
                faults.push(format!("{pod}{worker} skipped a step of its own shutdown: {step}"));
            }
        }
        let may_repeat = match step {
            // A preStop that sends TERM makes the kubelet's the second, on stock too.
            "signal TERM" => true,
            "trapped" => shape.pre_stop == PreStop::Kill,
            // A preStop that the runtime's restart has cut off is run again, on stock too.
            "deregistered" => shape.trouble == Trouble::RuntimeRestart,
            // Each worker that a supervisor starts has a shutdown of its own.
            _ => shape.entrypoint == Entrypoint::Supervisor,
        };
        if !may_repeat && own.len() > twins.len().max(1) {
            faults.push(format!("{pod}{worker} took a step of its own shutdown twice: {step}"));
        }
        if worker.is_empty()
            && !is_raced
            && !has_left
            && !twins.is_empty()
            && step == "saved"
            && round.node_ends.is_some_and(|end| own.iter().all(|at| *at > end))
        {
            faults.push(format!("{pod} had not saved its state when its node ended"));
        }
    }

    let begun = |runs: &[Run], began| runs.iter().filter(|run| run.started > began).count();
    let (begun, twin_begun) = (begun(&runs, began), begun(&twin_runs, twin_began));
    if shape.finishes_on_term() && begun > twin_begun + FEW_JOBS * shape.slots() {
        faults.push(format!("{pod} began {begun} jobs after its end had begun, and its twin {twin_begun}"));
    }

    // Nothing can go while the node is in trouble, and the twin shows how long it takes to recover.
    let work_ended = runs.iter().map(|run| run.finished.unwrap_or(run.started));
    let cut_by_node = round.node_ends.filter(|_| is_cut).map(|end| end - shape.own_grace() - secs(3));
    // A twin that had gone before the runtime restarted cannot show the kubelet's wait for its next try.
    let retried = first_event(t, pod, "FailedKillPod").filter(|at| twin_ended < *at + secs(1));
    let retried = retried.filter(|_| shape.trouble == Trouble::RuntimeRestart).map(|at| at + KUBELET_BACK_OFF);
    let free_from =
        work_ended.chain(round.trouble_ended).chain(cut_by_node).chain(retried).fold(began, SystemTime::max);
    let (stayed, allowed) = (since(ended, free_from), since(twin_ended, twin_began) + shape.idle_after() + SLACK);
    if stayed > allowed {
        faults.push(format!("{pod} stayed {stayed:.1?} after its work, of {allowed:.1?} at most"));
    }

    // An agent that was away for a pod's whole end never learns of it.
    let was_unseen = shape.trouble == Trouble::AgentAway && Some(ended) < round.trouble_ended;
    let asked = Instant::now();
    let results = eventually("the agent has had its time", || {
        let results = t.results(t.node(), pod);
        (!results.is_empty() || was_unseen || asked.elapsed() > SLACK * 3).then_some(results)
    });
    let signalled = noted(pod, "", "signal TERM").into_iter().min();
    // Nothing can show that such a job was not cancelled, or that none began in the last pause.
    let mut signals =
        ["deregistered", "signal INT", "signal TERM"].into_iter().flat_map(|step| noted(pod, "", step)).chain([began]);
    let ends_near =
        |at| runs.iter().filter_map(|run| run.finished).any(|end| since(end, at).max(since(at, end)) < secs(5));
    let is_doubtful =
        !shape.is_counted() || shape.trouble != Trouble::None || shape.is_endless() || signals.any(ends_near);
    let agrees = match results[..] {
        [] => was_unseen,
        ["clean"] => !is_cut,
        // While the runtime restarts, the last reading can be seconds old.
        ["cut"] if shape.trouble == Trouble::RuntimeRestart => true,
        // A job that ends in the last moment of a dying worker is still in the last reading.
        ["cut"] => {
            is_cut
                || (!shape.finishes_on_term() && runs.iter().any(|run| run.finished > signalled && signalled.is_some()))
        }
        ["unverified"] => is_cut || is_doubtful,
        _ => false,
    };
    if !agrees {
        faults.push(format!("the result of {pod} is {results:?}, and by the ledger a job was cut: {is_cut}"));
    }
    let is_clean = (shape.is_counted() && !is_cut).then(|| results == ["clean"]);
    println!(
        "{pod}: {results:?}, cut {} (twin {}), began {begun} (twin {twin_begun}), stayed {stayed:.1?} of {allowed:.1?}, {shape:?}",
        cuts(&runs),
        cuts(&twin_runs)
    );
    if !faults.is_empty() || (is_clean == Some(false) && shape.trouble != Trouble::AgentAway) {
        for name in [pod, twin] {
            let notes =
                records.notes.iter().filter(|note| note.worker.split('.').next() == Some(name) && note.text != "up");
            let notes: Vec<_> = notes
                .map(|note| format!("{:.1?} {} {}", since(note.at, round.began), note.worker, note.text))
                .collect();
            let span = |run: &Run| (since(run.started, round.began), run.finished.map(|at| since(at, round.began)));
            println!("  {notes:?}, jobs began and ended {:.2?}", t.runs(name).iter().map(span).collect::<Vec<_>>());
        }
        println!(
            "  {:?}",
            t.events(pod)
                .iter()
                .filter(|event| !["Scheduled", "Pulled", "Created", "Started", "Killing"]
                    .iter()
                    .any(|usual| event.starts_with(usual)))
                .collect::<Vec<_>>()
        );
    }
    Judgement { faults, lost_a_signal, is_clean }
}
