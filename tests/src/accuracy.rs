//! How often a pod's published state agreed with the ledger.

use std::time::{Duration, SystemTime};

use crate::report::millis_between;
use crate::{History, PodExt, Run, announce, millis};

const SAMPLE_EVERY: Duration = millis(100);

impl History {
    /// The percentages of right samples since `start`: while a job ran, and while none had for `idle_after`.
    /// All of `runs` have finished. It prints when the state was wrong, under `name`.
    pub fn accuracy(&self, name: &str, pod: &str, runs: &[Run], start: SystemTime, idle_after: Duration) -> [f64; 2] {
        let (changes, end) = (self.of(pod), SystemTime::now());
        let (mut right, mut all, mut wrong) = ([0.0; 2], [0.0; 2], Vec::new());
        for at in (0..).map(|step| start + SAMPLE_EVERY * step).take_while(|at| *at < end) {
            let within = |after| runs.iter().any(|run| run.started <= at && at < run.finished.unwrap() + after);
            let works = within(Duration::ZERO);
            if works || !within(idle_after) {
                let state = changes.iter().rfind(|change| change.at <= at).and_then(|change| change.pod.state());
                let is_right = state == Some(if works { "busy" } else { "idle" });
                all[usize::from(!works)] += 1.0;
                right[usize::from(!works)] += f64::from(is_right);
                wrong.extend((!is_right).then_some((at, state)));
            }
        }
        let spans = wrong.chunk_by(|a, b| a.0 + SAMPLE_EVERY == b.0 && a.1 == b.1).map(|span| {
            let (from, state) = span[0];
            let (length, from) = (SAMPLE_EVERY * span.len() as u32, millis_between(start, from) / 1000.0);
            format!("{} for {length:.1?} from {from:.0}s", state.unwrap_or("nothing"))
        });
        announce(&format!("{name} wrongly showed {}", spans.collect::<Vec<_>>().join(", ")));
        [0, 1].map(|side| 100.0 * right[side] / all[side])
    }
}
