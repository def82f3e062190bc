//! Every version of the namespace's pods, as a watch delivers them.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use futures::StreamExt;
use kube::ResourceExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};

use crate::{Pod, PodExt, Test, eventually};

#[derive(Clone, Debug)]
pub struct Change {
    pub at: SystemTime,
    pub pod: Pod,
    /// The object was removed; `pod` is its last version.
    pub gone: bool,
}

pub struct History(Arc<Mutex<Vec<Change>>>);

impl Test {
    /// Starts recording, with the pods as they are now. It stops once the `History` is dropped.
    pub fn history(&self) -> History {
        let changes = Arc::new(Mutex::new(Vec::new()));
        let (record, (listed, has_listed)) = (Arc::downgrade(&changes), std::sync::mpsc::channel());
        let events = watcher(self.api::<Pod>(), watcher::Config::default());
        self.spawn(async move {
            let mut events = events.default_backoff().boxed();
            while let Some(event) = events.next().await {
                let (mut pod, gone) = match event {
                    Ok(Event::Apply(pod) | Event::InitApply(pod)) => (pod, false),
                    Ok(Event::Delete(pod)) => (pod, true),
                    Ok(Event::InitDone) => {
                        let _ = listed.send(());
                        continue;
                    }
                    Ok(Event::Init) | Err(_) => continue,
                };
                let Some(record) = record.upgrade() else { return };
                pod.metadata.managed_fields = None;
                record.lock().unwrap().push(Change { at: SystemTime::now(), pod, gone });
            }
        });
        has_listed.recv_timeout(crate::wait::PATIENCE).expect("the watch starts");
        History(changes)
    }
}

impl History {
    pub fn all(&self) -> Vec<Change> {
        self.0.lock().unwrap().clone()
    }

    pub fn of(&self, pod: &str) -> Vec<Change> {
        self.0.lock().unwrap().iter().filter(|change| change.pod.name_any() == pod).cloned().collect()
    }

    /// The values that an annotation has had, in order and without repeats. Absent is `-`.
    pub fn values(&self, pod: &str, key: &str) -> Vec<String> {
        let mut values: Vec<_> = self.of(pod).iter().map(|c| c.pod.annotation(key).unwrap_or("-").to_owned()).collect();
        values.dedup();
        values
    }

    /// Waits for the first change since a moment that passes the check, and says when the watch saw it.
    #[track_caller]
    pub fn when(&self, pod: &str, since: SystemTime, check: impl Fn(&Change) -> bool) -> SystemTime {
        eventually(&format!("the watch sees the change to {pod}"), || {
            let changes = self.0.lock().unwrap();
            changes.iter().find(|c| c.at >= since && c.pod.name_any() == pod && check(c)).map(|change| change.at)
        })
    }
}
