//! `kubectl idlefirst uninject`

use std::process::ExitCode;

use idlefirst_core::objects::injection::HOOK_PATH;
use idlefirst_inject::uninject;

use super::rewrite::Files;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.files.rewrite(|object| {
        let origin = object.origin.clone();
        let Some(pod) = object.pod()? else { return Ok(Vec::new()) };
        *pod = uninject(pod).map_err(|error| origin.error(&origin.pod_field(&error.field), error.message))?;
        let still_calls = pod["spec"].to_string().contains(HOOK_PATH);
        Ok(still_calls
            .then(|| format!("it still runs {HOOK_PATH}, which its pods no longer have"))
            .into_iter()
            .collect())
    })
}
