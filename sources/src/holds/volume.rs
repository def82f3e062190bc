//! The layout of the shared volume, and files in it that every UID of the pod can use.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use super::{Holds, Records};

/// Room for the records of sixteen containers.
const RESERVE_BYTES: usize = 64 * 1024;

/// The state that a pod's hooks, sidecar and `drain-hook run` share.
#[derive(Debug, Clone)]
pub struct Volume {
    state: PathBuf,
}

impl Volume {
    pub fn new(mount: &Path) -> Self {
        Self { state: mount.join("v1") }
    }

    /// Makes the folders, open to every UID and not sticky, and sets room aside for the records of a drain.
    pub fn prepare(&self) -> io::Result<()> {
        for folder in [self.state.clone(), self.holds_dir(), self.records_dir()] {
            match fs::create_dir(&folder) {
                Ok(()) => fs::set_permissions(&folder, Permissions::from_mode(0o777))?,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        fs::write(self.reserve(), [0; RESERVE_BYTES])
    }

    pub fn holds(&self) -> Holds {
        Holds::new(self.holds_dir())
    }

    pub fn records(&self) -> Records {
        Records::new(self.records_dir(), self.reserve())
    }

    /// Shows that the sidecar is up, for as long as the file stays open.
    pub fn announce_sidecar(&self) -> io::Result<File> {
        announce(&self.state.join("sidecar.lock"))
    }

    pub fn sidecar_is_up(&self) -> bool {
        is_locked(&self.state.join("sidecar.lock")).unwrap_or(false)
    }

    /// The socket on which the sidecar hears that the holds have changed.
    pub fn listen_for_pokes(&self) -> io::Result<UnixDatagram> {
        let _ = fs::remove_file(self.poke_socket());
        let socket = UnixDatagram::bind(self.poke_socket())?;
        fs::set_permissions(self.poke_socket(), Permissions::from_mode(0o666))?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    }

    /// Never blocks. A sidecar that misses a poke finds the change at its next look.
    pub fn poke_sidecar(&self) {
        let _ = UnixDatagram::unbound().and_then(|socket| {
            socket.set_nonblocking(true)?;
            socket.send_to(b"!", self.poke_socket())
        });
    }

    fn holds_dir(&self) -> PathBuf {
        self.state.join("holds")
    }

    fn records_dir(&self) -> PathBuf {
        self.state.join("hooks")
    }

    fn reserve(&self) -> PathBuf {
        self.state.join("reserve")
    }

    fn poke_socket(&self) -> PathBuf {
        self.state.join("sidecar.sock")
    }
}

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
