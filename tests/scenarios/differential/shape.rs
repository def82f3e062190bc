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
    second: Second { None, Proxy, App },
    pid_1: Pid1 { Dies, Finishes, Deaf, Shell, Supervisor },
    pre_stop: PreStop { None, Sleep, Note, Kill },
    grace: Grace { Short, Long },
    source: Source { Gauge, Holds, GaugeAndQuiet, GaugeAndTerm, Cpu },
    work: Work { None, Short, Long },
    ending: Ending { Delete, Evict, DeleteTwice, Probe, Deadline },
    trouble: Trouble { None, AgentAway, ApiAway, RuntimeRestart },
}

impl Shape {
    pub fn random(random: &mut Rng) -> Self {
        loop {
            let shape = Self::draw(random);
            // A pod that never starts shows little else, and a job that uses CPU slows the rest.
            let is_rare = shape.init == Init::Stuck || shape.source == Source::Cpu;
            if shape.makes_sense() && (!is_rare || random.bool()) {
                return shape;
            }
        }
    }

    fn makes_sense(self) -> bool {
        let never_runs = self.init == Init::Stuck && (self.work != Work::None || self.ending == Ending::Probe);
        // A probe ends one container, and the pod only if that is the last.
        let never_ends = self.ending == Ending::Probe && self.second != Second::None;
        // CPU cannot tell a stopped worker's last job from none, so it is used with no stop. TERM is a stop only for
        // a worker that finishes on it: any other would be told to cut its job.
        let asks_for_a_cut = self.source == Source::GaugeAndTerm && self.pid_1 == Pid1::Dies;
        !(never_runs || never_ends || asks_for_a_cut)
    }

    pub fn own_grace(self) -> Duration {
        secs(if self.grace == Grace::Short { 2 } else { 8 })
    }

    pub fn idle_after(self) -> Duration {
        secs(if self.source == Source::Cpu { 4 } else { 1 })
    }

    pub fn job(self) -> Option<Job> {
        (self.work != Work::None).then(|| if self.source == Source::Cpu { Job::light() } else { Job::sleep() })
    }

    /// From the start of the ending.
    pub fn job_ends_after(self) -> Duration {
        if self.work == Work::Short { secs(4) } else { self.own_grace() + secs(8) }
    }

    pub fn workload<'t>(self, t: &'t Test, name: &str, is_twin: bool) -> Workload<'t> {
        let on_term = match self.pid_1 {
            Pid1::Dies => "--on-term=die",
            Pid1::Deaf => "--on-term=ignore",
            Pid1::Finishes | Pid1::Shell | Pid1::Supervisor => "--on-term=finish",
        };
        let arguments =
            if self.source == Source::Holds && !is_twin { format!("{on_term} --holds") } else { on_term.into() };
        let pod =
            t.worker(name).grace(self.own_grace().as_secs() as u32).patch(json!({"spec": {"restartPolicy": "Never"}}));
        let pod = match self.pid_1 {
            Pid1::Shell => pod.shell(&format!("/worker {arguments}; true"), &[]),
            Pid1::Supervisor => pod.shell(&format!("exec -a supervisord /worker supervise -- {arguments}"), &[]),
            _ if self.pre_stop == PreStop::Kill => pod.shell(&format!("exec /worker {arguments}"), &[]),
            _ => arguments.split(' ').fold(pod, Workload::arg),
        };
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
            Second::None => pod,
            Second::Proxy => pod.beside("envoy"),
            Second::App => pod.beside("shipper"),
        };
        let pod = match self.pre_stop {
            PreStop::None => pod,
            PreStop::Sleep => pod.container(json!({"lifecycle": {"preStop": {"sleep": {"seconds": 2}}}})),
            PreStop::Note => pod.pre_stop(&["/worker", "note", "own"]),
            PreStop::Kill => pod.pre_stop(&["/shell/kill", "1"]),
        };
        let pod = match self.source {
            Source::Gauge => pod.gauge(),
            Source::Holds => pod.set("holds", "true"),
            Source::GaugeAndQuiet => pod.gauge().set("stop", "signal:TSTP"),
            Source::GaugeAndTerm => pod.gauge().set("stop", "signal:TERM"),
            Source::Cpu => pod.sees_light_jobs().set("idle-after", &format!("{}s", self.idle_after().as_secs())),
        };
        let call = json!({"port": WORKER_PORT, "path": "/healthz"});
        let probe =
            |failures| json!({"httpGet": call, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": failures});
        let probes = json!({"startupProbe": probe(200), "livenessProbe": probe(1)});
        let pod = if self.ending == Ending::Probe { pod.container(probes) } else { pod };
        if is_twin { pod.stock() } else { pod }
    }
}
