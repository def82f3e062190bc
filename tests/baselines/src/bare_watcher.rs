//! Keeps the managed pods in kube's own store, and prints their number once it has listed them.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::reflector;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let pods = Api::<Pod>::all(Client::try_default().await?);
    let (store, writer) = reflector::store();
    let mut events = reflector(writer, watcher(pods, Config::default().labels("idlefirst.io/mode"))).boxed();
    while let Some(event) = events.try_next().await? {
        if matches!(event, Event::InitDone) {
            println!("{}", store.len());
        }
    }
    Ok(())
}
