//! Collects a cell's output until its next commit: rows for their topics, dead letters, and frames for other cells. A
//! row that cannot be written becomes a dead letter, so that no statement can stop the cell.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Forward, Row, Statement, Watermarks};
use surmise_event::{Order, StreamId, Timestamp, Version};
use surmise_log::{Batch, Operation, Refusal, Topic, Transaction};

use crate::context::Context;
use crate::dead_letter::{DeadLetter, DeadLetterReason, DeadLetters, RecordOrigin};
use crate::frame::{Frame, FrameWriter};
use crate::io::{Io, Now};
use crate::payloads::{outgoing_batch, row_appends};
use crate::report::CellTotals;

/// A topic that has refused rows is not tried again for this long, since each try costs the whole transaction.
const REFUSAL_TTL: Duration = Duration::from_secs(30);
/// A transaction takes no further slice once it has this many bytes.
const MAX_TRANSACTION_BYTES: usize = 16 << 20;

/// The rows of one definition of a statement.
struct StatementRows {
    statement: Arc<Statement>,
    json: Batch,
    /// Set if the statement sends its rows as CloudEvents.
    cloud_events: Option<Batch>,
}

/// One cell's output. The matcher adds to it, calls `send_frames`, and then commits what `take_transaction` returns.
pub(super) struct OutputWriter {
    context: Context,
    task_slot: u32,
    /// For each statement, the rows of each of its definitions.
    rows: BTreeMap<StreamId, Vec<StatementRows>>,
    row_bytes: usize,
    pub(super) dead_letters: DeadLetters,
    /// The statements that have been deleted.
    pub(super) dropped: Vec<StreamId>,
    frames: FrameWriter,
    /// The latest watermarks to relay, for each depth. They follow all the rows in `frames`.
    relays: Vec<Watermarks>,
    pub(super) totals: CellTotals,
    /// The latest refusal of each `INTO TOPIC` topic, with its time.
    refusals: BTreeMap<Arc<str>, (Instant, Refusal)>,
}

fn row_dead_letter<'a>(
    stream: Option<&'a Statement>,
    reason: DeadLetterReason,
    cause: &'a str,
    record: &'a [u8],
    received: Timestamp,
) -> DeadLetter<'a> {
    DeadLetter { stream, reason, cause, received, origin: RecordOrigin::Statement, record }
}

impl OutputWriter {
    pub(super) fn new(context: &Context, task_slot: u32) -> Self {
        Self {
            context: context.clone(),
            task_slot,
            rows: BTreeMap::new(),
            row_bytes: 0,
            dead_letters: DeadLetters::new(&context.log),
            dropped: Vec::new(),
            frames: FrameWriter::new(context),
            relays: Vec::new(),
            totals: CellTotals::default(),
            refusals: BTreeMap::new(),
        }
    }

    pub(super) fn add_rows(&mut self, rows: &[Row]) {
        self.totals.rows += rows.len() as u64;
        for rows in rows.chunk_by(|a, b| Arc::ptr_eq(&a.statement, &b.statement)) {
            let statement = &rows[0].statement;
            let all = self.rows.entry(statement.id).or_default();
            let index = all.iter().position(|it| Arc::ptr_eq(&it.statement, statement)).unwrap_or_else(|| {
                let cloud_events = statement.sends_cloud_events().then(|| outgoing_batch(statement));
                all.push(StatementRows { statement: statement.clone(), json: Batch::default(), cloud_events });
                all.len() - 1
            });
            let StatementRows { json, cloud_events, .. } = &mut all[index];
            let bytes_before = json.byte_len();
            for row in rows {
                json.push_with(|out| row.write_json(out));
                if let Some(cloud_events) = cloud_events {
                    cloud_events.push_with(|out| row.write_cloud_event(out));
                }
                if let Some(status) = row.tick_status() {
                    *self.totals.ticks.entry(status.into()).or_default() += 1;
                }
            }
            self.row_bytes += json.byte_len() - bytes_before;
        }
    }

    /// Adds what the record at `offset` has for other cells, under this catalog version.
    pub(super) fn add_forwards(&mut self, forwards: &mut Vec<Forward>, offset: u64, version: Version, now: Now) {
        if forwards.is_empty() {
            return;
        }
        let mut too_large = Vec::new();
        let cell = self.task_slot;
        // The catch-up that the unsealed rows are for, if they are not for the shared engines.
        let mut open = None;
        let mut switch_to = |next, frames: &mut FrameWriter| match std::mem::replace(&mut open, next) {
            previous if previous == next => {}
            Some(None) => frames.seal_events(&Frame::Derived { cell, offset, version }),
            Some(Some(catch_up)) => frames.seal_events(&Frame::PrivateDerived { catch_up, cell, offset, version }),
            None => {}
        };
        for forward in forwards.drain(..) {
            let (catch_up, shard, row) = match forward {
                Forward::Event(shard, row) => (None, shard, row),
                Forward::PrivateEvent(catch_up, shard, row) => (Some(catch_up), shard, row),
                Forward::Watermarks(watermarks) => {
                    watermarks.merge_into(&mut self.relays);
                    continue;
                }
                Forward::PrivateWatermarks(catch_up, watermarks) => {
                    switch_to(None, &mut self.frames);
                    self.frames.broadcast(&Frame::PrivateRelay { catch_up, version, watermarks });
                    continue;
                }
            };
            switch_to(Some(catch_up), &mut self.frames);
            if !self.frames.add_row(shard, &row) {
                too_large.push(*row.order());
            }
        }
        switch_to(None, &mut self.frames);
        too_large.dedup();
        for Order { stream, time, .. } in too_large {
            let statement = self.context.node.statement(stream);
            let cause = format!("its row of {time} is too large to be passed to the statements that read it");
            let reason = DeadLetterReason::TooLarge;
            self.dead_letters.push(row_dead_letter(statement.as_deref(), reason, &cause, &[], now.wall));
        }
    }

    /// Whether the output must be committed before more is added.
    pub(super) fn is_full(&self) -> bool {
        self.totals.rows >= self.context.settings.batching.commit_rows
            || self.row_bytes + self.dead_letters.byte_len() + self.frames.byte_len() >= MAX_TRANSACTION_BYTES
    }

    /// Whether `take_transaction` would return no operation.
    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.dead_letters.is_empty() && self.dropped.is_empty()
    }

    /// Appends the frames for other cells. They need not wait for a commit, since a replay would make the same.
    pub(super) fn send_frames(&mut self, version: Version, io: &mut Io) {
        for watermarks in self.relays.drain(..) {
            self.frames.broadcast(&Frame::Relay { version, watermarks });
        }
        io.append(self.frames.take());
    }

    /// Returns the operations that store the output, and its totals.
    pub(super) fn take_transaction(&mut self, now: Now) -> (Transaction, CellTotals) {
        let Context { log, node, .. } = &self.context;
        let mut totals = std::mem::take(&mut self.totals);
        let mut dead_letters = std::mem::replace(&mut self.dead_letters, DeadLetters::new(log));
        let mut transaction = Transaction::new();
        self.row_bytes = 0;
        totals.rows = 0;
        for StatementRows { statement, mut json, mut cloud_events } in
            std::mem::take(&mut self.rows).into_values().flatten()
        {
            json.key = Some(statement.name().into());
            let max_bytes = log.max_record_bytes;
            let cause = "the row is too large for the matches topic";
            for batch in cloud_events.iter_mut().chain([&mut json]).filter(|batch| batch.byte_len() > max_bytes) {
                let reject = |row: &[u8]| {
                    dead_letters.push(row_dead_letter(
                        Some(&statement),
                        DeadLetterReason::TooLarge,
                        cause,
                        row,
                        now.wall,
                    ));
                };
                remove_rows(batch, |row| row.len() > max_bytes, reject);
            }
            totals.rows += json.len();
            let exports = log.has_user_topics && statement.output_topic().is_some() && !node.is_revoked(&statement);
            transaction.extend(row_appends(&statement, json, cloud_events.as_ref(), exports));
        }
        // Every cell deletes a dropped statement's rows, so the slowest leaves none behind.
        transaction.extend(self.dropped.drain(..).map(|id| Operation::Delete(Topic::Output(id.0))));
        transaction.extend(dead_letters.finish(&mut totals.dead_letters));
        self.refusals.retain(|_, (since, _)| now.since(*since) < REFUSAL_TTL);
        self.divert_refused_rows(&mut transaction, &mut totals, now);
        (transaction, totals)
    }

    /// Remembers a topic's refusal, and turns the rows that it covers into dead letters. Returns whether the
    /// transaction had such rows.
    pub(super) fn handle_refusal(
        &mut self,
        transaction: &mut Transaction,
        totals: &mut CellTotals,
        refusal: &Refusal,
        now: Now,
    ) -> bool {
        self.refusals.insert(refusal.topic.clone(), (now.steady, refusal.clone()));
        let has_diverted = self.divert_refused_rows(transaction, totals, now);
        if has_diverted {
            tracing::warn!("{refusal}, so rows become dead letters");
        }
        has_diverted
    }

    /// Turns the rows that a remembered refusal covers into dead letters. Returns whether there were any.
    fn divert_refused_rows(&self, transaction: &mut Transaction, totals: &mut CellTotals, now: Now) -> bool {
        let mut dead_letters = DeadLetters::new(&self.context.log);
        transaction.retain_mut(|operation| {
            let Operation::Export(topic, batch) = operation else { return true };
            if let Some((_, refusal)) = self.refusals.get(topic) {
                let statement = batch.key.as_deref().and_then(|name| self.context.node.statement_named(name));
                let cause = refusal.to_string();
                let reason = DeadLetterReason::Undeliverable;
                let reject = |row: &[u8]| {
                    dead_letters.push(row_dead_letter(statement.as_deref(), reason, &cause, row, now.wall))
                };
                remove_rows(batch, |row| refusal.refuses_record(row), reject);
            }
            !batch.is_empty()
        });
        let has_diverted = !dead_letters.is_empty();
        transaction.extend(dead_letters.finish(&mut totals.dead_letters));
        has_diverted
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
