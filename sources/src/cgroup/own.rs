//! The caller's own cgroup, seen from inside its container.

use std::fs;
use std::path::{Path, PathBuf};

use procfs_core::{FromBufRead, ProcessCGroups};

use super::files::{Cgroup, CgroupError, Hierarchy, container_id_in, name_of, pids_in};

impl Cgroup {
    /// The cgroup of the container that the caller runs in.
    ///
    /// `cgroup_root` may hold that cgroup alone or the node's whole tree, and inside a cgroup namespace the caller's
    /// path does not tell which. So each possible directory is tried, and one is taken only if it lists the caller's
    /// PID.
    pub fn own(cgroup_root: &Path, proc_root: &Path) -> Result<Self, CgroupError> {
        let hierarchy = Hierarchy::under(cgroup_root);
        let listing =
            fs::read_to_string(proc_root.join("self/cgroup")).map_err(|e| CgroupError::Unreadable(e.kind()))?;
        let path = membership(&listing).ok_or(CgroupError::Garbled)?;
        let steps: Vec<&str> = path.split('/').collect();
        let link = fs::read_link(proc_root.join("self")).ok();
        let pid = link.and_then(|link| name_of(&link).parse().ok()).unwrap_or_else(std::process::id);

        let lists_caller = |dir: &Path| pids_in(dir).is_ok_and(|pids| pids.contains(&pid));
        let dir = (0..=steps.len())
            .map(|skipped| hierarchy.root.join(steps[skipped..].iter().collect::<PathBuf>()))
            .find(|dir| lists_caller(dir))
            .or_else(|| hierarchy.search(lists_caller).next())
            .ok_or(CgroupError::Missing)?;
        Self::open(hierarchy.container_of(&dir).to_owned(), hierarchy.version)
    }
}

impl Hierarchy {
    /// Gives the container's own cgroup, from the one that the caller is in. The two can differ, because crun, and
    /// systemd in a container, put processes in a cgroup below the container's.
    fn container_of<'a>(&'a self, dir: &'a Path) -> &'a Path {
        let mut visible = dir.ancestors().take_while(|ancestor| ancestor.starts_with(&self.root));
        match visible.find(|ancestor| container_id_in(name_of(ancestor)).is_some()) {
            Some(container) => container,
            // The node's root cgroup has no `cgroup.type` file. If this mount has one, it is the container's own
            // cgroup.
            None if self.root.join("cgroup.type").exists() => &self.root,
            None => dir,
        }
    }
}

/// Finds a process's cgroup in its `/proc/PID/cgroup` listing. Of several hierarchies, it takes the one that accounts
/// for CPU.
pub(crate) fn membership(listing: &str) -> Option<String> {
    let ProcessCGroups(entries) = ProcessCGroups::from_buf_read(listing.as_bytes()).ok()?;
    let v1 = entries.iter().find(|entry| entry.controllers.iter().any(|name| name == "cpuacct"));
    v1.or_else(|| entries.iter().find(|entry| entry.controllers.is_empty())).map(|entry| entry.pathname.clone())
}
