//! The chart's reader and presets.

use idlefirst_tests::*;

#[test]
fn a_preset_of_the_chart_is_recognised_and_drained_and_coverage_follows_the_reader() {
    let t = Setup::private(1).without_chart().start();
    let fields = [
        "mode=job",
        "sign=^acme-worker",
        "program=^acme-worker",
        "settings.log-start=^began$",
        "settings.log-end=^ended$",
        "settings.stop=signal:TERM",
    ];
    let presets = fields.map(|field| format!("presets.acme.{field}")).join(",");
    t.install(&[&presets]);
    let script = "echo began; exec -a acme-worker /worker --on-term=finish";
    let pod = t.worker("acme").shell(script, &[]).uninjected().pod();
    let coverage_is = |wanted: &str| eventually(wanted, || t.agent_view(&pod)["coverage"] == wanted);
    t.wait_pod(&pod, "is busy by its log", |pod| {
        pod.annotation(DETAIL).is_some_and(|detail| detail.contains("logs: 1"))
    });
    coverage_is("counted");
    let why = t.plugin(&["why", &pod, "-n", &t.namespace], "");
    assert!(String::from_utf8_lossy(&why.stdout).contains("^began$"), "{why:?}");
    let token = "ls -A /proc/$(pidof idlefirst-reader)/root/var/run/secrets/kubernetes.io/serviceaccount";
    assert_eq!(t.on_node("node1", token), "");

    t.install(&[&presets, "reader.enabled=false"]);
    coverage_is("cpu-only");
    t.start_job(&pod, Job::sleep());
    t.delete(&pod);
    t.wait_note(&pod, "signal TERM");
    holds_for(secs(8), "the job outlasts the pod's own grace", || t.is_working(&pod));
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.jobs_cut(), 0);
}
