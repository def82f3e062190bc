//! The home-made workers in `tests/corpus`. Each file's first line says what it does.

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum OnTerm {
    Finishes,
    Dies,
    Ignores,
}

#[derive(Clone, Copy)]
pub struct Worker {
    /// Its file, whose ending gives the language. A Go program has none.
    pub file: &'static str,
    pub broker: &'static str,
    pub on_term: OnTerm,
    /// `log-start` and `log-end`, as its owner would write them.
    pub patterns: Option<[&'static str; 2]>,
    /// Jobs are waiting when it starts, so it is first seen at work.
    pub has_backlog: bool,
}

use OnTerm::{Dies, Finishes, Ignores};

const fn worker(file: &'static str, broker: &'static str, on_term: OnTerm) -> Worker {
    Worker { file, broker, on_term, patterns: None, has_backlog: false }
}

/// The rules were mended until these passed.
pub const TUNED_ON: [Worker; 16] = [
    worker("redis_loop.py", "redis", Finishes).logs(r"job (\S+) started", r"job (\S+) (?:done|failed)"),
    worker("sqs_loop.py", "sqs", Finishes)
        .logs(r"Processing message (\S+)", r"(?:Processed|Could not process) message (\S+)")
        .backlog(),
    worker("sqs_threads.py", "sqs", Dies),
    worker("skip_locked.py", "postgres", Finishes).backlog(),
    worker("pika_consumer.py", "rabbitmq", Finishes)
        .logs(r#""task_received", "tag": (\d+)"#, r#""task_(?:succeeded|rejected)", "tag": (\d+)"#),
    worker("jetstream.py", "nats", Finishes).logs("handling an order", "order (?:handled|dropped)").backlog(),
    worker("amqp.cjs", "rabbitmq", Finishes)
        .logs(r"^delivery (\d+) accepted", r"^delivery (\d+) (?:completed|errored)")
        .backlog(),
    worker("listen.cjs", "postgres", Dies).logs(r"-> #(\d+)", r"<- #(\d+)"),
    worker("sqs_batches.cjs", "sqs", Finishes),
    worker("blpop.cjs", "redis", Ignores)
        .logs(r"Starting export (\d+)", r"(?:Finished|Aborted) export (\d+)")
        .backlog(),
    worker("redispool", "redis", Finishes).logs(r#"picked up" job=(\S+)"#, r#"(?:completed|gave up") job=(\S+)"#),
    worker("natspull", "nats", Finishes).backlog(),
    worker("amqpserial", "rabbitmq", Dies).logs("Received a message", "Done$|Error:"),
    worker("AmqpPool.java", "rabbitmq", Finishes)
        .logs(r"Rendering invoice (\d+)", r"(?:Rendered|failed for) invoice (\d+)"),
    worker("JdbcPoller.java", "postgres", Dies).backlog(),
    worker("SqsClient.java", "sqs", Finishes).logs(r"BEGIN id=(\S+)", r"END id=(\S+)").backlog(),
];

/// These were written after that, and their figures are given apart.
pub const WRITTEN_LATER: [Worker; 8] = [
    worker("process_pool.py", "redis", Finishes)
        .logs(r"resize\[(\d+)\] running", r"resize\[(\d+)\] (?:succeeded|raised)"),
    worker("async_poller.py", "postgres", Ignores)
        .logs(r"report_id=(\d+) state=running", r"report_id=(\d+) state=(?:ready|crashed)")
        .backlog(),
    worker("jetstream.cjs", "nats", Finishes).backlog(),
    worker("reliable.cjs", "redis", Finishes)
        .logs(r#"sending email","jobId":"([^"]+)"#, r#"email (?:sent|bounced)","jobId":"([^"]+)"#),
    worker("pgworker", "postgres", Finishes).logs(r#"sync started","account":(\d+)"#, r#"sync ended","account":(\d+)"#),
    worker("sqsworker", "sqs", Finishes).backlog(),
    worker("RedisThreads.java", "redis", Dies)
        .logs("Import begins", r"Import complete|^java\.lang\.\w+Exception")
        .backlog(),
    worker("AmqpGetter.java", "rabbitmq", Finishes),
];

impl Worker {
    const fn logs(self, start: &'static str, end: &'static str) -> Self {
        Self { patterns: Some([start, end]), ..self }
    }

    const fn backlog(self) -> Self {
        Self { has_backlog: true, ..self }
    }

    /// Fit for the name of a Deployment.
    pub fn name(&self) -> String {
        self.file.to_lowercase().replace(['_', '.'], "-")
    }

    pub fn command(&self) -> Vec<String> {
        let path = format!("/corpus/{}", self.file);
        let command = match self.file.split_once('.') {
            None => path,
            Some((_, "py")) => format!("python3 {path}"),
            Some((_, "cjs")) => format!("node {path}"),
            // The first flag spares the test machine's cores.
            Some((class, _)) => format!("java -XX:TieredStopAtLevel=1 -cp /corpus:/corpus/* {class}"),
        };
        command.split(' ').map(String::from).collect()
    }
}
