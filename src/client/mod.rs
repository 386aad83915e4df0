//! The commands that act on a running node through its HTTP API.
//!
//! `main` calls [`run`], and each command makes its requests through a [`Client`]. Output for people is built from the
//! server's wire types. With `--json` the node's own JSON is passed on, including fields unknown to this release.

mod apply;
mod delete;
mod output;
mod publish;
mod rebuild;
mod rescale;
mod statements;
mod status;
mod tail;
mod top;

use std::time::{Duration, Instant};

use anyhow::anyhow;
use backon::BlockingRetryable;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::Response;
use ureq::{Agent, Body};

use crate::failure::Failure;
use crate::remote::{self, RETRY_POLICY, RequestError, RequestResult, ServerAddress, TOKEN_VARIABLE, check_status};
use crate::terminal::escape_controls;
use output::print;

/// How long a node may take to respond. One request that changes a million statements takes minutes.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(400);
/// How long a request is retried while the node says that it is overloaded.
const OVERLOAD_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Subcommand)]
pub(crate) enum ClientCommand {
    /// Create a file's statements on a node. Those that it already has stay as they are
    Apply(apply::ApplyArguments),
    /// List a node's statements
    List(statements::ListArguments),
    /// Show a statement, and how far events have come through its steps
    Show(statements::ShowArguments),
    /// Delete statements, with their rows or events
    Drop(statements::DropArguments),
    /// Run a statement again over the kept events, emit the rows that it has missed, and list those that no longer hold
    Rebuild(rebuild::RebuildArguments),
    /// Delete an entry of a looked-up stream
    Delete(delete::DeleteArguments),
    /// Publish files of events to streams, merged by time
    Publish(publish::PublishArguments),
    /// Write a statement's latest rows, or a stream's events, and then new ones as they come
    Tail(tail::TailArguments),
    /// Show a cluster's nodes, cells and lag. It fails unless everything is running
    Status(ClientOptions),
    /// Change the grid of a running cluster or server. No row, id or cursor changes
    Rescale(rescale::RescaleArguments),
    /// List the statements that take the most memory, work or output
    Top(top::TopArguments),
}

/// The flags that every client command has.
#[derive(clap::Args)]
pub(crate) struct ClientOptions {
    #[command(flatten)]
    address: ServerAddress,
    /// Write JSON, for programs
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(command: &ClientCommand) -> Result<(), Failure> {
    match command {
        ClientCommand::Apply(arguments) => apply::apply(arguments),
        ClientCommand::List(arguments) => statements::list(arguments),
        ClientCommand::Show(arguments) => statements::show(arguments),
        ClientCommand::Drop(arguments) => statements::drop_named(arguments),
        ClientCommand::Rebuild(arguments) => rebuild::rebuild(arguments),
        ClientCommand::Delete(arguments) => delete::delete(arguments),
        ClientCommand::Publish(arguments) => publish::publish(arguments),
        ClientCommand::Tail(arguments) => tail::tail(arguments),
        ClientCommand::Status(options) => status::status(options),
        ClientCommand::Rescale(arguments) => rescale::rescale(arguments),
        ClientCommand::Top(arguments) => top::top(arguments),
    }
}

/// A successful response.
struct JsonResponse<T> {
    body: T,
    /// The JSON from which `body` was parsed.
    text: String,
}

impl<T> JsonResponse<T> {
    /// The node's whole JSON, for `--json`.
    fn to_value(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}

/// Makes requests to the node that `--server` names.
struct Client<'a> {
    agent: Agent,
    options: &'a ClientOptions,
}

impl<'a> Client<'a> {
    fn new(options: &'a ClientOptions) -> Self {
        Self { agent: remote::agent(RESPONSE_TIMEOUT), options }
    }

    fn url(&self, path: impl std::fmt::Display) -> String {
        format!("{}{path}", self.options.address.server)
    }

    /// Makes a request. A 429 means that nothing was done, so the request is retried.
    fn call(&self, request: impl Fn(&Agent) -> Result<Response<Body>, ureq::Error>) -> RequestResult<Response<Body>> {
        let deadline = Instant::now() + OVERLOAD_TIMEOUT;
        let attempt = || check_status(request(&self.agent));
        attempt.retry(RETRY_POLICY).when(|error| error.is_overload() && Instant::now() < deadline).call()
    }

    /// As `call`, but returns the response's body.
    fn send(&self, request: impl Fn(&Agent) -> Result<Response<Body>, ureq::Error>) -> RequestResult<String> {
        remote::read_body(self.call(request)?)
    }

    fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> RequestResult<JsonResponse<T>> {
        let url = self.url(path);
        let text = self.send(|agent| agent.get(&url).query_pairs(query.iter().copied()).call())?;
        Ok(JsonResponse { body: remote::parse_json(&text)?, text })
    }

    /// Turns a request's error into the command's failure. With `--json`, it also prints the node's error.
    fn failure(&self, error: &RequestError) -> Failure {
        if self.options.json
            && let Some(json) = &error.json
        {
            // The request's error matters more than a failure to print it.
            _ = print(json);
        }
        let server = &self.options.address.server;
        let cause = escape_controls(&error.problem.cause);
        let help = match (error.status, &error.problem.help) {
            (Some(401), _) => format!("; put a token in the variable {TOKEN_VARIABLE}"),
            (_, Some(help)) => format!("; {}", escape_controls(help)),
            (_, None) => String::new(),
        };
        if error.status.is_none() {
            Failure::Incomplete(anyhow!("no answer from {server}: {cause}; --server names another node"))
        } else if error.is_final() {
            Failure::Refused(anyhow!("{cause}{help}"))
        } else {
            Failure::Incomplete(anyhow!("{cause}{help}"))
        }
    }
}
