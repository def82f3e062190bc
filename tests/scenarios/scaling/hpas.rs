//! Scale-downs that a real HPA makes. CPU limits keep the load small, and the same on a starved machine.

use super::*;

fn staying(t: &Test, name: &str) -> Vec<Pod> {
    let mut pods = t.pods(&format!("app={name}"));
    pods.retain(|pod| !pod.is_terminating());
    pods.sort_by_key(Pod::creation_timestamp);
    pods
}

#[test]
fn batch_workers_follow_their_backlog_and_lose_no_job_where_stock_does() {
    let t = Setup::private(1).quick_hpas().value("customMetrics.enabled=true").value("controller.replicas=1").start();
    t.metrics_server();
    let worker = |name| t.worker(name).gauge().uninjected().cpu_between("40m", "50m");
    std::thread::scope(|scope| {
        for (name, workload, metric, job) in [
            ("on-cpu", worker("on-cpu"), cpu_utilization(75), Job::light()),
            ("on-busy", worker("on-busy"), pods_average("idlefirst_busy", "700m"), Job::sleep()),
            ("stock", worker("stock").stock(), cpu_utilization(75), Job::light()),
        ] {
            let t = &t;
            scope.spawn(move || {
                workload.deployment(1);
                t.hpa(name, 1..=4, metric);
                let mut kept = (0..6).map(|_| long_job_survives_a_scale_down(t, name, job));
                if name == "stock" {
                    // It keeps the right pod now and then by luck, so its rounds go on until the loss shows.
                    assert!(kept.any(|kept| !kept), "stock lost no job");
                } else {
                    assert!(kept.take(count(1, 3)).all(|kept| kept), "{name} deleted its busy pod");
                    eventually(&format!("{name} is down to one replica"), || staying(t, name).len() == 1);
                }
            });
        }
    });
    let cut = t.workers_cut();
    println!("jobs cut: {cut:?}");
    assert!(!cut.is_empty() && cut.iter().all(|pod| pod.starts_with("stock-")), "{cut:?}");
}

/// A backlog gives every replica a job until there are four. Then all end but the newest pod's.
fn long_job_survives_a_scale_down(t: &Test, name: &str, job: Job) -> bool {
    let mut pods = eventually(&format!("{name} has four replicas at work"), || {
        let pods: Vec<_> = staying(t, name).iter().filter(|pod| pod.is_ready()).map(Pod::name_any).collect();
        pods.iter().filter(|pod| !t.is_working(pod)).for_each(|pod| drop(t.start_job(pod, job)));
        if pods.len() == 4 { Ok(pods) } else { Err(pods) }
    });
    let long = pods.pop().unwrap();
    t.wait_pod(&long, "is ranked as busy", |pod| name == "stock" || pod.state() == Some("busy"));
    pods.iter().for_each(|pod| t.end_jobs(pod));
    eventually(&format!("{name} is scaled down"), || staying(t, name).len() <= 2);
    let survived = staying(t, name).iter().any(|pod| pod.name_any() == long);
    if !survived && name == "stock" {
        t.wait_gone(&long);
    }
    t.end_jobs(&long);
    survived
}

#[test]
fn a_service_that_an_hpa_shrinks_leaves_no_burst_node_where_stock_does() {
    let (burst_nodes, most) = count((1, 8), (3, 20));
    let t = Setup::private(1).quick_hpas().value("controller.replicas=1").weight(count(4, usize::MAX)).start();
    t.metrics_server();
    let service = |name| t.worker(name).quick_service().cpu_between("20m", "50m");
    let resting = [("web", service("web").deployment(5)), ("stock", service("stock").stock().deployment(5))];
    let burst: Vec<_> =
        (2..2 + burst_nodes).map(|n| t.add_node(n, &["--label", "karpenter.sh/nodepool=burst"])).collect();
    let burst_nodes_used =
        |name| burst.iter().filter(|node| staying(&t, name).iter().any(|pod| pod.node() == *node)).count();

    for (name, pods) in &resting {
        t.hpa(name, 5..=most, cpu_utilization(50));
        pods.iter().for_each(|pod| drop(t.start_job(pod, Job::light())));
    }
    for (name, _) in &resting {
        eventually(&format!("{name} is at its peak"), || {
            let pods = staying(&t, name);
            pods.len() == most && pods.iter().all(|pod| pod.is_ready() && (*name == "stock" || pod.cost().is_some()))
        });
        assert_eq!(burst_nodes_used(name), burst_nodes);
    }
    resting.iter().flat_map(|(_, pods)| pods).for_each(|pod| t.end_jobs(pod));
    let [managed, stock] = ["web", "stock"].map(|name| {
        eventually(&format!("{name} is back at five"), || staying(&t, name).len() == 5);
        burst_nodes_used(name)
    });
    println!("burst nodes kept, of {burst_nodes}: stock {stock}, idlefirst {managed}");
    assert!(managed == 0 && stock > 0);
    assert_eq!(t.jobs_cut(), 0);
}
