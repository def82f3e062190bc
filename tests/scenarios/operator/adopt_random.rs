//! `adopt` on random workloads, each beside a stock twin that gets the same change by its own rollout.

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::process::{Child, Stdio};
use std::time::Instant;

use fastrand::Rng;
use idlefirst_tests::*;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::ResourceQuota;
use rustix::process::{Pid, Signal, kill_process};

const AT_ONCE: usize = 4;
/// Longer than `adopt` takes to replace a pod that it takes for idle.
const JOB_SECONDS: u64 = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Strategy {
    /// 25% of each.
    Default,
    SurgeOnly,
    NoSurge,
    Recreate,
    StatefulSet,
    OnDelete,
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    strategy: Strategy,
    replicas: usize,
    busy: usize,
    /// The last pod fails its readiness probe, in mid-job if all are busy.
    has_unready: bool,
    budget: Option<(&'static str, usize)>,
    /// The pods that a quota has room for beyond the replicas.
    room: Option<usize>,
    /// An HPA adds a replica while `adopt` runs.
    has_hpa: bool,
    /// The first run gets this signal once it has made so many changes to pods.
    interruption: Option<(Signal, usize)>,
}

impl Shape {
    /// The strategies come in turn, so that a short run has most of them.
    fn random(number: usize, random: &mut Rng) -> Self {
        use Strategy::*;
        let strategy = [SurgeOnly, StatefulSet, Default, NoSurge, Recreate, OnDelete][number % 6];
        let replicas = random.usize(1..=count(2, 4));
        let budgets = [None, Some(("maxUnavailable", 1)), Some(("minAvailable", replicas - 1))];
        let has_hpa = random.u8(..3) == 0;
        Self {
            strategy,
            replicas,
            busy: random.usize(1..=replicas),
            has_unready: replicas > 1 && random.bool(),
            budget: budgets[random.usize(..3)],
            room: [None, None, Some(1 + usize::from(has_hpa)), Some(0)][random.usize(..count(3, 4))],
            has_hpa,
            interruption: [None, Some(Signal::TERM), Some(Signal::KILL)][random.usize(..3)]
                .zip(Some(random.usize(..8))),
        }
    }

    fn kind(&self) -> &'static str {
        if matches!(self.strategy, Strategy::StatefulSet | Strategy::OnDelete) { "StatefulSet" } else { "Deployment" }
    }

    /// The fewest ready pods that its own rollout allows.
    fn floor(&self) -> usize {
        match self.strategy {
            Strategy::Default => self.replicas - self.replicas / 4,
            Strategy::SurgeOnly => self.replicas,
            Strategy::Recreate => 0,
            Strategy::NoSurge | Strategy::StatefulSet | Strategy::OnDelete => self.replicas - 1,
        }
    }

    fn object(&self, template: Value) -> Value {
        let rolling =
            |unavailable: u8, surge: u8| json!({"rollingUpdate": {"maxUnavailable": unavailable, "maxSurge": surge}});
        let mut spec = match self.strategy {
            Strategy::Default => json!({}),
            Strategy::SurgeOnly => json!({"strategy": rolling(0, 1)}),
            Strategy::NoSurge => json!({"strategy": rolling(1, 0)}),
            Strategy::Recreate => json!({"strategy": {"type": "Recreate"}}),
            Strategy::StatefulSet => json!({"podManagementPolicy": "Parallel"}),
            Strategy::OnDelete => json!({"updateStrategy": {"type": "OnDelete"}}),
        };
        let rest = json!({"replicas": self.replicas, "selector": {"matchLabels": {"app": "w"}}, "template": template});
        json_patch::merge(&mut spec, &rest);
        json!({"apiVersion": "apps/v1", "kind": self.kind(), "metadata": {"name": "w"}, "spec": spec})
    }

    /// Brings it about, and gives the pods that are in mid-job.
    fn set_up(&self, t: &Test) -> Vec<String> {
        let call = json!({"port": WORKER_PORT, "path": "/healthz"});
        let probe = json!({"readinessProbe": {"httpGet": call, "periodSeconds": 2, "timeoutSeconds": 30}});
        t.apply_object(self.object(t.worker("w").gauge().unlabelled().container(probe).template()));
        let mut pods: Vec<_> = eventually("its pods are ready", || {
            let ready: Vec<_> = t.pods("app=w").iter().filter(|pod| pod.is_ready()).map(Pod::name_any).collect();
            (ready.len() == self.replicas).then_some(ready)
        });
        if let Some(last) = pods.last().filter(|_| self.has_unready) {
            t.http(last, WORKER_PORT, "GET", "/sicken").unwrap();
            t.wait_pod(last, "is not ready", |pod| !pod.is_ready());
        }
        if let Some((field, pods)) = self.budget {
            let spec = json!({field: pods, "selector": {"matchLabels": {"app": "w"}}});
            t.apply_object(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "w"}, "spec": spec}));
        }
        if let Some(room) = self.room {
            let spec = json!({"hard": {"pods": self.replicas + room}});
            t.apply_object(
                json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "w"}, "spec": spec}),
            );
            eventually("the quota is counted", || t.get::<ResourceQuota>("w").and_then(|quota| quota.status?.used));
        }
        pods.truncate(self.busy);
        pods.iter().for_each(|pod| drop(t.start_job(pod, Job::sleep())));
        pods
    }

    fn spec(&self, t: &Test) -> Value {
        let mut object = if self.kind() == "Deployment" {
            json!(t.get::<Deployment>("w"))
        } else {
            json!(t.get::<StatefulSet>("w"))
        };
        object["spec"].take()
    }

    fn add_hpa(&self, t: &Test) {
        let target = json!({"apiVersion": "apps/v1", "kind": self.kind(), "name": "w"});
        let spec =
            json!({"scaleTargetRef": target, "minReplicas": self.replicas + 1, "maxReplicas": self.replicas + 1});
        t.apply_object(json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "w"}, "spec": spec}));
    }
}

/// How many pods were ready and not terminating when the watch began, and the fewest since.
fn ready_pods(history: &History, listed: usize) -> (usize, usize) {
    let mut ready = BTreeSet::new();
    let mut count_after = |change: Change| {
        if change.pod.is_ready() && !change.pod.is_terminating() && !change.gone {
            ready.insert(change.pod.uid());
        } else {
            ready.remove(&change.pod.uid());
        }
        ready.len()
    };
    let counts: Vec<_> = history.all().into_iter().map(&mut count_after).skip(listed - 1).collect();
    (counts[0], counts.iter().copied().min().unwrap())
}

fn adopt(shape: Shape) {
    let t = Test::shared();
    let busy = shape.set_up(&t);
    let (mut expected, history, mut said) = (shape.spec(&t), t.history(), tempfile::tempfile().unwrap());
    let start = || -> Child {
        let mut plugin = t.command(repository("target/debug/kubectl-idlefirst"));
        plugin.args(["adopt", &format!("{}/w", shape.kind()), "-n", &t.namespace]).env("NO_PROXY", "*");
        plugin.stdin(Stdio::null()).stdout(Stdio::null()).stderr(said.try_clone().unwrap()).spawn().unwrap()
    };
    let (mut adopting, mut interruption, mut has_hpa, mut seen_busy_at) = (start(), shape.interruption, false, None);
    let status = eventually(&format!("adopt ends on {shape:?}"), || {
        if let Some(status) = adopting.try_wait().unwrap() {
            return Some(status);
        }
        if let Some((signal, _)) = interruption.take_if(|(_, changes)| history.all().len() >= shape.replicas + *changes)
        {
            kill_process(Pid::from_child(&adopting), signal).unwrap();
            adopting.wait().unwrap();
            adopting = start();
        }
        if t.get::<Pod>(&busy[0]).is_none_or(|pod| pod.state() == Some("busy")) {
            if shape.has_hpa && !std::mem::replace(&mut has_hpa, true) {
                shape.add_hpa(&t);
            }
            if seen_busy_at.get_or_insert_with(Instant::now).elapsed() > secs(JOB_SECONDS) {
                busy.iter().for_each(|pod| t.ask_to_end_jobs(pod));
            }
        }
        None
    });
    let mut text = String::new();
    said.rewind().and_then(|()| said.read_to_string(&mut text)).unwrap();
    let story = format!("{shape:?}\n{text}");

    assert_eq!(status.success(), shape.room != Some(0), "{story}");
    if status.success() {
        expected["template"]["metadata"]["labels"]["idlefirst.io/mode"] = "job".into();
        expected["replicas"] = (shape.replicas + usize::from(has_hpa)).into();
    }
    eventually(&format!("it has settled: {story}"), || {
        let pods: Vec<_> = t.pods("app=w").into_iter().filter(|pod| !pod.is_terminating()).collect();
        let is_as_expected = pods.iter().all(|pod| pod.has_hook() == status.success());
        shape.spec(&t) == expected && expected["replicas"] == pods.len() && is_as_expected
    });
    let (at_first, fewest) = ready_pods(&history, shape.replicas);
    assert!(fewest >= shape.floor().min(at_first), "only {fewest} pods were ready: {story}");
    assert_eq!(t.jobs_cut(), 0, "{story}");
}

/// The twin shows that `floor` is no lower than what Kubernetes keeps, and gives the jobs that its rollout has cut.
fn roll_out(shape: Shape) -> usize {
    let t = Test::shared();
    let busy = Shape { room: None, has_unready: false, ..shape }.set_up(&t);
    let history = t.history();
    t.kubectl(&[
        "patch",
        shape.kind(),
        "w",
        "-p",
        r#"{"spec": {"template": {"metadata": {"labels": {"changed": "yes"}}}}}"#,
    ]);
    if shape.strategy == Strategy::OnDelete {
        t.delete(&busy[0]);
    } else {
        eventually("it has rolled out", || {
            t.pods("changed").iter().filter(|pod| pod.is_ready()).count() == shape.replicas
        });
    }
    eventually("an old pod has gone", || history.of(&busy[0]).iter().any(|change| change.gone));
    let (_, fewest) = ready_pods(&history, shape.replicas);
    assert!(fewest <= shape.floor(), "its own rollout kept {fewest} pods ready: {shape:?}");
    t.jobs_cut()
}

#[test]
fn random_workloads_stay_as_available_as_in_their_own_rollout_and_lose_no_job() {
    let seed = seed();
    announce(&format!("adopt on random workloads: IDLEFIRST_TEST_SEED={seed}"));
    let mut random = Rng::with_seed(seed);
    let total = std::env::var("IDLEFIRST_TEST_SHAPES").map_or(count(AT_ONCE, 60), |total| total.parse().unwrap());
    let shapes: Vec<_> = (0..total).map(|number| Shape::random(number, &mut random)).collect();
    for batch in shapes.chunks(AT_ONCE) {
        std::thread::scope(|scope| {
            for shape in batch {
                let play = move || {
                    let (_, cut) = beside_stock(|stock| {
                        if stock {
                            return roll_out(*shape);
                        }
                        adopt(*shape);
                        0
                    });
                    assert!(cut > 0, "its own rollout cuts a job: {shape:?}");
                };
                let name = format!("adopt_random::{:?}", shape.strategy).to_lowercase();
                std::thread::Builder::new().name(name).spawn_scoped(scope, play).unwrap();
            }
        });
    }
}
