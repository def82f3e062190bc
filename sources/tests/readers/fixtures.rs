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
        self.write(&format!("{pid}/stat"), format!("{pid} ({name}) {state} 1 {}1 0 4242 0 0\n", "0 ".repeat(15)))
            .write(&format!("{pid}/status"), "Name:\tx\nSigBlk:\t0000000000000002\nSigCgt:\t0000000000004000\n")
            .write(&format!("{pid}/cmdline"), command)
    }
}
