//! Requests that no API server would send.

use super::*;

#[test]
fn a_malformed_oversized_or_unknown_request_gets_a_clear_answer() {
    let t = Test::shared();
    let (webhooks, restarts) = (t.webhooks(), || t.controllers().iter().map(Pod::restarts).sum::<i32>());
    let restarts_before = restarts();
    let review = |request| t.review(request);

    for (body, status, says) in [
        (String::new(), 400, "not an AdmissionReview"),
        (review(json!({"uid": null})), 400, "missing field `uid`"),
        (review(json!({})).replace("io/v1", "io/v9"), 400, "apiVersion"),
        (review(json!({"namespace": "../nodes"})), 400, "namespace"),
        (review(json!({"object": "deep"})).replace("\"deep\"", &"[".repeat(10_000)), 400, "recursion limit"),
        (" ".repeat((4 << 20) + 1), 413, "the limit of a review"),
    ] {
        for path in ["/inject/pod", "/guard"] {
            let reply = webhooks.post(path, body.clone()).unwrap();
            assert!(reply.status == status && reply.body.contains(says), "{path}, {says}: {reply:?}");
        }
    }
    assert_eq!(webhooks.post("/other", "{}").unwrap().status, 404);

    for (path, request, says) in [
        ("/inject/pod", json!({"kind": {"kind": "Secret"}}), "does not handle CREATE of Secret"),
        ("/inject/pod", json!({"operation": "DELETE"}), "does not handle DELETE of Pod"),
        ("/guard", json!({}), "does not handle CREATE of Pod"),
        ("/inject/pod", json!({"object": 7}), "not injected: spec.containers"),
        ("/inject/namespace", json!({"object": {"spec": []}}), "not injected: spec: must be a map"),
    ] {
        let response = &webhooks.post(path, review(request)).unwrap().json()["response"];
        assert_eq!(
            (&response["uid"], &response["allowed"], &response["patch"]),
            (&json!("7"), &json!(true), &Value::Null)
        );
        assert!(response["warnings"][0].as_str().unwrap().contains(says), "{response}");
    }

    let sound = webhooks.post("/inject/pod", review(json!({"object": labelled()}))).unwrap().json();
    assert_eq!(sound["response"]["patchType"], "JSONPatch");
    assert_eq!(restarts(), restarts_before);
    assert!(t.controller_metric(r#"admissions_total{webhook="guard",outcome="invalid"}"#) >= 7.0);
}
