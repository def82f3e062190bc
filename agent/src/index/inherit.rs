//! Gives a pod that the webhook missed what its namespace would have given it, short of the hook.

use super::{Context, Effect, PodRef};
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Inherited;
use std::time::Duration;

const RETRY_AFTER: Duration = Duration::from_secs(5);

/// What the agent's copy of the pod has, and the API server's lacks. A dry run leaves it so.
#[derive(Default)]
pub struct Inheritance {
    unwritten: Inherited,
    write_at: Moment,
}

impl Inheritance {
    /// Takes the pod as the API server has it.
    pub fn apply(&mut self, pod: &mut Pod, context: &Context) {
        let is_static = pod.controller().is_some_and(|owner| owner.kind == "Node");
        // A pod with the hook has been through injection, so its label was taken off on purpose.
        let was_missed = !pod.metadata.labels.contains_key(keys::MODE) && pod.hook().is_none() && !is_static;
        let defaults = if was_missed { context.namespaces.get(&pod.metadata.namespace) } else { None };
        self.unwritten = defaults.map(|defaults| Inherited::apply(pod, defaults, false)).unwrap_or_default();
        self.write_at = Moment::default();
    }

    pub fn undo(&self, pod: &mut Pod) {
        self.unwritten.undo(pod);
    }

    /// The controller and the plugin find pods by the label.
    pub fn write(&mut self, pod: &Pod, context: &mut Context) {
        let is_live = !pod.is_deleted() && !pod.is_finished();
        if self.unwritten.mode.is_some() && is_live && !context.config.dry_run && context.now >= self.write_at {
            self.write_at = context.now + RETRY_AFTER;
            let version = pod.metadata.resource_version.clone();
            context.effects.push(Effect::Label(PodRef::of(pod), version, self.unwritten.clone()));
        }
    }
}
