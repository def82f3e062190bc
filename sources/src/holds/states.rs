//! The hooks' state files in the shared volume. The gate, which says whether new holds are refused, is worked out from
//! them.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use idlefirst_core::drain::hook_state::HookState;
use idlefirst_core::objects::time::Moment;

use super::locks::{announce, is_locked, open_for_all};

/// A state file is normally locked for microseconds. If it is still locked after this many tries, its holder is frozen,
/// and we go on without the lock.
const LOCK_TRIES: u32 = 100;
const LOCK_RETRY: Duration = Duration::from_millis(2);
/// No more of a state file than this is read. It is far above the size of any state that a hook writes.
const MAX_STATE_BYTES: u64 = 64 * 1024;

/// One state and two lock files for each container whose hook has run.
#[derive(Debug, Clone)]
pub struct HookStates {
    dir: PathBuf,
    reserve: PathBuf,
}

impl HookStates {
    pub(super) fn new(dir: PathBuf, reserve: PathBuf) -> Self {
        Self { dir, reserve }
    }

    /// Shows that a hook of this container is alive, for as long as the returned file stays open.
    pub fn announce(&self, container: &str) -> io::Result<File> {
        announce(&self.path(container, "alive"))
    }

    pub fn hook_lives(&self, container: &str) -> bool {
        is_locked(&self.path(container, "alive")).unwrap_or(false)
    }

    /// Takes the lock for an action that must happen only once, such as the stop action. Two copies of a container's
    /// hook can run at once after a restart of the kubelet. Gives `None` while the other copy has the lock.
    pub fn try_turn(&self, container: &str) -> io::Result<Option<File>> {
        let file = open_for_all(&self.path(container, "turn"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The container's state, if it has one that can be read.
    pub fn read(&self, container: &str) -> Option<HookState> {
        let file = File::open(self.path(container, "json")).ok()?;
        lock_briefly(|| file.try_lock_shared());
        parse(&file)
    }

    /// Replaces the state with what `change` makes of it. The file is rewritten in place, because a second file would
    /// need free space, and the volume may be full.
    pub fn update(&self, container: &str, change: impl FnOnce(Option<HookState>) -> HookState) -> io::Result<()> {
        let file = open_for_all(&self.path(container, "json"))?;
        lock_briefly(|| file.try_lock());
        let json = serde_json::to_vec(&change(parse(&file)))?;
        match file.write_all_at(&json, 0) {
            Err(error) if error.kind() == ErrorKind::StorageFull => {
                let _ = fs::remove_file(&self.reserve);
                file.write_all_at(&json, 0)?;
            }
            written => written?,
        }
        file.set_len(json.len() as u64)
    }

    /// Whether new holds are refused. `closes` is given each container's state and whether its hook is alive, and says
    /// whether that state closes the gate.
    pub fn gate_is_closed(&self, mut closes: impl FnMut(&HookState, bool) -> bool) -> io::Result<bool> {
        for entry in fs::read_dir(&self.dir)? {
            let name = entry?.file_name();
            let Some(container) = name.to_str().and_then(|name| name.strip_suffix(".json")) else { continue };
            let lives = self.hook_lives(container);
            // A hook that could not write its state is draining all the same, so it closes the gate for as long as it
            // is alive.
            if self.read(container).map_or(lives, |state| closes(&state, lives)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives the earliest deadline that a hook has recorded. A state that is left over from an earlier drain is passed
    /// over.
    pub fn deadline(&self) -> Option<Moment> {
        let deadline = |entry: fs::DirEntry| {
            let container = entry.file_name().to_str()?.strip_suffix(".json")?.to_owned();
            let state = self.read(&container).filter(|state| state.deleted || self.hook_lives(&container))?;
            Some(state.deadline?.0)
        };
        fs::read_dir(&self.dir).ok()?.flatten().filter_map(deadline).min()
    }

    fn path(&self, container: &str, extension: &str) -> PathBuf {
        self.dir.join(format!("{container}.{extension}"))
    }
}

fn lock_briefly(try_lock: impl Fn() -> Result<(), TryLockError>) {
    for _ in 0..LOCK_TRIES {
        if !matches!(try_lock(), Err(TryLockError::WouldBlock)) {
            return;
        }
        std::thread::sleep(LOCK_RETRY);
    }
}

fn parse(file: &File) -> Option<HookState> {
    let mut json = Vec::new();
    file.take(MAX_STATE_BYTES).read_to_end(&mut json).ok()?;
    // Only the first JSON value is read. A writer that was killed before it shortened the file leaves the tail of an
    // older state behind it.
    serde_json::Deserializer::from_slice(&json).into_iter().next()?.ok()
}
