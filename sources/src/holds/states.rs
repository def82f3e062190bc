//! The hooks' states in the shared volume, and the gate, which is read from them.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use idlefirst_core::drain::hook_state::HookState;
use idlefirst_core::objects::time::Moment;

use super::locks::{announce, is_locked, open_for_all};

/// A state is locked for microseconds. One that stays locked belongs to a frozen process, which must not stop us.
const LOCK_TRIES: u32 = 100;
const LOCK_RETRY: Duration = Duration::from_millis(2);
/// Far above any state that a hook writes.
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

    /// Shows that a hook of this container lives, for as long as the file stays open.
    pub fn announce(&self, container: &str) -> io::Result<File> {
        announce(&self.path(container, "alive"))
    }

    pub fn hook_lives(&self, container: &str) -> bool {
        is_locked(&self.path(container, "alive")).unwrap_or(false)
    }

    /// The turn to do what only one copy of a container's hook may do, or `None` while another has it.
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

    /// Replaces the state by what `change` makes of it. The file is rewritten in place, which needs no free space.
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

    /// Whether new holds are refused. `closes` decides for one state, given whether its hook lives.
    pub fn gate_is_closed(&self, mut closes: impl FnMut(&HookState, bool) -> bool) -> io::Result<bool> {
        for entry in fs::read_dir(&self.dir)? {
            let name = entry?.file_name();
            let Some(container) = name.to_str().and_then(|name| name.strip_suffix(".json")) else { continue };
            let lives = self.hook_lives(container);
            // A hook that could not write its state still drains.
            if self.read(container).map_or(lives, |state| closes(&state, lives)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The earliest deadline that the hooks of a drain under way have noted.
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
    // Only the first value: a writer that was killed before it trimmed the file leaves the tail of an older one.
    serde_json::Deserializer::from_slice(&json).into_iter().next()?.ok()
}
