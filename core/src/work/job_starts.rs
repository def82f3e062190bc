//! When the running jobs began, from the sources that can tell one job from another: holds and logs.

use crate::objects::time::Moment;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobStarts {
    pub oldest: Moment,
    pub newest: Moment,
}

impl JobStarts {
    /// None with no job.
    pub fn of(starts: impl IntoIterator<Item = Moment>) -> Option<Self> {
        starts.into_iter().map(|at| Self { oldest: at, newest: at }).reduce(Self::with)
    }

    pub fn with(self, other: Self) -> Self {
        Self { oldest: self.oldest.min(other.oldest), newest: self.newest.max(other.newest) }
    }
}
