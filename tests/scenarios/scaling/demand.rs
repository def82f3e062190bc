//! `idlefirst_cpu_demand_cores`. `make bench` has the figures for a full node.

use super::*;

/// A limit starves the threads as a full node would, at a fraction of the cost.
#[test]
fn demand_counts_every_waiting_thread_where_use_has_flattened() {
    let t = Test::shared();
    let starved = t.worker("starved").gauge().uninjected().cpu_between("50m", "200m").pod();
    let idle = t.worker("idle").uninjected().pod();
    let demand = |pod: &str| {
        let series = format!("idlefirst_cpu_demand_cores{{namespace=\"{}\",pod=\"{pod}\"}} ", t.namespace);
        let page = t.agent_get(t.pod(pod).node(), "/metrics").body;
        page.lines().find_map(|line| line.strip_prefix(&series)?.parse::<f64>().ok())
    };
    let wait_demand = |pod: &str, cores: std::ops::Range<f64>| {
        eventually(&format!("the demand of {pod} is in {cores:?}"), || {
            let demand = demand(pod);
            demand.filter(|demand| cores.contains(demand)).ok_or(demand)
        })
    };
    t.start_job(&starved, Job::spin(4));
    let demand = wait_demand(&starved, 3.4..4.6);
    let used = t.agent_view(&starved)["cpuUseCores"].as_f64().unwrap();
    assert!(used < 0.3, "use is {used} at a demand of {demand}");
    wait_demand(&idle, 0.0..0.05);
    t.end_jobs(&starved);
    wait_demand(&starved, 0.0..1.0);
}
