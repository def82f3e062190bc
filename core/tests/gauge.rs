//! The gauge grammar, as people type it.

use idlefirst_core::policy::gauge::{Gauge, Operand};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SPELLINGS: &[(&str, &[&str])] = &[
    (
        r#":9090/metrics#jobs{queue="a"}"#,
        &[
            "9090/metrics#jobs{queue='a'}",
            " :9090/metrics # jobs { queue = \"a\", }\n",
            "http://localhost:9090/metrics#jobs{queue=a}",
            "HTTP://127.0.0.1:9090/metrics#jobs{queue==\"a\"}",
            "[::1]:9090/metrics#+jobs{queue=a}",
        ],
    ),
    (
        ":80/nginx_status#Reading + Writing - 1",
        &["http://localhost/nginx_status#Reading+Writing-1", ":80/nginx_status#Reading: + Writing: \u{2212} 1.0"],
    ),
    (":80/status?json#/active processes - 1", &[":80/status?json#/active processes -1"]),
    (":80/status#active processes - 1", &[":80/status#active  processes-1"]),
    (":9191/#jobs or 0 + b or 0", &[":9191#jobs OR 0+b or vector(0)", ":9191/#jobs{}or 0.0 + 'b' or 0"]),
    (":1/s#/w/*/max - /w/*/free", &[":1/s#/w/*/max-/w/*/free"]),
    (":1/s#/pool-1/in-flight or 0", &[]),
    (":1/s#/a~1b/c~0d", &[]),
    (r#":1/s#"in-flight" + "5""#, &[":1/s#'in-flight'+'5'"]),
    (r#":1/s#"/a - b""#, &[]),
    (r#":1/m#vllm:running{a!="say \"hi\"\n",b="C:\\ # }"}"#, &[r#":1/m#vllm:running{a!='say "hi"\n' b="C:\\ # }"}"#]),
    (":1/m#-free + 5", &[]),
    (":1/m#orders or 0", &[]),
    (":8080/count", &["8080/count#"]),
    (":8080/?n", &[":8080?n"]),
];

#[test]
fn every_spelling_reads_as_the_plain_one() {
    for (plain, others) in SPELLINGS {
        let gauge: Gauge = plain.parse().unwrap();
        assert_eq!(gauge.to_string(), *plain);
        for other in *others {
            assert_eq!(other.parse().as_ref(), Ok(&gauge), "{other}");
        }
    }
}

#[test]
fn a_pointer_is_split_and_unescaped() {
    let gauge: Gauge = ":8080/stats#/a~1b/*/c d-e - 2".parse().unwrap();
    assert_eq!((gauge.port, gauge.path.as_str()), (8080, "/stats"));
    let terms: Vec<_> = gauge.terms.into_iter().map(|term| (term.subtract, term.operand)).collect();
    let pointer = Operand::Pointer(vec!["a/b".into(), "*".into(), "c d-e".into()]);
    assert_eq!(terms, [(false, pointer), (true, Operand::Constant(2.0))]);
}

#[test]
fn a_wrong_gauge_is_refused_with_its_cause() {
    for (text, cause) in [
        ("", "no port"),
        ("/metrics#jobs", "no port"),
        ("jobs_running", "start with the port"),
        (":0/m", "not a port"),
        (":65536/m", "not a port"),
        (":metrics/m", "not a port"),
        ("https://localhost:1/m", "plain HTTP"),
        ("http://other.example:80/m", "the pod itself"),
        ("localhost@other.example:80/m", "the pod itself"),
        ("192.0.2.1:80/m", "the pod itself"),
        (":1/m\r\nX-Header: 1#jobs", "its path holds '\\r'"),
        (":1/metrics jobs", "put # between"),
        (":1/m#jobs +", "ends in + or -"),
        (":1/m#jobs * 2", "join terms"),
        (":1/m#{a=\"b\"}", "no term starts"),
        (":1/m#sum(jobs)", "functions"),
        (":1/m#jobs{a=~\"b.*\"}", "regex"),
        (":1/m#jobs{a=\"b}", "quote is never closed"),
        (":1/m#jobs{a=\"b\"", "{ is never closed"),
        (":1/m#jobs{a}", "cannot read a label"),
        (":1/m#jobs{a=\u{201c}b\u{201d}}", "cannot read a label"),
        (r#":1/m#jobs{a="C:\tmp"}"#, "backslash"),
        (":1/m#jobs or 1", "only 0"),
        (":1/m#jobs or other", "only 0"),
        (":1/m#/a + b", "mixes"),
        (":1/m#1 + 2", "only constants"),
        (":1/m#\"\"", "not a name"),
        (&format!(":1/m#a{}", "+a".repeat(16)), "over 16 terms"),
        (&format!(":1/m#a{{{}}}", "b=c,".repeat(17)), "over 16 label"),
        (&format!(":1/m#{}", "a".repeat(2000)), "over 1024 bytes"),
    ] {
        let message = text.parse::<Gauge>().unwrap_err().to_string();
        assert!(message.contains(cause), "{text:?} gave: {message}");
    }
}

fn mutated() -> impl Strategy<Value = String> {
    let seeds: Vec<&str> = SPELLINGS.iter().flat_map(|(plain, others)| others.iter().chain([plain])).copied().collect();
    let edit = (any::<prop::sample::Index>(), 0..3usize, "( or | or 0|[-+/*~{}=!,:#'\"\\\\ \r\n\u{2212}ü01e.a]){0,3}");
    (prop::sample::select(seeds), prop::collection::vec(edit, 1..4)).prop_map(|(seed, edits)| {
        let mut chars: Vec<char> = seed.chars().collect();
        for (at, removed, added) in edits {
            let at = at.index(chars.len() + 1);
            chars.splice(at..chars.len().min(at + removed), added.chars());
        }
        chars.into_iter().collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_refused_on_one_line_or_reads_back_the_same(texts in prop::collection::vec(mutated(), 20)) {
        for text in texts {
            match text.parse::<Gauge>() {
                Ok(gauge) => {
                    prop_assert!(gauge.path.starts_with('/') && gauge.path.bytes().all(|b| b.is_ascii_graphic()));
                    prop_assert_eq!(gauge.to_string().parse(), Ok(gauge), "{:?}", text);
                }
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{:?}", error),
            }
        }
    }
}
