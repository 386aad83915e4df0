//! The users' topics that a transaction writes to. Each can refuse, and the writer must say which one did, since
//! otherwise one statement would stop a whole cell.

use std::borrow::Cow;
use std::sync::Arc;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer;

use super::{KafkaWriter, Setback};
use crate::{Batch, LogError, Operation, Refusal, Topic, Transaction};

/// What a topic takes by default.
const USUAL_BATCH_BYTES: usize = 1 << 20;
/// To a topic that takes less, a large step could not be sent within its time.
const LEAST_BATCH_BYTES: usize = 16 << 10;
/// The most that Kafka's format adds to a record, and to a batch of them.
const RECORD_OVERHEAD: usize = 32;
const BATCH_OVERHEAD: usize = 64;

/// What a topic answers when no retry can help.
const REFUSALS: [Code; 9] = [
    Code::TopicAuthorizationFailed,
    Code::UnknownTopicOrPartition,
    Code::UnknownTopic,
    Code::UnknownPartition,
    Code::InvalidTopic,
    Code::InvalidRecord,
    Code::InvalidTimestamp,
    Code::MessageSizeTooLarge,
    Code::MessageBatchTooLarge,
];

/// Each topic with its records, and the partitions that it is to have should it be missing.
fn user_topics(transaction: &Transaction) -> impl Iterator<Item = (&Arc<str>, Cow<'_, Batch>, Option<u32>)> {
    transaction.iter().filter_map(|operation| match operation {
        Operation::Append(Topic::Named(topic, _), batch) => Some((topic, Cow::Borrowed(batch), Some(1))),
        Operation::AppendCompressed(Topic::Named(topic, _), batch) => {
            Some((topic, Cow::Owned(batch.to_batch()), Some(1)))
        }
        Operation::Export(topic, batch) => Some((topic, Cow::Borrowed(batch), None)),
        _ => None,
    })
}

pub(super) fn overhead_in(batch: &Batch) -> usize {
    RECORD_OVERHEAD + batch.key.as_deref().map_or(0, str::len) + batch.beside().0.len()
}

fn is_forbidden(error: &KafkaError) -> bool {
    matches!(error, KafkaError::Transaction(error) if error.code() == Code::TopicAuthorizationFailed)
}

impl KafkaWriter {
    /// Makes those that are missing, and sees that they take these records.
    pub(super) fn check_topics(&mut self, transaction: &Transaction) -> Result<(), LogError> {
        for (topic, batch, partitions) in user_topics(transaction) {
            if !self.existing.contains_key(topic) {
                self.brokers.ensure(topic, partitions, &[])?;
                let most = self.brokers.options_of(topic).get("max.message.bytes").and_then(|bytes| bytes.parse().ok());
                self.existing.insert(
                    topic.clone(),
                    most.unwrap_or(USUAL_BATCH_BYTES).min(self.brokers.settings.message_bytes()),
                );
            }
            if self.existing[topic] < LEAST_BATCH_BYTES {
                self.existing.remove(topic);
                return Err(Refusal::of_all(topic, format_args!("its max.message.bytes is under {LEAST_BATCH_BYTES}")));
            }
            let most = self.existing[topic].saturating_sub(BATCH_OVERHEAD + overhead_in(&batch));
            if batch.byte_len() > most && batch.iter().any(|record| record.len() > most) {
                // The operator may raise its limit.
                self.existing.remove(topic);
                let cause = format!("takes no record of over {most} bytes");
                return Err(
                    Refusal { topic: topic.clone(), cause, most_bytes: Some(most), receipts: Vec::new() }.into()
                );
            }
            if self.brokers.suspects.lock().contains(topic) {
                self.try_writing(topic, &batch)?;
                self.brokers.suspects.lock().remove(topic);
            }
        }
        Ok(())
    }

    /// librdkafka has one size of batch for all topics, so for a smaller topic it must not be given more at once.
    pub(super) fn most_at_once(&self, topic: &str) -> Option<usize> {
        self.existing
            .get(topic)
            .filter(|&&most| most < USUAL_BATCH_BYTES)
            .map(|most| most.saturating_sub(BATCH_OVERHEAD))
    }

    /// Kafka does not say which topic was forbidden, and such a transaction may not even be aborted. So each is
    /// tried alone, on a producer that can be thrown away, in a transaction that is never committed.
    fn try_writing(&self, topic: &str, batch: &Batch) -> Result<(), LogError> {
        let trial = self.with_id(format!("{}-trial", self.id))?;
        let mut one = Batch::of(batch.iter().next().unwrap_or_default());
        one.key.clone_from(&batch.key);
        let sent = trial.call(Producer::begin_transaction).and_then(|()| trial.send_batch(topic, None, &one, None));
        sent.and_then(|()| trial.await_deliveries()).map_err(Setback::into_error)?;
        let has_failed = !trial.producer.context().undelivered.lock().is_empty();
        // A commit that is bound to fail says why.
        let verdict = has_failed.then(|| trial.call(|producer| producer.commit_transaction(super::CALL)));
        _ = trial.abort();
        match verdict {
            Some(Err(Setback::Rejected(error))) if is_forbidden(&error) => {
                Err(Refusal::of_all(topic, Code::TopicAuthorizationFailed))
            }
            _ => Ok(()),
        }
    }

    /// The topic that is to blame for a rejection, if that is known. If it is not, they may all be suspects.
    pub(super) fn blame(
        &mut self,
        transaction: &Transaction,
        error: &KafkaError,
        is_aborted: bool,
    ) -> Option<LogError> {
        let undelivered = std::mem::take(&mut *self.producer.context().undelivered.lock());
        if is_forbidden(error) || !is_aborted {
            self.brokers.suspects.lock().extend(user_topics(transaction).map(|(topic, ..)| topic.clone()));
        }
        let (topic, code) = undelivered.into_iter().find(|(_, code)| REFUSALS.contains(code))?;
        self.existing.remove(&topic);
        Some(Refusal::of_all(&topic, code))
    }
}
