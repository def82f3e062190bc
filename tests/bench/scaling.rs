//! CPU demand on a full node, how soon a burst begins, and the metrics API for a large workload.

use std::thread::{available_parallelism, sleep};
use std::time::Instant;

use futures::StreamExt;
use idlefirst_tests::report::{Row, millis_between, percentile, size};
use idlefirst_tests::scaling::cpu_request;
use idlefirst_tests::*;
use kube::api::{Patch, PatchParams, PostParams};

/// Twice as many spinning threads as cores: four, on two cores.
pub fn demand() -> Vec<Row> {
    let t = Setup::private(1).value("controller.enabled=false").start();
    let threads = 2 * available_parallelism().unwrap().get();
    let pods = t.worker("spinner").gauge().deployment(threads);
    let row = |what: String, pods: &[String], each: usize| {
        pods.iter().for_each(|pod| drop(t.start_job(pod, Job::spin(each))));
        // The metric is an average over ten seconds.
        sleep(secs(13));
        let views: Vec<_> = pods.iter().map(|pod| t.agent_view(pod)).collect();
        pods.iter().for_each(|pod| t.end_jobs(pod));
        let sum = |field: &str| views.iter().map(|view| view[field].as_f64().unwrap()).sum::<f64>();
        let (demand, wanted) = (sum("cpuDemandCores"), threads as f64);
        let row = Row::at_most(&format!("Demand of {what}"), demand, wanted, "cores").beside(
            "use",
            sum("cpuUseCores"),
            "cores",
        );
        Row { target: format!("{threads} cores +-15%"), holds: (demand / wanted - 1.0).abs() <= 0.15, ..row }
    };
    vec![
        row(format!("{threads} spinning pods"), &pods, 1),
        row(format!("one pod of {threads} spinning threads"), &pods[..1], threads),
    ]
}

pub fn burst() -> Vec<Row> {
    let t = Setup::private(1).value("bursts.enabled=true").value("bursts.shrinkAfter=1s").start();
    // A workload each: the agent then reads the HPAs before it raises.
    let service = |name| t.worker(name).quick_service().cpu_between("50m", "1").set("burst-cpu", "900m");
    let pods = ["a", "b"].map(|name| service(name).deployment(1).remove(0));
    pods.iter().for_each(|pod| t.wait_started_up(pod));
    let (history, mut phase) = (t.history(), fastrand::Rng::with_seed(1));
    let delay = |pod: &String| {
        t.wait_request(pod, "50m");
        sleep(secs(1).mul_f64(phase.f64()));
        let started = t.start_job(pod, Job::spin(1)).started;
        let raised = history.when(pod, started, |change| cpu_request(&change.pod) == "900m");
        t.end_jobs(pod);
        millis_between(started, raised)
    };
    let delays: Vec<_> = pods.iter().cycle().take(size(3, 100)).map(delay).collect();
    let what = format!("Load starts -> request raised, p99 of {}", delays.len());
    vec![Row::at_most(&what, percentile(&delays, 99), 5000.0, "ms").beside("the load that it waits for", 2000.0, "ms")]
}

/// The agents, the controller and the aggregator are real. No machine of this size runs 1,000 pods, so their nodes'
/// kubelets are stopped and they have no containers.
pub fn metrics_query() -> Vec<Row> {
    let setup = Setup::private(1).controller_flags("--node-monitor-grace-period=1h");
    let t = setup.value("customMetrics.enabled=true").value("controller.replicas=1").value("dryRun=true").start();
    let node = |number| {
        let node = t.add_node(number, &[]);
        let address = t.agent(&node).ip().unwrap();
        t.stop(&node, "kubelet");
        (node, address)
    };
    let (nodes, pods): (Vec<_>, usize) = ((2..=size(2, 5)).map(node).collect(), size(50, 1000));
    let (api, template) = (t.api::<Pod>(), t.worker("many").template());
    let create = async |number: usize| {
        let ((node, address), name, mut pod) =
            (&nodes[number % nodes.len()], format!("many-{number}"), template.clone());
        json_patch::merge(&mut pod, &json!({"metadata": {"name": name}, "spec": {"nodeName": node}}));
        api.create(&PostParams::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
        let status = Patch::Merge(json!({"status": {"hostIP": address, "hostIPs": [{"ip": address}]}}));
        api.patch_status(&name, &PatchParams::default(), &status).await.unwrap();
    };
    t.block_on(futures::stream::iter(0..pods).for_each_concurrent(4, create));
    let path = "*/idlefirst_busy?labelSelector=app%3Dmany";
    eventually("every pod has a value", || t.custom_values(path).is_ok_and(|values| values.len() == pods));
    let timed = |call: &dyn Fn() -> Reply| {
        let (start, reply) = (Instant::now(), call());
        let took = start.elapsed().as_secs_f64() * 1000.0;
        assert_eq!(reply.json()["items"].as_array().map(Vec::len), Some(pods));
        took
    };
    let queries: Vec<_> = (0..size(10, 200)).map(|_| timed(&|| t.custom_metrics(path))).collect();
    let list = format!("/api/v1/namespaces/{}/pods?labelSelector=app%3Dmany", t.namespace);
    let lists: Vec<_> = (0..5).map(|_| timed(&|| t.call_api("GET", &list, "").unwrap())).collect();
    let what = format!("Metrics query for {pods} pod objects on {} agents, p99 of {}", nodes.len(), queries.len());
    vec![Row::at_most(&what, percentile(&queries, 99), 250.0, "ms").beside(
        "listing them, median",
        percentile(&lists, 50),
        "ms",
    )]
}
