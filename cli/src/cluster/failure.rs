//! Why a request failed, and what to do about it.

use std::error::Error;
use std::time::Duration;

use idlefirst_core::objects::time::format_duration;
use kube::config::KubeconfigError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no permission to {0}: ask for it, or choose another namespace with -n")]
    Forbidden(String),
    #[error("cannot {0}: not found")]
    NotFound(String),
    #[error("cannot {0}: it has just been changed by someone else; try again")]
    Conflict(String),
    #[error("{0}")]
    Other(String),
}

impl Failure {
    /// `action` completes "cannot …".
    pub(super) fn of(error: kube::Error, server: &str, action: &str) -> Self {
        let cause = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last();
        let cause = cause.map(ToString::to_string).unwrap_or_default();
        Self::Other(match error {
            kube::Error::Api(status) => match status.code {
                401 => format!("the cluster at {server} does not accept your credentials: sign in again"),
                403 if status.message.contains("cannot impersonate") => status.message,
                // An authorizer says `User "NAME" cannot`. Any other 403 is admission's, and has a reason of its own.
                403 if status.message.contains("\" cannot ") => return Self::Forbidden(action.into()),
                409 => return Self::Conflict(action.into()),
                404 => return Self::NotFound(action.into()),
                _ => format!("cannot {action}: {}", status.message),
            },
            kube::Error::Auth(_) => {
                format!("cannot sign in to the cluster at {server} ({cause}): check that kubectl works")
            }
            kube::Error::SerdeError(_) => format!("cannot {action}: the answer from {server} cannot be read ({cause})"),
            _ => format!(
                "cannot reach the cluster at {server} ({cause}): check the connection, or choose another with --context"
            ),
        })
    }

    pub(super) fn late(server: &str, timeout: Duration) -> Self {
        let timeout = format_duration(timeout);
        Self::Other(format!(
            "no answer from the cluster at {server} in {timeout}: check the connection, or raise --request-timeout"
        ))
    }
}

pub(super) fn no_cluster(error: &KubeconfigError) -> String {
    let (cause, fix) = match error {
        KubeconfigError::ReadConfig(cause, path) => {
            (format!("cannot read {}: {}", path.display(), cause.kind()), "set KUBECONFIG, or pass --kubeconfig")
        }
        // The parser's message quotes the file, which holds credentials.
        KubeconfigError::Parse(_) => ("the kubeconfig is not valid".into(), "kubectl config view says where"),
        KubeconfigError::CurrentContextNotSet => {
            ("the kubeconfig has no current context".into(), "run kubectl config use-context, or pass --context")
        }
        KubeconfigError::LoadContext(name) => {
            (format!("the kubeconfig has no context {name}"), "kubectl config get-contexts lists them")
        }
        other => (other.to_string(), "check that kubectl works"),
    };
    format!("no cluster ({cause}): {fix}")
}
