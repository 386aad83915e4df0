//! Holds a request's batches until they are committed. A CSV's names are repeated in each of its events, so a body can
//! grow a hundredfold. Such batches are compressed, in memory and in a data directory.

use surmise_log::{CompressedBatch, Log, Operation, Transaction};

use super::PublishError;
use super::budget::{BodyBudget, Reservation};

/// A batch is staged once it is this large.
pub(super) const BATCH_BYTES: usize = 480 << 10;
/// Most bodies grow less, and are spared the time that compression takes.
const USUAL_GROWTH: usize = 4;
/// The most that a request may store before compression, in units of the budget. Kafka stores all of it.
const MAX_UNITS_ON_KAFKA: usize = 4;
const MAX_UNITS_EMBEDDED: usize = 32;

pub(super) struct Staging {
    pub(super) transaction: Transaction,
    pub(super) reservation: Reservation,
    /// Of the body's records so far, as they came.
    pub(super) input_bytes: usize,
    /// Of the batches so far, before compression.
    output_bytes: usize,
    max_output_bytes: usize,
    unit: usize,
}

impl Staging {
    pub(super) fn new(log: &dyn Log, budget: &BodyBudget, reservation: Reservation) -> Self {
        let units = if log.cluster().is_some() { MAX_UNITS_ON_KAFKA } else { MAX_UNITS_EMBEDDED };
        Self {
            transaction: Transaction::new(),
            reservation,
            input_bytes: 0,
            output_bytes: 0,
            max_output_bytes: units * budget.unit(),
            unit: budget.unit(),
        }
    }

    pub(super) fn push(&mut self, operation: Operation) -> Result<(), PublishError> {
        let bytes = operation.appended().map_or(0, |(_, bytes)| bytes);
        self.output_bytes += bytes;
        if self.output_bytes > self.max_output_bytes {
            return Err(PublishError::ExpandsTooMuch(self.max_output_bytes));
        }
        let has_swollen = self.output_bytes > (self.unit / 8).max(USUAL_GROWTH * self.input_bytes);
        match operation {
            Operation::Append(topic, batch) if has_swollen || self.reservation.bytes() > 2 * self.unit => {
                let compressed = CompressedBatch::of(&batch);
                self.reservation.grow(compressed.deflated_len())?;
                self.transaction.push(Operation::AppendCompressed(topic, compressed));
            }
            operation => {
                self.reservation.grow(bytes)?;
                self.transaction.push(operation);
            }
        }
        Ok(())
    }
}
