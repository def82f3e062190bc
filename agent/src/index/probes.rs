//! Asks for a pod's sources to be read, each by whoever can read it.

use super::containers::Containers;
use super::{Context, Effect, Probing, ReadBy};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::policy::{Mode, Place, Policy, Source};
use idlefirst_core::protocol::reader::{Order, Phase};
use idlefirst_sources::probe::{self, Target};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

pub const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// The sources of a policy that are read again and again from the node.
pub fn probed(policy: &Policy) -> Vec<Source> {
    let is_probed = |source: &Source| match policy.place(*source) {
        Place::Agent => idlefirst_sources::probe(*source, policy).is_some(),
        Place::Reader => true,
        Place::Pod => false,
    };
    policy.sources().filter(is_probed).collect()
}

/// They are read until the sender is dropped: see `Probing::wanted`. None while no container runs, or its cgroup is being looked for.
pub fn start(
    sources: &[Source],
    policy: &Policy,
    pod: &Pod,
    containers: &Containers,
    context: &mut Context,
) -> Option<watch::Sender<Phase>> {
    if !containers.any_runs(&policy.containers) {
        return None;
    }
    let target = Arc::new(Target {
        proc_root: context.config.proc_root.clone(),
        containers: probe::Containers::Measured(containers.cgroups(&policy.containers)?),
        addresses: pod.addresses().take(1).collect(),
        node_addresses: context.node_addresses(),
        meshed: policy.meshed,
        is_drain: false,
        timeout: READ_TIMEOUT,
    });
    let order = |source| Order {
        source,
        settings: policy.settings(),
        log_folder: format!("{}_{}_{}", pod.metadata.namespace, pod.metadata.name, pod.metadata.uid),
        containers: containers.ids(&policy.containers),
        addresses: target.addresses.clone(),
        node_addresses: target.node_addresses.clone(),
        host_network: pod.spec.host_network,
        meshed: policy.meshed,
        is_service: policy.mode == Mode::Service,
    };
    let wanted = watch::Sender::new(Phase::Running);
    // The pod's state does not wait for this one.
    let is_unknown_worker = policy.may_hide_jobs() && pod.hook().is_some() && context.config.reader_socket.is_some();
    for source in sources.iter().copied().chain(is_unknown_worker.then_some(Source::Unfinished)) {
        let by = match policy.place(source) {
            Place::Reader => ReadBy::Reader(order(source).into()),
            Place::Agent | Place::Pod => ReadBy::Agent(idlefirst_sources::probe(source, policy)?, target.clone()),
        };
        context.effects.push(Effect::Probe(Probing {
            uid: pod.metadata.uid.clone(),
            source,
            by,
            wanted: wanted.subscribe(),
        }));
    }
    Some(wanted)
}
