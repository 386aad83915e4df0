//! A real server process on a free loopback port, and a client for it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::OnceLock;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use super::{Scratch, eventually};

/// A running `surmise serve`, with an HTTP client for it. Dropping it kills the process with SIGKILL.
pub(crate) struct Server {
    child: Child,
    pub(crate) url: String,
    agent: ureq::Agent,
    log: PathBuf,
    /// Sent with each request that has no token of its own.
    pub(crate) token: OnceLock<String>,
}

/// The server's answer to a request.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    /// The body as JSON, or null if it is not JSON.
    pub(crate) json: Value,
}

impl Reply {
    /// Asserts that the answer is an error with this status, whose `cause` contains the given text.
    #[track_caller]
    pub(crate) fn assert_refused(&self, status: u16, cause: &str) {
        assert!(self.status == status && self.json["cause"].as_str().unwrap().contains(cause), "{self:?}");
    }
}

impl Server {
    /// Starts a server, and waits until it is ready. Its data directory is `data` in the scratch directory, so a second
    /// call restarts from the same data.
    pub(crate) fn start(scratch: &Scratch, flags: &[&str]) -> Self {
        Self::of(
            scratch,
            scratch.command(&[&["serve", "--listen", "127.0.0.1:0", "--data-dir", "data"], flags].concat()),
        )
    }

    /// Like `start`, but with a command that the test has built.
    pub(crate) fn of(scratch: &Scratch, command: Command) -> Self {
        let server = Self::listening(command, scratch.join("server.log"));
        server.await_ready();
        server
    }

    /// Starts a server, and waits only until it listens. Its standard error goes to `log`, and its standard output to
    /// the same path with the extension `out`.
    pub(crate) fn listening(mut command: Command, log: PathBuf) -> Self {
        let child = command
            .stderr(File::create(&log).unwrap())
            .stdout(File::create(log.with_extension("out")).unwrap())
            .spawn()
            .unwrap();
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            // This is well within the time for which the server keeps an idle connection.
            .max_idle_age(std::time::Duration::from_secs(2))
            .timeout_global(Some(std::time::Duration::from_secs(120)));
        let mut server = Self { child, url: String::new(), agent: config.build().into(), log, token: OnceLock::new() };
        let announcement = regex::Regex::new(r#"listening on (https?://[0-9.:]+)[ "]"#).unwrap();
        server.url = eventually("the server to listen", || {
            assert!(server.child.try_wait().unwrap().is_none(), "the server ended: {}", server.log());
            announcement.captures(&server.log()).map(|found| found[1].to_owned())
        });
        server
    }

    #[track_caller]
    pub(crate) fn await_ready(&self) {
        eventually("the server to be ready", || (self.get("/readyz").status == 200).then_some(()));
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub(crate) fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    /// Sends SIGTERM, and returns the exit status.
    pub(crate) fn stop(mut self) -> Option<i32> {
        self.signal(Signal::SIGTERM);
        eventually("the server to stop", || self.child.try_wait().unwrap()).code()
    }

    /// Sends a request. Returns `None` if the connection breaks.
    pub(crate) fn try_send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Option<Reply> {
        let mut request =
            headers.iter().fold(Request::builder(), |request, (name, value)| request.header(*name, *value));
        if let Some(token) = self.token.get().filter(|_| headers.iter().all(|(name, _)| *name != "Authorization")) {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let mut response =
            self.agent.run(request.method(method).uri(format!("{}{path}", self.url)).body(body).unwrap()).ok()?;
        let text = response.body_mut().with_config().limit(u64::MAX).read_to_string().ok()?;
        Some(Reply {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            json: serde_json::from_str(&text).unwrap_or_default(),
            text,
        })
    }

    #[track_caller]
    pub(crate) fn send(&self, method: &str, path: &str, body: &str) -> Reply {
        self.try_send(method, path, &[], body.as_bytes())
            .unwrap_or_else(|| panic!("no answer to {path}: {}", self.log()))
    }

    /// Sends a request with a bearer token.
    #[track_caller]
    pub(crate) fn send_as(&self, token: &str, method: &str, path: &str, body: &str) -> Reply {
        self.try_send(method, path, &[("Authorization", &format!("Bearer {token}"))], body.as_bytes()).unwrap()
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    /// Creates statements, asserts that they are accepted, and returns the answer.
    #[track_caller]
    pub(crate) fn create(&self, statements: &str) -> Value {
        let reply = self.send("POST", "/v1/statements", statements);
        assert_eq!(reply.status, 201, "{}", reply.text);
        reply.json
    }

    /// Publishes events, asserts that they are accepted, and returns the answer.
    #[track_caller]
    pub(crate) fn publish(&self, stream: &str, events: &str) -> Value {
        let reply = self.send("POST", &format!("/v1/streams/{stream}/events"), events);
        assert_eq!(reply.status, 202, "{}", reply.text);
        reply.json
    }

    /// As `publish`, and says that the stream's history is complete, so that no row waits for time to pass.
    #[track_caller]
    pub(crate) fn complete(&self, stream: &str, events: &str) {
        let reply = self.send("POST", &format!("/v1/streams/{stream}/events?complete=true"), events);
        assert_eq!(reply.status, 202, "{}", reply.text);
    }

    /// Waits until no statement is catching up.
    #[track_caller]
    pub(crate) fn await_caught_up(&self) {
        eventually("the catch-ups to close", || (self.metric("surmise_catch_ups") == 0.0).then_some(()));
    }

    #[track_caller]
    pub(crate) fn publish_with_key(&self, stream: &str, key: &str, events: &str) -> Reply {
        let path = format!("/v1/streams/{stream}/events");
        self.try_send("POST", &path, &[("Idempotency-Key", key)], events.as_bytes()).unwrap()
    }

    /// The peak resident memory of the process so far.
    pub(crate) fn peak_bytes(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
    }

    /// Reads all that a paged route has after the cursor, and advances the cursor.
    #[track_caller]
    pub(crate) fn read_pages(&self, path: &str, cursor: &mut String) -> Vec<Value> {
        let mut all = Vec::new();
        loop {
            let mut reply = self.get(&format!("{path}?after={cursor}"));
            assert_eq!(reply.status, 200, "{}", reply.text);
            *cursor = reply.json["next"].as_str().unwrap().to_owned();
            match reply.json["events"].as_array_mut().unwrap() {
                events if events.is_empty() => return all,
                events => all.append(events),
            }
        }
    }

    /// All the rows of a statement so far, or all the events of a stream.
    #[track_caller]
    pub(crate) fn rows(&self, stream: &str) -> Vec<Value> {
        self.read_pages(&format!("/v1/streams/{stream}/events"), &mut String::new())
    }

    /// Waits until there are at least `count` rows, and returns them all.
    #[track_caller]
    pub(crate) fn await_rows(&self, stream: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} rows of {stream}"), || Some(self.rows(stream)).filter(|rows| rows.len() >= count))
    }

    /// Waits until the grid has this size, and all its cells run.
    #[track_caller]
    pub(crate) fn await_grid(&self, rows: u32, columns: u32) {
        eventually(&format!("a grid of {rows} by {columns}"), || {
            let view = self.get("/v1/cluster").json;
            let is_running = view["cells"].as_array()?.iter().all(|cell| cell["state"] == "running");
            (view["rows"] == rows && view["columns"] == columns && is_running).then_some(())
        });
    }

    pub(crate) fn dead_letters(&self) -> Vec<Value> {
        self.read_pages("/v1/dead-letters", &mut String::new())
    }

    /// The sum of the samples whose lines in `/metrics` begin with `start`.
    pub(crate) fn metric(&self, start: &str) -> f64 {
        let text = self.get("/metrics").text;
        let samples: Vec<f64> = text
            .lines()
            .filter(|line| line.starts_with(start))
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .collect();
        assert!(!samples.is_empty(), "there is no metric {start}");
        samples.iter().sum()
    }

    /// Follows a statement's rows as server-sent events. Each item has the latest `id` or `event` field, and the data.
    pub(crate) fn follow(&self, stream: &str, last_id: &str) -> impl Iterator<Item = (String, Value)> + use<> {
        let request =
            self.agent.get(format!("{}/v1/streams/{stream}/events", self.url)).header("Accept", "text/event-stream");
        let response = request.header("Last-Event-ID", last_id).call().unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let mut label = String::new();
        BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok).filter_map(move |line| {
            match line.split_once(": ")? {
                ("data", data) => Some((label.clone(), serde_json::from_str(data).unwrap())),
                (_, value) => {
                    label = value.to_owned();
                    None
                }
            }
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
