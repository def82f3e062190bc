//! Files in `/proc` and `/sys/fs/cgroup`, which go away under their reader.

use std::io;

use rustix::io::Errno;

/// Whether a read failed only because the process or cgroup no longer exists.
pub(crate) fn has_vanished(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::SRCH | Errno::NODEV))
}
