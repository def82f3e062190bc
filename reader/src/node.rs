//! What every reading needs of the node.

use std::path::PathBuf;

use idlefirst_sources::cgroup::Cgroups;
use idlefirst_sources::readers::Readers;

pub struct Node {
    pub cgroups: Cgroups,
    pub log_root: PathBuf,
    pub readers: Readers,
}
