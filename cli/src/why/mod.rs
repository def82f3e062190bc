//! What `why` shows. The JSON form only grows.

mod forecast;
mod origins;
#[cfg(test)]
mod tests;

use std::time::Duration;

use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::{Pod, Strings};
use idlefirst_core::objects::quantity::Millicores;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Policy;
use idlefirst_core::policy::Source;
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::protocol::wire::PodStatus;
use idlefirst_core::work::Reading;
use serde::Serialize;

use crate::doctor::{cpu_only_fix, is_watched_by_cpu_alone};
use crate::output::{indented, safe, span, table};
use crate::status::{self, PodRow, Verdicts};
use forecast::Forecast;

pub struct Evidence<'a> {
    /// As the API server gave it.
    pub whole: &'a serde_json::Value,
    pub pod: &'a Pod,
    pub policy: &'a Policy,
    /// The pods of its namespace.
    pub neighbours: &'a [Pod],
    /// Its namespace's annotations, if they can be read.
    pub namespace: Option<&'a Strings>,
    /// The agent's answer, or why there is none.
    pub live: Result<PodStatus, String>,
    pub dry_run: bool,
    pub is_paused: bool,
    pub max_drain_timeout: Option<Duration>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    #[serde(flatten)]
    row: PodRow,
    /// Why the state comes from the pod's annotation, and not from its agent.
    not_live: Option<String>,
    readings: Vec<SourceReading>,
    settings: Vec<origins::Sourced>,
    scale_down: Vec<String>,
    deletion: Vec<String>,
    node_hold: Vec<String>,
    notes: Vec<String>,
}

#[derive(Debug, Serialize)]
struct SourceReading {
    source: Source,
    reading: Reading,
    /// More than this is work. Cores for CPU.
    #[serde(rename = "busyAbove")]
    busy_above: f64,
}

pub fn explain(evidence: &Evidence, now: Moment) -> Explanation {
    let Evidence { whole, pod, policy, neighbours, namespace, .. } = *evidence;
    let live = evidence.live.as_ref().ok();
    let owner = |pod: &Pod| pod.controller().map(|owner| (owner.kind.clone(), owner.name.clone()));
    let replicas = neighbours
        .iter()
        .filter(|other| idlefirst_core::ranking::scale_down::is_active(other) && owner(other) == owner(pod));
    let ranked = status::by_workload(neighbours, &Verdicts::new(), now);
    let order = ranked.iter().find(|row| row.name == pod.metadata.name).and_then(|row| row.order);
    let row = PodRow { order, ..PodRow::of(pod, live) };
    let cap = if evidence.is_paused { Some(Duration::ZERO) } else { row.drain_cap.or(evidence.max_drain_timeout) };
    let forecast = Forecast { pod, policy, row: &row, replicas: replicas.count(), cap, now };
    let reading = |(source, reading): (Source, &Reading)| SourceReading {
        source,
        reading: if let Reading::Failed(why) = reading { Reading::Failed(safe(why)) } else { reading.clone() },
        busy_above: if source == Source::Cpu { policy.cpu.map_or(0.0, Millicores::cores) } else { 0.0 },
    };
    let all_safe = |lines: Vec<String>| lines.iter().map(|line| safe(line)).collect();
    Explanation {
        not_live: evidence.live.as_ref().err().map(|why| safe(why)),
        readings: live.into_iter().flat_map(|live| live.readings.iter()).map(reading).collect(),
        settings: origins::settings(whole, pod, policy, namespace),
        scale_down: all_safe(forecast.scale_down()),
        deletion: all_safe(forecast.deletion()),
        node_hold: all_safe(forecast.node()),
        notes: all_safe(notes(evidence)),
        row,
    }
}

fn notes(evidence: &Evidence) -> Vec<String> {
    let Evidence { pod, policy, .. } = evidence;
    let mut notes = Vec::new();
    if evidence.dry_run {
        notes.push("This is a dry run: idlefirst measures the pod, but does not change it.".into());
    }
    notes.extend(evidence.is_paused.then(|| "idlefirst is paused: nothing is protected, and no drain waits.".into()));
    let reason = if policy.busy_until.is_some() { pod.annotation(keys::HOLD_REASON) } else { None };
    notes.extend(reason.map(|reason| format!("The reason for its busy-until: {reason}")));
    match &evidence.live {
        Ok(live) if !evidence.dry_run => {
            notes.extend(live.problems.iter().cloned());
            let lagging = live.published_state.filter(|published| *published != live.state);
            notes.extend(lagging.map(|state| {
                format!("Its annotation and cost still say {}: a change must last to be published.", state.name())
            }));
        }
        _ => {
            notes.extend(policy.errors.iter().map(ToString::to_string));
            if policy.wants_hook && pod.hook().is_none() && !evidence.dry_run {
                notes.push("The pod has no drain hook. Recreate it with the controller running, or use kubectl idlefirst inject.".into());
            }
        }
    }
    if is_watched_by_cpu_alone(policy) {
        notes.push(format!("Only CPU is watched, so work that waits looks idle. {}", cpu_only_fix(policy.mode)));
    }
    let live = evidence.live.as_ref().ok();
    let findings =
        live.map(|live| live.findings.clone()).or_else(|| Some(agents_detail(pod)?.findings)).unwrap_or_default();
    notes.extend(findings.never_idle().filter(|note| !notes.contains(note)));
    notes.extend(findings.uncounted.map(|why| format!("Its work cannot be counted, so only CPU is watched: {why}.")));
    let has_gauge = live.is_some_and(|live| matches!(live.readings.get(Source::Gauge), Some(Reading::Count(_))));
    let misses = if !has_gauge && !policy.counts_all_work() {
        policy.preset.and_then(|preset| preset.misses.as_ref())
    } else {
        None
    };
    notes
        .extend(misses.map(|miss| format!("From outside it does not show {}. To show that, {}.", miss.work, miss.fix)));
    notes
}

impl SourceReading {
    fn text(&self) -> String {
        match (&self.reading, self.source) {
            (Reading::Pending, _) => "no answer yet".into(),
            (Reading::Failed(why), _) => format!("failed: {why}"),
            (Reading::Count(cores), Source::Cpu) => {
                format!("{} (busy above {})", Millicores::from_cores(*cores), Millicores::from_cores(self.busy_above))
            }
            (Reading::Count(count), _) => count.to_string(),
        }
    }
}

impl Explanation {
    pub fn text(&self, now: Moment) -> String {
        let row = &self.row;
        let state = match row.state.zip(row.since) {
            Some((state, since)) => format!("{} for {} ({})", state.name(), span(now.since(since)), row.reason),
            None => row.reason.clone(),
        };
        let head = [
            ("Pod:", format!("{}/{}", row.namespace, row.name)),
            ("Workload:", row.workload.clone()),
            ("Node:", row.node.clone()),
            ("Mode:", row.mode.map(|mode| mode.name().to_owned()).unwrap_or_default()),
            ("State:", state),
            ("Protected:", status::protection_text(row, now).unwrap_or("no".into())),
        ];
        let head = head.into_iter().chain(row.recognised.clone().map(|program| ("Recognised:", program)));
        let head = head.chain(row.coverage.map(|coverage| ("Coverage:", coverage.name().to_owned())));
        let readings = match &self.not_live {
            Some(why) if row.state.is_none() => format!("None: {why}."),
            Some(why) => format!(
                "None live: {why}.\nThe state above is from the pod's annotation, and its reason is as it was at the last change."
            ),
            None => table(self.readings.iter().map(|one| vec![one.source.name().into(), one.text()])),
        };
        let settings = self.settings.iter().map(|one| vec![one.name.into(), one.value.clone(), one.from.text().into()]);
        let sections = [
            ("Notes", self.notes.join("\n")),
            ("Readings", readings),
            ("In a scale-down", self.scale_down.join("\n")),
            (
                if row.drain.is_some() { "It is terminating" } else { "If it were deleted now" },
                self.deletion.join("\n"),
            ),
            ("Its node", self.node_hold.join("\n")),
            ("Settings", table(settings)),
        ];
        let sections = sections.iter().filter(|(_, body)| !body.trim().is_empty());
        let head = table(head.map(|(label, value)| vec![label.into(), value]));
        sections.fold(head, |text, (title, body)| format!("{text}\n{title}:\n{}", indented(body)))
    }
}
