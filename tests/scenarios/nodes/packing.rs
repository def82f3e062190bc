//! Which nodes a scale-down leaves empty.

use idlefirst_tests::surge::{RESTING, Surge};
use idlefirst_tests::*;

#[test]
fn no_burst_node_keeps_a_pod_after_a_surge() {
    let surge = Surge::start(count(2, 5));
    let rounds = count(1, 10);
    let round = |name: &str, managed: bool| {
        surge.fill_base_nodes(name);
        surge.scale(name, surge.peak());
        assert_eq!(surge.burst_nodes_kept(name), surge.burst_nodes);
        eventually("every pod is ranked", || !managed || surge.is_ranked(name));
        surge.scale(name, RESTING);
        surge.burst_nodes_kept(name)
    };

    surge.deploy("managed", true);
    let managed: Vec<_> = (0..rounds).map(|_| round("managed", true)).collect();
    surge.scale("managed", 0);

    // Stock Kubernetes empties them now and then by luck, so its rounds go on until the loss shows.
    surge.deploy("stock", false);
    let mut stock = Vec::new();
    while stock.len() < rounds || (stock.iter().all(|kept| *kept == 0) && stock.len() < 12) {
        stock.push(round("stock", false));
    }
    println!("burst nodes kept after each round: stock {stock:?}, idlefirst {managed:?}");
    assert_eq!(managed, vec![0; rounds]);
    assert!(stock.iter().any(|kept| *kept > 0));
}

#[test]
fn a_scale_down_empties_two_of_three_nodes_where_stock_thins_all() {
    let t = Setup::shared().weight(3).start();
    let pods = deploy_evenly(&t, "packed", 4, |service| service);
    for pod in &pods {
        t.wait_pod(pod, "is ranked", |pod| pod.cost().is_some());
    }
    t.scale("packed", 4);
    assert_eq!(t.pods_by_node("packed").len(), 1);

    deploy_evenly(&t, "stock", 4, |service| service.stock());
    assert_eq!(shrink(&t, "stock", 12, 4), [1, 1, 2]);
}

#[test]
fn a_service_with_a_spread_rule_stays_as_even_as_stock() {
    let t = Setup::shared().weight(3).start();
    let [managed, stock] = ["managed", "stock"].map(|name| {
        let rule = json!({
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": name}},
        });
        let pods = deploy_evenly(&t, name, 3, |service| {
            let service = service.gauge().patch(json!({"spec": {"topologySpreadConstraints": [rule]}}));
            if name == "stock" { service.stock() } else { service }
        });
        let idle_node = t.pod(&pods[0]).node().to_owned();
        let (idle, busy): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| t.pod(pod).node() == idle_node);
        busy.iter().for_each(|pod| drop(t.start_job(pod, Job::sleep())));
        if name == "managed" {
            busy.iter().for_each(|pod| drop(t.wait_state(pod, "busy")));
            idle.iter().for_each(|pod| drop(t.wait_state(pod, "idle")));
        }
        shrink(&t, name, 9, 3)
    });
    assert_eq!((managed, stock), (vec![1, 1, 1], vec![1, 1, 1]));
}

/// Binds the pods itself, since the scheduler's spreading is only roughly even.
fn deploy_evenly(t: &Test, name: &str, per_node: usize, shape: impl FnOnce(Workload) -> Workload) -> Vec<String> {
    let nodes: Vec<_> = t.nodes().iter().take(3).map(Node::name_any).collect();
    assert_eq!(nodes.len(), 3, "NOT RUN: this test needs three nodes");
    let service = t.worker(name).mode("service").set("endpoint-wait", "0s");
    let (service, replicas) = (shape(service.patch(json!({"spec": {"schedulerName": "none"}}))), 3 * per_node);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let pods =
                eventually("the pods exist", || Some(t.pods(&format!("app={name}"))).filter(|p| p.len() == replicas));
            for (pod, node) in pods.iter().map(Pod::name_any).zip(nodes.iter().cycle()) {
                let binding =
                    json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}, "target": {"name": node}});
                let path = format!("/api/v1/namespaces/{}/pods/{pod}/binding", t.namespace);
                assert_eq!(t.call_api("POST", &path, &binding.to_string()).unwrap().status, 201);
            }
        });
        service.deployment(replicas)
    })
}

/// One replica at a time, which keeps chance out of stock Kubernetes' choice. Gives the pods on each node that has any.
fn shrink(t: &Test, name: &str, from: usize, to: usize) -> Vec<usize> {
    (to..from).rev().for_each(|replicas| drop(t.scale(name, replicas)));
    let mut counts: Vec<_> = t.pods_by_node(name).into_values().collect();
    counts.sort();
    counts
}
