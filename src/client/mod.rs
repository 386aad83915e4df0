//! The commands that act on a running node.

mod apply;
mod publish;
mod statements;
mod status;
mod tail;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;
use ureq::http::Response;
use ureq::{Agent, Body};

use crate::failure::Failure;
use crate::remote::{self, Address, Answer, Reply, TOKEN_VARIABLE, answered};
use crate::terminal::harmless;

/// A change of a million statements takes minutes.
const PATIENCE: Duration = Duration::from_secs(400);
/// How long a request is sent again while the node says that it is overloaded.
const OVERLOAD_PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a file's statements on a node. Those that it already has stay as they are
    Apply(apply::Arguments),
    /// List a node's statements
    List(statements::Search),
    /// Show a statement, and how far events have come through its steps
    Show(statements::One),
    /// Delete statements, with their rows or events
    Drop(statements::Many),
    /// Publish files of events to a stream
    Publish(publish::Arguments),
    /// Write a statement's latest rows, or a stream's events, and then new ones as they come
    Tail(tail::Arguments),
    /// Show a cluster's nodes, cells and lag. It fails unless all is running
    Status(Options),
}

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    address: Address,
    /// Write JSON, for programs
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(command: &Command) -> Result<(), Failure> {
    match command {
        Command::Apply(arguments) => apply::apply(arguments),
        Command::List(arguments) => statements::list(arguments),
        Command::Show(arguments) => statements::show(arguments),
        Command::Drop(arguments) => statements::drop_all(arguments),
        Command::Publish(arguments) => publish::publish(arguments),
        Command::Tail(arguments) => tail::tail(arguments),
        Command::Status(options) => status::status(options),
    }
}

struct Client<'a> {
    agent: Agent,
    options: &'a Options,
}

impl<'a> Client<'a> {
    fn new(options: &'a Options) -> Self {
        Self { agent: remote::agent(PATIENCE), options }
    }

    fn url(&self, path: impl std::fmt::Display) -> String {
        format!("{}{path}", self.options.address.server)
    }

    /// Returns the answer's text. A 429 says that nothing was done, so the request is sent again.
    fn send(&self, request: impl Fn(&Agent) -> Result<Response<Body>, ureq::Error>) -> Answer<String> {
        let give_up = Instant::now() + OVERLOAD_PATIENCE;
        loop {
            match answered(request(&self.agent)) {
                Err(reply) if reply.status == 429 && Instant::now() < give_up => {
                    std::thread::sleep(Duration::from_secs(1))
                }
                outcome => {
                    return outcome?.body_mut().with_config().limit(u64::MAX).read_to_string().map_err(Reply::none);
                }
            }
        }
    }

    fn get(&self, path: impl std::fmt::Display, query: &[(&str, &str)]) -> Answer<Value> {
        let url = self.url(path);
        parsed(&self.send(|agent| agent.get(&url).query_pairs(query.iter().copied()).call())?)
    }

    /// With `--json`, the node's own error is also the output.
    fn failure(&self, reply: &Reply) -> Failure {
        if self.options.json && !reply.json.is_empty() {
            _ = print(&reply.json);
        }
        let (server, cause) = (&self.options.address.server, harmless(&reply.cause));
        let help = match reply.status {
            401 => format!("; put a token in the variable {TOKEN_VARIABLE}"),
            _ => reply.help.as_ref().map(|help| format!("; {}", harmless(help))).unwrap_or_default(),
        };
        match reply.status {
            0 => Failure::Incomplete(anyhow!("no answer from {server}: {cause}; --server names another node")),
            _ if reply.is_final() => Failure::Refused(anyhow!("{cause}{help}")),
            _ => Failure::Incomplete(anyhow!("{cause}{help}")),
        }
    }
}

fn parsed<T: serde::de::DeserializeOwned>(text: &str) -> Answer<T> {
    serde_json::from_str(text).map_err(|_| Reply::none("what answers there is not Surmise"))
}

fn print(line: impl std::fmt::Display) -> Result<(), Failure> {
    writeln!(io::stdout(), "{line}").map_err(Failure::of_output)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A field of an answer, for people.
fn shown(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => harmless(text),
        other => harmless(&other.to_string()),
    }
}

/// Those fields of each object, in aligned columns under their names.
fn print_table<'v>(fields: &[&str], objects: impl Iterator<Item = &'v Value>) -> Result<(), Failure> {
    let header = Vec::from_iter(fields.iter().map(|field| field.to_uppercase()));
    let body = objects.map(|object| fields.iter().map(|field| shown(&object[field])).collect());
    let rows: Vec<Vec<String>> = [header].into_iter().chain(body).collect();
    let widest = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..fields.len()).map(widest));
    rows.iter().try_for_each(|row| {
        let padded =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - cell.width())));
        print(padded.collect::<String>().trim_end())
    })
}
