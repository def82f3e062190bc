//! `inject` and `uninject`.

use serde_json::json;

use super::*;

#[test]
fn a_deployment_gets_the_hook() {
    insta::assert_snapshot!(output(INJECT, WORKER));
}

#[test]
fn injecting_twice_changes_nothing_and_uninject_gives_the_original() {
    let once = output(INJECT, WORKER);
    assert_eq!(output(INJECT, &once), once);
    assert_eq!(output(&["uninject", "-f", "-"], &once), WORKER);
}

#[test]
fn every_kind_with_a_pod_is_injected_in_a_list_too_and_a_custom_kind_of_the_same_name_is_not() {
    let metadata = json!({"labels": {"idlefirst.io/mode": "job"}, "annotations": {"idlefirst.io/drain-timeout": "1m"}});
    let template = json!({"metadata": metadata, "spec": {"containers": [{"name": "app"}]}});
    let object = |api: &str, kind: &str| json!({"apiVersion": api, "kind": kind, "spec": {"template": template}});
    let mut objects =
        ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"].map(|kind| object("apps/v1", kind)).to_vec();
    objects.push(object("batch/v1", "Job"));
    objects.push(
        json!({"apiVersion": "batch/v1", "kind": "CronJob", "spec": {"jobTemplate": {"spec": {"template": template}}}}),
    );
    objects.push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}));
    objects.push(object("batch.volcano.sh/v1alpha1", "Job"));

    let separate = injected_objects(&objects.iter().map(Value::to_string).collect::<String>());
    let count = |text: &str| separate.iter().map(|object| object.to_string().matches(text).count()).collect::<Vec<_>>();
    assert_eq!(count(r#""/idlefirst/drain-hook","wait""#), [1, 1, 1, 1, 1, 1, 1, 0]);
    assert_eq!(count("--batch=true"), [0, 0, 0, 0, 1, 1, 0, 0]);
    assert_eq!(separate[7], objects[7]);

    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    assert_eq!(injected_objects(&list.to_string())[0]["items"], json!(separate));
}

#[test]
fn json_comes_back_as_json() {
    let json = injected_objects(WORKER)[0].to_string();
    assert_eq!(serde_json::from_str::<Value>(&output(INJECT, &json)).unwrap().to_string(), json);
}

#[test]
fn a_workload_that_is_passed_over_says_why() {
    let unlabelled = WORKER.replace("        idlefirst.io/mode: job\n", "");
    let misplaced = unlabelled.replace("metadata:\n  name", "metadata:\n  labels:\n    idlefirst.io/mode: job\n  name");
    let custom = WORKER.replace("apps/v1", "example.com/v1");
    for (input, why) in [
        (custom, "the webhook injects any pod"),
        (unlabelled, "it has no idlefirst.io/mode"),
        (misplaced, "move it to spec.template.metadata.labels"),
    ] {
        let run = run(INJECT, &input);
        assert_eq!((run.succeeded, run.stdout), (true, input));
        assert!(
            run.stderr.contains("document 1 (Deployment/worker): not injected") && run.stderr.contains(why),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn a_bad_manifest_names_its_document_and_field_and_nothing_is_printed() {
    let second = |from: &str, to: &str| refusal(format!("{WORKER}---\n{}", WORKER.replace(from, to)));
    let at = "document 2 (Deployment/worker): spec.template";
    assert_eq!(second("  template:", "  tempalte:"), format!("{at}: is missing"));
    assert_eq!(second("      - name: worker", "        name: worker"), format!("{at}.spec.containers: must be a list"));
    assert_eq!(
        second("io/holds", "io/hodls"),
        format!("{at}.metadata.annotations[idlefirst.io/hodls]: is not a setting: did you mean idlefirst.io/holds?")
    );
    assert_eq!(second("kind: Deployment\n", ""), "document 2: kind: is missing, so this is not a Kubernetes object");
    assert!(second("  name: worker\nspec", "  name: [worker\nspec").starts_with("document 2, line "));
    assert_eq!(refusal("# nothing\n"), "holds no objects");
    let list = r#"{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a\u001b"}}]}"#;
    assert_eq!(
        refusal(list),
        r"document 1 (Pod/a\u{1b}): items[0].spec.containers: is missing: a pod needs a container"
    );
}
