//! The readers, against output captured from real programs (`../samples`), fixture trees and this machine's kernel.

mod cgroup;
mod connections;
mod fixtures;
mod fuzz;
mod gauge_http;
mod gauge_keep_alive;
mod gauge_scan;
mod parsers;
mod presets;
mod probes;
mod process;
mod threads;
