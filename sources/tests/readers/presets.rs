//! Captured command lines and pages, through the presets.

use idlefirst_core::objects::pod::Pod;
use idlefirst_core::policy::Policy;
use idlefirst_sources::gauge::Scanner;
use idlefirst_sources::proc::read;
use serde_json::json;

use crate::fixtures::{Tree, sample};

const SHELL_JOB: &str = r"^(?:\S*sh )?\S*run-job ";

fn policy(key: &str, value: &str) -> Policy {
    let annotations = json!({format!("idlefirst.io/{key}"): value});
    let metadata = json!({"labels": {"idlefirst.io/mode": "job"}, "annotations": annotations});
    let pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "worker"}]}});
    let policy = Policy::of(&serde_json::from_value::<Pod>(pod).unwrap()).unwrap();
    assert_eq!(policy.errors, []);
    policy
}

fn command(name: &str) -> String {
    let proc = Tree::new();
    proc.process(7, "worker", "S", sample(&format!("{name}.cmdline")));
    read(proc.root(), &[7]).unwrap().remove(0).command
}

/// `None` is unknown.
fn count(policy: &Policy, names: &[&str]) -> Option<f64> {
    let commands: Vec<String> = names.iter().map(|name| command(name)).collect();
    policy.process.as_ref().unwrap().count(&commands.iter().map(String::as_str).collect::<Vec<_>>()).ok()
}

#[test]
fn each_workers_titles_give_its_count_or_unknown() {
    for (preset, names, answer) in [
        ("sidekiq", &["sidekiq-idle"][..], Some(0.0)),
        ("sidekiq", &["sidekiq-busy1"], Some(1.0)),
        ("sidekiq", &["sidekiq-stopping-busy1"], Some(1.0)),
        ("sidekiq", &["sidekiq-stopping-idle"], Some(0.0)),
        ("sidekiq", &["zombie"], None),
        ("rq", &["rq-idle"], Some(0.0)),
        ("rq", &["rq-busy-child"], Some(1.0)),
        ("rq", &["rq-busy-parent", "rq-busy-child"], Some(1.0)),
        ("rq", &["rq-untitled", "rq-untitled"], None),
        ("celery", &["celery-main", "celery-child"], None),
        ("celery", &["celery-untitled"], None),
    ] {
        assert_eq!(count(&policy("preset", preset), names), answer, "{names:?}");
    }
}

#[test]
fn an_anchored_pattern_counts_only_the_shell_loops_job() {
    let policy = policy("process", SHELL_JOB);
    assert_eq!(count(&policy, &["shell-loop", "shell-job"]), Some(1.0));
    for other in ["shell-loop", "shell-inline-idle", "nginx-stopping", "php-fpm-worker", "zombie"] {
        assert_eq!(count(&policy, &[other]), Some(0.0), "{other}");
    }
}

#[test]
fn sidekiqs_count_is_stale_until_its_title_shows_the_stop() {
    let rule = policy("preset", "sidekiq").process.unwrap();
    assert!(rule.awaits_stop(&[&command("sidekiq-idle")]));
    assert!(!rule.awaits_stop(&[&command("sidekiq-stopping-idle")]));
}

#[test]
fn each_gauge_reads_its_programs_page() {
    let (dramatiq, nginx) = (("preset", "dramatiq"), ("gauge", ":80/nginx_status#Reading + Writing - 1"));
    for ((key, value), page, answer) in [
        (dramatiq, "dramatiq-before-first-job.prom", 0.0),
        (dramatiq, "dramatiq-busy1.prom", 1.0),
        (nginx, "nginx-keepalive2.txt", 0.0),
        (nginx, "nginx-busy3.txt", 3.0),
    ] {
        let gauge = policy(key, value).gauge.unwrap();
        let mut scanner = Scanner::new(&gauge);
        scanner.push(&sample(page)).unwrap();
        assert_eq!(scanner.finish(), Ok(answer), "{page}");
    }
}
