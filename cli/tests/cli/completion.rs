//! Completion scripts, and kubectl's own way of asking a plugin.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::output;

#[test]
fn the_bash_script_completes_a_command() {
    let script = output(&["completion", "bash"], "");
    let try_it = r#"COMP_WORDS=(kubectl-idlefirst status --wa); COMP_CWORD=2
        $(complete -p kubectl-idlefirst | sed -E 's/.*-F (\S+).*/\1/') kubectl-idlefirst --wa status; echo "${COMPREPLY[@]}""#;
    let answer = Command::new("bash").arg("-c").arg(format!("{script}\n{try_it}")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&answer.stdout), "--watch\n");
}

#[test]
fn kubectl_gets_commands_flags_and_values() {
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, "contexts: [{name: prod}, {name: test}]").unwrap();
    for (words, answer) in [
        (&["st"][..], "status\n:4\n"),
        (&["status", "--no"], "--nodes\n:4\n"),
        (&["status", "-o", ""], "wide\njson\nyaml\n:4\n"),
        (&["status", "--output=j"], "json\n:4\n"),
        (&["why", "--context", "p"], "prod\n:4\n"),
        (&["presets", "si"], "sidekiq\n:4\n"),
        (&["doctor", "-f", ""], ":0\n"),
        (&["why", ""], ":4\n"),
    ] {
        let mut helper = Command::new(env!("CARGO_BIN_EXE_kubectl-idlefirst"));
        let output = helper.arg0("/bin/kubectl_complete-idlefirst").args(words).env("KUBECONFIG", kubeconfig.path());
        assert_eq!(String::from_utf8_lossy(&output.output().unwrap().stdout), answer, "{words:?}");
    }
}
