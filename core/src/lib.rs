//! Every decision, as a pure function of values and a `now`. A folder uses only those that come before it here:
//! `objects`, `policy`, `work`, `ranking`, `status`, `protection`, `burst`, `history`, `protocol`, `drain`.

pub mod burst;
pub mod drain;
pub mod history;
pub mod invalid;
pub mod objects;
pub mod policy;
pub mod protection;
pub mod protocol;
pub mod ranking;
pub mod retry;
pub mod status;
#[cfg(test)]
mod testing;
pub mod text;
pub mod work;
