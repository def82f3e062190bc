//! Evictions that would lose work.

use super::*;

/// Asks as a dry run, since the guard may hear of the protection a moment after the test does.
pub fn wait_guarded(t: &Test, pod: &str) {
    wait_protected(t, pod);
    let options = json!({"gracePeriodSeconds": 1, "dryRun": ["All"]});
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}, "deleteOptions": options});
    let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", t.namespace);
    eventually("the guard knows the pod", || t.call_api("POST", &path, &eviction.to_string()).unwrap().status == 429);
}

#[test]
fn an_eviction_with_too_little_grace_is_refused_until_the_job_ends() {
    let t = Test::shared();
    let (busy, stock) = (t.worker("busy").gauge().pod(), t.worker("stock").stock().pod());
    t.start_job(&busy, Job::sleep());
    t.start_job(&stock, Job::sleep());
    wait_guarded(&t, &busy);
    assert!(!t.events(&busy).iter().any(|event| event.contains("EvictionRefused")), "a dry run leaves no Event");

    assert_eq!(t.evict(&stock, Some(10)).status, 201);
    let refusal = t.evict(&busy, Some(10));
    let message = refusal.json()["message"].as_str().unwrap().to_owned();
    assert_eq!(refusal.status, 429);
    for part in ["has been working since 20", "(gauge: 1)", "gives it 10s of grace", "To override: kubectl delete pod"]
    {
        assert!(message.contains(part), "{message}");
    }
    // As Cluster Autoscaler asks.
    let options = json!({"gracePeriodSeconds": 600});
    let beta = json!({"apiVersion": "policy/v1beta1", "kind": "Eviction", "metadata": {"name": busy}, "deleteOptions": options});
    let path = format!("/api/v1/namespaces/{}/pods/{busy}/eviction", t.namespace);
    assert_eq!(t.call_api("POST", &path, &beta.to_string()).unwrap().status, 429);
    t.wait_event(&busy, "EvictionRefused");

    // With its whole grace the hook does the job. Shortening the drain afterwards is refused too.
    assert_eq!(t.evict(&busy, None).status, 201);
    holds_for(secs(4), "a short eviction is refused", || t.evict(&busy, Some(10)).status == 429);
    let overridden = t.worker("overridden").gauge().pod();
    t.start_job(&overridden, Job::sleep());
    wait_guarded(&t, &overridden);
    crate::operator::follow(&t, t.evict(&overridden, Some(2)).json()["message"].as_str().unwrap(), "To override: ");
    assert!(!t.exists(&overridden));
    let second = t.worker("second").gauge().pod();
    t.start_job(&second, Job::sleep());
    wait_guarded(&t, &second);
    t.end_jobs(&second);
    eventually("the eviction goes ahead", || t.evict(&second, Some(10)).status == 201);

    t.wait_gone(&stock);
    assert_eq!(t.cut_runs().into_iter().map(|run| run.worker).collect::<Vec<_>>(), [stock, overridden]);
}

#[test]
fn a_batch_jobs_pod_that_is_evicted_in_mid_run_runs_once() {
    let t = Test::shared();
    let history = t.history();
    let guarded = start_batch_job(&t, "guarded", t.worker("guarded"));
    let stock = start_batch_job(&t, "stock", t.worker("stock").stock());
    wait_guarded(&t, &guarded);
    assert_eq!(t.pod(&guarded).spec.unwrap().init_containers, None, "a Job gets no hook unless it asks");

    assert_eq!(t.evict(&stock, None).status, 201);
    eventually("the stock Job starts again", || {
        let refusal = t.evict(&guarded, None);
        assert!(refusal.status == 429 && refusal.body.contains("Job guarded"), "{refusal:?}");
        pods_of_job(&history, "stock") == 2
    });
    // Asking without a pause finds the moment between the end of the work and the kubelet's report of it.
    t.end_jobs(&guarded);
    eventually("the eviction goes ahead", || t.evict(&guarded, None).status == 201);
    wait_job_complete(&t, "guarded");
    assert_eq!(pods_of_job(&history, "guarded"), 1);
    assert_eq!(t.cut_runs().into_iter().map(|run| run.worker).collect::<Vec<_>>(), [stock]);
}
