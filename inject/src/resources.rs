//! Chooses the requests and limits of an added container. They are the least that keeps the pod's QoS class, and that
//! satisfies its quota and its LimitRanges.
//!
//! We cannot see everything that applies to the pod, but its own containers show what is needed. A quota can demand a
//! request or a limit of every container, an HPA needs every container's request, and the Guaranteed class needs both.
//! So our container gets exactly those requests and limits that all of the app's containers have.

use idlefirst_core::objects::quantity::Quantity;
use serde_json::{Map, Value, json};

use crate::{Error, json::items};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The installer runs alone, so it adds nothing to what the pod reserves as long as it asks for no more than the
    /// app.
    Installer,
    /// The sidecar runs beside the app, so what it asks for is added to the pod's total.
    Sidecar,
}

/// Our containers' amounts of one resource. They are multiples of `unit`, which is a millicore or a mebibyte.
struct Resource {
    name: &'static str,
    unit: f64,
    suffix: &'static str,
    request: u64,
    /// With a lower limit than this, the runtime is slow to start the container, or the container is killed.
    least_limit: u64,
    installer_limit: u64,
    sidecar_limit: u64,
}

const CPU: Resource = Resource {
    name: "cpu",
    unit: 0.001,
    suffix: "m",
    request: 1,
    least_limit: 1,
    installer_limit: 100,
    sidecar_limit: 50,
};
const MEMORY: Resource = Resource {
    name: "memory",
    unit: 1_048_576.0,
    suffix: "Mi",
    request: 4,
    least_limit: 16,
    installer_limit: 64,
    sidecar_limit: 32,
};

/// Gives the `resources` of an added container. `limit_ranges` are the `spec.limits` items of the namespace's
/// LimitRanges.
pub(crate) fn for_container(role: Role, spec: &Value, limit_ranges: &[Value]) -> Result<Value, Error> {
    let mut resources = Map::new();
    // Pod-level resources decide the QoS class and the quota by themselves, and may leave no room for amounts of ours.
    // So our container then gets none, except of a resource that a LimitRange bounds for each container. Without that
    // exception the API server would refuse the pod.
    let pod_level = |side: &str| [CPU, MEMORY].iter().any(|resource| !spec["resources"][side][resource.name].is_null());
    let is_pod_level = pod_level("requests") || pod_level("limits");
    let is_bounded = |resource: &Resource| {
        let ranges = limit_ranges.iter().filter(|range| range["type"] == "Container");
        ranges
            .flat_map(|range| ["min", "max", "maxLimitRequestRatio"].map(|bound| &range[bound][resource.name]))
            .any(|bound| !bound.is_null())
    };
    let guaranteed = !is_pod_level
        && items(&spec["containers"]).iter().chain(items(&spec["initContainers"])).all(|container| {
            [CPU, MEMORY].iter().all(|r| r.limit(container).is_some() && r.limit(container) == r.request(container))
        });
    for resource in [CPU, MEMORY].into_iter().filter(|resource| !is_pod_level || is_bounded(resource)) {
        let (request, limit) = resource.choose(role, spec, guaranteed, limit_ranges)?;
        for (side, amount) in [("requests", request), ("limits", limit)] {
            if let Some(amount) = amount {
                resources.entry(side).or_insert(json!({}))[resource.name] = resource.format(amount).into();
            }
        }
    }
    Ok(resources.into())
}

/// Gives a container or volume of an earlier injection, to be used again. It takes the resources of `new` if its own
/// could get the pod refused or change the pod's QoS class. That can happen because the plugin sees no LimitRange, and
/// because another webhook may have given the app resources since.
pub(crate) fn refreshed(old: &Value, new: &Value, limit_ranges: &[Value]) -> Value {
    let mut part = old.clone();
    let Some(wanted) = new.get("resources") else { return part };
    let lacks = |side: &str, name: &str| !wanted[side][name].is_null() && old["resources"][side][name].is_null();
    let lacks_any = [CPU, MEMORY].iter().any(|r| lacks("requests", r.name) || lacks("limits", r.name));
    if lacks_any || limit_ranges.iter().any(|range| range["type"] == "Container") {
        part["resources"] = wanted.clone();
    }
    part
}

/// Raises a pod-level request to the sum of the containers' requests. Our sidecar adds to that sum, and the API server
/// refuses a pod that requests less than its containers do together.
pub(crate) fn cover_containers(spec: &mut Value) {
    for resource in [CPU, MEMORY] {
        let sidecars = items(&spec["initContainers"]).iter().filter(|init| init["restartPolicy"] == "Always");
        let together: f64 =
            items(&spec["containers"]).iter().chain(sidecars).filter_map(|own| resource.request(own)).sum();
        if resource.amount(&spec["resources"]["requests"]).is_some_and(|own| own < together) {
            spec["resources"]["requests"][resource.name] = resource.format(together.ceil()).into();
        }
    }
}

impl Resource {
    fn amount(&self, resources: &Value) -> Option<f64> {
        // The amount is rounded, or `0.1` and `100m` would differ by a floating-point error.
        quantity(&resources[self.name]).map(|amount| (amount / self.unit * 1e7).round() / 1e7)
    }

    fn limit(&self, container: &Value) -> Option<f64> {
        self.amount(&container["resources"]["limits"])
    }

    fn request(&self, container: &Value) -> Option<f64> {
        self.amount(&container["resources"]["requests"]).or_else(|| self.limit(container))
    }

    fn format(&self, amount: f64) -> String {
        if amount.fract() == 0.0 {
            return format!("{amount}{}", self.suffix);
        }
        // A fraction comes only from a LimitRange's bound such as `20M`, which is no whole number of Mi. It is written
        // in bytes, since a rounded amount could break that bound.
        (amount * self.unit).round().to_string()
    }

    /// Gives our container's request and limit, in that order.
    fn choose(
        &self,
        role: Role,
        spec: &Value,
        guaranteed: bool,
        ranges: &[Value],
    ) -> Result<(Option<f64>, Option<f64>), Error> {
        let apps = || items(&spec["containers"]).iter();
        let app_request: Option<f64> = apps().map(|container| self.request(container)).sum();
        let app_limit: Option<f64> = apps().map(|container| self.limit(container)).sum();
        let of_type = |kind: &'static str| ranges.iter().filter(move |range| range["type"] == kind);
        let min = of_type("Container").filter_map(|range| self.amount(&range["min"])).fold(0.0, f64::max);
        let max = of_type("Container").filter_map(|range| self.amount(&range["max"])).fold(f64::MAX, f64::min);
        let ratio = of_type("Container").filter_map(|range| quantity(&range["maxLimitRequestRatio"][self.name]));

        // If the app's limit is zero, so is ours. The QoS class takes zero for no limit, while a quota takes it for a
        // limit that is set, so any other value would upset one of them.
        let limit = app_limit.map(|app| match role {
            _ if app == 0.0 => 0.0,
            Role::Installer => app.clamp(self.least_limit as f64, self.installer_limit as f64).max(min).min(max),
            Role::Sidecar => (self.sidecar_limit as f64).max(min).min(max),
        });
        let request = app_request.map(|app| match limit {
            Some(limit) if guaranteed => limit,
            _ => {
                let by_ratio = ratio.map(|ratio| (limit.unwrap_or(0.0) / ratio).ceil()).fold(0.0, f64::max);
                let wanted = app.min(self.request as f64).max(min).max(by_ratio);
                limit.filter(|limit| *limit > 0.0).map_or(wanted, |limit| wanted.min(limit))
            }
        });

        let sidecars = || items(&spec["initContainers"]).iter().filter(|init| init["restartPolicy"] == "Always");
        let others: f64 = apps().chain(sidecars()).filter_map(|container| self.limit(container)).sum();
        let total = limit.unwrap_or(0.0) + if role == Role::Sidecar { others } else { 0.0 };
        if of_type("Pod").filter_map(|range| self.amount(&range["max"])).any(|max| total > max) {
            let message =
                format!("with the hook's, the pod's {} limits would pass the LimitRange's maximum", self.name);
            return Err(Error::new("spec.containers", message));
        }
        Ok((request, limit))
    }
}

pub(crate) fn quantity(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| Some(Quantity::parse(value.as_str()?)?.0))
}
