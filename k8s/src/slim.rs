//! Lets kube list and watch our own small types, which keep only a few fields, in place of whole Pods and Nodes.

use idlefirst_core::objects::event::RecordedEvent;
use idlefirst_core::objects::namespace::Namespace;
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::pod::{Metadata, Pod};
use k8s_openapi::api::core::v1;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};
use std::borrow::Cow;

/// A type that reads part of a Kubernetes object.
pub trait Part {
    type Whole: Resource<DynamicType = ()>;
    fn metadata(&self) -> &Metadata;
}

impl Part for Pod {
    type Whole = v1::Pod;
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Part for Node {
    type Whole = v1::Node;
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Part for RecordedEvent {
    type Whole = v1::Event;
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Part for Namespace {
    type Whole = v1::Namespace;
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

/// Wraps one of our types as a kube `Resource`, for `Api<Slim<Pod>>` and `watcher`. A cache should keep only `object`,
/// since `meta` is a copy that exists for kube's sake.
#[derive(Clone, Debug)]
pub struct Slim<T> {
    meta: ObjectMeta,
    pub object: T,
}

impl<T: Part> Slim<T> {
    pub fn uid(&self) -> String {
        self.object.metadata().uid.clone()
    }
}

impl<'de, T: Part + Deserialize<'de>> Deserialize<'de> for Slim<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = T::deserialize(deserializer)?;
        let Metadata { name, namespace, resource_version, .. } = object.metadata();
        let meta = ObjectMeta {
            name: Some(name.clone()),
            namespace: Some(namespace.clone()).filter(|namespace| !namespace.is_empty()),
            resource_version: Some(resource_version.clone()),
            ..ObjectMeta::default()
        };
        Ok(Self { meta, object })
    }
}

impl<T: Part> Resource for Slim<T> {
    type DynamicType = ();
    type Scope = <T::Whole as Resource>::Scope;

    fn kind((): &()) -> Cow<'_, str> {
        T::Whole::kind(&())
    }
    fn group((): &()) -> Cow<'_, str> {
        T::Whole::group(&())
    }
    fn version((): &()) -> Cow<'_, str> {
        T::Whole::version(&())
    }
    fn plural((): &()) -> Cow<'_, str> {
        T::Whole::plural(&())
    }
    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
