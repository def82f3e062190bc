//! Replies give the right count, or the right reason.

use idlefirst_core::policy::gauge::Gauge;
use idlefirst_sources::gauge::GaugeError::{self, *};
use idlefirst_sources::gauge::Scanner;

use crate::fixtures::sample;

pub type Answer = Result<f64, GaugeError>;

const NGINX: &str = "Reading + Writing - 1";
const PUMA: &str = "/max_threads - /pool_capacity";
const PUMA_CLUSTER: &str = "/worker_status/*/last_status/max_threads - /worker_status/*/last_status/pool_capacity";
const DRAMATIQ: &str = "dramatiq_messages_inprogress or 0";

const PAGES: &[(&str, &str, Answer)] = &[
    ("nginx-idle.txt", NGINX, Ok(0.0)),
    ("nginx-keepalive2.txt", NGINX, Ok(0.0)),
    ("nginx-busy3.txt", NGINX, Ok(3.0)),
    ("nginx-keepalive2.txt", "Active connections - Waiting - 1", Ok(0.0)),
    ("nginx-busy3.txt", "connections", Err(Absent)),
    ("php-fpm-idle.txt", "active processes - 1", Ok(0.0)),
    ("php-fpm-busy3.txt", "active processes - 1", Ok(3.0)),
    ("php-fpm-busy3.txt", "listen queue", Ok(0.0)),
    ("php-fpm-busy3.txt", "active", Err(Absent)),
    ("php-fpm-busy3.txt", "process manager or 0", Err(NotANumber)),
    ("php-fpm-busy3.json", "/active processes - 1", Ok(3.0)),
    ("php-fpm-busy3.json", "active processes or 0", Err(NotText)),
    ("php-fpm-busy3.om", "phpfpm_active_processes - 1", Ok(3.0)),
    ("php-fpm-status-listen-busy3.json", "/active processes", Ok(3.0)),
    ("puma-idle.json", PUMA, Ok(0.0)),
    ("puma-busy3.json", PUMA, Ok(3.0)),
    ("puma-cluster-busy3.json", PUMA_CLUSTER, Ok(3.0)),
    ("puma-cluster-busy3.json", "/worker_status/1/last_status/running", Ok(2.0)),
    ("puma-cluster-busy3.json", PUMA, Err(Absent)),
    ("puma-cluster-stale.json", PUMA_CLUSTER, Ok(0.0)),
    ("dramatiq-before-first-job.prom", DRAMATIQ, Ok(0.0)),
    ("dramatiq-before-first-job.prom", "dramatiq_messages_inprogress", Err(Absent)),
    ("dramatiq-busy1.prom", DRAMATIQ, Ok(1.0)),
    ("dramatiq-idle.prom", DRAMATIQ, Ok(0.0)),
];

const SERIES: &[(&str, Answer)] = &[
    ("jobs_running", Ok(127.0)),
    (r#"jobs_running{queue="a"}"#, Ok(2.0)),
    (r#"jobs_running{queue="b"}"#, Ok(0.0)),
    (r#"jobs_running{queue="say \"hi\""}"#, Ok(1.0)),
    (r#"jobs_running{queue="C:\\tmp\\"}"#, Ok(4.0)),
    (r#"jobs_running{queue="two\nlines"}"#, Ok(8.0)),
    (r#"jobs_running{queue="x},y=\"z\" 99 # {"}"#, Ok(16.0)),
    (r#"jobs_running{queue="grüße"}"#, Ok(32.0)),
    (r#"jobs_running{queue=""}"#, Ok(64.0)),
    (r#"jobs_running{queue!="",queue!="a"}"#, Ok(61.0)),
    (r#"jobs_running{y!="z"}"#, Ok(127.0)),
    (r#"jobs_running{queue="c"}"#, Err(Absent)),
    (r#"jobs_running{queue="c"} or 0 + jobs_running_max"#, Ok(1000.0)),
    (r#"jobs_big{queue="a"}"#, Err(Absent)),
    ("jobs_waiting", Err(Absent)),
    ("jobs_nan", Err(NotFinite)),
    ("jobs_nan or 0", Err(NotFinite)),
    ("jobs_big", Ok(12_345_678.0)),
    ("engine:requests_running", Ok(3.0)),
    ("engine", Err(Absent)),
    ("requests_running", Err(Absent)),
    ("jobs_done_total", Ok(7.0)),
    (r#"job_seconds_bucket{le="1.0"}"#, Ok(1.0)),
    ("job_seconds_count", Ok(2.0)),
    ("job_seconds_sum", Ok(30.5)),
    ("job_seconds", Err(Absent)),
];

const ODD_REPLIES: &[(&str, &str, Answer)] = &[
    (" 3\r\n", "", Ok(3.0)),
    ("", "", Err(NotBareNumber)),
    ("3 jobs", "", Err(NotBareNumber)),
    ("NaN", "", Err(NotFinite)),
    ("-1", "", Err(Negative)),
    ("  jobs { a = \"b\" , } 2 1700000000\r\njobs\t3", "jobs", Ok(5.0)),
    ("jobs 2 # {id=\"a:b\"} 9\n", "jobs", Ok(2.0)),
    ("jobs +Inf\n", "jobs", Err(NotFinite)),
    ("a 1\njobs many\n", "jobs or 0", Err(NotANumber)),
    ("a 1\njobs", "jobs or 0", Err(NotANumber)),
    ("jobs{a=\"b} 1\n", "jobs or 0", Err(GarbledLine)),
    ("# HELP a x: 1 jobs: 7\na{b=\"x: 1 jobs: 7 \"} 1\njobs:rate5m 7\n", "jobs", Err(Absent)),
    ("# Clients\r\njobs:3\r\n", "jobs", Ok(3.0)),
    ("web-1\nidle: 2, in-flight: 3, total: 5\n", "'in-flight'", Ok(3.0)),
    ("active processes: 0\n", "active processes - 1", Err(Negative)),
    ("<html>Please sign in</html>", "jobs or 0", Err(NotText)),
    ("OK", "jobs or 0", Err(NotText)),
    ("error: backend is down", "jobs or 0", Err(NotText)),
    (r#"{"a":{"x":{"n":1},"y":{"n":2.5e0},"z":{}},"n":9}"#, "/a/*/n", Ok(3.5)),
    (r#"{"a\/b":{"gr\u00fc\"":4,"c":"}\\"}}"#, "/a~1b/grü\"", Ok(4.0)),
    (r#"[true, false, "2", null]"#, "/*", Ok(3.0)),
    (r#"{"n":null}"#, "/n", Err(Absent)),
    (r#"{"a":[]}"#, "/a/* or 0", Ok(0.0)),
    (r#"{"n":NaN,"m":1}"#, "/m", Ok(1.0)),
    (r#"{"n":NaN}"#, "/n", Err(NotFinite)),
    (r#"{"n":[1]}"#, "/n or 0", Err(NotANumber)),
    (r#"{"n":"idle"}"#, "/n", Err(NotANumber)),
    (r#"{"n":0"#, "/n", Err(NotJson)),
    (r#"{"n":0,}"#, "/n", Err(NotJson)),
    (r#"{"n":0]"#, "/n", Err(NotJson)),
    (r#"{"n":0}{"n":1}"#, "/n", Err(NotJson)),
    ("", "/n or 0", Err(NotJson)),
    ("OK", "/n or 0", Err(NotJson)),
];

/// Every reply above, with its terms and its answer.
pub fn cases() -> Vec<(Vec<u8>, &'static str, Answer)> {
    let pages = PAGES.iter().map(|(file, terms, answer)| (sample(file), *terms, *answer));
    let series = ["prometheus-client.prom", "prometheus-client.om"]
        .into_iter()
        .flat_map(|file| SERIES.iter().map(move |(terms, answer)| (sample(file), *terms, *answer)));
    let odd = ODD_REPLIES.iter().map(|(reply, terms, answer)| (reply.as_bytes().to_vec(), *terms, *answer));
    pages.chain(series).chain(odd).collect()
}

pub fn scan(reply: &[u8], terms: &str, chunk_size: usize) -> Answer {
    let gauge: Gauge = format!(":1/#{terms}").parse().unwrap();
    let mut scanner = Scanner::new(&gauge);
    reply.chunks(chunk_size).try_for_each(|chunk| scanner.push(chunk))?;
    scanner.finish()
}

#[test]
fn every_reply_gives_its_answer_whole_or_byte_by_byte() {
    for (reply, terms, answer) in cases() {
        for chunk_size in [1, 7, usize::MAX] {
            assert_eq!(scan(&reply, terms, chunk_size), answer, "{terms} in {}", reply.escape_ascii());
        }
    }
}

#[test]
fn something_huge_spoils_only_the_term_that_names_it() {
    let huge = "x".repeat(100_000);
    let text = format!("# HELP jobs {huge}\nbig{{a=\"{huge}jobs\"}} 1\njobs 2\n");
    let json = format!(r#"{{"{huge}":1,"big":"{huge}","jobs":2}}"#);
    for chunk_size in [1000, usize::MAX] {
        assert_eq!(scan(text.as_bytes(), "jobs", chunk_size), Ok(2.0));
        assert_eq!(scan(text.as_bytes(), "big or 0", chunk_size), Err(GarbledLine));
        assert_eq!(scan(json.as_bytes(), "/jobs", chunk_size), Ok(2.0));
        assert_eq!(scan(json.as_bytes(), "/big", chunk_size), Err(NotANumber));
        assert_eq!(scan(huge.as_bytes(), "", chunk_size), Err(NotBareNumber));
    }
}

#[test]
fn json_is_followed_to_its_depth_limit_and_no_further() {
    let nested = |depth| format!("[2,{}{}", "[".repeat(depth - 1), "]".repeat(depth));
    assert_eq!(scan(nested(128).as_bytes(), "/0", 10), Ok(2.0));
    assert_eq!(scan(nested(129).as_bytes(), "/0", 10), Err(NotJson));
}
