//! Each case is a healthy snapshot with one thing changed.

use std::collections::BTreeSet;

use clap::ValueEnum;
use idlefirst_core::objects::keys;
use serde_json::{Value, json};

use super::snapshot::Live;
use super::*;
use crate::cluster::{Install, Presence};
use crate::testing::*;

const NOW: u64 = 30_000;
const HELD_FOR: Duration = Duration::from_secs(6 * 3600);

fn sound() -> Value {
    template(json!({"gauge": ":80/m#jobs", "stop": "signal:TSTP"}))
}

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "w"}, "spec": spec})
}

fn deployment(template: Value) -> Value {
    object("apps/v1", "Deployment", json!({"replicas": 2, "template": template}))
}

fn with_spec(spec: Value) -> Value {
    deployment(patched(sound(), json!({"spec": spec})))
}

fn setting(name: &str, value: &str) -> Value {
    deployment(annotated(sound(), &format!("idlefirst.io/{name}"), value))
}

fn unlabelled(template: Value) -> Value {
    patched(template, json!({"metadata": {"labels": null}}))
}

fn quota(hard: Value) -> Value {
    object("v1", "ResourceQuota", json!({"hard": hard}))
}

fn node_pool(node: Value) -> Value {
    object("karpenter.sh/v1", "NodePool", json!({"template": {"spec": node}}))
}

fn autoscaler(target: Value) -> Value {
    let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": target}});
    let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "w"}, "metrics": [metric]});
    object("autoscaling/v2", "HorizontalPodAutoscaler", spec)
}

fn token(seconds: u64) -> Value {
    let source = json!({"serviceAccountToken": {"expirationSeconds": seconds}});
    with_spec(json!({"volumes": [{"name": "vault", "projected": {"sources": [source]}}]}))
}

fn job(spec: Value) -> Value {
    object("batch/v1", "Job", patched(json!({"template": template(json!({"drain-timeout": "1h"}))}), spec))
}

fn server(image: &str, command: &[&str]) -> Value {
    let container = json!({"name": "app", "image": image, "command": command});
    deployment(json!({"metadata": {"labels": {keys::MODE: "service"}}, "spec": {"containers": [container]}}))
}

fn bullmq() -> Value {
    let annotations = json!({"idlefirst.io/preset": "bullmq", "idlefirst.io/stop": "signal:TERM"});
    patched(worker(&["node", "jobs.js"]), json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
}

fn worker(command: &[&str]) -> Value {
    patched(server("app", command), json!({"spec": {"template": {"metadata": {"labels": {keys::MODE: "job"}}}}}))
}

/// A pod with the label alone, and what its agent has found out.
fn found(findings: Value) -> Snapshot {
    let detail = patched(json!({"v": 1, "state": "idle", "since": at(0), "why": "no work"}), findings);
    let pod = published(running("a", hooked(&template(json!({})))), "idle", 0, 1);
    let mut snapshot = files(&[deployment(template(json!({})))]);
    snapshot.add_pod(annotated(pod, keys::DETAIL, &detail.to_string()));
    Snapshot { live: cluster(&[], |_| {}).live, ..snapshot }
}

/// A workload with these settings, in whose log every third job fails.
fn logging(settings: Value) -> Snapshot {
    let job = |n: u64| {
        let end = if n % 3 == 1 { "failed" } else { "done" };
        format!("{} job {n} started\n{} job {n} {end}\n", at(n * 10), at(n * 10 + 5))
    };
    let rule = idlefirst_core::policy::Policy::of(&slim(&template(settings.clone()))).unwrap().logs;
    let mut snapshot = files(&[deployment(template(settings))]);
    let log = logs::parse(&(0..9).map(job).collect::<String>());
    snapshot.workloads.values_mut().next().unwrap().advice = logs::Advice::of(rule.as_ref(), &[log]);
    snapshot
}

fn files(objects: &[Value]) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for object in objects {
        let group = object["apiVersion"].as_str().unwrap().rsplit_once('/').unwrap_or_default().0;
        snapshot.add(group, object["kind"].as_str().unwrap(), object.clone(), "jobs", None);
    }
    snapshot
}

fn pod(name: &str, state: &str, since: u64) -> Value {
    published(running(name, hooked(&sound())), state, since, 1)
}

fn cluster(pods: &[Value], edit: impl Fn(&mut Live)) -> Snapshot {
    let mut snapshot =
        files(&[deployment(sound()), json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "jobs"}})]);
    pods.iter().for_each(|pod| snapshot.add_pod(pod.clone()));
    let mut live = Live {
        presence: Presence::Installed(Box::default()),
        nodes_with_agent: Some(["node1".into()].into()),
        nodes: vec![node("node1", 0)],
        controller: Some(json!({"status": {"readyReplicas": 1}})),
        api_services: vec![metrics_server("idlefirst-controller")],
        held_in_turns: Default::default(),
        verdicts: Default::default(),
    };
    edit(&mut live);
    snapshot.live = Some(live);
    snapshot
}

fn node(name: &str, created: u64) -> idlefirst_core::objects::node::Node {
    serde_json::from_value(json!({"metadata": {"name": name, "creationTimestamp": at(created)}})).unwrap()
}

fn metrics_server(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"group": "custom.metrics.k8s.io", "service": {"name": name}}})
}

fn hidden(live: &mut Live) {
    (live.presence, live.nodes_with_agent, live.controller) = (Presence::Hidden, None, None);
}

#[rustfmt::skip]
fn cases() -> Vec<(Check, &'static str, Snapshot)> {
    use Check::*;
    let bare = || unlabelled(template(json!({})));
    let labelled = |key: &str| deployment(patched(bare(), json!({"metadata": {"labels": {key: "job"}}})));
    let outer = |object, metadata| patched(object, json!({"metadata": metadata}));
    let idle = || pod("a", "idle", 0);
    let rival = json!({"metadata": {"managedFields": [{"manager": "ranker", "fieldsV1": {"f:metadata": {"f:annotations": {format!("f:{}", keys::DELETION_COST): {}}}}}]}});
    let cron = object("batch/v1", "CronJob", json!({"jobTemplate": {"spec": job(json!({}))["spec"]}}));
    vec![
        (Misplaced, "Move it to spec.template.metadata.labels", files(&[outer(deployment(bare()), json!({"labels": {keys::MODE: "job"}}))])),
        (Misplaced, "Move it to spec.template.metadata.annotations", files(&[outer(deployment(sound()), json!({"annotations": {"idlefirst.io/cpu": "1"}}))])),
        (Misplaced, "is an annotation", files(&[deployment(annotated(bare(), keys::MODE, "job"))])),
        (Misplaced, "nothing without the label", files(&[deployment(unlabelled(sound())), json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "jobs"}})])),
        (Mistyped, "Did you mean idlefirst.io/drain-timeout?", files(&[setting("drain-timout", "1h")])),
        (Mistyped, "\"5O\"", files(&[setting("cpu", "5O")])),
        (Mistyped, "Write idlefirst.io/mode", files(&[labelled("idlefirst.io/mod")])),
        (Mistyped, "Write idlefirst.io/mode", files(&[labelled("idle-first.io/mode")])),
        (Mistyped, "Write idlefirst.io/cpu", files(&[deployment(annotated(sound(), "idlefirst.com/cpu", "1"))])),
        (Mistyped, "on running pods", cluster(&[annotated(idle(), "idlefirst.io/pack", "maybe")], |_| {})),
        (CannotInject, "spec.template.spec.volumes[0].name", files(&[with_spec(json!({"volumes": [{"name": "idlefirst"}]}))])),
        (DrainCapped, "ends after 24h", files(&[setting("drain-timeout", "48h")])),
        (CpuOnly, "process, exec or holds", files(&[deployment(template(json!({"stop": "signal:TSTP"})))])),
        (CpuOnly, "Only CPU", files(&[object("argoproj.io/v1alpha1", "Rollout", json!({"template": template(json!({"stop": "signal:TSTP"}))}))])),
        (NoStop, "idlefirst.io/stop", files(&[setting("stop", "off")])),
        (PreStopUnclear, "idlefirst.io/pre-stop", files(&[with_spec(json!({"containers": [{"name": "app", "lifecycle": {"preStop": {"exec": {"command": ["/stop.sh"]}}}}]}))])),
        (CpuOnly, "idlefirst.io/requests", files(&[server("app", &["/server"])])),
        (CpuOnly, "unless idlefirst recognises", files(&[server("nginx-prometheus-exporter", &[])])),
        (PresetFits, "preset: vllm", files(&[server("app", &["vllm", "serve", "model"])])),
        (WorkUnseen, "take a hold in each job", files(&[bullmq()])),
        (WorkUnseen, "only the prefork pool", found(json!({"recognised": "celery", "uncounted": "pool: only the prefork pool"}))),
        (NeverIdle, "idlefirst.io/cpu to 150m", found(json!({"recognised": "celery", "suggestedCpu": "150m"}))),
        (Lingers, "as under Kata", cluster(&[deleted(idle(), 0)], |live| live.verdicts = lingering("a", "as under Kata"))),
        (HandSetProtection, "even while idle", files(&[deployment(annotated(sound(), keys::SAFE_TO_EVICT, "false"))])),
        (HandSetProtection, "allow disruption", files(&[deployment(annotated(sound(), keys::SAFE_TO_EVICT, "true"))])),
        (HandSetProtection, "1 idle pod (a)", cluster(&[annotated(idle(), keys::DO_NOT_DISRUPT, "true")], |_| {})),
        (RivalCost, "in the template", files(&[deployment(annotated(sound(), keys::DELETION_COST, "5"))])),
        (RivalCost, "by \"ranker\"", cluster(&[patched(idle(), rival)], |_| {})),
        (RecreateRollout, "up to 4h", files(&[patched(deployment(sound()), json!({"spec": {"strategy": {"type": "Recreate"}}}))])),
        (OrderedStatefulset, "Parallel", files(&[object("apps/v1", "StatefulSet", json!({"template": sound()}))])),
        (QuotaStall, "room for 3 of its pods", files(&[deployment(sound()), quota(json!({"pods": 3}))])),
        (QuotaStall, "requests.cpu", files(&[deployment(sound()), quota(json!({"requests.cpu": "1900m"}))])),
        (JobRunsTwice, "Set spec.podReplacementPolicy", files(&[job(json!({}))])),
        (JobRunsTwice, "spec.jobTemplate.spec.podReplacementPolicy", files(&[cron])),
        (ToleratesDisruption, "no drain", files(&[with_spec(json!({"tolerations": [{"operator": "Exists"}]}))])),
        (ToleratesDisruption, "no drain", files(&[with_spec(json!({"tolerations": [{"key": keys::KARPENTER_TAINT}]}))])),
        (NodeDeadline, "NodePool w ends a node 4h", files(&[deployment(sound()), node_pool(json!({"terminationGracePeriod": "4h"}))])),
        (TokenExpiry, "to 72000", files(&[token(43_200)])),
        (BurstUnderHpa, "AverageValue", files(&[setting("burst-cpu", "1"), autoscaler(json!({"type": "Utilization"}))])),
        (NoHook, "1 pod (a)", cluster(&[published(running("a", sound()), "idle", 0, 1)], |_| {})),
        (NoHook, "Wait for the rollout", cluster(&[running("old", json!({"spec": sound()["spec"]}))], |_| {})),
        (UnknownState, "why -n jobs a", cluster(&[pod("a", "unknown", 0)], |_| {})),
        (LongHold, "held for 8h20m", cluster(&[pod("a", "busy", 0)], |_| {})),
        (LongHold, "held for 8h20m", cluster(&[pod("a", "busy", NOW - 60)], |live| live.held_in_turns = [("node1".into(), at(0))].into())),
        (NoAgent, "its 1 managed pod", cluster(&[idle()], |live| live.nodes_with_agent = Some(BTreeSet::new()))),
        (NoAgent, "spec.nodeName=node2", cluster(&[], |live| live.nodes.push(node("node2", 0)))),
        (NoAgent, "No agent has published", cluster(&[running("a", hooked(&sound()))], hidden)),
        (ControllerDown, "new pods get no hook", cluster(&[], |live| live.controller = Some(json!({"status": {}})))),
        (Paused, "resume", cluster(&[], |live| live.presence = Presence::Installed(Install { is_paused: true, ..Install::default() }.into()))),
        (MetricsClash, "Another server", cluster(&[], |live| live.api_services.push(metrics_server("adapter")))),
        (RivalCost, "PodDeletionCostManagement", found(json!({"recognised": "celery", "rankedByKarpenter": true}))),
        (NoStop, "idlefirst.io/stop", files(&[object("ray.io/v1", "RayCluster", json!({"workerGroupSpecs": [{"template": sound()}, {"template": template(json!({"gauge": ":1/"}))}]}))])),
        (LogPatterns, "adopt -n jobs deployment/w", logging(json!({"log-start": "job (.+) started", "log-end": "job (.+) done", "stop": "signal:TERM"}))),
        (CpuOnly, "that its logs suggest", logging(json!({"stop": "signal:TERM"}))),
        (AdoptUnfinished, "adopt -n jobs deployment/w", files(&[annotated(deployment(sound()), keys::ADOPTING, "{}")])),
        (DrainCapped, "while it is idle", cluster(&[running("a", hooked(&annotated(sound(), "idlefirst.io/drain-timeout", "0s")))], |_| {})),
        (Paused, "resume -n w", files(&[annotated(object("v1", "Namespace", json!({})), idlefirst_core::objects::keys::CAPS_BEFORE_PAUSE, "{}")])),
        (CpuOnly, "waits for the worker's exit", files(&[deployment(template(json!({"stop": "signal:TERM"})))])),
        (NotInstalled, "Helm chart", cluster(&[], |live| live.presence = Presence::Absent)),
    ]
}

#[test]
fn each_mistake_gives_its_own_finding_and_no_other() {
    for (check, words, snapshot) in cases() {
        let findings = diagnose(&snapshot, HELD_FOR, at(NOW)).findings;
        let is_it = |one: &Finding| one.check == check && format!("{} {}", one.cause, one.fix).contains(words);
        assert!(matches!(&findings[..], [one] if is_it(one)), "{check:?} with {words:?}: {findings:#?}");
    }
}

#[test]
#[rustfmt::skip]
fn a_fix_that_is_followed_leaves_no_finding() {
    let metadata = |metadata| json!({"spec": {"template": {"metadata": metadata}}});
    let remove = |key: &str| metadata(json!({"annotations": {key: null}}));
    let set = |name: &str, value: &str| metadata(json!({"annotations": {format!("idlefirst.io/{name}"): value}}));
    let label = || json!({"labels": {keys::MODE: "job"}});
    let recreate = || patched(deployment(sound()), json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let rival = || deployment(annotated(sound(), keys::DELETION_COST, "5"));
    let cpu_only = || deployment(template(json!({"stop": "signal:TSTP"})));
    let unclear = || with_spec(json!({"containers": [{"name": "app", "lifecycle": {"preStop": {"exec": {"command": ["/stop.sh"]}}}}]}));
    let deadline = |time| node_pool(json!({"terminationGracePeriod": time}));
    // Each fix is a merge patch of the first object.
    let fixes = [
        (vec![patched(deployment(unlabelled(sound())), json!({"metadata": label()}))], "Move it to spec.template.metadata.labels", metadata(label())),
        (vec![setting("drain-timout", "1h")], "idlefirst.io/drain-timeout", metadata(json!({"annotations": {"idlefirst.io/drain-timout": null, "idlefirst.io/drain-timeout": "1h"}}))),
        (vec![setting("drain-timeout", "48h")], "Change that setting", set("drain-timeout", "24h")),
        (vec![cpu_only()], "idlefirst.io/preset", set("preset", "celery")),
        (vec![cpu_only()], "log-start and log-end", metadata(json!({"annotations": {"idlefirst.io/log-start": "began", "idlefirst.io/log-end": "ended"}}))),
        (vec![cpu_only()], "gauge", set("gauge", ":80/jobs")),
        (vec![cpu_only()], "process", set("process", "^job")),
        (vec![cpu_only()], "exec", set("exec", "/count")),
        (vec![cpu_only()], "holds", set("holds", "true")),
        (vec![server("app", &["/server"])], "idlefirst.io/requests", set("requests", "80")),
        (vec![server("app", &["vllm", "serve", "model"])], "idlefirst.io/preset: vllm", set("preset", "vllm")),
        (vec![bullmq()], "take a hold", set("holds", "true")),
        (vec![setting("stop", "off")], "Use holds", set("holds", "true")),
        (vec![setting("stop", "off")], "set idlefirst.io/stop", set("stop", "file:/tmp/stop")),
        (vec![unclear()], "idlefirst.io/pre-stop to after", set("pre-stop", "after")),
        (vec![unclear()], "otherwise to before", set("pre-stop", "before")),
        (vec![deployment(annotated(sound(), keys::SAFE_TO_EVICT, "false"))], "Remove it from spec.template.metadata.annotations", remove(keys::SAFE_TO_EVICT)),
        (vec![rival()], "remove it", remove(keys::DELETION_COST)),
        (vec![rival()], "idlefirst.io/rank: \"false\"", set("rank", "false")),
        (vec![recreate()], "spec.strategy.type: RollingUpdate", json!({"spec": {"strategy": {"type": "RollingUpdate"}}})),
        (vec![object("apps/v1", "StatefulSet", json!({"template": sound()}))], "spec.podManagementPolicy: Parallel", json!({"spec": {"podManagementPolicy": "Parallel"}})),
        (vec![quota(json!({"pods": 3})), deployment(sound())], "by the worth of 1 pod", quota(json!({"pods": 4}))),
        (vec![job(json!({}))], "spec.podReplacementPolicy: Failed", json!({"spec": {"podReplacementPolicy": "Failed"}})),
        (vec![with_spec(json!({"tolerations": [{"operator": "Exists"}]}))], "name only the taints", with_spec(json!({"tolerations": [{"key": "gpu"}]}))),
        (vec![deadline("4h"), deployment(sound())], "terminationGracePeriod", deadline("4h1m")),
        (vec![deployment(sound()), deadline("4h")], "drain-timeout", set("drain-timeout", "3h")),
        (vec![token(43_200)], "expirationSeconds to 72000", token(72_000)),
        (vec![token(43_200)], "shorten idlefirst.io/drain-timeout", set("drain-timeout", "1h")),
        (vec![autoscaler(json!({"type": "Utilization"})), setting("burst-cpu", "1")], "AverageValue", autoscaler(json!({"type": "AverageValue"}))),
        (vec![setting("burst-cpu", "1"), autoscaler(json!({"type": "Utilization"}))], "remove idlefirst.io/burst-cpu", remove("idlefirst.io/burst-cpu")),
    ];
    for (mut objects, words, fix) in fixes {
        let findings = |objects: &[Value]| diagnose(&files(objects), HELD_FOR, at(NOW)).findings;
        assert!(findings(&objects).iter().any(|one| one.fix.contains(words)), "{words:?}: {:#?}", findings(&objects));
        objects[0] = patched(objects[0].take(), fix);
        assert_eq!(findings(&objects), [], "{words}");
    }
}

#[test]
fn every_check_is_provoked() {
    let provoked: BTreeSet<_> = cases().into_iter().map(|(check, ..)| check).collect();
    assert_eq!(provoked, Check::value_variants().iter().copied().collect());
}

#[test]
#[rustfmt::skip]
fn what_only_resembles_a_mistake_gives_no_finding() {
    let tainted = json!({"terminationGracePeriod": "1m", "taints": [{"key": "gpu", "effect": "NoSchedule"}]});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "jobs", "labels": {keys::MODE: "job"}}});
    let everywhere = patched(sound(), json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
    let dry_run = Presence::Installed(Install { dry_run: true, ..Install::default() }.into());
    let snapshots = [
        files(&[deployment(sound())]),
        files(&[deployment(hooked(&sound()))]),
        files(&[deployment(patched(sound(), json!({"metadata": {"labels": {keys::MODE: "Job"}}})))]),
        files(&[deployment(patched(sound(), json!({"metadata": {"labels": {keys::MODE: "off"}}})))]),
        files(&[deployment(annotated(sound(), "identity.io/port", "1"))]),
        files(&[deployment(annotated(template(json!({})), keys::DOCTOR_IGNORE, "cpu-only, no-stop"))]),
        files(&[deployment(unlabelled(sound())), namespace]),
        files(&[deployment(sound()), quota(json!({"pods": "4", "requests.cpu": 2, "services": 0}))]),
        files(&[deployment(sound()), node_pool(json!({"terminationGracePeriod": "5h"})), node_pool(tainted), node_pool(json!({}))]),
        files(&[setting("burst-cpu", "1"), autoscaler(json!({"type": "AverageValue"}))]),
        files(&[deployment(annotated(setting("rank", "false")["spec"]["template"].clone(), keys::DELETION_COST, "5"))]),
        files(&[with_spec(json!({"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}))]),
        files(&[object("apps/v1", "DaemonSet", json!({"template": everywhere}))]),
        files(&[object("apps/v1", "StatefulSet", json!({"podManagementPolicy": "Parallel", "template": sound()}))]),
        files(&[job(json!({"podReplacementPolicy": "Failed"})), object("batch/v1", "Job", json!({"template": template(json!({}))}))]),
        files(&[token(3607), token(72_000)]),
        files(&[server("example.com/nginx:1.27", &[]), server("app", &["uvicorn", "app:app"])]),
        files(&[worker(&["sh", "-c", "exec /bin/celery -A app worker"]), worker(&["bundle", "exec", "sidekiq"])]),
        files(&[worker(&["python", "manage.py", "rqworker"]), worker(&["sentry", "run", "worker"])]),
        found(json!({"recognised": "celery"})),
        cluster(&[pod("a", "idle", 0), pod("b", "busy", NOW - 60)], |live| live.nodes.push(node("new", NOW - 10))),
        cluster(&[pod("a", "idle", 0)], hidden),
        cluster(&[running("a", sound())], |live| live.presence = dry_run.clone()),
    ];
    for (index, snapshot) in snapshots.iter().enumerate() {
        assert_eq!(diagnose(snapshot, HELD_FOR, at(NOW)).findings, [], "{index}");
    }
}

#[test]
fn what_cannot_be_checked_is_named_and_is_no_finding() {
    let spark =
        object("sparkoperator.example/v1", "SparkApplication", json!({"executor": {"labels": {keys::MODE: "job"}}}));
    for (object, why) in [(spark, "no pod template"), (deployment(unlabelled(sound())), "pass its Namespace")] {
        let Diagnosis { findings, skipped, .. } = diagnose(&files(&[object]), HELD_FOR, at(NOW));
        assert!(findings.is_empty() && skipped.concat().contains(why), "{findings:?} {skipped:?}");
    }
}
