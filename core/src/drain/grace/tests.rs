use super::*;
use crate::objects::injection::HookSpec;
use crate::testing::at;
use serde_json::{Value, json};

const OWN_GRACE: u64 = 10;
const KILL_AFTER: u64 = OWN_GRACE + TERM_ALLOWANCE.as_secs();

/// A container's ID is its name. Each is `app`, which is measured, `proxy`, `init`, or a native sidecar.
struct Scene {
    pod: Pod,
    grace: Grace,
    /// Each container that has processes, with when its hook started and when it exited.
    alive: BTreeMap<String, (Option<u64>, Option<u64>)>,
    ending_since: Option<Moment>,
    work: Work,
    node_is_ready: bool,
    runtime_started: u64,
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
    let inits: Vec<_> = names.iter().filter(|name| !["app", "proxy"].contains(name)).map(spec).collect();
    let running = |name| json!({"name": name, "containerID": format!("x://{name}"), "state": {"running": {}}});
    let pod = json!({
        "spec": {"containers": [spec(&"app"), spec(&"proxy")], "initContainers": inits},
        "status": {"phase": "Running", "containerStatuses": names.iter().map(running).collect::<Value>()},
    });
    let mut scene = Scene {
        pod: serde_json::from_value(pod).unwrap(),
        grace: Grace::default(),
        alive: names.iter().chain(&["sandbox"]).map(|name| (name.to_string(), (None, None))).collect(),
        ending_since: None,
        work: Work::Over,
        node_is_ready: true,
        runtime_started: 0,
        now: 100,
    };
    scene.grace.follow(&scene.pod, at(100));
    scene
}

impl Scene {
    fn deleted(mut self) -> Self {
        let metadata = &mut self.pod.metadata;
        (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds) = (Some(at(14_500)), Some(14_400));
        Self { ending_since: Some(at(100)), ..self }
    }

    fn hook(mut self, name: &str, started: u64, exited: Option<u64>) -> Self {
        self.alive.insert(name.into(), (Some(started), exited));
        self
    }

    /// The next thing that is due, and when. Whatever is signalled ends.
    fn next(&mut self) -> Option<(u64, Result<Action, Obstacle>)> {
        while self.now < 1000 {
            self.now += 1;
            let ago = |second: u64| Duration::from_secs(self.now.saturating_sub(second));
            let trace = |name: &String, (started, exited): (Option<u64>, Option<u64>)| {
                let stage = match exited.filter(|exited| *exited <= self.now) {
                    Some(exited) => Stage::Released { grace_used: ago(exited) },
                    None => Stage::Waiting { age: ago(started.filter(|started| *started <= self.now)?) },
                };
                Some(HookTrace { container: name.clone(), stage })
            };
            let containers = self.alive.iter().map(|(name, hook)| (name.clone(), trace(name, *hook))).collect();
            let runtime_age = self.grace.asks_about_runtime(&self.pod, at(self.now)).then(|| ago(self.runtime_started));
            self.grace.note_survey(&Survey { containers, runtime_age }, at(self.now));
            let facts = Facts {
                pod: &self.pod,
                ending_since: self.ending_since,
                work: self.work,
                node_is_ready: self.node_is_ready,
            };
            if let Some(due) = self.grace.next(&facts, at(self.now)).transpose() {
                if let Ok(Action::Kill(ids) | Action::Terminate(ids)) = &due {
                    self.alive.retain(|name, _| !ids.contains(name));
                }
                return Some((self.now, due));
            }
        }
        None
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
fn an_agent_that_comes_late_adds_no_grace() {
    let mut late = Scene { now: 500, ..scene(&["app"]).deleted().hook("app", 100, Some(300)) };
    assert_eq!(late.next(), kill(501, "app"));
}

#[test]
fn an_init_container_has_its_grace_from_the_deletion() {
    assert_eq!(scene(&["init"]).deleted().next(), kill(100 + KILL_AFTER, "init"));
}

#[test]
fn nothing_is_due_in_a_pod_that_runs_or_whose_hook_waits() {
    assert_eq!(scene(&["app", "init", "mesh"]).next(), None);
    assert_eq!(scene(&["app"]).deleted().hook("app", 100, None).next(), None);
}

#[test]
fn a_hook_that_runs_again_withdraws_the_release() {
    let mut again = scene(&["app"]).deleted();
    again.grace.note_release("app", Duration::ZERO, at(100));
    assert_eq!(again.hook("app", 105, Some(200)).next(), kill(200 + KILL_AFTER, "app"));
}

#[test]
fn work_is_never_killed_nor_what_serves_it_in_a_pod_that_ends() {
    let busy = |scene: Scene| Scene { work: Work::Seen, ..scene };
    let spared = Some((101 + KILL_AFTER, Err(Obstacle::Work)));
    assert_eq!(busy(scene(&["app"])).hook("app", 100, Some(101)).next(), spared);
    assert_eq!(busy(scene(&["proxy"])).deleted().hook("proxy", 100, Some(101)).next(), spared);
    assert_eq!(busy(scene(&["app", "proxy"])).hook("proxy", 100, Some(101)).next(), kill(101 + KILL_AFTER, "proxy"));
}

#[test]
fn a_hook_that_left_no_trace_counts_as_over_only_on_a_ready_node_with_the_work_seen_to_end() {
    assert_eq!(scene(&["app"]).deleted().next(), kill(160 + KILL_AFTER, "app"));
    assert_eq!(Scene { node_is_ready: false, ..scene(&["app"]).deleted() }.next(), None);
    assert_eq!(Scene { work: Work::NotSeenToEnd, ..scene(&["app"]).deleted() }.next(), None);
}

#[test]
fn sidecars_go_after_the_app_and_in_reverse_order() {
    let mut all = ["app", "first", "second"]
        .into_iter()
        .fold(scene(&["app", "first", "second"]).deleted(), |scene, name| scene.hook(name, 100, Some(101)));
    assert_eq!([all.next(), all.next(), all.next()], [kill(114, "app"), kill(118, "second"), kill(122, "first")]);
}

#[test]
fn a_container_that_the_node_does_not_show_is_named() {
    let mut hidden = scene(&["app"]).deleted();
    hidden.alive.remove("app");
    hidden.grace.note_release("app", Duration::ZERO, at(100));
    assert_eq!(hidden.next(), Some((100 + KILL_AFTER, Err(Obstacle::Unseen))));
}

#[test]
fn a_pod_that_the_kubelet_has_lost_gets_its_terms_in_order_and_is_then_deleted() {
    let draining = || scene(&["app", "mesh"]).deleted().hook("app", 100, Some(200)).hook("mesh", 100, Some(200));
    let mut lost = Scene { runtime_started: 150, ..draining() };
    let term = |second, name: &str| Some((second, Ok(Action::Terminate(vec![name.into()]))));
    assert_eq!(
        [lost.next(), lost.next(), lost.next()],
        [term(201, "app"), term(202, "mesh"), Some((205, Ok(Action::DeletePod)))]
    );

    let mut followed = draining();
    assert_eq!([followed.next(), followed.next(), followed.next()], [kill(213, "app"), kill(217, "mesh"), None]);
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
    heard.grace.note_hook_call("app", at(100));
    assert_eq!(last_step(heard, "Never"), deleted, "a hook that was heard, and killed before it was seen");
    assert_eq!(last_step(stopped(), "Always"), Some(Err(Obstacle::Lost)));

    let mut succeeded = scene(&["app", "mesh"]).hook("mesh", 100, Some(101));
    succeeded.alive.remove("app");
    assert_eq!(last_step(succeeded, "Never"), Some(Err(Obstacle::Lost)));
}

#[test]
fn a_new_agent_goes_on_from_the_stored_release() {
    let mut first = scene(&["app"]).deleted();
    first.grace.note_release("app", Duration::ZERO, at(100));
    first.next();
    let mut second = Scene { grace: Grace::resume(first.grace.stored().clone(), at(100)), ..scene(&["app"]).deleted() };
    second.grace.follow(&second.pod, at(100));
    assert_eq!(second.next(), kill(101 + KILL_AFTER, "app"));
}

#[test]
fn a_kubelet_that_is_late_after_a_worker_left_under_its_hook_has_lost_the_pod_too() {
    let mut lost = scene(&["app", "mesh"]).deleted().hook("mesh", 100, Some(101));
    lost.alive.remove("app");
    assert_eq!(
        [lost.next(), lost.next()],
        [Some((105, Ok(Action::Terminate(vec!["mesh".into()])))), Some((111, Ok(Action::DeletePod)))]
    );
}
