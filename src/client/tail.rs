//! `surmise tail`. It goes on from its cursor when a connection breaks, so no row is missed or written twice.

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Client, Options, parsed, print};
use crate::failure::{Failure, tell};
use crate::remote::{self, answered, escaped};
use crate::terminal::harmless;

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A statement or a stream
    name: String,
    /// Begin so many before the end
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    last: u32,
    /// Begin with the oldest that is kept
    #[arg(long, conflicts_with = "last")]
    all: bool,
    /// End with the newest that there is now, instead of waiting
    #[arg(long)]
    no_follow: bool,
    /// End after so many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct Page {
    events: Vec<Box<RawValue>>,
    next: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "all its fields tell a row from a stream's event")]
struct Row<'a> {
    stream: &'a RawValue,
    id: &'a str,
    time: &'a str,
    probability: f64,
    likelihood: &'a str,
    data: &'a RawValue,
}

/// In sound JSON a line end can only be spacing.
fn line_of(json: &str, options: &Options) -> String {
    let json = json.replace(['\r', '\n'], " ");
    match serde_json::from_str(&json) {
        _ if options.json => json,
        Ok(Row { time, probability, data, .. }) => harmless(&format!("{time}  p={probability:.3}  {data}")),
        Err(_) => harmless(&json),
    }
}

pub(super) fn tail(Arguments { name, last, all, no_follow, count, options }: &Arguments) -> Result<(), Failure> {
    let (client, mut left) =
        (Client { agent: remote::agent(remote::LONGEST_SILENCE), options }, count.unwrap_or(u64::MAX));
    let url = client.url(format_args!("/v1/streams/{}/events", escaped(name)));
    let mut write = |json: &str| {
        left -= 1;
        print(line_of(json, options)).map(|()| left > 0)
    };
    let read = |query: &[(&str, &str)]| -> Result<Page, Failure> {
        let text = client.send(|agent| agent.get(&url).query_pairs(query.iter().copied()).call());
        text.and_then(|text| parsed(&text)).map_err(|reply| client.failure(&reply))
    };
    // The first page also says where the end is, should the stream stay silent.
    let mut page = if *all { read(&[])? } else { read(&[("last", &last.to_string())])? };
    // Without a fixed end, a busy stream might never give an empty page.
    let end = if *no_follow { Some(read(&[("last", "0")])?.next) } else { None };
    loop {
        for event in &page.events {
            if !write(event.get())? {
                return Ok(());
            }
        }
        match &end {
            Some(_) if page.events.is_empty() => return Ok(()),
            Some(end) => page = read(&[("after", &page.next), ("until", end)])?,
            None => break,
        }
    }
    let (mut cursor, mut trouble) = (page.next, String::new());
    loop {
        match answered(client.agent.get(&url).query("after", &cursor).header("Accept", "text/event-stream").call()) {
            Ok(response) => {
                trouble.clear();
                for (json, after) in remote::pushed(response) {
                    cursor = after;
                    if let Some(json) = json
                        && !write(&json)?
                    {
                        return Ok(());
                    }
                }
            }
            Err(reply) if reply.is_final() => return Err(client.failure(&reply).after_some(true)),
            Err(reply) if reply.cause == trouble => {}
            Err(reply) => {
                tell(format_args!("warning: {}; trying again", harmless(&reply.cause)));
                trouble = reply.cause;
            }
        }
        std::thread::sleep(RETRY_AFTER);
    }
}
