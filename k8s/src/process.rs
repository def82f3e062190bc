//! Logs, the clock and shutdown for a long-running part.

use idlefirst_core::objects::time::Moment;
use std::time::SystemTime;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Json,
    Plain,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Logging {
    /// How log lines are written
    #[arg(long, value_enum, ignore_case = true, default_value = "json")]
    log_format: LogFormat,
    /// The least level that is logged: error, warn, info or debug
    #[arg(long, default_value = "info")]
    log_level: LevelFilter,
}

impl Logging {
    pub fn start(&self) {
        // The libraries' own lines repeat errors that reach us anyway.
        let logs = tracing_subscriber::registry().with(Targets::new().with_target("idlefirst", self.log_level));
        match self.log_format {
            LogFormat::Json => logs.with(fmt::layer().json().flatten_event(true).with_target(false)).init(),
            LogFormat::Plain => logs.with(fmt::layer().with_target(false)).init(),
        }
    }
}

pub fn now() -> Moment {
    SystemTime::now().into()
}

/// Ends at SIGTERM or SIGINT. It listens from this call on, since PID 1 drops a signal that it does not catch.
pub fn shutdown() -> std::io::Result<impl Future<Output = ()>> {
    let (mut term, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
