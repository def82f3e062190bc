//! Defaults for well-known workers and servers. Each is tested against the real program.

use super::{Mode, Setting};
use crate::invalid::Invalid;
use crate::text::nearest;

#[derive(Debug, PartialEq, Eq)]
pub struct Preset {
    pub name: &'static str,
    /// The mode that suits it. The pod's label decides.
    pub mode: Mode,
    /// `{port}` stands for `ports`, or for the `port` annotation.
    pub settings: &'static [(Setting, &'static str)],
    pub ports: &'static str,
    /// Matches the command line of the process that takes the stop signal.
    pub program: &'static str,
    /// With no command line that matches this, the `process` count cannot be trusted.
    pub title: Option<Title>,
    /// A title lags: after the stop, its count is trusted only once it matches this.
    pub stopped_title: Option<&'static str>,
    /// Its count needs a change to the app, so any count that the user sets replaces it.
    pub count_is_optional: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Title {
    pub pattern: &'static str,
    pub if_absent: &'static str,
}

const JOB: Preset = Preset {
    name: "",
    mode: Mode::Job,
    settings: &[],
    ports: "",
    program: "",
    title: None,
    stopped_title: None,
    count_is_optional: false,
};
const SERVER: Preset = Preset { mode: Mode::Service, settings: &[(Setting::Connections, "{port}")], ..JOB };

pub const PRESETS: &[Preset] = &[
    Preset {
        name: "celery",
        settings: &[(Setting::Process, r"^celery-jobs (\d+)"), (Setting::Stop, "signal:TERM")],
        program: "celery",
        title: Some(Title {
            pattern: r"^celery-jobs \d",
            if_absent: "Celery shows no count of its jobs: add the Celery snippet from the docs, or set holds",
        }),
        count_is_optional: true,
        ..JOB
    },
    Preset {
        name: "dramatiq",
        settings: &[
            (Setting::Gauge, ":{port}/metrics#dramatiq_messages_inprogress or 0"),
            (Setting::Stop, "signal:TERM"),
        ],
        ports: "9191",
        program: "dramatiq",
        ..JOB
    },
    Preset { name: "gunicorn", ports: "8000", program: "gunicorn", ..SERVER },
    Preset {
        name: "nginx",
        settings: &[(Setting::Gauge, ":{port}/nginx_status#Reading + Writing - 1"), (Setting::Stop, "signal:QUIT")],
        ports: "80",
        program: "^nginx: master",
        ..SERVER
    },
    Preset { name: "php-fpm", ports: "9000", program: "^php-fpm: master", ..SERVER },
    Preset { name: "puma", ports: "3000,9292", program: "puma", ..SERVER },
    Preset {
        name: "rq",
        settings: &[(Setting::Process, r"^rq:worker:\S+: Processing "), (Setting::Stop, "signal:TERM")],
        program: r"^rq:worker:|\brq worker",
        title: Some(Title { pattern: "^rq:worker:", if_absent: "no process has an RQ title: install setproctitle" }),
        ..JOB
    },
    Preset {
        name: "sidekiq",
        settings: &[(Setting::Process, r"^sidekiq .*\[(\d+) of \d+ busy\]"), (Setting::Stop, "signal:TSTP")],
        program: "sidekiq",
        stopped_title: Some(r"stopping\s*$"),
        ..JOB
    },
];

impl Preset {
    pub fn named(name: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name))
    }

    pub(super) fn parse(text: &str) -> Result<&'static Self, Invalid> {
        let names = || PRESETS.iter().map(|preset| preset.name);
        let fix = || match nearest(text, names()) {
            Some(name) => format!("did you mean {name}?"),
            None => format!("use one of {}", names().collect::<Vec<_>>().join(", ")),
        };
        Self::named(text).ok_or_else(|| Invalid::new("is not a preset", fix()))
    }

    pub fn value(&self, setting: Setting, port: Option<u16>) -> Option<String> {
        let (_, template) = self.settings.iter().find(|(own, _)| *own == setting)?;
        Some(template.replace("{port}", &port.map_or_else(|| self.ports.to_owned(), |port| port.to_string())))
    }
}
