//! What `inject` and `uninject` share: read files, change each pod in them, and print all of it or nothing.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use crate::manifest::{self, Error, Format, Manifest, Object};
use crate::terminal;

#[derive(clap::Args)]
pub struct Files {
    /// A YAML or JSON file, or - for standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The output's format [default: that of the first file]
    #[arg(short, long)]
    output: Option<Format>,
}

impl Files {
    /// `edit` changes one object, and returns its warnings.
    pub fn rewrite(&self, edit: impl Fn(&mut Object) -> Result<Vec<String>, Error>) -> anyhow::Result<ExitCode> {
        let mut manifests = self.files.iter().map(|file| Manifest::load(file)).collect::<anyhow::Result<Vec<_>>>()?;
        let mut warnings = Vec::new();
        for Manifest { source, documents, .. } in &mut manifests {
            for document in documents {
                for mut object in document.objects().with_context(|| source.clone())? {
                    let found = edit(&mut object).with_context(|| source.clone())?;
                    warnings.extend(found.iter().map(|warning| format!("{source}: {}: {warning}", object.origin)));
                }
            }
        }
        let objects: Vec<_> = manifests.iter().flat_map(|file| &file.documents).map(|one| &one.object).collect();
        // In a pipeline, empty input means that the command before has failed.
        ensure!(!objects.is_empty(), "{}: holds no objects", manifests[0].source);
        let text = manifest::render(objects, self.output.unwrap_or(manifests[0].format))?;
        for warning in warnings {
            terminal::say("warning", &warning);
        }
        terminal::print(&text)?;
        Ok(ExitCode::SUCCESS)
    }
}
