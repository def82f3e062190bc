//! What many pods and many nodes cost the API server.

mod growth;
mod rollout;

use idlefirst_tests::*;

const AGENT: &str = "idlefirst-agent";

fn detail(pod: &Pod) -> Value {
    serde_json::from_str(pod.annotation(DETAIL).unwrap_or_default()).unwrap_or_default()
}
