//! The layout of the shared volume, which is in memory. Folders are 0777 and files 0666, so UIDs may differ.
//! Old hooks live on in running pods, so it may only be added to. Readers ignore fields that they do not know.
//!
//! | Path under `/idlefirst` | Holds |
//! |---|---|
//! | `drain-hook` | the program |
//! | `v1/holds/run.*` | a hold, while the file has an exclusive `flock` |
//! | `v1/holds/ttl.NAME` | a hold, until the file's modification time |
//! | `v1/holds/killed` | a byte of length for each `run` hold whose command was killed. Such a hold has a length of 1 while it runs |
//! | `v1/hooks/CONTAINER.json` | a `HookState`, rewritten in place under `flock` |
//! | `v1/hooks/CONTAINER.alive` | a shared `flock` from each living hook |
//! | `v1/hooks/CONTAINER.turn` | an exclusive `flock` during the own preStop and the stop action |
//! | `v1/sidecar.lock`, `v1/sidecar.sock` | a shared `flock` from the sidecar, and the socket on which `run` wakes it |
//! | `v1/reserve` | 64 KiB, which a hook frees if the volume is full |

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use super::locks::{announce, is_locked};
use super::{Holds, HookStates};

/// Room for the states of sixteen containers.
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

    /// Makes the folders, open to every UID and not sticky, and sets room aside for the states of a drain.
    pub fn prepare(&self) -> io::Result<()> {
        for folder in [self.state.clone(), self.holds_dir(), self.states_dir()] {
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

    pub fn states(&self) -> HookStates {
        HookStates::new(self.states_dir(), self.reserve())
    }

    /// Shows that the sidecar is up, for as long as the file stays open.
    pub fn announce_sidecar(&self) -> io::Result<File> {
        announce(&self.state.join("sidecar.lock"))
    }

    pub fn sidecar_is_up(&self) -> bool {
        is_locked(&self.state.join("sidecar.lock")).unwrap_or(false)
    }

    /// The socket on which the sidecar hears that the holds have changed.
    pub fn listen_for_changes(&self) -> io::Result<UnixDatagram> {
        let _ = fs::remove_file(self.sidecar_socket());
        let socket = UnixDatagram::bind(self.sidecar_socket())?;
        fs::set_permissions(self.sidecar_socket(), Permissions::from_mode(0o666))?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    }

    /// Never blocks. A sidecar that misses a notification finds the change at its next look.
    pub fn notify_sidecar(&self) {
        let _ = UnixDatagram::unbound().and_then(|socket| {
            socket.set_nonblocking(true)?;
            socket.send_to(b"!", self.sidecar_socket())
        });
    }

    fn holds_dir(&self) -> PathBuf {
        self.state.join("holds")
    }

    fn states_dir(&self) -> PathBuf {
        self.state.join("hooks")
    }

    fn reserve(&self) -> PathBuf {
        self.state.join("reserve")
    }

    fn sidecar_socket(&self) -> PathBuf {
        self.state.join("sidecar.sock")
    }
}
