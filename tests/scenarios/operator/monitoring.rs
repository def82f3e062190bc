//! The metrics, the dashboard and the alert rules, against the real Prometheus and promtool.

use std::fs;
use std::process::Command;

use idlefirst_tests::*;

const ALERTS: &str = "deploy/monitoring/alerts.yaml";

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

#[track_caller]
fn assert_passes(promtool: &mut Command) {
    let output = promtool.output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{promtool:?}: {}", String::from_utf8_lossy(&said));
}

#[test]
fn each_alert_rule_has_a_test_and_passes_it() {
    let tests = "deploy/monitoring/alerts.test.yaml";
    assert_passes(promtool().args(["check", "rules"]).arg(repository(ALERTS)));
    assert_passes(promtool().args(["test", "rules"]).arg(repository(tests)));
    for alert in read(ALERTS).lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(read(tests).contains(&format!("- alertname: {alert}\n")), "{alert} fires in no test");
    }
}

#[test]
fn promtool_accepts_the_metrics_and_every_dashboard_query_has_data() {
    let t = Setup::shared().weight(2).start();
    let prometheus = t.prometheus(&[ALERTS]);
    let busy = t.worker("busy").gauge().uninjected().pod();
    let cut = t.worker("cut").gauge().set("drain-timeout", "2s").pod();
    t.worker("uncounted").create_pod();
    for pod in [&busy, &cut] {
        t.start_job(pod, Job::sleep());
        t.wait_state(pod, "busy");
    }
    let node = t.pod(&cut).node().to_owned();
    prometheus
        .wait_for(&format!(r#"idlefirst_busy{{namespace="{}", pod="cut", node="{node}"}}"#, t.namespace), |busy| {
            busy == 1.0
        });
    t.delete(&cut);
    t.wait_gone(&cut);
    prometheus
        .wait_for(&format!(r#"ALERTS{{alertname="IdlefirstJobsCut", cause="timed_out", node="{node}"}}"#), |_| true);

    let of_cut = format!(r#"{{namespace="{}", workload="cut"}}"#, t.namespace);
    prometheus.wait_for(&format!("idlefirst_work_lost_seconds_total{of_cut}"), |seconds| seconds >= 1.0);
    prometheus.wait_for(&format!("idlefirst_saved_pods_total{of_cut}"), |pods| pods == 0.0);

    let dashboard: Value = serde_json::from_str(&read("deploy/monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for query in targets.map(|target| target["expr"].as_str().unwrap()) {
        let query = query.replace("$node", ".+").replace("$__rate_interval", "5m").replace("$__range", "1h");
        prometheus.wait_for(&query, f64::is_finite);
    }
    // A rule on a series that nothing serves would pass its own test, and never fire.
    let rules = read(ALERTS);
    for name in rules.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("idlefirst_"))
    {
        prometheus.wait_for(name, |_| true);
    }

    let agent = t.agent_get(t.pod(&busy).node(), "/metrics").body;
    let reference = read("docs/reference.md");
    for page in [agent, t.controller_metrics(&t.controllers()[0])] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &page).unwrap();
        assert_passes(promtool().args(["check", "metrics"]).stdin(file.reopen().unwrap()));
        let served: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
        assert!(served.len() > 3, "{page}");
        for (name, kind) in served {
            assert!(reference.contains(&format!("| `{name}` | {kind} |")), "docs/reference.md lacks the {kind} {name}");
        }
    }
    assert_eq!(t.workers_cut(), ["cut"]);
}
