//! Who may connect: only the API server's aggregator, known by its client certificate. It names the user in headers,
//! so anyone else who could connect could claim to be anyone.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig, SignatureScheme,
};
use tokio_rustls::TlsAcceptor;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::name::DirectoryString;

use crate::cache::Store;
use crate::tls::{Served, provider};

const CONFIG_MAP: &str = "extension-apiserver-authentication";

/// What the API server publishes about its aggregator.
pub struct Published {
    verifier: Arc<dyn ClientCertVerifier>,
    /// Empty allows any name that the authority has signed.
    names: Vec<String>,
    pub user_headers: Vec<String>,
    pub group_headers: Vec<String>,
    pub extra_prefixes: Vec<String>,
}

impl Published {
    fn parse(data: &BTreeMap<String, String>) -> anyhow::Result<Self> {
        let list = |key: &str| match data.get(key).filter(|text| !text.is_empty()) {
            Some(text) => serde_json::from_str::<Option<Vec<String>>>(text).map(Option::unwrap_or_default),
            None => Ok(Vec::new()),
        };
        let authorities =
            data.get("requestheader-client-ca-file").context("the API server has no aggregation layer")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
        Ok(Self {
            verifier: WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into()).build()?,
            names: list("requestheader-allowed-names")?,
            user_headers: list("requestheader-username-headers")?,
            group_headers: list("requestheader-group-headers")?,
            extra_prefixes: list("requestheader-extra-headers-prefix")?,
        })
    }
}

#[derive(Default)]
pub struct FrontProxy(Store<Option<Arc<Published>>>);

impl FrontProxy {
    pub async fn follow(self: Arc<Self>, client: Client) {
        let parse = |map: &ConfigMap| {
            let published = Published::parse(&map.data.clone().unwrap_or_default());
            published.inspect_err(|error| tracing::warn!(%error, "cannot serve custom metrics")).ok().map(Arc::new)
        };
        let named = Config::default().fields(&format!("metadata.name={CONFIG_MAP}"));
        self.0.follow(Api::namespaced(client, "kube-system"), named, parse, |_, _| {}).await;
    }

    pub fn published(&self) -> Result<Arc<Published>, Error> {
        self.0.read().values().flatten().next().cloned().ok_or(CertificateError::UnknownIssuer.into())
    }

    pub fn acceptor(self: Arc<Self>, served: Arc<Served>) -> Result<TlsAcceptor, Error> {
        let builder = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_client_cert_verifier(self).with_cert_resolver(served);
        // A resumed session would skip the check, and outlive a change of authority.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

impl std::fmt::Debug for FrontProxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(CONFIG_MAP)
    }
}

/// The last in the subject, as the API server reads it.
fn common_name(certificate: &CertificateDer) -> Option<String> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let name =
        certificate.tbs_certificate().subject().iter().filter(|attribute| attribute.oid == COMMON_NAME).last()?;
    DirectoryString::try_from(&name.value).ok().map(String::from)
}

impl ClientCertVerifier for FrontProxy {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let published = self.published()?;
        let verified = published.verifier.verify_client_cert(own, chain, now)?;
        let is_named =
            published.names.is_empty() || common_name(own).is_some_and(|name| published.names.contains(&name));
        if is_named { Ok(verified) } else { Err(CertificateError::ApplicationVerificationFailure.into()) }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.published()?.verifier.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.published()?.verifier.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rcgen::{CertificateParams, DnType, KeyPair};

    #[test]
    fn the_common_name_is_told_from_the_rest_of_the_subject() {
        for name in [Some("front-proxy-client"), None] {
            let mut params = CertificateParams::default();
            params.distinguished_name = rcgen::DistinguishedName::new();
            params.distinguished_name.push(DnType::OrganizationName, "aggregator");
            name.into_iter().for_each(|name| params.distinguished_name.push(DnType::CommonName, name));
            let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
            assert_eq!(common_name(certificate.der()).as_deref(), name);
        }
    }
}
