//! `scan GAUGE FILE` scans a saved reply. It prints the value, the best time in seconds, and the kB of memory used.

use std::error::Error;
use std::fs::{self, File};
use std::io::Read;
use std::time::{Duration, Instant};

use idlefirst_core::policy::gauge::Gauge;
use idlefirst_sources::gauge::Scanner;

const ROUNDS: usize = 50;
/// The most that the HTTP client hands over at once.
const CHUNK_BYTES: usize = 64 * 1024;

fn scan(gauge: &Gauge, path: &str) -> Result<(Duration, f64), Box<dyn Error>> {
    let (mut file, mut chunk) = (File::open(path)?, vec![0; CHUNK_BYTES]);
    let (mut scanner, mut scanning) = (Scanner::new(gauge), Duration::ZERO);
    while let length @ 1.. = file.read(&mut chunk)? {
        let start = Instant::now();
        scanner.push(&chunk[..length])?;
        scanning += start.elapsed();
    }
    Ok((scanning, scanner.finish()?))
}

fn peak_kilobytes() -> Result<u64, Box<dyn Error>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM in /proc")?;
    Ok(peak.trim_end_matches("kB").trim().parse()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, gauge, path] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: scan GAUGE FILE".into());
    };
    let gauge = gauge.parse()?;
    let before = peak_kilobytes()?;
    let rounds = (0..ROUNDS).map(|_| scan(&gauge, path)).collect::<Result<Vec<_>, _>>()?;
    let added = peak_kilobytes()?.saturating_sub(before);
    let (time, value) = rounds.into_iter().min_by_key(|(time, _)| *time).ok_or("no round ran")?;
    println!("{value} {} {added}", time.as_secs_f64());
    Ok(())
}
