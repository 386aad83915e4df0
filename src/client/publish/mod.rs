//! `surmise publish`: sends files of events to a stream.
//!
//! One thread reads and checks the records, and the main thread sends them in batches, so a file may have any size.

mod files;

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Context, anyhow};
use backon::BlockingRetryable;
use serde_json::json;
use surmise_api::wire::{PublishResponse, StatementDetail, StatementKind};
use surmise_engine::{Catalog, PartitionTime, PartitionWatermark, Timeliness};
use surmise_event::{Duration, Timestamp};
use surmise_lang::plan::Source;

use super::output::print;
use super::{Client, ClientOptions};
use crate::failure::{Failure, count_noun, print_stderr};
use crate::remote::{
    RETRY_POLICY, RequestError, RequestResult, RetryWarnings, new_idempotency_key, parse_json, path_segment,
    post_events,
};
use crate::run::is_standard_input;
use crate::terminal::escape_controls;
use files::InputItem;

const BATCH_BYTES: usize = 1 << 20;
const READ_AHEAD_RECORDS: usize = 1_024;
const MAX_BAD_RECORDS_SHOWN: u64 = 20;
/// How long a batch is retried while its outcome is unknown. A node keeps its idempotency key for much longer.
const RETRY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct PublishArguments {
    stream: String,
    /// JSON or CSV, as `run` reads it; - is standard input, whose records are sent as they come
    #[arg(default_value = "-")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    options: ClientOptions,
}

/// The body of one request.
#[derive(Default)]
struct Batch {
    body: Vec<u8>,
    records: u64,
    /// The numbers of the lines that have a bad value, in ascending order. They have been reported already.
    partly_bad_lines: Vec<u64>,
}

/// Counts what has become of the records so far.
struct PublishProgress {
    /// The stream's schema and settings.
    source: Source,
    /// The node judges lateness only after it has responded, so the client tracks a watermark too. This watermark is
    /// never ahead of the node's.
    time: PartitionTime,
    accepted: u64,
    rejected: u64,
    /// How many of the rejected records were sent all the same.
    partly_bad: u64,
    late: u64,
}

impl PublishProgress {
    /// Fetches the stream's definition and watermark from the node.
    fn begin(client: &Client<'_>, stream: &str) -> Result<Self, Failure> {
        let path = format!("/v1/statements/{}", path_segment(stream));
        let detail: StatementDetail = client.get(&path, &[]).map_err(|error| client.failure(&error))?.body;
        if !detail.summary.kind.is(StatementKind::Stream) {
            return Err(Failure::Refused(anyhow!(
                "`{}` is made by its statement, so it takes no events",
                escape_controls(stream)
            )));
        }
        let checked = Catalog::default().propose(&detail.text).ok();
        let source = checked.and_then(|proposal| proposal.outcomes.first()?.0.source().cloned());
        let source = source
            .context("this release cannot read the stream's definition; use the node's")
            .map_err(Failure::Refused)?;
        let watermark = detail.time_mark.as_deref().and_then(Timestamp::parse).unwrap_or(Timestamp::BEGINNING);
        Ok(Self {
            source,
            time: PartitionTime::new(PartitionWatermark { watermark, ..PartitionWatermark::NONE }),
            accepted: 0,
            rejected: 0,
            partly_bad: 0,
            late: 0,
        })
    }

    /// Appends an event to `batch`, or reports a warning or a bad record.
    fn add(&mut self, item: InputItem, batch: &mut Batch) {
        match item {
            InputItem::Event(time, json) => {
                let timeliness = self.time.observe(time, surmise_node::now(), self.source.lateness, Duration::MAX);
                self.late += u64::from(self.source.schema.time.is_some() && matches!(timeliness, Timeliness::Late(_)));
                batch.body.extend(json.into_iter().chain([b'\n']));
                batch.records += 1;
            }
            InputItem::PartlyBad(time, json, cause) => {
                self.add(InputItem::Event(time, json), batch);
                self.add(InputItem::BadRecord(cause), batch);
                batch.partly_bad_lines.push(batch.records);
                self.partly_bad += 1;
            }
            InputItem::Warning(text) => print_stderr(format_args!("warning: {}", escape_controls(&text))),
            InputItem::BadRecord(cause) => {
                self.rejected += 1;
                if self.rejected <= MAX_BAD_RECORDS_SHOWN {
                    print_stderr(escape_controls(&cause));
                }
            }
        }
    }

    /// Counts the records of a batch that has been stored, and reports those that only the node found bad.
    fn count_stored(&mut self, batch: &Batch, response: &PublishResponse) {
        let is_reported = |line: u64| batch.partly_bad_lines.binary_search(&line).is_ok();
        for problem in
            response.errors.iter().filter(|problem| !problem.line.is_some_and(|line| is_reported(line.into())))
        {
            print_stderr(escape_controls(&problem.cause));
        }
        let partly_bad = batch.partly_bad_lines.len() as u64;
        let rejected = partly_bad.max(response.rejected as u64);
        self.accepted += batch.records.saturating_sub(rejected);
        self.rejected += rejected - partly_bad;
    }

    /// The command's failure after a batch has failed. It first says how many events were published.
    fn failure(&self, client: &Client<'_>, error: &RequestError) -> Failure {
        if self.accepted > 0 || error.status.is_none() {
            let doubt = if error.is_final() { "" } else { "; those of the last request may have been, too" };
            print_stderr(format_args!("note: the first {} were published{doubt}", count_noun(self.accepted, "event")));
        }
        client.failure(error).incomplete_if(self.accepted > 0)
    }

    /// Fails if any record was bad or late.
    fn outcome(&self) -> Result<(), Failure> {
        let skipped = self.rejected - self.partly_bad;
        let bad = (skipped > 0).then(|| format!("skipped {}", count_noun(skipped, "bad record")));
        let partly_bad = (self.partly_bad > 0).then(|| {
            format!(
                "stored {} with bad values, which only the statements that read none of those values see",
                count_noun(self.partly_bad, "record")
            )
        });
        let late = (self.late > 0).then(|| {
            format!(
                "{} came after the stream's time had passed, and only plain filters see those",
                count_noun(self.late, "event")
            )
        });
        let problems = Vec::from_iter(bad.into_iter().chain(partly_bad).chain(late));
        if problems.is_empty() { Ok(()) } else { Err(Failure::Incomplete(anyhow!(problems.join("; ")))) }
    }
}

/// Publishes a batch. Every attempt has the same idempotency key, so the batch is stored once however many arrive.
fn send_batch(client: &Client<'_>, url: &str, batch: &[u8]) -> RequestResult<PublishResponse> {
    let key = new_idempotency_key();
    let mut first_failure = None;
    let mut warnings = RetryWarnings::default();
    let attempt = || client.send(|agent| post_events(agent, url, &key, batch));
    let response = attempt
        .retry(RETRY_POLICY)
        .when(|error| {
            // `Client::send` has already retried an overload for as long as it should.
            let is_retryable = !error.is_final() && !error.is_overload();
            is_retryable && first_failure.get_or_insert_with(Instant::now).elapsed() <= RETRY_TIMEOUT
        })
        .notify(|error, _| warnings.warn(error))
        .call()?;
    parse_json(&response)
}

pub(super) fn publish(PublishArguments { stream, files, options }: &PublishArguments) -> Result<(), Failure> {
    for path in files.iter().filter(|path| !is_standard_input(path)) {
        path.metadata().with_context(|| format!("cannot read {}", path.display())).map_err(Failure::Refused)?;
    }
    let client = Client::new(options);
    let mut progress = PublishProgress::begin(&client, stream)?;
    let (sender, items) = mpsc::sync_channel(READ_AHEAD_RECORDS);
    let schema = progress.source.schema.clone();
    let paths = files.clone();
    let is_live = files.iter().any(|path| files::is_live(path));
    let reader = std::thread::spawn(move || files::read(&paths, &schema, &mut |item| sender.send(item).is_ok()));
    let url = client.url(format_args!("/v1/streams/{}/events", path_segment(stream)));
    while let Ok(first) = items.recv() {
        // Live input is sent as it comes, without waiting for a full batch.
        let more = std::iter::from_fn(|| if is_live { items.try_recv().ok() } else { items.recv().ok() });
        let mut available = [first].into_iter().chain(more);
        let mut batch = Batch::default();
        while batch.body.len() < BATCH_BYTES
            && batch.partly_bad_lines.len() < surmise_node::MAX_BAD_RECORDS
            && let Some(item) = available.next()
        {
            progress.add(item, &mut batch);
        }
        if batch.records > 0 {
            match send_batch(&client, &url, &batch.body) {
                Ok(response) => progress.count_stored(&batch, &response),
                // The node stores a body whose records all have bad values, but answers that none was good.
                Err(error) if error.status == Some(400) && batch.partly_bad_lines.len() as u64 == batch.records => {}
                Err(error) => return Err(progress.failure(&client, &error)),
            }
        }
    }
    let read_result = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    if options.json {
        print(json!({"accepted": progress.accepted, "rejected": progress.rejected, "late": progress.late}))?;
    } else {
        print(format_args!("published {} to {}", count_noun(progress.accepted, "event"), escape_controls(stream)))?;
    }
    read_result.map_err(|error| Failure::Refused(error).incomplete_if(progress.accepted > 0))?;
    progress.outcome()
}
