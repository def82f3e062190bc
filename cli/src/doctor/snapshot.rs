//! What `doctor` looks at. Files and a cluster fill the same types; a cluster adds pods and the install.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlefirst_core::objects::injection::DEFAULT_GRACE;
use idlefirst_core::objects::keys;
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::{Mode, Policy, Preset, Shape};
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::status::detail::Findings;
use idlefirst_inject::{Defaults, Options, Outcome, inject, parse_pod};
use serde::Deserialize;
use serde_json::Value;

use super::Check;
use super::logs::{Advice, Trial};
use crate::cluster::{Presence, WorkloadName};
use crate::manifest::{pod_path, templates};
use crate::output::{counted, safe, some_of};
use crate::status::Verdicts;

#[derive(Default)]
pub struct Snapshot {
    /// By namespace, kind and name.
    pub(super) workloads: BTreeMap<(String, String, String), Workload>,
    pub(super) namespaces: BTreeMap<String, Defaults>,
    pub(super) paused_namespaces: Vec<String>,
    pub(super) autoscalers: Vec<Placed>,
    pub(super) quotas: Vec<Placed>,
    pub(super) node_pools: Vec<Value>,
    /// The CronJob that a Job belongs to.
    pub(super) parents: BTreeMap<(String, String, String), (String, String)>,
    pub(super) live: Option<Live>,
    /// What could not be checked, each with why.
    pub(super) skipped: Vec<String>,
}

pub(super) struct Placed {
    pub namespace: String,
    pub object: Value,
}

/// What only a cluster can tell.
pub(super) struct Live {
    pub presence: Presence,
    /// None if the agents cannot be listed.
    pub nodes_with_agent: Option<BTreeSet<String>>,
    pub nodes: Vec<Node>,
    pub controller: Option<Value>,
    /// Read only where the controller serves custom metrics.
    pub api_services: Vec<Value>,
    /// Since when, for each node that has been held without a break for longer than by any one pod.
    pub held_in_turns: BTreeMap<String, Moment>,
    /// From the agents that were asked.
    pub verdicts: Verdicts,
}

#[derive(Default)]
pub(super) struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub file: Option<String>,
    /// Null where only its pods are known, as for a custom kind.
    pub object: Value,
    /// The keys and indexes that lead to its template.
    path: Vec<String>,
    /// Those that have not finished.
    pub pods: Vec<Pod>,
    /// The newest of them whole, with whatever webhooks have added.
    pub newest: Value,
    /// Empty unless its logs were read.
    pub advice: Advice,
}

/// A workload's pods as they are or will be.
pub(super) struct Managed {
    pub policy: Policy,
    /// The template, before injection.
    pub pod: Pod,
    /// The same after injection, or a live pod.
    pub running: Pod,
    /// What its agent has recognised or, with no live pod, what its template seems to start.
    pub program: Option<&'static Preset>,
    /// The longest drain. Zero without a hook.
    pub drain: Duration,
    pub grace: Duration,
    pub notes: Vec<String>,
}

/// One managed workload, and what surrounds it.
pub(super) struct Subject<'a> {
    pub snapshot: &'a Snapshot,
    pub workload: &'a Workload,
    pub managed: &'a Managed,
    pub held_for: Duration,
    pub now: Moment,
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

pub(super) fn own_keys(map: &Value) -> impl Iterator<Item = &str> {
    entries(map).map(|(key, _)| key).filter(|key| key.starts_with(keys::SETTING_PREFIX))
}

pub(super) fn names(pods: &[&Pod]) -> String {
    format!("{} ({})", counted(pods.len(), "pod"), some_of(pods.iter().map(|pod| pod.metadata.name.as_str())))
}

/// By its command line or, if it leaves that to its image, by the image's name.
pub fn program_started_by(container: &Value) -> Option<&'static Preset> {
    let words: Vec<_> = items(&container["command"]).iter().chain(items(&container["args"])).map(text).collect();
    let image = text(&container["image"]).rsplit('/').next().and_then(|last| last.split([':', '@']).next());
    if words.is_empty() { Preset::started_by(image?) } else { Preset::started_by(&words.join(" ")) }
}

impl Snapshot {
    pub(super) fn findings(&self, pod: &Pod) -> Option<Findings> {
        let live = self.live.as_ref().and_then(|live| live.verdicts.get(&pod.metadata.uid));
        live.map(|live| live.findings.clone()).or_else(|| Some(agents_detail(pod)?.findings))
    }

    /// `namespace` is for an object that names none. Kinds that no check reads are dropped.
    pub fn add(&mut self, group: &str, kind: &str, object: Value, namespace: &str, file: Option<&str>) {
        let metadata = &object["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or(namespace).to_owned();
        let name = text(metadata.get("name").unwrap_or(&metadata["generateName"])).to_owned();
        let owner = items(&metadata["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
        let has_ended = items(&object["status"]["conditions"]).iter().any(|condition| {
            matches!(text(&condition["type"]), "Complete" | "Failed") && condition["status"] == "True"
        });
        let paths = pod_path(group, kind)
            .map_or_else(|| templates(&object), |path| vec![path.iter().map(ToString::to_string).collect()]);
        match (group, kind, paths.first()) {
            ("", "Namespace", _) => {
                if object["metadata"]["annotations"][keys::CAPS_BEFORE_PAUSE].is_string() {
                    self.paused_namespaces.push(name.clone());
                }
                self.namespaces.insert(name, Defaults::of(&object));
            }
            ("", "ResourceQuota", _) => self.quotas.push(Placed { namespace, object }),
            ("autoscaling", "HorizontalPodAutoscaler", _) => self.autoscalers.push(Placed { namespace, object }),
            ("karpenter.sh", "NodePool", _) => self.node_pools.push(object),
            (_, "Job", Some(_)) if has_ended => {}
            (_, "Job", Some(_)) if owner.is_some_and(|owner| owner["kind"] == "CronJob") => {
                let parent = owner.map(|owner| ("CronJob".into(), text(&owner["name"]).into()));
                self.parents.extend(parent.map(|parent| ((namespace, kind.into(), name), parent)));
            }
            (_, _, Some(_)) => {
                for path in paths {
                    // Overlays repeat a name, and each copy is checked.
                    let mut key = (namespace.clone(), kind.to_owned(), name.clone());
                    if self.workloads.contains_key(&key) {
                        key.2 = format!("{name} {}", self.workloads.len());
                    }
                    let (namespace, name, file, object) =
                        (namespace.clone(), name.clone(), file.map(str::to_owned), object.clone());
                    self.workloads.insert(
                        key,
                        Workload { namespace, kind: kind.into(), name, file, object, path, ..Workload::default() },
                    );
                }
            }
            // Such a kind may make pods from fields of its own.
            _ if group.contains('.')
                && !group.ends_with(".k8s.io")
                && object.to_string().contains(keys::SETTING_PREFIX) =>
            {
                self.skipped.push(safe(&format!("{kind} {name}: it has no pod template")));
            }
            _ => {}
        }
    }

    /// A running pod, after the workloads.
    pub(super) fn add_pod(&mut self, whole: Value) {
        let Some(pod) = Pod::deserialize(&whole).ok().filter(|pod| !pod.is_finished()) else { return };
        let (kind, name) = pod.workload();
        let mut key = (pod.metadata.namespace.clone(), kind.to_owned(), name.to_owned());
        if let Some(parent) = self.parents.get(&key) {
            (key.1, key.2) = parent.clone();
        }
        let (namespace, kind, name) = key.clone();
        let workload = self.workloads.entry(key).or_insert(Workload { namespace, kind, name, ..Workload::default() });
        let created = |pod: &Value| text(&pod["metadata"]["creationTimestamp"]).to_owned();
        if created(&whole) >= created(&workload.newest) {
            workload.newest = whole;
        }
        workload.pods.push(pod);
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.workloads.values().flat_map(|workload| &workload.pods)
    }

    /// Leaves only this workload to be checked. False if there is none such.
    pub fn narrow_to(&mut self, WorkloadName { kind, name }: &WorkloadName) -> bool {
        self.workloads.retain(|_, workload| workload.kind == *kind && workload.name == *name);
        !self.workloads.is_empty()
    }

    /// Each pair of patterns that was tried on a workload's logs, with that workload's title.
    pub fn trials(&self) -> impl Iterator<Item = (String, &Trial)> {
        self.workloads.values().flat_map(|workload| workload.advice.trials().map(|trial| (workload.title(), trial)))
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.presence.is_dry_run())
    }
}

impl Workload {
    pub fn title(&self) -> String {
        let scope = if self.namespace.is_empty() { String::new() } else { format!("{}/", self.namespace) };
        format!("{} {scope}{}", self.kind, self.name)
    }

    /// None for a kind that `adopt` does not take.
    pub fn adopt_command(&self) -> Option<String> {
        let Self { namespace, kind, name, .. } = self;
        let is_taken = matches!(kind.as_str(), "Deployment" | "StatefulSet" | "Rollout");
        is_taken.then(|| format!("kubectl idlefirst adopt -n {namespace} {}/{name}", kind.to_lowercase()))
    }

    pub fn template(&self) -> &Value {
        if self.object.is_null() {
            &self.newest
        } else {
            self.path.iter().fold(&self.object, |value, key| {
                key.parse::<usize>().ok().and_then(|at| value.get(at)).unwrap_or(&value[key])
            })
        }
    }

    /// The full name of a field of the template.
    pub fn in_template(&self, field: &str) -> String {
        [&self.path[..], &[field.into()]].concat().join(".")
    }

    /// The `metadata` of each level above the template.
    pub fn outer_metadata(&self) -> Vec<&Value> {
        let of_job = &self.object["spec"]["jobTemplate"]["metadata"];
        if self.path.is_empty() { Vec::new() } else { vec![&self.object["metadata"], of_job] }
    }

    /// A pod's spec, with what webhooks add where that is known.
    pub fn spec(&self) -> &Value {
        self.newest.get("spec").unwrap_or(&self.template()["spec"])
    }

    pub fn ignores(&self, check: Check) -> bool {
        let lists =
            [&self.object, self.template()].map(|level| text(&level["metadata"]["annotations"][keys::DOCTOR_IGNORE]));
        lists.iter().flat_map(|list| list.split([',', ' ', '\n'])).any(|name| name.eq_ignore_ascii_case(&check.name()))
    }

    /// The label that its pods get, from their template or their namespace.
    pub fn label<'a>(&'a self, snapshot: &'a Snapshot) -> Option<&'a str> {
        let own = self.template()["metadata"]["labels"][keys::MODE].as_str();
        own.or_else(|| snapshot.namespaces.get(&self.namespace)?.mode.as_deref())
    }

    /// Whether it has settings and no label, in files that do not hold its namespace.
    pub fn may_have_label_from_namespace(&self, snapshot: &Snapshot) -> bool {
        snapshot.live.is_none()
            && !snapshot.namespaces.contains_key(&self.namespace)
            && self.label(snapshot).is_none()
            && own_keys(&self.template()["metadata"]["annotations"]).next().is_some()
    }

    /// None if it is not managed.
    pub fn resolve(&self, snapshot: &Snapshot) -> Result<Option<Managed>, idlefirst_inject::Error> {
        let namespace = snapshot.namespaces.get(&self.namespace);
        // A running pod shows what a namespace that cannot be read gives, and a label that only the pods have.
        let is_unclear = namespace.is_none() || self.label(snapshot).is_none();
        let admitted = Pod::deserialize(&self.newest).ok().filter(|pod| is_unclear && Policy::of(pod).is_some());
        if admitted.is_none() && self.label(snapshot).is_none_or(|label| Mode::parse(label) == Ok(None)) {
            return Ok(None);
        }
        let install = snapshot.live.as_ref().and_then(|live| live.presence.install());
        let mut options =
            Options { batch: matches!(self.kind.as_str(), "Job" | "CronJob"), namespace, ..Options::new("idlefirst") };
        options.max_drain_timeout =
            install.and_then(|install| install.max_drain_timeout).unwrap_or(options.max_drain_timeout);
        let injection = inject(self.template(), &options)?;
        if injection.outcome == Outcome::Windows {
            return Ok(None);
        }
        let running = admitted.map_or_else(|| parse_pod(&injection.pod), Ok)?;
        let mut shape = Shape::of(&running);
        shape.batch |= options.batch;
        shape.bound_to_node |= self.kind == "DaemonSet";
        let resolve =
            |program| Policy::resolve_running(&running.metadata.labels, &running.metadata.annotations, &shape, program);
        let Some(own) = resolve(None) else { return Ok(None) };
        let seen: Vec<_> = self.pods.iter().filter_map(|pod| snapshot.findings(pod)).collect();
        let mut containers = items(&self.template()["spec"]["containers"]).iter();
        let program = match own.recognises && !seen.is_empty() {
            true => seen.iter().find_map(Findings::program),
            false => containers
                .find(|container| own.containers.first().is_some_and(|first| container["name"] == **first))
                .and_then(program_started_by),
        };
        let policy = resolve(program).unwrap_or(own);
        Ok(Some(Managed {
            drain: options.drain_timeout(&policy),
            grace: running.spec.termination_grace_period_seconds.map_or(DEFAULT_GRACE, Duration::from_secs),
            pod: parse_pod(self.template())?,
            notes: injection.notes,
            policy,
            running,
            program,
        }))
    }
}
