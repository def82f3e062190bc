//! The patches that change a workload's pod template without replacing a pod.

use anyhow::{Context, bail, ensure};
use idlefirst_core::objects::keys::{ADOPTING, MODE};
use idlefirst_core::objects::pod::Strings;
use idlefirst_core::policy::{Mode, Setting};
use serde_json::{Value, json};

use crate::cluster::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
}

impl WorkloadKind {
    pub fn name(self) -> &'static str {
        if self == Self::Deployment { "Deployment" } else { "StatefulSet" }
    }

    pub fn api(self) -> Kind {
        if self == Self::Deployment { Kind::DEPLOYMENTS } else { Kind::STATEFUL_SETS }
    }
}

/// What its pods are to have.
pub struct Wanted {
    pub mode: Mode,
    pub settings: Strings,
}

impl Wanted {
    pub fn metadata(&self) -> Value {
        let labels = json!({MODE: self.mode});
        if self.settings.is_empty() {
            json!({"labels": labels})
        } else {
            json!({"labels": labels, "annotations": self.settings})
        }
    }

    /// A pod that runs already has no observer.
    pub fn for_live_pod(&self) -> Value {
        let inside = [Setting::Exec, Setting::ExecEvery, Setting::GaugeHeaders].map(Setting::key);
        let settings = self.settings.clone().into_iter().filter(|(key, _)| !inside.contains(key)).collect();
        json!({"metadata": Self { settings, ..*self }.metadata()})
    }

    fn is_in(&self, template: &Value) -> bool {
        let metadata = &template["metadata"];
        metadata["labels"][MODE] == self.mode.name()
            && self.settings.iter().all(|(key, value)| metadata["annotations"][key] == **value)
    }
}

pub struct Workload {
    pub kind: WorkloadKind,
    pub object: Value,
    /// A Deployment's.
    pub replica_sets: Vec<Value>,
}

/// A merge patch of the object of this kind and name.
pub type Step = (Kind, String, Value);

fn name(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap_or_default().into()
}

impl Workload {
    pub fn template(&self) -> &Value {
        &self.object["spec"]["template"]
    }

    pub fn replicas(&self) -> usize {
        self.object["spec"]["replicas"].as_u64().unwrap_or(1) as usize
    }

    /// A pod such as its controller would make.
    pub fn new_pod(&self, wanted: &Wanted) -> Value {
        let mut pod = self.template().clone();
        json_patch::merge(&mut pod, &json!({"metadata": wanted.metadata()}));
        pod["metadata"]["generateName"] = format!("{}-", name(&self.object)).into();
        let claims = self.object["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten().map(name);
        let mut volumes: Vec<_> =
            claims.map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}})).collect();
        for own in pod["spec"]["volumes"].as_array().into_iter().flatten() {
            if volumes.iter().all(|claim| claim["name"] != own["name"]) {
                volumes.push(own.clone());
            }
        }
        pod["spec"]["volumes"] = volumes.into();
        pod
    }

    /// What an earlier run has yet to put back.
    fn saved(&self) -> Option<Value> {
        serde_json::from_str(self.object["metadata"]["annotations"][ADOPTING].as_str()?).ok()
    }

    fn own(&self, patch: Value) -> Step {
        (self.kind.api(), name(&self.object), patch)
    }

    /// Empty if the template is as wanted already.
    pub fn steps_before(&self, wanted: &Wanted) -> anyhow::Result<Vec<Step>> {
        if wanted.is_in(self.template()) {
            return Ok(Vec::new());
        }
        let (spec, status) = (&self.object["spec"], &self.object["status"]);
        let template = json!({"metadata": wanted.metadata()});
        let save = |now: Value| json!({"annotations": {ADOPTING: self.saved().unwrap_or(now).to_string()}});
        if self.kind == WorkloadKind::StatefulSet {
            let is_rolling =
                status["currentRevision"] != status["updateRevision"] && spec["updateStrategy"]["type"] != "OnDelete";
            ensure!(!is_rolling, "a rollout is under way: wait for it with kubectl rollout status");
            ensure!(
                status["updatedReplicas"].as_u64().unwrap_or(0) >= status["replicas"].as_u64().unwrap_or(0),
                "its template has a change that some pods lack, and replacing them would roll that out: finish or undo it first"
            );
            let metadata = save(json!({"updateStrategy": spec["updateStrategy"]}));
            let by_hand = json!({"type": "OnDelete", "rollingUpdate": null});
            return Ok(vec![
                self.own(json!({"metadata": metadata, "spec": {"updateStrategy": by_hand, "template": template}})),
            ]);
        }
        // A Deployment takes the ReplicaSet whose template equals its own for the current one, so both change while it is paused.
        let paused = spec["paused"] == true;
        ensure!(!paused || self.saved().is_some(), "it is paused: run kubectl rollout resume first");
        let revision = |object: &Value| object["metadata"]["annotations"]["deployment.kubernetes.io/revision"].clone();
        let current = self
            .replica_sets
            .iter()
            .find(|set| revision(set) == revision(&self.object))
            .context("it has no ReplicaSet yet")?;
        let is_behind = !paused && status["observedGeneration"] != self.object["metadata"]["generation"];
        if is_behind || self.replica_sets.iter().any(|set| name(set) != name(current) && set["spec"]["replicas"] != 0) {
            bail!("a rollout is under way: wait for it with kubectl rollout status");
        }
        let of_set = json!({"metadata": {"labels": {MODE: wanted.mode}}, "spec": {"template": template}});
        Ok(vec![
            self.own(json!({"metadata": save(json!({"paused": null})), "spec": {"paused": true}})),
            (Kind::REPLICA_SETS, name(current), of_set),
            self.own(
                json!({"metadata": {"annotations": {ADOPTING: null}}, "spec": {"template": template, "paused": null}}),
            ),
        ])
    }

    /// Once every pod has been replaced.
    pub fn step_after(&self) -> Option<Step> {
        Some(self.own(json!({"metadata": {"annotations": {ADOPTING: null}}, "spec": self.saved()?})))
    }

    /// As kubectl's `-l` takes it.
    pub fn selector(&self) -> anyhow::Result<String> {
        let selector: k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector =
            serde_json::from_value(self.object["spec"]["selector"].clone())?;
        Ok(kube::core::Selector::try_from(selector)?.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::patched;

    fn workload(kind: WorkloadKind, spec: Value) -> Workload {
        let metadata = |name| json!({"name": name, "annotations": {"deployment.kubernetes.io/revision": "1"}});
        let replica_sets = vec![json!({"metadata": metadata("w-abc"), "spec": {"replicas": 2}})];
        Workload { kind, object: json!({"metadata": metadata("w"), "spec": spec}), replica_sets }
    }

    #[test]
    fn a_run_that_is_cut_off_after_any_step_ends_as_a_whole_one_does() {
        let wanted = Wanted { mode: Mode::Job, settings: [("idlefirst.io/cpu".into(), "1".into())].into() };
        let rolling = json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}});
        for (kind, spec) in [(WorkloadKind::Deployment, json!({})), (WorkloadKind::StatefulSet, rolling)] {
            for cut_after in 0..4 {
                let mut own = workload(kind, spec.clone());
                let apply = |own: &mut Workload, (_, name, patch): Step| {
                    json_patch::merge(if name == "w" { &mut own.object } else { &mut own.replica_sets[0] }, &patch);
                };
                for most in [cut_after, usize::MAX] {
                    own.steps_before(&wanted).unwrap().into_iter().take(most).for_each(|step| apply(&mut own, step));
                }
                own.step_after().into_iter().for_each(|step| apply(&mut own, step));
                let template = json!({"template": {"metadata": wanted.metadata()}});
                assert_eq!(own.object, workload(kind, patched(spec.clone(), template)).object);
                assert_eq!(wanted.is_in(&own.replica_sets[0]["spec"]["template"]), kind == WorkloadKind::Deployment);
            }
        }
    }

    #[test]
    fn a_workload_that_is_paused_or_rolling_out_or_has_a_staged_change_is_refused() {
        let mut staged = workload(WorkloadKind::StatefulSet, json!({"updateStrategy": {"type": "OnDelete"}}));
        staged.object["status"] = json!({"replicas": 2, "updatedReplicas": 1});
        let mut rolling = workload(WorkloadKind::Deployment, json!({}));
        rolling.replica_sets.push(json!({"metadata": {"name": "w-old"}, "spec": {"replicas": 1}}));
        for (own, why) in [
            (staged, "roll that out"),
            (rolling, "under way"),
            (workload(WorkloadKind::Deployment, json!({"paused": true})), "paused"),
        ] {
            let refusal = own.steps_before(&Wanted { mode: Mode::Job, settings: Strings::new() }).unwrap_err();
            assert!(refusal.to_string().contains(why), "{refusal}");
        }
    }
}
