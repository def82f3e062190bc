//! `kubectl idlefirst presets`

use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use idlefirst_core::objects::keys::MODE;
use idlefirst_core::policy::{Mode, Preset, Setting};
use serde::Serialize;
use serde_json::json;

use crate::output::{Data, table};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Show one preset, as the lines to put in a pod template
    #[arg(value_parser = PossibleValuesParser::new(Preset::all().map(|preset| preset.name.as_str())), ignore_case = true)]
    name: Option<String>,
    /// Data for programs
    #[arg(short, long)]
    output: Option<Data>,
}

#[derive(Serialize)]
struct Row {
    name: &'static str,
    mode: Mode,
    settings: BTreeMap<&'static str, String>,
    /// It also counts jobs by what the worker's processes wait for.
    pool: bool,
    /// The label alone is enough.
    recognised: bool,
}

fn row(preset: &'static Preset) -> Row {
    let settings = Setting::ALL.iter().filter_map(|setting| Some((setting.name(), preset.value(*setting, None)?)));
    Row {
        name: &preset.name,
        mode: preset.mode,
        settings: settings.collect(),
        pool: preset.pool.is_some(),
        recognised: preset.sign.is_some(),
    }
}

fn overview(rows: Vec<Row>) -> String {
    let line = |mut row: Row| {
        let stop = row.settings.remove(Setting::Stop.name()).unwrap_or_default();
        let settings = row.settings.iter().map(|(name, value)| format!("{name}: {value}"));
        let rest: Vec<_> = row.pool.then(|| "its pool".into()).into_iter().chain(settings).collect();
        vec![row.name.into(), row.mode.name().into(), stop, rest.join("; ")]
    };
    table(
        std::iter::once(["NAME", "MODE", "STOP", "WORK COUNT"].map(String::from).to_vec())
            .chain(rows.into_iter().map(line)),
    )
}

fn snippet(preset: &'static Preset) -> anyhow::Result<String> {
    let metadata = json!({"labels": {MODE: preset.mode}, "annotations": {Setting::Preset.key(): preset.name}});
    let implied: String = row(preset).settings.iter().map(|(name, value)| format!("#   {name}: {value}\n")).collect();
    Ok(format!(
        "{}# It stands for these, each of which an annotation overrides:\n{implied}",
        Data::Yaml.render(&json!({"metadata": metadata}))?
    ))
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let chosen = args.name.as_deref().and_then(Preset::named);
    let rows: Vec<_> = Preset::all().filter(|preset| chosen.is_none_or(|chosen| chosen == *preset)).map(row).collect();
    terminal::print(&match (args.output, chosen) {
        (Some(data), _) => data.render(&json!({"presets": rows}))?,
        (None, Some(preset)) => snippet(preset)?,
        (None, None) => overview(rows),
    })?;
    Ok(ExitCode::SUCCESS)
}
