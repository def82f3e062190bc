//! The loads of the node-time benchmark, and how each is played.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use idlefirst_tests::autoscaler::RealAutoscaler;
use idlefirst_tests::*;
use k8s_openapi::api::apps::v1::Deployment;

pub const WORKERS_A_NODE: usize = 3;
const PEAK_REPLICAS: usize = 12;
const PEAK_LASTS: Duration = secs(240);
/// It leaves time for the longest job twice over, and for the 5 minutes in which Karpenter keeps its last answer.
const AFTER_THE_PEAK: Duration = secs(900);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    Long,
    /// The same jobs under a replica limit that is never reached. At a limit, a long grace period has the shorter queue
    /// only because its terminating pods work on beyond that limit.
    LongUnlimited,
    Stream,
    AfterPeak,
}

/// What was done to the workers.
pub struct Played {
    /// When each job was queued. It is empty where the queue never is.
    pub queued_at: Vec<SystemTime>,
    /// The time in which nodes count.
    pub span: Range<SystemTime>,
}

impl Load {
    pub const ALL: [Self; 4] = [Self::Long, Self::LongUnlimited, Self::Stream, Self::AfterPeak];

    pub fn title(self) -> &'static str {
        match self {
            Self::Long => "Long jobs of mixed length",
            Self::LongUnlimited => "The same, below the replica limit",
            Self::Stream => "A stream of short jobs",
            Self::AfterPeak => "After the peak",
        }
    }

    pub fn most_replicas(self) -> usize {
        match self {
            Self::Long | Self::Stream => 9,
            // More than there are jobs in both waves.
            Self::LongUnlimited => 33,
            Self::AfterPeak => PEAK_REPLICAS,
        }
    }

    /// The Deployment `w` has no replicas at the start.
    pub fn play(self, t: &Test, karpenter: &RealAutoscaler, seed: u64) -> Played {
        if self == Self::AfterPeak {
            return after_the_peak(t, seed);
        }
        let _keda = t.real_keda("w", self.most_replicas());
        let (jobs, start, began) = (self.arrivals(seed), Instant::now(), SystemTime::now());
        let mut queued_at = Vec::new();
        while queued_at.len() < jobs.len() || !t.records().queue.is_empty() || !karpenter.nodes().is_empty() {
            assert!(start.elapsed() < secs(1200), "the nodes never came to rest");
            for (_, length) in jobs[queued_at.len()..].iter().take_while(|(at, _)| *at <= start.elapsed()) {
                t.enqueue([Job::sleep().lasting(*length)]);
                queued_at.push(SystemTime::now());
            }
            sleep(millis(100));
        }
        Played { queued_at, span: began..SystemTime::now() }
    }

    /// When each job of two waves arrives, and how long it takes.
    fn arrivals(self, seed: u64) -> Vec<(Duration, Duration)> {
        let (mut random, mut jobs) = (Rng::with_seed(seed), Vec::new());
        for wave in 0..2 {
            let (lengths, within) = if self == Self::Stream {
                (vec![2..=6; 50], 70_000)
            } else {
                ([vec![96..=169; 2], vec![5..=30; 14]].concat(), 15_000)
            };
            for length in lengths {
                jobs.push((secs(wave * 100) + millis(random.u64(..within)), secs(random.u64(length))));
            }
        }
        jobs.sort();
        jobs
    }
}

/// The replicas fall to half, and every worker always has a job of 1 to 3 minutes. Nodes count from the fall.
fn after_the_peak(t: &Test, seed: u64) -> Played {
    let mut random = Rng::with_seed(seed);
    t.scale("w", PEAK_REPLICAS);
    t.enqueue((0..500).map(|_| Job::sleep().lasting(secs(random.u64(60..=180)))));
    sleep(PEAK_LASTS);
    let fell = SystemTime::now();
    t.patch::<Deployment>("w", json!({"spec": {"replicas": PEAK_REPLICAS / 2}}));
    sleep(AFTER_THE_PEAK);
    assert!(!t.records().queue.is_empty(), "the workers ran out of jobs");
    Played { queued_at: Vec::new(), span: fell..SystemTime::now() }
}
