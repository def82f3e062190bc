//! Which ConfigMap holds which day. The names are fixed and are used in turn, so that RBAC can list them, and nothing
//! has to be deleted.

use super::batch::Batch;
use super::day::{Date, Day, Unreadable};
use std::collections::BTreeMap;

const PREFIX: &str = "idlefirst-history-";
/// Thirty days touch 31 dates. One more keeps a node whose clock is ahead from writing over the oldest.
const DATES: u64 = 32;
pub const DATA_KEY: &str = "day.json";

/// What a ConfigMap holds. None if it is absent or empty.
pub type Stored = Result<Option<Day>, Unreadable>;

/// The date's usual ConfigMap, and the spare that is used while that one cannot be read.
pub fn names(date: Date) -> [String; 2] {
    [0, DATES].map(|first| format!("{PREFIX}{}", first + date.0 % DATES))
}

pub fn is_name(name: &str) -> bool {
    (0..DATES).any(|date| names(Date(date)).iter().any(|own| own == name))
}

/// From a ConfigMap's `data`.
pub fn read(data: &BTreeMap<String, String>) -> Stored {
    if data.is_empty() {
        return Ok(None);
    }
    Day::parse(data.get(DATA_KEY).ok_or(Unreadable::Damaged)?).map(Some)
}

#[derive(Debug, PartialEq)]
pub enum Place {
    /// An earlier write went through, though its answer was lost.
    Taken,
    /// This day is to be stored in that one of the two ConfigMaps.
    Write(usize, Day),
    Nowhere,
}

/// `stored` is what the two `names` of the batch's date hold.
pub fn place(batch: &Batch, stored: [Stored; 2]) -> Place {
    let date = Date::of(batch.since);
    let mut usable = Vec::new();
    for (slot, stored) in stored.into_iter().enumerate() {
        match stored {
            Ok(Some(day)) if day.has(batch) && day.date() == date => return Place::Taken,
            Ok(Some(day)) if day.date() > date => {}
            Ok(day) => usable.push((slot, day.filter(|day| day.date() == date))),
            Err(_) => {}
        }
    }
    // A day that has begun in the spare stays there, with the pods that it awaits.
    let Some((slot, day)) = usable.into_iter().min_by_key(|(_, day)| day.is_none()) else { return Place::Nowhere };
    let mut day = day.unwrap_or_else(|| Day::new(batch.since));
    day.add(batch);
    Place::Write(slot, day)
}
