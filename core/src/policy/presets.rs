//! Defaults for well-known workers and servers. None needs anything added to the app.

use super::Setting::{
    Calls, Connections, DrainTimeout, DrainUntil, Gauge, GaugeHeaders, Process, Requests, Stop, StopHeaders,
};
use super::{Mode, Setting};
use crate::invalid::Invalid;
use crate::text::nearest;
use regex_lite::Regex;
use std::sync::LazyLock;
use std::time::Duration;

type Settings = &'static [(Setting, &'static str)];

#[derive(Debug, PartialEq, Eq)]
pub struct Preset {
    pub name: &'static str,
    /// The mode that suits it. The pod's label decides.
    pub mode: Mode,
    /// Its counts are alternatives: one that fails is passed over while another works. `{port}` stands for `ports`, or
    /// for the `port` annotation.
    pub settings: Settings,
    /// For a pod with no observer, in place of those that need one.
    pub unobserved: Settings,
    pub ports: &'static str,
    pub pool: Option<Pool>,
    /// Matches the command line of the process that takes the stop signal.
    pub program: &'static str,
    /// Matches a command line by which it is recognised. Empty for a library, which has none of its own.
    pub sign: &'static str,
    /// With no command line that matches this, the `process` count cannot be trusted.
    pub title: Option<&'static str>,
    /// A title lags: after the stop, its count is trusted only once it matches this.
    pub stopped_title: Option<&'static str>,
    /// What its counts miss, and the smallest change that shows it.
    pub misses: Option<(&'static str, &'static str)>,
    /// A second TERM makes it cut its jobs.
    pub second_term_cuts: bool,
    /// It cuts the jobs that still run this long after its stop signal.
    pub cuts_after: Option<Duration>,
    /// Matches the command line of a variant that cancels its jobs on the stop signal.
    pub cancels: Option<&'static str>,
    /// Its runtime always catches the stop signal. The worker has a handler of its own only if it catches this one too.
    pub handler_shown_by: Option<i32>,
}

/// How a job shows in a worker's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// A child with no job reads its pipe.
    PipeReaders,
    /// Each job is a child that leads a process group.
    GroupLeaders,
    /// A thread with no job waits on a lock, and `--threads` says how many there are.
    LockWaiters,
}

impl Pool {
    /// The kernel tells only a process's own user what it waits for.
    pub fn needs_observer(self) -> bool {
        self != Self::GroupLeaders
    }
}

const JOB: Preset = Preset {
    name: "",
    mode: Mode::Job,
    settings: &[],
    unobserved: &[],
    ports: "",
    pool: None,
    program: "",
    sign: "",
    title: None,
    stopped_title: None,
    misses: None,
    second_term_cuts: false,
    cuts_after: None,
    cancels: None,
    handler_shown_by: None,
};
const SERVER: Preset =
    Preset { mode: Mode::Service, settings: &[(Requests, "all")], unobserved: &[(Connections, "{port}")], ..JOB };
const SIGCONT: i32 = 18;
const TERM: (Setting, &str) = (Stop, "signal:TERM");
/// A model's answer can stream for minutes.
const LONG_STREAMS: (Setting, &str) = (DrainTimeout, "15m");
const ONLY_CALLS: Option<(&str, &str)> =
    Some(("a job that sleeps, or waits on anything but the network", "take a hold in each job"));

/// The first whose sign shows is the one recognised, so a worker comes before the server that may run beside it.
pub const PRESETS: &[Preset] = &[
    Preset {
        name: "airflow",
        settings: &[(Process, r"^airflow (?:task supervisor: |worker -- [0-9a-f]{8}-)"), TERM],
        pool: Some(Pool::PipeReaders),
        program: r"airflow celery worker|\[celeryd",
        sign: r"\bairflow celery worker|^airflow serve-logs",
        cancels: Some(r"\bairflow edge worker"),
        ..JOB
    },
    Preset {
        name: "celery",
        settings: &[(Process, r"^celery-jobs (\d+)"), TERM],
        pool: Some(Pool::PipeReaders),
        program: r"celery|\bsentry run worker",
        sign: r"(?:^|[ /])celery (?:.* )?worker(?: |$)|^\[celeryd|^celery-jobs \d|\bsentry run worker",
        ..JOB
    },
    Preset {
        name: "dramatiq",
        settings: &[(Gauge, ":{port}/metrics#dramatiq_messages_inprogress or 0"), TERM],
        ports: "9191",
        pool: Some(Pool::LockWaiters),
        program: "dramatiq",
        sign: r"(?:^|[ /])dramatiq ",
        second_term_cuts: true,
        cuts_after: Some(Duration::from_secs(600)),
        misses: Some((
            "a job that waits on a lock, or one beside other idle threads",
            "add Dramatiq's Prometheus middleware",
        )),
        ..JOB
    },
    Preset {
        name: "rq",
        settings: &[(Process, r"^rq:worker:\S+: Processing "), TERM],
        pool: Some(Pool::GroupLeaders),
        program: r"^rq:worker:|\brq ?worker",
        sign: r"^rq:worker:|(?:^|[ /])rq ?worker(?:-pool)?(?: |$)",
        title: Some("^rq:worker:"),
        second_term_cuts: true,
        ..JOB
    },
    Preset {
        name: "sidekiq",
        settings: &[(Process, r"^sidekiq .*\[(\d+) of \d+ busy\]"), (Calls, "all"), (Stop, "signal:TSTP")],
        program: r"sidekiq(?: |$)",
        sign: r"^sidekiq \d",
        stopped_title: Some(r"stopping\s*$"),
        ..JOB
    },
    Preset {
        name: "laravel",
        settings: &[(Calls, "all"), TERM],
        program: r"\bartisan (?:queue|horizon):work",
        sign: r"\bartisan queue:work",
        handler_shown_by: Some(SIGCONT),
        misses: ONLY_CALLS,
        ..JOB
    },
    Preset { name: "bullmq", settings: &[(Calls, "all")], program: "node", misses: ONLY_CALLS, ..JOB },
    Preset {
        name: "temporal",
        settings: &[
            (Calls, "all"),
            (Gauge, r#":{port}/metrics#temporal_worker_task_slots_used{worker_type="ActivityWorker"}"#),
        ],
        misses: Some(("an activity that sleeps", "serve the SDK's metrics, and set idlefirst.io/port")),
        ..JOB
    },
    Preset {
        name: "github-runner",
        settings: &[(Process, r"^\S*Runner\.Worker ")],
        sign: r"^\S*Runner\.Listener ",
        ..JOB
    },
    Preset {
        name: "gitlab-runner",
        settings: &[(Gauge, ":{port}/metrics#gitlab_runner_jobs or 0"), (Stop, "signal:QUIT")],
        ports: "9252",
        program: r"^\S*gitlab-runner ",
        sign: r"^\S*gitlab-runner run",
        misses: Some(("its jobs", "set listen_address in config.toml")),
        ..JOB
    },
    Preset {
        name: "buildkite",
        settings: &[(Process, r"^\S*buildkite-agent (?:bootstrap|start .*--kubernetes-exec)"), TERM],
        second_term_cuts: true,
        cancels: Some("--kubernetes-exec"),
        program: r"^\S*buildkite-agent start",
        sign: r"^\S*buildkite-agent start",
        ..JOB
    },
    Preset {
        name: "selenium",
        settings: &[
            (Gauge, ":{port}/status#/value/node/slots/*/session!=null"),
            (Stop, "http:POST :{port}/se/grid/node/drain"),
            (StopHeaders, "X-REGISTRATION-SECRET:"),
            (DrainUntil, "idle"),
        ],
        ports: "5555",
        sign: r"selenium-server\S*\.jar .*\bnode\b",
        ..JOB
    },
    Preset {
        name: "jupyter",
        settings: &[
            (Gauge, ":{port}/api/kernels?no_track_activity=1#/*/execution_state=busy"),
            (GaugeHeaders, "Authorization: token $(JUPYTER_TOKEN)"),
        ],
        ports: "8888",
        sign: r"(?:^|[ /])jupyter[- ](?:lab|notebook|server)(?: |$)",
        ..JOB
    },
    Preset {
        name: "vllm",
        settings: &[
            (Gauge, ":{port}/metrics#vllm:num_requests_running + vllm:num_requests_waiting"),
            (Requests, "{port}"),
            LONG_STREAMS,
        ],
        unobserved: &[],
        ports: "8000",
        sign: r"(?:^|[ /])vllm serve|vllm\.entrypoints\.openai\.api_server",
        ..SERVER
    },
    Preset {
        name: "tgi",
        settings: &[
            (Gauge, ":{port}/metrics#tgi_batch_current_size or 0 + tgi_queue_size or 0"),
            (Requests, "{port}"),
            LONG_STREAMS,
        ],
        unobserved: &[],
        ports: "80",
        sign: r"^\S*text-generation-(?:launcher|router)",
        ..SERVER
    },
    Preset {
        name: "triton",
        settings: &[(Requests, "{port}"), LONG_STREAMS],
        ports: "8000,8001",
        sign: r"^\S*tritonserver",
        ..SERVER
    },
    Preset { name: "spring", ports: "8080", sign: r"org\.springframework\.boot\.loader", ..SERVER },
    Preset { name: "gunicorn", ports: "8000", program: "gunicorn", sign: r"(?:^|[ /])gunicorn[ :]", ..SERVER },
    Preset {
        name: "uvicorn",
        ports: "8000",
        program: "uvicorn",
        sign: r"(?:^|[ /])(?:uvicorn|fastapi run) ",
        ..SERVER
    },
    Preset { name: "hypercorn", ports: "8000", program: "hypercorn", sign: r"(?:^|[ /])hypercorn ", ..SERVER },
    Preset { name: "daphne", ports: "8000", program: "daphne", sign: r"(?:^|[ /])daphne ", ..SERVER },
    Preset { name: "granian", ports: "8000", program: "granian", sign: r"(?:^|[ /])granian ", ..SERVER },
    Preset { name: "waitress", ports: "8080", program: "waitress", sign: r"(?:^|[ /])waitress-serve ", ..SERVER },
    Preset { name: "puma", ports: "3000,9292", program: "puma", sign: r"^puma[ :]", ..SERVER },
    Preset { name: "php-fpm", ports: "9000", program: "^php-fpm: master", sign: "^php-fpm: master", ..SERVER },
    Preset {
        name: "nginx",
        settings: &[(Requests, "all"), (Stop, "signal:QUIT")],
        unobserved: &[(Connections, "80")],
        ports: "80",
        program: "^nginx: master",
        sign: "^nginx: master",
        ..SERVER
    },
    Preset { name: "haproxy", ports: "80,443", program: r"^\S*haproxy ", sign: r"^\S*haproxy ", ..SERVER },
    Preset { name: "envoy", ports: "10000", program: r"^\S*envoy ", sign: r"^\S*envoy ", ..SERVER },
];

impl Preset {
    pub fn named(name: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name))
    }

    /// By the command lines of a container's processes, less those of shells, which hold the words of what they run later.
    pub fn recognise<'a>(commands: impl IntoIterator<Item = &'a str>) -> Option<&'static Self> {
        /// A program names itself early, and the rest can be long.
        const LOOKED_AT: usize = 256;
        static SIGNS: LazyLock<Vec<(&Preset, Regex)>> = LazyLock::new(|| {
            PRESETS
                .iter()
                .filter(|preset| !preset.sign.is_empty())
                .filter_map(|preset| Some((preset, Regex::new(preset.sign).ok()?)))
                .collect()
        });
        let mut commands: Vec<_> =
            commands.into_iter().map(|command| &command[..command.floor_char_boundary(LOOKED_AT)]).collect();
        commands.dedup();
        commands.truncate(16);
        SIGNS.iter().find(|(_, sign)| commands.iter().any(|command| sign.is_match(command))).map(|(preset, _)| *preset)
    }

    /// A guess from a container's command. Some programs are recognised only by the title that they then set.
    pub fn started_by(command: &str) -> Option<&'static Self> {
        let words: Vec<_> = command.split_whitespace().filter_map(|word| word.rsplit('/').next()).collect();
        let by_name = || ["sidekiq", "puma", "php-fpm", "nginx"].into_iter().find(|name| words.contains(name));
        Self::recognise([format!("{} ", words.join(" ")).as_str()]).or_else(|| Self::named(by_name()?))
    }

    pub(super) fn parse(text: &str) -> Result<&'static Self, Invalid> {
        let names = || PRESETS.iter().map(|preset| preset.name);
        let fix = || match nearest(text, names()) {
            Some(name) => format!("did you mean {name}?"),
            None => "kubectl idlefirst presets lists them".into(),
        };
        Self::named(text).ok_or_else(|| Invalid::new("is not a preset", fix()))
    }

    pub fn value(&self, setting: Setting, port: Option<u16>) -> Option<String> {
        self.fill(self.settings, setting, port)
    }

    /// None too if it needs a port, and there is none.
    pub(super) fn fill(&self, settings: Settings, setting: Setting, port: Option<u16>) -> Option<String> {
        let (_, template) = settings.iter().find(|(own, _)| *own == setting)?;
        let port = port.map_or_else(|| self.ports.to_owned(), |port| port.to_string());
        (!port.is_empty() || !template.contains("{port}")).then(|| template.replace("{port}", &port))
    }

    pub(super) fn takes_a_port(&self) -> bool {
        !self.ports.is_empty() || self.settings.iter().any(|(_, value)| value.contains("{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_recognised_by_what_runs_and_not_by_its_relatives() {
        for (command, name) in [
            ("/usr/bin/python3 /usr/local/bin/celery -A app.celery worker -P gevent", "celery"),
            ("python -m celery worker", "celery"),
            ("[celeryd: celery@w:MainProcess] -active- (worker)", "celery"),
            ("/usr/local/bin/python /usr/local/bin/sentry run worker", "celery"),
            ("/usr/local/bin/python /home/airflow/.local/bin/airflow celery worker", "airflow"),
            ("/opt/netbox/venv/bin/python /opt/netbox/netbox/manage.py rqworker", "rq"),
            ("python ./manage.py rq worker", "rq"),
            ("sidekiq 7.3.9 gitlab [0 of 20 busy]", "sidekiq"),
            ("php artisan queue:work redis", "laravel"),
            ("gunicorn: master [app]", "gunicorn"),
            ("/usr/bin/python3 /usr/local/bin/vllm serve model", "vllm"),
            ("java -jar /opt/selenium/selenium-server.jar --ext x node --config c", "selenium"),
            ("python /usr/local/bin/celery -A app beat", "-"),
            ("python /usr/local/bin/celery -A worker_app flower", "-"),
            ("/usr/bin/nginx-prometheus-exporter", "-"),
            ("python rqscheduler", "-"),
            ("/worker", "-"),
        ] {
            assert_eq!(Preset::recognise([command]).map_or("-", |preset| preset.name), name, "{command}");
        }
    }

    #[test]
    fn every_pattern_compiles() {
        for pattern in PRESETS.iter().flat_map(|preset| [preset.sign, preset.program]) {
            assert!(Regex::new(pattern).is_ok(), "{pattern}");
        }
    }
}
