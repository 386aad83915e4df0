//! `surmise tail`: prints the latest records of a statement or a stream, and then follows it as server-sent events.
//!
//! When a connection breaks, it continues from its cursor, so no record is missed or printed twice.

use backon::BackoffBuilder;
use serde::Deserialize;
use serde_json::value::RawValue;
use surmise_api::wire::RecordPage;

use super::output::print;
use super::{Client, ClientOptions};
use crate::failure::Failure;
use crate::remote::{self, RETRY_POLICY, RetryWarnings, ServerSentEvent, check_status, path_segment};
use crate::terminal::escape_controls;

#[derive(clap::Args)]
pub(crate) struct TailArguments {
    /// A statement or a stream
    name: String,
    /// Begin this many records before the end
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    last: u32,
    /// Begin with the oldest retained record
    #[arg(long, conflicts_with = "last")]
    all: bool,
    /// End with the newest record that exists now, instead of waiting
    #[arg(long)]
    no_follow: bool,
    /// End after this many records
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    options: ClientOptions,
}

/// A statement's row. A record with any other set of fields is a stream's event, and is printed whole.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "the unread fields help to tell a row from a stream's event")]
struct RowFields<'a> {
    stream: &'a RawValue,
    id: &'a str,
    time: &'a str,
    probability: f64,
    likelihood: &'a str,
    data: &'a RawValue,
}

/// Prints records, up to the number that `--count` allows.
struct RecordPrinter {
    remaining: u64,
    as_json: bool,
}

impl RecordPrinter {
    /// Prints a record on one line. Returns whether more records are wanted.
    fn print(&mut self, json: &str) -> Result<bool, Failure> {
        // In valid JSON a line break can only be whitespace.
        let json = json.replace(['\r', '\n'], " ");
        if self.as_json {
            print(json)?;
        } else if let Ok(RowFields { time, probability, data, .. }) = serde_json::from_str(&json) {
            print(escape_controls(&format!("{time}  p={probability:.3}  {data}")))?;
        } else {
            print(escape_controls(&json))?;
        }
        self.remaining -= 1;
        Ok(self.remaining > 0)
    }
}

pub(super) fn tail(
    TailArguments { name, last, all, no_follow, count, options }: &TailArguments,
) -> Result<(), Failure> {
    let client = Client { agent: remote::agent(remote::STREAM_TIMEOUT), options };
    let mut printer = RecordPrinter { remaining: count.unwrap_or(u64::MAX), as_json: options.json };
    let path = format!("/v1/streams/{}/events", path_segment(name));
    let read_page = |query: &[(&str, &str)]| {
        client.get::<RecordPage>(&path, query).map(|page| page.body).map_err(|error| client.failure(&error))
    };
    // Even an empty first page gives a cursor to follow from.
    let mut page = if *all { read_page(&[])? } else { read_page(&[("last", &last.to_string())])? };
    // Without a fixed end, a busy stream might never give an empty page.
    let end = if *no_follow { Some(read_page(&[("last", "0")])?.next) } else { None };
    loop {
        for event in &page.events {
            if !printer.print(event.get())? {
                return Ok(());
            }
        }
        match &end {
            Some(_) if page.events.is_empty() => return Ok(()),
            Some(end) => page = read_page(&[("after", &page.next), ("until", end)])?,
            None => return follow(&client, &client.url(&path), page.next, &mut printer),
        }
    }
}

/// Prints the records after `cursor` as they come, and reconnects whenever the event stream ends.
fn follow(client: &Client<'_>, url: &str, mut cursor: String, printer: &mut RecordPrinter) -> Result<(), Failure> {
    let mut warnings = RetryWarnings::default();
    for delay in RETRY_POLICY.build() {
        match check_status(client.agent.get(url).query("after", &cursor).header("Accept", "text/event-stream").call()) {
            Ok(response) => {
                warnings.reset();
                for ServerSentEvent { data, cursor: after } in remote::server_sent_events(response) {
                    cursor = after;
                    if let Some(json) = data
                        && !printer.print(&json)?
                    {
                        return Ok(());
                    }
                }
            }
            Err(error) if error.is_final() => return Err(client.failure(&error).incomplete_if(true)),
            Err(error) => warnings.warn(&error),
        }
        std::thread::sleep(delay);
    }
    Ok(())
}
