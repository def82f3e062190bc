//! Finds containers and pods in the node's cgroup tree, whatever the runtime and driver have named them.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::files::{Cgroup, CgroupError, Hierarchy, children, container_id_in, is_container_id, name_of, pids_under};

/// A search goes no deeper than this, because a pod can nest cgroups of its own without end. The deepest layout that we
/// know, on a nested node, has seven levels.
const MAX_DEPTH: usize = 10;

#[derive(Debug)]
pub struct Cgroups {
    hierarchy: Hierarchy,
    layouts: Mutex<BTreeSet<Layout>>,
}

/// Where an earlier container was found, as `pods/POD/{prefix}ID{suffix}`. Looking there first saves a search of the
/// whole tree. A node has about one layout for each QoS class.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Layout {
    pods: PathBuf,
    prefix: String,
    suffix: String,
}

impl Cgroups {
    /// `root` is where the node's `/sys/fs/cgroup` is mounted. It may be cgroup v1, v2 or a hybrid of the two.
    pub fn new(root: &Path) -> Self {
        Self { hierarchy: Hierarchy::under(root), layouts: Mutex::default() }
    }

    /// Finds a container's cgroup. `container_id` is the 64 hex digits after `://` in the container's status.
    pub fn find(&self, container_id: &str) -> Result<Cgroup, CgroupError> {
        if !is_container_id(container_id) {
            return Err(CgroupError::BadId);
        }
        let dir = match self.find_in_known_layouts(container_id) {
            Some(dir) => dir,
            None => {
                let mut found = self.hierarchy.search(|dir| container_id_in(name_of(dir)) == Some(container_id));
                let dir = found.next().ok_or(CgroupError::Missing)?;
                self.layouts().extend(Layout::of(&dir, container_id));
                dir
            }
        };
        Cgroup::open(dir, self.hierarchy.version)
    }

    /// Finds the cgroup of a container that is known to run, and refuses one that has never used CPU. gVisor leaves
    /// such an empty cgroup in the container's name, and the pod would otherwise read as idle for good.
    pub fn find_running(&self, container_id: &str) -> Result<Cgroup, CgroupError> {
        let cgroup = self.find(container_id)?;
        if cgroup.cpu_usage().is_ok_and(|used| used.is_zero()) { Err(CgroupError::Unused) } else { Ok(cgroup) }
    }

    /// Gives the ID and the PIDs of each container of the pod that has a process. The pod's sandbox is among them.
    pub fn containers_of(&self, pod_uid: &str) -> Result<Vec<(String, Vec<u32>)>, CgroupError> {
        if pod_uid.is_empty() || !pod_uid.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err(CgroupError::BadId);
        }
        let spellings = [pod_uid.replace('_', "-"), pod_uid.replace('-', "_")];
        let is_pod = |dir: &Path| pod_uid_in(name_of(dir)).is_some_and(|uid| spellings.iter().any(|s| s == uid));
        let layouts = self.layouts().clone();
        let usual = layouts.iter().flat_map(Layout::pod_dirs).find(|dir| is_pod(dir));
        let found = containers_in(usual)?;
        // If the runtime uses the cgroupfs driver and the kubelet uses systemd, the pod's cgroup stays empty and each
        // container's lies elsewhere. Only a search of the whole tree finds those.
        if found.is_empty() { containers_in(self.hierarchy.search(is_pod)) } else { Ok(found) }
    }

    fn find_in_known_layouts(&self, id: &str) -> Option<PathBuf> {
        let layouts = self.layouts().clone();
        layouts.iter().find_map(|layout| {
            let name = format!("{}{id}{}", layout.prefix, layout.suffix);
            layout.pod_dirs().into_iter().map(|pod| pod.join(&name)).find(|dir| dir.is_dir())
        })
    }

    fn layouts(&self) -> MutexGuard<'_, BTreeSet<Layout>> {
        self.layouts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives the ID and the PIDs of each container in `dirs`. Each directory is either a pod's cgroup or a container's.
fn containers_in(dirs: impl IntoIterator<Item = PathBuf>) -> Result<Vec<(String, Vec<u32>)>, CgroupError> {
    let mut found = Vec::new();
    for dir in dirs {
        for dir in if container_id_in(name_of(&dir)).is_some() { vec![dir] } else { children(&dir)? } {
            if let Some(id) = container_id_in(name_of(&dir)).map(String::from) {
                found.push((id, pids_under(vec![dir])?));
            }
        }
    }
    found.retain(|(_, pids)| !pids.is_empty());
    found.sort();
    Ok(found)
}

impl Layout {
    fn of(dir: &Path, id: &str) -> Option<Self> {
        let (prefix, suffix) = name_of(dir).split_once(id)?;
        let pod = dir.parent().filter(|pod| pod_uid_in(name_of(pod)).is_some())?;
        Some(Self { pods: pod.parent()?.to_owned(), prefix: prefix.into(), suffix: suffix.into() })
    }

    fn pod_dirs(&self) -> Vec<PathBuf> {
        children(&self.pods).unwrap_or_default()
    }
}

impl Hierarchy {
    /// Gives the cgroups that `is_wanted` accepts, and searches the kubelet's part of the tree first. It does not look
    /// below a cgroup that it has given, or below one that it may not read.
    pub(super) fn search(&self, is_wanted: impl Fn(&Path) -> bool) -> impl Iterator<Item = PathBuf> {
        let mut queue = VecDeque::from([(self.root.clone(), 0)]);
        std::iter::from_fn(move || {
            while let Some((dir, depth)) = queue.pop_front() {
                if depth > 0 && is_wanted(&dir) {
                    return Some(dir);
                }
                if depth >= MAX_DEPTH {
                    continue;
                }
                // The cgroups inside a container are searched last. The container can name them as it likes, and one
                // could otherwise be taken for another container's.
                let is_container = container_id_in(name_of(&dir)).is_some();
                for child in children(&dir).into_iter().flatten() {
                    if !is_container && dir.to_string_lossy().contains("kube") {
                        queue.push_front((child, depth + 1));
                    } else {
                        queue.push_back((child, depth + 1));
                    }
                }
            }
            None
        })
    }
}

/// Finds the pod's UID in a cgroup's name, such as `podUID`, `kubepods-burstable-podU_ID.slice` or
/// `…-podU_ID.slice:cri-containerd:ID`.
fn pod_uid_in(name: &str) -> Option<&str> {
    match name.split_once(".slice") {
        Some((slice, _)) => slice.rsplit_once("-pod").map(|(_, uid)| uid),
        None => name.strip_prefix("pod"),
    }
}
