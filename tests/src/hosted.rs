//! The agent's own code, run in the test's process with a real agent's rights.

use std::time::SystemTime;

use clap::Parser;
use idlefirst_agent::Config;
use serde_json::json;

use crate::Test;

impl Test {
    /// `now` is the time of day by this agent's clock. The future ends only with an error.
    pub(crate) fn hosted_agent(
        &self,
        node: &str,
        flags: &[&str],
        now: SystemTime,
    ) -> impl Future<Output = anyhow::Error> + use<> {
        let config = Config::parse_from(["idlefirst-agent", "--node-name", node].iter().chain(flags));
        let connect = self.client_as("idlefirst-agent", json!({"apiVersion": "v1", "kind": "Node", "name": node}));
        async move {
            let Err(error) = idlefirst_agent::serve(config, connect(), now.into()).await;
            error
        }
    }
}
