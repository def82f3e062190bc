//! `presets`

use idlefirst_core::policy::Preset;

use crate::output;

#[test]
fn every_preset_is_listed_and_its_snippet_makes_a_sound_pod() {
    let listed = output(&["presets"], "");
    for preset in Preset::all() {
        assert!(listed.lines().any(|line| line.starts_with(&preset.name)), "{listed}");
        let snippet = output(&["presets", &preset.name.to_uppercase()], "");
        let pod = format!("apiVersion: v1\nkind: Pod\n{snippet}spec: {{containers: [{{name: app}}]}}\n");
        // Some programs have no stop, or work that does not show.
        assert_eq!(
            output(&["doctor", "--ignore=no-stop,work-unseen,cpu-only", "-f", "-"], pod),
            "No findings: 1 managed workload in the files.\n"
        );
    }
}
