//! The certificate that the controller serves, which can change between two handshakes.

use std::sync::{Arc, PoisonError, RwLock};

use anyhow::Context;
use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

#[derive(Debug, Default)]
pub struct Served(RwLock<Option<Arc<CertifiedKey>>>);

impl Served {
    /// Serves this PEM chain and key from now on. Returns whether that is a change.
    pub fn set(&self, chain: &[u8], key: &[u8]) -> anyhow::Result<bool> {
        let new = certified(chain, key)?;
        let mut current = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let changed = current.as_ref().is_none_or(|current| current.cert != new.cert);
        *current = Some(Arc::new(new));
        Ok(changed)
    }

    pub fn is_set(&self) -> bool {
        self.get().is_some()
    }

    fn get(&self) -> Option<Arc<CertifiedKey>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn acceptor(self: Arc<Self>) -> Result<TlsAcceptor, rustls::Error> {
        let builder =
            ServerConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_no_client_auth().with_cert_resolver(self)).into())
    }
}

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.get()
    }
}

pub(super) fn certified(chain: &[u8], key: &[u8]) -> anyhow::Result<CertifiedKey> {
    let chain =
        CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().context("the certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).context("the key is not PEM")?;
    CertifiedKey::from_der(chain, key, &provider()).context("the certificate and key are no pair")
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but kube links it and a second provider is large")]
pub(crate) fn provider() -> CryptoProvider {
    ring::default_provider()
}
