//! One pod's burst: `core::burst` decides, and this reports.

use super::managed::Managed;
use super::{Context, Effect, notices};
use idlefirst_core::burst::{Failure, Inputs, Planner, Rules, Step, Workload};
use idlefirst_core::objects::burst_record::BurstRecord;
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::{PendingResize, Pod};
use idlefirst_core::objects::quantity::Quantity;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Setting;
use idlefirst_core::protocol::wire::BurstStatus;
use idlefirst_core::work::demand::Sample;

/// Kept for a pod that sets `burst-cpu`, or still carries a burst's record.
pub struct Burst {
    planner: Planner,
    /// As last reported.
    refused: Option<String>,
    deferred: bool,
}

/// What came of a `Step`.
pub enum Done {
    /// The name of the HPA that a burst would mislead.
    Read(Option<String>),
    Written(Box<Pod>),
}

pub fn inputs<'a>(pod: &'a Pod, managed: Option<&'a Managed>, context: &Context) -> Inputs<'a> {
    let config = context.config;
    Inputs {
        pod,
        policy: managed.map(|managed| &managed.policy),
        allocatable: context.node.and_then(|node| node.status.allocatable.cpu).map(Quantity::millicores),
        rules: Rules { enabled: config.bursts, dry_run: config.dry_run, shrink_after: config.burst_shrink_after },
        beside_load: context.bursting.iter().any(|(namespace, workload)| {
            *namespace == pod.metadata.namespace && Workload::of(pod).as_ref() == Some(workload)
        }),
    }
}

impl Burst {
    /// After each change to the pod, so that other pods cost nothing each second.
    pub fn follow(burst: &mut Option<Box<Self>>, inputs: &Inputs, now: Moment) {
        let is_set = inputs.policy.is_some_and(|policy| policy.burst_cpu.is_some());
        if !is_set && inputs.pod.annotation(keys::BURST).is_none() {
            *burst = None;
        } else if burst.is_none() {
            *burst = Some(Box::new(Self { planner: Planner::new(inputs, now), refused: None, deferred: false }));
        }
    }

    pub fn status(&self, pod: &Pod) -> BurstStatus {
        let (loaded, refused) = (self.planner.is_loaded(), self.refused.clone());
        BurstStatus { loaded, raised: BurstRecord::in_force(pod), deferred: self.deferred, refused }
    }

    /// Once a second.
    pub fn observe(&mut self, inputs: &Inputs, sample: Option<Sample>, context: &mut Context) {
        let pod = inputs.pod;
        self.planner.observe(inputs, sample, context.now);
        let refused =
            self.planner.refusal(inputs).map(|why| format!("{} is not followed: {why}.", Setting::BurstCpu.key()));
        let deferred =
            if pod.status.pending_resize == Some(PendingResize::Deferred) { BurstRecord::in_force(pod) } else { None };
        let newly_refused = if refused != self.refused && !pod.is_deleted() { refused.clone() } else { None };
        context.record(pod, newly_refused.map(notices::burst_refused));
        if !self.deferred {
            context.record(pod, deferred.as_ref().map(notices::burst_deferred));
        }
        self.refused = refused;
        self.deferred = deferred.is_some();
        if self.next(inputs, context.now).is_some() {
            context.effects.push(Effect::Resize);
        }
    }

    pub fn next(&self, inputs: &Inputs, now: Moment) -> Option<Step> {
        self.planner.next(inputs, now)
    }

    /// Gives the pod, if the step wrote it.
    pub fn note_step(
        &mut self,
        inputs: &Inputs,
        step: &Step,
        result: Result<Done, Failure>,
        context: &mut Context,
    ) -> Option<Pod> {
        match (result, step) {
            (Ok(Done::Written(pod)), Step::Write(change)) => {
                self.planner.note_written(change);
                context.record(&pod, notices::burst_change(change));
                return Some(*pod);
            }
            (Ok(Done::Written(_)), Step::ReadScalers(_)) => {}
            (Ok(Done::Read(misled_hpa)), _) => self.planner.note_scalers(misled_hpa, context.now),
            (Err(failure), _) => self.planner.note_failed(inputs, step, failure, context.now),
        }
        None
    }
}
