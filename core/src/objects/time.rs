//! Points in time and durations. Nothing here reads a clock: callers pass `now`, so that tests can choose it.

use crate::invalid::Invalid;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

/// Milliseconds since the Unix epoch. As text it is RFC 3339, to the second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(u64);

impl Moment {
    /// The end of the year 9999. RFC 3339 cannot write a later time, so every `Moment` is capped at this one.
    const LAST: u64 = 253_402_300_799_000;

    pub fn from_millis(millis: u64) -> Self {
        Self(millis.min(Self::LAST))
    }

    pub fn millis(self) -> u64 {
        self.0
    }

    /// Gives the time from `earlier` to this moment, or zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// Drops the milliseconds, as writing the moment as text and reading it back would.
    pub fn whole_seconds(self) -> Self {
        Self(self.0 - self.0 % 1000)
    }
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl From<SystemTime> for Moment {
    fn from(time: SystemTime) -> Self {
        Self(0) + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}

impl Add<Duration> for Moment {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self::from_millis(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(self.0)).fmt(f)
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(deserializer)?).map(Self::from).map_err(D::Error::custom)
    }
}

/// Reads RFC 3339, with `Z` or an offset.
pub fn parse_moment(text: &str) -> Result<Moment, Invalid> {
    let text = text.trim().to_uppercase();
    let read = || {
        let (local, zone) = text.split_at(text.rfind(['Z', '+', '-']).filter(|at| *at > 10)?);
        let local = Moment::from(humantime::parse_rfc3339_weak(local).ok()?);
        if zone == "Z" {
            return Some(local);
        }
        let (hours, minutes) = zone[1..].split_at_checked(2)?;
        let minutes =
            u64::from(hours.parse::<u8>().ok()?) * 60 + u64::from(minutes.trim_start_matches(':').parse::<u8>().ok()?);
        let offset = Duration::from_secs(minutes * 60);
        Some(if zone.starts_with('+') { local - offset } else { local + offset })
    };
    read().ok_or_else(|| Invalid::new("is not a time with its zone", "write it like 2027-01-15T08:00:00Z"))
}

const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Reads `90s`, `1h30m`, `1.5H` or `0`.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    // Lower case, because humantime reads `5M` as months.
    let text = text.trim().to_lowercase();
    match text.parse::<f64>() {
        Ok(0.0) => return Ok(Duration::ZERO),
        Ok(number) if number > 0.0 && number.is_finite() => {
            return Err(Invalid::new("needs a unit", format!("write {number}s, {number}m or {number}h")));
        }
        _ => {}
    }
    match humantime::parse_duration(&text) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err(Invalid::because("is longer than the limit of 365d")),
        Err(_) => Err(Invalid::new("is not a duration", "write it like 30s, 10m or 1h30m")),
    }
}

/// Writes `1h30m`, which `parse_duration` reads back.
pub fn format_duration(duration: Duration) -> String {
    let mut left = millis(duration);
    let mut text = String::new();
    for (unit, size) in [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
        if left >= size {
            text += &format!("{}{unit}", left / size);
            left %= size;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_any_zone_and_refused_with_none() {
        let same = [
            "2027-01-15T08:00:00Z",
            " 2027-01-15t08:00:00.000z",
            "2027-01-15 10:30:00+02:30",
            "2027-01-15T03:00:00-0500",
        ];
        assert_eq!(same.map(|text| parse_moment(text).unwrap().millis()), [1_800_000_000_000; 4]);
        for text in ["2027-01-15T08:00:00", "2027-01-15", "2h", "2027-01-15T08:00:00Zé", "2027-01-15T08:00:00+é"] {
            assert!(parse_moment(text).is_err(), "{text}");
        }
    }
    use proptest::prelude::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for (text, seconds) in
            [("90s", 90), (" 1h30m ", 5400), ("1h 30m", 5400), ("5M", 300), ("1H", 3600), ("1.5h", 5400), ("0", 0)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn a_wrong_duration_names_its_fix() {
        for (text, fix) in
            [("30", "write 30s"), ("soon", "like 30s"), ("-5s", "like 30s"), ("", "like"), ("9y", "365d")]
        {
            assert!(parse_duration(text).unwrap_err().to_string().contains(fix), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_written_duration_reads_back(ms in 0..=millis(LONGEST)) {
            let duration = Duration::from_millis(ms);
            prop_assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
        }

        #[test]
        fn any_moment_survives_json_to_the_second(ms: u64) {
            let moment = Moment::from_millis(ms);
            let read: Moment = serde_json::from_str(&serde_json::to_string(&moment).unwrap()).unwrap();
            prop_assert_eq!(read, moment.whole_seconds());
        }
    }
}
