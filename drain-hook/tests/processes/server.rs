//! A scripted HTTP server: the agent, a gauge, or a worker's stop route.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Default)]
struct Script {
    /// None leaves callers waiting, as a frozen server does.
    reply: Option<(u16, String)>,
    /// So does a request whose head holds this.
    frozen_route: Option<&'static str>,
    /// Each request's head and body.
    calls: Vec<(String, String)>,
}

pub struct Server {
    pub port: u16,
    script: Arc<Mutex<Script>>,
}

impl Server {
    pub fn frozen() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), script: Arc::default() };
        let script = Arc::clone(&server.script);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let script = Arc::clone(&script);
                std::thread::spawn(move || serve(&stream, &script));
            }
        });
        server
    }

    pub fn saying(body: impl Serialize) -> Self {
        let server = Self::frozen();
        server.say(body);
        server
    }

    pub fn say(&self, body: impl Serialize) {
        self.answer(200, body);
    }

    pub fn answer(&self, status: u16, body: impl Serialize) {
        self.script.lock().unwrap().reply = Some((status, serde_json::to_string(&body).unwrap()));
    }

    pub fn freeze_on(&self, route: &'static str) {
        self.script.lock().unwrap().frozen_route = Some(route);
    }

    pub fn calls(&self) -> Vec<(String, String)> {
        self.script.lock().unwrap().calls.clone()
    }

    /// What the test pod has sent to one of the agent's routes.
    pub fn received<T: DeserializeOwned>(&self, verb: &str) -> Vec<T> {
        let start = format!("POST /v1/pods/test/worker/{verb} ");
        let calls = self.calls().into_iter().filter(|(head, _)| head.starts_with(&start));
        calls.map(|(_, body)| serde_json::from_str(&body).unwrap()).collect()
    }
}

fn serve(mut stream: &TcpStream, script: &Mutex<Script>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            reader.read_line(&mut head).ok().filter(|length| *length > 0)?;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = String::new();
        reader.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body).ok()?;
        let mut script = script.lock().unwrap();
        let is_frozen = script.frozen_route.is_some_and(|route| head.contains(route));
        script.calls.push((head, body));
        if let Some((status, body)) = script.reply.as_ref().filter(|_| !is_frozen) {
            let reply = format!("HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            stream.write_all(reply.as_bytes()).ok()?;
        }
    }
}
