//! `drain-hook install`: the init container, or the sidecar and its postStart. It copies this program into the shared volume.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use idlefirst_sources::holds::Volume;

const PROGRAM: &str = "drain-hook";

pub fn install(dir: &Path) -> io::Result<()> {
    fill(dir).map_err(|error| io::Error::other(format!("cannot write to {}: {error}", dir.display())))
}

fn fill(dir: &Path) -> io::Result<()> {
    // A sidecar that restarts must not fail on a volume that has filled up.
    if dir.join(PROGRAM).exists() {
        return Ok(());
    }
    // The sidecar and its postStart take turns. A pod must still start on a file system that has no locks.
    let turn = File::open(dir)?;
    if turn.lock().is_ok() && dir.join(PROGRAM).exists() {
        return Ok(());
    }
    Volume::new(dir).prepare()?;
    // By rename, so that one that is killed never leaves half a program.
    let partial = dir.join(".drain-hook.partial");
    fs::copy("/proc/self/exe", &partial)?;
    fs::set_permissions(&partial, Permissions::from_mode(0o755))?;
    fs::rename(&partial, dir.join(PROGRAM))
}
