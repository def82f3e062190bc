//! Files that every user of the pod can open, and locks by which a process shows that it is alive.

use std::fs::{File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Opens a file for reading and writing, and makes it if need be, with mode 0666 whatever the umask.
pub(super) fn open_for_all(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    // This fails for a file that another user has made. That does no harm, since that user has set the same mode.
    let _ = file.set_permissions(Permissions::from_mode(0o666));
    Ok(file)
}

/// Shows that this process is alive, for as long as the returned file stays open. The lock is shared, so several
/// processes can do so at once.
pub(super) fn announce(path: &Path) -> io::Result<File> {
    let file = open_for_all(path)?;
    file.lock_shared()?;
    Ok(file)
}

/// Whether a living process has announced itself on this file.
pub(super) fn is_locked(path: &Path) -> io::Result<bool> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        opened => opened?,
    };
    match file.try_lock() {
        Ok(()) => Ok(false),
        // The lock may be held by another caller of this function, and not by a process that has announced itself. Such
        // a caller's lock is exclusive, so a shared lock tells the two apart: it succeeds only beside an announcement.
        Err(TryLockError::WouldBlock) => Ok(file.try_lock_shared().is_ok()),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
