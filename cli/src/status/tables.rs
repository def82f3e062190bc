//! `status` as text.

use idlefirst_core::objects::time::Moment;
use idlefirst_core::status::detail::ProtectionStatus;

use super::nodes::{Hold, Holder};
use super::{NodeRow, PodRow};
use crate::output::{span, table};

#[derive(Clone, Copy, Debug, Default)]
pub struct Columns {
    pub namespace: bool,
    pub wide: bool,
}

/// Its title, whether it is shown, and its cell.
type Column<'a> = (&'a str, bool, &'a dyn Fn(&PodRow) -> String);

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn protection_text(row: &PodRow, now: Moment) -> Option<String> {
    if row.protected_by_hand.is_some() {
        return Some("by hand".into());
    }
    if row.released {
        return Some("released".into());
    }
    row.protection.map(|protection| match protection.status {
        ProtectionStatus::Held if now >= protection.until => "overdue".into(),
        ProtectionStatus::Held => format!("{} left", span(protection.until.since(now))),
        ProtectionStatus::HandedOver => "handed over".into(),
        ProtectionStatus::Spent => "expired".into(),
    })
}

fn drain_text(row: &PodRow, now: Moment) -> Option<String> {
    let drain = row.drain?;
    Some(match drain.until {
        None => "no hook".into(),
        Some(until) if drain.released || now >= until => "ended".into(),
        Some(until) => format!("{} of {}", span(now.since(drain.since)), span(until.since(drain.since))),
    })
}

/// What puts a pod ahead of its cost belongs in its reason.
fn reason_text(row: &PodRow) -> String {
    let jumps_the_queue = !row.ready && row.order.is_some() && !row.node.is_empty();
    let program = row.recognised.as_ref().map(|name| format!("recognised as {name}"));
    let reason = row.lingers.clone().unwrap_or_else(|| row.reason.clone());
    [jumps_the_queue.then(|| "not Ready".into()), Some(reason), program]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("; ")
}

pub fn pod_table(rows: &[PodRow], columns: Columns, now: Moment) -> String {
    let all: [Column; 13] = [
        ("NAMESPACE", columns.namespace, &|row| row.namespace.clone()),
        ("WORKLOAD", true, &|row| row.workload.clone()),
        ("ORDER", true, &|row| text(row.order)),
        ("POD", true, &|row| row.name.clone()),
        ("STATE", true, &|row| text(row.state.map(|state| state.name()))),
        ("FOR", true, &|row| text(row.since.map(|since| span(now.since(since))))),
        ("PROTECTED", true, &|row| text(protection_text(row, now))),
        ("DRAIN", true, &|row| text(drain_text(row, now))),
        ("MODE", columns.wide, &|row| text(row.mode.map(|mode| mode.name()))),
        ("HOOK", columns.wide, &|row| if row.hooked { "yes" } else { "no" }.into()),
        ("COST", columns.wide, &|row| text(row.cost)),
        ("NODE", columns.wide, &|row| row.node.clone()),
        ("REASON", true, &reason_text),
    ];
    let shown = || all.iter().filter(|(_, is_shown, _)| *is_shown);
    let header = shown().map(|(title, ..)| (*title).to_owned()).collect();
    table(std::iter::once(header).chain(rows.iter().map(|row| shown().map(|(.., cell)| cell(row)).collect())))
}

/// A line for each holder, and one for a node that has none.
pub fn node_table(rows: &[NodeRow], now: Moment) -> String {
    let header = ["NODE", "STATUS", "BUSY", "IDLE", "UNKNOWN", "HELD BY", "FOR", "AT MOST", "REASON"];
    let line = |node: &NodeRow, holder: Option<&Holder>| {
        let status = if holder.is_some() { "held" } else { "free" };
        let until = |holder: &Holder| {
            holder.until.map_or("no limit".into(), |until| format!("{} more", span(until.since(now))))
        };
        let reason =
            |holder: &Holder| format!("{}{}", if holder.by == Hold::Drain { "draining; " } else { "" }, holder.reason);
        vec![
            node.name.clone(),
            if node.leaving == Some(true) { format!("{status},leaving") } else { status.into() },
            node.busy.to_string(),
            node.idle.to_string(),
            node.unknown.to_string(),
            text(holder.map(|holder| format!("{}/{}", holder.namespace, holder.name))),
            text(holder.and_then(|holder| holder.since).map(|since| span(now.since(since)))),
            text(holder.map(until)),
            text(holder.map(reason)),
        ]
    };
    let lines = rows.iter().flat_map(|node| (0..node.holders.len().max(1)).map(|at| line(node, node.holders.get(at))));
    table(std::iter::once(header.map(String::from).to_vec()).chain(lines))
}
