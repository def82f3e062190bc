//! The CPU request that a new pod of a bursting workload is admitted at.

use super::{Part, Workload, target};
use crate::objects::burst_record::BurstRecord;
use crate::objects::pod::{Container, Pod};
use crate::objects::quantity::{Millicores, Quantity};
use crate::policy::Policy;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission<'a> {
    Unchanged,
    Raised(BurstRecord),
    /// It keeps its own request, since this quota has no room for the raised one.
    OverQuota {
        quota: &'a str,
        wanted: Millicores,
    },
}

/// A new pod is raised if a sibling's agent has raised that sibling. So whatever stops the agents, such as an HPA on
/// utilization, stops this too. `parts` and `quotas` are the namespace's: each quota's name, and what it has left.
pub fn admit<'a, 'p>(
    pod: &Pod,
    parts: impl IntoIterator<Item = &'p Part>,
    quotas: impl IntoIterator<Item = (&'a str, Millicores)>,
) -> Admission<'a> {
    let is_bursting = Workload::of_new(pod).is_some_and(|workload| workload.is_bursting(parts));
    let raise = Policy::of(pod).filter(|_| is_bursting).and_then(|policy| target(pod, &policy)?.ok());
    let Some(raise) = raise else { return Admission::Unchanged };
    match quotas.into_iter().find(|(_, left)| !quota_has_room(pod, &raise, *left)) {
        Some((quota, _)) => Admission::OverQuota { quota, wanted: raise.to },
        None => Admission::Raised(raise),
    }
}

/// The CPU requests that a ResourceQuota has left, given its status's `hard` and `used` by name. None if it limits none.
pub fn quota_left<'a>(
    hard: impl Fn(&str) -> Option<&'a str>,
    used: impl Fn(&str) -> Option<&'a str>,
) -> Option<Millicores> {
    let left = |name| {
        let used = used(name).and_then(Quantity::parse).unwrap_or_default().millicores();
        Some(Millicores(Quantity::parse(hard(name)?)?.millicores().0.saturating_sub(used.0)))
    };
    ["cpu", "requests.cpu"].into_iter().filter_map(left).min()
}

/// Whether a new pod fits in what is `left` of a quota's CPU requests, once raised. If not, raising it would turn a
/// replica that could run into none at all.
pub(super) fn quota_has_room(pod: &Pod, raise: &BurstRecord, left: Millicores) -> bool {
    let request = |container: &Container| match container.name == raise.container {
        true => u64::from(raise.to.0),
        false => container.resources.requests.cpu.map(Quantity::millicores).map_or(0, |cpu| cpu.0.into()),
    };
    let (sidecars, starters): (Vec<_>, Vec<_>) = pod.spec.init_containers.iter().partition(|c| c.is_native_sidecar());
    let app = pod.spec.containers.iter().map(request).sum::<u64>();
    let peak = starters.into_iter().map(request).fold(app, u64::max);
    peak + sidecars.into_iter().map(request).sum::<u64>() <= left.0.into()
}
