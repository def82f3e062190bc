//! The patches that change a workload's pod template without replacing a pod.

use anyhow::{Context, ensure};
use idlefirst_core::objects::keys::{ADOPTING, MODE};
use idlefirst_core::objects::pod::{Pod, Strings};
use idlefirst_core::policy::{Mode, Setting};
use serde_json::{Value, json};

use crate::cluster::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    /// Argo's.
    Rollout,
}

impl WorkloadKind {
    pub const ALL: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::Rollout];

    pub fn name(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
            Self::Rollout => "Rollout",
        }
    }

    pub fn api(self) -> Kind {
        match self {
            Self::Deployment => Kind::DEPLOYMENTS,
            Self::StatefulSet => Kind::STATEFUL_SETS,
            Self::Rollout => Kind::ROLLOUTS,
        }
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

    /// A pod that runs already has no observer. One with a hook keeps what it was injected for, and gains only a count.
    pub fn for_live_pod(&self, pod: &Pod) -> Value {
        let mut settings = self.settings.clone();
        if pod.hook().is_some() {
            settings.retain(|key, _| [Setting::LogStart, Setting::LogEnd].map(Setting::key).contains(key));
            return json!({"metadata": {"annotations": settings}});
        }
        let inside = [Setting::Exec, Setting::ExecEvery, Setting::GaugeHeaders].map(Setting::key);
        settings.retain(|key, _| !inside.contains(key));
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
    /// A StatefulSet has none.
    pub replica_sets: Vec<Value>,
}

/// In what `adopt` saves on a StatefulSet whose owner chooses when a change rolls out: see `Workload::checksum`.
const CHECKSUM: &str = "podSpecChecksum";

/// A merge patch of the object of this kind and name.
pub type Step = (Kind, String, Value);

fn name(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap_or_default().into()
}

/// Whether its controller has seen its last change. Argo gives the generation as text.
pub fn is_observed(object: &Value) -> bool {
    let observed = &object["status"]["observedGeneration"];
    observed.as_u64().or_else(|| observed.as_str()?.parse().ok()) >= object["metadata"]["generation"].as_u64()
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
        let mut pod = self.current().map_or(self.template(), |set| &set["spec"]["template"]).clone();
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

    /// Of the pod spec in its template. It is stored, so it is FNV-1a, which no later release of Rust can change.
    fn checksum(&self) -> String {
        let mix = |sum: u64, byte: u8| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        format!("{:x}", self.template()["spec"].to_string().bytes().fold(0xcbf2_9ce4_8422_2325, mix))
    }

    /// Fails if its owner has staged a change since `adopt` began.
    pub fn check_nothing_staged_since(&self) -> anyhow::Result<()> {
        ensure!(
            self.saved().is_none_or(|saved| saved[CHECKSUM].as_str().is_none_or(|sum| sum == self.checksum())),
            "its template has changed since adopt began, and replacing its pods would roll that out: undo the change first"
        );
        Ok(())
    }

    fn own(&self, patch: Value) -> Step {
        (self.kind.api(), name(&self.object), patch)
    }

    /// The ReplicaSet that makes its new pods.
    fn current(&self) -> Option<&Value> {
        let revision = |object: &Value| object["metadata"]["annotations"]["deployment.kubernetes.io/revision"].clone();
        self.replica_sets.iter().find(|set| match self.kind {
            WorkloadKind::Rollout => {
                set["metadata"]["labels"]["rollouts-pod-template-hash"] == self.object["status"]["stableRS"]
            }
            _ => revision(set) == revision(&self.object),
        })
    }

    /// False if there has been a rollout between the two.
    pub fn has_replica_set_of(&self, later: &Self) -> bool {
        self.current().map(name) == later.current().map(name)
    }

    /// Fails if replacing its pods would get in the way of a rollout, or roll out a change that is only staged.
    pub fn check_at_rest(&self) -> anyhow::Result<()> {
        const UNDER_WAY: &str = "a rollout is under way: wait for it to end";
        let (spec, status) = (&self.object["spec"], &self.object["status"]);
        if self.kind == WorkloadKind::StatefulSet {
            let is_by_hand = spec["updateStrategy"]["type"] == "OnDelete";
            ensure!(is_by_hand || status["currentRevision"] == status["updateRevision"], UNDER_WAY);
            let is_staged = status["updatedReplicas"].as_u64().unwrap_or(0) < status["replicas"].as_u64().unwrap_or(0);
            ensure!(
                !is_staged || self.saved().is_some(),
                "its template has a change that some pods lack, and replacing them would roll that out: finish or undo it first"
            );
            return Ok(());
        }
        ensure!(spec["paused"] != true || self.saved().is_some(), "it is paused: resume it first");
        let current = self.current().context("it has no ReplicaSet yet")?;
        let is_old = |set: &Value| name(set) != name(current) && set["spec"]["replicas"] != 0;
        ensure!(status["currentPodHash"] == status["stableRS"] && !self.replica_sets.iter().any(is_old), UNDER_WAY);
        // Argo would take the changed template for a new version, and keep its pods away from each other.
        ensure!(
            ["canary", "blueGreen"].iter().all(|strategy| spec["strategy"][strategy]["antiAffinity"].is_null()),
            "its strategy has an antiAffinity, under which its template cannot change without a rollout"
        );
        Ok(())
    }

    /// Empty if the template is as wanted already.
    pub fn steps_before(&self, wanted: &Wanted) -> anyhow::Result<Vec<Step>> {
        if wanted.is_in(self.template()) && (self.kind == WorkloadKind::StatefulSet || self.saved().is_none()) {
            return Ok(Vec::new());
        }
        self.check_at_rest()?;
        if self.kind != WorkloadKind::StatefulSet {
            return self.steps_while_paused(wanted.metadata());
        }
        let strategy = &self.object["spec"]["updateStrategy"];
        let stages = strategy["type"] == "OnDelete" || strategy["rollingUpdate"]["partition"].as_u64() > Some(0);
        let saved =
            self.saved().unwrap_or(json!({"updateStrategy": strategy, CHECKSUM: stages.then(|| self.checksum())}));
        Ok(vec![self.own(json!({
            "metadata": {"annotations": {ADOPTING: saved.to_string()}},
            "spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": {"metadata": wanted.metadata()}},
        }))])
    }

    /// Its controller takes the ReplicaSet whose template equals its own for the current one, so both change while it is paused.
    fn steps_while_paused(&self, metadata: Value) -> anyhow::Result<Vec<Step>> {
        let (current, template) = (self.current().context("it has no ReplicaSet yet")?, json!({"metadata": metadata}));
        let saved = json!({"paused": null}).to_string();
        let of_set = json!({"metadata": {"labels": metadata["labels"]}, "spec": {"template": template}});
        Ok(vec![
            self.own(json!({"metadata": {"annotations": {ADOPTING: saved}}, "spec": {"paused": true}})),
            (Kind::REPLICA_SETS, name(current), of_set),
            self.own(
                json!({"metadata": {"annotations": {ADOPTING: null}}, "spec": {"template": template, "paused": null}}),
            ),
        ])
    }

    /// They lead back to this workload from any point in its `steps_before`, and start no rollout either.
    pub fn steps_back(&self, wanted: &Wanted) -> anyhow::Result<Vec<Step>> {
        let own = &self.template()["metadata"];
        let mut metadata = json!({"labels": {MODE: own["labels"][MODE]}});
        for key in wanted.settings.keys() {
            metadata["annotations"][key] = own["annotations"][key].clone();
        }
        if self.kind != WorkloadKind::StatefulSet {
            return self.steps_while_paused(metadata);
        }
        Ok(vec![self.own(json!({
            "metadata": {"annotations": {ADOPTING: self.object["metadata"]["annotations"][ADOPTING]}},
            "spec": {"updateStrategy": self.object["spec"]["updateStrategy"], "template": {"metadata": metadata}},
        }))])
    }

    /// Once every pod has been replaced.
    pub fn step_after(&self) -> Option<Step> {
        let mut spec = self.saved()?;
        spec.as_object_mut()?.remove(CHECKSUM);
        Some(self.own(json!({"metadata": {"annotations": {ADOPTING: null}}, "spec": spec})))
    }

    /// Whether `step_after` makes a StatefulSet replace pods that had a hook already.
    pub fn rolls_out_afterwards(&self) -> bool {
        let count = |field: &str| self.object["status"][field].as_u64().unwrap_or(0);
        let rolls = self.saved().is_some_and(|saved| saved["updateStrategy"]["type"] == "RollingUpdate");
        rolls && count("updatedReplicas") < count("replicas")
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
        let replica_sets =
            vec![json!({"metadata": metadata("w-abc"), "spec": {"replicas": 2, "template": spec["template"]}})];
        Workload { kind, object: json!({"metadata": metadata("w"), "spec": spec}), replica_sets }
    }

    fn apply(own: &mut Workload, (_, name, patch): Step) {
        json_patch::merge(if name == "w" { &mut own.object } else { &mut own.replica_sets[0] }, &patch);
    }

    #[test]
    fn the_steps_back_lead_from_any_step_to_the_workload_as_it_was() {
        let settings = [("idlefirst.io/cpu".into(), "1".into()), ("idlefirst.io/stop".into(), "off".into())];
        let wanted = Wanted { mode: Mode::Job, settings: settings.into() };
        let template = json!({"metadata": {"labels": {"app": "w"}, "annotations": {"idlefirst.io/cpu": "2"}}});
        let spec = json!({"template": template, "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}});
        for (kind, taken) in WorkloadKind::ALL.into_iter().flat_map(|kind| (0..4).map(move |taken| (kind, taken))) {
            let (before, mut own) = (workload(kind, spec.clone()), workload(kind, spec.clone()));
            let forth = before.steps_before(&wanted).unwrap().into_iter().take(taken);
            forth.chain(before.steps_back(&wanted).unwrap()).for_each(|step| apply(&mut own, step));
            assert_eq!((&own.object, &own.replica_sets[0]["spec"]), (&before.object, &before.replica_sets[0]["spec"]));
        }
    }

    #[test]
    fn a_run_that_is_cut_off_after_any_step_ends_as_a_whole_one_does() {
        let wanted = Wanted { mode: Mode::Job, settings: [("idlefirst.io/cpu".into(), "1".into())].into() };
        let rolling = json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}});
        for (kind, spec) in WorkloadKind::ALL.into_iter().zip([json!({}), rolling, json!({})]) {
            for cut_after in 0..4 {
                let mut own = workload(kind, spec.clone());
                for most in [cut_after, usize::MAX] {
                    own.steps_before(&wanted).unwrap().into_iter().take(most).for_each(|step| apply(&mut own, step));
                }
                own.step_after().into_iter().for_each(|step| apply(&mut own, step));
                let template = json!({"template": {"metadata": wanted.metadata()}});
                assert_eq!(own.object, workload(kind, patched(spec.clone(), template)).object);
                assert_eq!(wanted.is_in(&own.replica_sets[0]["spec"]["template"]), kind != WorkloadKind::StatefulSet);
            }
        }
    }

    #[test]
    fn a_change_that_is_staged_after_the_first_step_stops_it_unless_that_would_have_rolled_out_anyway() {
        let partitioned = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 2}});
        for (strategy, stops) in
            [(json!({"type": "OnDelete"}), true), (partitioned, true), (json!({"type": "RollingUpdate"}), false)]
        {
            let mut own = workload(WorkloadKind::StatefulSet, json!({"updateStrategy": strategy}));
            let steps = own.steps_before(&Wanted { mode: Mode::Job, settings: Strings::new() }).unwrap();
            steps.into_iter().for_each(|step| apply(&mut own, step));
            assert!(own.check_nothing_staged_since().is_ok());
            own.object["spec"]["template"]["spec"] = json!({"containers": [{"image": "next"}]});
            assert_eq!(own.check_nothing_staged_since().is_err(), stops, "{strategy}");
            assert_eq!(own.step_after().unwrap().2["spec"], json!({"updateStrategy": strategy}));
        }
    }

    #[test]
    fn a_workload_that_is_paused_or_rolling_out_or_has_a_staged_change_is_refused() {
        let mut staged = workload(WorkloadKind::StatefulSet, json!({"updateStrategy": {"type": "OnDelete"}}));
        staged.object["status"] = json!({"replicas": 2, "updatedReplicas": 1});
        let mut rolling = workload(WorkloadKind::Deployment, json!({}));
        rolling.replica_sets.push(json!({"metadata": {"name": "w-old"}, "spec": {"replicas": 1}}));
        let mut canary = workload(WorkloadKind::Rollout, json!({}));
        canary.object["status"] = json!({"currentPodHash": "new"});
        for (own, why) in [
            (canary, "under way"),
            (workload(WorkloadKind::Rollout, json!({"strategy": {"canary": {"antiAffinity": {}}}})), "antiAffinity"),
            (staged, "roll that out"),
            (rolling, "under way"),
            (workload(WorkloadKind::Deployment, json!({"paused": true})), "paused"),
        ] {
            let refusal = own.steps_before(&Wanted { mode: Mode::Job, settings: Strings::new() }).unwrap_err();
            assert!(refusal.to_string().contains(why), "{refusal}");
        }
    }
}
