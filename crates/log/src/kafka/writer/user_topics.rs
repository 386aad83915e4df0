//! Checks the user topics that a transaction writes to. Any of them may refuse records, and the writer must say which
//! one did, since otherwise one statement's topic would stop a whole cell.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer;

use super::{KafkaWriter, WriteError};
use crate::kafka::client::unavailable;
use crate::{Batch, LogError, Operation, Refusal, Topic, Transaction};

/// About the largest batch that a topic accepts by default.
const DEFAULT_BATCH_BYTES: usize = 1 << 20;
/// A topic with a lower limit than this is refused, since a large transaction could not be sent to it before the
/// timeout.
const MIN_BATCH_BYTES: usize = 16 << 10;
/// The max bytes that Kafka's format adds to a record.
const RECORD_OVERHEAD: usize = 32;
/// The max bytes that Kafka's format adds to a batch.
const BATCH_OVERHEAD: usize = 64;
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

/// The delivery errors that no retry can fix.
const PERMANENT_ERRORS: [Code; 9] = [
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

/// Returns each write to a user topic: the topic, the records, and the number of partitions to create the topic with if
/// it is missing. `None` leaves that number to the broker.
fn user_topics(transaction: &Transaction) -> impl Iterator<Item = (&Arc<str>, Cow<'_, Batch>, Option<u32>)> {
    transaction.iter().filter_map(|operation| match operation {
        Operation::Append(Topic::User(topic, _), batch) => Some((topic, Cow::Borrowed(batch), Some(1))),
        Operation::AppendCompressed(Topic::User(topic, _), batch) => {
            Some((topic, Cow::Owned(batch.to_batch()), Some(1)))
        }
        Operation::Export(topic, batch) => Some((topic, Cow::Borrowed(batch), None)),
        _ => None,
    })
}

/// The max bytes that each record of the batch takes on Kafka besides its value.
pub(super) fn record_overhead(batch: &Batch) -> usize {
    RECORD_OVERHEAD + batch.key.as_deref().map_or(0, str::len) + batch.key_and_headers().0.len()
}

fn is_forbidden(error: &KafkaError) -> bool {
    matches!(error, KafkaError::Transaction(error) if error.code() == Code::TopicAuthorizationFailed)
}

impl KafkaWriter {
    /// Creates the user topics that are missing, and checks that each accepts the transaction's records.
    pub(super) fn check_topics(&mut self, transaction: &Transaction) -> Result<(), LogError> {
        for (topic, batch, partitions) in user_topics(transaction) {
            if !self.max_batch_bytes.contains_key(topic) {
                self.brokers.ensure_topic(topic, partitions, &[])?;
                let max_bytes =
                    self.brokers.topic_configs(topic).get("max.message.bytes").and_then(|bytes| bytes.parse().ok());
                self.max_batch_bytes.insert(
                    topic.clone(),
                    max_bytes.unwrap_or(DEFAULT_BATCH_BYTES).min(self.brokers.settings.max_message_bytes()),
                );
            }
            if self.max_batch_bytes[topic] < MIN_BATCH_BYTES {
                self.max_batch_bytes.remove(topic);
                return Err(Refusal::all_records(
                    topic,
                    format_args!("its max.message.bytes is under {MIN_BATCH_BYTES}"),
                ));
            }
            let max_bytes = self.max_batch_bytes[topic].saturating_sub(BATCH_OVERHEAD + record_overhead(&batch));
            if batch.byte_len() > max_bytes && batch.iter().any(|record| record.len() > max_bytes) {
                // Forget the limit, since the operator may raise it.
                self.max_batch_bytes.remove(topic);
                let cause = format!("takes no record of over {max_bytes} bytes");
                return Err(
                    Refusal { topic: topic.clone(), cause, max_bytes: Some(max_bytes), receipts: Vec::new() }.into()
                );
            }
            if self.brokers.maybe_forbidden.lock().contains(topic) {
                self.probe_write_access(topic, &batch)?;
                self.brokers.maybe_forbidden.lock().remove(topic);
            }
        }
        self.learn_partitions(transaction)
    }

    /// Makes the producer look up each topic that has grown. It would otherwise refuse the new partitions for minutes.
    fn learn_partitions(&mut self, transaction: &Transaction) -> Result<(), LogError> {
        for operation in transaction {
            if let Operation::Append(Topic::User(topic, partition), _)
            | Operation::AppendCompressed(Topic::User(topic, partition), _) = operation
                && *partition as usize >= self.known_partitions.get(topic).copied().unwrap_or(1)
            {
                let metadata =
                    self.producer.client().fetch_metadata(Some(topic), METADATA_TIMEOUT).map_err(unavailable)?;
                let count = metadata.topics().first().map_or(0, |found| found.partitions().len());
                self.known_partitions.insert(topic.clone(), count);
            }
        }
        Ok(())
    }

    /// For a topic that accepts only small batches, returns the max bytes that may be in flight. librdkafka has one
    /// batch size for all topics, so its batches are kept small by giving it no more than this at a time.
    pub(super) fn max_in_flight_bytes(&self, topic: &str) -> Option<usize> {
        self.max_batch_bytes
            .get(topic)
            .filter(|&&max_bytes| max_bytes < DEFAULT_BATCH_BYTES)
            .map(|max_bytes| max_bytes.saturating_sub(BATCH_OVERHEAD))
    }

    /// Fails if this user may not write to the topic. Kafka does not say which topic of a transaction was forbidden,
    /// and such a transaction may even fail to abort. So the topic is probed alone with one record, on a temporary
    /// producer, in a transaction that never commits.
    fn probe_write_access(&self, topic: &str, batch: &Batch) -> Result<(), LogError> {
        let probe = self.with_id(format!("{}-trial", self.id))?;
        let mut first_record = Batch::of(batch.iter().next().unwrap_or_default());
        first_record.key.clone_from(&batch.key);
        let sent =
            probe.call(Producer::begin_transaction).and_then(|()| probe.send_batch(topic, None, &first_record, None));
        sent.and_then(|()| probe.await_deliveries()).map_err(WriteError::into_log_error)?;
        let has_failed = !probe.producer.context().undelivered.lock().is_empty();
        // After a failed delivery the commit is certain to fail, and its error gives the cause.
        let commit_result = has_failed.then(|| probe.call(|producer| producer.commit_transaction(super::CALL_TIMEOUT)));
        _ = probe.abort();
        match commit_result {
            Some(Err(WriteError::Rejected(error))) if is_forbidden(&error) => {
                Err(Refusal::all_records(topic, Code::TopicAuthorizationFailed))
            }
            _ => Ok(()),
        }
    }

    /// Returns the refusal behind a rejected transaction, if a delivery report names the topic. If access was denied or
    /// the abort failed, also marks all of the transaction's user topics to be probed before the next write.
    pub(super) fn find_refusal(
        &mut self,
        transaction: &Transaction,
        error: &KafkaError,
        is_aborted: bool,
    ) -> Option<LogError> {
        let undelivered = std::mem::take(&mut *self.producer.context().undelivered.lock());
        if is_forbidden(error) || !is_aborted {
            self.brokers.maybe_forbidden.lock().extend(user_topics(transaction).map(|(topic, ..)| topic.clone()));
        }
        let (topic, code) = undelivered.into_iter().find(|(_, code)| PERMANENT_ERRORS.contains(code))?;
        self.max_batch_bytes.remove(&topic);
        self.known_partitions.remove(&topic);
        Some(Refusal::all_records(&topic, code))
    }
}
