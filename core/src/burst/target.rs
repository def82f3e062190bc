//! What a burst would do to a pod, or why the pod can have none.

use crate::objects::burst_record::{BurstRecord, usual_requests};
use crate::objects::pod::{Container, Pod};
use crate::objects::quantity::{Millicores, Quantity};
use crate::policy::Policy;

/// Why a pod cannot burst. Each message continues a sentence that starts with the setting's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("bursts are switched off. Set the chart's bursts.enabled to true")]
    SwitchedOff,
    #[error("the pod is BestEffort, and a resize cannot change that. Give it a CPU request")]
    BestEffort,
    #[error("the pod is Guaranteed, and a resize cannot change that. Set its CPU request below its limit")]
    Guaranteed,
    #[error("it would make the pod Guaranteed, which a resize cannot do. Set it below the CPU limit")]
    WouldBeGuaranteed,
    #[error("container {0} has no CPU request to go back to. Give it one")]
    NoRequest(String),
    #[error("it is not above the CPU request of {0}. Raise it, or remove it")]
    NotAboveRequest(Millicores),
    #[error("it is above the CPU limit of {0}. Lower it, or raise the limit")]
    AboveLimit(Millicores),
    #[error("it is above the {0} that this node has for pods. Lower it")]
    AboveNode(Millicores),
    #[error("the kubelet found the pod too large for this node at that request (Infeasible). Lower it")]
    Infeasible,
    #[error("a resize would restart container {0}. Set its resizePolicy for cpu to NotRequired")]
    Restarts(String),
    #[error("HPA {0} targets CPU utilization, which a raised request would lower. Give it an AverageValue target")]
    UtilizationHpa(String),
    #[error("the HPAs, which a burst could mislead, cannot be read: {0}")]
    ScalersUnreadable(String),
    #[error("this cluster cannot resize a pod in place. That takes Kubernetes 1.33")]
    ClusterTooOld,
    #[error("the API server refused: {0}")]
    ByApiServer(String),
}

/// Gives the raise that `burst-cpu` asks for, or why it is refused. Gives None if the pod has no such setting. The
/// request that is raised is the first measured container's.
pub fn target(pod: &Pod, policy: &Policy) -> Option<Result<BurstRecord, Refusal>> {
    let to = policy.burst_cpu?;
    let container = pod.spec.containers.iter().find(|own| Some(&own.name) == policy.containers.first())?;
    Some(raise(pod, container, to))
}

fn raise(pod: &Pod, container: &Container, to: Millicores) -> Result<BurstRecord, Refusal> {
    let all = || pod.spec.containers.iter().chain(&pod.spec.init_containers);
    let cpu = |amount: Option<Quantity>| amount.map(Quantity::millicores).filter(|amount| amount.0 > 0);
    let is_guaranteed_at = |request: Option<Millicores>| {
        all().all(|own| {
            let (requests, limits) = (&own.resources.requests, &own.resources.limits);
            let request = if own.name == container.name { request } else { cpu(requests.cpu) };
            request.is_some()
                && request == cpu(limits.cpu)
                && limits.memory.is_some()
                && requests.memory == limits.memory
        })
    };
    let amounts = all().flat_map(|own| [&own.resources.requests, &own.resources.limits]);
    if amounts.flat_map(|amounts| [amounts.cpu, amounts.memory]).flatten().all(|amount| amount.0 == 0.0) {
        return Err(Refusal::BestEffort);
    }
    let name = container.name.clone();
    let Some(from) = cpu(usual_requests(pod, container).cpu) else { return Err(Refusal::NoRequest(name)) };
    match cpu(container.resources.limits.cpu) {
        _ if is_guaranteed_at(Some(from)) => Err(Refusal::Guaranteed),
        _ if to <= from => Err(Refusal::NotAboveRequest(from)),
        Some(limit) if to > limit => Err(Refusal::AboveLimit(limit)),
        _ if is_guaranteed_at(Some(to)) => Err(Refusal::WouldBeGuaranteed),
        _ if container.restarts_on_resize.cpu => Err(Refusal::Restarts(name)),
        _ => Ok(BurstRecord::new(name, from, to)),
    }
}
