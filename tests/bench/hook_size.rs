//! The hook's file, which every injected pod keeps in memory.

use idlefirst_tests::report::Row;
use idlefirst_tests::repository;

pub fn measure() -> Vec<Row> {
    let bytes = repository("target/image/root/drain-hook").metadata().expect("the image is built").len();
    vec![Row::at_most("Hook file size", bytes as f64 / 1e6, 3.0, "MB")]
}
