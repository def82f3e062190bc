//! What could stall a scale-down, and how long one takes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;

use crate::wait::PATIENCE;
use crate::{PodExt, Test, eventually, millis};

impl Test {
    #[track_caller]
    fn replica_set_of(&self, deployment: &str) -> ReplicaSet {
        eventually("the Deployment has a ReplicaSet", || self.list(&format!("app={deployment}")).pop())
    }

    /// Scales a Deployment, and gives the time until its ReplicaSet has the new count.
    #[track_caller]
    pub fn time_scale(&self, deployment: &str, replicas: i32) -> Duration {
        let began = Instant::now();
        self.patch::<Deployment>(deployment, json!({"spec": {"replicas": replicas}}));
        self.wait_replica_set(deployment, replicas);
        began.elapsed()
    }

    #[track_caller]
    pub fn wait_replica_set(&self, deployment: &str, replicas: i32) {
        eventually(&format!("the ReplicaSet of {deployment} has {replicas} replicas"), || {
            self.replica_set_of(deployment).spec.and_then(|spec| spec.replicas) == Some(replicas)
        });
    }

    /// Changes the status of a Deployment's ReplicaSet five times a second. Its controller puts that right as often.
    pub fn while_status_changes<T>(&self, deployment: &str, meanwhile: impl FnOnce() -> T) -> T {
        let (name, is_over) = (self.replica_set_of(deployment).name_any(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (wrong, began) = (Patch::Merge(json!({"status": {"fullyLabeledReplicas": 0}})), Instant::now());
                while !is_over.load(Relaxed) && began.elapsed() < PATIENCE * 2 {
                    self.block_on(self.api::<ReplicaSet>().patch_status(&name, &Default::default(), &wrong)).unwrap();
                    std::thread::sleep(millis(200));
                }
            });
            let result = meanwhile();
            is_over.store(true, Relaxed);
            result
        })
    }

    /// It needs a cluster of the test's own, with one replica of the controller.
    pub fn while_controller_is_frozen<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        self.require_private();
        let mut result = None;
        self.process(self.controllers()[0].node(), "/idlefirst-controller .*serve")
            .frozen(|| result = Some(meanwhile()));
        self.controllers();
        result.expect("it has run")
    }

    /// A Deployment of pods that no node takes, which cost the machine next to nothing.
    pub fn unscheduled_deployment(&self, name: &str, is_labelled: bool, replicas: i32) {
        let worker = self.worker(name).on_node("none");
        let template = if is_labelled { worker } else { worker.stock() }.template();
        self.apply_object(json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
            "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
        }));
        self.wait_replica_set(name, replicas);
    }

    /// Scales these Deployments down to `replicas`, and gives the time that `other` then takes to scale up to `more`.
    pub fn time_scale_up_behind(&self, crowd: &[String], replicas: i32, other: &str, more: i32) -> Duration {
        crowd.iter().for_each(|name| self.patch::<Deployment>(name, json!({"spec": {"replicas": replicas}})));
        let took = self.time_scale(other, more);
        crowd.iter().for_each(|name| self.wait_replica_set(name, replicas));
        took
    }
}
