//! Turns a cell's output into log operations: rows for their topics, and frames for other cells. A row that cannot be
//! written becomes a dead letter, so that no statement can stop the cell.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Forward, Output, Statement};
use surmise_event::{Order, StreamId, Text};
use surmise_log::{Batch, Operation, Refusal, Topic, Transaction};

use crate::dead_letter::{DeadLetter, DeadLetterReason, DeadLetters, RecordOrigin};
use crate::frame::{Frame, FrameWriter};
use crate::payloads::outgoing_batch;
use crate::shared::{Shared, now};

/// A topic that has refused rows is not tried again for this long, since each try costs the whole transaction.
const REFUSAL_TTL: Duration = Duration::from_secs(30);

/// Writes one cell's output. For each step the matcher calls `write`, then `handle_refusal` if the log refuses the
/// transaction, and then `committed`.
pub(super) struct OutputWriter {
    shared: Arc<Shared>,
    /// The latest refusal of each `INTO TOPIC` topic, with its time.
    refusals: BTreeMap<Arc<str>, (Instant, Refusal)>,
    /// How many rows the current transaction has, for the metrics.
    rows: u64,
    /// How many of those rows are ticks of recoveries, by status.
    ticks: BTreeMap<Text, u64>,
    /// The reasons of the current transaction's dead letters.
    reasons: Vec<DeadLetterReason>,
}

fn row_dead_letter<'a>(
    stream: Option<&'a Statement>,
    reason: DeadLetterReason,
    cause: &'a str,
    record: &'a [u8],
) -> DeadLetter<'a> {
    DeadLetter { stream, reason, cause, received: now(), origin: RecordOrigin::Statement, record }
}

impl OutputWriter {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, refusals: BTreeMap::new(), rows: 0, ticks: BTreeMap::new(), reasons: Vec::new() }
    }

    /// Takes the rows and forwarded events out of `output`, and returns the operations that store them.
    pub(super) fn write(&mut self, output: &mut Output) -> Transaction {
        let log = self.shared.log.clone();
        let mut transaction = Transaction::new();
        // For each statement, its rows as JSON, and also as CloudEvents if it sends those.
        let mut by_statement = BTreeMap::<StreamId, (Arc<Statement>, Batch, Option<Batch>)>::new();
        for row in std::mem::take(&mut output.rows) {
            let (_, batch, cloud_events) = by_statement.entry(row.statement.id).or_insert_with(|| {
                let cloud_events = row.statement.sends_cloud_events().then(|| outgoing_batch(&row.statement));
                (row.statement.clone(), Batch::default(), cloud_events)
            });
            batch.push_with(|out| row.write_json(out));
            if let Some(cloud_events) = cloud_events {
                cloud_events.push_with(|out| row.write_cloud_event(out));
            }
            if let Some(status) = row.tick_status() {
                *self.ticks.entry(status.into()).or_default() += 1;
            }
        }
        let mut dead_letters = DeadLetters::new(&*log);
        for (id, (statement, mut batch, mut cloud_events)) in by_statement {
            batch.key = Some(statement.name().into());

            let max_bytes = log.max_record_bytes();
            let cause = "the row is too large for the matches topic";
            for batch in cloud_events.iter_mut().chain([&mut batch]).filter(|batch| batch.byte_len() > max_bytes) {
                remove_rows(
                    batch,
                    |row| row.len() > max_bytes,
                    |row| dead_letters.push(row_dead_letter(Some(&statement), DeadLetterReason::TooLarge, cause, row)),
                );
            }
            let topic =
                statement.output_topic().filter(|_| log.cluster().is_some() && !self.shared.is_revoked(&statement));
            let sent = cloud_events.as_ref().unwrap_or(&batch);
            if let Some(topic) = topic {
                transaction.push(Operation::Export(topic.as_str().into(), sent.clone()));
            }
            if statement.webhook().is_some() {
                transaction.push(Operation::Append(Topic::Outbox(id.0), sent.clone()));
            }
            self.rows += batch.len();
            transaction.push(Operation::Append(Topic::Output(id.0), batch));
        }
        let mut frames = FrameWriter::new(&*log);
        for forward in std::mem::take(&mut output.forwards) {
            match forward {
                Forward::Event(shard, event) => frames.send(&[shard], event.header(), event.values()),
                Forward::Watermarks(watermarks) => frames.send_to_all(&Frame::Watermarks(watermarks)),
            }
        }
        let (frames, too_large) = frames.finish();
        for Order { stream, time, .. } in too_large {
            let statement = self.shared.view.catalog.read().get(stream).cloned();
            let cause = format!("its row of {time} is too large to be passed to the statements that read it");
            dead_letters.push(row_dead_letter(statement.as_deref(), DeadLetterReason::TooLarge, &cause, &[]));
        }
        transaction.extend(frames.chain(dead_letters.finish(&mut self.reasons)));
        self.refusals.retain(|_, (since, _)| since.elapsed() < REFUSAL_TTL);
        self.divert_refused_rows(&mut transaction);
        transaction
    }

    /// Remembers a topic's refusal, and turns the rows that it covers into dead letters. Returns whether the
    /// transaction had such rows.
    pub(super) fn handle_refusal(&mut self, transaction: &mut Transaction, refusal: &Refusal) -> bool {
        self.refusals.insert(refusal.topic.clone(), (Instant::now(), refusal.clone()));
        let has_diverted = self.divert_refused_rows(transaction);
        if has_diverted {
            tracing::warn!("{refusal}, so rows become dead letters");
        }
        has_diverted
    }

    /// Turns the rows that a remembered refusal covers into dead letters. Returns whether there were any.
    fn divert_refused_rows(&mut self, transaction: &mut Transaction) -> bool {
        let mut dead_letters = DeadLetters::new(&*self.shared.log);
        transaction.retain_mut(|operation| {
            let Operation::Export(topic, batch) = operation else { return true };
            if let Some((_, refusal)) = self.refusals.get(topic) {
                let statement =
                    batch.key.as_deref().and_then(|name| self.shared.view.catalog.read().find(name).cloned());
                let stream = statement.as_deref();
                let cause = refusal.to_string();
                remove_rows(
                    batch,
                    |row| refusal.refuses_record(row),
                    |row| dead_letters.push(row_dead_letter(stream, DeadLetterReason::Undeliverable, &cause, row)),
                );
            }
            !batch.is_empty()
        });
        let has_diverted = dead_letters.len() > 0;
        if let Some(append) = dead_letters.finish(&mut self.reasons) {
            transaction.push(append);
        }
        has_diverted
    }

    /// Adds the committed transaction's counts to the metrics.
    pub(super) fn committed(&mut self) {
        self.shared.metrics.rows.inc_by(std::mem::take(&mut self.rows));
        for (status, count) in std::mem::take(&mut self.ticks) {
            self.shared.metrics.ticks.with_label_values(&[status]).inc_by(count);
        }
        self.shared.count_dead_letters(&std::mem::take(&mut self.reasons));
    }
}

/// Removes the rows that pass `is_bad` from a batch, and gives each to `reject`.
fn remove_rows(batch: &mut Batch, is_bad: impl Fn(&[u8]) -> bool, mut reject: impl FnMut(&[u8])) {
    if batch.iter().any(&is_bad) {
        let all = std::mem::replace(batch, batch.empty_like());
        for row in all.iter() {
            if is_bad(row) {
                reject(row);
            } else {
                batch.push(row);
            }
        }
    }
}
