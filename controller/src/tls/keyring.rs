//! The certificates that the replicas share, and the rules that rotate them without a failed handshake.
//!
//! A new certificate is stored, then trusted, and served only once every API server has had time to hear of it.
//! The old one stays trusted until it expires, so replicas need not switch together.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

/// An API server whose clock is behind ours must still accept a new certificate.
const BACKDATE_SECONDS: u64 = 3600;

/// A server certificate with the authority that signed it, all PEM. Times are Unix seconds.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub authority: String,
    pub certificate: String,
    pub key: String,
    pub issued: u64,
    pub expires: u64,
}

impl Identity {
    /// The authority signs this one certificate, and its key is never stored.
    pub fn issue(name: &str, now: u64, lifetime: Duration) -> Result<Self, rcgen::Error> {
        let expires = now + lifetime.as_secs();
        let date = |seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
        let params = |names: Vec<String>, subject: String| {
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name.push(DnType::CommonName, subject);
            params.not_before = date(now.saturating_sub(BACKDATE_SECONDS));
            params.not_after = date(expires);
            Ok::<_, rcgen::Error>(params)
        };
        let mut authority = params(Vec::new(), format!("idlefirst authority {now}"))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut server = params(vec![name.into()], "idlefirst controller".into())?;
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = server.signed_by(&key, &authority)?.pem();
        Ok(Self {
            name: name.into(),
            authority: authority.pem(),
            certificate,
            key: key.serialize_pem(),
            issued: now,
            expires,
        })
    }
}

/// What the Secret holds, oldest first.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    pub identities: Vec<Identity>,
}

/// How long a new authority is trusted before its certificate is served.
pub fn settle_time(lifetime: Duration) -> Duration {
    (lifetime / 15).min(Duration::from_secs(60))
}

impl Keyring {
    /// Drops what has expired or is for another name, and adds a certificate if the newest is two thirds spent.
    pub fn renewed(&self, name: &str, now: u64, lifetime: Duration) -> Result<Self, rcgen::Error> {
        let usable = |identity: &&Identity| identity.expires > now && identity.name == name;
        let mut identities: Vec<_> = self.identities.iter().filter(usable).cloned().collect();
        let is_fresh = |newest: &Identity| {
            let span = newest.expires.saturating_sub(newest.issued).min(lifetime.as_secs());
            now < newest.issued + span * 2 / 3
        };
        if !identities.last().is_some_and(is_fresh) {
            identities.push(Identity::issue(name, now, lifetime)?);
        }
        Ok(Self { identities })
    }

    /// Replaces everything, as when someone has emptied the Secret. What replicas still serve stays trusted just
    /// long enough for them to switch.
    pub fn replaced(&self, name: &str, now: u64, lifetime: Duration) -> Result<Self, rcgen::Error> {
        let soon = now + 4 * settle_time(lifetime).as_secs();
        let retire = |old: &Identity| Identity { expires: old.expires.min(soon), ..old.clone() };
        let mut identities: Vec<_> = self.identities.iter().filter(|old| old.expires > now).map(retire).collect();
        identities.push(Identity::issue(name, now, lifetime)?);
        Ok(Self { identities })
    }

    /// The authorities that the API server must trust.
    pub fn bundle(&self) -> String {
        self.identities.iter().map(|identity| identity.authority.as_str()).collect()
    }

    /// The certificate to serve, once this replica has seen the bundle in place for `trusted_for`.
    pub fn to_serve(&self, now: u64, trusted_for: Duration, lifetime: Duration) -> Option<&Identity> {
        let settle = settle_time(lifetime);
        match self.identities.as_slice() {
            [.., previous, _] if trusted_for < settle && previous.expires > now + settle.as_secs() => Some(previous),
            all => all.last(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "idlefirst-controller.idlefirst.svc";
    const DAY: u64 = 86_400;
    const LIFETIME: Duration = Duration::from_secs(90 * DAY);
    const START: u64 = 1_800_000_000;

    fn first() -> Keyring {
        Keyring::default().renewed(NAME, START, LIFETIME).unwrap()
    }

    fn issued(ring: &Keyring) -> Vec<u64> {
        ring.identities.iter().map(|identity| (identity.issued - START) / DAY).collect()
    }

    #[test]
    fn a_fresh_certificate_is_left_alone() {
        let ring = first();
        assert!(ring.renewed(NAME, START + 59 * DAY, LIFETIME).unwrap() == ring);
    }

    #[test]
    fn a_new_certificate_is_trusted_before_it_is_served_and_the_old_until_it_expires() {
        let (old, now) = (first(), START + 60 * DAY);
        let ring = old.renewed(NAME, now, LIFETIME).unwrap();
        assert_eq!(issued(&ring), [0, 60]);
        assert!(ring.bundle().contains(&old.bundle()));
        assert_eq!(ring.to_serve(now, Duration::from_secs(59), LIFETIME).unwrap().issued, START);
        assert_eq!(ring.to_serve(now, Duration::from_secs(60), LIFETIME).unwrap().issued, now);
        assert_eq!(issued(&ring.renewed(NAME, START + 90 * DAY, LIFETIME).unwrap()), [60]);
    }

    #[test]
    fn a_starting_replica_skips_a_certificate_that_is_about_to_expire() {
        let ring = first().renewed(NAME, START + 60 * DAY, LIFETIME).unwrap();
        let served = ring.to_serve(START + 90 * DAY - 5, Duration::ZERO, LIFETIME).unwrap();
        assert_eq!(served.issued, START + 60 * DAY);
    }

    #[test]
    fn after_a_long_outage_only_a_new_certificate_is_left() {
        assert_eq!(issued(&first().renewed(NAME, START + 400 * DAY, LIFETIME).unwrap()), [400]);
    }

    #[test]
    fn a_secret_restored_into_another_namespace_is_reissued() {
        assert_eq!(issued(&first().renewed("idlefirst-controller.other.svc", START + DAY, LIFETIME).unwrap()), [1]);
    }

    #[test]
    fn a_shorter_lifetime_applies_at_once() {
        assert_eq!(issued(&first().renewed(NAME, START + DAY, Duration::from_secs(DAY)).unwrap()), [0, 1]);
    }

    #[test]
    fn a_replaced_certificate_is_distrusted_within_minutes() {
        let ring = first().replaced(NAME, START + DAY, LIFETIME).unwrap();
        assert_eq!(ring.to_serve(START + DAY, Duration::ZERO, LIFETIME).unwrap().issued, START);
        assert_eq!(issued(&ring.renewed(NAME, START + DAY + 240, LIFETIME).unwrap()), [1]);
    }
}
