use super::*;
use crate::drain::peers::RESTART_PATIENCE;
use crate::policy::Source;
use crate::protocol::wire::Parting;
use crate::testing::{at, policy};
use serde_json::{Value, json};

const OWN_GRACE: u64 = 10;
const KILL_AFTER: u64 = OWN_GRACE + ALLOWANCE.as_secs();
const WORKING: Activity = Activity::Working { source: Source::Gauge, amount: 1.0 };

/// A container's ID is its name. Each is `app`, which is measured, `proxy`, `init`, `debug`, or a native sidecar.
struct Scene {
    pod: Pod,
    containers: Containers,
    /// Each container that has processes, with when its hook started and when it exited.
    alive: BTreeMap<String, (Option<u64>, Option<u64>)>,
    hears_releases: bool,
    ending_since: Option<Moment>,
    activity: Activity,
    /// Nothing counts the jobs, and the worker waits for a call in these seconds.
    unknown_workers_call: Option<std::ops::Range<u64>>,
    node_is_ready: bool,
    runtime_started: u64,
    kubelet_started: u64,
    agent_started: u64,
    now: u64,
}

fn scene(names: &[&str]) -> Scene {
    let spec = |name: &&str| {
        let flags = [format!("--container={name}"), "--measured=app".into(), format!("--own-grace={OWN_GRACE}s")];
        let lifecycle = json!({"preStop": {"exec": {"command": HookSpec::from_flags(&flags).to_command()}}});
        match *name {
            "init" => json!({ "name": name }),
            "app" | "proxy" => json!({"name": name, "lifecycle": lifecycle}),
            _ => json!({"name": name, "lifecycle": lifecycle, "restartPolicy": "Always"}),
        }
    };
    let inits: Vec<_> = names.iter().filter(|name| !["app", "proxy", "debug"].contains(name)).map(spec).collect();
    let running = |is_ephemeral: bool| {
        let status = |name| json!({"name": name, "containerID": format!("x://{name}"), "state": {"running": {}}});
        names.iter().filter(|name| (**name == "debug") == is_ephemeral).map(status).collect::<Value>()
    };
    let pod = json!({
        "spec": {"containers": [spec(&"app"), spec(&"proxy")], "initContainers": inits},
        "status": {"phase": "Running", "containerStatuses": running(false), "ephemeralContainerStatuses": running(true)},
    });
    let mut scene = Scene {
        pod: serde_json::from_value(pod).unwrap(),
        containers: Containers::default(),
        alive: names.iter().chain(&["sandbox"]).map(|name| (name.to_string(), (None, None))).collect(),
        hears_releases: true,
        ending_since: None,
        activity: Activity::Quiet,
        unknown_workers_call: None,
        node_is_ready: true,
        runtime_started: 0,
        kubelet_started: 0,
        agent_started: 0,
        now: 99,
    };
    scene.containers.follow(&scene.pod, at(100));
    scene
}

#[test]
fn a_killing_event_counts_only_for_this_life_of_a_container_with_a_hook() {
    // Each container started in the second 50.
    let cases = [("app", 60, true), ("app", 50, false), ("app", 40, false), ("init", 60, false), ("other", 60, false)];
    for (name, second, counts) in cases {
        let Scene { mut pod, mut containers, .. } = scene(&["app", "init"]);
        let status = |name| json!({"name": name, "containerID": format!("x://{name}"), "state": {"running": {"startedAt": at(50)}}});
        pod.status.container_statuses = serde_json::from_value(json!([status("app"), status("init")])).unwrap();
        let about = json!({"fieldPath": format!("spec.containers{{{name}}}")});
        let event = serde_json::from_value(json!({"involvedObject": about, "lastTimestamp": at(second)})).unwrap();
        assert_eq!(containers.note_killing(&event, &pod, at(100)), counts.then(|| at(second)), "{name} at {second}");
    }
}

impl Scene {
    fn deleted(mut self) -> Self {
        self.pod.metadata.deletion_timestamp = Some(at(14_500));
        Self { ending_since: Some(at(100)), ..self }
    }

    fn hook(mut self, name: &str, started: u64, exited: Option<u64>) -> Self {
        self.alive.insert(name.into(), (Some(started), exited));
        self
    }

    fn with_facts<T>(&mut self, act: impl FnOnce(&mut Containers, &EndingPod, Moment) -> T) -> T {
        let count = match self.activity {
            _ if self.unknown_workers_call.is_some() => None,
            Activity::Unknown { .. } => None,
            ref activity => Some(f64::from(*activity == WORKING)),
        };
        let settings: &[_] = if self.unknown_workers_call.is_some() { &[] } else { &[("gauge", ":9090/jobs")] };
        let is_unfinished = self.unknown_workers_call.as_ref().is_some_and(|seconds| seconds.contains(&self.now));
        let facts = EndingPod {
            pod: &self.pod,
            policy: Some(&policy("job", settings)),
            since: at(100),
            ending_since: self.ending_since,
            deadline: Deadline { after: Duration::from_secs(14_400), outcome: Outcome::TimedOut },
            deletion: Deletion::Deleted { grace_seconds: 14_410 },
            sample: &Sample {
                activity: self.activity.clone(),
                count,
                is_unfinished,
                taken_at: at(self.now),
                ..Sample::default()
            },
            last_work: Moment::default(),
            is_unfinished: self.activity != Activity::Quiet,
            node_is_ready: self.node_is_ready,
            agent_started: at(self.agent_started),
        };
        act(&mut self.containers, &facts, at(self.now))
    }

    fn tick(&mut self) -> Result<Option<Action>, Obstacle> {
        self.now += 1;
        let (now, ago) = (self.now, |second: u64| Duration::from_secs(self.now.saturating_sub(second)));
        let hooks = |(name, (started, exited)): (&String, &(Option<u64>, Option<u64>))| {
            let started = started.filter(|started| *started <= now && exited.is_none_or(|exited| now < exited));
            let hook = started.map(|started| HookProcess {
                token: None,
                container: name.clone(),
                age: ago(started),
                waits: true,
            });
            (name.clone(), Vec::from_iter(hook))
        };
        let age = |started: u64| Some(ago(if started <= now { started } else { 0 }));
        let containers = self.alive.iter().map(hooks).collect();
        let (runtime_age, kubelet_age) = (age(self.runtime_started), age(self.kubelet_started));
        let survey = Survey { containers, runtime_age, kubelet_age, ..Survey::default() };
        for (name, _) in self.alive.iter().filter(|(_, (_, exited))| self.hears_releases && *exited == Some(now)) {
            self.containers.note_release(name, None, Outcome::Idle, Duration::ZERO, at(now));
        }
        self.containers.note_survey(&survey, at(now));
        self.with_facts(Containers::step)
    }

    /// The next thing that is due, and when. Whatever is killed ends.
    fn next(&mut self) -> Option<(u64, Result<Action, Obstacle>)> {
        let due = (self.now..1000).find_map(|_| self.tick().transpose())?;
        if let Ok(Action::Kill(ids)) = &due {
            self.alive.retain(|name, _| !ids.contains(name));
        }
        Some((self.now, due))
    }

    fn step_of(&mut self, name: &str) -> Step {
        let progress = Progress { gate_closed: true, ..Progress::default() };
        self.with_facts(|containers, facts, now| containers.step_hook(name, &progress, facts, now)).unwrap()
    }
}

fn kill(second: u64, name: &str) -> Option<(u64, Result<Action, Obstacle>)> {
    Some((second, Ok(Action::Kill(vec![name.into()]))))
}

#[test]
fn the_grace_counts_from_the_hooks_exit_with_a_deletion_or_without() {
    assert_eq!(scene(&["app"]).deleted().hook("app", 100, Some(300)).next(), kill(300 + KILL_AFTER, "app"));
    assert_eq!(scene(&["app"]).hook("app", 100, Some(130)).next(), kill(130 + KILL_AFTER, "app"));
    assert_eq!(scene(&["app", "mesh"]).hook("mesh", 100, Some(102)).next(), kill(102 + KILL_AFTER, "mesh"));
    assert_eq!(
        scene(&[]).hook("app", 100, Some(101)).next(),
        kill(101 + KILL_AFTER, "app"),
        "the status does not list it"
    );
}

#[test]
fn a_new_agent_gives_the_sidecar_time_to_report_the_holds_of_an_init_container() {
    let mut scene = scene(&["init"]).deleted();
    scene.pod.status.phase = crate::objects::pod::Phase::Pending;
    scene.agent_started = 105;
    assert_eq!(scene.next(), kill(105 + KILL_AFTER, "init"));
}

#[test]
fn init_and_ephemeral_containers_keep_their_own_grace() {
    assert_eq!(scene(&["init"]).deleted().next(), kill(100 + KILL_AFTER, "init"));
    let mut debugged = scene(&["app", "debug"]).deleted();
    debugged.alive.remove("app");
    assert_eq!(debugged.next(), kill(100 + KILL_AFTER, "debug"));
}

#[test]
fn nothing_is_due_in_a_pod_that_runs_or_whose_hook_waits() {
    assert_eq!(scene(&["app", "init", "mesh"]).next(), None);
    assert_eq!(scene(&["app", "debug"]).deleted().hook("app", 100, None).next(), None);
}

#[test]
fn the_grace_counts_from_the_second_hook_though_the_first_is_the_last_to_exit() {
    let mut scene = scene(&["app"]).deleted();
    let hook = |(token, age)| HookProcess {
        token: Some(token),
        container: String::new(),
        age: Duration::from_secs(age),
        waits: true,
    };
    for (second, hooks) in [(110, vec![(1, 10), (2, 2)]), (111, vec![(1, 11)])] {
        let containers = [("app".into(), hooks.into_iter().map(hook).collect())].into();
        scene.containers.note_survey(&Survey { containers, ..Survey::default() }, at(second));
    }
    scene.containers.note_release("app", Some(1), Outcome::Idle, Duration::ZERO, at(111));
    (scene.now, scene.runtime_started) = (111, 105);
    assert_eq!(scene.next(), kill(111 + KILL_AFTER, "app"));
}

#[test]
fn a_hook_that_runs_again_withdraws_the_release() {
    let mut again = scene(&["app"]).deleted();
    again.containers.note_release("app", None, Outcome::Idle, Duration::ZERO, at(100));
    assert_eq!(again.hook("app", 105, Some(200)).next(), kill(200 + KILL_AFTER, "app"));
}

#[test]
fn work_is_not_killed_nor_what_serves_it_in_a_pod_that_ends() {
    let busy = |scene: Scene| Scene { activity: WORKING, ..scene };
    assert_eq!(busy(scene(&["app"])).hook("app", 100, Some(101)).next(), None);
    assert_eq!(busy(scene(&["proxy"])).deleted().hook("proxy", 100, Some(101)).next(), None);
    assert_eq!(busy(scene(&["app", "proxy"])).hook("proxy", 100, Some(101)).next(), kill(101 + KILL_AFTER, "proxy"));
}

#[test]
fn a_hook_that_was_not_heard_to_leave_is_awaited_only_if_it_may_run_yet() {
    let unheard = || Scene { hears_releases: false, ..scene(&["app"]).deleted() };
    assert_eq!(unheard().hook("app", 100, Some(201)).next(), kill(200 + KILL_AFTER, "app"));
    assert_eq!(Scene { agent_started: 500, now: 500, ..unheard() }.next(), kill(500 + KILL_AFTER, "app"));
    assert_eq!(
        Scene { kubelet_started: 201, ..unheard() }.hook("app", 100, Some(201)).next(),
        kill(260 + KILL_AFTER, "app")
    );
    assert_eq!(unheard().next(), kill(160 + KILL_AFTER, "app"));
    assert_eq!(Scene { node_is_ready: false, ..unheard() }.next(), None);
    assert_eq!(Scene { activity: Activity::Unknown { reason: String::new() }, ..unheard() }.next(), None);
}

#[test]
fn sidecars_go_after_the_app_and_in_reverse_order() {
    let names = ["app", "first", "second"];
    let mut all = names.into_iter().fold(scene(&names).deleted(), |scene, name| scene.hook(name, 100, Some(101)));
    assert_eq!([all.next(), all.next(), all.next()], [kill(114, "app"), kill(118, "second"), kill(122, "first")]);
}

#[test]
fn a_container_that_the_node_does_not_show_is_named() {
    let mut hidden = scene(&["app"]).deleted();
    hidden.alive.remove("app");
    hidden.containers.note_release("app", None, Outcome::Idle, Duration::ZERO, at(100));
    assert_eq!(hidden.next(), Some((100 + KILL_AFTER, Err(Obstacle::Unseen))));
}

#[test]
fn a_proxy_waits_for_a_worker_that_finishes_its_jobs_after_its_hook_has_gone() {
    let mut scene = Scene { activity: WORKING, ..scene(&["app", "proxy"]).deleted().hook("proxy", 100, None) };
    scene.containers.note_release("app", None, Outcome::Signalled, Duration::ZERO, at(100));
    assert_eq!((scene.next(), scene.step_of("proxy")), (None, Step::Wait(Wait::Container("app".into()))));
    scene.alive.remove("app");
    assert_eq!(
        (scene.tick(), scene.step_of("proxy")),
        (Ok(None), Step::Begin { outcome: Outcome::Followed, held_by: None })
    );
}

#[test]
fn in_a_pod_that_the_kubelet_has_lost_a_sidecars_hook_waits_its_turn_and_the_pod_is_then_deleted() {
    let draining = || scene(&["app", "mesh"]).deleted().hook("app", 100, Some(200)).hook("mesh", 100, None);
    let (mut lost, mut followed) = (Scene { runtime_started: 150, ..draining() }, draining());
    for scene in [&mut lost, &mut followed] {
        while scene.now < 201 {
            assert_eq!(scene.tick(), Ok(None));
        }
    }
    let partings =
        |scene: &mut Scene| scene.with_facts(|all, facts, _| ["app", "mesh"].map(|own| all.parting(own, facts)));
    assert_eq!(partings(&mut lost), [Parting::Signal, Parting::Stay]);
    assert_eq!(partings(&mut followed), [Parting::Exit, Parting::Stay]);
    for (scene, parting) in [(&mut lost, Parting::Signal), (&mut followed, Parting::Exit)] {
        scene.alive.remove("app");
        assert_eq!((scene.tick(), partings(scene)[1]), (Ok(None), parting));
    }
    [&mut lost, &mut followed].into_iter().for_each(|scene| scene.alive.retain(|name, _| name == "sandbox"));
    // A kubelet that follows the pod reports its end long before the second of these.
    let deleted_at = |second| Some((second, Ok(Action::DeletePod)));
    assert_eq!([lost.next(), followed.next()], [deleted_at(204), deleted_at(203 + RESTART_PATIENCE.as_secs())]);
}

#[test]
fn an_empty_pod_with_no_sign_of_a_failed_stop_is_deleted_only_if_it_was_deleted_and_has_a_sidecar() {
    let next = |mut scene: Scene| {
        scene.alive.retain(|name, _| name == "sandbox");
        scene.containers.note_release("app", None, Outcome::Idle, Duration::ZERO, at(99));
        scene.next().map(|(_, step)| step)
    };
    let meshed = || scene(&["app", "mesh"]);
    let seen = |mut scene: Scene| (scene.tick(), scene).1;
    assert_eq!(next(seen(meshed()).deleted()), Some(Ok(Action::DeletePod)));
    assert_eq!(next(seen(scene(&["app"])).deleted()), None);
    assert_eq!(next(Scene { node_is_ready: false, ..seen(meshed()).deleted() }), None);
    assert_eq!(next(Scene { ending_since: Some(at(100)), ..seen(meshed()) }), None, "a deadline");
    assert_eq!(next(Scene { containers: Containers::default(), ..meshed().deleted() }), None, "it never started");
}

#[test]
fn a_worker_that_its_own_pre_stop_ends_at_the_release_has_left_under_its_hook() {
    // Each case gives the second in which the worker is found gone. Its hook made its last call in the second 105.
    let cases = [
        ("kill -TERM 1", 106, Parting::Signal),
        ("kill -TERM 1", 108, Parting::Exit),
        ("curl localhost/deregister", 106, Parting::Exit),
    ];
    for (script, gone_at, parting) in cases {
        let mut scene = scene(&["app", "mesh"]).deleted().hook("app", 100, Some(105)).hook("mesh", 100, None);
        let pre_stop = serde_json::from_value(json!({"exec": {"command": ["sh", "-c", script]}})).unwrap();
        scene.pod.spec.containers[0].hook.as_mut().unwrap().pre_stop = Some(pre_stop);
        (100..gone_at).for_each(|_| assert_eq!(scene.tick(), Ok(None)));
        scene.alive.remove("app");
        assert_eq!(scene.tick(), Ok(None));
        assert_eq!(scene.with_facts(|all, facts, _| all.parting("mesh", facts)), parting, "{script} {gone_at}");
    }
}

#[test]
fn a_lost_pod_that_nobody_deleted_is_deleted_only_if_the_kubelet_was_ending_it() {
    let last_step = |mut scene: Scene, restart_policy: &str| {
        (scene.pod.spec.restart_policy, scene.runtime_started) = (Some(restart_policy.into()), 110);
        std::iter::from_fn(|| scene.next()).map(|(_, step)| step).take(3).last()
    };
    let stopped = || scene(&["app", "mesh"]).hook("app", 100, Some(120)).hook("mesh", 100, Some(120));
    let deleted = Some(Ok(Action::DeletePod));
    assert_eq!(last_step(stopped(), "Never"), deleted, "a failed probe");
    assert_eq!(last_step(Scene { ending_since: Some(at(100)), ..stopped() }, "Always"), deleted, "a deadline");
    let traceless = Scene { ending_since: Some(at(100)), now: 110, ..scene(&["app", "mesh"]) };
    assert_eq!(last_step(traceless, "Never"), deleted, "a deadline whose hooks never started");
    let mut heard = Scene { now: 110, ..scene(&["app", "mesh"]) };
    heard.containers.note_call("app", "app", None, at(100));
    assert_eq!(last_step(heard, "Never"), deleted, "a hook that was heard, and killed before it was seen");
    assert_eq!(last_step(stopped(), "Always"), Some(Err(Obstacle::Lost)));
}

#[test]
fn a_deaf_sidecar_has_its_own_grace_once_the_apps_of_a_pod_that_never_restarts_are_over() {
    let next = |restart_policy: &str, ended: &[&str], agent_started| {
        let mut scene = Scene { agent_started, ..scene(&["app", "proxy", "mesh"]) };
        scene.pod.spec.restart_policy = Some(restart_policy.into());
        scene.alive.retain(|name, _| !ended.contains(&name.as_str()));
        [scene.next(), scene.next()]
    };
    assert_eq!(next("Never", &["app", "proxy"], 99), [kill(99 + KILL_AFTER, "mesh"), None], "while no agent ran");
    let patience = RESTART_PATIENCE.as_secs();
    assert_eq!(
        next("Never", &["app", "proxy"], 0),
        [kill(100 + patience + KILL_AFTER, "mesh"), None],
        "its hook may come"
    );
    assert_eq!(next("Never", &["app"], 99), [None, None]);
    assert_eq!(next("Always", &["app", "proxy"], 99), [None, None]);
}

#[test]
fn a_new_agent_goes_on_from_the_stored_release() {
    let mut first = scene(&["app"]).deleted().hook("app", 99, Some(100));
    first.next();
    let stored = Containers::resume(first.containers.stored().clone());
    let next_after_restart = |now, unknown_workers_call| {
        let containers = stored.clone();
        let mut second =
            Scene { containers, unknown_workers_call, agent_started: now, now, ..scene(&["app"]).deleted() };
        second.containers.follow(&second.pod, at(now));
        second.next()
    };
    assert_eq!(next_after_restart(105, None), kill(101 + KILL_AFTER, "app"));
    // The reader's first answer takes some seconds.
    assert_eq!(next_after_restart(300, Some(305..501)), kill(500 + KILL_AFTER, "app"));
    assert_eq!(next_after_restart(300, Some(0..0)), kill(300 + KILL_AFTER, "app"));
}

#[test]
fn a_kubelet_that_is_late_after_a_worker_left_under_its_hook_has_lost_the_pod_too() {
    let mut lost = scene(&["app", "mesh"]).deleted().hook("mesh", 100, Some(101));
    lost.alive.remove("app");
    assert_eq!([lost.next(), lost.next()], [kill(101 + KILL_AFTER, "mesh"), Some((120, Ok(Action::DeletePod)))]);

    // Each case says since when a deadline has been ending the pod, and whether the worker's hook ran.
    let cases = [
        ("a deadline", Some(at(100)), false, true),
        ("a failed probe", None, true, true),
        ("its own end", None, false, false),
    ];
    for (name, ending_since, hook_ran, is_deleted) in cases {
        let mut scene = Scene { ending_since, ..scene(&["app", "mesh"]).hook("mesh", 100, Some(105)) };
        scene.pod.spec.restart_policy = Some("Never".into());
        scene.pod.spec.containers.truncate(1);
        scene.alive.insert("app".into(), (hook_ran.then_some(100), None));
        assert_eq!(scene.tick(), Ok(None));
        scene.alive.remove("app");
        assert!(matches!(scene.next(), Some((_, Ok(Action::Kill(_))))), "{name}");
        assert_eq!(scene.next().map(|(_, step)| step), is_deleted.then_some(Ok(Action::DeletePod)), "{name}");
    }
}

#[test]
fn the_apps_own_pre_stop_comes_out_of_the_grace_of_a_container_with_no_hook_too() {
    for used in [0, OWN_GRACE] {
        let mut scene = Scene { now: 120, ..scene(&["app", "debug"]).deleted() };
        scene.containers.note_release("app", None, Outcome::Idle, Duration::from_secs(used), at(120));
        scene.alive.remove("app");
        assert_eq!(scene.next(), kill(120 + KILL_AFTER - used, "debug"));
    }
}

#[test]
fn a_caller_is_known_by_what_its_command_line_shows() {
    let hook = |command| Vec::from_iter(HookProcess::of(command, Duration::ZERO));
    let mut scene = scene(&["app", "proxy"]);
    let containers =
        [("app".into(), hook("drain-hook wait 42")), ("proxy".into(), hook("drain-hook wait --container=proxy"))];
    scene.containers.note_survey(&Survey { containers: containers.into(), ..Survey::default() }, at(100));
    for (name, token, is_known) in [
        ("app", Some(42), true),
        ("app", Some(7), false),
        ("app", None, false),
        ("proxy", Some(42), false),
        ("proxy", None, true),
    ] {
        assert_eq!(scene.containers.with_hook(name, token).is_some(), is_known, "{name} {token:?}");
    }
}
