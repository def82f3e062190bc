//! Label and annotations → policy. An annotation wins over the preset, and the preset over the default.

use super::values::{self, unless_off};
use super::{
    DrainUntil, Mode, Origin, Policy, PolicyError, PreStopOrder, Preset, ProcessRule, Setting, Shape, Stop, Value, stop,
};
use crate::invalid::Invalid;
use crate::objects::injection::JOB_DRAIN_TIMEOUT;
use crate::objects::keys::{MODE, SETTING_PREFIX};
use crate::objects::pod::{Pod, Strings};
use crate::objects::time::{format_duration, parse_duration};
use crate::text::{nearest, plain, quoted};
use std::time::Duration;

const LONGEST_VALUE: usize = 4096;
const MOST_ERRORS: usize = 8;
const SERVICE_DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

struct Resolver<'a> {
    annotations: &'a Strings,
    preset: Option<&'static Preset>,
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
        let other_count = [Setting::Gauge, Setting::Connections, Setting::Holds].iter().any(|count| self.sets(*count));
        preset
            .value(setting, self.port)
            .filter(|_| !(setting == Setting::Process && preset.count_is_optional && other_count))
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
            let checks = preset.filter(|_| of_preset.as_deref() == Some(pattern));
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
        let usual = if mode == Mode::Job { JOB_DRAIN_TIMEOUT } else { SERVICE_DRAIN_TIMEOUT };
        // The timeout includes the endpoint wait, which must not use all of it.
        let default = if endpoint_wait < usual { usual } else { usual + endpoint_wait };
        self.read(Setting::DrainTimeout, &format_duration(default), parse_duration)
    }
}

impl Policy {
    /// None if the pod is not managed.
    pub fn of(pod: &Pod) -> Option<Self> {
        pod.metadata.labels.get(MODE)?;
        Self::resolve(&pod.metadata.labels, &pod.metadata.annotations, &Shape::of(pod))
    }

    /// None if the label is absent or `off`.
    pub fn resolve(labels: &Strings, annotations: &Strings, shape: &Shape) -> Option<Self> {
        resolve(labels, annotations, shape)
    }
}

fn resolve(labels: &Strings, annotations: &Strings, shape: &Shape) -> Option<Policy> {
    let mut resolver = Resolver { annotations, preset: None, port: None, values: Vec::new(), errors: Vec::new() };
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
    if resolver.preset.is_none_or(|preset| preset.ports.is_empty()) {
        resolver.refuse_if_set(Setting::Port, "moves a preset's port, and there is none", "set gauge or connections");
    }

    let containers = resolver.containers(shape);
    let gauge = resolver.read(Setting::Gauge, "", unless_off(str::parse));
    let own_network = |on: bool| match on && shape.host_network {
        true => Err(Invalid::new("cannot tell a host-network pod from its node", "use gauge or process")),
        false => Ok(on),
    };
    let connections: Vec<u16> = resolver.read(Setting::Connections, "", |text| {
        let ports = unless_off(values::ports)(text)?.unwrap_or_default();
        own_network(!ports.is_empty()).map(|_| ports)
    });
    let process = resolver.process();
    let holds = resolver.read(Setting::Holds, "false", |text| own_network(values::switch(text)?));

    let counts_work = gauge.is_some() || !connections.is_empty() || process.is_some() || holds;
    let busy_until_exit = shape.batch && !counts_work;
    let cpu_basis = shape.cpu_basis(&containers);
    let default_cpu = if counts_work || busy_until_exit { "off" } else { "50m" };
    let cpu = resolver.read(Setting::Cpu, default_cpu, unless_off(|text| values::cpu_threshold(text, cpu_basis)));

    let stop = resolver.stop();
    let default_wait = if mode == Mode::Service { "5s" } else { "0s" };
    let endpoint_wait = resolver.read(Setting::EndpointWait, default_wait, parse_duration);
    Some(Policy {
        mode,
        containers,
        cpu: cpu.filter(|_| !busy_until_exit),
        cpu_basis,
        gauge,
        connections,
        process,
        holds,
        busy_until_exit,
        drain_until: resolver.drain_until(stop.as_ref()),
        stop,
        pre_stop: resolver.read(Setting::PreStop, "", |text| PreStopOrder::parse(text.trim()).map(Some)),
        idle_after: resolver.read(Setting::IdleAfter, "10s", parse_duration),
        endpoint_wait,
        drain_timeout: resolver.drain_timeout(mode, endpoint_wait),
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
