//! Decides the CPU request at which a new pod of a bursting workload is admitted.

use super::{Part, Workload, target};
use crate::objects::burst_record::BurstRecord;
use crate::objects::pod::{Container, Pod};
use crate::objects::quantity::{Millicores, Quantity};
use crate::policy::Policy;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission<'a> {
    Unchanged,
    Raised(BurstRecord),
    /// The pod keeps its own request, because this quota has no room for the raised one.
    OverQuota {
        quota: &'a str,
        wanted: Millicores,
    },
}

/// Raises a new pod's request only if an agent has raised that of another pod of its workload. So whatever keeps the
/// agents from raising, such as an HPA on CPU utilization, keeps the webhook from it too.
///
/// `parts` are the raised pods of the namespace. `quotas` are its ResourceQuotas, each with its name and the CPU that
/// it has left.
pub fn admit<'a, 'p>(
    pod: &Pod,
    parts: impl IntoIterator<Item = &'p Part>,
    quotas: impl IntoIterator<Item = (&'a str, Millicores)>,
) -> Admission<'a> {
    let is_bursting = Workload::of_new(pod).is_some_and(|workload| workload.is_bursting(parts));
    if !is_bursting {
        return Admission::Unchanged;
    }
    let raise = Policy::of(pod).and_then(|policy| target(pod, &policy)?.ok());
    let Some(raise) = raise else { return Admission::Unchanged };
    match quotas.into_iter().find(|(_, left)| !quota_has_room(pod, &raise, *left)) {
        Some((quota, _)) => Admission::OverQuota { quota, wanted: raise.to },
        None => Admission::Raised(raise),
    }
}

/// Gives how much CPU may still be requested under a ResourceQuota. `hard` and `used` look up a resource in the quota's
/// status. Gives None if the quota does not limit CPU requests.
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

/// Whether a new pod, once raised, still fits in the CPU that a quota has `left`. If it does not, the API server would
/// refuse it, and a replica that could have run at its own request would not run at all.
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
