//! Commands and HTTP calls, for a stop action or the app's own handlers. No error repeats a command, header or reply.

use std::net::{IpAddr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, USER_AGENT};
use http::{Request, StatusCode};
use http_body_util::Full;
use idlefirst_core::drain::deadline::LEAST_GRACE;
use idlefirst_core::objects::downward_api::expand;
use idlefirst_core::objects::injection::{PreStop, StartupProbe};
use idlefirst_core::objects::time::format_duration;
use idlefirst_core::policy::HttpStop;
use idlefirst_core::text::quoted;
use idlefirst_sources::http::Connection;
use tokio::process::Command;

use crate::settings::{FLAGS_ENV, IS_CHILD_ENV, Settings};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn exec_stop(words: &[String]) -> Result<(), String> {
    within(STOP_TIMEOUT, run(command(words)?.kill_on_drop(true))).await
}

pub async fn http_stop(settings: &Settings, stop: &HttpStop) -> Result<(), String> {
    let fill = |text: &str| {
        expand(text, |name| std::env::var(name).ok())
            .map_err(|name| format!("the container's environment has no variable {}", quoted(&name)))
    };
    let headers = stop.headers.iter().map(|(name, value)| Ok((name.clone(), fill(value)?)));
    let headers = headers.collect::<Result<Vec<_>, String>>()?;
    let request = request(&stop.method, &stop.path, &headers, fill(&stop.body)?)?;
    match within(STOP_TIMEOUT, send(&settings.own_addresses(), stop.port, request)).await? {
        status if status.is_success() => Ok(()),
        status => Err(format!("the reply has HTTP status {}", status.as_u16())),
    }
}

/// As the kubelet would: any HTTP status will do, and a command that overruns is left running.
pub async fn pre_stop(settings: &Settings, pre_stop: &PreStop, own_grace: Duration) -> Result<(), String> {
    within(own_grace.max(LEAST_GRACE), handler(settings, pre_stop, Stdio::null)).await
}

pub async fn handler(settings: &Settings, handler: &PreStop, output: fn() -> Stdio) -> Result<(), String> {
    call(settings, handler, output).await.map(drop)
}

/// Runs the app's startup probe once.
pub async fn has_started(settings: &Settings, probe: &StartupProbe) -> bool {
    let passes = async {
        if let Some(handler) = &probe.handler {
            return Ok(call(settings, handler, Stdio::null).await?.is_none_or(|status| status.as_u16() < 400));
        }
        for address in settings.own_addresses() {
            if Connection::open(SocketAddr::new(address, probe.port.unwrap_or_default())).await.is_ok() {
                return Ok(true);
            }
        }
        Ok(false)
    };
    within(STOP_TIMEOUT, passes).await.unwrap_or(false)
}

/// Gives the status, if the handler is an HTTP call.
async fn call(settings: &Settings, handler: &PreStop, output: fn() -> Stdio) -> Result<Option<StatusCode>, String> {
    match handler {
        PreStop::Exec { command: words } => run(command(words)?.stdout(output()).stderr(output())).await.map(|()| None),
        PreStop::Sleep { seconds } => {
            tokio::time::sleep(Duration::from_secs(*seconds)).await;
            Ok(None)
        }
        PreStop::HttpGet { host, port, path, headers } => {
            let addresses = match host.as_str() {
                "" => settings.pod_ip.into_iter().chain(settings.own_addresses()).collect(),
                "localhost" => settings.own_addresses(),
                host => vec![host.parse().map_err(|_| "its host is a name, and the hook looks up none")?],
            };
            let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
            send(&addresses, *port, request("GET", &path, headers, String::new())?).await.map(Some)
        }
    }
}

async fn within<T>(limit: Duration, action: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let late = |_| Err(format!("it did not finish within {}", format_duration(limit)));
    tokio::time::timeout(limit, action).await.unwrap_or_else(late)
}

fn command(words: &[String]) -> Result<Command, String> {
    let (program, arguments) = words.split_first().ok_or("it is empty")?;
    let mut command = Command::new(program);
    // The kubelet would wait for any child that keeps the hook's output open.
    command
        .args(arguments)
        .env_remove(FLAGS_ENV)
        .env_remove(IS_CHILD_ENV)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    Ok(command)
}

async fn run(command: &mut Command) -> Result<(), String> {
    match command.status().await {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("it ended with {status}")),
        Err(error) => Err(format!("it cannot be started: {error}")),
    }
}

fn request(
    method: &str,
    path: &str,
    headers: &[(String, String)],
    body: String,
) -> Result<Request<Full<Bytes>>, String> {
    let is_json = body.trim_start().starts_with(['{', '[']);
    let length = (method != "GET" || !body.is_empty()).then_some(body.len());
    let builder = Request::builder().method(method).uri(path);
    let builder = headers.iter().fold(builder, |builder, (name, value)| builder.header(name, value));
    let mut request = builder.body(Full::from(body)).map_err(|_| "its path or a header is not valid in HTTP")?;
    let headers = request.headers_mut();
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("idlefirst"));
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    // Some servers refuse a POST with no length, even an empty one.
    if let Some(length) = length {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    if is_json {
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    }
    Ok(request)
}

/// To the first address that takes a connection.
async fn send(addresses: &[IpAddr], port: u16, request: Request<Full<Bytes>>) -> Result<StatusCode, String> {
    let mut first_refusal = None;
    for address in addresses {
        match Connection::open(SocketAddr::new(*address, port)).await {
            Ok(mut connection) => {
                return connection.send(request).await.map(|reply| reply.status()).map_err(|error| error.to_string());
            }
            Err(error) => first_refusal = first_refusal.or(Some(error.to_string())),
        }
    }
    Err(first_refusal.unwrap_or_default())
}
