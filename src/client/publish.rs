//! `surmise publish`. It reads files as `run` does, and sends their records in parts, so any size will do.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};

use anyhow::{Context, anyhow};
use serde::Deserialize;
use serde_json::json;
use surmise_engine::Catalog;
use surmise_event::{Schema, Timestamp};
use surmise_format::{Audit, DecodeError, Decoder, Records, Stamp, write_json_line};

use super::{Client, Options, parsed, print};
use crate::failure::{Failure, counted, tell};
use crate::remote::{Reply, escaped};
use crate::run::format_of;
use crate::terminal::harmless;

const BYTES_IN_A_PART: usize = 1 << 20;
const RECORDS_AHEAD: usize = 1_024;
const MOST_TOLD: u64 = 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    stream: String,
    /// JSON or CSV, as `run` reads it; - is standard input, whose records are sent as they come
    #[arg(default_value = "-")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    options: Options,
}

enum Item {
    /// A line of JSON.
    Event(Vec<u8>),
    Bad(String),
    Warning(String),
}

#[derive(Deserialize)]
struct Published {
    accepted: u64,
    rejected: u64,
    errors: Vec<Reply>,
}

#[derive(Default)]
struct Tally {
    accepted: u64,
    rejected: u64,
}

/// Returns once the file has ended, or nobody takes more.
fn read(path: &Path, schema: &Arc<Schema>, items: &SyncSender<Item>) -> io::Result<()> {
    let mut records = match path.to_str() {
        Some("-") => Records::open_live(io::stdin(), schema)?,
        _ => Records::open(File::open(path)?, format_of(path), schema)?,
    };
    let warn = |remarks: &[String]| {
        remarks.iter().for_each(|it| _ = items.send(Item::Warning(format!("{}: {it}", path.display()))))
    };
    warn(records.remarks());
    let (mut decoder, mut audit) = (Decoder::new(schema.clone()), Audit::new(schema.clone()));
    let (mut newest, mut behind) = (Timestamp::BEGINNING, 0_u64);
    while let Some((line, record)) = records.read()? {
        audit.see(&record);
        let mut json = Vec::new();
        let item = decoder.decode(&record, Stamp::NONE).map(|event| {
            (behind, newest) = (behind + u64::from(event.time() < newest), newest.max(event.time()));
            write_json_line(&record, schema, &mut json);
            Item::Event(json)
        });
        let bad = |error: DecodeError| Item::Bad(format!("{}:{line}: {error}", path.display()));
        if items.send(item.unwrap_or_else(bad)).is_err() {
            return Ok(());
        }
    }
    let disorder = format!(
        "{} after a later one; any that is behind by more than the stream's lateness is a dead letter",
        counted(behind, "event")
    );
    warn(&[audit.warnings(), Vec::from_iter((behind > 0).then_some(disorder))].concat());
    Ok(())
}

fn schema_of(client: &Client<'_>, stream: &str) -> Result<Arc<Schema>, Failure> {
    let detail =
        client.get(format_args!("/v1/statements/{}", escaped(stream)), &[]).map_err(|it| client.failure(&it))?;
    if detail["kind"] != "stream" {
        return Err(Failure::Refused(anyhow!(
            "`{}` is made by its statement, so it takes no events",
            harmless(stream)
        )));
    }
    let checked = Catalog::default().propose(detail["text"].as_str().unwrap_or_default()).ok();
    let schema = checked.and_then(|proposal| Some(proposal.outcomes.first()?.0.definition.schema().clone()));
    schema.ok_or_else(|| Failure::Refused(anyhow!("this release cannot read the stream's definition; use the node's")))
}

pub(super) fn publish(Arguments { stream, files, options }: &Arguments) -> Result<(), Failure> {
    for path in files.iter().filter(|path| path.to_str() != Some("-")) {
        path.metadata().with_context(|| format!("cannot read {}", path.display())).map_err(Failure::Refused)?;
    }
    let client = Client::new(options);
    let (schema, files, (sender, items)) =
        (schema_of(&client, stream)?, files.clone(), mpsc::sync_channel(RECORDS_AHEAD));
    let is_live = files.iter().any(|path| path.to_str() == Some("-"));
    let reader = std::thread::spawn(move || {
        files.iter().try_for_each(|path| read(path, &schema, &sender).with_context(|| path.display().to_string()))
    });
    let (url, mut tally) = (client.url(format_args!("/v1/streams/{}/events", escaped(stream))), Tally::default());
    while let Ok(first) = items.recv() {
        // Live input waits for no full part.
        let mut at_hand = [first]
            .into_iter()
            .chain(std::iter::from_fn(|| if is_live { items.try_recv().ok() } else { items.recv().ok() }));
        let mut part = Vec::new();
        while part.len() < BYTES_IN_A_PART
            && let Some(item) = at_hand.next()
        {
            tally.take(item, &mut part);
        }
        if !part.is_empty() {
            let answer = client.send(|agent| agent.post(&url).content_type("application/x-ndjson").send(&part));
            let Published { accepted, rejected, errors } =
                answer.and_then(|text| parsed(&text)).map_err(|it| tally.stopped(&client, &it))?;
            errors.iter().for_each(|error| tell(harmless(&error.cause)));
            (tally.accepted, tally.rejected) = (tally.accepted + accepted, tally.rejected + rejected);
        }
    }
    let Tally { accepted, rejected } = tally;
    match options.json {
        true => print(json!({"accepted": accepted, "rejected": rejected}))?,
        false => print(format_args!("published {} to {}", counted(accepted, "event"), harmless(stream)))?,
    }
    let outcome = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    outcome.map_err(|error| Failure::Refused(error).after_some(accepted > 0))?;
    if rejected == 0 {
        Ok(())
    } else {
        Err(Failure::Incomplete(anyhow!("skipped {}", counted(rejected, "bad record"))))
    }
}

impl Tally {
    fn take(&mut self, item: Item, part: &mut Vec<u8>) {
        match item {
            Item::Event(json) => part.extend(json.into_iter().chain([b'\n'])),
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
}
