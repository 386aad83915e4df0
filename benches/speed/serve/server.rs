//! A `surmise serve` process with default settings, and a client for it.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use ureq::http::Request;

use super::{TIMEOUT, wait_until};
use crate::bench::Bench;

/// A running server. Dropping it kills the process with SIGKILL.
pub(super) struct Server {
    child: Child,
    url: String,
    agent: ureq::Agent,
    /// The token of each request, which a server with no tokens ignores.
    pub(super) token: String,
}

impl Server {
    /// Starts a server with its data and its log in `directory`, and waits until it is ready.
    pub(super) fn start(bench: &Bench, directory: &Path, flags: &[&str]) -> Result<Self> {
        fs::create_dir_all(directory)?;
        let log = directory.join("log");
        let mut command = Command::new(&bench.surmise);
        command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(directory.join("data")).args(flags);
        let config = (ureq::Agent::config_builder().http_status_as_error(false).proxy(None))
            .max_idle_age(Duration::from_secs(2))
            .timeout_global(Some(TIMEOUT));
        let child = command.stderr(File::create(&log)?).spawn()?;
        let mut server = Self { child, url: String::new(), agent: config.build().into(), token: String::new() };
        let announcement = regex::Regex::new(r"listening on (http://[0-9.:]+) ")?;
        wait_until("the server to be ready", || {
            let log = fs::read_to_string(&log)?;
            ensure!(server.child.try_wait()?.is_none(), "the server ended: {log}");
            server.url = announcement.captures(&log).map(|found| found[1].to_owned()).unwrap_or_default();
            Ok(!server.url.is_empty() && server.get("/readyz").is_ok())
        })?;
        Ok(server)
    }

    pub(super) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The most memory that the process has had.
    pub(super) fn peak_bytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let kibibytes = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
        Ok(1_024.0 * kibibytes.context("the process shows no peak")?.parse::<f64>()?)
    }

    /// Stops the server with SIGTERM, and checks its exit status.
    pub(super) fn stop(mut self) -> Result<()> {
        kill(Pid::from_raw(self.pid() as i32), Signal::SIGTERM)?;
        ensure!(self.child.wait()?.success(), "the server did not stop cleanly");
        Ok(())
    }

    /// Sends a request, and returns the body of the answer. Any status but a success is an error.
    pub(super) fn send(&self, method: &str, path: &str, body: &str) -> Result<String> {
        self.send_as(&self.token, method, path, body)
    }

    pub(super) fn send_as(&self, token: &str, method: &str, path: &str, body: &str) -> Result<String> {
        let request = Request::builder().header("Authorization", format!("Bearer {token}"));
        let request = request.method(method).uri(format!("{}{path}", self.url)).body(body)?;
        let mut response = self.agent.run(request)?;
        let text = response.body_mut().with_config().limit(u64::MAX).read_to_string()?;
        ensure!(response.status().is_success(), "{method} {path}: {}: {text}", response.status());
        Ok(text)
    }

    pub(super) fn get(&self, path: &str) -> Result<String> {
        self.send("GET", path, "")
    }

    pub(super) fn get_json(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.get(path)?)?)
    }

    pub(super) fn create(&self, statements: &str) -> Result<()> {
        self.send("POST", "/v1/statements", statements).map(drop)
    }

    pub(super) fn publish(&self, quotes: &str) -> Result<()> {
        self.send("POST", "/v1/streams/quotes/events", quotes).map(drop)
    }

    /// Publishes the quotes, and returns false if the server refuses them with 429 and `Retry-After`. Any other refusal
    /// is an error.
    pub(super) fn offer(&self, quotes: &str) -> Result<bool> {
        let mut response = self.agent.post(format!("{}/v1/streams/quotes/events", self.url)).send(quotes)?;
        let status = response.status();
        let text = response.body_mut().read_to_string()?;
        ensure!(status == 202 || status == 429 && response.headers().contains_key("retry-after"), "{status}: {text}");
        Ok(status == 202)
    }

    /// Opens a statement's rows as server-sent events.
    pub(super) fn follow(&self, name: &str) -> Result<impl std::io::Read + use<>> {
        let request = self.agent.get(format!("{}/v1/streams/{name}/events", self.url));
        let request = request.header("Authorization", format!("Bearer {}", self.token));
        let request = request.header("Accept", "text/event-stream").config().timeout_global(None).build();
        Ok(request.call()?.into_body().into_reader())
    }

    /// The value of the metric `surmise_{name}`, which must have no labels.
    pub(super) fn metric(&self, name: &str) -> Result<f64> {
        let text = self.get("/metrics")?;
        let start = format!("surmise_{name} ");
        Ok(text.lines().find_map(|line| line.strip_prefix(&start)).context("there is no such metric")?.parse()?)
    }

    /// Waits until the cells have processed all that has been published.
    pub(super) fn await_no_lag(&self) -> Result<()> {
        wait_until("the lag to be 0", || {
            let view = self.get_json("/v1/cluster")?;
            Ok(["cells", "sources"]
                .iter()
                .filter_map(|part| view[part].as_array())
                .flatten()
                .all(|part| part["lag"] == 0))
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
