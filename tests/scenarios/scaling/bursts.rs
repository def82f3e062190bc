//! A request that rises with load, and comes back.

use std::time::SystemTime;

use idlefirst_tests::autoscaler::{Karpenter, Pool};
use k8s_openapi::api::apps::v1::Deployment;

use super::*;

#[test]
fn a_loaded_service_rises_admits_new_pods_at_its_burst_and_falls_back() {
    let t = burst_cluster(Setup::private(0), "15s");
    let history = t.history();
    let service = |name| t.worker(name).quick_service().cpu_between("100m", "1").set("burst-cpu", "900m");
    let (first, stock) = (service("web").deployment(1).remove(0), service("stock").stock().deployment(1).remove(0));
    let pair = small_service(&t, "pair").deployment(1).remove(0);
    let starting = small_service(&t, "starting").pod();
    t.start_job(&starting, Job::light());

    t.wait_request(&starting, "90m");
    let started = json!(t.pod(&starting).status)["containerStatuses"][0]["state"]["running"]["startedAt"].take();
    let started: idlefirst_core::objects::time::Moment = serde_json::from_value(started).unwrap();
    let raised = history.when(&starting, SystemTime::UNIX_EPOCH, |change| cpu_request(&change.pod) == "90m");
    assert!(raised >= SystemTime::UNIX_EPOCH + millis(started.millis()) + secs(30), "start-up CPU is not load");

    t.wait_started_up(&first);
    a_replica_that_comes_just_before_a_burst_is_raised_too(&t, &pair);
    t.start_job(&stock, Job::spin(1).lasting(secs(4)));
    t.start_job(&first, Job::spin(1));
    t.wait_request(&first, "900m");
    t.wait_event(&first, "BurstStarted");
    wait_admitted_at(&t, "web", "900m");
    // The node has room for neither now, and for one at most once the first has fallen back.
    t.patch::<Deployment>("web", json!({"spec": {"replicas": 3}}));
    let new: Vec<_> = eventually("two new replicas find no node", || {
        let waiting = t.pods("app=web").into_iter().filter(is_unschedulable).map(|pod| pod.name_any());
        Some(waiting.collect::<Vec<_>>()).filter(|waiting| waiting.len() == 2)
    });
    t.end_jobs(&first);

    t.restart_agent("node1");
    t.kubectl(&[
        "delete",
        "pods",
        "-n",
        SYSTEM_NAMESPACE,
        "-l",
        "app.kubernetes.io/component=controller",
        "--wait=false",
    ]);
    let is_back = |pod: &Pod| applied_cpu_request(pod) == "100m" && pod.annotation(BURST).is_none();
    new.iter().chain([&first]).for_each(|pod| drop(t.wait_pod(pod, "has fallen back", is_back)));
    holds_for(secs(count(5, 120)), "all stay down", || t.pods("app=web").iter().all(is_back));
    wait_admitted_at(&t, "web", "100m");
    assert_eq!(requests(&history, &first), ["100m", "900m", "100m"]);
    new.iter().for_each(|pod| assert_eq!(requests(&history, pod), ["900m", "100m"]));
    assert!(new.iter().flat_map(|pod| t.events(pod)).any(|event| event.contains("No node came")));
    assert_eq!(requests(&history, &stock), ["100m"]);
    assert_eq!(requests(&history, &starting), ["20m", "90m"], "a restart keeps a loaded pod raised");

    // With no hook, as in a rollback.
    let chart = repository("deploy/chart").display().to_string();
    t.helm(&["upgrade", "idlefirst", &chart, "--reuse-values", "--set=bursts.enabled=false", "--no-hooks"]);
    t.wait_pod(&starting, "is back", |pod| cpu_request(pod) == "20m" && pod.annotation(BURST).is_none());

    t.install(&["bursts.enabled=true", "dryRun=true", "controller.replicas=1"]);
    eventually("a dry run sees the load", || t.agent_view(&starting)["burst"]["loaded"] == true);
    holds_for(secs(3), "a dry run raises nothing", || t.pod(&starting).annotation(BURST).is_none());
    assert!(history.all().iter().all(|change| change.pod.restarts() == 0));
    assert_eq!(t.jobs_cut(), 0);
}

fn a_replica_that_comes_just_before_a_burst_is_raised_too(t: &Test, first: &str) {
    let second = t.scale("pair", 2).into_iter().find(|pod| pod != first).unwrap();
    assert_eq!(cpu_request(&t.pod(&second)), "20m");
    t.start_job(first, Job::light());
    t.wait_request(&second, "90m");
    t.end_jobs(first);
    t.scale("pair", 0);
    eventually("their room is free", || t.pods("app=pair").is_empty());
}

/// One replica is loaded, in the short form against a target that even a starved machine reaches.
#[test]
fn a_hot_service_gets_a_node_where_stock_stays_on_the_full_one() {
    let (target, most) = count(("10m", 3), ("750m", 25));
    let t = burst_cluster(Setup::private(0).quick_hpas().weight(count(5, usize::MAX)), "10s");
    t.metrics_server();
    let (history, model) = (t.history(), t.autoscale(Karpenter::default(), Pool { cpu: 2000, ..Pool::karpenter() }));
    let service = |name| t.worker(name).quick_service().cpu_between("50m", "1").set("burst-cpu", "900m");
    let stock = service("stock").stock().deployment(1).remove(0);
    let first = service("web").deployment(1).remove(0);
    let scale_until = |name: &str, hot: &str, what: &str, is_done: &dyn Fn(&[Pod]) -> bool| {
        t.hpa(name, 1..=most, cpu_average(target));
        let mut loaded = vec![hot.to_owned()];
        eventually(what, || {
            let pods = t.pods(&format!("app={name}"));
            for pod in pods.iter().filter(|pod| pod.is_ready()).map(Pod::name_any) {
                if loaded.len() < count(1, 2) && !loaded.contains(&pod) {
                    t.start_job(&pod, Job::spin(1));
                    loaded.push(pod);
                }
            }
            is_done(&pods)
        });
        loaded.iter().for_each(|pod| t.end_jobs(pod));
    };
    let went_pending = |name: &str| {
        history.all().iter().any(|change| change.pod.labels()["app"] == name && is_unschedulable(&change.pod))
    };

    t.start_job(&stock, Job::spin(1));
    scale_until("stock", &stock, "the stock service has three replicas", &|pods| {
        pods.iter().filter(|pod| pod.is_ready()).count() >= 3
    });
    assert!(!went_pending("stock") && model.machines().is_empty(), "{:?}", model.log());
    t.kubectl(&["delete", "hpa,deployment", "stock"]);
    eventually("the stock pods are gone", || t.pods("app=stock").is_empty());

    t.wait_started_up(&first);
    t.start_job(&first, Job::spin(1));
    // The short form's low target lets the HPA add both its replicas before the burst starts, and they have a node by then.
    if count(true, false) {
        wait_admitted_at(&t, "web", "900m");
    }
    scale_until("web", &first, "a replica is on a new node", &|pods| pods.iter().any(|pod| model.has(pod.node())));
    assert!(went_pending("web"));
    let peak = (t.pods("app=web").len(), model.nodes().len());

    eventually("replicas, requests and nodes are back", || {
        let requests: Vec<_> = t.pods("app=web").iter().map(applied_cpu_request).collect();
        (requests == ["50m"] && model.nodes().is_empty()).then_some(()).ok_or((requests, model.nodes()))
    });
    let launched = model.machines().len();
    holds_for(secs(count(3, 90)), "no node comes again", || model.machines().len() == launched);
    println!("at the peak (replicas, nodes added by the Karpenter model): {peak:?}; stock added none");
    assert!(history.all().iter().all(|change| change.pod.restarts() == 0));
    assert_eq!(t.jobs_cut(), 0);
}
