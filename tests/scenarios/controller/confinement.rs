//! What idlefirst's own tokens may write.

use kube::Api;
use kube::api::{Patch, PatchParams};

use super::*;

#[test]
fn an_agent_may_change_only_its_own_keys_on_its_own_nodes_pods() {
    let t = Test::shared();
    let annotated = json!({"metadata": {"annotations": {"owner": "team", DO_NOT_DISRUPT: "true"}}});
    let pod_on = |node| t.worker(node).stock().patch(annotated.clone()).patch(json!({"spec": {"nodeName": node}}));
    let (near, far) = (pod_on("node1").create_pod(), pod_on("node2").create_pod());
    let write = |api: &Api<Pod>, pod: &str, patch: &Value| {
        let result = t.block_on(api.patch(pod, &PatchParams::default().dry_run(), &Patch::Strategic(patch)));
        result.map(drop).map_err(|error| error.to_string())
    };
    let annotation = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
    let (state, release) = (annotation(STATE, "busy".into()), annotation(DO_NOT_DISRUPT, Value::Null));
    let agent = t.pods_as("idlefirst-agent", Some(&t.agent("node1")));
    let unbound = t.pods_as("idlefirst-agent", None);
    let controller = t.pods_as("idlefirst-controller", None);

    for key in idlefirst_core::objects::keys::PUBLISHED {
        assert_eq!(write(&agent, &near, &annotation(key, "1".into())), Ok(()), "{key}");
    }
    assert_eq!(write(&agent, &near, &release), Ok(()));
    assert_eq!(write(&controller, &far, &release), Ok(()));

    let image = json!({"spec": {"containers": [{"name": "worker", "image": BUSYBOX_IMAGE}]}});
    for (api, pod, patch, why) in [
        (&agent, &far, &state, "its own node"),
        (&unbound, &near, &state, "its own node"),
        (&agent, &near, &annotation("idlefirst.io/stop", "exec:true".into()), "only the annotations that it publishes"),
        (&agent, &near, &annotation("owner", "other".into()), "only the annotations that it publishes"),
        (&agent, &near, &annotation("owner", Value::Null), "only the annotations that it publishes"),
        (&agent, &near, &json!({"metadata": {"labels": {"app": "other"}}}), "labels"),
        (&agent, &near, &json!({"metadata": {"finalizers": ["example.com/stay"]}}), "finalizers"),
        (&agent, &near, &image, "spec"),
        (&controller, &far, &image, "spec"),
        (&controller, &far, &state, "may only remove"),
    ] {
        let refusal = write(api, pod, patch).expect_err(&patch.to_string());
        assert!(refusal.contains("idlefirst-confinement") && refusal.contains(why), "{patch}: {refusal}");
        assert_eq!(write(&t.api(), pod, patch), Ok(()), "others may: {patch}");
    }

    let nodes = Api::<Node>::all(controller.into_client());
    let allows = |patch: Value| {
        t.block_on(nodes.patch("node1", &PatchParams::default().dry_run(), &Patch::Merge(patch))).is_ok()
    };
    let cordon = json!({"spec": {"unschedulable": true}});
    assert_eq!(
        [annotation(DO_NOT_DISRUPT, "true".into()), annotation("owner", "other".into()), cordon].map(allows),
        [true, false, false]
    );
}
