//! Workloads, as people name them to kubectl.

use std::fmt;

use super::object_name;

/// Each kind, and kubectl's short name for it.
const KINDS: [(&str, &str); 6] = [
    ("Deployment", "deploy"),
    ("StatefulSet", "sts"),
    ("Rollout", "ro"),
    ("DaemonSet", "ds"),
    ("ReplicaSet", "rs"),
    ("Job", "job"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkloadName {
    pub kind: &'static str,
    pub name: String,
}

impl WorkloadName {
    /// It takes `deploy/w`, `Deployments/w` and `deployment.apps/w` alike.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (typed, name) = text.trim().split_once('/').unwrap_or_default();
        let kind = Self::kind_named(typed).ok_or("write it as KIND/NAME, such as deployment/worker")?;
        Ok(Self { kind, name: object_name(name)? })
    }

    pub fn kind_named(typed: &str) -> Option<&'static str> {
        let typed = typed.split('.').next().unwrap_or_default().to_lowercase();
        let singular = typed.strip_suffix('s').unwrap_or(&typed);
        // `jobs` is a common name for a namespace, as in `jobs/worker-7xk2p`.
        let is_it =
            |(kind, short): &(&str, &str)| typed == *short || (kind.eq_ignore_ascii_case(singular) && typed != "jobs");
        KINDS.into_iter().find(is_it).map(|(kind, _)| kind)
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.to_lowercase(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_is_named_as_kubectl_takes_it() {
        let read = |text| WorkloadName::parse(text).map(|name| name.to_string()).ok();
        for text in ["deploy/w", " Deployments/w", "deployment.apps/w"] {
            assert_eq!(read(text).as_deref(), Some("deployment/w"));
        }
        assert_eq!(read("rollouts.argoproj.io/w").as_deref(), Some("rollout/w"));
        assert_eq!([read("w"), read("jobs/w"), read("sts/../x")], [None, None, None]);
    }
}
