//! Seeded scale-downs, rollouts, node drains and faults on a queue that never empties, beside a stock control.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use idlefirst_tests::*;
use k8s_openapi::api::apps::v1::Deployment;

/// Faults happen to the second. The first one's agent lives on, so that its memory can be watched.
const NODES: [&str; 2] = ["node1", "node2"];
const MANAGED: [&str; 3] = ["held", "quieted", "leaving"];
const STOCK: &str = "stock";
/// A StatefulSet, whose pods come back under the same names.
const NAMED: &str = "named";
const POD_FAULTS: [PodFault; 4] =
    [PodFault::OutOfMemory, PodFault::FailedLiveness, PodFault::ForceDelete, PodFault::ShortGrace];
/// How long a fault can keep a kubelet from reporting a pod's end.
const REPORTING: Duration = secs(60);
/// `idle-after`, the 10 s of the promise, and what a stock pod takes with its 1 s of grace.
const PROMISED: Duration = secs(1 + 10 + 5);
/// A broken worker dies within this time, and takes one job with it.
const POD_FAULT_LASTS: Duration = secs(90);
const JOB: Duration = secs(5);
const MEMORY_GROWTH_MB: f64 = 1.0;

#[derive(Clone, Copy, Debug)]
enum AnyFault {
    Around(Fault),
    Within(PodFault),
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Scale(&'static str, usize),
    RollOut(&'static str),
    Drain(&'static str),
}

#[derive(Debug)]
struct Step {
    /// Sets off drains for the fault to meet.
    before: Change,
    fault: AnyFault,
    meanwhile: Change,
    length: Duration,
    /// Picks the pod for a `PodFault`.
    dice: usize,
}

/// Every kind of fault comes once before any comes again.
fn plan(seed: u64) -> impl Iterator<Item = Step> {
    let (mut random, mut deck, mut deals) = (Rng::with_seed(seed), Vec::new(), 0);
    let change = |random: &mut Rng| match (random.u8(..8), MANAGED[random.usize(..MANAGED.len())]) {
        (0, _) => Change::Drain(NODES[random.usize(..NODES.len())]),
        (1..=4, workload) => Change::RollOut(workload),
        (_, workload) => Change::Scale(workload, random.usize(1..=5)),
    };
    std::iter::repeat_with(move || {
        if deck.is_empty() {
            deals += 1;
            deck.extend(Fault::ALL.into_iter().filter(|f| *f != Fault::AgentRolledOut).map(AnyFault::Around));
            deck.extend(POD_FAULTS.map(AnyFault::Within));
            random.shuffle(&mut deck);
            // It replaces the agent whose memory is watched, so it comes first and only then.
            deck.extend((deals == 1).then_some(AnyFault::Around(Fault::AgentRolledOut)));
        }
        let (before, meanwhile) = (change(&mut random), change(&mut random));
        let length = millis(random.u64(2000..12_000));
        Step { before, fault: deck.pop().unwrap(), meanwhile, length, dice: random.usize(..) }
    })
}

fn deploy(t: &Test, replicas: usize) {
    let worker = |name| t.worker(name).grace(1).set("drain-timeout", "2m").fragile();
    let quieted = |name| worker(name).gauge().set("stop", "signal:TSTP");
    worker("held").holds().deployment(replicas);
    quieted("quieted").deployment(replicas);
    worker("leaving").gauge().set("stop", "signal:TERM").arg("--on-term=finish").deployment(replicas);
    worker(STOCK).stock().deployment(replicas);
    let spec = json!({
        "replicas": 2, "podManagementPolicy": "Parallel", "serviceName": NAMED,
        "selector": {"matchLabels": {"app": NAMED}}, "template": quieted(NAMED).template(),
    });
    let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": NAMED}, "spec": spec});
    t.apply_injected(&set.to_string());
}

/// The control gets whatever the first managed workload gets.
fn make(t: &Test, change: Change) {
    let patch = |workload, patch: Value| {
        t.patch::<Deployment>(workload, patch.clone());
        if workload == MANAGED[0] {
            t.patch::<Deployment>(STOCK, patch);
        }
    };
    match change {
        Change::Scale(workload, replicas) => patch(workload, json!({"spec": {"replicas": replicas}})),
        Change::RollOut(workload) => {
            let annotations = json!({"restarted": format!("{:?}", SystemTime::now())});
            patch(workload, json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}));
        }
        Change::Drain(node) => {
            t.patch_node(node, json!({"spec": {"unschedulable": true}}));
            t.pods("").iter().filter(|pod| pod.node() == node).for_each(|pod| drop(t.evict(&pod.name_any(), None)));
            t.patch_node(node, json!({"spec": {"unschedulable": null}}));
        }
    }
}

/// Returns the pod that it broke, if any.
fn play(t: &Test, step: &Step) -> Option<(String, SystemTime)> {
    let mut victims = t.pods("idlefirst.io/mode");
    victims.retain(Pod::is_ready);
    make(t, step.before);
    let broken = match step.fault {
        AnyFault::Around(fault) => {
            t.during(fault, NODES[1], || {
                if fault.leaves_the_api() {
                    make(t, step.meanwhile);
                }
                sleep(step.length);
            });
            None
        }
        AnyFault::Within(fault) => {
            let victim = &victims[step.dice % victims.len()];
            let broken = (victim.name_any(), SystemTime::now());
            t.break_pod(victim, fault);
            make(t, step.meanwhile);
            Some(broken)
        }
    };
    MANAGED.into_iter().chain([STOCK]).for_each(|workload| drop(t.settled(workload)));
    broken
}

fn lull(t: &Test) {
    t.endless_queue(None);
    eventually("with no work, no pod is protected", || {
        let protected: Vec<_> = t.pods("").into_iter().filter(Pod::is_protected).map(|pod| pod.metadata).collect();
        if protected.is_empty() { Ok(()) } else { Err(protected) }
    });
}

#[derive(Debug)]
struct Termination {
    pod: String,
    since: SystemTime,
    took: Duration,
    allowed: Duration,
}

impl Termination {
    /// A short grace is meant to be used up.
    fn lasted_until_its_deadline(&self) -> bool {
        self.took > self.allowed && self.allowed > secs(60)
    }

    /// How long it stayed after its last job, and after the last fault that it met.
    fn stayed_for_nothing(&self, runs: &[Run], faults: &[(AnyFault, Range<SystemTime>)]) -> Duration {
        let gone = self.since + self.took;
        let jobs = runs
            .iter()
            .filter(|run| run.pod() == self.pod && run.started < gone)
            .map(|run| run.finished.unwrap_or(run.started + JOB));
        let faults = faults.iter().filter(|(_, span)| self.overlaps(span)).map(|(_, span)| span.end);
        gone.duration_since(jobs.chain(faults).fold(self.since, SystemTime::max)).unwrap_or_default()
    }

    fn overlaps(&self, span: &Range<SystemTime>) -> bool {
        span.start < self.since + self.took && self.since < span.end
    }
}

/// One for each pod that has gone, by UID.
fn terminations(history: &History) -> Vec<Termination> {
    let mut deleted = BTreeMap::new();
    let mut ended = Vec::new();
    for change in history.all() {
        let grace = secs(change.pod.metadata.deletion_grace_period_seconds.unwrap_or(0) as u64);
        if change.pod.is_terminating() || change.gone {
            let (since, allowed) = *deleted.entry(change.pod.uid()).or_insert((change.at, grace));
            if change.gone {
                let took = change.at.duration_since(since).unwrap_or_default();
                ended.push(Termination { pod: change.pod.name_any(), since, took, allowed });
            }
        }
    }
    ended
}

/// Prints the seed if the test fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            announce(&format!("to repeat these steps: IDLEFIRST_TEST_SEED={} make soak ONLY=chaos", self.0));
        }
    }
}

#[test]
fn chaos_cuts_no_job_that_the_promises_cover() {
    let (jobs_wanted, ends_wanted, faults_wanted, most_steps) = count((20, 4, 3, 10), (2000, 300, 50, 200));
    let seed = Seed(seed());
    let t = Setup::private(NODES.len()).faults().weight(count(5, usize::MAX)).start();
    let history = t.history();
    let is_stock = |pod: &str| pod.starts_with(STOCK);
    let jobs = |stock| t.records().runs.iter().filter(|run| is_stock(run.pod()) == stock).count();
    let ends = |stock| terminations(&history).iter().filter(|end| is_stock(&end.pod) == stock).count();
    deploy(&t, count(1, 3));

    let (mut broken, mut memory, mut faults) = (Vec::new(), Vec::new(), Vec::new());
    for (number, step) in (1..).zip(plan(seed.0)) {
        assert!(number <= most_steps, "the counts were not reached");
        println!("{number}: {step:?}");
        t.endless_queue(Some(Job::sleep().lasting(JOB)));
        let began = SystemTime::now();
        broken.extend(play(&t, &step));
        faults.push((step.fault, began..SystemTime::now()));
        memory.push(t.process(NODES[0], "/idlefirst-agent").anonymous_mb());
        if number >= faults_wanted && jobs(false) >= jobs_wanted && ends(false) >= ends_wanted && ends(true) > 0 {
            break;
        }
        if number % 15 == 0 {
            lull(&t);
        }
    }
    lull(&t);
    eventually("no pod is left terminating", || !t.pods("").iter().any(Pod::is_terminating));

    let (stock_cut, mut cut): (Vec<_>, Vec<_>) = t.cut_runs().into_iter().partition(|run| is_stock(run.pod()));
    let all_cut = cut.len();
    for (pod, at) in &broken {
        let is_its_job = |run: &Run| run.pod() == pod && (*at - secs(10)..*at + POD_FAULT_LASTS).contains(&run.started);
        cut.iter().position(is_its_job).map(|index| cut.remove(index));
    }
    let ended = terminations(&history);
    let at_deadline: Vec<_> =
        ended.iter().filter(|end| end.lasted_until_its_deadline() && !is_stock(&end.pod)).collect();
    for end in &at_deadline {
        let met: Vec<_> = faults.iter().filter(|(_, span)| end.overlaps(span)).map(|(fault, _)| fault).collect();
        announce(&format!("{} stayed {:.0?} of its {:?}, and met {met:?}", end.pod, end.took, end.allowed));
    }
    // From the end of the first third, when the allocator has met every kind of work.
    let (settled, last) = (memory[memory.len() / 3], memory[memory.len() - 1]);
    announce(&format!(
        "chaos, seed {}: {} faults; {} jobs, {} terminations ({} stayed until their deadline), {} jobs cut, and {} \
         more by the {} faults to a pod; stock: {} jobs, {} terminations, {} jobs cut; agent's heap: {settled:.1} -> {last:.1} MB",
        seed.0,
        memory.len(),
        jobs(false),
        ends(false),
        at_deadline.len(),
        cut.len(),
        all_cut - cut.len(),
        broken.len(),
        jobs(true),
        ends(true),
        stock_cut.len(),
    ));
    assert!(cut.is_empty(), "{cut:#?}");
    assert!(!stock_cut.is_empty(), "the control shows the loss");
    assert!(at_deadline.is_empty(), "{at_deadline:?}");
    // The short form shares its machine, so it leaves speed out.
    let (runs, most) = (t.records().runs, count(REPORTING, PROMISED));
    let outstayed: Vec<_> =
        ended.iter().filter(|end| !is_stock(&end.pod) && end.stayed_for_nothing(&runs, &faults) > most).collect();
    assert!(outstayed.is_empty(), "{outstayed:?}");
    let late: Vec<_> = ended.iter().filter(|end| end.took > end.allowed + REPORTING).collect();
    assert!(late.is_empty(), "{late:?}");
    assert!(count(true, last - settled <= MEMORY_GROWTH_MB), "{memory:?}");
}
