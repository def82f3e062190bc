//! Making the real API server unreachable, slow or unwilling.

use std::process::{Command, Stdio};
use std::thread::sleep;

use serde_json::{Value, json};

use super::AGENT;
use crate::{SYSTEM_NAMESPACE, Test, eventually, secs};

impl Test {
    pub(super) fn while_cut_off(&self, node: &str, meanwhile: impl FnOnce()) {
        let rules = |action| {
            let rule = format!("$tables {action} $chain -p tcp --dport 6443 -j DROP");
            format!("for tables in iptables ip6tables; do for chain in OUTPUT FORWARD; do {rule}; done; done")
        };
        self.on_node(node, &rules("--insert"));
        meanwhile();
        self.on_node(node, &rules("--delete"));
    }

    pub(super) fn while_etcd_is_frozen(&self, meanwhile: impl FnOnce()) {
        let signal = |name| self.on_node("control", &format!("kill -{name} $(<{})", self.etcd_pid_file()));
        signal("STOP");
        meanwhile();
        signal("CONT");
        self.wait_api_server();
    }

    pub(super) fn while_the_watch_expires(&self, node: &str, meanwhile: impl FnOnce()) {
        let lists = || self.api_calls("idlefirst-agent").iter().filter(|call| lists_pods_of(call, node)).count();
        let before = lists();
        self.process(node, AGENT).frozen(|| {
            self.without_api_server(|| {
                // A watch that has been sent etcd's latest write does not expire.
                self.on_node("control", "NO_PROXY='*' etcdctl --command-timeout=60s put /unwatched 1");
                meanwhile();
            });
        });
        eventually("the agent has had to list its pods again", || lists() > before);
    }

    pub(super) fn without_api_server(&self, meanwhile: impl FnOnce()) {
        self.while_stopped("control", "kube-apiserver", meanwhile);
        self.wait_api_server();
    }

    fn wait_api_server(&self) {
        eventually("the API server is ready", || self.call_api("GET", "/readyz", "").is_ok_and(|r| r.status == 200));
    }

    fn etcd_pid_file(&self) -> String {
        self.cluster_dir().join("control/etcd.pid").display().to_string()
    }

    pub(super) fn while_throttled(&self, meanwhile: impl FnOnce()) {
        let api = "flowcontrol.apiserver.k8s.io/v1";
        let no_seats = json!({
            "nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"},
        });
        self.apply_object(json!({
            "apiVersion": api, "kind": "PriorityLevelConfiguration", "metadata": {"name": "no-seats"},
            "spec": {"type": "Limited", "limited": no_seats},
        }));
        let account = json!({"namespace": SYSTEM_NAMESPACE, "name": "idlefirst-agent"});
        let all =
            json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
        let rule = json!({"subjects": [{"kind": "ServiceAccount", "serviceAccount": account}], "resourceRules": [all]});
        self.apply_object(json!({
            "apiVersion": api, "kind": "FlowSchema", "metadata": {"name": "no-seats"},
            "spec": {"matchingPrecedence": 2, "priorityLevelConfiguration": {"name": "no-seats"}, "rules": [rule]},
        }));
        // Such a level still serves one call at a time, so an upload that never ends takes that turn.
        let mut upload = Command::new("curl");
        upload.args(["--silent", "--noproxy", "*", "--upload-file", "-", "--request", "POST", "--cacert"]);
        upload.arg(self.cluster_dir().join("pki/ca.crt")).stdin(Stdio::piped()).stdout(Stdio::null());
        upload.args(["--oauth2-bearer", &self.token_of("idlefirst-agent", Value::Null)]);
        upload.arg(format!("{}apis/events.k8s.io/v1/namespaces/default/events", self.config.cluster_url));
        let pods = self.pods_as("idlefirst-agent", None);
        let is_refused =
            || matches!(self.block_on(pods.get_opt("any")), Err(kube::Error::Api(status)) if status.code == 429);
        let mut uploads = Vec::new();
        eventually("an agent's calls get 429", || {
            // One that came before the rule took effect holds no turn.
            uploads.push(upload.spawn().expect("curl runs"));
            sleep(secs(1));
            is_refused() && is_refused()
        });
        meanwhile();
        for mut upload in uploads {
            upload.kill().and_then(|()| upload.wait()).unwrap();
        }
        assert_eq!(self.call_api("DELETE", &format!("/apis/{api}/flowschemas/no-seats"), "").unwrap().status, 200);
    }
}

fn lists_pods_of(call: &Value, node: &str) -> bool {
    let uri = call["requestURI"].as_str().unwrap_or_default();
    call["verb"] == "list" && call["objectRef"]["resource"] == "pods" && uri.contains(node)
}
