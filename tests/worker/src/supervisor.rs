//! Runs a worker as supervisord does: it starts it again when it exits, and passes TERM on with a deadline of its own.

use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

const STOP_WAIT: Duration = Duration::from_secs(3);
const RESTART_AFTER: Duration = Duration::from_secs(1);

/// `title` is what the worker's command line starts with. With `once` it leaves with its worker, as `su` does.
pub async fn supervise(arguments: &[String], title: &str, once: bool) -> Result<()> {
    let mut term = signal(SignalKind::terminate())?;
    loop {
        let mut child =
            Command::new(std::env::current_exe()?).arg0(title).args(arguments).kill_on_drop(true).spawn()?;
        let pid = child.id().and_then(|pid| Pid::from_raw(pid.cast_signed()));
        tokio::select! {
            _ = async { (child.wait().await, sleep(if once { Duration::ZERO } else { RESTART_AFTER }).await) } => if once {
                return Ok(());
            },
            _ = term.recv() => {
                let _ = pid.map(|pid| kill_process(pid, Signal::TERM));
                let _ = timeout(STOP_WAIT, child.wait()).await;
                return Ok(());
            }
        }
    }
}
