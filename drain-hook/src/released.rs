//! `drain-hook released`: what a hook leaves in its container. Only an agent can end an app that ignores TERM, and one that
//! was away learns from this process that the hook has exited, and when.

use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use http::StatusCode;
use idlefirst_core::drain::hook_trace::HookTrace;
use idlefirst_core::objects::time::millis;
use idlefirst_core::protocol::wire::{Call, HEARTBEAT, Release};

use crate::agent::{Agent, CALL_TIMEOUT};
use crate::pod::PodInfo;
use crate::settings::Settings;

/// Unlike a command line, it is not there for every process to read.
const RELEASE_ENV: &str = "IDLEFIRST_RELEASE";

pub fn leave(release: &Release) -> io::Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(HookTrace::released(&release.container, Duration::from_millis(release.grace_used_ms)));
    // The kubelet would wait for any child that keeps the hook's output open.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.env(RELEASE_ENV, serde_json::to_string(release)?).spawn().map(drop)
}

/// It leaves as soon as it may, since the app's first process may wait for all of its children.
pub fn remind_agent(settings: &Settings) -> io::Result<()> {
    let started = Instant::now();
    // Most containers are gone by then.
    std::thread::sleep(HEARTBEAT);
    let mut release: Release = serde_json::from_str(&std::env::var(RELEASE_ENV).map_err(io::Error::other)?)?;
    let (used_ms, elapsed_ms) = (release.grace_used_ms, release.elapsed_ms);
    let mut agent = Agent::new(settings, &PodInfo::read(&settings.pod_info_dir), Call::Release);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    loop {
        let age_ms = millis(started.elapsed());
        (release.grace_used_ms, release.elapsed_ms) = (used_ms + age_ms, elapsed_ms + age_ms);
        match runtime.block_on(agent.tell(&release, CALL_TIMEOUT)) {
            Ok((StatusCode::NO_CONTENT, _)) if release.repeat => return Ok(()),
            answer => release.repeat |= answer.is_ok(),
        }
        std::thread::sleep(HEARTBEAT);
    }
}
