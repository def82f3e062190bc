//! A pod and a way of ending it, drawn from a seed.

use std::time::Duration;

use fastrand::Rng;
use idlefirst_tests::*;

/// The first variant of each is the plainest, which a failing shape shrinks towards.
macro_rules! choices {
    ($($field:ident: $name:ident { $($variant:ident),* },)*) => {
        $(#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)] pub enum $name { $($variant),* })*

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Shape { $(pub $field: $name),* }

        impl Shape {
            fn draw(random: &mut Rng) -> Self {
                Self { $($field: random.choice([$($name::$variant),*]).unwrap()),* }
            }

            /// Each differs in one choice.
            pub fn plainer(self) -> Vec<Self> {
                let all = [$(Self { $field: [$($name::$variant),*][0], ..self }),*];
                all.into_iter().filter(|other| *other != self && other.makes_sense()).collect()
            }
        }
    };
}

choices! {
    init: Init { None, Quick, Stuck },
    sidecar: Sidecar { None, Polite, Deaf },
    second: Second { None, Proxy, App, Debugger },
    worker: Worker { Dies, Finishes, Known, Deaf, Saves },
    entrypoint: Entrypoint { None, Shell, Trap, HastyTrap, WaitForFirst, Su, Supervisor },
    pre_stop: PreStop { None, Sleep, Deregister, Kill, Interrupt, Poll },
    grace: Grace { Short, Long },
    source: Source { Gauge, Holds, GaugeAndQuiet, GaugeAndTerm, Logs, Cpu },
    work: Work { None, Short, Long, Endless, Overlapping },
    ending: Ending { Delete, Evict, DeleteTwice, Probe, Deadline },
    trouble: Trouble { None, AgentAway, ApiAway, RuntimeRestart, NodeEnd, Shortage },
}

/// The time that a worker on an endless queue takes to fetch its next job.
const PAUSE_MILLIS: u64 = 800;

impl Shape {
    pub fn random(random: &mut Rng) -> Self {
        loop {
            let shape = Self::draw(random);
            // A pod that never starts shows little else, a job that uses CPU slows the rest, and most pods meet no trouble.
            let is_rare = shape.init == Init::Stuck || shape.source == Source::Cpu || shape.trouble != Trouble::None;
            if shape.makes_sense() && (!is_rare || random.bool()) {
                return shape;
            }
        }
    }

    fn makes_sense(self) -> bool {
        let is_stuck = self.init == Init::Stuck;
        let never_runs =
            is_stuck && (self.work != Work::None || self.ending == Ending::Probe || self.second == Second::Debugger);
        // A probe ends one container, and the pod only if that is the last.
        let never_ends = self.ending == Ending::Probe && self.second != Second::None;
        // TERM is a stop only for a worker that does not drop its job on it, under no script that leaves on it.
        let drops_its_job =
            matches!(self.worker, Worker::Dies | Worker::Saves) || self.entrypoint == Entrypoint::HastyTrap;
        let asks_for_a_cut = self.source == Source::GaugeAndTerm && drops_its_job;
        // A shell leaves on INT, so nobody sends it one.
        let signals_a_wrapper = self.pre_stop == PreStop::Interrupt && self.entrypoint != Entrypoint::None;
        // These two troubles end the pods themselves. A shortage does so one pod at a time, and at no known moment.
        let ends_twice = matches!(self.trouble, Trouble::NodeEnd | Trouble::Shortage) && self.ending != Ending::Delete;
        let is_timed_by_luck = self.trouble == Trouble::Shortage
            && (is_stuck
                || (self.work != Work::None
                    && !(self.is_endless() && self.finishes_on_term() && self.grace == Grace::Long)));
        // Nothing tells the agent of an eviction, so a debug container gets all that the kubelet gives an evicted pod.
        let is_untold = self.trouble == Trouble::Shortage && self.second == Second::Debugger;
        !(never_runs
            || is_untold
            || never_ends
            || asks_for_a_cut
            || signals_a_wrapper
            || ends_twice
            || is_timed_by_luck
            || self.waits_by_design())
    }

    /// On an endless queue, a pod with no way to stop its intake or to show a boundary waits for its drain timeout.
    fn waits_by_design(self) -> bool {
        let stops = matches!(self.source, Source::Holds | Source::GaugeAndQuiet)
            || (self.source == Source::GaugeAndTerm && self.worker != Worker::Deaf);
        match self.work {
            Work::Endless | Work::Overlapping if self.source == Source::Cpu => true,
            Work::Endless => self.source == Source::GaugeAndTerm && !stops,
            Work::Overlapping => !stops && (self.worker == Worker::Deaf || !self.term_reaches_worker()),
            _ => false,
        }
    }

    fn term_reaches_worker(self) -> bool {
        matches!(self.entrypoint, Entrypoint::None | Entrypoint::Trap | Entrypoint::WaitForFirst)
    }

    /// Whether the pod as a whole finishes its jobs on the kubelet's TERM.
    pub fn finishes_on_term(self) -> bool {
        matches!(self.worker, Worker::Finishes | Worker::Known) && self.term_reaches_worker()
    }

    /// Whether nothing stops the worker's intake, so that it takes jobs until `su` kills it, at whatever moment that is.
    pub fn is_killed_by_su(self) -> bool {
        let stops = matches!(self.source, Source::Holds | Source::GaugeAndQuiet);
        self.entrypoint == Entrypoint::Su && self.worker == Worker::Deaf && !stops
    }

    /// A log counts only once it has shown a job.
    pub fn is_counted(self) -> bool {
        self.source != Source::Cpu && !(self.source == Source::Logs && self.work == Work::None)
    }

    pub fn is_endless(self) -> bool {
        matches!(self.work, Work::Endless | Work::Overlapping)
    }

    pub fn slots(self) -> usize {
        if self.work == Work::Overlapping { 3 } else { 1 }
    }

    pub fn own_grace(self) -> Duration {
        secs(if self.grace == Grace::Short { 2 } else { 8 })
    }

    pub fn idle_after(self) -> Duration {
        secs(if self.source == Source::Cpu { 4 } else { 1 })
    }

    /// The job that runs when the pod is ended. The test ends it.
    pub fn job(self) -> Option<Job> {
        (self.work != Work::None).then(|| if self.source == Source::Cpu { Job::light() } else { Job::sleep() })
    }

    /// The jobs that follow it: more than the pod can do before it counts as hung.
    pub fn queue(self) -> impl Iterator<Item = Job> {
        let lengths = [3100, 3700, 2300, 4300].into_iter().cycle().map(Duration::from_millis);
        lengths.map(|length| Job::sleep().lasting(length)).take(if self.is_endless() { 70 * self.slots() } else { 0 })
    }

    /// From the start of the ending.
    pub fn job_ends_after(self) -> Duration {
        if self.work == Work::Long { self.own_grace() + secs(8) } else { secs(5) }
    }

    /// What the container runs. A known worker is the test worker under the command line of one that has a preset.
    fn script(self, is_twin: bool) -> String {
        let on_term = match self.worker {
            Worker::Dies => "die",
            Worker::Deaf => "ignore",
            Worker::Saves => "save",
            Worker::Finishes | Worker::Known => "finish",
        };
        let mut flags = format!("--on-term={on_term} --finish-on-int --clean-up-ms=1200");
        let second = format!("{flags} --name=b --port=8070 --slots=0");
        flags += &format!(" --slots={} --pause-ms={PAUSE_MILLIS}", self.slots());
        if self.source == Source::Holds && !is_twin {
            flags += " --holds";
        }
        if self.source == Source::Logs {
            flags += " --log-jobs";
        }
        let title = if self.worker == Worker::Known { "celery worker" } else { "/worker" };
        let run = |flags: &str| format!("exec -a '{title}' /worker {flags}");
        let (worker, note) = (run(&flags), "/worker note");
        match self.entrypoint {
            Entrypoint::None => worker,
            Entrypoint::Shell => format!("({worker}); true"),
            Entrypoint::Trap => format!("trap 'kill $A; wait $A; {note} trapped' TERM; ({worker}) & A=$!; wait $A"),
            Entrypoint::HastyTrap => format!("trap 'kill $A; {note} trapped' TERM; ({worker}) & A=$!; wait $A"),
            Entrypoint::WaitForFirst => {
                format!(
                    "trap 'kill $A $B; wait $A $B; {note} trapped' TERM; ({worker}) & A=$!; ({}) & B=$!; wait -n",
                    run(&second)
                )
            }
            Entrypoint::Su => format!("exec -a su /worker supervise --once --title='{title}' -- {flags}"),
            Entrypoint::Supervisor => format!("exec -a supervisord /worker supervise --title='{title}' -- {flags}"),
        }
    }

    pub fn workload<'t>(self, t: &'t Test, name: &str, is_twin: bool) -> Workload<'t> {
        let pod =
            t.worker(name).grace(self.own_grace().as_secs() as u32).patch(json!({"spec": {"restartPolicy": "Never"}}));
        let pod = pod.shell(&self.script(is_twin), &[]);
        let pod = match self.sidecar {
            Sidecar::None => pod,
            Sidecar::Polite => pod.sidecar("mesh", &[], json!({})),
            Sidecar::Deaf => pod.sidecar("mesh", &["--on-term=ignore"], json!({})),
        };
        let pod = match self.init {
            Init::None => pod,
            Init::Quick => pod.init(json!({"name": "quick", "image": BUSYBOX_IMAGE, "command": ["true"]})),
            Init::Stuck => pod.stuck_in_init(),
        };
        let pod = match self.second {
            Second::None | Second::Debugger => pod,
            Second::Proxy => pod.beside("envoy"),
            Second::App => pod.beside("shipper"),
        };
        let deregisters =
            |rest: &str| pod.clone().pre_stop(&["/shell/sh", "-c", &format!("/worker note deregistered; {rest}")]);
        let pod = match self.pre_stop {
            PreStop::None => pod,
            PreStop::Sleep => pod.container(json!({"lifecycle": {"preStop": {"sleep": {"seconds": 2}}}})),
            PreStop::Deregister => deregisters("true"),
            PreStop::Kill => deregisters("kill -TERM 1"),
            PreStop::Interrupt => deregisters("kill -INT 1; sleep 20"),
            PreStop::Poll => deregisters(&format!(
                "until wget -qO- 127.0.0.1:{WORKER_PORT}/metrics | grep -q 'running 0'; do sleep 0.5; done"
            )),
        };
        let pod = match self.source {
            Source::Gauge => pod.gauge(),
            Source::Holds => pod.set("holds", "true"),
            Source::GaugeAndQuiet => pod.gauge().set("stop", "signal:TSTP"),
            Source::GaugeAndTerm => pod.gauge().set("stop", "signal:TERM"),
            Source::Logs => pod.log_patterns(),
            Source::Cpu => pod.set("idle-after", &format!("{}s", self.idle_after().as_secs())),
        };
        let call = json!({"port": WORKER_PORT, "path": "/healthz"});
        let probe =
            |failures| json!({"httpGet": call, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": failures});
        let probes = json!({"startupProbe": probe(200), "livenessProbe": probe(1)});
        let pod = if self.ending == Ending::Probe { pod.container(probes) } else { pod };
        if is_twin { pod.stock() } else { pod }
    }
}
