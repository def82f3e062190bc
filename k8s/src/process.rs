//! Logging, the clock and shutdown for the programs that keep running.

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
        // Only our own crates log. The libraries' lines would repeat errors that they also return to us.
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

/// Gives a future that ends at SIGTERM or SIGINT. The handlers are set now, and not when the future is first polled,
/// because the kernel drops a signal to PID 1 if there is no handler for it.
pub fn shutdown() -> std::io::Result<impl Future<Output = ()>> {
    let (mut term, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
