//! A process on a node, and what it costs.

use std::time::Duration;

use crate::{Test, eventually};

/// The unit of `/proc/PID/stat` on every architecture that Kubernetes runs on.
const TICK: Duration = Duration::from_millis(10);

pub struct Process<'t> {
    test: &'t Test,
    node: String,
    pid: u32,
}

impl Test {
    /// Waits for a process whose command line starts with this pattern, and picks the oldest.
    #[track_caller]
    pub fn process(&self, node: &str, command: &str) -> Process<'_> {
        let find = format!("pgrep --oldest --full '^{command}' || true");
        let pid = eventually(&format!("{command} runs on {node}"), || self.on_node(node, &find).trim().parse());
        Process { test: self, node: node.into(), pid }
    }
}

impl Process<'_> {
    /// Of all its threads, ended ones included.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.read("stat");
        let (_, after_name) = stat.rsplit_once(") ").expect("a name in brackets");
        after_name.split(' ').skip(11).take(2).map(|ticks| TICK * ticks.parse().expect("a number of ticks")).sum()
    }

    pub fn resident_mb(&self) -> f64 {
        resident_mb(&self.read("status"))
    }

    /// Its heap and stacks. The rest of what is resident is its program's file, which the kernel drops at will.
    pub fn anonymous_mb(&self) -> f64 {
        megabytes(&self.read("status"), "RssAnon:")
    }

    pub fn threads(&self) -> usize {
        self.test.on_node(&self.node, &format!("ls /proc/{}/task", self.pid)).lines().count()
    }

    pub fn signal(&self, name: &str) {
        self.test.on_node(&self.node, &format!("kill -{name} {}", self.pid));
    }

    /// Its liveness probe may end it meanwhile.
    pub fn frozen(&self, meanwhile: impl FnOnce()) {
        self.signal("STOP");
        meanwhile();
        self.test.on_node(&self.node, &format!("kill -CONT {} || true", self.pid));
    }

    fn read(&self, file: &str) -> String {
        self.test.on_node(&self.node, &format!("cat /proc/{}/{file}", self.pid))
    }
}

/// From the text of `/proc/PID/status`, in millions of bytes.
pub fn resident_mb(status: &str) -> f64 {
    megabytes(status, "VmRSS:")
}

fn megabytes(status: &str, field: &str) -> f64 {
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")?.trim().parse().ok());
    kibibytes.map(|kibibytes: f64| kibibytes * 1024.0 / 1e6).expect("the process is alive")
}

pub fn millicores(used: Duration, over: Duration) -> f64 {
    used.as_secs_f64() / over.as_secs_f64() * 1000.0
}
