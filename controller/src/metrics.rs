//! What `/metrics` shows.

use std::time::Duration;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::cache::Caches;

type Labels<const N: usize> = [(&'static str, &'static str); N];

const SECONDS: [f64; 10] = [0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1.0, 5.0];

#[derive(Clone, Copy)]
pub enum Webhook {
    /// The path says whether the API server saw the label on the namespace.
    Inject {
        namespace_is_labelled: bool,
    },
    Guard,
    KeepGrace,
    ScaleDown,
    Check,
}

impl Webhook {
    pub fn name(self) -> &'static str {
        match self {
            Self::Inject { .. } => "inject",
            Self::Guard => "guard",
            Self::KeepGrace => "keep-grace",
            Self::ScaleDown => "scale-down",
            Self::Check => "check",
        }
    }
}

/// How a request ended. In a dry run of the chart, how it would have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Injected,
    /// Nothing to inject, or no reason to refuse.
    Passed,
    /// A pod that should have the hook was admitted without.
    Failed,
    Refused,
    /// Not a request for this webhook.
    Invalid,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Injected => "injected",
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::Invalid => "invalid",
        }
    }
}

pub struct Metrics {
    registry: Registry,
    admissions: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pods: Gauge,
    /// A family, so that it is absent and not zero while the expiry is unknown.
    certificate_expiry: Family<Labels<1>, Gauge>,
    pub certificate_errors: Counter,
    pub sweeps: Counter,
    pub sweep_errors: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("idlefirst_controller"),
            admissions: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            pods: Gauge::default(),
            certificate_expiry: Family::default(),
            certificate_errors: Counter::default(),
            sweeps: Counter::default(),
            sweep_errors: Counter::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("admissions", "Admission requests, by how they ended", metrics.admissions.clone());
        registry.register("admission_duration_seconds", "Time to answer a request", metrics.durations.clone());
        registry.register("managed_pods", "Labelled pods in the cache", metrics.pods.clone());
        let expiry = metrics.certificate_expiry.clone();
        registry.register("certificate_expiry_timestamp_seconds", "When the served certificate ends", expiry);
        registry.register(
            "certificate_errors",
            "Failed updates of the certificate",
            metrics.certificate_errors.clone(),
        );
        registry.register("sweeps", "Pods whose protection the sweeper lifted", metrics.sweeps.clone());
        registry.register("sweep_errors", "Failed tries to lift protection", metrics.sweep_errors.clone());
        // These start at zero, or `increase` would miss the first pod that went without a hook.
        let inject = Webhook::Inject { namespace_is_labelled: false };
        for (webhook, outcome) in
            [(inject, Outcome::Injected), (inject, Outcome::Failed), (Webhook::Guard, Outcome::Refused)]
        {
            drop(metrics.admissions.get_or_create(&[("webhook", webhook.name()), ("outcome", outcome.name())]));
        }
        metrics
    }

    pub fn admission(&self, webhook: Webhook, outcome: Outcome, took: Duration) {
        let webhook = ("webhook", webhook.name());
        self.admissions.get_or_create(&[webhook, ("outcome", outcome.name())]).inc();
        self.durations.get_or_create(&[webhook]).observe(took.as_secs_f64());
    }

    pub fn certificate_expires(&self, unix_seconds: u64) {
        self.certificate_expiry.get_or_create(&[("issuer", "controller")]).set(unix_seconds.cast_signed());
    }

    pub fn encode(&self, caches: &Caches) -> String {
        self.pods.set(caches.pods.read().len() as i64);
        let mut page = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_text::encode(&mut page, &self.registry);
        page
    }
}
