//! Keeps the Secret, the CA bundles and the served certificate in step. Every replica runs it, with no leader:
//! each write names the version that it replaces, and the loser of a race reads again.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use serde_json::json;

use super::keyring::{Keyring, settle_time};
use super::served::{Served, certified};
use super::trust::{self, Configurations};
use crate::metrics::Metrics;

/// The version is in the name, so that a later format can stand beside it during an upgrade.
const KEYRING: &str = "keyring.v1.json";
const ROUND_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(2);

/// Who makes the certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Issuer {
    /// The controller, which also rotates it.
    Controller,
    /// Someone else, such as cert-manager, who writes tls.crt, tls.key and ca.crt.
    External,
}

pub struct Rotator {
    pub client: Client,
    pub namespace: String,
    pub secret: String,
    pub configuration: String,
    /// An APIService that must trust the certificate too.
    pub api_service: Option<&'static str>,
    /// The name by which the API server calls the Service.
    pub dns_name: String,
    pub issuer: Issuer,
    pub lifetime: Duration,
    pub served: Arc<Served>,
    pub metrics: Arc<Metrics>,
}

/// The keyring that this replica last saw trusted, and since when.
struct Trusted {
    keyring: Keyring,
    since: Instant,
}

impl Rotator {
    pub async fn run(self) {
        let mut changes = self.changes();
        let mut trusted = Trusted { keyring: Keyring::default(), since: Instant::now() };
        let mut last_fault = String::new();
        loop {
            let round = tokio::time::timeout(ROUND_TIMEOUT, self.round(&mut trusted)).await;
            let pause = match round.context("the API server did not answer").flatten() {
                Ok(()) => {
                    last_fault.clear();
                    settle_time(self.lifetime) / 2
                }
                Err(error) if lost_a_race(&error) => Duration::from_millis(100),
                Err(error) => {
                    self.metrics.certificate_errors.inc();
                    let fault = format!("{error:#}");
                    if fault != last_fault {
                        tracing::warn!(error = fault, secret = self.secret, "cannot update the certificate");
                    }
                    last_fault = fault;
                    RETRY
                }
            };
            let _ = tokio::time::timeout(pause, changes.next()).await;
            // Should another tool keep rewriting the bundle, the contest stays slow.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        let named = |name: &str| watcher::Config::default().fields(&format!("metadata.name={name}"));
        let secret = watcher(self.secrets(), named(&self.secret)).default_backoff().map(drop).boxed();
        let configurations = trust::apis(&self.client)
            .map(|api| watcher(api, named(&self.configuration)).default_backoff().map(drop).boxed());
        let api_service = self
            .api_service
            .map(|name| watcher(trust::api_services(&self.client), named(name)).default_backoff().map(drop).boxed());
        stream::select_all(configurations.into_iter().chain([secret]).chain(api_service))
            .ready_chunks(16)
            .map(drop)
            .boxed()
    }

    async fn round(&self, trusted: &mut Trusted) -> anyhow::Result<()> {
        // Read before the Secret: a bundle that we write then never comes from an older Secret than the one it replaces.
        let configurations = Configurations::read(&self.client, &self.configuration, self.api_service).await?;
        let secret = self.secrets().get_opt(&self.secret).await.context("reading the Secret")?;
        match self.issuer {
            Issuer::Controller => self.issue(secret, &configurations, trusted).await,
            Issuer::External => self.adopt(&secret.context("the Secret does not exist yet")?, &configurations).await,
        }
    }

    async fn adopt(&self, secret: &Secret, configurations: &Configurations) -> anyhow::Result<()> {
        let required = |key| entry(secret, key).with_context(|| format!("the Secret has no {key}"));
        let (chain, key) = (required("tls.crt")?, required("tls.key")?);
        certified(chain, key)?;
        configurations.trust(&self.configuration, required("ca.crt")?).await?;
        if self.served.set(chain, key)? {
            tracing::info!("serving a new certificate");
        }
        Ok(())
    }

    async fn issue(
        &self,
        secret: Option<Secret>,
        configurations: &Configurations,
        trusted: &mut Trusted,
    ) -> anyhow::Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
        let secret = match secret {
            Some(secret) => secret,
            None => self.recreate_secret().await?,
        };
        let stored = stored_keyring(&secret);
        let keyring = match &stored {
            Some(stored) => stored.renewed(&self.dns_name, now, self.lifetime)?,
            None => trusted.keyring.replaced(&self.dns_name, now, self.lifetime)?,
        };
        if stored.as_ref() != Some(&keyring) {
            self.store(secret, &keyring).await?;
        }
        configurations.trust(&self.configuration, keyring.bundle().as_bytes()).await?;
        if trusted.keyring.identities.last() != keyring.identities.last() {
            trusted.since = Instant::now();
        }
        trusted.keyring = keyring;
        if let Some(identity) = trusted.keyring.to_serve(now, trusted.since.elapsed(), self.lifetime) {
            if self.served.set(identity.certificate.as_bytes(), identity.key.as_bytes())? {
                tracing::info!(expires = identity.expires, "serving a new certificate");
            }
            self.metrics.certificate_expires(identity.expires);
        }
        Ok(())
    }

    /// By apply, since RBAC can confine that to one name, and a plain create it cannot.
    async fn recreate_secret(&self) -> anyhow::Result<Secret> {
        let empty = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.secret}});
        let created =
            self.secrets().patch(&self.secret, &PatchParams::apply(crate::names::NAME), &Patch::Apply(empty)).await;
        created.context("creating the Secret")
    }

    async fn store(&self, mut secret: Secret, keyring: &Keyring) -> anyhow::Result<()> {
        secret.data.get_or_insert_default().insert(KEYRING.into(), ByteString(serde_json::to_vec(keyring)?));
        let params = PostParams { field_manager: Some(crate::names::NAME.into()), ..PostParams::default() };
        self.secrets().replace(&self.secret, &params, &secret).await.context("writing the Secret")?;
        tracing::info!(certificates = keyring.identities.len(), "stored the certificates");
        Ok(())
    }
}

fn entry<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(secret.data.as_ref()?.get(key)?.0.as_slice()).filter(|bytes| !bytes.is_empty())
}

/// `None` if it is absent or damaged.
fn stored_keyring(secret: &Secret) -> Option<Keyring> {
    let keyring: Keyring = serde_json::from_slice(entry(secret, KEYRING)?).ok()?;
    let sound = keyring.identities.iter().all(|one| certified(one.certificate.as_bytes(), one.key.as_bytes()).is_ok());
    sound.then_some(keyring)
}

fn lost_a_race(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}
