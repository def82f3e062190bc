//! The controller's certificates.

mod keyring;
mod rotator;
mod served;
mod trust;

pub use keyring::Identity;
pub use rotator::{Issuer, Rotator};
pub use served::Served;
pub(crate) use served::provider;
