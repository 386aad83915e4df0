//! Sends the events of one stream in batches, and counts what becomes of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use backon::BlockingRetryable;
use surmise_api::wire::{PublishResponse, StatementDetail, StatementKind};
use surmise_engine::Catalog;
use surmise_event::Schema;

use super::Tally;
use super::files::InputItem;
use crate::client::Client;
use crate::failure::{Failure, print_stderr};
use crate::remote::{
    RETRY_POLICY, RequestResult, RetryWarnings, new_idempotency_key, parse_json, path_segment, post_events,
};
use crate::terminal::escape_controls;

const MAX_BAD_RECORDS_SHOWN: u64 = 20;
/// How long a batch is retried while its outcome is unknown. A node keeps its idempotency key for much longer.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);

/// The body of one request.
#[derive(Default)]
struct Batch {
    body: Vec<u8>,
    records: u64,
    /// The numbers of the lines that have a bad value, in ascending order. They have been reported already.
    partly_bad_lines: Vec<u64>,
}

pub(super) struct StreamPublisher {
    pub(super) name: String,
    pub(super) schema: Arc<Schema>,
    pub(super) is_looked_up: bool,
    url: String,
    batch: Batch,
    pub(super) tally: Tally,
}

impl StreamPublisher {
    /// Fetches the stream's definition from the node.
    pub(super) fn begin(client: &Client<'_>, name: &str) -> Result<Self, Failure> {
        let path = format!("/v1/statements/{}", path_segment(name));
        let detail: StatementDetail = client.get(&path, &[]).map_err(|error| client.failure(&error))?.body;
        if !detail.summary.kind.is(StatementKind::Stream) {
            let cause = anyhow!("`{}` is made by its statement, so it takes no events", escape_controls(name));
            return Err(Failure::Refused(cause));
        }
        let checked = Catalog::default().propose(&detail.text).ok();
        let schema = checked.and_then(|proposal| Some(proposal.outcomes.first()?.0.source()?.schema.clone()));
        let schema = schema.context("this release cannot read the stream's definition; use the node's");
        Ok(Self {
            name: name.to_owned(),
            schema: schema.map_err(Failure::Refused)?,
            is_looked_up: detail.is_looked_up,
            url: client.url(format_args!("/v1/streams/{}/events", path_segment(name))),
            batch: Batch::default(),
            tally: Tally::default(),
        })
    }

    /// Appends an event to the batch, or reports a warning or a bad record.
    pub(super) fn add(&mut self, item: InputItem) {
        match item {
            InputItem::Event(_, json) => {
                self.batch.body.extend(json.into_iter().chain([b'\n']));
                self.batch.records += 1;
            }
            InputItem::PartlyBad(time, json, cause) => {
                self.add(InputItem::Event(time, json));
                self.add(InputItem::BadRecord(cause));
                self.batch.partly_bad_lines.push(self.batch.records);
                self.tally.partly_bad += 1;
            }
            InputItem::Warning(text) => print_stderr(format_args!("warning: {}", escape_controls(&text))),
            InputItem::BadRecord(cause) => {
                self.tally.rejected += 1;
                if self.tally.rejected <= MAX_BAD_RECORDS_SHOWN {
                    print_stderr(escape_controls(&cause));
                }
            }
        }
    }

    pub(super) fn batch_bytes(&self) -> usize {
        self.batch.body.len()
    }

    /// Whether a node would refuse the batch if it had one more bad record.
    pub(super) fn has_most_bad_records(&self) -> bool {
        self.batch.partly_bad_lines.len() == surmise_node::MAX_BAD_RECORDS
    }

    /// Sends the batch, unless it is empty.
    pub(super) fn flush(&mut self, client: &Client<'_>) -> RequestResult<()> {
        let batch = std::mem::take(&mut self.batch);
        if batch.records == 0 {
            return Ok(());
        }
        match send_batch(client, &self.url, &batch.body) {
            Ok(response) => self.count_stored(&batch, &response),
            // The node stores a body whose records all have bad values, but answers that none was good.
            Err(error) if error.status == Some(400) && batch.partly_bad_lines.len() as u64 == batch.records => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Tells the node that the stream's history is complete. `flag` is the query parameter that says so.
    pub(super) fn complete(&self, flag: &str, client: &Client<'_>) -> RequestResult<()> {
        send_batch(client, &format!("{}?{flag}=true", self.url), b"").map(drop)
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
        self.tally.accepted += batch.records.saturating_sub(rejected);
        self.tally.rejected += rejected - partly_bad;
        self.tally.late += response.late;
        self.tally.ahead += response.ahead;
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
