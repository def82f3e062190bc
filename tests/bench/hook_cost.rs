//! What the hook adds to every pod: its file, which is kept in memory, and its process while it waits.

use idlefirst_tests::report::{Row, size};
use idlefirst_tests::*;

pub fn measure() -> Vec<Row> {
    let t = Test::private(1);
    let pod = t.worker("draining").gauge().pod();
    t.start_job(&pod, Job::sleep());
    t.delete(&pod);
    t.wait_draining(&pod);
    let hook = t.process("node1", "/idlefirst/drain-hook wait");
    let mut resident = 0.0_f64;
    holds_for(secs(size(2, 20)), "the hook waits", || {
        resident = resident.max(hook.resident_mb());
        t.is_working(&pod)
    });
    let bytes = repository("target/image/root/drain-hook").metadata().expect("the image is built").len();
    vec![
        Row::at_most("Hook file size", bytes as f64 / 1e6, 3.0, "MB"),
        Row::at_most("Hook resident memory while it waits", resident, 3.0, "MB"),
    ]
}
