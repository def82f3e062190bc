//! Certificates that rotate, and a controller that is down. One cluster serves both, since each is costly to start.

use std::time::{SystemTime, UNIX_EPOCH};

use idlefirst_controller::tls::Identity;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use super::guard::wait_guarded;
use super::*;

#[test]
fn pods_are_injected_while_the_certificate_rotates_and_admitted_while_the_controller_is_down() {
    let t = Setup::private(1).value("controller.tls.lifetime=60s").start();
    rotation_misses_no_pod(&t);
    a_hanging_controller_stops_nothing(&t);
    an_expired_certificate_stops_nothing(&t);
    no_controller_stops_nothing(&t);
}

fn create_pod(t: &Test) -> Admitted {
    let unscheduled = patched(labelled(), json!({"spec": {"schedulerName": "none"}}));
    t.admit_in(&t.namespace, &unscheduled, "").expect("the pod is created")
}

/// From the moment that `helm install --wait` returns.
fn rotation_misses_no_pod(t: &Test) {
    let mut created = 0;
    let mut create_until_replaced = |what: &str, old: String| {
        let authorities: Vec<_> = old.split_inclusive("-----END CERTIFICATE-----\n").collect();
        assert!(!authorities.is_empty());
        eventually(what, || {
            created += 1;
            assert!(create_pod(t).has_hook(), "pod {created} was not injected");
            let bundle = t.ca_bundle();
            authorities.iter().all(|old| !bundle.contains(old))
        });
    };
    for _ in 0..count(1, 5) {
        create_until_replaced("the certificate has rotated", t.ca_bundle());
    }

    // What an operator does after a leak; the replicas are replaced meanwhile, as in an upgrade.
    let (secrets, old) = (Api::<Secret>::namespaced(t.client.clone(), SYSTEM_NAMESPACE), t.ca_bundle());
    let replica = t.controllers().remove(0).name_any();
    t.block_on(secrets.delete("idlefirst-controller-tls", &Default::default())).unwrap();
    t.kubectl(&["delete", "pod", "-n", SYSTEM_NAMESPACE, &replica, "--wait=false"]);
    create_until_replaced("the deleted certificate is distrusted", old);
    assert!(create_pod(t).has_hook());
    assert!(t.controller_metric(r#"certificate_expiry_timestamp_seconds{issuer="controller"}"#) > unix_now() as f64);
    println!("{created} pods were created during rotations, and each was injected");
}

fn unix_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// A busy pod whose eviction a working controller refuses.
fn guarded_pod(t: &Test, name: &str) -> String {
    let pod = t.worker(name).gauge().unhooked_pod();
    t.start_job(&pod, Job::sleep());
    wait_guarded(t, &pod);
    pod
}

fn assert_fails_open(t: &Test, guarded: &str) {
    assert!(!create_pod(t).has_hook(), "the controller answered");
    assert_eq!(t.evict(guarded, None).status, 201);
}

fn a_hanging_controller_stops_nothing(t: &Test) {
    let pod = guarded_pod(t, "hanging");
    eventually("both replicas are back", || t.controllers().len() == 2 && t.system_pods("controller").len() == 2);
    let pids = t.on_node("node1", "pgrep --full '^/idlefirst-controller .* serve'").replace('\n', " ");
    t.on_node("node1", &format!("kill -STOP {pids}"));
    assert_fails_open(t, &pod);
    t.on_node("node1", &format!("kill -CONT {pids}"));
}

/// The Secret is written as cert-manager writes it.
fn an_expired_certificate_stops_nothing(t: &Test) {
    let issue_at = |issued| {
        let identity = Identity::issue("idlefirst-controller.idlefirst.svc", issued, secs(3600)).unwrap();
        t.apply_object(json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own", "namespace": SYSTEM_NAMESPACE},
            "stringData": {"tls.crt": identity.certificate, "tls.key": identity.key, "ca.crt": identity.authority},
        }));
    };
    issue_at(unix_now());
    t.install(&["controller.tls.existingSecret=own", "controller.replicas=1"]);
    eventually("the old replicas have gone", || t.system_pods("controller").len() == 1);
    eventually("the given certificate is trusted", || t.admit(&labelled()).unwrap().has_hook());
    let pod = guarded_pod(t, "expired");

    issue_at(unix_now() - 7200);
    eventually("the expired one is served", || {
        t.webhooks().post("/check", "").is_err_and(|error| format!("{error:#}").to_lowercase().contains("expired"))
    });
    eventually("the API server has dropped its connections", || !t.admit(&labelled()).unwrap().has_hook());
    eventually("so has the guard's client", || t.evict(&pod, None).status == 201);
    assert!(!create_pod(t).has_hook());

    issue_at(unix_now());
    eventually("a renewed one is served with no restart", || t.admit(&labelled()).unwrap().has_hook());
}

fn no_controller_stops_nothing(t: &Test) {
    let pod = guarded_pod(t, "zero");
    t.kubectl(&["scale", "-n", SYSTEM_NAMESPACE, "deployment/idlefirst-controller", "--replicas=0"]);
    eventually("the controller has gone", || t.system_pods("controller").is_empty());
    assert_fails_open(t, &pod);
    t.worker("starts").uninjected().pod();
}
