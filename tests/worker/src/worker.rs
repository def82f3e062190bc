//! Takes jobs from the ledger and runs them, and reacts to signals as real workers do.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::exit;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, ValueEnum};
use futures::FutureExt;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::client::request;
use crate::job::Job;
use crate::listener::{FilteredListener, Outsiders};
use crate::{WORKER_PORT, routes};

const SIDECAR: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 9478);
const SAME_SIGNAL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(100);
/// With its ledger gone the test is over, and a worker that ignores TERM must not stay behind.
const LEDGER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args, Clone)]
pub struct Options {
    #[arg(long, env = "LEDGER", global = true, default_value = "127.0.0.1:8080")]
    ledger: SocketAddr,
    #[arg(long, env = "POD_NAME", global = true, default_value = "worker")]
    pod: String,
    /// Tells this container from the pod's others: the ledger knows it as POD.NAME
    #[arg(long, global = true)]
    name: Option<String>,
    #[arg(long, default_value_t = WORKER_PORT)]
    port: u16,
    #[arg(long, value_enum, default_value = "served")]
    outsiders: Outsiders,
    /// Jobs at once; 0 takes none
    #[arg(long, default_value_t = 1)]
    slots: usize,
    #[arg(long, value_enum, default_value = "die")]
    on_term: OnTerm,
    /// Take a hold from the sidecar before each job
    #[arg(long)]
    holds: bool,
    /// Log the start and the end of each job
    #[arg(long)]
    log_jobs: bool,
    /// Stop intake once this file exists
    #[arg(long)]
    stop_file: Option<PathBuf>,
    /// Finish the jobs and exit on INT, whatever it does on TERM
    #[arg(long)]
    finish_on_int: bool,
    /// After its last job, take this long to clean up, and note `cleaned up`
    #[arg(long)]
    clean_up_ms: Option<u64>,
    /// Pause this long after each job
    #[arg(long, default_value_t = 0)]
    pause_ms: u64,
    /// For this long, fail the health check and forget any signal
    #[arg(long, default_value_t = 0)]
    boot_ms: u64,
    /// Log 20 lines a second, as a server under light load does, while this file exists
    #[arg(long)]
    log_lines_while: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OnTerm {
    Die,
    Ignore,
    /// Stop intake, finish and exit; a second TERM cuts the jobs, unless it comes at once, as with RQ
    Finish,
    /// Drop the jobs at once, and exit with 0 a little later, as Temporal's SDKs do
    Cancel,
    /// Take a moment to save the jobs' state, note `saved`, and exit without finishing them
    Save,
}

#[derive(Default)]
pub struct Status {
    pub running: usize,
    pub stopped: bool,
    pub sick: bool,
    cancelled: bool,
    finishing_since: Option<Instant>,
}

pub struct Worker {
    options: Options,
    pub status: watch::Sender<Status>,
}

const NOTED: [(Signal, &str); 7] = [
    (Signal::TERM, "TERM"),
    (Signal::TSTP, "TSTP"),
    (Signal::INT, "INT"),
    (Signal::QUIT, "QUIT"),
    (Signal::HUP, "HUP"),
    (Signal::USR1, "USR1"),
    (Signal::USR2, "USR2"),
];

impl Worker {
    pub fn new(options: Options) -> Arc<Self> {
        Arc::new(Self { options, status: watch::Sender::default() })
    }

    pub async fn serve(self: Arc<Self>) -> Result<()> {
        self.options.log_lines_while.clone().map(|file| tokio::spawn(log_lines_while(file)));
        let booted = Instant::now() + Duration::from_millis(self.options.boot_ms);
        for (kind, name) in NOTED {
            let (worker, mut received) = (self.clone(), signal(SignalKind::from_raw(kind.as_raw()))?);
            tokio::spawn(async move {
                while received.recv().await.is_some() {
                    if booted <= Instant::now() {
                        tokio::spawn(worker.clone().on_signal(kind, name));
                    }
                }
            });
        }
        if self.options.boot_ms > 0 {
            self.note("booting").await;
            tokio::time::sleep_until(booted.into()).await;
        }
        let listener = FilteredListener::open(self.options.port, self.options.outsiders).await?;
        self.note("up").await;
        for slot in 0..self.options.slots {
            tokio::spawn(self.clone().fill_slot(slot));
        }
        tokio::spawn(self.clone().notice_the_end_of_the_test());
        Ok(axum::serve(listener, routes::router(self)).await?)
    }

    async fn on_signal(self: Arc<Self>, kind: Signal, name: &str) {
        let finishing_for = self.status.borrow().finishing_since.map(|since| since.elapsed());
        let reaction = match (kind, self.options.on_term) {
            (Signal::INT, _) if self.options.finish_on_int => OnTerm::Finish,
            (Signal::TERM, OnTerm::Finish) if finishing_for.is_some_and(|time| time > SAME_SIGNAL) => OnTerm::Die,
            (Signal::TERM, OnTerm::Finish) if finishing_for.is_some() => OnTerm::Ignore,
            (Signal::TERM, reaction) => reaction,
            _ => OnTerm::Ignore,
        };
        self.status.send_modify(|status| {
            status.stopped |= kind == Signal::TSTP || !matches!(reaction, OnTerm::Ignore | OnTerm::Die);
            status.cancelled |= matches!(reaction, OnTerm::Cancel);
            if matches!(reaction, OnTerm::Finish) {
                status.finishing_since.get_or_insert_with(Instant::now);
            }
        });
        self.note(&format!("signal {name}")).await;
        match reaction {
            OnTerm::Ignore => return,
            OnTerm::Die => exit(143),
            OnTerm::Cancel => sleep(Duration::from_secs(2)).await,
            OnTerm::Save => {
                sleep(SAME_SIGNAL / 2).await;
                self.note("saved").await;
            }
            OnTerm::Finish => {
                let _ = self.status.subscribe().wait_for(|status| status.running == 0).await;
                if let Some(millis) = self.options.clean_up_ms {
                    sleep(Duration::from_millis(millis)).await;
                    self.note("cleaned up").await;
                }
            }
        }
        exit(0);
    }

    async fn notice_the_end_of_the_test(self: Arc<Self>) {
        // No job has this name, so the call lasts as long as the ledger.
        self.call("attend", "/none", "").await;
    }

    async fn fill_slot(self: Arc<Self>, slot: usize) {
        let hold = format!("/v1/holds/slot-{slot}");
        loop {
            self.call("wait", "", "").await;
            if self.options.holds && !self.take_hold(&hold).await {
                return self.note("hold refused").await;
            }
            let open = self.admit();
            if open {
                self.run_next().await;
                self.status.send_modify(|status| status.running -= 1);
            }
            if self.options.holds {
                let _ = request(SIDECAR.into(), "DELETE", &hold, "").await;
            }
            if !open {
                return self.note("intake stopped").await;
            }
            if self.options.pause_ms > 0 {
                sleep(Duration::from_millis(self.options.pause_ms)).await;
            }
        }
    }

    /// Counts a job before it is taken, so the gauge never reads zero with a job on its way.
    fn admit(&self) -> bool {
        let file_exists = self.options.stop_file.as_ref().is_some_and(|file| file.exists());
        self.status.send_if_modified(|status| {
            status.stopped |= file_exists;
            status.running += usize::from(!status.stopped);
            !status.stopped
        })
    }

    async fn take_hold(&self, hold: &str) -> bool {
        loop {
            match request(SIDECAR.into(), "PUT", hold, "").await.map(|reply| reply.status) {
                Ok(200..300) => return true,
                Ok(409) => return false,
                _ => sleep(RETRY).await,
            }
        }
    }

    /// Runs one job, waiting for it if need be.
    pub async fn run_one(&self) {
        loop {
            self.call("wait", "", "").await;
            if self.run_next().await {
                return;
            }
        }
    }

    async fn run_next(&self) -> bool {
        let taken = self.call("take", "", "").await;
        let Ok(Some((id, job))) = serde_json::from_str::<Option<(String, Job)>>(&taken) else { return false };
        let (id, running) = (format!("/{id}"), job.start());
        if self.options.log_jobs {
            println!("job {id} started");
        }
        // Stays open until the finish is on record: hanging up earlier would count as dying.
        let mut attendance = self.call("attend", &id, "").boxed();
        let mut status = self.status.subscribe();
        tokio::select! {
            _ = status.wait_for(|status| status.cancelled) => return true,
            _ = &mut attendance => {}
            () = sleep(job.length.unwrap_or(Duration::MAX)) => {}
        }
        drop(running);
        self.call("finish", &id, "").await;
        if self.options.log_jobs {
            println!("job {id} done");
        }
        true
    }

    pub async fn note(&self, text: &str) {
        println!("{text}");
        self.call("note", "", text).await;
    }

    async fn call(&self, route: &str, rest: &str, body: &str) -> String {
        let Options { ledger, pod, name, .. } = &self.options;
        let name = name.as_ref().map(|name| format!(".{name}")).unwrap_or_default();
        let mut failing_since = None;
        loop {
            match request(*ledger, "POST", &format!("/{route}/{pod}{name}{rest}"), body).await {
                Ok(reply) => return reply.body,
                Err(error) if failing_since.get_or_insert_with(Instant::now).elapsed() > LEDGER_PATIENCE => {
                    eprintln!("the ledger at {ledger} is gone: {error}");
                    exit(1);
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    }
}

async fn log_lines_while(file: PathBuf) {
    loop {
        if file.exists() {
            println!(
                r#"INFO 10.244.1.7:51234 - "GET /api/orders/20417?fields=id,state,total HTTP/1.1" 200 OK in 12.4 ms"#
            );
            sleep(Duration::from_millis(50)).await;
        } else {
            sleep(Duration::from_secs(2)).await;
        }
    }
}
