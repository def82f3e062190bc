//! Packs programs into a one-layer image in `docker save` format. The same input gives the same bytes.

use std::io::{self, Write};

use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

/// The customary unprivileged user of images with no `/etc/passwd`.
const USER: &str = "65532:65532";

/// `struct vfs_cap_data` for `cap_kill+p`: revision 2 with no effective bit, then bit 5 of the permitted set.
/// With the effective bit, the kernel would refuse to run the file where the capability is dropped.
const CAP_KILL_PERMITTED: [u8; 20] = [0, 0, 0, 2, 1 << 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// An executable in the image's root directory.
pub struct Program {
    pub name: String,
    pub contents: Vec<u8>,
    pub cap_kill: bool,
}

/// Writes the image. The first program is its entry point.
pub fn pack(tag: &str, programs: &[Program], out: impl Write) -> io::Result<()> {
    let layer = layer(programs)?;
    let layer_digest = sha256(&layer);
    let entrypoint: Vec<_> = programs.iter().take(1).map(|program| format!("/{}", program.name)).collect();
    let config = json!({
        "architecture": architecture(),
        "os": "linux",
        "config": {"User": USER, "Entrypoint": entrypoint},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{layer_digest}")]},
    })
    .to_string();
    let config_name = format!("{}.json", sha256(config.as_bytes()));
    let layer_name = format!("{layer_digest}.tar");
    let manifest = json!([{"Config": config_name, "RepoTags": [tag], "Layers": [layer_name]}]).to_string();

    let mut archive = Builder::new(out);
    append(&mut archive, "manifest.json", 0o644, manifest.as_bytes())?;
    append(&mut archive, &config_name, 0o644, config.as_bytes())?;
    append(&mut archive, &layer_name, 0o644, &layer)?;
    archive.into_inner()?.flush()
}

fn layer(programs: &[Program]) -> io::Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    for program in programs {
        if program.cap_kill {
            layer.append_pax_extensions([("SCHILY.xattr.security.capability", &CAP_KILL_PERMITTED[..])])?;
        }
        append(&mut layer, &program.name, 0o755, &program.contents)?;
    }
    layer.into_inner()
}

fn append(archive: &mut Builder<impl Write>, name: &str, mode: u32, contents: &[u8]) -> io::Result<()> {
    let mut header = Header::new_ustar();
    header.set_entry_type(EntryType::Regular);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_size(contents.len() as u64);
    archive.append_data(&mut header, name, contents)
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::io::Read;

    use serde_json::Value;

    use super::*;

    fn packed() -> Vec<u8> {
        let program = |name: &str, cap_kill| Program { name: name.into(), contents: name.into(), cap_kill };
        let mut image = Vec::new();
        pack("example:1", &[program("agent", true), program("hook", false)], &mut image).unwrap();
        image
    }

    fn files(archive: &[u8]) -> BTreeMap<String, Vec<u8>> {
        let read = |entry: io::Result<tar::Entry<&[u8]>>| {
            let (mut entry, mut contents) = (entry.unwrap(), Vec::new());
            entry.read_to_end(&mut contents).unwrap();
            (entry.path().unwrap().display().to_string(), contents)
        };
        tar::Archive::new(archive).entries().unwrap().map(read).collect()
    }

    #[test]
    fn the_same_programs_give_the_same_bytes() {
        assert_eq!(packed(), packed());
    }

    #[test]
    fn the_manifest_leads_to_a_non_root_config_and_its_layer() {
        let files = files(&packed());
        let manifest: Value = serde_json::from_slice(&files["manifest.json"]).unwrap();
        let config: Value = serde_json::from_slice(&files[manifest[0]["Config"].as_str().unwrap()]).unwrap();
        let layer = &files[manifest[0]["Layers"][0].as_str().unwrap()];
        assert_eq!(manifest[0]["RepoTags"], json!(["example:1"]));
        assert_eq!(config["config"], json!({"User": "65532:65532", "Entrypoint": ["/agent"]}));
        assert_eq!(config["rootfs"]["diff_ids"], json!([format!("sha256:{}", sha256(layer))]));
    }

    #[test]
    fn only_the_marked_program_has_a_capability() {
        let files = files(&packed());
        let (_, layer) = files.iter().find(|(name, _)| name.ends_with(".tar")).unwrap();
        let mut layer = tar::Archive::new(&layer[..]);
        let marked: Vec<_> = layer.entries().unwrap().map(|e| e.unwrap().pax_extensions().unwrap().is_some()).collect();
        assert_eq!(marked, [true, false]);
    }
}
