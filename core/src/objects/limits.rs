//! The caps on how long a pod may drain and be protected, whatever its own settings ask for.

use crate::objects::keys;
use crate::objects::namespace::Defaults;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub drain: Duration,
    pub protection: Duration,
}

impl Limits {
    /// Allows no drain and no protection. It applies to a pod after `kubectl idlefirst release`, and to every pod
    /// during a pause.
    pub const NOTHING: Self = Self { drain: Duration::ZERO, protection: Duration::ZERO };

    /// Applies a namespace's caps. They can lower the chart's limits, but not raise them.
    pub fn within(self, namespace: Option<&Defaults>) -> Self {
        let lower = |own: Duration, key| namespace.and_then(|caps| caps.cap(key).ok()?).map_or(own, |cap| cap.min(own));
        Self {
            drain: lower(self.drain, keys::MAX_DRAIN_TIMEOUT),
            protection: lower(self.protection, keys::MAX_PROTECT_FOR),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::strings;

    #[test]
    fn a_namespace_lowers_a_limit_and_never_raises_it() {
        let hour = Duration::from_secs(3600);
        for (cap, seconds) in [("10m", 600), ("0", 0), ("2h", 3600), ("", 3600), ("soon", 3600)] {
            let namespace = Defaults { mode: None, annotations: strings(&[(keys::MAX_PROTECT_FOR, cap)]) };
            let limits = Limits { drain: hour, protection: hour }.within(Some(&namespace));
            assert_eq!((limits.drain, limits.protection.as_secs()), (hour, seconds), "{cap}");
        }
    }
}
