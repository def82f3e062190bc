//! Keeps what explains a failed test. It runs during a panic, so nothing here may panic.

use std::fs;
use std::process::Command;

use crate::jobs::Place;
use crate::settings::repository;
use crate::{SYSTEM_NAMESPACE, Test};

impl Test {
    pub(crate) fn keep_logs(&self) {
        let dir = repository("target/test-logs").join(&self.name);
        let _ = fs::remove_dir_all(&dir);
        let _ = fs::create_dir_all(&dir);
        let kubectl = |file: &str, namespace: &str, arguments: &str| {
            let mut kubectl = self.command("kubectl");
            kubectl.args(["--request-timeout=20s", "-n", namespace]).args(arguments.split(' '));
            let _ = kubectl.output().map(|output| fs::write(dir.join(file), [output.stdout, output.stderr].concat()));
        };
        let all_logs = "logs -l !none --all-containers --prefix --timestamps --tail=-1 --ignore-errors";
        kubectl("pods.yaml", &self.namespace, "get pods -o yaml");
        kubectl("events.txt", &self.namespace, "events");
        // kubectl asks for one container's log at a time.
        if self
            .block_on(self.api::<crate::Pod>().list_metadata(&Default::default()))
            .is_ok_and(|all| all.items.len() <= 50)
        {
            kubectl("pods.log", &self.namespace, all_logs);
        }
        kubectl("idlefirst.log", SYSTEM_NAMESPACE, all_logs);
        if let Some((_, Place::Here(records))) = self.ledger.get() {
            let _ =
                fs::write(dir.join("ledger.json"), serde_json::to_vec_pretty(&*records.borrow()).unwrap_or_default());
        }
        if let Some(state) = &self.cluster.dir {
            let copy = r#"cp --parents ./*/*.log "$0""#;
            let _ = Command::new("sh").args(["-c", copy]).arg(&dir).current_dir(state).output();
        }
        eprintln!("logs are in {}", dir.display());
    }
}
