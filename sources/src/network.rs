//! Makes sockets in the network namespace of a pod. A socket stays in the namespace in which it was made.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Runs `open` in the namespace of `pid`. For any process but the caller's own, that takes `CAP_SYS_ADMIN`.
pub fn within<T: Send>(proc_root: &Path, pid: u32, open: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    if pid == std::process::id() {
        return open();
    }
    let namespace = File::open(proc_root.join(format!("{pid}/ns/net")))?;
    let enter_and_open = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        open()
    };
    // The thread ends here, so nothing else can ever run in the pod's namespace by mistake.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, enter_and_open)?;
        thread.join().map_err(|_| io::Error::other("the thread that makes the socket failed"))?
    })
}
