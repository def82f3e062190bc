//! Label and annotations → policy. An annotation wins over the preset, and the preset over the default.

use super::effective::DEFAULT_CPU;
use super::values::{self, unless_off};
use super::{
    DrainUntil, Exec, LogRule, Mode, Origin, Policy, PolicyError, Ports, PreStopOrder, Preset, ProcessRule, Setting,
    Shape, Source, Stop, Value, log_rule, stop,
};
use crate::invalid::Invalid;
use crate::objects::keys::{CAPS, MODE, SETTING_PREFIX};
use crate::objects::pod::{Pod, Strings};
use crate::objects::time::{format_duration, parse_duration, parse_moment};
use crate::text::{nearest, plain, quoted};
use std::time::Duration;

const LONGEST_VALUE: usize = 4096;
const EXEC_EVERY_AT_LEAST: Duration = Duration::from_secs(1);
const MOST_ERRORS: usize = 8;

struct Resolver<'a> {
    annotations: &'a Strings,
    shape: &'a Shape,
    preset: Option<&'static Preset>,
    is_recognised: bool,
    port: Option<u16>,
    values: Vec<Value>,
    errors: Vec<PolicyError>,
}

impl<'a> Resolver<'a> {
    /// An empty value is what a Helm template leaves for an unset one.
    fn annotation(&self, setting: Setting) -> Option<&'a str> {
        self.annotations.get(&setting.key()).map(String::as_str).filter(|text| !text.trim().is_empty())
    }

    fn sets(&self, setting: Setting) -> bool {
        self.annotation(setting).is_some_and(|text| !values::is_off(text))
    }

    fn fail(&mut self, key: &str, Invalid { cause, fix }: Invalid) {
        if self.errors.len() < MOST_ERRORS {
            let problem = Invalid { cause: plain(&cause, 300), fix: fix.map(|fix| plain(&fix, 300)) };
            self.errors.push(PolicyError { key: plain(key, 100), problem });
        }
    }

    fn preset_value(&self, setting: Setting) -> Option<String> {
        let preset = self.preset?;
        let sends_secret = preset.value(Setting::GaugeHeaders, None).is_some();
        let is_left_out = match setting {
            Setting::Connections | Setting::Requests | Setting::Calls => self.shape.host_network,
            // On the host's network anything may listen on the preset's port.
            Setting::Gauge | Setting::GaugeHeaders => self.shape.host_network && sends_secret && self.port.is_none(),
            // The owner's pair of patterns replaces the preset's as a whole.
            Setting::LogStart | Setting::LogEnd => {
                [Setting::LogStart, Setting::LogEnd].iter().any(|own| self.annotation(*own).is_some())
            }
            // Only a worker's signal is safe unasked, and only a hook would send it.
            Setting::Stop if self.is_recognised => {
                let is_signal = preset.value(setting, None).is_some_and(|stop| stop.starts_with("signal:"));
                !(self.shape.recognises_too && preset.mode == Mode::Job && is_signal)
            }
            Setting::StopHeaders | Setting::DrainUntil => self.is_recognised,
            _ => false,
        };
        if is_left_out { None } else { preset.value(setting, self.port) }
    }

    /// Injection writes a preset's values out, so they are told by their text.
    fn is_presets(&self, setting: Setting) -> bool {
        self.preset_value(setting).is_some_and(|text| self.annotation(setting).is_none_or(|own| own == text))
    }

    /// For a source that the observer reads.
    fn read_inside<T>(&mut self, setting: Setting, parse: impl Fn(&str) -> Result<T, Invalid>) -> Option<T> {
        let has_reader = self.shape.observed || (setting == Setting::GaugeHeaders && self.is_presets(Setting::Gauge));
        self.read(setting, "", |text| match unless_off(&parse)(text)? {
            Some(_) if !has_reader => Err(Invalid::new(
                "needs the observer, which this pod lacks",
                "set it in the template, and replace the pod",
            )),
            parsed => Ok(parsed),
        })
    }

    fn ports(&mut self, setting: Setting) -> Option<Ports> {
        let host_network = self.shape.host_network;
        self.read(setting, "", |text| match unless_off(Ports::parse)(text)? {
            Some(_) if host_network => Err(not_on_the_host_network()),
            ports => Ok(ports),
        })
    }

    fn logs(&mut self) -> Option<LogRule> {
        let mut read = |setting| {
            self.read(setting, "", |text| (!values::is_off(text)).then(|| log_rule::pattern(text)).transpose())
        };
        let (wrong, cause, fix) = match (read(Setting::LogStart), read(Setting::LogEnd)) {
            (Some((start, start_has_id)), Some((end, end_has_id))) if start_has_id == end_has_id => {
                return Some(LogRule { start, end });
            }
            (Some(_), Some(_)) => (
                Setting::LogEnd,
                "and log-start must both capture the job's id, or neither",
                "put (...) around the id in each, and write any other group as (?:...)",
            ),
            (Some(_), None) if !self.sets(Setting::LogEnd) => {
                (Setting::LogStart, "needs log-end", "set it to the line that ends a job, however it ended")
            }
            (None, Some(_)) if !self.sets(Setting::LogStart) => {
                (Setting::LogEnd, "needs log-start", "set it to the line that begins a job")
            }
            _ => return None,
        };
        self.fail(&wrong.key(), Invalid::new(cause, fix));
        None
    }

    fn exec(&mut self) -> Option<Exec> {
        let Some(command) = self.read_inside(Setting::Exec, stop::words) else {
            if !self.sets(Setting::Exec) {
                self.refuse_if_set(Setting::ExecEvery, "needs exec", "set that, or remove this");
            }
            return None;
        };
        let every = self.read(Setting::ExecEvery, "10s", |text| match parse_duration(text)? {
            every if every < EXEC_EVERY_AT_LEAST => Err(Invalid::because("is shorter than the limit of 1s")),
            every => Ok(every),
        });
        Some(Exec { command, every })
    }

    /// A wrong annotation is recorded and passed over, so that the rest of the policy still stands.
    fn read<T: Default>(&mut self, setting: Setting, default: &str, parse: impl Fn(&str) -> Result<T, Invalid>) -> T {
        let choices = [
            (self.annotation(setting).map(str::to_owned), Origin::Annotation),
            (self.preset_value(setting), Origin::Preset),
            (Some(default.to_owned()).filter(|text| !text.is_empty()), Origin::Default),
        ];
        for (text, origin) in choices {
            let Some(text) = text else { continue };
            let parsed = match text.len() {
                0..=LONGEST_VALUE => parse(&text),
                _ => Err(Invalid::because(format!("is longer than the limit of {LONGEST_VALUE} bytes"))),
            };
            match parsed {
                Ok(parsed) => {
                    self.values.push(Value { setting, text, origin });
                    return parsed;
                }
                Err(why) if setting.is_private() => self.fail(&setting.key(), why),
                Err(why) => {
                    self.fail(&setting.key(), Invalid { cause: format!("{} {}", quoted(&text), why.cause), ..why });
                }
            }
        }
        T::default()
    }

    fn refuse_if_set(&mut self, setting: Setting, cause: &str, fix: &str) {
        if self.sets(setting) {
            self.fail(&setting.key(), Invalid::new(cause, fix));
        }
    }

    fn check_keys(&mut self, labels: &Strings) {
        let annotations = self.annotations;
        for (key, name) in annotations.keys().filter_map(|key| Some((key, key.strip_prefix(SETTING_PREFIX)?))) {
            if key == MODE {
                self.fail(key, Invalid::new("is a label", "remove it from the annotations"));
            } else if CAPS.contains(&key.as_str()) {
                self.fail(key, Invalid::new("is a namespace's cap", "move it to the namespace"));
            } else if Setting::from_name(name).is_none() {
                let fix = match nearest(name, Setting::ALL.iter().map(|setting| setting.name())) {
                    Some(name) => format!("did you mean {SETTING_PREFIX}{name}?"),
                    None => "remove it".into(),
                };
                self.fail(key, Invalid::new("is not a setting", fix));
            }
        }
        for key in labels.keys().filter(|key| key.strip_prefix(SETTING_PREFIX).and_then(Setting::from_name).is_some()) {
            self.fail(key, Invalid::new("is an annotation", "move it from the labels to the annotations"));
        }
    }

    fn containers(&mut self, shape: &Shape) -> Vec<String> {
        self.read(Setting::Containers, &shape.workers().join(","), |text| {
            let names = values::list(text);
            if !names.is_empty() && names.iter().all(|name| shape.names().any(|own| own == *name)) {
                return Ok(names.into_iter().map(str::to_owned).collect());
            }
            let own = shape.names().collect::<Vec<_>>().join(", ");
            Err(Invalid::new("names a container that the pod lacks", format!("it has {own}")))
        })
    }

    fn process(&mut self) -> Option<ProcessRule> {
        let (preset, of_preset) = (self.preset, self.preset.and_then(|preset| preset.value(Setting::Process, None)));
        self.read(Setting::Process, "", |text| {
            // Spaces are part of a pattern. A line break is what a YAML block leaves behind.
            let pattern = text.trim_matches(['\r', '\n']);
            let checks = if of_preset.as_deref() == Some(pattern) { preset } else { None };
            (!values::is_off(pattern)).then(|| ProcessRule::new(pattern, checks)).transpose()
        })
    }

    fn stop(&mut self) -> Option<Stop> {
        let mut action = self.read(Setting::Stop, "", unless_off(Stop::parse));
        if let Some(Stop::Http(http)) = &mut action {
            http.headers = self.read(Setting::StopHeaders, "", stop::headers);
            http.body = self.read(Setting::StopBody, "", |text| Ok(text.to_owned()));
        } else {
            for setting in [Setting::StopHeaders, Setting::StopBody] {
                self.refuse_if_set(setting, "needs an http: stop action", "set one, or remove this");
            }
        }
        action
    }

    fn drain_until(&mut self, stop: Option<&Stop>) -> DrainUntil {
        let default = if stop.is_some_and(Stop::ends_the_worker) { "exit" } else { "idle" };
        self.read(Setting::DrainUntil, default, |text| match DrainUntil::parse(text)? {
            DrainUntil::Exit if stop.is_none() => {
                Err(Invalid::new("needs a stop action that makes the worker leave", "set stop"))
            }
            until => Ok(until),
        })
    }

    fn drain_timeout(&mut self, mode: Mode, endpoint_wait: Duration) -> Duration {
        let usual = mode.usual_drain_timeout();
        // The timeout includes the endpoint wait, which must not use all of it.
        let default = if endpoint_wait < usual { usual } else { usual + endpoint_wait };
        self.read(Setting::DrainTimeout, &format_duration(default), parse_duration)
    }
}

impl Policy {
    /// None if the pod is not managed.
    pub fn of(pod: &Pod) -> Option<Self> {
        Self::of_running(pod, None)
    }

    /// `program` is what was recognised in the pod. It counts only if the pod leaves the choice open.
    pub fn of_running(pod: &Pod, program: Option<&'static Preset>) -> Option<Self> {
        pod.metadata.labels.get(MODE)?;
        resolve(&pod.metadata.labels, &pod.metadata.annotations, &Shape::of(pod), program)
    }

    /// None if the label is absent or `off`.
    pub fn resolve(labels: &Strings, annotations: &Strings, shape: &Shape) -> Option<Self> {
        resolve(labels, annotations, shape, None)
    }

    pub fn resolve_running(
        labels: &Strings,
        annotations: &Strings,
        shape: &Shape,
        program: Option<&'static Preset>,
    ) -> Option<Self> {
        resolve(labels, annotations, shape, program)
    }

    /// From `Policy::settings`. Only its sources are meant to be used.
    pub fn restate(settings: &Strings) -> Option<Self> {
        resolve(&labelled(Mode::Job), settings, &Shape::of_any_pod(), None)
    }
}

fn labelled(mode: Mode) -> Strings {
    [(MODE.into(), mode.name().into())].into()
}

/// Takes in the chart's presets, and names the first that is wrong.
pub fn add_presets(json: &str) -> Result<(), String> {
    Preset::add(json)?;
    Preset::all().try_for_each(check_preset)
}

pub(super) fn check_preset(preset: &'static Preset) -> Result<(), String> {
    let in_a_pod = || {
        let settings = Setting::ALL.iter().filter_map(|own| Some((own.key(), preset.value(*own, Some(1))?)));
        let policy = resolve(&labelled(preset.mode), &settings.collect(), &Shape::of_any_pod(), None)?;
        policy.errors.first().map(ToString::to_string)
    };
    match preset.first_fault().or_else(in_a_pod) {
        Some(fault) => Err(format!("the preset {} is wrong: {fault}", quoted(&preset.name))),
        None => Ok(()),
    }
}

fn not_on_the_host_network() -> Invalid {
    Invalid::new("cannot tell a host-network pod from its node", "use gauge or process")
}

fn resolve(labels: &Strings, annotations: &Strings, shape: &Shape, program: Option<&'static Preset>) -> Option<Policy> {
    let mut resolver = Resolver {
        annotations,
        shape,
        is_recognised: false,
        preset: None,
        port: None,
        values: Vec::new(),
        errors: Vec::new(),
    };
    let mode = match Mode::parse(labels.get(MODE)?) {
        Ok(mode) => mode?,
        Err(error) => {
            resolver.errors.push(error);
            Mode::Job
        }
    };
    resolver.check_keys(labels);

    resolver.preset = resolver.read(Setting::Preset, "", unless_off(Preset::parse));
    resolver.port = resolver.read(Setting::Port, "", unless_off(values::port));
    let has_chosen = [Setting::Preset, Setting::Stop].iter().any(|own| resolver.annotation(*own).is_some());
    let recognises = !has_chosen && !shape.batch && !Setting::COUNTS.iter().any(|count| resolver.sets(*count));
    if recognises {
        resolver.preset = program;
        resolver.is_recognised = program.is_some();
    } else if !resolver.preset.is_some_and(Preset::takes_a_port) {
        resolver.refuse_if_set(Setting::Port, "moves a preset's port, and there is none", "set gauge or connections");
    }

    let containers = resolver.containers(shape);
    let gauge: Option<super::gauge::Gauge> = resolver.read(Setting::Gauge, "", unless_off(str::parse));
    let own_network = |on: bool| match on && shape.host_network {
        true => Err(not_on_the_host_network()),
        false => Ok(on),
    };
    let connections: Vec<u16> = resolver.read(Setting::Connections, "", |text| {
        let ports = unless_off(values::ports)(text)?.unwrap_or_default();
        own_network(!ports.is_empty()).map(|_| ports)
    });
    if gauge.is_none() && !resolver.sets(Setting::Gauge) {
        resolver.refuse_if_set(Setting::GaugeHeaders, "needs a gauge", "set one, or remove this");
    }
    let gauge_headers =
        gauge.as_ref().and_then(|_| resolver.read_inside(Setting::GaugeHeaders, stop::headers)).unwrap_or_default();
    let requests = resolver.ports(Setting::Requests);
    let calls = resolver.ports(Setting::Calls).map(Ports::without_brokers);
    let logs = resolver.logs();
    let exec = resolver.exec();
    let pool = resolver.preset.and_then(|preset| preset.pool);
    let settable = [
        (Source::Gauge, Setting::Gauge),
        (Source::Process, Setting::Process),
        (Source::Connections, Setting::Connections),
        (Source::Requests, Setting::Requests),
        (Source::Calls, Setting::Calls),
        (Source::Logs, Setting::LogStart),
    ];
    let presets = settable.into_iter().filter(|(_, setting)| resolver.is_presets(*setting));
    let alternatives = presets.map(|(source, _)| source).chain(pool.map(|_| Source::Pool)).collect();
    let process = resolver.process();
    let holds = resolver.read(Setting::Holds, "false", |text| own_network(values::switch(text)?));

    let counts_work = gauge.is_some()
        || !connections.is_empty()
        || process.is_some()
        || holds
        || requests.is_some()
        || exec.is_some()
        || pool.is_some();
    let busy_until_exit = shape.batch && !counts_work && calls.is_none() && logs.is_none();
    let cpu_basis = shape.cpu_basis(&containers);
    // `calls` shows a job only while it waits, and a pattern may miss one. So they, like recognition, only add to CPU.
    let default_cpu = if (counts_work && !recognises) || busy_until_exit { "off" } else { &DEFAULT_CPU.to_string() };
    let cpu = resolver.read(Setting::Cpu, default_cpu, unless_off(|text| values::cpu_threshold(text, cpu_basis)));

    let stop = resolver.stop();
    let default_wait = if mode == Mode::Service { "5s" } else { "0s" };
    let endpoint_wait = resolver.read(Setting::EndpointWait, default_wait, parse_duration);
    Some(Policy {
        mode,
        containers,
        cpu: if busy_until_exit { None } else { cpu },
        cpu_basis,
        recognises,
        finds_worker: !has_chosen && !shape.batch && !holds,
        gauge,
        gauge_headers,
        connections,
        requests,
        calls,
        exec,
        pool,
        alternatives,
        meshed: shape.meshed,
        process,
        logs,
        holds,
        busy_until: resolver.read(Setting::BusyUntil, "", unless_off(parse_moment)),
        busy_until_exit,
        drain_until: resolver.drain_until(stop.as_ref()),
        stop,
        stop_is_presets: resolver.is_presets(Setting::Stop),
        pre_stop: resolver.read(Setting::PreStop, "", |text| PreStopOrder::parse(text.trim()).map(Some)),
        idle_after: resolver.read(Setting::IdleAfter, "10s", parse_duration),
        endpoint_wait,
        drain_timeout: resolver.drain_timeout(mode, endpoint_wait),
        protect_after: resolver.read(Setting::ProtectAfter, "30s", parse_duration),
        protect_for: resolver
            .read(Setting::ProtectFor, "24h", |text| unless_off(parse_duration)(text).map(Option::unwrap_or_default)),
        pack: resolver.read(Setting::Pack, if shape.spreads { "false" } else { "true" }, values::switch),
        rank: resolver.read(Setting::Rank, "true", values::switch),
        burst_cpu: resolver.read(Setting::BurstCpu, "off", unless_off(values::cores)),
        wants_hook: !busy_until_exit || resolver.annotation(Setting::DrainTimeout).is_some(),
        batch: shape.batch,
        bound_to_node: shape.bound_to_node,
        preset: resolver.preset,
        values: resolver.values,
        errors: resolver.errors,
    })
}
