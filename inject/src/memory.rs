//! Raises the app's memory limits by what the hook uses, since the kubelet runs it inside them.

use idlefirst_core::objects::injection::{INSTALL_CONTAINER, SIDECAR_CONTAINER};
use serde_json::Value;

use crate::json::{items, items_mut, name};
use crate::record::{Record, place};
use crate::resources::quantity;

const MIB: u64 = 1 << 20;
/// The memory that a container gets for the hook. It has to cover the hook's file, which counts against the whole pod,
/// the runtime's work in starting the hook, and two copies of the hook that run at once.
const ROOM: u64 = 12 * MIB;
const LISTS: [&str; 2] = ["containers", "initContainers"];
const SIDES: [&str; 2] = ["limits", "requests"];

fn bytes(amounts: &Value) -> Option<u64> {
    quantity(&amounts["memory"]).map(|bytes| bytes.ceil() as u64).filter(|bytes| *bytes > 0)
}

fn is_ours(container: &Value) -> bool {
    [INSTALL_CONTAINER, SIDECAR_CONTAINER].contains(&name(container))
}

/// Raises the memory limits as far as the LimitRanges allow (see `Options::limit_ranges`). Gives a warning that names
/// the containers which got less than `ROOM`.
pub fn make_room(spec: &mut Value, record: &mut Record, limit_ranges: &[Value]) -> Option<String> {
    let most = |kind: &str| {
        let of_kind = limit_ranges.iter().filter(|range| range["type"] == kind);
        of_kind.filter_map(|range| bytes(&range["max"])).min().unwrap_or(u64::MAX)
    };
    let keeps_ratio = limit_ranges.iter().any(|range| !range["maxLimitRequestRatio"]["memory"].is_null());
    let all = || LISTS.into_iter().flat_map(|list| items(&spec[list]));
    let count = all().filter(|container| !is_ours(container)).count() as u64;
    let total = all().filter_map(|container| bytes(&container["resources"]["limits"])).fold(0, u64::saturating_add);
    let share =
        ROOM.min(most("Pod").saturating_sub(bytes(&spec["resources"]["limits"]).unwrap_or(total)) / count.max(1));
    let (mut short, mut requests_raised) = (Vec::new(), false);
    for list in LISTS {
        for container in items_mut(spec.get_mut(list)).iter_mut().filter(|container| !is_ours(container)) {
            let Some(limit) = bytes(&container["resources"]["limits"]) else { continue };
            let (owner, room) = (name(container).to_owned(), share.min(most("Container").saturating_sub(limit)));
            // A request that equals its limit is raised with it. Otherwise a Guaranteed pod would become Burstable.
            let both = keeps_ratio || bytes(&container["resources"]["requests"]) == Some(limit);
            requests_raised |= both || container["resources"]["requests"]["memory"].is_null();
            raise(container, &owner, &SIDES[..1 + usize::from(both)], room, record);
            short.extend((room < ROOM).then_some(owner));
        }
    }
    let both = requests_raised || bytes(&spec["resources"]["requests"]) == bytes(&spec["resources"]["limits"]);
    raise(spec, "", &SIDES[..1 + usize::from(both)], share * count, record);
    (!short.is_empty()).then(|| {
        format!(
            "a LimitRange's maximum leaves no room for the hook's {}Mi in the memory limit of {}",
            ROOM / MIB,
            short.join(", ")
        )
    })
}

/// Adds `room` bytes to the memory of each of `sides`. `parent` is a container, or the pod's spec.
fn raise(parent: &mut Value, owner: &str, sides: &[&str], room: u64, record: &mut Record) {
    if room == 0 {
        return;
    }
    for side in sides {
        let Some(raised) = bytes(&parent["resources"][side]).and_then(|own| own.checked_add(room)) else { continue };
        let text = if raised.is_multiple_of(MIB) { format!("{}Mi", raised / MIB) } else { raised.to_string() };
        let owner = place(owner, side);
        record.replace(&mut parent["resources"][side], &owner, "memory", text.into());
        record.memory.insert(place(&owner, "memory"), raised);
    }
}

/// Puts back the amounts that `make_room` raised, except for those that the user has changed since. They are compared
/// in bytes, because the API server may have rewritten ours in another unit.
pub fn undo(spec: &mut Value, record: &Record) {
    let put_back = |parent: &mut Value, owner: &str| {
        let key = |side| place(&place(owner, side), "memory");
        for side in SIDES {
            // If a template has no request, the API server copies the raised limit into each pod's request. That
            // request then goes back to the old limit.
            let source = if record.memory.contains_key(&key(side)) { key(side) } else { key("limits") };
            if let Some(was) = record.was.get(&source)
                && record.memory.get(&source).copied() == bytes(&parent["resources"][side])
                && bytes(&parent["resources"][side]).is_some()
            {
                parent["resources"][side]["memory"] = was.clone();
            }
        }
    };
    put_back(spec, "");
    for list in LISTS {
        for container in items_mut(spec.get_mut(list)) {
            let owner = name(container).to_owned();
            put_back(container, &owner);
        }
    }
}
