//! Finding one series in a large scrape.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use idlefirst_tests::report::{Row, size};
use idlefirst_tests::{real_programs, repository};

const MEGABYTE: usize = 1_000_000;
const GAUGE: &str = r#":9090/metrics#http_requests_in_flight{handler="/jobs"}"#;

const PYTHON_PARSER: &str = r#"
import sys, time
from prometheus_client.parser import text_string_to_metric_families as families
text = sys.stdin.read()
def seconds():
    start = time.perf_counter()
    samples = (s for family in families(text) for s in family.samples if s.name == "http_requests_in_flight")
    assert sum(s.value for s in samples if s.labels["handler"] == "/jobs") == 3
    return time.perf_counter() - start
print(min(seconds() for _ in range(3)))
"#;

/// Histograms whose names start like the wanted one's, which comes last.
fn scrape(bytes: usize) -> String {
    let mut text = String::from("# TYPE http_requests_duration_seconds histogram\n");
    let mut random = fastrand::Rng::with_seed(1);
    while text.len() < bytes {
        let labels = format!(r#"code="200",handler="/api/{}",method="get""#, random.u32(..));
        for le in ["0.005", "0.025", "0.1", "0.5", "2.5", "10", "+Inf"] {
            writeln!(text, "http_requests_duration_seconds_bucket{{{labels},le=\"{le}\"}} {}", random.u16(..)).unwrap();
        }
    }
    text + "# TYPE http_requests_in_flight gauge\n\
            http_requests_in_flight{handler=\"/\"} 9\nhttp_requests_in_flight{handler=\"/jobs\"} 3\n"
}

fn numbers(command: &mut Command) -> Vec<f64> {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8_lossy(&output.stdout).split_whitespace().map(|number| number.parse().unwrap()).collect()
}

/// Seconds, and kB of memory. It is a program of its own because this one is built without optimisation.
fn scan(file: &Path) -> (f64, f64) {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(repository("")).args(["run", "-q", "--locked", "--profile", size("dev", "release")]);
    let figures = numbers(cargo.args(["-p", "idlefirst-sources", "--example", "scan", "--", GAUGE]).arg(file));
    assert_eq!(figures[0], 3.0);
    (figures[1], figures[2])
}

fn python_seconds(file: &Path) -> f64 {
    let mut python = Command::new("chroot");
    python.arg(real_programs()).args(["/usr/bin/python3", "-c", PYTHON_PARSER]);
    numbers(python.stdin(File::open(file).unwrap()))[0]
}

pub fn measure() -> Vec<Row> {
    let dir = tempfile::tempdir().unwrap();
    let [small, large] = [1, 10].map(|megabytes| {
        let file = dir.path().join(megabytes.to_string());
        fs::write(&file, scrape(megabytes * MEGABYTE)).unwrap();
        file
    });
    let ((small_seconds, small_memory), (large_seconds, large_memory)) = (scan(&small), scan(&large));
    let speed = Row::at_least("Finding one series in a 1 MB scrape", 1.0 / small_seconds, 500.0, "MB/s");
    // The allowances are for noise: the larger file fits fewer caches, and the kernel maps code in blocks.
    let memory = Row::at_most("Memory for a 10 MB scrape", large_memory, small_memory + 256.0, "kB");
    vec![
        speed.beside("Python prometheus_client", 1.0 / python_seconds(&small), "MB/s"),
        Row::at_most("Time for 10 MB, over that for 1 MB", large_seconds / small_seconds, 12.0, "x"),
        memory.beside("for 1 MB", small_memory, "kB"),
    ]
}
