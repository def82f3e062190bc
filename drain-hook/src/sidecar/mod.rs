//! `drain-hook sidecar`: serves holds over HTTP, and reports them to the agent.

mod api;
mod holds;
mod report;

use std::io;
use std::rc::Rc;
use std::time::Duration;

use idlefirst_sources::holds::Volume;
use tokio::net::{TcpListener, UnixDatagram};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::LocalSet;
use tokio::time::sleep;

use crate::install::install;
use crate::log;
use crate::settings::Settings;
use holds::{HoldService, Server};

const RETRY: Duration = Duration::from_secs(1);

/// Runs until TERM or INT, and then for as long as an init container has a hold. A fault is logged and retried, because the kubelet does not start the app while a sidecar
/// keeps exiting.
pub fn serve(settings: Settings) -> io::Result<()> {
    // The postStart does this too, and makes the app wait for it. But if the runtime restarts just then, the kubelet
    // starts the app without having run it, and the pod would have no hook.
    if let Err(error) = install(&settings.shared_dir) {
        log::to_stderr(&error.to_string());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let service = Rc::new(HoldService::new(settings.volume(), Server::Sidecar));
        let hear_signal = async {
            tokio::select! {
                _ = term.recv() => {}
                _ = int.recv() => {}
            }
            service.outlast_init_container().await;
        };
        tokio::select! {
            () = serve_holds(&settings, &service) => {}
            () = receive_changes(settings.volume(), &service) => {}
            () = report::report(&settings, &service) => {}
            () = hear_signal => {}
        }
        Ok(())
    })
}

/// Serves the holds from a hook, whenever the sidecar is down. The kubelet does not restart a sidecar during a drain,
/// and the app must still be able to end its holds.
pub async fn serve_for_sidecar(settings: &Settings) {
    let volume = settings.volume();
    loop {
        if !volume.sidecar_is_up()
            && let Ok(listener) = TcpListener::bind(settings.sidecar).await
        {
            let sidecar_is_back = async {
                while !volume.sidecar_is_up() {
                    sleep(RETRY).await;
                }
            };
            tokio::select! {
                () = api::serve(listener, Rc::new(HoldService::new(volume.clone(), Server::Hook))) => {}
                () = sidecar_is_back => {}
            }
        }
        sleep(RETRY / 4).await;
    }
}

async fn serve_holds(settings: &Settings, service: &Rc<HoldService>) {
    let volume = settings.volume();
    let _up = retry("cannot use the shared volume", async || volume.announce_sidecar()).await;
    let cannot_listen = format!("cannot listen on {}", settings.sidecar);
    let listener = retry(&cannot_listen, async || TcpListener::bind(settings.sidecar).await).await;
    log::to_stderr(&format!("serving holds on {}", settings.sidecar));
    api::serve(listener, Rc::clone(service)).await;
}

async fn receive_changes(volume: Volume, service: &HoldService) {
    let listen = async || UnixDatagram::from_std(volume.listen_for_changes()?);
    let socket = retry("cannot hear from `drain-hook run`, so its holds are reported late", listen).await;
    loop {
        service.changed.notify_one();
        if socket.recv(&mut [0]).await.is_err() {
            sleep(RETRY).await;
        }
    }
}

/// Tries until it works, and logs the first failure.
async fn retry<T>(failure: &str, attempt: impl AsyncFn() -> io::Result<T>) -> T {
    let mut logged = false;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) if !logged => log::to_stderr(&format!("{failure}: {error}; trying on")),
            Err(_) => {}
        }
        logged = true;
        sleep(RETRY).await;
    }
}
