//! Whose each published key is. What others set is theirs, unless they only copied it from an agent.

use crate::objects::keys;
use crate::objects::pod::{Pod, Strings};
use crate::policy::Policy;
use crate::status::detail::Detail;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership<'a> {
    Absent,
    /// The agent's alone.
    Ours,
    /// Also when shared with the agent. A key that a webhook set has no manager.
    Theirs(Option<&'a str>),
}

pub fn ownership<'a>(pod: &'a Pod, key: &str) -> Ownership<'a> {
    let owners = &pod.metadata.owners;
    let other = owners.others.iter().find(|(owned, _)| *owned == key).map(|(_, manager)| manager.as_str());
    match pod.annotation(key) {
        None => Ownership::Absent,
        Some(_) if other.is_none() && owners.ours.contains(&key) => Ownership::Ours,
        Some(_) => Ownership::Theirs(other),
    }
}

/// Whether a key that is not the agent's came along with an agent's detail, as in a restore or a clone. The detail says
/// which keys were set by others even then.
pub fn is_copy(pod: &Pod, key: &str) -> bool {
    let is_theirs = |key| matches!(ownership(pod, key), Ownership::Theirs(_));
    let Some(detail) = (is_theirs(key) && is_theirs(keys::DETAIL)).then(|| Detail::of(pod)).flatten() else {
        return false;
    };
    let protects = |(own, on): &(&str, &str)| *own == key && pod.annotation(key) == Some(on) && detail.is_protected();
    let ranks = || Policy::of(pod).is_some_and(|policy| policy.rank);
    !detail.left.iter().any(|left| left == key)
        && (matches!(key, keys::STATE | keys::DETAIL)
            || (key == keys::DELETION_COST && ranks())
            || keys::PROTECTION.iter().any(protects))
}

/// One server-side apply, in which a key that is left out is released.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Write {
    pub annotations: Strings,
    /// If there are any, the write only removes these, by a patch: an apply would share them with their manager.
    pub copies: Vec<&'static str>,
    /// Set when the write claims a key, which someone else may have set since the pod was read.
    pub if_version: Option<String>,
}

/// The write that brings the agent's keys to `wanted`, or none if they are there already.
pub fn plan_write(pod: &Pod, wanted: &Strings) -> Option<Write> {
    let copies: Vec<_> = keys::PUBLISHED.into_iter().filter(|key| !wanted.is_empty() && is_copy(pod, key)).collect();
    if !copies.is_empty() {
        return Some(Write { copies, if_version: Some(pod.metadata.resource_version.clone()), ..Write::default() });
    }
    let mut write = Write::default();
    let mut changes = false;
    for key in keys::PUBLISHED {
        let value = wanted.get(key);
        match ownership(pod, key) {
            Ownership::Theirs(_) => continue,
            Ownership::Absent if value.is_some() => write.if_version = Some(pod.metadata.resource_version.clone()),
            Ownership::Absent | Ownership::Ours => {}
        }
        changes |= pod.metadata.annotations.get(key) != value;
        write.annotations.extend(value.map(|value| (key.to_owned(), value.clone())));
    }
    changes.then_some(write)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::keys::{DELETION_COST, DO_NOT_DISRUPT, FIELD_MANAGER, STATE};
    use crate::testing::strings;
    use serde_json::json;
    use std::collections::BTreeMap;

    /// Each key with its value and managers.
    fn pod(keys: &[(&str, &str, &[&str])]) -> Pod {
        let annotations: BTreeMap<_, _> = keys.iter().map(|(key, value, _)| (*key, *value)).collect();
        let entry = |key: &str, manager: &str| {
            json!({"manager": manager, "operation": "Apply",
                   "fieldsV1": {"f:metadata": {"f:annotations": {".": {}, format!("f:{key}"): {}}}, "f:spec": {}}})
        };
        let fields: Vec<_> = keys.iter().flat_map(|(key, _, by)| by.iter().map(|name| entry(key, name))).collect();
        let metadata = json!({"resourceVersion": "7", "annotations": annotations, "managedFields": fields});
        serde_json::from_value(json!({ "metadata": metadata })).unwrap()
    }

    #[test]
    fn an_absent_key_is_claimed_only_at_the_version_that_showed_it_absent() {
        let wanted = strings(&[(STATE, "busy")]);
        assert_eq!(
            plan_write(&pod(&[]), &wanted),
            Some(Write { annotations: wanted, if_version: Some("7".into()), copies: vec![] })
        );
    }

    #[test]
    fn our_own_key_is_changed_or_dropped_with_no_precondition() {
        let pod = pod(&[(STATE, "busy", &[FIELD_MANAGER]), (DO_NOT_DISRUPT, "true", &[FIELD_MANAGER])]);
        let wanted = strings(&[(STATE, "idle")]);
        assert_eq!(plan_write(&pod, &wanted), Some(Write { annotations: wanted, ..Write::default() }));
        assert_eq!(plan_write(&pod, &strings(&[(STATE, "busy"), (DO_NOT_DISRUPT, "true")])), None);
    }

    #[test]
    fn a_key_that_is_anothers_shared_or_unowned_is_left_and_the_rest_is_published() {
        for managers in [&["kubectl"][..], &["kubectl", FIELD_MANAGER], &[]] {
            let wanted = strings(&[(STATE, "busy"), (DELETION_COST, "5")]);
            let write = plan_write(&pod(&[(DELETION_COST, "9", managers)]), &wanted).unwrap();
            assert_eq!(write.annotations, strings(&[(STATE, "busy")]), "{managers:?}");

            let settled = pod(&[(DELETION_COST, "9", managers), (STATE, "busy", &[FIELD_MANAGER])]);
            assert_eq!(plan_write(&settled, &wanted), None, "{managers:?}");
        }
    }
}
