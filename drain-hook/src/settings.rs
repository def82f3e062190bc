//! Where the volumes and the agent are. Injection sets the two addresses; the other variables let it run outside a pod.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use idlefirst_core::objects::injection::{HOST_IP_ENV, POD_INFO_DIR, POD_IP_ENV, SHARED_DIR};
use idlefirst_core::objects::keys::{AGENT_PORT, SIDECAR_PORT};
use idlefirst_sources::holds::Volume;

/// The hook's flags, as JSON, once it has taken them off its command line.
pub const FLAGS_ENV: &str = "IDLEFIRST_HOOK";
/// Set for a hook that another has started to do its work.
pub const IS_CHILD_ENV: &str = "IDLEFIRST_HOOK_IS_CHILD";

#[derive(Clone, Debug)]
pub struct Settings {
    pub shared_dir: PathBuf,
    pub pod_info_dir: PathBuf,
    pub agent: Option<SocketAddr>,
    pub pod_ip: Option<IpAddr>,
    pub sidecar: SocketAddr,
}

/// A value that does not parse is not ours: a Service named `idlefirst-agent` sets `IDLEFIRST_AGENT_PORT` to a URL.
fn variable<T: FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok().filter(|value| !value.is_empty())?.parse().ok()
}

impl Settings {
    pub fn from_env() -> Self {
        let agent_port = variable("IDLEFIRST_AGENT_PORT").unwrap_or(AGENT_PORT);
        Self {
            shared_dir: variable("IDLEFIRST_DIR").unwrap_or_else(|| SHARED_DIR.into()),
            pod_info_dir: variable("IDLEFIRST_POD_DIR").unwrap_or_else(|| POD_INFO_DIR.into()),
            agent: variable::<IpAddr>(HOST_IP_ENV).map(|host| (host, agent_port).into()),
            pod_ip: variable(POD_IP_ENV),
            sidecar: (Ipv4Addr::LOCALHOST, variable("IDLEFIRST_SIDECAR_PORT").unwrap_or(SIDECAR_PORT)).into(),
        }
    }

    pub fn volume(&self) -> Volume {
        Volume::new(&self.shared_dir)
    }

    /// Where a server in this pod may listen, likeliest first.
    pub fn own_addresses(&self) -> Vec<IpAddr> {
        [Some(Ipv4Addr::LOCALHOST.into()), self.pod_ip, Some(Ipv6Addr::LOCALHOST.into())]
            .into_iter()
            .flatten()
            .collect()
    }
}
