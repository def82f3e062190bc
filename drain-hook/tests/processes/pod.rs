//! A pod made of a temporary folder and real processes.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use idlefirst_core::drain::hook_state::HookState;
use idlefirst_core::objects::injection::{HOST_IP_ENV, HookSpec};
use idlefirst_core::objects::keys::{MODE, SETTING_PREFIX};
use idlefirst_core::protocol::wire::Outcome;
use idlefirst_sources::holds::{Expiry, Volume};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::server::Server;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_drain-hook");
pub const HOLDS: (&str, &str) = ("holds", "true");
/// A container's script that does nothing, for longer than the longest soak.
pub const IDLE: &str = "touch ready; exec sleep 86400";

#[track_caller]
pub fn until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(20)));
    }
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Below the range that the kernel hands out, so that nothing takes it before the sidecar does.
fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 100) as u16 * 100;
    let candidates = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    candidates.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// A child that is killed with the test.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program())))
    }

    /// A job that prints a line when it starts, and ends when its input does; or the exit code if it never starts.
    pub fn job(command: &mut Command) -> Result<Self, Option<i32>> {
        let mut job = Self::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        match BufReader::new(job.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap() {
            0 => Err(job.exit().code()),
            _ => Ok(job),
        }
    }

    pub fn finish(mut self) {
        self.0.stdin.take();
        assert!(self.exit().success());
    }

    pub fn runs(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn exit(&mut self) -> ExitStatus {
        until("the process exits", || !self.runs());
        self.0.wait().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// A hook is the child of `nsenter`.
    pub fn signal_child(&self, signal: Signal) {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.0.id())).unwrap();
        kill_process(Pid::from_raw(children.trim().parse().unwrap()).unwrap(), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Pod {
    dir: TempDir,
    pub sidecar_port: u16,
    agent_port: Option<u16>,
}

pub fn spec(container: &str, measured: &[&str]) -> HookSpec {
    let measured = format!("--measured={}", measured.join(","));
    HookSpec::from_flags(&[format!("--container={container}"), measured])
}

pub fn app() -> HookSpec {
    spec("app", &["app"])
}

impl Pod {
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let pod = Self { dir: tempfile::tempdir().unwrap(), sidecar_port: free_port(), agent_port: None };
        for (folder, mode) in [("", 0o755), ("info", 0o755), ("shared", 0o1777)] {
            fs::create_dir_all(pod.path(folder)).unwrap();
            fs::set_permissions(pod.path(folder), Permissions::from_mode(mode)).unwrap();
        }
        let annotations = settings.iter().map(|(key, value)| format!("{SETTING_PREFIX}{key}={value:?}\n")).collect();
        let labels = format!("{MODE}=\"job\"");
        let names =
            [("name", "worker"), ("namespace", "test"), ("uid", "uid-1")].map(|(file, text)| (file, text.into()));
        for (file, text) in names.into_iter().chain([("labels", labels), ("annotations", annotations)]) {
            fs::write(pod.path("info").join(file), text).unwrap();
        }
        assert!(pod.command(PROGRAM).arg("install").status().unwrap().success());
        pod
    }

    pub fn with_agent(mut self, agent: &Server) -> Self {
        self.agent_port = Some(agent.port);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Empty if the file is not there.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn touch(&self, name: &str) {
        File::create(self.path(name)).unwrap();
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        command.current_dir(self.path("")).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        command.env("IDLEFIRST_DIR", self.path("shared")).env("IDLEFIRST_POD_DIR", self.path("info"));
        command.env("IDLEFIRST_SIDECAR_PORT", self.sidecar_port.to_string()).env_remove(HOST_IP_ENV);
        if let Some(port) = self.agent_port {
            command.env(HOST_IP_ENV, "127.0.0.1").env("IDLEFIRST_AGENT_PORT", port.to_string());
        }
        command
    }

    /// The installed copy.
    pub fn drain_hook(&self) -> Command {
        self.command(self.path("shared/drain-hook").to_str().unwrap())
    }

    /// A job under `drain-hook run`, or its exit code if it was refused.
    pub fn job(&self) -> Result<Running, Option<i32>> {
        Running::job(self.drain_hook().args(["run", "--", "sh", "-c", "echo; exec cat"]))
    }

    pub fn sidecar(&self) -> Running {
        self.serving(self.drain_hook().arg("sidecar"))
    }

    pub fn serving(&self, sidecar: &mut Command) -> Running {
        let sidecar = Running::start(sidecar);
        self.until_holds_are_served();
        sidecar
    }

    pub fn until_holds_are_served(&self) {
        until("holds are served", || TcpStream::connect(("127.0.0.1", self.sidecar_port)).is_ok());
    }

    /// `call` is a method and a path.
    pub fn http(&self, call: &str) -> (u16, Value) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.sidecar_port)).unwrap();
        stream.write_all(format!("{call} HTTP/1.1\r\nHost: pod\r\nConnection: close\r\n\r\n").as_bytes()).unwrap();
        // A refusal of an over-long request may end in a reset.
        let mut reply = Vec::new();
        let _ = stream.read_to_end(&mut reply);
        let reply = String::from_utf8(reply).unwrap();
        let body = reply.split_once("\r\n\r\n").unwrap().1;
        (reply[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    pub fn holds(&self) -> usize {
        Volume::new(&self.path("shared")).holds().count(Expiry::Suspended).unwrap().total()
    }

    pub fn state(&self, container: &str) -> HookState {
        Volume::new(&self.path("shared")).states().read(container).unwrap_or_default()
    }

    /// Starts a shell as PID 1 of a namespace of its own, and waits until it has made the file `ready`.
    pub fn container(&self, script: &str) -> Container<'_> {
        let _ = fs::remove_file(self.path("ready"));
        let mut command = self.command("unshare");
        command.args((!is_root()).then_some("--map-root-user"));
        let mut init = Running::start(command.args(["--pid", "--kill-child", "--mount-proc", "sh", "-c", script]));
        until("the container is ready", || {
            assert!(init.runs(), "these tests need `unshare --pid` to work: {}", self.read("log"));
            self.path("ready").exists()
        });
        Container { pod: self, init }
    }

    /// Waits for the hook's exit, and gives its outcome.
    #[track_caller]
    pub fn outcome(&self, mut hook: Running, container: &str) -> Outcome {
        assert!(hook.exit().success());
        self.state(container).outcome.unwrap()
    }

    /// Waits for a line, and then for the hook's next heartbeat, by which it would have left if it meant to.
    #[track_caller]
    pub fn assert_waits(&self, hook: &mut Running, container: &str, line: &str) {
        until(line, || self.read("log").contains(line));
        let before = self.state(container).expires_at;
        until("a heartbeat", || !hook.runs() || self.state(container).expires_at != before);
        assert!(hook.runs(), "the hook of {container} has left");
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the pod's log:\n{}", self.read("log"));
        }
    }
}

pub struct Container<'a> {
    pod: &'a Pod,
    pub init: Running,
}

impl Container<'_> {
    /// As `kubectl exec` would.
    pub fn exec(&self) -> Command {
        let mut command = self.pod.command("nsenter");
        let init = self.init.0.id();
        command.args([format!("--target={init}"), format!("--pid=/proc/{init}/ns/pid_for_children")]);
        command.args(["--mount", "--wd"]);
        command.args(if is_root() { &[][..] } else { &["--user", "--preserve-credentials"] });
        command
    }

    pub fn hook_command(&self, spec: &HookSpec) -> Command {
        let mut command = self.exec();
        command.arg(PROGRAM).args(&spec.to_command()[1..]);
        command
    }

    pub fn hook(&self, spec: &HookSpec) -> Running {
        Running::start(&mut self.hook_command(spec))
    }
}
