//! The DaemonSet is replaced under a full node.

use std::time::SystemTime;

use super::*;

/// Past the 15 s that a new agent waits for a source.
const WARM_UP: u64 = 20;

#[test]
fn a_rollout_of_the_agent_drops_no_protection_and_writes_nothing_of_its_own() {
    let t = Setup::private(1).audit().value("controller.enabled=false").weight(count(3, usize::MAX)).start();
    t.worker("w").gauge().cpu("1m").deployment(1);
    let pods = t.grow("w", count(6, 110));
    let (busy, idle) = pods.split_at(pods.len() / 2);
    idle.iter().for_each(|pod| drop(t.wait_state(pod, "idle")));
    busy.iter().for_each(|pod| t.push_job(pod, Job::sleep()));
    // A job's cost rises as its age doubles. The long form rolls out in the gap between two minutes and four.
    let has_aged = |pod: &Pod| pod.is_protected() && detail(pod)["workStep"].as_u64().unwrap_or(0) >= count(0, 2);
    busy.iter().for_each(|pod| drop(t.wait_pod(pod, "is protected", has_aged)));

    let (history, writes_before, since) = (t.history(), t.api_writes(AGENT).len(), SystemTime::now());
    t.while_agents_roll_out(|| {});
    let unbroken = |pod: &String| history.of(pod).iter().all(|change| change.pod.is_protected());
    holds_for(secs(WARM_UP), "protection is unbroken", || busy.iter().all(unbroken));
    let is_history = |write: &&Value| write["objectRef"]["resource"] == "configmaps";
    let of_history = t.api_writes(AGENT)[writes_before..].iter().filter(is_history).count();
    assert!(of_history <= 2, "the old agent makes the day's ConfigMap, and stores its node time there");
    let writes = t.api_writes(AGENT).len() - writes_before - of_history;
    let rises = |pod: &String| {
        let steps: Vec<_> = history.of(pod).iter().map(|change| detail(&change.pod)["workStep"].clone()).collect();
        steps.windows(2).filter(|pair| pair[0] != pair[1]).count()
    };
    let for_age: usize = busy.iter().map(rises).sum();
    announce(&format!("a rollout under {} pods: {writes} writes, {for_age} of them for a job's age", pods.len()));
    assert!(writes <= for_age, "{:#?}", &t.api_writes(AGENT)[writes_before..]);

    t.end_jobs(&busy[0]);
    history.when(&busy[0], since, |change| !change.pod.is_protected());
    assert!(t.api_writes(AGENT).len() > writes_before + writes + of_history, "the new agent's writes are counted");
    assert_eq!(t.jobs_cut(), 0);
}
