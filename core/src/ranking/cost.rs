//! The pod deletion cost. A ReplicaSet deletes the lowest first.

use crate::policy::{Mode, Policy};
use crate::ranking::node_rank::NodeRank;
use crate::work::State;
use std::time::Duration;

/// Karpenter treats a node of very negative pods as empty, so the cost stays far from that.
pub const LIMIT: i32 = 10_000_000;
const LAST_STEP: u8 = 18;
const _: () = assert!((LAST_STEP as i32 + 2) * NodeRank::COUNT <= LIMIT);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// State, then work at risk, then node rank.
    WorkFirst,
    /// Node rank, then state: the drain is short and safe, so emptying nodes matters more.
    NodeFirst,
}

impl Order {
    /// None if the pod gets no cost.
    pub fn of(policy: &Policy) -> Option<Self> {
        match policy.mode {
            _ if !policy.rank => None,
            Mode::Job => Some(Self::WorkFirst),
            Mode::Service if !policy.connections.is_empty() && !policy.recognises => Some(Self::WorkFirst),
            Mode::Service if policy.requests.is_some() && !policy.recognises => Some(Self::WorkFirst),
            Mode::Service => policy.pack.then_some(Self::NodeFirst),
        }
    }

    pub fn cost(self, state: State, work_step: u8, node: Option<NodeRank>) -> i32 {
        let node = node.map_or(0, NodeRank::value);
        match (self, state) {
            (Self::WorkFirst, State::Idle) => node - NodeRank::COUNT,
            (Self::WorkFirst, State::Unknown) => node,
            (Self::WorkFirst, State::Busy) => node + NodeRank::COUNT * (1 + i32::from(work_step.min(LAST_STEP))),
            (Self::NodeFirst, state) => node * 3 + state as i32,
        }
    }
}

/// 0 in a job's first minute, and one more at each doubling.
pub fn age_step(age: Duration) -> u8 {
    doublings(age.as_secs() / 60)
}

/// 0 for one connection, and one more at each doubling.
pub fn count_step(count: f64) -> u8 {
    doublings(count as u64 / 2)
}

fn doublings(amount: u64) -> u8 {
    ((u64::BITS - amount.leading_zeros()) as u8).min(LAST_STEP)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ranking::node_rank::Fate;
    use crate::testing::policy;
    use proptest::prelude::*;

    #[test]
    fn the_order_follows_mode_pack_and_rank() {
        for (mode, settings, order) in [
            ("job", &[][..], Some(Order::WorkFirst)),
            ("job", &[("pack", "false")], Some(Order::WorkFirst)),
            ("job", &[("rank", "false")], None),
            ("service", &[], Some(Order::NodeFirst)),
            ("service", &[("pack", "false")], None),
            ("service", &[("connections", "80"), ("pack", "false")], Some(Order::WorkFirst)),
        ] {
            assert_eq!(Order::of(&policy(mode, settings)), order, "{mode} {settings:?}");
        }
    }

    #[test]
    fn work_at_risk_doubles() {
        assert_eq!(
            [0, 59, 60, 119, 120, 240, u64::MAX].map(|s| age_step(Duration::from_secs(s))),
            [0, 0, 1, 1, 2, 3, 18]
        );
        assert_eq!([0.0, 1.0, 2.0, 3.0, 4.0, 1e300].map(count_step), [0, 0, 1, 1, 2, 18]);
    }

    /// Any at all, since a rank may be read back from an annotation.
    fn node() -> impl Strategy<Value = Option<NodeRank>> {
        let fate = prop::sample::select(vec![Fate::Leaving, Fate::Candidate, Fate::Staying]);
        prop::option::of(
            (fate, any::<(bool, u8, u8, u16)>()).prop_map(|(fate, (autoscaled, fullness, age, hash))| NodeRank {
                fate,
                autoscaled,
                fullness,
                age,
                hash,
            }),
        )
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_idle_pod_outranks_a_busy_one(nodes in [node(), node(), node()], steps: [u8; 3]) {
            let [idle, unknown, busy] = [0, 1, 2].map(|n| Order::WorkFirst.cost(State::ALL[n], steps[n], nodes[n]));
            prop_assert!(idle < 0 && 0 <= unknown && unknown < busy);
        }

        #[test]
        fn more_work_outranks_any_node(nodes in [node(), node()], step in 0..LAST_STEP) {
            let cost = |step, node| Order::WorkFirst.cost(State::Busy, step, node);
            prop_assert!(cost(step, nodes[0]) < cost(step + 1, nodes[1]));
        }

        #[test]
        fn a_plain_service_ranks_by_node_whatever_its_state(a in node(), b in node()) {
            prop_assume!(a.map_or(0, NodeRank::value) != b.map_or(0, NodeRank::value));
            let (first, last) = if a.map_or(0, NodeRank::value) < b.map_or(0, NodeRank::value) { (a, b) } else { (b, a) };
            prop_assert!(Order::NodeFirst.cost(State::Busy, 0, first) < Order::NodeFirst.cost(State::Idle, 0, last));
        }

        #[test]
        fn the_cost_stays_in_range(node in node(), step: u8) {
            for order in [Order::WorkFirst, Order::NodeFirst] {
                prop_assert!(State::ALL.iter().all(|state| order.cost(*state, step, node).abs() <= LIMIT));
            }
        }
    }
}
