//! Giving workers jobs, and counting what became of them.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::SystemTime;

use idlefirst_test_worker::ledger::{SharedRecords, router};
use idlefirst_test_worker::records::Command;
use kube::ResourceExt;
use serde_json::json;

use crate::workload::restricted_container;
use crate::{Job, Pod, PodExt, Records, Run, Test, WORKER_PORT, eventually, worker_image};

/// Started on first use.
pub(crate) type Ledger = OnceLock<(SocketAddr, Place)>;

pub(crate) enum Place {
    Here(SharedRecords),
    /// The pods of a user's cluster may have no route to this machine.
    InPod(Box<Pod>),
}

impl Test {
    fn ledger(&self) -> &(SocketAddr, Place) {
        self.ledger.get_or_init(|| if self.cluster.dir.is_some() { self.serve_ledger() } else { self.ledger_pod() })
    }

    fn serve_ledger(&self) -> (SocketAddr, Place) {
        let records = SharedRecords::default();
        let listener = self.block_on(tokio::net::TcpListener::bind((self.control_plane_address(), 0))).unwrap();
        let address = listener.local_addr().unwrap();
        self.spawn(axum::serve(listener, router(records.clone())).into_future());
        (address, Place::Here(records))
    }

    fn ledger_pod(&self) -> (SocketAddr, Place) {
        self.apply_object(json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ledger", "labels": {"idlefirst.io/mode": "off"}},
            "spec": {"containers": [{
                "name": "ledger", "image": worker_image(), "args": ["ledger"], "securityContext": restricted_container(),
                "readinessProbe": {"tcpSocket": {"port": WORKER_PORT}, "periodSeconds": 1},
            }]},
        }));
        let pod = self.wait_ready("ledger");
        (SocketAddr::new(pod.ip().unwrap(), WORKER_PORT), Place::InPod(pod.into()))
    }

    /// Where any program in a pod records its jobs: `/start/POD/JOB`, `/finish/POD/JOB`, `/note/POD/TEXT`.
    pub fn ledger_address(&self) -> SocketAddr {
        self.ledger().0
    }

    /// A copy of the ledger.
    pub fn records(&self) -> Records {
        match &self.ledger().1 {
            Place::Here(records) => records.borrow().clone(),
            Place::InPod(pod) => {
                serde_json::from_str(&self.call_pod(pod, WORKER_PORT, "GET", "/records", "").unwrap().body).unwrap()
            }
        }
    }

    fn tell_ledger(&self, command: Command) {
        match &self.ledger().1 {
            Place::Here(records) => records.send_modify(|records| records.apply(command)),
            Place::InPod(pod) => {
                let reply = self.call_pod(pod, WORKER_PORT, "POST", "/command", &json!(command).to_string()).unwrap();
                assert_eq!(reply.status, 200, "{}", reply.body);
            }
        }
    }

    /// Gives one pod a job, or whichever `PREFIX*` is free, without waiting for it to start.
    pub fn push_job(&self, pod: &str, job: Job) {
        self.tell_ledger(Command::Push(Some(pod.into()), vec![job]));
    }

    /// Queues jobs for one pod alone, in place of any that it has yet to take.
    pub fn set_queue(&self, pod: &str, jobs: impl IntoIterator<Item = Job>) {
        self.tell_ledger(Command::Forget(pod.into()));
        self.tell_ledger(Command::Push(Some(pod.into()), jobs.into_iter().collect()));
    }

    /// Gives one pod a job, and waits until it has started.
    #[track_caller]
    pub fn start_job(&self, pod: &str, job: Job) -> Run {
        let earlier = self.runs(pod).len();
        self.push_job(pod, job);
        eventually(&format!("{pod} starts its job"), || self.runs(pod).into_iter().nth(earlier))
    }

    /// Queues jobs for whichever worker is free.
    pub fn enqueue(&self, jobs: impl IntoIterator<Item = Job>) {
        self.tell_ledger(Command::Push(None, jobs.into_iter().collect()));
    }

    /// Hands this job to every worker that asks, until it is `None`.
    pub fn endless_queue(&self, job: Option<Job>) {
        self.tell_ledger(Command::Endless(job));
    }

    /// Lets the pod's running jobs finish now.
    pub fn ask_to_end_jobs(&self, pod: &str) {
        self.tell_ledger(Command::End(pod.into()));
    }

    /// The same, and waits until they have.
    #[track_caller]
    pub fn end_jobs(&self, pod: &str) {
        self.ask_to_end_jobs(pod);
        eventually(&format!("{pod} ends its jobs"), || {
            !self.runs(pod).iter().any(|r| r.asked_to_end && r.is_running())
        });
    }

    pub fn runs(&self, pod: &str) -> Vec<Run> {
        self.records().runs.into_iter().filter(|run| run.worker == pod).collect()
    }

    pub fn is_working(&self, pod: &str) -> bool {
        self.runs(pod).iter().any(Run::is_running)
    }

    /// What a worker noted, in order: `up`, `signal TERM`, ...
    pub fn notes(&self, pod: &str) -> Vec<String> {
        self.records().notes.into_iter().filter(|note| note.worker == pod).map(|note| note.text).collect()
    }

    /// Waits for a note, and says when it was first made.
    #[track_caller]
    pub fn wait_note(&self, pod: &str, text: &str) -> SystemTime {
        eventually(&format!("{pod} notes {text:?}"), || {
            self.records().notes.iter().find(|note| note.worker == pod && note.text == text).map(|note| note.at)
        })
    }

    /// Empties the queue, ends the jobs that have no length, waits for the rest, and returns those that never finished.
    #[track_caller]
    pub fn cut_runs(&self) -> Vec<Run> {
        self.tell_ledger(Command::WindDown);
        eventually("every job has finished or lost its worker", || {
            // Listed first: a job that is unfinished after its pod has gone will stay so.
            let ended = |pod: &Pod| {
                matches!(pod.status.as_ref().and_then(|s| s.phase.as_deref()), Some("Failed" | "Succeeded"))
            };
            let alive: Vec<_> = self.pods("").iter().filter(|pod| !ended(pod)).map(Pod::name_any).collect();
            let unfinished: Vec<_> = self.records().runs.into_iter().filter(|run| run.finished.is_none()).collect();
            let waiting = unfinished.iter().any(|run| run.is_running() && alive.iter().any(|pod| pod == run.pod()));
            if waiting { Err(unfinished) } else { Ok(unfinished) }
        })
    }

    /// The worker of each of the `cut_runs`, in the order in which they started.
    #[track_caller]
    pub fn workers_cut(&self) -> Vec<String> {
        self.cut_runs().into_iter().map(|run| run.worker).collect()
    }

    /// How many `cut_runs` there are. Every scenario ends in this.
    #[track_caller]
    pub fn jobs_cut(&self) -> usize {
        self.cut_runs().len()
    }
}
