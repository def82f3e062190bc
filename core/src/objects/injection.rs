//! What injection puts in a pod, in the form in which the hook and the agent read it back. Pods outlive releases, so a
//! name here may be added but never changed or removed.

use crate::objects::quantity::{Millicores, Quantity};
use crate::objects::time::{format_duration, parse_duration};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The memory-backed volume that every container shares, and where it is mounted.
pub const SHARED_VOLUME: &str = "idlefirst";
pub const SHARED_DIR: &str = "/idlefirst";
pub const HOOK_PATH: &str = "/idlefirst/drain-hook";
/// The path of the hook in idlefirst's image.
pub const IMAGE_HOOK_PATH: &str = "/drain-hook";

/// The downward API volume, and where it is mounted.
pub const POD_INFO_VOLUME: &str = "idlefirst-pod";
pub const POD_INFO_DIR: &str = "/idlefirst-pod";
/// The files of the downward API volume. Each holds the field of `metadata` that has its name.
pub const POD_INFO_FILES: [&str; 5] = ["name", "namespace", "uid", "labels", "annotations"];

/// The variables that hold `status.hostIP` and `status.podIP`. A downward API volume cannot carry those two fields.
pub const HOST_IP_ENV: &str = "IDLEFIRST_HOST_IP";
pub const POD_IP_ENV: &str = "IDLEFIRST_POD_IP";

pub const INSTALL_CONTAINER: &str = "idlefirst-install";
pub const SIDECAR_CONTAINER: &str = "idlefirst-sidecar";

/// Kubernetes' default for `terminationGracePeriodSeconds`.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// The default `drain-timeout` in job mode.
pub const JOB_DRAIN_TIMEOUT: Duration = Duration::from_secs(4 * 3600);
/// The time that a working container gets on top of its own grace if the kubelet stops it with no deletion, as after a
/// failed liveness probe.
pub const UNDELETED_DRAIN: Duration = Duration::from_secs(30);

/// The app's own preStop or postStart, which `drain-hook` runs in its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PreStop {
    Exec {
        command: Vec<String>,
    },
    HttpGet {
        /// The host to call. It is empty for the pod's own address.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        host: String,
        port: u16,
        path: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        headers: Vec<(String, String)>,
    },
    Sleep {
        seconds: u64,
    },
}

/// The app's startup probe. An app that is still starting may forget a stop action, and the kubelet stops probing at a
/// deletion. So the hook runs the probe itself before it runs the stop action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartupProbe {
    /// The probe's handler. It is None if the hook cannot run that kind of probe, and the hook then only connects to
    /// `port`.
    pub handler: Option<PreStop>,
    pub port: Option<u16>,
    /// A container that is older than this has passed the probe, or the kubelet would have restarted it.
    pub passed_after_seconds: u64,
}

/// The command line of one container's hook. The hook has no access to the API, so this carries what it must know of
/// the pod's spec. Those fields cannot change while the pod runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookSpec {
    pub container: String,
    /// The containers whose work counts. The first runs the stop action.
    pub measured: Vec<String>,
    /// The pod's grace period before injection.
    pub own_grace: Duration,
    /// What injection added to the grace period.
    pub drain_timeout: Duration,
    /// The CPU limit or request that a percentage in the `cpu` setting refers to.
    pub cpu_basis: Option<Millicores>,
    /// Whether the pod belongs to a batch Job, or runs to completion like one. See `Pod::is_task`.
    pub batch: bool,
    pub host_network: bool,
    /// Whether the pod has a native sidecar, either its own or ours.
    pub has_sidecar: bool,
    /// Whether the first measured container's postStart starts the observer.
    pub observed: bool,
    /// Whether the pod takes the preset of the program that is found running in it.
    pub recognises: bool,
    /// The chart's own presets, as JSON.
    pub presets: Option<String>,
    pub pre_stop: Option<PreStop>,
    /// The container's `lifecycle.stopSignal`.
    pub stop_signal: Option<String>,
    pub startup_probe: Option<StartupProbe>,
}

/// The hook's subcommand that starts the observer, as a postStart. It takes the flags of `HookSpec`, where `pre_stop`
/// then holds the app's own postStart.
pub const OBSERVE: &str = "observe";

impl HookSpec {
    pub fn is_measured(&self) -> bool {
        self.measured.contains(&self.container)
    }

    /// Whether this is the container whose hook runs the stop action.
    pub fn leads(&self) -> bool {
        self.measured.first() == Some(&self.container)
    }

    pub fn to_command(&self) -> Vec<String> {
        self.command_for("wait")
    }

    pub fn command_for(&self, verb: &str) -> Vec<String> {
        let mut command = vec![
            HOOK_PATH.to_owned(),
            verb.to_owned(),
            format!("--container={}", self.container),
            format!("--measured={}", self.measured.join(",")),
            format!("--own-grace={}", format_duration(self.own_grace)),
            format!("--drain-timeout={}", format_duration(self.drain_timeout)),
        ];
        command.extend(self.cpu_basis.map(|basis| format!("--cpu-basis={basis}")));
        command.extend(self.batch.then(|| "--batch=true".to_owned()));
        command.extend(self.host_network.then(|| "--host-network=true".to_owned()));
        command.extend(self.has_sidecar.then(|| "--has-sidecar=true".to_owned()));
        command.extend(self.observed.then(|| "--observed=true".to_owned()));
        command.extend(self.recognises.then(|| "--recognises=true".to_owned()));
        command.extend(self.presets.as_ref().map(|presets| format!("--presets={presets}")));
        command.extend(self.pre_stop.as_ref().map(|own| format!("--pre-stop={}", serde_json::json!(own))));
        command.extend(self.stop_signal.as_ref().map(|signal| format!("--stop-signal={signal}")));
        command.extend(self.startup_probe.as_ref().map(|own| format!("--startup-probe={}", serde_json::json!(own))));
        command
    }

    /// Reads a container's preStop command. Gives None if it is not our hook.
    pub fn from_command(command: &[String]) -> Option<Self> {
        match command {
            [program, verb, flags @ ..] if program == HOOK_PATH && verb == "wait" => Some(Self::from_flags(flags)),
            _ => None,
        }
    }

    /// Reads the hook's flags. This never fails, because a hook that exited with an error would bring the app its TERM
    /// in mid-job. A missing flag gets its default, and a flag from a later release is ignored.
    pub fn from_flags(flags: &[String]) -> Self {
        let flag = |name: &str| flags.iter().find_map(|flag| flag.strip_prefix(name)?.strip_prefix('='));
        let duration = |name| flag(name).and_then(|text| parse_duration(text).ok());
        let container = flag("--container").unwrap_or("app");
        Self {
            container: container.to_owned(),
            measured: flag("--measured").unwrap_or(container).split(',').map(str::to_owned).collect(),
            own_grace: duration("--own-grace").unwrap_or(DEFAULT_GRACE),
            drain_timeout: duration("--drain-timeout").unwrap_or(JOB_DRAIN_TIMEOUT),
            cpu_basis: flag("--cpu-basis").and_then(Quantity::parse).map(|basis| basis.millicores()),
            batch: flag("--batch") == Some("true"),
            host_network: flag("--host-network") == Some("true"),
            has_sidecar: flag("--has-sidecar") == Some("true"),
            observed: flag("--observed") == Some("true"),
            recognises: flag("--recognises") == Some("true"),
            presets: flag("--presets").map(str::to_owned),
            pre_stop: flag("--pre-stop").and_then(|json| serde_json::from_str(json).ok()),
            stop_signal: flag("--stop-signal").map(str::to_owned),
            startup_probe: flag("--startup-probe").and_then(|json| serde_json::from_str(json).ok()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Running pods hold this text, so every later release must read it.
    #[test]
    fn the_stored_command_line_is_read_whole() {
        let stored = [
            "/idlefirst/drain-hook",
            "wait",
            "--container=proxy",
            "--measured=app,helper",
            "--own-grace=3s",
            "--drain-timeout=1h30m",
            "--cpu-basis=500m",
            "--batch=true",
            r#"--pre-stop={"exec":{"command":["sh","-c","a=b"]}}"#,
        ]
        .map(String::from);
        let spec = HookSpec {
            stop_signal: None,
            startup_probe: None,
            container: "proxy".into(),
            measured: vec!["app".into(), "helper".into()],
            own_grace: Duration::from_secs(3),
            drain_timeout: Duration::from_secs(5400),
            cpu_basis: Some(Millicores(500)),
            batch: true,
            host_network: false,
            has_sidecar: false,
            observed: false,
            recognises: false,
            presets: None,
            pre_stop: Some(PreStop::Exec { command: vec!["sh".into(), "-c".into(), "a=b".into()] }),
        };
        assert_eq!(HookSpec::from_command(&stored), Some(spec.clone()));
        assert_eq!(spec.to_command(), stored);
        assert_eq!(HookSpec::from_command(&[&stored[..], &["--later=1".into()]].concat()), Some(spec));
        assert_eq!(HookSpec::from_command(&["sleep".into(), "5".into()]), None);
    }
}
