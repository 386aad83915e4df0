//! Turns a cell's output into what is written: rows for their topics, and frames for other cells.
//! A row that cannot go where it should becomes a dead letter, so that no statement can stop the cell.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Forward, Output, Statement};
use surmise_event::{Order, StreamId, Text};
use surmise_log::{Batch, Operation, Refusal, Topic, Transaction};

use crate::dead_letter::{DeadLetter, DeadLetters, Reason, Whence};
use crate::frame::{Frame, FrameWriter};
use crate::payloads::outgoing;
use crate::shared::{Shared, now};

/// A topic that has refused rows is not tried again for this long, since each try costs the whole transaction.
const REFUSAL_LASTS: Duration = Duration::from_secs(30);

pub(super) struct Delivery {
    shared: Arc<Shared>,
    refusals: BTreeMap<Arc<str>, (Instant, Refusal)>,
    /// These three are of the transaction that is under way.
    rows: u64,
    ticks: BTreeMap<Text, u64>,
    reasons: Vec<Reason>,
}

fn letter<'a>(stream: Option<&'a Statement>, reason: Reason, cause: &'a str, record: &'a [u8]) -> DeadLetter<'a> {
    DeadLetter { stream, reason, cause, received: now(), origin: Whence::Statement, record }
}

impl Delivery {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, refusals: BTreeMap::new(), rows: 0, ticks: BTreeMap::new(), reasons: Vec::new() }
    }

    pub(super) fn write(&mut self, output: &mut Output) -> Transaction {
        let (log, mut transaction) = (self.shared.log.clone(), Transaction::new());
        // Each statement's rows, and the same as CloudEvents if it sends those.
        let mut by_statement = BTreeMap::<StreamId, (Arc<Statement>, Batch, Option<Batch>)>::new();
        for row in std::mem::take(&mut output.rows) {
            let (_, batch, events) = by_statement.entry(row.statement.id).or_insert_with(|| {
                let events = row.statement.sends_cloud_events().then(|| outgoing(&row.statement));
                (row.statement.clone(), Batch::default(), events)
            });
            batch.push_with(|out| row.write_json(out));
            events.iter_mut().for_each(|events| events.push_with(|out| row.write_cloud_event(out)));
            row.tick_status().into_iter().for_each(|status| *self.ticks.entry(status.into()).or_default() += 1);
        }
        let mut dead_letters = DeadLetters::new(&*log);
        for (id, (statement, mut batch, mut events)) in by_statement {
            batch.key = Some(statement.name().into());

            let (most, cause) = (log.most_record_bytes(), "the row is too large for the matches topic");
            for batch in events.iter_mut().chain([&mut batch]).filter(|batch| batch.byte_len() > most) {
                sift(
                    batch,
                    |row| row.len() > most,
                    |row| dead_letters.push(letter(Some(&statement), Reason::TooLarge, cause, row)),
                );
            }
            let topic = statement.export().filter(|_| log.cluster().is_some() && !self.shared.is_revoked(&statement));
            let sent = events.as_ref().unwrap_or(&batch);
            transaction.extend(topic.map(|topic| Operation::Export(topic.as_str().into(), sent.clone())));
            transaction.extend(statement.webhook().map(|_| Operation::Append(Topic::Outbox(id.0), sent.clone())));
            self.rows += batch.len();
            transaction.push(Operation::Append(Topic::Output(id.0), batch));
        }
        let mut frames = FrameWriter::new(&*log);
        for forward in std::mem::take(&mut output.forwards) {
            match forward {
                Forward::Event(row, event) => frames.send(&[row], event.header(), event.values()),
                Forward::Marks(marks) => frames.send_to_all(&Frame::Marks(marks)),
            }
        }
        let (frames, too_large) = frames.finish();
        for Order { stream, time, .. } in too_large {
            let statement = self.shared.view.catalog.read().get(stream).cloned();
            let cause = format!("its row of {time} is too large to be passed to the statements that read it");
            dead_letters.push(letter(statement.as_deref(), Reason::TooLarge, &cause, &[]));
        }
        transaction.extend(frames.chain(dead_letters.finish(&mut self.reasons)));
        self.refusals.retain(|_, (since, _)| since.elapsed() < REFUSAL_LASTS);
        self.divert(&mut transaction);
        transaction
    }

    /// Returns whether the transaction had such rows.
    pub(super) fn note_refusal(&mut self, transaction: &mut Transaction, refusal: &Refusal) -> bool {
        self.refusals.insert(refusal.topic.clone(), (Instant::now(), refusal.clone()));
        let has_diverted = self.divert(transaction);
        if has_diverted {
            tracing::warn!("{refusal}, so rows become dead letters");
        }
        has_diverted
    }

    fn divert(&mut self, transaction: &mut Transaction) -> bool {
        let mut dead_letters = DeadLetters::new(&*self.shared.log);
        transaction.retain_mut(|operation| {
            let Operation::Export(topic, batch) = operation else { return true };
            if let Some((_, refusal)) = self.refusals.get(topic) {
                let statement =
                    batch.key.as_deref().and_then(|name| self.shared.view.catalog.read().find(name).cloned());
                let (stream, cause) = (statement.as_deref(), refusal.to_string());
                sift(
                    batch,
                    |row| refusal.covers(row),
                    |row| dead_letters.push(letter(stream, Reason::Undeliverable, &cause, row)),
                );
            }
            !batch.is_empty()
        });
        let has_diverted = dead_letters.len() > 0;
        transaction.extend(dead_letters.finish(&mut self.reasons));
        has_diverted
    }

    pub(super) fn committed(&mut self) {
        self.shared.metrics.rows.inc_by(std::mem::take(&mut self.rows));
        for (status, count) in std::mem::take(&mut self.ticks) {
            self.shared.metrics.ticks.with_label_values(&[status]).inc_by(count);
        }
        self.shared.count_dead_letters(&std::mem::take(&mut self.reasons));
    }
}

/// Takes the bad rows out of a batch.
fn sift(batch: &mut Batch, is_bad: impl Fn(&[u8]) -> bool, mut reject: impl FnMut(&[u8])) {
    if batch.iter().any(&is_bad) {
        let all = std::mem::replace(batch, batch.emptied());
        for row in all.iter() {
            match is_bad(row) {
                true => reject(row),
                false => batch.push(row),
            }
        }
    }
}
