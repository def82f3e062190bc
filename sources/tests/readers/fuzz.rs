//! Seeded mutation fuzzers for the parsers. `PROPTEST_CASES` makes a longer run, and `make fuzz` a guided one.

use idlefirst_sources::gauge::GaugeError;
use idlefirst_sources::{connections, proc};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::fixtures::{Tree, sample};
use crate::gauge_scan::{cases, scan};

/// Where, how many bytes to remove, and what to put there.
type Edit = (Index, usize, Vec<u8>);

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let byte = prop_oneof![4 => select(&b"\n\r\t \"\\{}[]():,=#-+.e019u\0"[..]), 1 => any::<u8>()];
    prop::collection::vec((any::<Index>(), 0..6usize, prop::collection::vec(byte, 0..4)), 1..6)
}

fn mutate(mut bytes: Vec<u8>, edits: &[Edit]) -> Vec<u8> {
    for (at, removed, added) in edits {
        let at = at.index(bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + removed), added.iter().copied());
    }
    bytes
}

const KEYS: [&str; 5] = ["a", "0", "1", "b c", "ü\"\\"];

fn json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![8 => (0..99u8).prop_map(Value::from), 1 => Just(Value::Null), 1 => Just("],\"\\".into())];
    leaf.prop_recursive(3, 40, 5, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((select(&KEYS[..]), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

/// What a pointer leads to in serde_json's tree.
fn follow<'a>(value: &'a Value, segments: &[&str]) -> Vec<&'a Value> {
    let Some((segment, rest)) = segments.split_first() else { return vec![value] };
    let next: Vec<&Value> = match (*segment, value) {
        ("*", Value::Array(elements)) => elements.iter().collect(),
        ("*", Value::Object(members)) => members.values().collect(),
        _ => value.pointer(&format!("/{segment}")).into_iter().collect(),
    };
    next.into_iter().flat_map(|value| follow(value, rest)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_reply_gives_the_same_answer_in_any_chunks(edits in edits(), chunk_size in 1..50usize) {
        for (reply, terms, _) in cases() {
            let reply = mutate(reply, &edits);
            let whole = scan(&reply, terms, usize::MAX);
            prop_assert_eq!(scan(&reply, terms, chunk_size), whole, "{} in {}", terms, reply.escape_ascii());
            prop_assert!(whole.iter().all(|count| count.is_finite() && *count >= 0.0));
        }
    }

    #[test]
    fn pointers_agree_with_serde_json(
        value in json(),
        segments in prop::collection::vec(prop_oneof![Just("*"), select(&KEYS[..])], 1..4),
        chunk_size in 1..20usize,
    ) {
        let found: Vec<_> = follow(&value, &segments).into_iter().filter(|value| !value.is_null()).collect();
        let sum = found.iter().map(|value| value.as_f64().ok_or(GaugeError::NotANumber)).sum();
        let expected = if found.is_empty() { Err(GaugeError::Absent) } else { sum };
        for reply in [format!("{value}"), format!("{value:#}")] {
            prop_assert_eq!(scan(reply.as_bytes(), &format!("/{}", segments.join("/")), chunk_size), expected);
        }
    }

    #[test]
    fn json_that_serde_json_takes_is_taken_and_json_cut_short_is_not(value in json(), edits in edits(), cut: Index) {
        let reply = format!("[{value}]").into_bytes();
        prop_assert_eq!(scan(&reply[..cut.index(reply.len())], "/z or 0", 5), Err(GaugeError::NotJson));
        let reply = mutate(reply, &edits[..1]);
        if serde_json::from_slice::<Value>(&reply).is_ok() {
            prop_assert_ne!(scan(&reply, "/z or 0", 5), Err(GaugeError::NotJson));
        }
    }

    #[test]
    fn damaged_proc_files_give_an_error_or_a_possible_answer(edits in edits()) {
        let proc = Tree::new();
        proc.process(7, "job", "S", "job").write("7/net/tcp", sample("proc-net-tcp.txt"));
        proc.write("7/net/tcp6", mutate(sample("proc-net-tcp6.txt"), &edits));
        proc.write("7/stat", mutate(std::fs::read(proc.root().join("7/stat")).unwrap(), &edits));
        prop_assert!(connections::peers(proc.root(), 7, &[8080]).iter().all(|peers| peers.len() >= 3));
        prop_assert!(proc::read(proc.root(), &[7]).iter().flatten().all(|process| process.command == "job"));
    }
}

#[test]
fn the_seeds_and_findings_of_the_guided_fuzzer_pass() {
    let files: Vec<_> = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/findings")).unwrap().collect();
    assert!(!files.is_empty());
    files.into_iter().for_each(|file| crate::parsers::check(&std::fs::read(file.unwrap().path()).unwrap()));
}
