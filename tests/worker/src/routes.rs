//! What a worker serves: its gauge, its stop route, and faults on request.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::routing::{any, get};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};

use crate::worker::Worker;

type Shared = State<Arc<Worker>>;

pub fn router(worker: Arc<Worker>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/kernels", get(kernels))
        .route("/meshed/{status}", get(meshed))
        .route("/drain", any(drain))
        .route("/note/{text}", any(async |worker: Shared, Path(text): Path<String>| worker.note(&text).await))
        .route("/sleep/{millis}", any(async |Path(millis)| tokio::time::sleep(Duration::from_millis(millis)).await))
        .route("/spawn/{millis}", any(spawn))
        .route("/healthz", get(health))
        .route("/sicken", any(async |worker: Shared| worker.status.send_modify(|status| status.sick = true)))
        .route("/bloat", any(async || drop(std::hint::black_box(vec![1u8; 256 << 20]))))
        .route("/fill/{kilobytes}", any(async |Path(kilobytes)| fill(kilobytes)))
        .route("/bad/hang", get(std::future::pending::<()>))
        .route("/bad/garbage", get(async || &b"\x00\xff\x1b[31m jobs_running{ = \xfe"[..]))
        .route("/bad/huge", get(huge))
        .with_state(worker)
}

async fn metrics(worker: Shared) -> String {
    format!("# TYPE jobs_running gauge\njobs_running {}\n", worker.status.borrow().running)
}

/// Runs a child that sleeps.
async fn spawn(Path(millis): Path<String>) {
    let _ =
        tokio::task::spawn_blocking(move || std::process::Command::new("/worker").args(["sleep", &millis]).status())
            .await;
}

/// A list of states behind a token, as Jupyter's.
async fn kernels(worker: Shared, headers: HeaderMap) -> Result<String, StatusCode> {
    headers.get("authorization").filter(|token| *token == "token hunter2").ok_or(StatusCode::FORBIDDEN)?;
    let state = if worker.status.borrow().running > 0 { "busy" } else { "idle" };
    Ok(format!(r#"[{{"execution_state": "idle"}}, {{"execution_state": "{state}"}}]"#))
}

/// As a mesh's proxy, which answers a call from outside the pod itself.
async fn meshed(worker: Shared, Path(status): Path<u16>, headers: HeaderMap) -> Result<String, StatusCode> {
    let is_inside = headers.get("host").is_some_and(|host| host.as_bytes().starts_with(b"127."));
    if is_inside { Ok(metrics(worker).await) } else { Err(StatusCode::from_u16(status).unwrap_or_default()) }
}

/// Notes `METHOD /drain BODY`, and each `x-` header as `header NAME: VALUE`.
async fn drain(worker: Shared, method: Method, headers: HeaderMap, body: String) {
    worker.status.send_modify(|status| status.stopped = true);
    worker.note(format!("{method} /drain {body}").trim_end()).await;
    for (name, value) in headers.iter().filter(|(name, _)| name.as_str().starts_with("x-")) {
        worker.note(&format!("header {name}: {}", String::from_utf8_lossy(value.as_bytes()))).await;
    }
}

async fn health(worker: Shared) -> StatusCode {
    if worker.status.borrow().sick { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }
}

/// Grows, for good, until the process has this much memory that cannot be paged out.
fn fill(kilobytes: u64) {
    let held = || {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse::<u64>().ok())
    };
    while held().is_some_and(|held| held < kilobytes) {
        std::hint::black_box(vec![1u8; 64 << 10].leak());
    }
}

/// Never ends.
async fn huge() -> Body {
    let comments = Bytes::from(format!("# {}\n", "x".repeat(1021)).repeat(64));
    Body::from_stream(futures::stream::repeat(Ok::<_, std::convert::Infallible>(comments)))
}
