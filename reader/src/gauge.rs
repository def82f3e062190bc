//! A preset's gauge that only answers inside its pod: behind a mesh, or with a token from the app's environment.
//!
//! The request goes to the loopback of the pod's own network namespace, so the token goes only where it came from.

use std::fs::File;
use std::io::{self, Read as _};
use std::net::Ipv4Addr;
use std::sync::Arc;

use idlefirst_core::drain::stop_target::oldest;
use idlefirst_core::objects::downward_api::expand;
use idlefirst_core::policy::gauge::Gauge;
use idlefirst_core::work::Reading;
use idlefirst_sources::probe::{Probe, Read, Target, TargetError};
use idlefirst_sources::readers::Readers;
use idlefirst_sources::{gauge, network, proc};
use tokio::net::TcpSocket;

const MOST_ENVIRONMENT_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub struct InsideGauge {
    pub gauge: Gauge,
    /// With `$(NAME)` still in them, so that no secret is kept here.
    pub headers: Vec<(String, String)>,
    pub readers: Readers,
}

impl Probe for InsideGauge {
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Async(Box::pin(async move { Reading::from(self.fetch(target).await).into() }))
    }
}

impl InsideGauge {
    async fn fetch(&self, target: Arc<Target>) -> Result<f64, String> {
        let timeout = target.timeout;
        let (entered, _) = self.readers.run(move || enter(&target)).await.map_err(|error| error.to_string())?;
        let (socket, environment) = entered.map_err(|error| format!("the pod cannot be entered: {error}"))?;
        let variable = |name: &str| {
            environment.split('\0').find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        // A header whose variable is not set is left out, since the server may want no token.
        let headers =
            self.headers.iter().filter_map(|(name, value)| Some((name.as_str(), expand(value, variable).ok()?)));
        let headers: Vec<_> = headers.collect();
        let read = gauge::read_over(socket, Ipv4Addr::LOCALHOST.into(), &self.gauge, &headers, timeout);
        read.await.map_err(|error| error.to_string())
    }
}

/// A socket in the pod's network namespace, and the environment of the container's first process.
fn enter(target: &Target) -> io::Result<(TcpSocket, String)> {
    let processes =
        proc::read(&target.proc_root, &target.pids().map_err(io::Error::other)?).map_err(io::Error::other)?;
    let pid = oldest(&processes).ok_or(io::Error::other(TargetError::NoProcess))?.pid;
    let mut environment = Vec::new();
    File::open(target.proc_root.join(format!("{pid}/environ")))?
        .take(MOST_ENVIRONMENT_BYTES)
        .read_to_end(&mut environment)?;
    let socket = network::within(&target.proc_root, pid, TcpSocket::new_v4)?;
    Ok((socket, String::from_utf8_lossy(&environment).into_owned()))
}
