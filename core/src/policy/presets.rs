//! Defaults for well-known workers and servers. `presets.json` has our own, and the chart's `presets` adds more.

use super::{Mode, Setting};
use crate::invalid::Invalid;
use crate::text::{nearest, plain, quoted};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

/// The environment variable in which the chart passes its presets, as JSON.
pub const PRESETS_ENV: &str = "IDLEFIRST_PRESETS";
/// A program names itself early, and the rest of a command line can be long.
const BYTES_LOOKED_AT: usize = 512;
const COMMANDS_LOOKED_AT: usize = 16;

static BUILT_IN: LazyLock<Vec<Preset>> =
    LazyLock::new(|| Preset::list(include_str!("presets.json")).expect("a test reads the built-in presets"));
static ADDED: OnceLock<Vec<Preset>> = OnceLock::new();

/// `docs/presets.md` describes each field.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Preset {
    #[serde(skip)]
    pub name: String,
    /// The mode that suits it. The pod's label decides.
    pub mode: Mode,
    /// Matches a command line by which it is recognised. A library has none of its own.
    pub sign: Option<String>,
    /// It often runs beside the real program, or its sign fits many. So it is recognised only where no other is.
    #[serde(default)]
    pub last_resort: bool,
    /// Matches the command line of the process that takes the stop signal.
    pub program: Option<String>,
    /// By name. Its counts are alternatives: one that fails is passed over while another works.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    /// What `{port}` stands for in the settings, unless the pod sets `port`.
    #[serde(default)]
    pub ports: String,
    pub pool: Option<Pool>,
    /// With no command line that matches this, the `process` count cannot be trusted.
    pub title: Option<String>,
    /// A title lags: after the stop, its count is trusted only once it matches this.
    pub stopped_title: Option<String>,
    pub misses: Option<Miss>,
    /// A second TERM makes it cut its jobs.
    #[serde(default)]
    pub second_term_cuts: bool,
    /// It cuts the jobs that still run this long after its stop signal.
    pub cuts_after_seconds: Option<u64>,
    /// Matches the command line of a variant that cancels its jobs on the stop signal.
    pub cancels: Option<String>,
    /// Its runtime always catches the stop signal. The worker has a handler of its own only if it catches this one too.
    pub handler_shown_by: Option<i32>,
}

/// What a preset's counts miss, and the smallest change that shows it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Miss {
    pub work: String,
    pub fix: String,
}

/// How a job shows in a worker's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pool {
    /// A child with no job reads its pipe.
    PipeReaders,
    /// Each job is a child that leads a process group.
    GroupLeaders,
    /// A thread with no job waits on a lock, and `--threads` says how many there are.
    LockWaiters,
}

impl Preset {
    /// Those that the chart added come first, so one of them replaces a built-in one of its name.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        let added = || ADDED.get().into_iter().flatten();
        added().chain(BUILT_IN.iter().filter(move |own| added().all(|other| other.name != own.name)))
    }

    /// Takes in the chart's presets. A program calls this once, before it resolves any policy.
    pub fn add(json: &str) -> Result<(), String> {
        let _ = ADDED.set(Self::list(json)?);
        Ok(())
    }

    /// The chart's presets as `add` reads them, if there are any.
    pub fn added() -> Option<String> {
        let by_name: BTreeMap<_, _> = ADDED.get()?.iter().map(|preset| (&preset.name, preset)).collect();
        (!by_name.is_empty()).then(|| serde_json::json!(by_name).to_string())
    }

    fn list(json: &str) -> Result<Vec<Self>, String> {
        let by_name: BTreeMap<String, serde_json::Value> =
            serde_json::from_str(json).map_err(|error| format!("the presets cannot be read: {error}"))?;
        let read = |(name, fields): (String, serde_json::Value)| match Self::deserialize(fields) {
            Ok(preset) => Ok(Self { name, ..preset }),
            Err(error) => Err(format!("the preset {} is wrong: {}", quoted(&name), plain(&error.to_string(), 300))),
        };
        by_name.into_iter().map(read).collect()
    }

    /// The first of its own patterns that is no regex, or of its settings that is no setting.
    pub(super) fn first_fault(&self) -> Option<String> {
        let mut patterns = [&self.sign, &self.program, &self.title, &self.stopped_title, &self.cancels].into_iter();
        let by_pattern = patterns.find_map(|pattern| Regex::new(pattern.as_ref()?).err());
        let unknown = self.settings.keys().find(|name| Setting::from_name(name).is_none());
        if self.pool.is_some() && self.program.is_none() {
            return Some("a pool needs a program".into());
        }
        (by_pattern.map(|error| format!("a pattern is not a regex: {error}")))
            .or(unknown.map(|name| format!("{} is not a setting", quoted(name))))
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|preset| preset.name.eq_ignore_ascii_case(name))
    }

    /// By the command lines of a container's processes, less those of shells, which hold the words of what they run later.
    /// A worker comes before a server that runs beside it.
    pub fn recognise<'a>(commands: impl IntoIterator<Item = &'a str>) -> Option<&'static Self> {
        static SIGNS: LazyLock<Vec<(&Preset, Regex)>> = LazyLock::new(|| {
            let mut signs: Vec<_> =
                Preset::all().filter_map(|preset| Some((preset, Regex::new(preset.sign.as_ref()?).ok()?))).collect();
            signs.sort_by_key(|(preset, _)| (preset.last_resort, preset.mode != Mode::Job));
            signs
        });
        let mut distinct: Vec<String> = Vec::new();
        for command in commands.into_iter().map(without_jvm_options) {
            if distinct.len() < COMMANDS_LOOKED_AT && !distinct.contains(&command) {
                distinct.push(command);
            }
        }
        let fits = |(preset, sign): &&(&Preset, Regex)| {
            // Its signal would come at once. A program that runs beside it may have jobs that rely on it.
            let must_be_alone = preset.last_resort && preset.mode == Mode::Job && preset.settings.contains_key("stop");
            // A regex keeps the scratch memory of its searches, and every waiting hook would hold that. A clone's goes with it.
            let sign = sign.clone();
            let mut matches = distinct.iter().map(|command| sign.is_match(command));
            if must_be_alone { !distinct.is_empty() && matches.all(|is| is) } else { matches.any(|is| is) }
        };
        SIGNS.iter().find(fits).map(|(preset, _)| *preset)
    }

    /// A guess from a container's command. Some programs are recognised only by the title that they then set.
    pub fn started_by(command: &str) -> Option<&'static Self> {
        let words: Vec<_> = command.split_whitespace().filter_map(|word| word.rsplit('/').next()).collect();
        let by_name = || ["sidekiq", "puma", "php-fpm", "nginx"].into_iter().find(|name| words.contains(name));
        Self::recognise([format!("{} ", words.join(" ")).as_str()]).or_else(|| Self::named(by_name()?))
    }

    pub fn parse(text: &str) -> Result<&'static Self, Invalid> {
        let fix = || match nearest(text, Self::all().map(|preset| preset.name.as_str())) {
            Some(name) => format!("did you mean {name}?"),
            None => "kubectl idlefirst presets lists them".into(),
        };
        Self::named(text).ok_or_else(|| Invalid::new("is not a preset", fix()))
    }

    /// None too if it needs a port, and there is none.
    pub fn value(&self, setting: Setting, port: Option<u16>) -> Option<String> {
        let template = self.settings.get(setting.name())?;
        let port = port.map_or_else(|| self.ports.clone(), |port| port.to_string());
        (!port.is_empty() || !template.contains("{port}")).then(|| template.replace("{port}", &port))
    }

    pub(super) fn takes_a_port(&self) -> bool {
        !self.ports.is_empty() || self.settings.values().any(|value| value.contains("{port}"))
    }
}

/// A JVM's options can fill a kilobyte before the program's name comes.
fn without_jvm_options(command: &str) -> String {
    let words = command.split(' ').filter(|word| !word.starts_with("-D") && !word.starts_with("-X"));
    let mut short = words.collect::<Vec<_>>().join(" ");
    short.truncate(short.floor_char_boundary(BYTES_LOOKED_AT));
    short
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
            ("php artisan horizon:work redis --name=default", "laravel"),
            ("python3 -X utf8 -m huey.bin.huey_consumer tasks.huey", "huey"),
            ("python manage.py run_huey", "huey"),
            ("/usr/bin/python3 /usr/local/bin/arq --burst jobs.WorkerSettings", "arq"),
            ("python -m procrastinate --app=jobs.app worker", "procrastinate"),
            ("/usr/local/bin/python /usr/local/bin/prefect worker start --pool jobs", "prefect"),
            ("python -m dagster api grpc -p 4000 -f jobs.py", "dagster"),
            ("node /usr/local/bin/n8n worker --concurrency=5", "n8n"),
            ("java -Xmx1g -jar app.jar", "java"),
            (&format!("java {}-jar /opt/selenium/selenium-server.jar node", "-Dsome.option=1 ".repeat(40)), "selenium"),
            ("python /usr/local/bin/celery -A app beat", "-"),
            ("python /usr/local/bin/celery -A worker_app flower", "-"),
            ("/usr/bin/nginx-prometheus-exporter", "-"),
            ("python rqscheduler", "-"),
            ("ruby bin/rake solid_queue:start", "activejob"),
            // Delayed Job leaves its log in Ruby's buffer, where no job shows until long after its end.
            ("ruby bin/rake jobs:work", "-"),
            ("/worker", "-"),
        ] {
            assert_eq!(Preset::recognise([command]).map_or("-", |preset| &preset.name), name, "{command}");
        }
    }

    #[test]
    fn a_worker_comes_before_a_server_and_a_proxy_comes_last() {
        let found = |commands: &[&str]| Preset::recognise(commands.iter().copied()).unwrap().name.as_str();
        assert_eq!(found(&["nginx: master process", "gunicorn web:app", "celery worker"]), "celery");
        assert_eq!(found(&["nginx: master process", "uvicorn web:app"]), "uvicorn");
        assert_eq!(found(&["puma 6.4.2 (tcp://0.0.0.0:3000)", "solid-queue-worker(1.1.0): waiting"]), "puma");
        assert_eq!(found(&["/usr/sbin/pgbouncer x.ini"]), "pgbouncer");
        assert_eq!(Preset::recognise(["python worker.py", "pgbouncer -d x.ini"]), None);
    }

    #[test]
    fn a_wrong_preset_is_named() {
        assert_eq!(Preset::all().try_for_each(crate::policy::resolve::check_preset), Ok(()));
        for (fields, words) in [
            (r#"{"mode": "job", "sing": "x"}"#, "unknown field `sing`"),
            (r#"{"mode": "job", "sign": "("}"#, "not a regex"),
            (r#"{"mode": "job", "settings": {"halt": "x"}}"#, "is not a setting"),
            (r#"{"mode": "job", "settings": {"stop": "signal:NOPE"}}"#, "idlefirst.io/stop"),
            (r#"{"mode": "job", "settings": {"log-start": "x"}}"#, "needs log-end"),
        ] {
            let checked = Preset::list(&format!(r#"{{"mine": {fields}}}"#));
            let why = checked.and_then(|list| crate::policy::resolve::check_preset(&list.leak()[0])).unwrap_err();
            assert!(why.contains("mine") && why.contains(words), "{why}");
        }
    }
}
