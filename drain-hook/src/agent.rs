//! Calls to the node's agent.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use idlefirst_core::objects::injection::HOST_IP_ENV;
use idlefirst_core::protocol::wire::{Call, HEARTBEAT};
use idlefirst_sources::http::{Connection, HttpError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::pod::PodInfo;
use crate::settings::Settings;

/// An agent that misses its heartbeat by this much is frozen or cut off.
pub const CALL_TIMEOUT: Duration = HEARTBEAT.saturating_add(Duration::from_millis(1500));
const MAX_REPLY_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum AgentError {
    #[error("{HOST_IP_ENV} or the pod's name is missing")]
    NoAddress,
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("no answer in time")]
    TimedOut,
    #[error("it answers with HTTP status {}", .0.as_u16())]
    Refused(StatusCode),
    #[error("its answer is garbled")]
    Garbled,
}

type Answer = Result<Bytes, AgentError>;

/// Makes one kind of call, over one connection for as long as that lasts.
pub struct Agent {
    address: Option<SocketAddr>,
    path: String,
    connection: Option<Connection>,
}

impl Agent {
    pub fn new(settings: &Settings, pod: &PodInfo, call: Call) -> Self {
        let address = if pod.fault().is_none() { settings.agent } else { None };
        Self { address, path: call.path(&pod.namespace, &pod.name), connection: None }
    }

    pub async fn ask<Reply: DeserializeOwned>(&mut self, message: &impl Serialize) -> Result<Reply, AgentError> {
        let json = serde_json::to_vec(message).map_err(|_| AgentError::Garbled)?;
        let body =
            tokio::time::timeout(CALL_TIMEOUT, self.post(json.into())).await.unwrap_or(Err(AgentError::TimedOut))?;
        serde_json::from_slice(&body).map_err(|_| AgentError::Garbled)
    }

    async fn post(&mut self, json: Bytes) -> Answer {
        if let Some(kept) = self.connection.take() {
            match self.post_on(kept, json.clone()).await {
                // The agent may have closed it since, or been restarted.
                Err(AgentError::Http(_)) => {}
                answer => return answer,
            }
        }
        let connection = Connection::open(self.address.ok_or(AgentError::NoAddress)?).await?;
        self.post_on(connection, json).await
    }

    async fn post_on(&mut self, mut connection: Connection, json: Bytes) -> Answer {
        let request = Request::post(&self.path).header(CONTENT_TYPE, "application/json").body(Full::new(json));
        let response = connection.send(request.map_err(|_| AgentError::NoAddress)?).await?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(|_| AgentError::Garbled)?.to_bytes();
        self.connection = Some(connection);
        if status.is_success() { Ok(body) } else { Err(AgentError::Refused(status)) }
    }
}
