//! When a node that jobs hold in turn is left to its autoscaler.
//!
//! Three workers run jobs of two minutes, one after another. Each job ends, but another is always protected, so the
//! autoscaler would never look at the node. So once a protected job has ended and the node is still held, or is held
//! again, a window opens in which pods that can be drained begin no new protection. It closes when nothing has held the
//! node for as long as the autoscaler needs.

use crate::objects::keys;
use crate::objects::node::Node;
use crate::objects::time::Moment;
use std::time::Duration;

/// How long each autoscaler needs a node to be unprotected. Zero opens no window.
#[derive(Clone, Copy, Debug)]
pub struct Lengths {
    pub karpenter: Duration,
    pub cluster_autoscaler: Duration,
}

impl Lengths {
    pub fn of(self, node: &Node, autoscaled_labels: &[String]) -> Duration {
        if node.has_label(keys::KARPENTER_NODE_POOL) || node.has_label(keys::KARPENTER_V1ALPHA5_PROVISIONER) {
            self.karpenter
        } else if autoscaled_labels.iter().any(|selector| node.has_label(selector)) {
            self.cluster_autoscaler
        } else {
            Duration::ZERO
        }
    }
}

/// The node's pods at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holders {
    pub is_held: bool,
    /// The last time that a protected job ended.
    pub job_ended_at: Option<Moment>,
    /// The autoscaler is taking the node, and new protection would stop it halfway.
    pub is_leaving: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Window {
    is_open: bool,
    /// When the node was first held, since it was last free for a whole window.
    first_held: Option<Moment>,
    last_held: Moment,
}

impl Window {
    /// How much of an earlier agent's window had passed is not known, so it begins again.
    pub fn resume(is_open: bool, now: Moment) -> Self {
        Self { is_open, first_held: None, last_held: now }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn observe(&mut self, holders: Holders, length: Duration, now: Moment) {
        if holders.is_held || holders.is_leaving {
            self.last_held = now;
        }
        if now.since(self.last_held) >= length {
            *self = Self::resume(false, self.last_held);
        } else if holders.is_held {
            let first_held = *self.first_held.get_or_insert(now);
            self.is_open |= holders.job_ended_at > Some(first_held);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;
    use serde_json::json;

    /// One letter a second: `h` is held, `e` is held as a protected job ends, `x` is free as one ends, `.` is free and
    /// `t` is free and tainted. In the answer, `o` is open.
    fn play(seconds: &str, length: u64) -> String {
        let (mut window, mut job_ended_at) = (Window::default(), None);
        let step = |(second, letter): (u64, char)| {
            if "ex".contains(letter) {
                job_ended_at = Some(at(second));
            }
            let holders = Holders { is_held: "he".contains(letter), job_ended_at, is_leaving: letter == 't' };
            window.observe(holders, Duration::from_secs(length), at(second));
            if window.is_open() { 'o' } else { '-' }
        };
        (0..).zip(seconds.chars()).map(step).collect()
    }

    #[test]
    fn the_window_opens_when_jobs_hold_the_node_in_turn_and_closes_once_it_has_been_free() {
        for (what, length, seconds, open) in [
            ("one long job", 3, "hhhhhhx....", "-----------"),
            ("jobs that overlap", 3, "hhehhx..hh", "--ooooo---"),
            ("one job after another", 3, "hhxhhx...", "---oooo--"),
            ("jobs with a whole window between them", 3, "hhx..hhx", "--------"),
            ("a pod that cannot wait holds it again", 3, "hex.h...", "-oooooo-"),
            ("the autoscaler is taking it", 3, "hextttt...", "-oooooooo-"),
            ("no autoscaler", 0, "hhehhehh", "--------"),
        ] {
            assert_eq!(play(seconds, length), open, "{what}");
        }
    }

    #[test]
    fn only_an_autoscaled_node_has_a_window() {
        let lengths = Lengths { karpenter: Duration::from_secs(1), cluster_autoscaler: Duration::from_secs(2) };
        let length = |labels| {
            let node = serde_json::from_value(json!({"metadata": {"labels": labels}})).unwrap();
            lengths.of(&node, &["pool=burst".into()]).as_secs()
        };
        let labels = [json!({keys::KARPENTER_NODE_POOL: "a"}), json!({"pool": "burst"}), json!({"pool": "base"})];
        assert_eq!(labels.map(length), [1, 2, 0]);
    }
}
