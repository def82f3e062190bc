//! `kubectl idlefirst inject`

use std::process::ExitCode;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use idlefirst_core::objects::keys::MODE;
use idlefirst_core::objects::time::parse_duration;
use idlefirst_core::policy::PolicyError;
use idlefirst_inject::{Options, Outcome, inject};
use serde_json::Value;

use super::rewrite::Files;
use crate::manifest::{Error, Object, templates};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kubectl idlefirst inject -f worker.yaml --image idlefirst:dev | kubectl apply -f -"
)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The idlefirst image. Give the one that the agent runs: every node has it already
    #[arg(long, env = "IDLEFIRST_IMAGE", value_parser = NonEmptyStringValueParser::new())]
    image: String,
    /// A pull secret for that image, to add to each pod. May be repeated
    #[arg(long = "image-pull-secret", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pull_secrets: Vec<String>,
    /// The cap on any pod's drain-timeout, as the chart's maxDrainTimeout
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_duration)]
    max_drain_timeout: Duration,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let options = Options {
        pull_secrets: &args.pull_secrets,
        max_drain_timeout: args.max_drain_timeout,
        ..Options::new(&args.image)
    };
    args.files.rewrite(|object| edit(object, options))
}

fn edit(object: &mut Object, options: Options) -> Result<Vec<String>, Error> {
    let origin = object.origin.clone();
    let outer_label = !object.value["metadata"]["labels"][MODE].is_null();
    let has_template = !templates(object.value).is_empty();
    let Some(pod) = object.pod()? else {
        let unknown = "not injected: this is not one of Kubernetes' own workload kinds; the webhook injects any pod";
        return Ok(has_template.then(|| unknown.into()).into_iter().collect());
    };
    let injection = inject(pod, &Options { batch: origin.group == "batch", ..options })
        .map_err(|error| origin.error(&origin.pod_field(&error.field), error.message))?;
    if let Some(error) = injection.errors.first() {
        return Err(origin.error(&origin.pod_field(&field_of(error, pod)), error.problem.to_string()));
    }
    *pod = injection.pod;

    let labels = origin.pod_field("metadata.labels");
    let has_label = !pod["metadata"]["labels"][MODE].is_null();
    let skipped = match injection.outcome {
        Outcome::Hooked | Outcome::Batch => None,
        Outcome::Unmanaged if has_label => None,
        Outcome::Unmanaged if outer_label => {
            Some(format!("{MODE} is on the {}, not its pods: move it to {labels}", origin.kind))
        }
        Outcome::Unmanaged => Some(format!("it has no {MODE} (job or service) in {labels}")),
        Outcome::Windows => Some("it runs on Windows".into()),
    };
    Ok(skipped.map(|why| format!("not injected: {why}")).into_iter().chain(injection.notes).collect())
}

fn field_of(error: &PolicyError, pod: &Value) -> String {
    let map = if pod["metadata"]["annotations"].get(&error.key).is_some() { "annotations" } else { "labels" };
    format!("metadata.{map}[{}]", error.key)
}
