//! `doctor` on a cluster, and the mistakes and stalls that it explains.

use idlefirst_tests::*;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};

use super::{assert_has, finding, follow, plugin, printed};

fn object(kind: &str, name: &str, template: Value, spec: Value) -> Value {
    let spec_base =
        json!({"replicas": 0, "selector": {"matchLabels": template["metadata"]["labels"]}, "template": template});
    let mut object = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec_base});
    json_patch::merge(&mut object["spec"], &spec);
    object
}

#[test]
fn a_healthy_install_has_no_findings_and_each_mistake_is_then_named() {
    let t = Setup::shared().weight(2).start();
    let sound = |name| t.worker(name).gauge().set("stop", "signal:TSTP").uninjected();
    let token = json!({"spec": {"automountServiceAccountToken": true}});
    let pods = sound("sound").mode("Job").patch(token).deployment(2);
    t.start_job(&pods[0], Job::sleep());
    t.wait_pod(&pods[0], "is protected, with its mode in capitals", Pod::is_protected);
    t.wait_state(&pods[1], "idle");
    assert_has(&printed(&t, "doctor"), &["No findings: 1 managed workload"]);

    let mut outside = object("Deployment", "outside", t.worker("outside").stock().template(), json!({}));
    outside["metadata"]["labels"] = json!({"idlefirst.io/mode": "job"});
    t.apply_object(outside);
    let typos = sound("typos").set("drain-timout", "1h").set("cpu", "5O").template();
    t.apply_object(object("Deployment", "typos", typos, json!({"strategy": {"type": "Recreate"}})));
    t.apply_object(object("Deployment", "bursty", sound("bursty").set("burst-cpu", "1").template(), json!({})));
    t.kubectl(&["autoscale", "deployment/bursty", "--max=2"]);
    let batch =
        t.worker("batch").set("drain-timeout", "1h").patch(json!({"spec": {"restartPolicy": "Never"}})).template();
    t.apply_object(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "batch"}, "spec": {"suspend": true, "template": batch}}));
    let plain = t.worker("plain").unhooked_pod();
    t.patch::<Pod>(&pods[1], json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true", COST: "7"}}}));

    assert_has(&finding(&t, "", "misplaced", "outside"), &["Move it to spec.template.metadata.labels"]);
    assert_has(&finding(&t, "", "mistyped", "typos"), &["idlefirst.io/drain-timeout?", "\"5O\""]);
    assert_has(&finding(&t, "", "recreate-rollout", "typos"), &["RollingUpdate"]);
    assert_has(&finding(&t, "", "burst-under-hpa", "bursty"), &["AverageValue"]);
    assert_has(&finding(&t, "", "job-runs-twice", "batch"), &["podReplacementPolicy: Failed"]);
    assert_has(&finding(&t, "", "no-hook", &plain), &["kubectl idlefirst inject"]);
    let by_hand = finding(&t, "", "hand-set-protection", "sound");
    assert_has(&by_hand, &[&pods[1]]);
    follow(&t, &by_hand, "Remove it: ");
    assert_eq!(t.pod(&pods[1]).annotation(DO_NOT_DISRUPT), None);
    assert_has(&finding(&t, "", "rival-cost", "sound"), &[&pods[1], "idlefirst.io/rank"]);
    assert_has(&finding(&t, "--held-for=1s", "long-hold", "sound"), &["idlefirst.io/protect-for"]);
    for text in [finding(&t, "", "cpu-only", &plain), printed(&t, "why plain")] {
        assert_has(&text, &["Only CPU is watched", "process, exec or holds"]);
    }
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_rollout_that_a_quota_stalls_is_explained_and_ends_after_the_jobs() {
    let t = Test::shared();
    t.apply("apiVersion: v1\nkind: ResourceQuota\nmetadata: {name: three}\nspec: {hard: {pods: '3'}}");
    let old = t.worker("w").gauge().set("stop", "signal:TSTP").deployment(2);
    old.iter().for_each(|pod| drop(t.start_job(pod, Job::sleep())));
    t.patch::<Deployment>("w", json!({"spec": {"template": {"metadata": {"annotations": {"restarted": "1"}}}}}));
    eventually("an old pod drains", || t.pods("app=w").iter().any(Pod::is_terminating));
    holds_for(secs(3), "the rollout waits", || t.pods("app=w").len() == 3 && old.iter().all(|pod| t.is_working(pod)));
    assert_has(&finding(&t, "", "quota-stall", "w"), &["ResourceQuota three", "room for 3", "draining now"]);

    old.iter().for_each(|pod| t.end_jobs(pod));
    assert!(t.settled("w").iter().all(|pod| !old.contains(pod)));
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_stateful_set_that_a_drain_freezes_is_explained_and_scales_after_the_job() {
    let t = Test::shared();
    let template = t.worker("s").gauge().set("stop", "signal:TSTP").template();
    t.apply_injected(&object("StatefulSet", "s", template, json!({"replicas": 3})).to_string());
    ["s-0", "s-1", "s-2"].iter().for_each(|pod| drop(t.wait_ready(pod)));
    t.start_job("s-2", Job::sleep());
    t.wait_state("s-2", "busy");
    assert_has(&printed(&t, "status"), &["statefulset/s 1 s-2 busy"]);
    t.patch::<StatefulSet>("s", json!({"spec": {"replicas": 2}}));
    t.wait_draining("s-2");
    t.patch::<StatefulSet>("s", json!({"spec": {"replicas": 4}}));
    holds_for(secs(3), "scaling is frozen", || !t.exists("s-3") && t.is_working("s-2"));
    assert_has(&finding(&t, "", "ordered-statefulset", "s"), &["ignores the deletion cost", "Parallel"]);

    t.end_jobs("s-2");
    eventually("it scales up", || t.exists("s-3"));
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn patterns_that_miss_failures_are_found_in_the_logs_and_the_fix_mends_a_running_pod() {
    let t = Test::shared();
    let script = r"printf 'not UTF-8: \377\n'; for n in 1 2 3 4 5 6 7 8; do echo job $n started; sleep 0.2
        if [ $((n % 4)) = 2 ]; then printf 'job %s failed: \033]0;title\007\n' $n; else echo job $n done; fi; done; exec /worker";
    let worker = t.worker("w").shell(script, &[]).set("stop", "signal:TSTP").uninjected();
    let pod = worker.set("log-start", r"job (\S+) started").set("log-end", r"job (\S+) done").deployment(1).remove(0);
    t.wait_note(&pod, "up");
    t.wait_state(&pod, "busy");

    let (_, shown, _) = plugin(&t, "doctor");
    assert_has(
        &shown,
        &["6 paired, of which 0 failed, and 2 still open", "8 paired, of which 2 failed", "Failure: job 6 failed"],
    );
    assert!(!shown.contains(['\x1b', '\x07']), "{shown}");
    let tried = plugin(&t, r"doctor deploy/w --log-start=(\d+).started --log-end=(\d+).(?:done|failed) -o json").1;
    let tried: Value = serde_json::from_str(&tried).unwrap();
    assert_eq!((&tried["logs"][0]["paired"], &tried["logs"][0]["sure"]), (&json!(8), &json!(true)), "{tried}");
    assert_has(&plugin(&t, "doctor deploy/w --log-start=(a --log-end=(b)").2, &["log-start", "is not a regex"]);

    t.kubectl(&["create", "role", "read", "--verb=get,list", "--resource=pods"]);
    t.kubectl(&["create", "rolebinding", "read", "--role=read", "--user=reader"]);
    eventually("one line names the right", || plugin(&t, "doctor --as=reader").2.matches("get pods/log").count() == 1);

    let fix = finding(&t, "", "log-patterns", "w");
    follow(&t, &format!("{} --yes", fix.trim()), "pods too: ");
    t.wait_state(&pod, "idle");
    assert_has(&printed(&t, "doctor"), &["No findings"]);
}
