//! A cluster grows from nothing. The scheduler, the webhook and the agents' code are real; the kubelets are not.

use std::thread::sleep;
use std::time::{Duration, Instant};

use idlefirst_core::objects::pod::Pod as PodPart;
use idlefirst_k8s::slim::Slim;
use k8s_openapi::api::apps::v1::Deployment;

use super::*;

const LARGEST_CLUSTER: f64 = 5000.0;

#[test]
fn a_scale_up_costs_four_writes_a_pod_at_most_and_a_cluster_at_rest_none() {
    let (nodes, pods_each, nodes_at_once, span) = count((4, 10, 2, secs(10)), (100, 30, 10, secs(600)));
    // The long rest is two watches long.
    let (job, rest) = count((secs(5), secs(5)), (secs(90), secs(240)));
    let t = Setup::private(1).fleet().weight(count(3, usize::MAX)).start();
    let fleet = t.fleet(move |number| if number % 2 == 0 { job } else { Duration::ZERO });
    let defaults = json!({"metadata": {"annotations": null}});
    t.worker("w").patch(defaults).cpu("100m").in_fleet().uninjected().deployment(0);

    // Nodes come in batches and fill slowly, so their ranks change under pods that are already there.
    let start = Instant::now();
    for step in 0..nodes {
        for node in (step..step + nodes_at_once).filter(|_| step % nodes_at_once == 0) {
            fleet.add_node(&format!("fleet-{node}"), &format!("{}m", pods_each * 100));
        }
        t.patch::<Deployment>("w", json!({"spec": {"replicas": (step + 1) * pods_each}}));
        sleep((span * (step + 1) / nodes).saturating_sub(start.elapsed()));
    }
    t.settled("w");
    let (grown_in, pods) = (start.elapsed(), (nodes * pods_each) as usize);
    eventually("every pod is idle, on a node that ranks as full", || {
        let all = t.block_on(t.api::<Slim<PodPart>>().list(&Default::default())).unwrap();
        let details = all.iter().filter_map(|pod| idlefirst_core::status::detail::Detail::of(&pod.object));
        let details: Vec<_> = details.map(|detail| json!(detail)).collect();
        let done = details.iter().filter(|detail| detail["state"] == "idle" && detail["node"]["fullness"] == 3);
        let worked = details.iter().filter(|detail| detail["seenBusy"] == true).count();
        sleep(count(Duration::ZERO, secs(5)));
        if done.count() == pods && worked == pods / 2 { Ok(()) } else { Err((details.len(), worked)) }
    });

    let (writes, calls) = (t.api_writes(AGENT).len(), t.api_calls(AGENT).len());
    sleep(rest);
    let (writes_at_rest, at_rest) = (t.api_writes(AGENT).len() - writes, t.api_calls(AGENT).split_off(calls));
    let per_pod = writes as f64 / pods as f64;
    let call_rate = at_rest.len() as f64 / rest.as_secs_f64() * LARGEST_CLUSTER / f64::from(nodes + 1);
    announce(&format!(
        "{nodes} nodes and {pods} pods in {grown_in:.0?}: {writes} writes, {per_pod:.2} a pod. At rest for {rest:?}: \
         {writes_at_rest} writes and {} watches renewed, which for {LARGEST_CLUSTER} nodes works out at {call_rate:.0} a second",
        at_rest.len()
    ));
    assert!((1.0..=4.0).contains(&per_pod));
    assert!(at_rest.iter().all(|call| call["verb"] == "watch"), "{at_rest:#?}");
}
