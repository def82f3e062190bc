//! Takes, ends and counts holds.

use std::fs::{self, DirEntry, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use idlefirst_core::protocol::hold::HoldName;
use idlefirst_core::work::JobStarts;

use super::locks::open_for_all;

/// A file with this prefix is a hold for as long as it is locked.
const LOCKED_PREFIX: &str = "run.";
/// A file with this prefix is a hold until its modification time, which is set in the future.
const TIMED_PREFIX: &str = "ttl.";
/// The length of this file is the number of locked holds that ended because their process was killed.
const KILLED: &str = "killed";

/// Whether timed holds run out. They do not while the sidecar is down, because the app then has no way to renew them.
#[derive(Debug, Clone, Copy)]
pub enum Expiry {
    At(SystemTime),
    Suspended,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Count {
    pub locked: usize,
    pub timed: usize,
}

impl Count {
    pub fn total(self) -> usize {
        self.locked + self.timed
    }
}

#[derive(Debug, Clone)]
pub struct Holds {
    dir: PathBuf,
}

impl Holds {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// Takes a hold that ends when the last copy of the returned file is closed, in whichever process.
    pub fn lock(&self) -> io::Result<File> {
        loop {
            // PIDs repeat between containers, so the time is part of the name.
            let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
            let file = open_for_all(&self.dir.join(format!("{LOCKED_PREFIX}{}-{nanos}", std::process::id())))?;
            file.lock()?;
            // Between the open and the lock, `count` may have taken the unlocked file for an ended hold, and removed
            // it. Nobody would see a lock on that file, so the loop makes a new one.
            if file.metadata()?.nlink() > 0 {
                return Ok(file);
            }
        }
    }

    /// Marks whether a locked hold's job is running. If the lock is released while this mark is set, the job counts as
    /// killed.
    pub fn mark_running(hold: &File, running: bool) -> io::Result<()> {
        hold.set_len(running.into())
    }

    /// Gives how many holds have ended by a kill. One is included only once `count` has cleared its file away.
    pub fn killed(&self) -> u64 {
        fs::metadata(self.dir.join(KILLED)).map_or(0, |file| file.len())
    }

    pub fn has(&self, name: &HoldName) -> bool {
        self.timed_path(name).exists()
    }

    /// Takes or renews a timed hold.
    pub fn put(&self, name: &HoldName, until: SystemTime) -> io::Result<()> {
        open_for_all(&self.timed_path(name))?.set_modified(until)
    }

    /// Ends a timed hold, if it is there.
    pub fn remove(&self, name: &HoldName) -> io::Result<()> {
        or_gone(fs::remove_file(self.timed_path(name)), ())
    }

    /// Counts the holds, and clears away the files of locked holds that have ended.
    pub fn count(&self, expiry: Expiry) -> io::Result<Count> {
        let mut count = Count::default();
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            if is_named(&entry, LOCKED_PREFIX) {
                count.locked += usize::from(or_gone(self.is_held(&entry), false)?);
            } else if is_named(&entry, TIMED_PREFIX) {
                count.timed += usize::from(or_gone(is_current(&entry, expiry), false)?);
            }
        }
        Ok(count)
    }

    /// When the holds were taken. Nothing reads a hold's file, so its access time stays that of its creation.
    pub fn starts(&self) -> io::Result<Option<JobStarts>> {
        let mut starts = Vec::new();
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            if is_named(&entry, LOCKED_PREFIX) || is_named(&entry, TIMED_PREFIX) {
                starts.extend(or_gone(entry.metadata().and_then(|file| file.accessed()).map(Some), None)?);
            }
        }
        Ok(JobStarts::of(starts.into_iter().map(Into::into)))
    }

    /// Removes the timed holds that have run out, and gives their names. Only the process that calls `put` may call
    /// this. A new hold looks as if it had run out until `put` has set its time, so another process could remove it.
    pub fn sweep(&self, now: SystemTime) -> io::Result<Vec<String>> {
        let mut swept = Vec::new();
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            if is_named(&entry, TIMED_PREFIX) && !or_gone(is_current(&entry, Expiry::At(now)), true)? {
                or_gone(fs::remove_file(entry.path()), ())?;
                swept.push(entry.file_name().to_string_lossy()[TIMED_PREFIX.len()..].to_owned());
            }
        }
        Ok(swept)
    }

    fn is_held(&self, entry: &DirEntry) -> io::Result<bool> {
        let file = File::open(entry.path())?;
        match file.try_lock_shared() {
            Ok(()) => {
                if file.metadata()?.len() > 0 {
                    let _ = open_for_all(&self.dir.join(KILLED)).and_then(|count| count.set_len(self.killed() + 1));
                }
                // The file is removed while we hold its lock. A taker that is waiting for the lock then finds the file
                // gone, and makes a new one.
                fs::remove_file(entry.path()).map(|()| false)
            }
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn timed_path(&self, name: &HoldName) -> PathBuf {
        self.dir.join(format!("{TIMED_PREFIX}{}", name.as_str()))
    }
}

fn is_named(entry: &DirEntry, prefix: &str) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
}

fn is_current(entry: &DirEntry, expiry: Expiry) -> io::Result<bool> {
    match expiry {
        Expiry::At(now) => Ok(entry.metadata()?.modified()? > now),
        Expiry::Suspended => Ok(true),
    }
}

/// Gives `gone` if the file was not found. That is no error, since a hold can end while the folder is being read.
fn or_gone<T>(result: io::Result<T>, gone: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(gone),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::holds::Volume;

    fn holds() -> (tempfile::TempDir, Holds) {
        let dir = tempfile::tempdir().unwrap();
        let volume = Volume::new(dir.path());
        volume.prepare().unwrap();
        (dir, volume.holds())
    }

    #[test]
    fn a_locked_hold_ends_with_the_last_copy_of_its_file_and_leaves_nothing_behind() {
        let (_dir, holds) = holds();
        let (first, second) = (holds.lock().unwrap(), holds.lock().unwrap());
        let copy = first.try_clone().unwrap();
        drop(first);
        assert_eq!(holds.count(Expiry::Suspended).unwrap().locked, 2);
        drop((copy, second));
        assert_eq!(holds.count(Expiry::Suspended).unwrap().locked, 0);
        assert_eq!(fs::read_dir(&holds.dir).unwrap().count(), 0);
    }

    #[test]
    fn a_timed_hold_runs_out_unless_renewed_or_expiry_is_suspended() {
        let (_dir, holds) = holds();
        let at = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        let name = HoldName::new("..").unwrap();
        holds.put(&name, at(100)).unwrap();
        assert_eq!(holds.count(Expiry::At(at(99))).unwrap().timed, 1);
        assert_eq!(holds.count(Expiry::At(at(100))).unwrap().timed, 0);
        assert_eq!(holds.count(Expiry::Suspended).unwrap().timed, 1);
        let taken = holds.starts().unwrap().unwrap();
        std::thread::sleep(Duration::from_millis(20));
        holds.put(&name, at(200)).unwrap();
        assert_eq!(holds.starts().unwrap(), Some(taken), "a renewal is no new job");
        assert!(holds.sweep(at(150)).unwrap().is_empty());
        assert_eq!(holds.sweep(at(200)).unwrap(), [".."]);
        assert!(!holds.has(&name));
    }

    #[test]
    fn a_missing_folder_is_an_error_and_not_zero_holds() {
        let dir = tempfile::tempdir().unwrap();
        assert!(Volume::new(dir.path()).holds().count(Expiry::Suspended).is_err());
    }
}
