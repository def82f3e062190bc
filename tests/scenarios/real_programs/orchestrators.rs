//! `make orchestrators`: the workers of Airflow, Dagster, n8n and Prefect, with the label alone and their own servers.

use idlefirst_tests::*;

use super::programs::Broker;
use super::wait_detail;

const HOSTS: [&str; 3] = ["postgres", "redis", "server"];

struct Orchestrator {
    name: &'static str,
    /// Of every command. Each program's calls to its makers are turned off.
    environment: &'static [(&'static str, &'static str)],
    /// A script, and the port that it opens.
    server: (&'static str, Option<u16>),
    worker: &'static str,
    /// A script for the server's pod that starts a job which waits. It is given the worker's `POD` and `ADDRESS`.
    submit: &'static str,
}

const AIRFLOW: Orchestrator = Orchestrator {
    name: "airflow",
    environment: &[
        ("AIRFLOW__CORE__EXECUTOR", "CeleryExecutor"),
        ("AIRFLOW__CORE__DAGS_FOLDER", "/app/orchestrators/dags"),
        ("AIRFLOW__CORE__LOAD_EXAMPLES", "false"),
        ("AIRFLOW__CORE__EXECUTION_API_SERVER_URL", "http://server:8080/execution/"),
        ("AIRFLOW__API_AUTH__JWT_SECRET", "a-secret-that-is-long-enough-for-the-signature-of-a-token-in-a-test"),
        ("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", "postgresql+psycopg2://app@postgres/postgres"),
        ("AIRFLOW__CELERY__BROKER_URL", "redis://redis"),
    ],
    server: (
        "airflow db migrate && airflow dags reserialize && { airflow scheduler & airflow api-server --apps=execution; }",
        Some(8080),
    ),
    worker: "airflow celery worker --concurrency=2",
    submit: r#"airflow dags trigger job --conf '{"kind": "wait"}'"#,
};

const DAGSTER: Orchestrator = Orchestrator {
    name: "dagster",
    environment: &[("DAGSTER_HOME", "/app/orchestrators/dagster_home")],
    server: ("sleep inf", None),
    worker: "dagster api grpc --host=0.0.0.0 --port=4000 --python-file=orchestrators/dagster_job.py",
    submit: r#"dagster job launch --grpc-host=$ADDRESS --grpc-port=4000 --job=job --tags='{"kind": "wait"}'"#,
};

const N8N: Orchestrator = Orchestrator {
    name: "n8n",
    environment: &[
        ("EXECUTIONS_MODE", "queue"),
        ("QUEUE_BULL_REDIS_HOST", "redis"),
        ("DB_TYPE", "postgresdb"),
        ("DB_POSTGRESDB_HOST", "postgres"),
        ("DB_POSTGRESDB_USER", "app"),
        ("DB_POSTGRESDB_DATABASE", "postgres"),
        ("N8N_ENCRYPTION_KEY", "test"),
        ("N8N_LISTEN_ADDRESS", "0.0.0.0"),
        ("N8N_DIAGNOSTICS_ENABLED", "false"),
        ("N8N_VERSION_NOTIFICATIONS_ENABLED", "false"),
        ("N8N_TEMPLATES_ENABLED", "false"),
        ("N8N_COMMUNITY_PACKAGES_ENABLED", "false"),
    ],
    server: (
        "n8n import:workflow --input=orchestrators/n8n_workflow.json && n8n publish:workflow --id=job && n8n start",
        Some(5678),
    ),
    worker: "n8n worker",
    submit: r#"until busybox wget -O- "http://127.0.0.1:5678/webhook/job?pod=$POD&ledger=http://$LEDGER" | busybox grep 'was started'; do sleep 1; done"#,
};

const PREFECT: Orchestrator = Orchestrator {
    name: "prefect",
    environment: &[
        ("PREFECT_API_URL", "http://server:4200/api"),
        ("PREFECT_SERVER_ANALYTICS_ENABLED", "false"),
        ("PREFECT_SERVER_UI_ENABLED", "false"),
        ("DO_NOT_TRACK", "1"),
    ],
    server: ("prefect server start --host=0.0.0.0", Some(4200)),
    worker: "prefect worker start --pool=jobs --type=process",
    submit: "PREFECT_API_URL=http://127.0.0.1:4200/api python3 orchestrators/prefect_flow.py wait",
};

impl Orchestrator {
    fn environment(&self) -> Vec<(&str, String)> {
        let folder = format!("/usr/local/{}", self.name);
        let paths = [("PATH", format!("{folder}/bin:/usr/bin")), ("PYTHONPATH", format!("{folder}:/app"))];
        let own = [("HOME", "/tmp")].iter().chain(self.environment).map(|(name, value)| (*name, (*value).to_owned()));
        paths.into_iter().chain(own).collect()
    }

    fn script(&self, script: &str) -> String {
        let variables: Vec<_> = self.environment().iter().map(|(name, value)| format!("{name}={value}")).collect();
        format!("export {}; {script}", variables.join(" "))
    }

    /// Starts a worker with a grace of 1 s, once the servers are up.
    fn deploy(&self, t: &Test, stock: bool) -> String {
        let example = t.example("rq").named(if stock { "stock" } else { "labelled" }).grace(1);
        let example = example.command(|_| self.worker.split(' ').map(String::from).collect());
        let example = HOSTS.iter().fold(example, |example, host| example.host(host, host));
        let example = self.environment().iter().fold(example, |example, (name, value)| example.env(name, value));
        if stock { example.stock() } else { example }.deploy(1).remove(0)
    }

    fn start_job(&self, t: &Test, pod: &str) {
        let script = self.script(&format!("POD={pod} ADDRESS={}; {}", t.pod(pod).ip().unwrap(), self.submit));
        t.exec("server", &["sh", "-c", &script]);
        eventually("the job starts", || t.is_working(pod));
    }

    /// Idle at rest, counted in a job that only waits, and drained in one. A stock worker then loses such a job.
    fn is_seen_and_drained(&self) {
        install("install-orchestrator.sh", &[self.name]);
        let t = Setup::shared().weight(8).start();
        Broker::Postgres.start_as(&t, "postgres");
        Broker::Redis.start_as(&t, "redis");
        t.real_pod_beside("server", &["sh", "-c", &self.script(self.server.0)], self.server.1, &HOSTS[..2]);

        let pod = self.deploy(&t, false);
        let is_counted = |jobs: f64| {
            let view = t.agent_view(&pod);
            let counts = view["readings"].as_object().unwrap().iter().filter(|(source, _)| *source != "cpu");
            let most = counts.filter_map(|(_, reading)| reading["count"].as_f64()).reduce(f64::max);
            (most == Some(jobs) && view["state"] == if jobs > 0.0 { "busy" } else { "idle" }).then_some(()).ok_or(view)
        };
        wait_detail(&t, &pod, &format!(r#""recognised":"{}""#, self.name));
        let node = t.wait_state(&pod, "idle").node().to_owned();
        self.start_job(&t, &pod);
        eventually("its job is counted", || is_counted(1.0));
        holds_for(secs(15), "its job is counted", || is_counted(1.0));
        t.end_jobs(&pod);
        eventually("it is idle", || is_counted(0.0));
        holds_for(secs(30), "it is idle", || is_counted(0.0));

        self.start_job(&t, &pod);
        t.kubectl(&["scale", "deployment/labelled", "--replicas=0"]);
        holds_for(secs(45), "the pod stays for its job", || t.exists(&pod) && t.is_working(&pod));
        t.end_jobs(&pod);
        t.wait_gone(&pod);
        assert_eq!((t.jobs_cut(), t.result(&node, "labelled")), (0, "clean"));

        let stock = self.deploy(&t, true);
        eventually("it has started", || !t.logs(&stock, "worker").is_empty());
        self.start_job(&t, &stock);
        t.scale("stock", 0);
        t.wait_gone(&stock);
        assert_eq!(t.jobs_cut(), 1);
    }
}

#[test]
#[ignore = "make orchestrators"]
fn airflow() {
    AIRFLOW.is_seen_and_drained();
}

#[test]
#[ignore = "make orchestrators"]
fn dagster() {
    DAGSTER.is_seen_and_drained();
}

#[test]
#[ignore = "make orchestrators"]
fn n8n() {
    N8N.is_seen_and_drained();
}

#[test]
#[ignore = "make orchestrators"]
fn prefect() {
    PREFECT.is_seen_and_drained();
}
