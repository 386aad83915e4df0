//! Turns a cell's output into what is written: rows for their topics, and frames for other cells.
//! A row that cannot go where it should becomes a dead letter, so that no statement can stop the cell.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Forward, Output, Statement};
use surmise_event::StreamId;
use surmise_log::{Batch, Operation, Topic, Transaction};

use crate::dead_letter::{DeadLetter, DeadLetters, Reason, Whence};
use crate::frame::{Frame, FrameWriter};
use crate::shared::{Shared, now};

/// What a topic takes by default, less room for the key.
const MOST_EXPORTED_BYTES: usize = 999_000;
/// A topic that has refused rows is not tried again for this long, since each try costs the whole transaction.
const REFUSAL_LASTS: Duration = Duration::from_secs(30);

pub(super) struct Delivery {
    shared: Arc<Shared>,
    refusals: BTreeMap<Arc<str>, (Instant, String)>,
    /// These two are of the transaction that is under way.
    rows: u64,
    reasons: Vec<Reason>,
}

fn letter<'a>(stream: &'a str, reason: Reason, cause: &'a str, record: &'a [u8]) -> DeadLetter<'a> {
    DeadLetter { stream, reason, cause, received: now(), origin: Whence::Statement, record }
}

impl Delivery {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, refusals: BTreeMap::new(), rows: 0, reasons: Vec::new() }
    }

    pub(super) fn write(&mut self, output: &mut Output) -> Transaction {
        let (log, mut transaction) = (self.shared.log.clone(), Transaction::new());
        let mut by_statement = BTreeMap::<StreamId, (Arc<Statement>, Batch)>::new();
        for row in std::mem::take(&mut output.rows) {
            let (_, batch) =
                by_statement.entry(row.statement.id).or_insert_with(|| (row.statement.clone(), Batch::default()));
            batch.push_with(|out| row.write_json(out));
        }
        let mut dead_letters = DeadLetters::new(&*log);
        for (id, (statement, mut batch)) in by_statement {
            batch.key = Some(statement.name().into());
            let topic = statement.query().and_then(|query| query.ends.as_ref()?.topic.as_ref());
            let batch = within(batch, log.most_record_bytes(), "the matches topic", &mut dead_letters);
            if let Some(topic) = topic.filter(|_| log.cluster().is_some()) {
                let exported = within(batch.clone(), MOST_EXPORTED_BYTES, topic, &mut dead_letters);
                transaction.push(Operation::Export(topic.as_str().into(), exported));
            }
            self.rows += batch.len();
            transaction.push(Operation::Append(Topic::Output(id.0), batch));
        }
        let mut frames = FrameWriter::new(&*log);
        for forward in std::mem::take(&mut output.forwards) {
            match forward {
                Forward::Event(row, event) => frames.send(row, event),
                Forward::Marks(marks) => frames.send_to_all(&Frame::Marks(marks)),
            }
        }
        let (frames, too_large) = frames.finish();
        for event in too_large {
            let statement = self.shared.view.catalog.read().get(event.stream()).cloned();
            let cause = format!("its row of {} is too large to be passed to the statements that read it", event.time());
            dead_letters.push(letter(
                statement.as_ref().map_or("", |found| found.name()),
                Reason::TooLarge,
                &cause,
                &[],
            ));
        }
        transaction.extend(frames.chain(dead_letters.finish(&mut self.reasons)));
        self.refusals.retain(|_, (since, _)| since.elapsed() < REFUSAL_LASTS);
        self.divert(&mut transaction);
        transaction
    }

    /// Returns whether the transaction had rows for that topic.
    pub(super) fn note_refusal(&mut self, transaction: &mut Transaction, topic: &Arc<str>, cause: &str) -> bool {
        tracing::warn!(%topic, cause, "a topic takes no rows, so they become dead letters");
        self.refusals.insert(topic.clone(), (Instant::now(), format!("the topic {topic} takes no rows: {cause}")));
        self.divert(transaction)
    }

    fn divert(&mut self, transaction: &mut Transaction) -> bool {
        let (count, mut dead_letters) = (transaction.len(), DeadLetters::new(&*self.shared.log));
        transaction.retain(|operation| {
            let Operation::Export(topic, batch) = operation else { return true };
            let Some((_, cause)) = self.refusals.get(topic) else { return true };
            let stream = batch.key.as_deref().unwrap_or_default();
            batch.iter().for_each(|row| dead_letters.push(letter(stream, Reason::Undeliverable, cause, row)));
            false
        });
        let has_diverted = transaction.len() < count;
        transaction.extend(dead_letters.finish(&mut self.reasons));
        has_diverted
    }

    pub(super) fn committed(&mut self) {
        self.shared.metrics.rows.inc_by(std::mem::take(&mut self.rows));
        self.shared.count_dead_letters(&std::mem::take(&mut self.reasons));
    }
}

/// The rows that fit. The others become dead letters.
fn within(batch: Batch, most_bytes: usize, topic: &str, dead_letters: &mut DeadLetters) -> Batch {
    if batch.byte_len() <= most_bytes || batch.iter().all(|row| row.len() <= most_bytes) {
        return batch;
    }
    let mut fitting = Batch::default();
    for row in batch.iter() {
        if row.len() <= most_bytes {
            fitting.push(row);
        } else {
            let cause = format!("the row has {} bytes, but {topic} takes {most_bytes}", row.len());
            dead_letters.push(letter(batch.key.as_deref().unwrap_or_default(), Reason::TooLarge, &cause, row));
        }
    }
    fitting.key = batch.key;
    fitting
}
