//! One of each broker, and the workers' Deployments, each with a queue of its own.

use idlefirst_tests::*;

use super::workers::Worker;
use crate::real_programs::programs::Broker;

const HOSTS: [&str; 5] = ["redis", "postgres", "rabbitmq", "nats", "sqs"];
const RABBITMQ: &str = "busybox --install -s /tmp; export PATH=$PATH:/tmp HOME=/tmp RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_MNESIA_BASE=/tmp/db RABBITMQ_LOGS=- \
    RABBITMQ_LOG_BASE=/tmp RABBITMQ_ENABLED_PLUGINS_FILE=/tmp/plugins \
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+S 1 +sbwt none -rabbit loopback_users []'; exec /usr/lib/rabbitmq/bin/rabbitmq-server";
const ENVIRONMENT: [(&str, &str); 8] = [
    ("AWS_ENDPOINT_URL", "https://sqs"),
    ("AWS_REGION", "local"),
    ("AWS_DEFAULT_REGION", "local"),
    ("AWS_CA_BUNDLE", "/corpus/sqs.crt"),
    ("NODE_EXTRA_CA_CERTS", "/corpus/sqs.crt"),
    ("SSL_CERT_FILE", "/corpus/sqs.crt"),
    ("NODE_PATH", "/usr/local/node/node_modules"),
    ("JDK_JAVA_OPTIONS", "-Djavax.net.ssl.trustStore=/corpus/trust.p12 -Djavax.net.ssl.trustStorePassword=corpus"),
];

pub fn start(t: &Test) {
    Broker::Redis.start_as(t, "redis");
    Broker::Postgres.start_as(t, "postgres");
    t.real_pod("rabbitmq", &["sh", "-c", RABBITMQ], Some(5672));
    t.real_pod("nats", &["/usr/sbin/nats-server", "--jetstream", "--store_dir=/tmp"], Some(4222));
    t.real_pod_beside("sqs", &["python3", "/corpus/brokers.py"], Some(8000), &HOSTS[..4]);
}

/// A worker's Deployment and its queue.
pub struct Consumer<'t> {
    t: &'t Test,
    worker: Worker,
    pub name: String,
}

impl<'t> Consumer<'t> {
    /// Makes the queue, with these jobs in it.
    pub fn new(t: &'t Test, worker: &Worker, role: &str, jobs: &[&str]) -> Self {
        let consumer = Self { t, worker: *worker, name: format!("{}-{role}", worker.name()) };
        consumer.push(jobs);
        consumer
    }

    fn queue(&self) -> String {
        self.name.replace('-', "_")
    }

    pub fn push(&self, jobs: &[&str]) {
        let path = format!("/{}/{}/{}", self.worker.broker, self.queue(), jobs.join(","));
        assert_eq!(self.t.http("sqs", 8000, "POST", &path).unwrap().status, 200);
    }

    /// With the label alone.
    pub fn example(&self, grace: u32) -> Example<'t> {
        let example = self.t.example("rq").named(&self.name).grace(grace).command(|_| self.worker.command());
        let example = HOSTS.iter().fold(example, |example, host| example.host(host, host));
        // With no credentials an AWS client would go looking for some.
        let example = example.env("AWS_ACCESS_KEY_ID", "none").env("AWS_SECRET_ACCESS_KEY", "none");
        ENVIRONMENT.iter().fold(example, |example, (name, value)| example.env(name, value)).env("QUEUE", &self.queue())
    }

    pub fn runs(&self) -> Vec<Run> {
        let prefix = format!("{}-", self.name);
        self.t.records().runs.into_iter().filter(|run| run.worker.starts_with(&prefix)).collect()
    }

    pub fn cut(&self) -> usize {
        self.runs().iter().filter(|run| run.finished.is_none()).count()
    }

    pub fn wait_finished(&self, jobs: usize) {
        let finished = || self.runs().iter().filter(|run| run.finished.is_some()).count();
        eventually(&format!("{} has finished {jobs} jobs", self.name), || finished() >= jobs);
    }

    /// Waits until a worker has begun it.
    pub fn start_job(&self, kind: &str) -> Run {
        let earlier = self.runs().len();
        self.push(&[kind]);
        eventually(&format!("{} starts its job", self.name), || self.runs().into_iter().nth(earlier))
    }

    /// Returns at once.
    pub fn scale(&self, replicas: usize) {
        self.t.patch::<k8s_openapi::api::apps::v1::Deployment>(&self.name, json!({"spec": {"replicas": replicas}}));
    }
}
