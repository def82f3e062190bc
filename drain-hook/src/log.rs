//! Plain lines, written as best we can: a closed or full log stops nothing.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use idlefirst_core::text::plain;
use rustix::fs::OFlags;

const LONGEST_LINE: usize = 500;

fn line(message: &str) -> String {
    format!("drain-hook: {}\n", plain(message, LONGEST_LINE))
}

pub fn to_stderr(message: &str) {
    let _ = std::io::stderr().write_all(line(message).as_bytes());
}

/// The kubelet throws a hook's own output away, so this borrows that of the container's first process.
pub fn to_container(first_pid: Option<u32>, message: &str) {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let open = |pid| File::options().append(true).custom_flags(flags).open(format!("/proc/{pid}/fd/2")).ok();
    if first_pid.and_then(open).is_none_or(|mut log| log.write_all(line(message).as_bytes()).is_err()) {
        to_stderr(message);
    }
}
