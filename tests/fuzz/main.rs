#![no_main]

#[path = "../../sources/tests/readers/parsers.rs"]
mod parsers;

libfuzzer_sys::fuzz_target!(|input: &[u8]| parsers::check(input));
