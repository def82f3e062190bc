//! Karpenter itself, with its kwok provider.

use super::RealAutoscaler;
use crate::settings::setting;
use crate::{Test, Value, eventually, json};

pub fn has_real_karpenter() -> bool {
    setting("KARPENTER").is_some()
}

impl Test {
    /// `pool` is a merge patch of the spec of the NodePool `default`.
    pub fn real_karpenter(&self, pool: Value) -> RealAutoscaler<'_> {
        self.require_private();
        let (program, definitions) = setting("KARPENTER").zip(setting("KARPENTER_CRDS")).expect(
            "NOT RUN: set IDLEFIRST_TEST_KARPENTER to its kwok build, and IDLEFIRST_TEST_KARPENTER_CRDS to the folder of its CRDs",
        );
        self.kubectl(&["create", "-f", &definitions]);
        let class = json!({"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"});
        let requires = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
        let mut spec = json!({
            "template": {"spec": {"nodeClassRef": class, "requirements": [requires("kubernetes.io/os", "linux")]}},
            "disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s"},
        });
        json_patch::merge(&mut spec, &pool);
        for object in [
            json!({"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", "metadata": {"name": "default"}}),
            json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "default"}, "spec": spec}),
        ] {
            eventually("its kinds are served", || self.try_apply(object.clone()));
        }

        let offer = [requires("karpenter.sh/capacity-type", "on-demand"), requires("topology.kubernetes.io/zone", "a")];
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let types = json!([{
            "name": "two-cores", "architecture": architecture, "operatingSystems": ["linux"],
            "resources": {"cpu": "2", "memory": "8Gi", "pods": "110", "ephemeral-storage": "20Gi"},
            "offerings": [{"Price": 1.0, "Available": true, "Requirements": offer}],
        }]);
        let types_file = self.cluster_dir().join("instance-types.json");
        std::fs::write(&types_file, types.to_string()).unwrap();
        let mut karpenter = self.command(program);
        karpenter.args(["--disable-leader-election=true", "--instance-types-file-path"]).arg(types_file);
        RealAutoscaler::start(self, &mut karpenter)
    }
}
