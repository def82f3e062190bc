use std::fs::{self, OpenOptions};
use std::io::Write;

use flate2::write::GzEncoder;
use idlefirst_core::objects::time::parse_moment;
use idlefirst_core::policy::{Preset, Setting, Source};
use tempfile::TempDir;

use super::*;

const TIME: &str = "2027-01-15T08:00:00.123456789Z";
const USUAL: [&str; 2] = [r"job (\S+) started", r"job (\S+) (?:done|failed)$"];

struct Container(TempDir);

impl Container {
    fn new() -> Self {
        let container = Self(TempDir::new().unwrap());
        fs::create_dir_all(container.path("")).unwrap();
        container.write("0.log", "");
        container
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join("jobs_worker_uid/app").join(file)
    }

    fn write(&self, file: &str, bytes: &str) {
        let mut file = OpenOptions::new().create(true).append(true).open(self.path(file)).unwrap();
        file.write_all(bytes.as_bytes()).unwrap();
    }

    fn log(&self, lines: &str) {
        lines.split('\n').for_each(|line| self.write("0.log", &format!("{TIME} stdout F {line}\n")));
    }

    /// As the kubelet does. The file that was rotated before is compressed.
    fn rotate(&self, number: u32) {
        let earlier = self.path(&format!("0.log.20270115-{:06}", number - 1));
        if let Ok(text) = fs::read(&earlier) {
            let file = fs::File::create(earlier.with_added_extension("gz")).unwrap();
            GzEncoder::new(file, flate2::Compression::fast()).write_all(&text).unwrap();
            fs::remove_file(earlier).unwrap();
        }
        fs::rename(self.path("0.log"), self.path(&format!("0.log.20270115-{number:06}"))).unwrap();
        self.write("0.log", "");
    }

    fn probe(&self, [start, end]: [&str; 2]) -> LogProbe {
        let settings = [(Setting::LogStart.key(), start.into()), (Setting::LogEnd.key(), end.into())].into();
        let policy = Policy::restate(&settings).unwrap();
        assert_eq!(policy.errors, []);
        let order = Order {
            source: Source::Logs,
            settings,
            log_folder: "jobs_worker_uid".into(),
            containers: vec![("app".into(), String::new())],
            addresses: Vec::new(),
            node_addresses: Vec::new(),
            host_network: false,
            meshed: false,
            is_service: false,
        };
        LogProbe::new(&order, &policy, self.0.path()).unwrap()
    }
}

fn read_since(probe: &LogProbe, started: Duration) -> Reading {
    let now = parse_moment(TIME).unwrap();
    probe.measure(|| now - started, now).reading
}

/// A slow machine may need several readings for a long line.
fn read(probe: &LogProbe) -> Reading {
    let readings = std::iter::repeat_with(|| read_since(probe, Duration::ZERO));
    readings.take(1000).find(|_| probe.logs.lock().unwrap()[0].behind_for == 0).unwrap()
}

#[test]
fn a_line_counts_however_the_runtime_and_the_app_have_written_it() {
    let long = "x".repeat(16_000);
    for (name, records, jobs) in [
        ("containerd", format!("{TIME} stdout F job 1 started\n"), 1),
        ("CRI-O", "2027-01-15T09:00:00.123456789+01:00 stderr F job 1 started\n".into(), 1),
        ("an empty line", format!("{TIME} stdout F\n{TIME} stdout F \n"), 0),
        ("a terminal", format!("{TIME} stdout F job 1 started\r\n{TIME} stdout F job 1 done\r\n"), 0),
        ("colours", format!("{TIME} stdout F job \x1b[1;32m1\x1b[0m started\n{TIME} stdout F job 1 done\x1b[m\n"), 0),
        (
            "parts, around the other stream",
            format!("{TIME} stdout P job 1 st\n{TIME} stderr F x\n{TIME} stdout F arted\n"),
            1,
        ),
        (
            "a long line",
            format!("{TIME} stdout P job 1 started {long}\n{TIME} stdout P {long}\n{TIME} stdout F .\n"),
            1,
        ),
        ("half a record", format!("{TIME} stdout F job 1 started\n{TIME} stdout F job 1 done"), 1),
        (
            "JSON",
            format!(
                "{TIME} stdout F {{\"msg\":\"job \\\"a\\\" started\"}}\n{TIME} stdout F {{\"message\":\"job \\\"a\\\" done\",\"ms\":3}}\n"
            ),
            0,
        ),
        ("JSON with no message", format!("{TIME} stdout F {{\"text\":\"job 1 started\"}}\n"), 1),
        ("no record at all", "\0\u{ff}job 1 started\n".into(), 0),
    ] {
        let container = Container::new();
        container.write("0.log", &records);
        assert_eq!(read(&container.probe(USUAL)), Reading::Count(jobs.into()), "{name}");
    }
}

#[test]
fn jobs_are_followed_through_rotations_and_worked_out_again_after_a_restart() {
    let container = Container::new();
    let probe = container.probe(USUAL);
    for number in 1..=3 {
        container.log(&format!("job {number} started"));
        assert_eq!(read(&probe), Reading::Count(number.into()));
        container.log("job quick started");
        container.rotate(number);
        container.write("0.log", &format!("{TIME} stdout F job quick do"));
        assert_eq!(read(&probe), Reading::Count((number + 1).into()));
        container.write("0.log", "ne\n");
    }
    assert_eq!([read(&probe), read(&container.probe(USUAL))], [Reading::Count(3.0), Reading::Count(3.0)]);
    container.write("1.log", "");
    assert_eq!(read(&container.probe(USUAL)), Reading::Count(0.0), "the next life has no jobs");
}

#[test]
fn lines_that_were_lost_give_no_zero() {
    let is_lost = |reading| matches!(reading, Reading::Failed(why) if why.contains("lost"));
    let container = Container::new();
    let probe = container.probe(USUAL);
    container.log("ready");
    assert_eq!(read(&probe), Reading::Count(0.0));
    (1..=2).for_each(|number| container.rotate(number));
    assert!(is_lost(read(&probe)));
    assert!(is_lost(read_since(&container.probe(USUAL), Duration::from_secs(600))), "the oldest file has gone");
    container.log("job 1 started");
    assert_eq!(read(&probe), Reading::Count(1.0));
}

#[test]
fn a_log_that_takes_too_long_fails_its_source() {
    let container = Container::new();
    let noise: String =
        (0..15_000u32).map(|n| char::from(b'a' + (n.wrapping_mul(2_654_435_761) >> 31) as u8)).collect();
    (0..600).for_each(|_| container.log(&noise));
    let probe = container.probe([r"a[ab]{300}\d", r"b[ab]{300}\d"]);
    let last = std::iter::repeat_with(|| read_since(&probe, Duration::ZERO)).nth(READINGS_TO_CATCH_UP as usize);
    assert!(matches!(&last, Some(Reading::Failed(why)) if why.contains("faster than it can be read")), "{last:?}");
}

/// Each program's lines begin and end one job after another.
#[test]
fn each_preset_pairs_its_programs_lines() {
    let samples: std::collections::BTreeMap<String, Vec<String>> =
        serde_json::from_str(include_str!("samples.json")).unwrap();
    for preset in Preset::all() {
        let Some((start, end)) = preset.value(Setting::LogStart, None).zip(preset.value(Setting::LogEnd, None)) else {
            continue;
        };
        let container = Container::new();
        let probe = container.probe([&start, &end]);
        for (index, line) in samples[&preset.name].iter().enumerate() {
            container.write("0.log", &format!("2027-01-15T07:59:{index:02}Z stdout F {line}\n"));
            assert_eq!(read(&probe), Reading::Count(if index % 2 == 0 { 1.0 } else { 0.0 }), "{line}");
        }
    }
}
