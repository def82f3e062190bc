//! Samples and throwaway file trees.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

pub fn sample(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(name)).unwrap()
}

pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// A process, in a tree that stands for `/proc`.
    pub fn process(&self, pid: u32, name: &str, state: &str, command: impl AsRef<[u8]>) -> &Self {
        let zeros = |count| "0 ".repeat(count);
        // Its parent, its threads, its start, and the signals that it blocks, ignores and catches.
        let stat = format!("{pid} ({name}) {state} 1 {}1 0 4242 {}2 4 16384 {}\n", zeros(15), zeros(9), zeros(18));
        self.write(&format!("{pid}/stat"), stat).write(&format!("{pid}/cmdline"), command)
    }
}
