//! A webhook that answers every review with the same patch. It prints its address, and runs until it is killed.
//!
//! Usage: `fixed-webhook IP CERTIFICATE_PEM KEY_PEM BASE64_PATCH`

use std::sync::Arc;

use axum::{Json, Router, routing::post};
use idlefirst_controller::server::serve;
use idlefirst_controller::tls::Served;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let [_, address, certificate, key, patch]: [String; 5] =
        std::env::args().collect::<Vec<_>>().try_into().map_err(|_| anyhow::anyhow!("four arguments are needed"))?;
    let served = Arc::new(Served::default());
    served.set(certificate.as_bytes(), key.as_bytes())?;
    let answer = async move |Json(Review { request }): Json<Review>| {
        let response = json!({"uid": request.uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    let listener = tokio::net::TcpListener::bind((address, 0)).await?;
    println!("{}", listener.local_addr()?);
    let (_running, stopped) = tokio::sync::watch::channel(());
    serve(listener, Some(served.acceptor()?), Router::new().route("/", post(answer)), stopped).await;
    Ok(())
}
