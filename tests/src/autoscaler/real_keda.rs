//! KEDA itself: its operator and its metrics adapter, as processes beside the control plane.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command};
use std::time::SystemTime;

use crate::settings::setting;
use crate::{Test, eventually, json, secs};

const GROUP_VERSION: &str = "external.metrics.k8s.io/v1beta1";
const ADAPTER_PORT: u16 = 6444;
/// Both the poll of KEDA and the sync of the HPA.
const PERIOD_SECONDS: u32 = 5;
/// For `Setup::controller_flags`.
pub const KEDA_CONTROLLER_FLAGS: &str = "--horizontal-pod-autoscaler-sync-period=5s";

/// It runs until it is dropped.
pub struct RealKeda([Child; 2]);

impl Test {
    /// With no ScaledObject yet.
    pub fn start_keda(&self) -> RealKeda {
        self.require_private();
        let folder = setting("KEDA").expect(
            "NOT RUN: set IDLEFIRST_TEST_KEDA to a folder with its programs `operator` and `adapter`, and its CRDs in `crds`",
        );
        self.kubectl(&["create", "-f", &format!("{folder}/crds")]);
        self.kubectl(&["wait", "--for=condition=established", "-f", &format!("{folder}/crds")]);
        // The two trust each other by one certificate.
        let (certificates, made) =
            (self.cluster_dir().join("keda"), rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
        fs::create_dir(&certificates).unwrap();
        for (file, text) in
            [("ca.crt", made.cert.pem()), ("tls.crt", made.cert.pem()), ("tls.key", made.signing_key.serialize_pem())]
        {
            fs::write(certificates.join(file), text).unwrap();
        }
        let kubeconfig = self.cluster.kubeconfig.display();
        let start = |program: &str, flags: &str| {
            let log = File::create(self.cluster_dir().join(format!("control/keda-{program}.log"))).unwrap();
            let mut command = Command::new(format!("{folder}/{program}"));
            command.args(flags.split_whitespace()).arg("--cert-dir").arg(&certificates);
            command
                .env("KUBECONFIG", &self.cluster.kubeconfig)
                .env("NO_PROXY", "*")
                .envs(self.cluster.settings.clone());
            command.env("WATCH_NAMESPACE", &self.namespace).env("KEDA_CLUSTER_OBJECT_NAMESPACE", &self.namespace);
            command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
        };
        let adapter = format!(
            "--secure-port={ADAPTER_PORT} --port=0 --metrics-service-address=passthrough:///127.0.0.1:9666
            --metrics-service-grpc-authority=localhost --authentication-kubeconfig={kubeconfig}
            --authorization-kubeconfig={kubeconfig} --lister-kubeconfig={kubeconfig}"
        );
        let operator = "--metrics-bind-address=0 --health-probe-bind-address=0";
        let keda = RealKeda([start("operator", operator), start("adapter", &adapter)]);
        self.register_api("keda", GROUP_VERSION, SocketAddr::new(self.ledger_address().ip(), ADAPTER_PORT));
        keda
    }

    /// Has KEDA give the Deployment a replica for each job that waits or runs, from zero and with no cool-down.
    /// It returns halfway between two polls, since a first job that just misses one waits a whole period longer.
    pub fn real_keda(&self, deployment: &str, most_replicas: usize) -> RealKeda {
        let keda = self.start_keda();
        let at_once = json!({
            "stabilizationWindowSeconds": 0, "policies": [{"type": "Pods", "value": most_replicas, "periodSeconds": 1}],
        });
        let url = format!("http://{}/unfinished", self.ledger_address());
        self.apply_object(json!({
            "apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": deployment},
            "spec": {
                "scaleTargetRef": {"name": deployment}, "minReplicaCount": 0, "maxReplicaCount": most_replicas,
                "pollingInterval": PERIOD_SECONDS, "cooldownPeriod": 0,
                "advanced": {"horizontalPodAutoscalerConfig": {"behavior": {"scaleUp": at_once, "scaleDown": at_once}}},
                "triggers": [{"type": "metrics-api", "metadata": {"url": url, "valueLocation": "jobs", "targetValue": "1"}}],
            },
        }));
        let metric = format!(
            "/apis/{GROUP_VERSION}/namespaces/{}/s0-metric-api-jobs?labelSelector=scaledobject.keda.sh%2Fname%3D{deployment}",
            self.namespace
        );
        eventually("KEDA serves the queue's length", || {
            self.call_api("GET", &metric, "").is_ok_and(|reply| reply.status == 200)
        });
        let served = SystemTime::now();
        let polled = eventually("KEDA polls the queue", || self.records().last_counted.filter(|at| *at > served));
        let halfway = polled + secs(PERIOD_SECONDS.into()) / 2;
        std::thread::sleep(halfway.duration_since(SystemTime::now()).unwrap_or_default());
        keda
    }
}

impl Drop for RealKeda {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|process| drop(process.kill().and_then(|()| process.wait())));
    }
}
