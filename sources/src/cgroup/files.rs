//! Reads the files of one cgroup.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use crate::kernel_file::has_vanished;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CgroupError {
    #[error("the container ID or pod UID is malformed")]
    BadId,
    #[error("no cgroup was found for it")]
    Missing,
    #[error("nothing has ever run in its cgroup: a sandbox such as gVisor hides it from the node")]
    Unused,
    #[error("its cgroup has been removed")]
    Gone,
    #[error("a file of its cgroup is garbled")]
    Garbled,
    #[error("its cgroup cannot be read: {0}")]
    Unreadable(io::ErrorKind),
}

impl From<io::Error> for CgroupError {
    fn from(error: io::Error) -> Self {
        if has_vanished(&error) { Self::Gone } else { Self::Unreadable(error.kind()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    V1,
    V2,
}

/// The cgroup tree that accounts for CPU: the `cpuacct` controller's under v1, or the single tree of v2.
#[derive(Debug)]
pub(super) struct Hierarchy {
    pub root: PathBuf,
    pub version: Version,
}

impl Hierarchy {
    pub fn under(root: &Path) -> Self {
        let mounts = [
            ("cpu,cpuacct", Version::V1),
            ("cpuacct,cpu", Version::V1),
            ("cpuacct", Version::V1),
            ("unified", Version::V2),
        ];
        let mut candidates = mounts.into_iter().map(|(mount, version)| Self { root: root.join(mount), version });
        candidates.find(|found| found.root.is_dir()).unwrap_or(Self { root: root.to_owned(), version: Version::V2 })
    }
}

/// One container's cgroup. Clones share its open file.
#[derive(Clone, Debug)]
pub struct Cgroup(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    dir: PathBuf,
    version: Version,
    usage: File,
}

impl Cgroup {
    pub(super) fn open(dir: PathBuf, version: Version) -> Result<Self, CgroupError> {
        match File::open(dir.join(if version == Version::V1 { "cpuacct.usage" } else { "cpu.stat" })) {
            Ok(usage) => Ok(Self(Arc::new(Opened { dir, version, usage }))),
            Err(error) if has_vanished(&error) => Err(CgroupError::Missing),
            Err(error) => Err(error.into()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0.dir
    }

    pub(crate) fn cpu_counter(&self) -> CpuCounter<'_> {
        CpuCounter { file: self.0.usage.as_fd(), version: self.0.version }
    }

    /// Gives the CPU time that the container has used since it started.
    pub fn cpu_usage(&self) -> Result<Duration, CgroupError> {
        self.cpu_counter().read()
    }

    /// Gives the sorted PIDs in this cgroup and in those below it. The list is empty once the cgroup has been removed.
    pub fn pids(&self) -> Result<Vec<u32>, CgroupError> {
        pids_under(vec![self.0.dir.clone()])
    }
}

/// All that it takes to read a cgroup's CPU time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuCounter<'a> {
    file: BorrowedFd<'a>,
    version: Version,
}

impl CpuCounter<'_> {
    /// The agent calls this four times a second for each pod, so it makes one system call and allocates nothing.
    /// `make bench` holds the agent to twice the cost of the bare reads.
    pub fn read(self) -> Result<Duration, CgroupError> {
        // The usage is the first line of the file, so a small buffer is enough.
        let mut buffer = [0; 128];
        let length = rustix::io::pread(self.file, &mut buffer, 0).map_err(io::Error::from)?;
        let text = str::from_utf8(&buffer[..length]).map_err(|_| CgroupError::Garbled)?;
        let usage = match self.version {
            Version::V1 => text.trim_end().parse().ok().map(Duration::from_nanos),
            Version::V2 => {
                let micros = text.lines().find_map(|line| line.strip_prefix("usage_usec "));
                micros.and_then(|micros| micros.parse().ok()).map(Duration::from_micros)
            }
        };
        usage.ok_or(CgroupError::Garbled)
    }
}

pub(super) fn pids_under(mut dirs: Vec<PathBuf>) -> Result<Vec<u32>, CgroupError> {
    let mut pids = Vec::new();
    while let Some(dir) = dirs.pop() {
        pids.extend(pids_in(&dir)?);
        dirs.extend(children(&dir)?);
    }
    pids.sort_unstable();
    pids.dedup();
    Ok(pids)
}

pub(super) fn pids_in(dir: &Path) -> Result<Vec<u32>, CgroupError> {
    match fs::read_to_string(dir.join("cgroup.procs")) {
        // Processes outside the reader's PID namespace are listed as 0.
        Ok(text) => text.lines().filter(|l| *l != "0").map(|l| l.parse().map_err(|_| CgroupError::Garbled)).collect(),
        // A threaded cgroup refuses this read. Nothing is lost, because its parent lists the same processes.
        Err(error) if has_vanished(&error) || error.raw_os_error() == Some(Errno::OPNOTSUPP.raw_os_error()) => {
            Ok(Vec::new())
        }
        Err(error) => Err(error.into()),
    }
}

/// Lists the cgroups directly below `dir`. CRI-O's monitors are left out: their names hold a container's ID, but they
/// run on the host and are no part of the container.
pub(super) fn children(dir: &Path) -> Result<Vec<PathBuf>, CgroupError> {
    let list = || -> io::Result<Vec<PathBuf>> {
        let mut children = Vec::new();
        // A directory with two links has no subdirectory. This check saves listing the dozens of files in each leaf.
        if fs::metadata(dir)?.nlink() != 2 {
            for entry in fs::read_dir(dir)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() && !entry.file_name().to_string_lossy().starts_with("crio-conmon-") {
                    children.push(entry.path());
                }
            }
        }
        Ok(children)
    };
    match list() {
        Err(error) if has_vanished(&error) => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}

pub(super) fn name_of(dir: &Path) -> &str {
    dir.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Finds the container ID in a cgroup's name, such as `ID`, `crio-ID`, `docker-ID.scope` or
/// `….slice:cri-containerd:ID`.
pub(super) fn container_id_in(name: &str) -> Option<&str> {
    name.trim_end_matches(".scope").rsplit(['-', ':']).next().filter(|id| is_container_id(id))
}

pub(super) fn is_container_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
