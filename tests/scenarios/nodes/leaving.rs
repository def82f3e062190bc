//! A node that is cordoned, tainted or deleted. The steps share one cluster, since each only needs its node.

use std::time::SystemTime;

use idlefirst_tests::autoscaler::{ClusterAutoscaler, Karpenter};
use idlefirst_tests::*;
use kube::Api;

use super::{is_released, start_protected_job};

const NODE: &str = "node1";
const DO_NOT_EVICT: &str = "karpenter.sh/do-not-evict";

#[test]
fn a_leaving_node_is_re_ranked_and_handed_over_and_cuts_no_job() {
    let t = Setup::private(1).value("legacyDoNotEvict=true").value("controller.replicas=1").start();
    a_hold_is_protected_without_a_break_through_an_agent_restart(&t);
    a_job_that_starts_as_its_node_is_chosen_is_refused_or_finished(&t);

    let stoppable = t.worker("stoppable").gauge().set("stop", "signal:TSTP").pod();
    let unstoppable = t.worker("unstoppable").gauge().pod();
    start_protected_job(&t, &stoppable);
    start_protected_job(&t, &unstoppable);
    a_cordon_re_ranks_at_once_and_hands_nothing_over(&t, &stoppable);
    karpenters_taint_starts_the_hand_over_and_lifting_it_undoes_it(&t, &stoppable, &unstoppable);
    v1alpha5_hands_over_by_deleting_the_node(&t, &stoppable, &unstoppable);
    assert_eq!(t.workers_cut(), ["stock"]);
}

fn taint(t: &Test, key: &str, value: &str) {
    t.patch_node(NODE, json!({"spec": {"taints": [{"key": key, "value": value, "effect": "NoSchedule"}]}}));
}

fn lift(t: &Test) {
    t.patch_node(NODE, json!({"spec": {"taints": null, "unschedulable": null}}));
}

fn has_all_keys(pod: &Pod) -> bool {
    pod.is_protected() && pod.annotation(DO_NOT_EVICT) == Some("true")
}

fn has_no_key(pod: &Pod) -> bool {
    is_released(pod) && pod.annotation(DO_NOT_EVICT).is_none()
}

fn node_rank(pod: &Pod) -> Value {
    serde_json::from_str::<Value>(pod.annotation(DETAIL).unwrap()).unwrap()["node"].take()
}

fn a_hold_is_protected_without_a_break_through_an_agent_restart(t: &Test) {
    let history = t.history();
    let runner = t.worker("runner").holds().pod();
    assert!(has_no_key(&t.wait_state(&runner, "idle")));
    start_protected_job(t, &runner);
    t.restart_agent(NODE);
    eventually("the new agent sees the hold", || t.agent_view(&runner)["state"] == "busy");
    holds_for(secs(3), "the pod is protected", || has_all_keys(&t.pod(&runner)));
    let ended = SystemTime::now();
    t.end_jobs(&runner);
    history.when(&runner, ended, |change| has_no_key(&change.pod));
    for (key, value) in [(DO_NOT_DISRUPT, "true"), (SAFE_TO_EVICT, "false"), (DO_NOT_EVICT, "true")] {
        assert_eq!(history.values(&runner, key), ["-", value, "-"], "{key}");
    }
}

fn a_job_that_starts_as_its_node_is_chosen_is_refused_or_finished(t: &Test) {
    let (races, job) = (count(4, 20), Job::sleep().lasting(secs(6)));
    let mut pods: Vec<_> = (0..races).map(|race| t.worker(&format!("race-{race}")).holds().create_pod()).collect();
    pods.push(t.worker("stock").stock().pod());
    for (race, pod) in pods.iter().enumerate() {
        t.wait_note(pod, "up");
        // The job comes just before the eviction, or while the hook is starting.
        let late_by = (race % 2 == 1).then(|| millis(400 * race as u64 / races as u64));
        match late_by {
            _ if pod == "stock" => drop(t.start_job(pod, job)),
            None => t.push_job(pod, job),
            Some(_) => {}
        }
        taint(t, Karpenter::TAINT, "");
        eventually("the eviction is accepted", || t.evict(pod, None).status == 201);
        if let Some(delay) = late_by {
            std::thread::sleep(delay);
            t.push_job(pod, job);
        }
        lift(t);
    }
    pods.iter().for_each(|pod| t.wait_gone(pod));
    let runs: Vec<_> = pods[..races].iter().flat_map(|pod| t.runs(pod)).collect();
    let finished = runs.iter().filter(|run| run.finished.is_some()).count();
    println!("{races} races: {finished} jobs finished, {} never started", races - runs.len());
    assert!(finished > 0 && finished == runs.len(), "{runs:?}");
}

/// Each change follows the last within seconds, which no other change of rank may.
fn a_cordon_re_ranks_at_once_and_hands_nothing_over(t: &Test, pod: &str) {
    let cordon = || t.patch_node(NODE, json!({"spec": {"unschedulable": true}}));
    let start = std::time::Instant::now();
    for choose in [&cordon as &dyn Fn(), &|| taint(t, ClusterAutoscaler::TAINT, "1")] {
        choose();
        let leaving = t.wait_pod(pod, "ranks as leaving", |pod| node_rank(pod)["fate"] == "leaving");
        assert!(has_all_keys(&leaving));
        lift(t);
        let staying = t.wait_pod(pod, "ranks as staying", |pod| node_rank(pod)["fate"] == "staying");
        assert!(leaving.cost() < staying.cost());
    }
    assert!(start.elapsed() < secs(180), "four changes took as long as they would at one a minute");
}

fn karpenters_taint_starts_the_hand_over_and_lifting_it_undoes_it(t: &Test, stoppable: &str, unstoppable: &str) {
    for (key, value) in [(Karpenter::TAINT, ""), ("karpenter.sh/disruption", "disrupting")] {
        taint(t, key, value);
        t.wait_pod(stoppable, "is handed over", has_no_key);
        assert!(has_all_keys(&t.wait_pod(unstoppable, "ranks as leaving", |pod| node_rank(pod)["fate"] == "leaving")));
        lift(t);
        t.wait_pod(stoppable, "is protected again", has_all_keys);
        t.wait_pod(unstoppable, "ranks as staying", |pod| node_rank(pod)["fate"] == "staying");
    }
    t.wait_event(stoppable, "ProtectionHandedOver");
    assert_eq!(t.notes(stoppable), ["up"]);
}

fn v1alpha5_hands_over_by_deleting_the_node(t: &Test, stoppable: &str, unstoppable: &str) {
    assert_eq!(node_rank(&t.pod(stoppable))["autoscaled"], false);
    let labels = json!({"karpenter.sh/provisioner-name": "default"});
    t.patch_node(NODE, json!({"metadata": {"labels": labels, "finalizers": ["karpenter.sh/termination"]}}));
    t.block_on(Api::<Node>::all(t.client.clone()).delete(NODE, &Default::default())).unwrap();
    assert_eq!(node_rank(&t.wait_pod(stoppable, "is handed over", has_no_key))["autoscaled"], true);
    assert!(has_all_keys(&t.pod(unstoppable)));
}
