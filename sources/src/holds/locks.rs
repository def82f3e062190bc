//! Files that every UID of the pod can use, and locks by which a process shows that it lives.

use std::fs::{File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Opens a file for reading and writing, and makes it if need be, with mode 0666 whatever the umask.
pub(super) fn open_for_all(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    // Refused for another UID's file, whose maker has done the same.
    let _ = file.set_permissions(Permissions::from_mode(0o666));
    Ok(file)
}

/// Takes a shared lock, so that any number of processes can show at once that they live.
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
        // Another asker holds the lock exclusively for an instant, which it can only while nobody is announced.
        Err(TryLockError::WouldBlock) => Ok(file.try_lock_shared().is_ok()),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
