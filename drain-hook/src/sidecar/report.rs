//! Reports the number of holds to the agent whenever it changes. Also reads and reports the gauge, if the agent cannot
//! reach that from the node.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use idlefirst_core::policy::{Shape, Source};
use idlefirst_core::protocol::wire::{Call, REPORT_EVERY, Report, ReportReply};
use idlefirst_core::work::Reading;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::holds::{HoldService, Protection};
use crate::agent::Agent;
use crate::pod::PodInfo;
use crate::settings::Settings;
use crate::{clock, container, log};

/// How often to look again while there are holds, or while the agent is away. Nothing wakes the reporter when a hold
/// expires, when a `drain-hook run` is killed, or when the agent comes back.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const GAUGE_EVERY: Duration = Duration::from_secs(1);
/// The least time between two reports. Without it, very short jobs would flood the agent with them.
const LEAST_GAP: Duration = Duration::from_millis(20);

pub async fn report(settings: &Settings, service: &HoldService) {
    let (wants_gauge, gauge) = (watch::Sender::new(false), RefCell::new(None));
    tokio::join!(
        send_reports(settings, service, &wants_gauge, &gauge),
        read_gauge(settings, service, &wants_gauge, &gauge)
    );
}

async fn send_reports(
    settings: &Settings,
    service: &HoldService,
    wants_gauge: &watch::Sender<bool>,
    gauge: &RefCell<Option<Reading>>,
) {
    let pod = PodInfo::read(&settings.pod_info_dir);
    let mut agent = Agent::new(settings, &pod, Call::Report);
    let mut delivered: Option<(Report, Instant)> = None;
    let (mut life, mut fault) = (String::new(), None);
    loop {
        let (now, await_protection) = (Instant::now(), service.awaited.take());
        let holds = service.count().map(|count| count.total() as u32);
        let report = |holds| Report {
            uid: pod.uid.clone(),
            holds,
            starts: service.starts(),
            holds_killed: service.killed(),
            gauge: gauge.borrow().clone(),
            await_protection,
        };
        // If the holds cannot be counted, nothing is sent. A zero would make the pod idle, whereas silence makes it
        // `unknown`.
        let report = holds.map(report).map_err(|error| format!("cannot count the holds: {error}"));
        let is_known = |(last, at): &(Report, Instant)| report.as_ref() == Ok(last) && now - *at < REPORT_EVERY;
        if await_protection || service.protection.borrow().pending || !delivered.as_ref().is_some_and(is_known) {
            let answer = match &report {
                Ok(report) => agent.ask(report).await.map_err(|error| format!("cannot report to the agent: {error}")),
                Err(fault) => Err(fault.clone()),
            };
            delivered = if answer.is_ok() { report.ok().map(|report| (report, now)) } else { None };
            if answer.as_ref().err() != fault.as_ref() {
                fault = answer.as_ref().err().cloned();
                log::to_stderr(fault.as_deref().unwrap_or("reporting to the agent"));
            }
            let reply: ReportReply = answer.unwrap_or_default();
            note_life(service, &mut life, &reply);
            if reply.closes_gate {
                service.close_gate();
            }
            if delivered.is_some() {
                service.agents_deadline.set(reply.deadline);
                service.pod_initializing.set(Some(reply.initializing));
            }
            wants_gauge.send_if_modified(|wanted| std::mem::replace(wanted, reply.wants_gauge) != reply.wants_gauge);
            // If the pod is protected but has no hold, the agent is about to lift that protection. A new hold must not
            // be told that it is protected.
            let holding = delivered.as_ref().is_some_and(|(report, _)| report.holds > 0);
            let (published, pending) = (holding && reply.protected, holding && reply.protection_pending);
            let answered = delivered.is_some();
            service.protection.send_replace(Protection {
                reported_at: Some(now),
                answered,
                holding,
                published,
                pending,
            });
            sleep(LEAST_GAP).await;
        }
        let rest = match &delivered {
            Some((report, at)) if report.holds == 0 => REPORT_EVERY.saturating_sub(at.elapsed()),
            _ => LOOK_AGAIN,
        };
        let _ = timeout(rest, service.changed.notified()).await;
    }
}

/// Notes from the agent's reply whether the pod is deleted, and whether a measured container has restarted. The gate
/// depends on both.
fn note_life(service: &HoldService, known: &mut String, reply: &ReportReply) {
    service.pod_deleted.set(service.pod_deleted.get() || reply.deleted);
    if !reply.life.is_empty() && reply.life != *known {
        if !known.is_empty() {
            service.restart_seen_at.set(Some(clock::wall_time()));
        }
        known.clone_from(&reply.life);
    }
}

async fn read_gauge(
    settings: &Settings,
    service: &HoldService,
    wanted: &watch::Sender<bool>,
    latest: &RefCell<Option<Reading>>,
) {
    let mut wanted = wanted.subscribe();
    while wanted.wait_for(|wanted| *wanted).await.is_ok() {
        let policy = PodInfo::read(&settings.pod_info_dir).policy(&Shape::default(), None);
        let mut reading = None;
        if let Some(gauge) = policy.and_then(|policy| idlefirst_sources::probe(Source::Gauge, &policy)) {
            reading = Some(gauge.read(container::target(settings, false, false)).on_this_thread().await.reading);
        }
        if latest.replace(reading.clone()) != reading {
            service.changed.notify_one();
        }
        if timeout(GAUGE_EVERY, wanted.wait_for(|wanted| !wanted)).await.is_ok() {
            latest.take();
        }
    }
}
