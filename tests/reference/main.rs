//! The public names: those in the code are those in docs/reference.md, and none that was released has gone.

mod docs;
mod in_code;
mod released;

use std::collections::BTreeSet;
use std::path::Path;

use regex_lite::Regex;

type Names = BTreeSet<String>;

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(idlefirst_tests::repository("").join(path)).unwrap()
}

fn captures(pattern: &str, text: &str) -> Names {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}
