//! Holds a request's batches until they are committed.
//!
//! A CSV file's column names are repeated in each JSON event, so a body can grow a hundredfold. The batches of such a
//! body are compressed, both in memory and in a data directory.

use surmise_log::{CompressedBatch, Log, Operation, Transaction};

use super::PublishError;
use super::budget::{BodyBudget, Reservation};

/// A batch is staged once it is this large.
pub(super) const BATCH_BYTES: usize = 480 << 10;
/// Batches are compressed once they are this many times the size of their input. Most bodies grow less, and are spared
/// the time that compression takes.
const MAX_UNCOMPRESSED_GROWTH: usize = 4;
/// The max size of a request's batches before compression, in units of the budget. It is lower on Kafka, which is sent
/// the batches uncompressed.
const MAX_UNITS_ON_BROKERS: usize = 4;
const MAX_UNITS_ON_DISK: usize = 32;

/// One request's transaction so far, and the memory reserved for it.
pub(super) struct Staging {
    pub(super) transaction: Transaction,
    pub(super) reservation: Reservation,
    /// The size of the body's records so far, as they arrived.
    pub(super) input_bytes: usize,
    /// The size of the batches so far, before compression.
    output_bytes: usize,
    max_output_bytes: usize,
    /// The unit of the [`BodyBudget`].
    unit: usize,
    /// Whether the log keeps the headers of a compressed batch.
    keeps_headers: bool,
}

impl Staging {
    pub(super) fn new(log: &dyn Log, budget: &BodyBudget, reservation: Reservation) -> Self {
        let units = if log.capabilities().is_on_local_disk { MAX_UNITS_ON_DISK } else { MAX_UNITS_ON_BROKERS };
        Self {
            transaction: Transaction::new(),
            reservation,
            input_bytes: 0,
            output_bytes: 0,
            max_output_bytes: units * budget.unit(),
            unit: budget.unit(),
            keeps_headers: !log.capabilities().is_on_local_disk,
        }
    }

    /// Adds a batch to the transaction and reserves its memory. Fails if a limit is exceeded.
    pub(super) fn push(&mut self, operation: Operation) -> Result<(), PublishError> {
        let bytes = operation.appended().map_or(0, |(_, bytes)| bytes);
        self.output_bytes += bytes;
        if self.output_bytes > self.max_output_bytes {
            return Err(PublishError::ExpandsTooMuch(self.max_output_bytes));
        }
        let has_grown_too_much = self.output_bytes > (self.unit / 8).max(MAX_UNCOMPRESSED_GROWTH * self.input_bytes);
        let is_compressed = has_grown_too_much || self.reservation.bytes() > 2 * self.unit;
        match operation {
            Operation::Append(topic, batch) if is_compressed && (self.keeps_headers || !batch.has_key_or_headers()) => {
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
