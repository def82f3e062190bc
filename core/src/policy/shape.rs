//! What a policy needs to know of a pod's spec.

use crate::objects::burst_record::usual_requests;
use crate::objects::injection::HookSpec;
use crate::objects::pod::{Container, Pod};
use crate::objects::quantity::Millicores;

/// Containers that serve the app and do no work of their own, by their usual name or the last part of their image's.
const HELPERS: &[&str] = &[
    "aws-for-fluent-bit",
    "aws-otel-collector",
    "cloud-sql-proxy",
    "cloudsql-proxy",
    "consul-dataplane",
    "daprd",
    "datadog-agent",
    "envoy",
    "filebeat",
    "fluent-bit",
    "fluentbit",
    "fluentd",
    "istio-proxy",
    "jaeger-agent",
    "kube-rbac-proxy",
    "kuma-sidecar",
    "linkerd-debug",
    "linkerd-proxy",
    "oauth2-proxy",
    "opentelemetry-collector",
    "opentelemetry-collector-contrib",
    "otc-container",
    "otel-collector",
    "promtail",
    "vault-agent",
    "vector",
];

const MESH_PROXIES: [&str; 4] = ["consul-dataplane", "istio-proxy", "kuma-sidecar", "linkerd-proxy"];

pub fn is_helper_program(name: &str) -> bool {
    HELPERS.contains(&name)
}

fn is_helper(container: &Container) -> bool {
    let image = container.image.rsplit('/').next().and_then(|last| last.split([':', '@']).next());
    HELPERS.contains(&container.name.as_str()) || image.is_some_and(|image| HELPERS.contains(&image))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    containers: Vec<Member>,
    pub host_network: bool,
    /// See `Pod::is_task`. A Job's template has no owner, so whoever reads one sets this.
    pub batch: bool,
    pub bound_to_node: bool,
    pub spreads: bool,
    /// It has the observer, or is about to be given it if it needs one.
    pub observed: bool,
    /// It has a hook that recognises programs as the agent does. The first release's did not.
    pub recognises_too: bool,
    /// A mesh's proxy stands between it and its node.
    pub meshed: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Member {
    name: String,
    helper: bool,
    cpu_basis: Option<Millicores>,
}

impl Shape {
    pub fn of(pod: &Pod) -> Self {
        let member = |container: &Container| Member {
            name: container.name.clone(),
            helper: is_helper(container),
            cpu_basis: container
                .resources
                .limits
                .cpu
                .or(usual_requests(pod, container).cpu)
                .map(|cpu| cpu.millicores()),
        };
        Self {
            containers: pod.spec.containers.iter().map(member).collect(),
            host_network: pod.spec.host_network,
            batch: pod.is_task(),
            bound_to_node: pod.is_bound_to_node(),
            spreads: pod.spreads(),
            observed: pod.hook().is_some_and(|hook| hook.observed),
            recognises_too: pod.hook().is_some_and(|hook| hook.observed || hook.recognises),
            meshed: pod.long_lived().any(|container| MESH_PROXIES.contains(&container.name.as_str())),
        }
    }

    /// From inside the pod, where the hook's command line is all that is known of the spec.
    pub fn of_hook(hook: &HookSpec) -> Self {
        let mut basis = hook.cpu_basis;
        let member = |name: &String| Member { name: name.clone(), helper: false, cpu_basis: basis.take() };
        Self {
            containers: hook.measured.iter().map(member).collect(),
            batch: hook.batch,
            host_network: hook.host_network,
            observed: hook.observed,
            recognises_too: true,
            ..Self::default()
        }
    }

    /// One that rules out no setting.
    pub(super) fn of_any_pod() -> Self {
        let app = Member { name: "app".into(), helper: false, cpu_basis: Some(Millicores(1000)) };
        Self { containers: vec![app], observed: true, ..Self::default() }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.containers.iter().map(|member| member.name.as_str())
    }

    /// Those that are not helpers, or all if that leaves none.
    pub(super) fn workers(&self) -> Vec<&str> {
        let all_help = self.containers.iter().all(|member| member.helper);
        self.containers.iter().filter(|member| all_help || !member.helper).map(|member| member.name.as_str()).collect()
    }

    pub(super) fn cpu_basis(&self, measured: &[String]) -> Option<Millicores> {
        let members = self.containers.iter().filter(|member| measured.contains(&member.name));
        let sum = members.filter_map(|member| member.cpu_basis).fold(0, |sum: u32, basis| sum.saturating_add(basis.0));
        (sum > 0).then_some(Millicores(sum))
    }
}
