//! A node's agent, kubelet or runtime is away, or restarts. Each test has a node of its own.

use idlefirst_tests::*;

use crate::grace::{is_alive, stubborn};
use crate::stop_actions::signals;

#[test]
fn with_the_agent_away_pods_start_drain_and_end() {
    let t = Setup::own_node().weight(3).start();
    let by_cpu = t.worker("by-cpu").sees_light_jobs().set("idle-after", "5s").pod();
    let caught_midway = t.worker("caught-midway").gauge().pod();
    t.start_job(&caught_midway, Job::sleep());
    t.delete(&caught_midway);
    t.wait_draining(&caught_midway);

    let (deaf, control) = t.without_agent(t.node(), || {
        let by_gauge = t.worker("by-gauge").gauge().pod();
        let control = t.worker("control").stock().pod();
        // Its process 1 has no handler for TERM, so it takes an agent to end it.
        let deaf = t.worker("deaf").gauge().shell("/worker --slots=0; true", &[]).pod();
        t.delete(&deaf);
        // The same holds for a known worker that nothing counts. The new agent must not wait for it to exit.
        let unreached = t.worker("unreached").set("idle-after", "1s").pre_stop(&["/shell/kill", "1"]);
        t.delete(&unreached.shell("(exec -a 'celery worker' /worker --on-term=finish); true", &[]).pod());
        for (pod, job) in [(&by_cpu, Job::light()), (&by_gauge, Job::sleep()), (&control, Job::sleep())] {
            t.start_job(pod, job);
            t.delete(pod);
        }
        let pods = [by_cpu, caught_midway, by_gauge];
        holds_for(secs(10), "the jobs run on", || pods.iter().all(|pod| t.is_working(pod)));
        t.wait_gone(&control);
        pods.iter().for_each(|pod| t.end_jobs(pod));
        pods.iter().for_each(|pod| t.wait_gone(pod));

        for pod in [&deaf, "unreached"] {
            eventually("its drain is over", || t.logs(pod, "worker").contains("released"));
        }
        (deaf, control)
    });
    t.wait_gone(&deaf);
    t.wait_gone("unreached");
    assert_eq!(t.workers_cut(), [control]);
}

#[test]
fn protection_lasts_from_a_jobs_start_to_its_end_through_an_agent_restart() {
    let t = Setup::own_node().start();
    let history = t.history();
    let [pod, idle] = ["works", "rests"].map(|name| t.worker(name).gauge().pod());
    let control = t.worker("control").stock().pod();
    t.wait_state(&pod, "idle");
    t.wait_state(&idle, "idle");
    assert_eq!(history.values(&pod, DO_NOT_DISRUPT), ["-"]);

    t.start_job(&pod, Job::sleep());
    t.start_job(&control, Job::sleep());
    let protected = t.wait_pod(&pod, "is protected", Pod::is_protected);
    assert!(protected.cost() > t.pod(&idle).cost());

    let writes_to_idle =
        || t.api_writes("idlefirst-agent").iter().filter(|write| write["objectRef"]["name"] == idle).count();
    let before = writes_to_idle();
    t.restart_agent(t.node());
    eventually("the new agent has measured the pod", || t.agent_view(&pod)["state"] == "busy");
    holds_for(secs(5), "the pod stays protected", || t.pod(&pod).is_protected());
    assert!(before > 0);
    assert_eq!(writes_to_idle(), before, "a restart rewrites nothing that is right");

    let ended = std::time::SystemTime::now();
    t.end_jobs(&pod);
    history.when(&pod, ended, |change| change.pod.state() == Some("idle") && !change.pod.is_protected());
    assert_eq!(history.values(&pod, DO_NOT_DISRUPT), ["-", "true", "-"]);
    assert_eq!(history.values(&pod, SAFE_TO_EVICT), ["-", "false", "-"]);
    assert_eq!(history.values(&idle, DO_NOT_DISRUPT), ["-"]);
    assert!(history.of(&control).iter().all(|change| change.pod.annotations().is_empty()));
    assert_eq!(t.jobs_cut(), 0);
}

/// With the kubelet away no hook runs, which must not pass for a finished drain.
#[test]
fn nothing_is_killed_while_the_kubelet_is_stopped() {
    let t = Setup::own_node().start();
    let pods = ["kept", "draining", "deleted-unseen", "idle-unseen"].map(|name| stubborn(&t, name).grace(2).pod());
    let [kept, draining, deleted_unseen, idle_unseen] = &pods;
    for pod in [kept, draining, deleted_unseen] {
        t.start_job(pod, Job::sleep());
    }
    t.delete(draining);
    t.wait_draining(draining);

    t.stop(t.node(), "kubelet");
    t.delete(deleted_unseen);
    t.delete(idle_unseen);
    let untouched = |pod: &String| is_alive(&t, pod) && t.notes(pod) == ["up"];
    holds_for(secs(12), "every process lives", || pods.iter().all(untouched));

    t.start(t.node(), "kubelet");
    t.wait_gone(idle_unseen);
    holds_for(secs(4), "the drains go on", || [kept, draining, deleted_unseen].into_iter().all(untouched));
    for pod in [draining, deleted_unseen] {
        t.end_jobs(pod);
    }
    t.wait_gone(draining);
    t.wait_gone(deleted_unseen);
    assert!(untouched(kept));
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn restarts_of_the_runtime_and_the_kubelet_send_no_second_signal_and_need_no_sidecar() {
    let t = Setup::own_node().start();
    let pod = t.worker("once").gauge().set("stop", "signal:TERM").arg("--on-term=finish").pod();
    let held = t.worker("held").holds().pod();
    for pod in [&pod, &held] {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
    }
    t.wait_note(&pod, "signal TERM");
    t.wait_draining(&held);
    let sidecar = t.on_node(t.node(), "pgrep --full '^[^ ]*/drain-hook sidecar'");
    t.on_node(t.node(), &format!("kill -KILL {}", sidecar.trim()));
    // From the node's files, since the kubelet serves no logs while it restarts.
    let hooks_started = |pod: &str| {
        let log = t.on_node(t.node(), &format!("cat /var/log/pods/*_{pod}_*/worker/*.log"));
        log.matches("drain-hook: draining").count()
    };

    // The first hook may or may not outlive the runtime. A pod with a native sidecar gets no second one yet.
    t.restart(t.node(), "containerd");
    eventually("a second hook has started", || hooks_started(&pod) >= 2);
    let earlier = [hooks_started(&pod), hooks_started(&held)];
    t.restart(t.node(), "kubelet");
    eventually("each pod has a new hook", || hooks_started(&pod) > earlier[0] && hooks_started(&held) > earlier[1]);
    holds_for(secs(3), "both jobs run on", || t.is_working(&pod) && t.is_working(&held));

    for pod in [&pod, &held] {
        t.end_jobs(pod);
        t.wait_gone(pod);
    }
    assert_eq!((signals(&t, &pod), t.jobs_cut()), (vec!["TERM".into()], 0));
}

#[test]
fn a_restart_of_the_runtime_brings_no_second_term_to_a_pod_past_its_active_deadline() {
    let t = Setup::own_node().start();
    let worker = |name| t.worker(name).grace(60).arg("--on-term=finish");
    let (pod, control) = (worker("counted").gauge().pod(), worker("control").stock().pod());
    for pod in [&pod, &control] {
        t.start_job(pod, Job::sleep());
    }
    t.wait_state(&pod, "busy");
    for pod in [&pod, &control] {
        t.patch::<Pod>(pod, json!({"spec": {"activeDeadlineSeconds": 1}}));
        t.wait_note(pod, "signal TERM");
    }
    holds_for(secs(2), "both jobs run on", || t.is_working(&pod) && t.is_working(&control));

    t.restart(t.node(), "containerd");
    eventually("the second TERM cuts the control's job", || !t.is_working(&control));
    eventually("a second hook has started", || {
        let log = t.on_node(t.node(), &format!("cat /var/log/pods/*_{pod}_*/worker/*.log"));
        log.matches("drain-hook: draining").count() >= 2
    });
    holds_for(secs(3), "the job runs on", || t.is_working(&pod));
    t.end_jobs(&pod);
    assert_eq!(t.workers_cut(), [control]);
}
