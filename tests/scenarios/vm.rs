//! What only a virtual machine can show. `make test-vm` runs these, with the main scenarios.

use std::fs;

use idlefirst_tests::*;

const NODE: &str = "node1";

/// Prints the cgroups that hold processes, as `path usage_usec pid...`. It is the form of the readers' fixture.
const CAPTURE: &str = r#"cd /sys/fs/cgroup; find . -mindepth 1 -type d | sort | while read -r dir; do
    echo "${dir#./}" $(awk '/^usage_usec/ { print $2 }' "$dir/cpu.stat") $(<"$dir/cgroup.procs"); done"#;

#[test]
#[ignore = "needs a virtual machine: make test-vm"]
fn pods_are_in_systemds_scopes_on_cgroup_v2() {
    let t = Test::shared();
    assert_eq!(t.on_node(NODE, "stat -fc %T /sys/fs/cgroup; cat /proc/1/comm"), "cgroup2fs\nsystemd\n");
    let both = json!({"cpu": "50m", "memory": "64Mi"});
    let classes = [("guaranteed", json!({"requests": both, "limits": both})), ("besteffort", Value::Null)];
    for (name, resources) in classes {
        let pod = t.worker(name).container(json!({ "resources": resources })).pod();
        let status = json!(t.wait_state(&pod, "idle").status);
        let id = status["containerStatuses"][0]["containerID"].as_str().unwrap().replace("://", "-");
        assert!(t.on_node(NODE, CAPTURE).contains(&format!(".slice/cri-{id}.scope ")));
    }
    fs::write(repository("target/cgroups-v2-systemd.txt"), t.on_node(NODE, CAPTURE)).unwrap();
}

/// The kubelet, the hook, the agent and the controller all have the wrong time. Certificates allow a clock ahead.
#[test]
#[ignore = "needs a virtual machine: make test-vm"]
fn a_node_whose_clock_jumps_ahead_cuts_no_job() {
    let t = Setup::private(1).value("controller.replicas=1").weight(usize::MAX).start();
    let pods = ["deleted-before", "deleted-after"].map(|name| t.worker(name).gauge().set("drain-timeout", "10m").pod());
    for pod in &pods {
        t.start_job(pod, Job::sleep());
        t.wait_pod(pod, "is protected", Pod::is_protected);
    }
    t.delete(&pods[0]);
    t.wait_draining(&pods[0]);
    // Past both drains' deadlines by the API server's clock.
    t.on_node(NODE, "date --set '+30 minutes'");
    t.restart_agent(NODE);
    t.delete(&pods[1]);
    t.wait_draining(&pods[1]);
    holds_for(secs(20), "both work on", || pods.iter().all(|pod| t.is_working(pod) && t.pod(pod).is_protected()));
    for pod in &pods {
        t.end_jobs(pod);
        t.wait_gone(pod);
    }
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
#[ignore = "needs a virtual machine: make test-vm"]
fn the_local_cluster_starts_on_a_host_that_has_only_cgroup_v2() {
    let t = Setup::private(1).without_chart().weight(usize::MAX).start();
    let script = format!(
        r#"set -e; systemctl stop kubelet kube-proxy containerd
        export CLUSTER_DIR=/inner CLUSTER_WAIT=900 CLUSTER_TOOLS=${{PATH%%/bin:*}}
        cluster={}
        $cluster up 1
        $cluster kubectl wait --for=create serviceaccount/default --timeout=10m
        $cluster kubectl run inner --image=busybox:test --restart=Never -- cat /proc/self/cgroup
        $cluster kubectl wait --for=jsonpath={{.status.phase}}=Succeeded pod/inner --timeout=10m
        $cluster kubectl logs inner
        $cluster down"#,
        repository("tests/cluster/cluster").display()
    );
    assert_eq!(t.on_node(NODE, &script).lines().last(), Some("0::/"));
}
