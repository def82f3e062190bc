//! The real workers and servers, as users run them, and how each is given a job.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use idlefirst_tests::*;

/// Jobs outlast the pod's own grace, as jobs of minutes outlast the usual 30 s.
const GRACE_SECONDS: u32 = 1;
const TOKEN: &str = "jupyter-secret";

#[derive(Clone, Copy, PartialEq)]
pub enum Feed {
    /// By a command that queues a job for each further argument.
    Queue(Broker, &'static str),
    Http(u16),
    Notebook,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Broker {
    Redis,
    Postgres,
    Temporal,
}

#[derive(Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    /// The file of `deploy/examples` that it runs as, and its command if that differs.
    pub example: &'static str,
    pub command: &'static str,
    pub settings: &'static [(&'static str, &'static str)],
    pub feed: Feed,
    /// Nothing stops its intake without cutting its jobs, so it leaves only when its queue is empty.
    pub needs_a_pause: bool,
    /// It passes requests on to an app.
    pub is_proxy: bool,
    /// Why it cannot be right in 99% of samples, as the docs say, and the percentage that it must still reach.
    pub known_miss: Option<(&'static str, f64)>,
}

const fn program(name: &'static str, feed: Feed) -> Program {
    Program {
        name,
        example: name,
        command: "",
        settings: &[],
        feed,
        needs_a_pause: false,
        is_proxy: false,
        known_miss: None,
    }
}

pub const fn worker(name: &'static str, command: &'static str, broker: Broker, producer: &'static str) -> Program {
    Program { example: "rq", command, ..program(name, Feed::Queue(broker, producer)) }
}

const fn server(name: &'static str, command: &'static str) -> Program {
    Program { example: "gunicorn", command, ..program(name, Feed::Http(8000)) }
}

pub const CELERY: Program = program("celery", Feed::Queue(Broker::Redis, "python3 tasks.py"));
pub const DRAMATIQ: Program = program("dramatiq", Feed::Queue(Broker::Redis, "python3 actors.py"));
pub const RQ: Program = program("rq", Feed::Queue(Broker::Redis, "python3 rq_jobs.py"));
pub const SIDEKIQ: Program = program("sidekiq", Feed::Queue(Broker::Redis, "ruby jobs.rb"));
pub const HUEY: Program =
    worker("huey", "huey_consumer huey_jobs.huey --workers=2", Broker::Redis, "python3 huey_jobs.py");
pub const GUNICORN: Program = server("gunicorn", "gunicorn --bind=:8000 --threads=16 web:app");
pub const UVICORN: Program = server("uvicorn", "uvicorn --host=0.0.0.0 --timeout-keep-alive=600 web:asgi");
pub const NGINX: Program = Program { is_proxy: true, ..program("nginx", Feed::Http(80)) };
pub const PHP_FPM: Program = program("php-fpm", Feed::Http(80));
pub const PUMA: Program = program("puma", Feed::Http(3000));

pub const ALL: [Program; 24] = [
    CELERY,
    Program { name: "celery-postgres", feed: Feed::Queue(Broker::Postgres, "python3 tasks.py"), ..CELERY },
    DRAMATIQ,
    RQ,
    SIDEKIQ,
    HUEY,
    Program { needs_a_pause: true, ..worker("arq", "arq arq_jobs.Settings", Broker::Redis, "python3 arq_jobs.py") },
    worker(
        "procrastinate",
        "python3 -m procrastinate --app=deferred.app worker",
        Broker::Postgres,
        "python3 deferred.py",
    ),
    Program {
        needs_a_pause: true,
        settings: &[("preset", "activejob")],
        ..worker("activejob", "rake jobs:work", Broker::Postgres, "ruby delayed.rb")
    },
    worker(
        "laravel",
        "php -c laravel laravel/artisan queue:work --timeout=600",
        Broker::Redis,
        "php -c laravel laravel/artisan push",
    ),
    Program {
        example: "rq",
        command: "node bull.cjs",
        settings: &[("preset", "bullmq"), ("stop", "signal:TERM")],
        known_miss: Some(("a job that sleeps does not show", 50.0)),
        ..program("bullmq", Feed::Queue(Broker::Redis, "node bull.cjs"))
    },
    Program {
        example: "rq",
        command: "python3 flows.py",
        settings: &[("preset", "temporal"), ("port", "9000"), ("stop", "signal:TERM")],
        ..program("temporal", Feed::Queue(Broker::Temporal, "python3 flows.py"))
    },
    Program {
        example: "rq",
        command: "jupyter server --ip=0.0.0.0",
        needs_a_pause: true,
        ..program("jupyter", Feed::Notebook)
    },
    GUNICORN,
    UVICORN,
    server("hypercorn", "hypercorn --bind=0.0.0.0:8000 web:asgi"),
    server("daphne", "daphne --bind=0.0.0.0 web:asgi"),
    server("granian", "granian --interface=wsgi --host=0.0.0.0 --blocking-threads=16 web:app"),
    server("waitress", "waitress-serve --port=8000 --threads=16 web:app"),
    Program { feed: Feed::Http(8080), ..server("java", "java -jar web.jar") },
    PUMA,
    PHP_FPM,
    NGINX,
    Program { is_proxy: true, ..server("haproxy", "haproxy -f haproxy.cfg") },
];

fn words(command: &str) -> Vec<&str> {
    command.split(' ').collect()
}

impl Broker {
    pub fn start_as(self, t: &Test, name: &str) -> String {
        let postgres = "PATH=/usr/lib/postgresql/15/bin; initdb -D /tmp/db -A trust && echo 'host all all all trust' >>/tmp/db/pg_hba.conf \
            && exec postgres -D /tmp/db -h 0.0.0.0 -k /tmp -F";
        let (command, port) = match self {
            Self::Redis => (vec!["redis-server", "--protected-mode", "no", "--save", ""], 6379),
            Self::Postgres => {
                (vec!["python3", "-c", "import os, sys; os.setuid(1000); os.system(sys.argv[1])", postgres], 5432)
            }
            Self::Temporal => (words("env HOME=/tmp temporal server start-dev --headless --ip=0.0.0.0"), 7233),
        };
        t.real_pod(name, &command, Some(port))
    }

    fn environment(self, host: &str) -> Vec<(&'static str, String)> {
        match self {
            Self::Redis => ["REDIS_URL", "CELERY_BROKER_URL"].map(|name| (name, format!("redis://{host}"))).into(),
            Self::Postgres => vec![
                ("CELERY_BROKER_URL", format!("sqla+postgresql+psycopg2://app@{host}/postgres")),
                ("DATABASE_URL", format!("postgresql://app@{host}/postgres")),
            ],
            Self::Temporal => vec![("TEMPORAL_ADDRESS", format!("{host}:7233"))],
        }
    }
}

impl Program {
    /// Starts what it depends on.
    pub fn example<'t>(&self, t: &'t Test) -> Example<'t> {
        let mut example = t.example(self.example).grace(GRACE_SECONDS);
        if !self.command.is_empty() {
            example = example.command(|_| words(self.command).into_iter().map(String::from).collect());
        }
        example = self.settings.iter().fold(example, |example, (key, value)| example.set(key, value));
        match self.feed {
            Feed::Queue(broker, _) => {
                let (example, environment) =
                    (example.host("redis", &broker.start_as(t, "broker")), broker.environment("redis"));
                // These make their tables.
                if ["procrastinate", "activejob"].contains(&self.name) {
                    self.enqueue(t, &[]);
                }
                environment.iter().fold(example, |example, (name, value)| example.env(name, value))
            }
            Feed::Http(_) if self.is_proxy => example
                .host("app", &t.real_pod("app", &words("gunicorn --bind=:8000 --threads=32 web:app"), Some(8000))),
            Feed::Http(port) if self.example == "gunicorn" => example.port(port),
            Feed::Http(_) => example,
            Feed::Notebook => {
                t.real_pod("browser", &["sleep", "inf"], None);
                example.env("JUPYTER_TOKEN", TOKEN)
            }
        }
    }

    pub fn enqueue(&self, t: &Test, kinds: &[&str]) {
        let Feed::Queue(broker, producer) = self.feed else { panic!("{} has no queue", self.name) };
        let environment: Vec<_> =
            broker.environment("127.0.0.1").iter().map(|(name, value)| format!("{name}={value}")).collect();
        let environment = environment.iter().map(String::as_str).collect();
        t.exec("broker", &[vec!["env"], environment, words(producer), kinds.to_vec()].concat());
    }

    /// Waits until the ledger has it. `kind` is `wait`, `sleep-N` or `spin-N`. A request lasts while its client is kept.
    pub fn start_job(&self, t: &Test, pod: &str, kind: &str) -> (Run, Option<TcpStream>) {
        let (earlier, address) = (t.records().runs.len(), t.pod(pod).ip().unwrap());
        let mut client = None;
        match self.feed {
            Feed::Queue(..) => self.enqueue(t, &[kind]),
            Feed::Http(port) => {
                let client = client.insert(TcpStream::connect(SocketAddr::new(address, port)).unwrap());
                client.write_all(format!("GET /?{kind} HTTP/1.1\r\nHost: app\r\n\r\n").as_bytes()).unwrap();
            }
            Feed::Notebook => {
                eventually("it listens", || TcpStream::connect((address, 8888)));
                t.exec("browser", &words(&format!("env JUPYTER_TOKEN={TOKEN} python3 cell.py {address}:8888 {kind}")));
            }
        }
        (eventually("the job starts", || t.records().runs.into_iter().nth(earlier)), client)
    }
}
