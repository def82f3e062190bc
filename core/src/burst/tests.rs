use super::admission::quota_has_room;
use super::*;
use crate::objects::burst_record::*;
use crate::objects::keys;
use crate::objects::pod::PendingResize;
use crate::objects::pod::Pod;
use crate::objects::quantity::*;
use crate::policy::Policy;
use crate::testing::at;
use crate::work::demand::Sample;
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;

const RULES: Rules = Rules { enabled: true, dry_run: false, shrink_after: Duration::from_secs(600) };

/// A Deployment's ready pod that started at 0 s, with `burst-cpu: 900m`.
fn pod_with(container: Value) -> Pod {
    let mut app = json!({"name": "app", "resources": {"requests": {"cpu": "50m"}, "limits": {"cpu": "1"}}});
    app.as_object_mut().unwrap().extend(container.as_object().unwrap().clone());
    serde_json::from_value(json!({
        "metadata": {
            "creationTimestamp": at(0), "labels": {keys::MODE: "service", "pod-template-hash": "abc"},
            "annotations": {"idlefirst.io/burst-cpu": "900m"},
            "ownerReferences": [{"kind": "ReplicaSet", "name": "web-abc", "controller": true}],
        },
        "spec": {"nodeName": "n", "containers": [app]},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{"name": "app", "state": {"running": {"startedAt": at(0)}}}],
        },
    }))
    .unwrap()
}

fn target_of(pod: &Pod) -> Result<BurstRecord, Refusal> {
    target(pod, &Policy::of(pod).unwrap()).unwrap()
}

fn apply(pod: &mut Pod, change: &Change) {
    let request = &mut pod.spec.containers[0].resources.requests.cpu;
    match change {
        Change::Note(record) => drop(pod.metadata.annotations.insert(keys::BURST.into(), record.text())),
        Change::Raise(record) => *request = Some(Quantity(record.to.cores())),
        Change::Lower(record) => (*request, pod.status.pending_resize) = (Some(Quantity(record.from.cores())), None),
        Change::Forget => drop(pod.metadata.annotations.remove(keys::BURST)),
    }
}

fn raised(mut pod: Pod, loaded: bool) -> Pod {
    let mut record = target_of(&pod).unwrap();
    record.loaded = loaded;
    [Change::Note(record.clone()), Change::Raise(record)].iter().for_each(|change| apply(&mut pod, change));
    pod
}

/// An agent with one pod, and an API server that does as it is told.
struct World {
    pod: Pod,
    rules: Rules,
    planner: Option<Planner>,
    second: u64,
    hpa: Option<String>,
    refuses_raise: bool,
    beside_load: bool,
    steps_per_second: usize,
    steps: Vec<(u64, Step)>,
    refusal: Option<Refusal>,
}

impl World {
    fn new(pod: Pod) -> Self {
        let (planner, hpa, refusal) = (None, None, None);
        Self {
            pod,
            rules: RULES,
            planner,
            second: 0,
            hpa,
            refuses_raise: false,
            beside_load: false,
            steps_per_second: 3,
            steps: vec![],
            refusal,
        }
    }

    fn past_start_up() -> Self {
        let mut world = Self::new(pod_with(json!({})));
        world.run(40, 0.0);
        world
    }

    /// Gives the request after so many seconds at this demand.
    fn run(&mut self, seconds: u64, cores: f64) -> u32 {
        for _ in 0..seconds {
            self.second += 1;
            let (now, policy) = (at(self.second), Policy::of(&self.pod));
            for turn in 0..self.steps_per_second {
                let (pod, allocatable) = (self.pod.clone(), Some(Millicores(2000)));
                let inputs = Inputs {
                    pod: &pod,
                    policy: policy.as_ref(),
                    allocatable,
                    rules: self.rules,
                    beside_load: self.beside_load,
                };
                let planner = self.planner.get_or_insert_with(|| Planner::new(&inputs, now));
                if turn == 0 {
                    planner.observe(&inputs, Some(Sample { cores, span: Duration::from_secs(1) }), now);
                }
                self.refusal = planner.refusal(&inputs);
                let Some(step) = planner.next(&inputs, now) else { break };
                match &step {
                    Step::ReadScalers(_) => planner.note_scalers(self.hpa.clone(), now),
                    Step::Write(Change::Raise(_)) if self.refuses_raise => {
                        planner.note_failed(&inputs, &step, Failure::Refused(Refusal::ByApiServer("quota".into())), now)
                    }
                    Step::Write(change) => {
                        planner.note_written(change);
                        apply(&mut self.pod, change);
                    }
                }
                self.steps.push((self.second, step));
            }
        }
        self.pod.spec.containers[0].resources.requests.cpu.unwrap().millicores().0
    }

    fn writes(&self) -> usize {
        self.steps.iter().filter(|(_, step)| matches!(step, Step::Write(_))).count()
    }

    fn set(&mut self, burst_cpu: &str) {
        self.pod.metadata.annotations.insert("idlefirst.io/burst-cpu".into(), burst_cpu.into());
    }
}

#[test]
fn two_loaded_seconds_raise_the_request_and_ten_quiet_minutes_put_it_back() {
    let mut world = World::past_start_up();
    assert_eq!([world.run(1, 0.5), world.run(1, 0.0), world.run(1, 0.5), world.run(1, 0.5)], [50, 50, 50, 900]);
    assert_eq!([world.run(500, 0.0), world.run(2, 0.5), world.run(599, 0.0), world.run(1, 0.0)], [900, 900, 900, 50]);
    assert_eq!((world.pod.annotation(keys::BURST), world.writes()), (None, 4));
}

#[test]
fn load_is_demand_above_both_the_request_and_half_the_burst() {
    assert_eq!(World::past_start_up().run(60, 0.44), 50);
    let mut large = World::new(pod_with(json!({"resources": {"requests": {"cpu": "600m"}}})));
    assert_eq!([large.run(60, 0.59), large.run(2, 0.61), large.run(700, 0.61)], [600, 900, 900]);
}

#[test]
fn start_up_is_not_load_until_thirty_seconds_have_passed_and_the_pod_has_been_ready() {
    let mut world = World::new(pod_with(json!({})));
    assert_eq!([world.run(30, 1.0), world.run(1, 1.0)], [50, 900]);

    let mut slow = World::new(pod_with(json!({})));
    slow.pod.status.ready_since = None;
    assert_eq!(slow.run(120, 1.0), 50);
    slow.pod.status.ready_since = Some(at(120));
    slow.run(1, 0.0);
    slow.pod.status.ready_since = None;
    assert_eq!(slow.run(2, 1.0), 900, "a probe that fails under load changes nothing");
}

#[test]
fn an_admitted_pod_keeps_its_workload_bursting_only_once_it_is_loaded_itself() {
    let mut quiet = World::new(raised(pod_with(json!({})), false));
    assert_eq!([quiet.run(25, 1.0), quiet.run(600, 0.0)], [900, 900]);
    assert_eq!(Part::of(&quiet.pod), None);
    assert_eq!(quiet.run(10, 0.0), 50);

    let mut loaded = World::new(raised(pod_with(json!({})), false));
    loaded.run(35, 1.0);
    assert_eq!(Part::of(&loaded.pod), Workload::of(&loaded.pod).map(Part::Loaded));
}

#[test]
fn a_utilization_hpa_stops_a_burst_and_ends_one_and_its_removal_is_noticed() {
    let mut world = World::past_start_up();
    world.run(20, 0.0);
    world.hpa = Some("web".into());
    assert_eq!((world.run(60, 1.0), world.writes()), (50, 0));
    assert_eq!(world.refusal, Some(Refusal::UtilizationHpa("web".into())));
    world.hpa = None;
    assert_eq!((world.run(31, 1.0), world.refusal.clone()), (900, None));
    world.hpa = Some("web".into());
    assert_eq!(world.run(31, 1.0), 50);
}

#[test]
fn a_quiet_pod_costs_few_reads_and_a_refused_one_few_writes() {
    let mut world = World::past_start_up();
    world.run(3600, 0.0);
    assert!(world.steps.len() <= 12, "{:?}", world.steps);
    world.refuses_raise = true;
    assert_eq!((world.run(3600, 1.0), world.pod.annotation(keys::BURST)), (50, None));
    assert!(world.writes() <= 36 && world.refusal.is_some(), "{}", world.writes());
    world.refuses_raise = false;
    assert_eq!((world.run(601, 1.0), world.refusal.clone()), (900, None));
}

#[test]
fn a_deferred_resize_stands_and_an_infeasible_one_is_undone_until_the_setting_changes() {
    let mut world = World::past_start_up();
    world.run(2, 1.0);
    world.pod.status.pending_resize = Some(PendingResize::Deferred);
    assert!(world.run(60, 1.0) == 900 && Part::of(&world.pod).is_some());
    world.pod.status.pending_resize = Some(PendingResize::Infeasible);
    assert_eq!(Part::of(&world.pod), None);
    assert_eq!((world.run(3600, 1.0), world.writes(), world.refusal.clone()), (50, 4, Some(Refusal::Infeasible)));
    world.set("500m");
    assert_eq!(world.run(1, 1.0), 500);
}

#[test]
fn a_changed_setting_is_followed_and_a_removed_label_puts_the_request_back() {
    let mut world = World::past_start_up();
    world.run(2, 1.0);
    world.set("700m");
    assert_eq!(world.run(2, 1.0), 700);
    world.pod.metadata.labels.clear();
    assert_eq!((world.run(1, 1.0), world.pod.annotation(keys::BURST)), (50, None));
}

#[test]
fn a_request_that_someone_else_set_during_a_burst_is_theirs() {
    let mut world = World::past_start_up();
    world.run(2, 1.0);
    world.pod.spec.containers[0].resources.requests.cpu = Some(Quantity(0.3));
    assert_eq!((world.run(700, 0.0), world.pod.annotation(keys::BURST)), (300, None));
}

#[test]
fn in_a_dry_run_or_with_bursts_off_a_request_only_goes_back() {
    for (enabled, dry_run) in [(true, true), (false, false)] {
        for (pod, writes) in [(pod_with(json!({})), 0), (raised(pod_with(json!({})), true), 2)] {
            let mut world = World { rules: Rules { enabled, dry_run, ..RULES }, ..World::new(pod) };
            assert_eq!([world.run(1, 1.0), world.run(60, 1.0), world.run(700, 0.0)], [50; 3]);
            assert_eq!((world.writes(), world.refusal), (writes, (!enabled).then_some(Refusal::SwitchedOff)));
        }
    }
}

#[test]
fn a_pod_that_started_just_before_its_siblings_burst_is_raised_too_but_keeps_no_burst_going() {
    for (age, request) in [(5, 900), (40, 50)] {
        let mut world = World::new(pod_with(json!({})));
        world.run(age, 0.0);
        world.beside_load = true;
        assert_eq!([world.run(1, 0.0), world.run(600, 0.0)], [request; 2]);
        assert_eq!(Part::of(&world.pod), None);
        assert_eq!(world.run(60, 0.0), 50);
    }
}

#[test]
fn nothing_is_written_to_a_deleted_pod() {
    for pod in [pod_with(json!({})), raised(pod_with(json!({})), true)] {
        let mut world = World::new(pod);
        world.pod.metadata.deletion_timestamp = Some(at(1));
        world.run(60, 1.0);
        world.run(700, 0.0);
        assert_eq!(world.writes(), 0);
    }
}

#[test]
fn a_pod_that_cannot_be_resized_is_told_why() {
    let resources = |requests: Value, limits: Value| json!({"resources": {"requests": requests, "limits": limits}});
    let both = |cpu: &str| json!({"cpu": cpu, "memory": "64Mi"});
    let restarts = |name: &str| json!({"resizePolicy": [{"resourceName": name, "restartPolicy": "RestartContainer"}]});
    for (container, refusal) in [
        (json!({"resources": {}}), Some(Refusal::BestEffort)),
        (resources(both("1"), both("1")), Some(Refusal::Guaranteed)),
        (resources(both("50m"), both("900m")), Some(Refusal::WouldBeGuaranteed)),
        (resources(json!({"cpu": "50m"}), json!({"cpu": "900m"})), None),
        (resources(both("50m"), both("500m")), Some(Refusal::AboveLimit(Millicores(500)))),
        (resources(both("1"), json!({})), Some(Refusal::NotAboveRequest(Millicores(1000)))),
        (resources(json!({"memory": "1Mi"}), json!({})), Some(Refusal::NoRequest("app".into()))),
        (restarts("cpu"), Some(Refusal::Restarts("app".into()))),
        (restarts("memory"), None),
    ] {
        assert_eq!(target_of(&pod_with(container.clone())).err(), refusal, "{container}");
    }
    let mut world = World::new(pod_with(resources(both("50m"), json!({}))));
    world.set("900");
    assert_eq!((world.run(60, 999.0), world.refusal), (50, Some(Refusal::AboveNode(Millicores(2000)))));
}

#[test]
fn a_percentage_and_the_nodes_fullness_go_by_the_request_outside_the_burst() {
    let mut pod = pod_with(json!({"resources": {"requests": {"cpu": "100m"}}}));
    pod.metadata.annotations.insert("idlefirst.io/cpu".into(), "20%".into());
    let (before, during) = (pod.clone(), raised(pod, true));
    let node = serde_json::from_value(json!({"status": {"allocatable": {"cpu": "1"}}})).unwrap();
    assert_eq!(Policy::of(&during).unwrap().cpu, Some(Millicores(20)));
    assert_eq!(crate::ranking::node_rank::fullness(&node, [&during].into_iter()), 0.1);
    assert!(Policy::is_same_for(&before, &during));
}

#[test]
fn only_an_hpa_on_this_workloads_cpu_utilization_is_misled() {
    let pod = pod_with(json!({}));
    let source = |name: &str, kind: &str, container: &str| json!({"name": name, "container": container, "target": {"type": kind}});
    for (kind, name, metric, misled) in [
        ("Deployment", "web", json!({"resource": source("cpu", "Utilization", "")}), true),
        ("ReplicaSet", "web-abc", json!({"containerResource": source("cpu", "Utilization", "app")}), true),
        ("Deployment", "web", json!({"containerResource": source("cpu", "Utilization", "proxy")}), false),
        ("Deployment", "web", json!({"resource": source("cpu", "AverageValue", "")}), false),
        ("Deployment", "web", json!({"resource": source("memory", "Utilization", "")}), false),
        ("Deployment", "api", json!({"resource": source("cpu", "Utilization", "")}), false),
        ("StatefulSet", "web", json!({"resource": source("cpu", "Utilization", "")}), false),
    ] {
        let spec = json!({"scaleTargetRef": {"kind": kind, "name": name}, "metrics": [{"pods": {}}, metric]});
        assert_eq!(Scaler::deserialize(&spec).unwrap().is_misled_by(&pod, "app"), misled, "{spec}");
    }
}

#[test]
fn a_new_pod_joins_a_burst_once_and_only_if_it_can_wait_for_a_node() {
    let mut pod = pod_with(json!({}));
    assert_eq!(Workload::of_new(&pod), None);
    pod.spec.node_name.clear();
    assert!(Workload::of_new(&pod).is_some());
    assert_eq!(Workload::of_new(&raised(pod, false)), None);
}

#[test]
fn an_unscheduled_pod_waits_while_its_workload_bursts_and_fifteen_minutes_at_most() {
    let mut pod = raised(pod_with(json!({})), true);
    let loaded = Part::of(&pod);
    let in_vain = |pod: &Pod, bursting, second| {
        Part::of(pod).unwrap().should_fall_back(loaded.as_ref().filter(|_| bursting), at(second))
    };
    assert!(!in_vain(&pod, false, 9999));
    pod.spec.node_name.clear();
    for (bursting, second, expected) in [(true, 899, false), (true, 900, true), (false, 1, true)] {
        assert_eq!(in_vain(&pod, bursting, second), expected, "{bursting} {second}");
    }
    pod.metadata.owner_references.clear();
    assert!(in_vain(&pod, true, 1));
}

#[test]
fn a_new_pod_is_raised_while_a_sibling_is_loaded_and_every_quota_has_room() {
    let (mut new, loaded) = (pod_with(json!({})), Part::of(&raised(pod_with(json!({})), true)));
    new.spec.node_name.clear();
    let raise = Admission::Raised(target_of(&new).unwrap());
    let other = Part::Loaded(Workload::default());
    for (sibling, left, expected) in [
        (None, vec![], Admission::Unchanged),
        (Some(&other), vec![], Admission::Unchanged),
        (loaded.as_ref(), vec![], raise.clone()),
        (loaded.as_ref(), vec![900], raise),
        (loaded.as_ref(), vec![900, 899], Admission::OverQuota { quota: "b", wanted: Millicores(900) }),
    ] {
        let quotas = ["a", "b"].into_iter().zip(left.iter().copied().map(Millicores));
        assert_eq!(admit(&new, sibling, quotas), expected, "{sibling:?} {left:?}");
    }
}

#[test]
fn a_quota_has_left_the_least_of_its_two_names_for_cpu_requests() {
    for (hard, used, left) in [
        (json!({"cpu": "2"}), json!({}), Some(2000)),
        (json!({"cpu": "2", "requests.cpu": "1"}), json!({"cpu": "250m", "requests.cpu": "250m"}), Some(750)),
        (json!({"requests.cpu": "1"}), json!({"requests.cpu": "3"}), Some(0)),
        (json!({"limits.cpu": "1"}), json!({"cpu": "1"}), None),
    ] {
        assert_eq!(quota_left(|name| hard[name].as_str(), |name| used[name].as_str()), left.map(Millicores), "{hard}");
    }
}

#[test]
fn a_quota_counts_sidecars_beside_the_raised_container() {
    let mut pod = pod_with(json!({}));
    let init = |cpu: &str, restart: Value| json!({"restartPolicy": restart, "resources": {"requests": {"cpu": cpu}}});
    pod.spec.init_containers =
        serde_json::from_value(json!([init("100m", json!("Always")), init("500m", json!(null))])).unwrap();
    let fits = |left| quota_has_room(&pod, &target_of(&pod).unwrap(), Millicores(left));
    assert_eq!([999, 1000].map(fits), [false, true]);
}

/// Running pods hold this text, so every later release must read it.
#[test]
fn version_1_of_the_record_is_read_whole() {
    let stored = r#"{"v":1,"container":"app","from":"50m","to":"900m","loaded":true}"#;
    let mut pod = raised(pod_with(json!({})), false);
    pod.metadata.annotations.insert(keys::BURST.into(), stored.into());
    let record = BurstRecord::in_force(&pod).unwrap();
    assert_eq!((record.from, record.loaded, record.text().as_str()), (Millicores(50), true, stored));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::testing::seeded() })]

    #[test]
    fn a_restart_between_any_two_writes_loses_nothing(turns in prop::collection::vec((1..8u64, any::<[bool; 3]>()), 1..20)) {
        let rules = Rules { shrink_after: Duration::from_secs(4), ..RULES };
        let mut world = World { rules, steps_per_second: 1, ..World::past_start_up() };
        for (seconds, [loaded, restarts, refuses]) in turns {
            world.refuses_raise = refuses;
            let request = world.run(seconds, if loaded { 1.0 } else { 0.0 });
            prop_assert!(request == 50 || BurstRecord::in_force(&world.pod).is_some_and(|record| record.from.0 == 50));
            world.planner.take_if(|_| restarts);
        }
        prop_assert_eq!((world.run(8, 0.0), world.pod.annotation(keys::BURST)), (50, None));
    }
}
