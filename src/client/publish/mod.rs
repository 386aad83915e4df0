//! `surmise publish`. It sends records in parts, so a file of any size will do.

mod files;

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Context, anyhow};
use serde::Deserialize;
use serde_json::json;
use surmise_engine::{Catalog, PartitionTime, Promise, Timeliness};
use surmise_event::{Duration, Timestamp};
use surmise_lang::plan::Source;

use super::{Client, Options, parsed, print};
use crate::failure::{Failure, counted, tell};
use crate::remote::{Answer, Reply, escaped, new_idempotency_key, post_events};
use crate::run::is_standard_input;
use crate::terminal::harmless;
use files::Item;

const BYTES_IN_A_PART: usize = 1 << 20;
const RECORDS_AHEAD: usize = 1_024;
const MOST_TOLD: u64 = 20;
/// How long a part is sent again while its fate is unknown. A node keeps its key for much longer.
const RETRY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);
const RETRY_INTERVAL: std::time::Duration = std::time::Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    stream: String,
    /// JSON or CSV, as `run` reads it; - is standard input, whose records are sent as they come
    #[arg(default_value = "-")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct Published {
    accepted: u64,
    rejected: u64,
    errors: Vec<Reply>,
}

struct Tally {
    source: Source,
    /// The node judges lateness only after it has answered. This has come at most as far as the node's.
    time: PartitionTime,
    accepted: u64,
    rejected: u64,
    late: u64,
}

impl Tally {
    fn begin(client: &Client<'_>, stream: &str) -> Result<Self, Failure> {
        let detail =
            client.get(format_args!("/v1/statements/{}", escaped(stream)), &[]).map_err(|it| client.failure(&it))?;
        if detail["kind"] != "stream" {
            return Err(Failure::Refused(anyhow!(
                "`{}` is made by its statement, so it takes no events",
                harmless(stream)
            )));
        }
        let checked = Catalog::default().propose(detail["text"].as_str().unwrap_or_default()).ok();
        let source = checked.and_then(|proposal| proposal.outcomes.first()?.0.source().cloned());
        let source = source
            .context("this release cannot read the stream's definition; use the node's")
            .map_err(Failure::Refused)?;
        let mark = detail["time_mark"].as_str().and_then(Timestamp::parse).unwrap_or(Timestamp::BEGINNING);
        Ok(Self {
            source,
            time: PartitionTime::new(Promise { mark, ..Promise::NONE }),
            accepted: 0,
            rejected: 0,
            late: 0,
        })
    }

    fn take(&mut self, item: Item, part: &mut Vec<u8>) {
        match item {
            Item::Event(time, json) => {
                let timeliness = self.time.observe(time, surmise_node::now(), self.source.lateness, Duration::LONGEST);
                self.late += u64::from(self.source.schema.time.is_some() && matches!(timeliness, Timeliness::Late(_)));
                part.extend(json.into_iter().chain([b'\n']));
            }
            Item::Warning(text) => tell(format_args!("warning: {}", harmless(&text))),
            Item::Bad(cause) => {
                self.rejected += 1;
                if self.rejected <= MOST_TOLD {
                    tell(harmless(&cause));
                }
            }
        }
    }

    fn stopped(&self, client: &Client<'_>, reply: &Reply) -> Failure {
        if self.accepted > 0 || reply.status == 0 {
            let doubt = if reply.is_final() { "" } else { "; those of the last request may have been, too" };
            tell(format_args!("note: the first {} were published{doubt}", counted(self.accepted, "event")));
        }
        client.failure(reply).after_some(self.accepted > 0)
    }

    fn verdict(&self) -> Result<(), Failure> {
        let bad = (self.rejected > 0).then(|| format!("skipped {}", counted(self.rejected, "bad record")));
        let late = (self.late > 0).then(|| {
            format!(
                "{} came after the stream's time had passed, and only plain filters see those",
                counted(self.late, "event")
            )
        });
        let troubles = Vec::from_iter(bad.into_iter().chain(late));
        if troubles.is_empty() { Ok(()) } else { Err(Failure::Incomplete(anyhow!(troubles.join("; ")))) }
    }
}

/// Every try has the same key, so the part is stored once however many of them arrive.
fn send_part(client: &Client<'_>, url: &str, part: &[u8]) -> Answer<String> {
    let key = new_idempotency_key();
    let mut first_failure = None;
    loop {
        let reply = match client.send(|agent| post_events(agent, url, &key, part)) {
            // The client has already repeated a request that got 429.
            Err(reply) if !reply.is_final() && reply.status != 429 => reply,
            answer => return answer,
        };
        if first_failure.is_none() {
            tell(format_args!("warning: {}; trying again", harmless(&reply.cause)));
        }
        if first_failure.get_or_insert_with(Instant::now).elapsed() > RETRY_TIMEOUT {
            return Err(reply);
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}

pub(super) fn publish(Arguments { stream, files, options }: &Arguments) -> Result<(), Failure> {
    for path in files.iter().filter(|path| !is_standard_input(path)) {
        path.metadata().with_context(|| format!("cannot read {}", path.display())).map_err(Failure::Refused)?;
    }
    let client = Client::new(options);
    let (mut tally, (sender, items)) = (Tally::begin(&client, stream)?, mpsc::sync_channel(RECORDS_AHEAD));
    let (schema, paths, is_live) =
        (tally.source.schema.clone(), files.clone(), files.iter().any(|path| files::is_live(path)));
    let reader = std::thread::spawn(move || files::read(&paths, &schema, &mut |item| sender.send(item).is_ok()));
    let url = client.url(format_args!("/v1/streams/{}/events", escaped(stream)));
    while let Ok(first) = items.recv() {
        // Live input waits for no full part.
        let more = std::iter::from_fn(|| if is_live { items.try_recv().ok() } else { items.recv().ok() });
        let (mut at_hand, mut part) = ([first].into_iter().chain(more), Vec::new());
        while part.len() < BYTES_IN_A_PART
            && let Some(item) = at_hand.next()
        {
            tally.take(item, &mut part);
        }
        if !part.is_empty() {
            let answer = send_part(&client, &url, &part);
            let Published { accepted, rejected, errors } =
                answer.and_then(|text| parsed(&text)).map_err(|it| tally.stopped(&client, &it))?;
            errors.iter().for_each(|error| tell(harmless(&error.cause)));
            (tally.accepted, tally.rejected) = (tally.accepted + accepted, tally.rejected + rejected);
        }
    }
    let outcome = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    match options.json {
        true => print(json!({"accepted": tally.accepted, "rejected": tally.rejected, "late": tally.late}))?,
        false => print(format_args!("published {} to {}", counted(tally.accepted, "event"), harmless(stream)))?,
    }
    outcome.map_err(|error| Failure::Refused(error).after_some(tally.accepted > 0))?;
    tally.verdict()
}
