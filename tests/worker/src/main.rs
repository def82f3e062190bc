use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand};
use idlefirst_test_worker::listener::{FilteredListener, Outsiders};
use idlefirst_test_worker::worker::{Options, Worker};
use idlefirst_test_worker::{WORKER_PORT, job, ledger, supervisor};

/// Runs jobs from a ledger's queue
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    instead: Option<Instead>,
}

#[derive(Subcommand)]
enum Instead {
    /// Run one job and exit, as a batch Job's pod does
    Once,
    /// Write to the ledger, as an app's own preStop hook might
    Note { text: String },
    /// Use a core for a moment, as a costly probe does
    Spin { millis: u64 },
    /// Use no CPU for a time
    Sleep { millis: u64 },
    /// Run a worker with these arguments, as a supervisor does
    Supervise {
        #[arg(long, default_value = "/worker")]
        title: String,
        #[arg(long)]
        once: bool,
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Serve a ledger
    Ledger,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { options, instead } = Arguments::parse();
    let worker = Worker::new(options);
    match instead {
        None => worker.serve().await?,
        Some(Instead::Once) => worker.run_one().await,
        Some(Instead::Note { text }) => worker.note(&text).await,
        Some(Instead::Spin { millis }) => job::spin(Duration::from_millis(millis)),
        Some(Instead::Sleep { millis }) => std::thread::sleep(Duration::from_millis(millis)),
        Some(Instead::Supervise { arguments, title, once }) => supervisor::supervise(&arguments, &title, once).await?,
        Some(Instead::Ledger) => {
            axum::serve(
                FilteredListener::open(WORKER_PORT, Outsiders::Served).await?,
                ledger::router(Default::default()),
            )
            .await?
        }
    }
    Ok(())
}
