//! Files in `/proc` and `/sys/fs/cgroup`, which go away under their reader.

use std::io;

use nix::errno::Errno;

/// Whether a read failed only because the process or cgroup no longer exists.
pub(crate) fn has_vanished(error: &io::Error) -> bool {
    matches!(error.raw_os_error().map(Errno::from_raw), Some(Errno::ENOENT | Errno::ESRCH | Errno::ENODEV))
}
