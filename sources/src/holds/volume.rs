//! The layout of the shared volume, which is in memory. Folders have mode 0777 and files 0666, because a pod's
//! containers may run as different users. Running pods keep the hook that they started with, so this layout may only be
//! added to, and readers ignore the fields that they do not know.
//!
//! | Path under `/idlefirst` | Holds |
//! |---|---|
//! | `drain-hook` | the program |
//! | `v1/holds/run.*` | a hold, while the file has an exclusive `flock`. Its length is 1 while its command runs |
//! | `v1/holds/ttl.NAME` | a hold, until the file's modification time |
//! | `v1/holds/killed` | as many bytes as `run` holds have ended by a kill |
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

/// The space that is set aside, so that hooks can write their states even if the app fills the volume. It is enough for
/// sixteen containers.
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

    /// Makes the folders, and sets space aside for the hooks' states. The folders are open to every user and are not
    /// sticky, since one user must be able to remove another's ended holds.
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

    /// Opens the socket on which `drain-hook run` tells the sidecar that the holds have changed.
    pub fn listen_for_changes(&self) -> io::Result<UnixDatagram> {
        let _ = fs::remove_file(self.sidecar_socket());
        let socket = UnixDatagram::bind(self.sidecar_socket())?;
        fs::set_permissions(self.sidecar_socket(), Permissions::from_mode(0o666))?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    }

    /// Tells the sidecar that the holds have changed, and never blocks. If the message is lost, the sidecar finds the
    /// change the next time that it looks.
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
