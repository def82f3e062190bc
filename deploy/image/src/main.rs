use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, bail};
use idlefirst_image::{Program, pack};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [out, tag, programs @ ..] = &arguments[..] else {
        bail!("usage: pack-image OUT.tar TAG PROGRAM[+cap_kill]...");
    };
    let programs = programs.iter().map(|argument| read(argument)).collect::<Result<Vec<_>>>()?;
    // Renamed into place, so that an interrupted run leaves nothing that looks finished.
    let partial = format!("{out}.partial");
    pack(tag, &programs, File::create(&partial).with_context(|| format!("cannot write {partial}"))?)?;
    Ok(fs::rename(partial, out)?)
}

fn read(argument: &str) -> Result<Program> {
    let marked = argument.strip_suffix("+cap_kill");
    let path = Path::new(marked.unwrap_or(argument));
    Ok(Program {
        name: path.file_name().with_context(|| format!("{argument} names no file"))?.to_string_lossy().into(),
        contents: fs::read(path).with_context(|| format!("cannot read {}", path.display()))?,
        cap_kill: marked.is_some(),
    })
}
