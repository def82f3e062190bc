//! The `exec` source: the number that a command prints. No error repeats the command or its output.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::objects::time::format_duration;
use idlefirst_core::policy::Exec;
use idlefirst_core::work::Reading;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use crate::probe::{Probe, Read, Target};

const MOST_BYTES: u64 = 4096;
/// A command gets `exec-every` to answer, within these.
const LEAST_TIME: Duration = Duration::from_secs(5);
const MOST_TIME: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct ExecProbe(pub Exec);

impl Probe for ExecProbe {
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Async(Box::pin(async move {
            if target.is_beside_worker() { Reading::Count(0.0) } else { self.run().await.into() }.into()
        }))
    }
}

impl ExecProbe {
    async fn run(&self) -> Result<f64, String> {
        let (program, arguments) = self.0.command.split_first().ok_or("it is empty")?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let mut child =
            command.kill_on_drop(true).spawn().map_err(|error| format!("the command cannot be started: {error}"))?;
        let (group, limit) =
            (child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())), self.0.every.clamp(LEAST_TIME, MOST_TIME));
        let late = |_| Err(format!("the command did not finish within {}", format_duration(limit)));
        let count = tokio::time::timeout(limit, number(&mut child)).await.unwrap_or_else(late);
        // Until it has been waited for, its number is not given to another process.
        if let Some(group) = group
            && child.id().is_some()
        {
            let _ = kill_process_group(group, Signal::KILL);
            let _ = child.wait().await;
        }
        count
    }
}

async fn number(child: &mut Child) -> Result<f64, String> {
    let mut output = Vec::new();
    let read = child.stdout.take().ok_or("its output is closed")?.take(MOST_BYTES + 1).read_to_end(&mut output).await;
    if read.map_err(|error| error.to_string())? as u64 > MOST_BYTES {
        return Err(format!("the command prints over {MOST_BYTES} bytes"));
    }
    let status = child.wait().await.map_err(|error| error.to_string())?;
    match String::from_utf8_lossy(&output).trim().parse::<f64>() {
        // `grep -c` and `pgrep -c` print 0 and exit with 1.
        Ok(count) if count.is_finite() && (status.success() || (count == 0.0 && status.code() == Some(1))) => Ok(count),
        _ if !status.success() => Err(format!("the command ended with {status}")),
        _ => Err("the command does not print a number alone".into()),
    }
}
