//! Manifests as people save them, and as kubectl reads them.

use serde_json::json;

use super::*;

#[test]
fn however_a_manifest_is_saved_the_result_is_the_same() {
    let utf16: Vec<u8> = format!("\u{feff}{WORKER}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let anchored = WORKER
        .replace("matchLabels:", "matchLabels: &labels")
        .replace("      labels:\n        app: worker", "      labels:\n        <<: *labels");
    let clean = output(INJECT, WORKER);
    for (name, saved) in [
        ("CRLF", WORKER.replace('\n', "\r\n").into_bytes()),
        ("byte-order mark", format!("\u{feff}{WORKER}").into()),
        ("PowerShell's UTF-16", utf16),
        ("no last newline", WORKER.trim_end().into()),
        ("comments", WORKER.replace('\n', "  # why\n").into()),
        ("Helm's output", format!("---\n# Source: a.yaml\n\n---\n# Source: b.yaml\n{WORKER}---\n...\n").into()),
        ("unquoted annotations", WORKER.replace('"', "").into()),
        ("anchors", anchored.into()),
    ] {
        assert_eq!(output(INJECT, saved), clean, "{name}");
    }
}

#[test]
fn a_label_or_annotation_is_the_text_that_was_typed() {
    let yaml =
        "{apiVersion: v1, kind: Service, metadata: {labels: {idlefirst.io/mode: off, version: 1.10, id: 007, on: y}}}";
    let expected = json!({"idlefirst.io/mode": "off", "version": "1.10", "id": "007", "on": "y"});
    assert_eq!(injected_objects(&output(INJECT, yaml))[0]["metadata"]["labels"], expected);
    let json = r#"{"apiVersion": "v1", "kind": "Service", "metadata": {"annotations": {"a": true, "b": 8080}}}"#;
    assert_eq!(injected_objects(json)[0]["metadata"]["annotations"], json!({"a": "true", "b": "8080"}));
}

#[test]
fn other_values_keep_the_meaning_that_they_have_to_kubectl() {
    let yaml = "apiVersion: v1\nkind: Other\nmode: 0644\nflag: on\nbase: &b {a: 1, b: 1}\nmerged: {<<: [*b, {b: 2, c: 2}], a: 3}\n";
    let object = &injected_objects(&output(INJECT, yaml))[0];
    assert_eq!((&object["mode"], &object["flag"]), (&json!(420), &json!(true)));
    assert_eq!(object["merged"], json!({"a": 3, "b": 1, "c": 2}));
}

#[test]
fn awkward_text_survives_the_trip_through_yaml() {
    let long = "word ".repeat(60);
    let texts = [
        "on",
        "y",
        "N",
        "0644",
        "1e3",
        "1_000",
        "0x1F",
        "+1",
        ".5",
        "12345678901234567890123",
        "~",
        "null",
        "",
        " a ",
        "<<",
        "a: b",
        "a #b",
        "- a",
        "*a",
        "a\n",
        "a\n\n",
        "\n a\nb",
        " a\nb ",
        "a\r\nb",
        "a\tb",
        "\u{1b}\u{85}\u{2028}\u{feff}",
        "a\u{2028}b\nc",
        "---\n...\n",
        "é😀",
        &long,
    ];
    let data: Value = texts.iter().map(|text| (text.to_string(), json!(text))).collect();
    let object =
        json!({"apiVersion": "v1", "kind": "Other", "data": data, "list": texts.as_slice(), "empty": [{}, [], null]});
    let yaml = output(&[INJECT, &["-o", "yaml"]].concat(), object.to_string());
    assert_eq!(injected_objects(&yaml), [object]);
}

#[test]
fn input_without_end_is_refused() {
    let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x]\n");
    for level in 1..20 {
        bomb += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 8].join(", "));
    }
    assert!(refusal(bomb).contains("aliases expand"));
    assert!(refusal(format!("a: {}{}", "[".repeat(200), "]".repeat(200))).contains("nested too deeply"));
}

#[test]
fn a_template_that_was_not_rendered_says_so() {
    assert!(refusal(WORKER.replace("worker:1.10", "{{ .Values.image }}")).contains("line 22: a key must be text"));
}

#[test]
fn text_that_starts_with_a_tab_is_quoted_because_kubectl_refuses_it_in_a_block() {
    let json = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "\tb\nc", "d": "e\n\tf\n"}, "n": 25.0});
    let yaml = output(&[INJECT, &["-o", "yaml"]].concat(), json.to_string());
    assert!(yaml.ends_with("  a: \"\\tb\\nc\"\n  d: |\n    e\n    \tf\n\"n\": 25\n"), "{yaml}");
}

#[test]
fn a_slip_that_is_hard_to_see_is_named() {
    for (input, cause) in [
        (WORKER.replace("kind: Deployment", "kind: DEPLOYMENT"), "write Deployment"),
        (WORKER.replace("kind: Deployment", "kind:\u{a0}Deployment"), "no-break space"),
        (WORKER.replace("  selector", "\u{a0}\u{a0}selector"), "no-break space"),
        (WORKER.replace("mode: job", "mode: job\u{a0}"), "no-break space"),
        ("{\n  // a note\n  \"kind\": \"Pod\"\n}".into(), "line 2: JSON has no comments"),
        ("/* a note */ {}".into(), "JSON has no comments"),
    ] {
        let said = refusal(input);
        assert!(said.contains(cause), "{cause}: {said}");
    }
}
