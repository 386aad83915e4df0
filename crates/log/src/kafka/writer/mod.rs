//! Implements [`Writer`] with Kafka transactions. The writers of a task slot have fixed transactional ids, so the
//! slot's new holder fences the old one. A whole transaction is in memory, so one that Kafka rejects is aborted and
//! sent again, and the actor's state need not be rewound.

mod user_topics;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::BlockingRetryable;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};
use rdkafka::util::current_time_millis;

use crate::kafka::brokers::Brokers;
use crate::kafka::client::{Detached, KafkaContext, KafkaProducer, create, poll_for_deliveries, unavailable};
use crate::kafka::layout::{Layout, STATEMENT_HEADER, encode_metadata_key};
use crate::kafka::receipts::{KafkaReceipts, record_key};
use crate::kafka::task_slots::Assignment;
use crate::{Batch, LogError, Operation, ReceiptKey, Refusal, Topic, Transaction, Writer, WriterId, WriterScope};
use user_topics::record_overhead;

/// The transaction timeout of a task slot's writers. The slot's next holder aborts what a dead node left open, so this
/// can be long enough for a large snapshot.
const TASK_SLOT_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);
/// The transaction timeout of the writers that every node has. No other node takes those over, so a transaction that a
/// dead node left open blocks readers for this long.
const NODE_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15);
/// The timeout of one blocking call. A longer wait is a series of calls, so that the loss of the task slot is noticed.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The wait before a rejected transaction is sent again grows by this much with each retry.
const BACKOFF_STEP: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// Why an attempt at a transaction failed.
#[derive(Debug, thiserror::Error)]
enum WriteError {
    /// Kafka rejected the transaction. It must be aborted, and may then be sent again.
    #[error(transparent)]
    Rejected(KafkaError),
    /// Some receipt keys are not free. The transaction must be aborted, and can commit only without those receipts.
    #[error(transparent)]
    ReceiptConflict(Refusal),
    /// The commit ends with this error, and is not retried.
    #[error(transparent)]
    Fatal(LogError),
}

/// The transactional producer of one writer.
pub(super) struct KafkaWriter {
    producer: Detached<KafkaProducer>,
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    assignment: Arc<Assignment>,
    receipts: Arc<KafkaReceipts>,
    scope: WriterScope,
    /// The transactional id, without the cluster's prefix.
    id: String,
    timeout: Duration,
    /// When the current commit, with all its retries, times out.
    deadline: Instant,
    /// The user topics that are known to exist, each with the max bytes of a batch that it accepts.
    max_batch_bytes: BTreeMap<Arc<str>, usize>,
    /// How many partitions of each user topic the producer is known to have heard of.
    known_partitions: BTreeMap<Arc<str>, usize>,
    /// The bytes that may still be in flight to user topics that accept only small batches.
    in_flight_bytes: Cell<usize>,
    /// When the current attempt began, in milliseconds since the epoch.
    timestamp: Cell<i64>,
}

impl KafkaWriter {
    /// Fences every earlier writer with this id. `node_id` makes the id unique for a writer that every node has.
    pub(super) fn new(
        brokers: &Arc<Brokers>,
        layout: &Arc<Layout>,
        assignment: &Arc<Assignment>,
        receipts: &Arc<KafkaReceipts>,
        WriterId { name, scope }: WriterId,
        node_id: u64,
    ) -> Result<Self, LogError> {
        let id = match scope {
            WriterScope::Node => format!("{name}-{node_id:016x}"),
            WriterScope::Cluster { .. } => name.to_owned(),
            WriterScope::TaskSlot { task_slot, .. } => format!("{name}-{task_slot}"),
        };
        Self::start(brokers, layout, assignment, receipts, scope, id)
    }

    /// Makes another writer of the same scope, under another transactional id.
    fn with_id(&self, id: String) -> Result<Self, LogError> {
        Self::start(&self.brokers, &self.layout, &self.assignment, &self.receipts, self.scope, id)
    }

    fn start(
        brokers: &Arc<Brokers>,
        layout: &Arc<Layout>,
        assignment: &Arc<Assignment>,
        receipts: &Arc<KafkaReceipts>,
        scope: WriterScope,
        id: String,
    ) -> Result<Self, LogError> {
        let timeout = brokers
            .settings
            .transaction_timeout()
            .unwrap_or(scope.task_slot().map_or(NODE_TRANSACTION_TIMEOUT, |_| TASK_SLOT_TRANSACTION_TIMEOUT));
        let producer = create(&brokers.settings.for_writer(&id, timeout), KafkaContext::default(), &brokers.login)?;
        let writer = Self {
            producer: Detached::new(producer),
            brokers: brokers.clone(),
            layout: layout.clone(),
            assignment: assignment.clone(),
            receipts: receipts.clone(),
            scope,
            id,
            timeout,
            deadline: Instant::now() + timeout,
            max_batch_bytes: BTreeMap::new(),
            known_partitions: BTreeMap::new(),
            in_flight_bytes: Cell::new(0),
            timestamp: Cell::new(0),
        };
        writer.call(|producer| producer.init_transactions(CALL_TIMEOUT)).map_err(WriteError::into_log_error)?;
        Ok(writer)
    }

    /// Fails if the task slot is lost, the deadline has passed, or the log is closed.
    fn check_can_continue(&self) -> Result<(), WriteError> {
        self.assignment.check(self.scope).map_err(WriteError::Fatal)?;
        if Instant::now() > self.deadline || self.brokers.is_closed() {
            return Err(WriteError::Fatal(self.producer.context().timed_out("a transaction")));
        }
        Ok(())
    }

    /// Makes a transactional call, and repeats it for as long as librdkafka reports a retriable error.
    fn call(&self, call: impl Fn(&BaseProducer<KafkaContext>) -> KafkaResult<()>) -> Result<(), WriteError> {
        loop {
            self.check_can_continue()?;
            match call(&self.producer) {
                Ok(()) => return Ok(()),
                Err(KafkaError::Transaction(error)) if error.txn_requires_abort() => {
                    return Err(WriteError::Rejected(KafkaError::Transaction(error)));
                }
                Err(KafkaError::Transaction(error)) if error.is_retriable() => self.producer.poll(POLL_INTERVAL),
                Err(KafkaError::Flush(_)) => {}
                Err(error) => return Err(self.classify(error)),
            }
        }
    }

    /// Decides whether an error allows the transaction to be sent again.
    fn classify(&self, error: KafkaError) -> WriteError {
        let code = match &error {
            KafkaError::Transaction(error) => Some(error.code()),
            _ => self.producer.client().fatal_error().map(|(code, _)| code),
        };
        match code {
            Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) => {
                WriteError::Fatal(LogError::Fenced)
            }
            Some(Code::TransactionalIdAuthorizationFailed | Code::InvalidTransactionTimeout) => {
                WriteError::Fatal(LogError::Settings(format!("Kafka allows no transaction: {error}")))
            }
            Some(_) => WriteError::Fatal(unavailable(error)),
            None => WriteError::Rejected(error),
        }
    }

    /// Queues a record, and waits for space if the producer's queue is full.
    fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<(), WriteError> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => {
                    self.check_can_continue()?;
                    self.producer.poll(POLL_INTERVAL);
                    record = unsent;
                }
                Err((error, unsent)) => {
                    if let Some(code) = error.rdkafka_error_code() {
                        self.producer.context().undelivered.lock().push((unsent.topic.into(), code));
                    }
                    return Err(self.classify(error));
                }
            }
        }
    }

    /// If `partition` is `None`, the record's key chooses it. `statement` is the value of [`STATEMENT_HEADER`], if any.
    /// The records of a transaction share their timestamp, which tells a reader that they were sent together.
    fn send_batch(
        &self,
        topic: &str,
        partition: Option<i32>,
        batch: &Batch,
        statement: Option<String>,
    ) -> Result<(), WriteError> {
        let max_in_flight = self.max_in_flight_bytes(topic);
        for value in batch.iter() {
            if let Some(max_in_flight) = max_in_flight {
                self.reserve_in_flight(value.len() + record_overhead(batch), max_in_flight)?;
            }
            let headers = record_headers(batch, statement.as_deref());
            let key = batch.key_and_headers().key().or(batch.key.as_deref().map(str::as_bytes));
            self.send(BaseRecord {
                partition,
                key,
                headers,
                timestamp: Some(self.timestamp.get()),
                payload: Some(value).filter(|_| !batch.is_tombstone),
                ..BaseRecord::to(topic)
            })?;
        }
        Ok(())
    }

    /// Counts a record as in flight. If that would exceed `max_bytes`, first waits for the earlier records.
    fn reserve_in_flight(&self, bytes: usize, max_bytes: usize) -> Result<(), WriteError> {
        if self.in_flight_bytes.get() + bytes > max_bytes {
            self.await_deliveries()?;
        }
        self.in_flight_bytes.set(self.in_flight_bytes.get() + bytes);
        Ok(())
    }

    fn send_operation(&self, operation: &Operation, attempt: u64) -> Result<(), WriteError> {
        let write_metadata = |scope, metadata_key, payload| {
            let (topic, partition) = self.layout.metadata_partition(scope);
            let key = encode_metadata_key(metadata_key);
            self.send(BaseRecord { payload, ..BaseRecord::to(&topic).partition(partition).key(&key[..]) })
        };
        let append = |topic: &Topic, batch: &Batch| {
            let (name, partition) = self.layout.partition_of(topic);
            let statement = topic.statement().map(|id| id.to_string());
            self.send_batch(&name, Some(partition), batch, statement)
        };
        match operation {
            Operation::Append(topic, batch) => append(topic, batch),
            Operation::AppendCompressed(topic, batch) => append(topic, &batch.to_batch()),
            Operation::Receipt(key, value) => {
                let (topic, partition) = self.layout.receipts();
                let key = record_key(*key, attempt);
                self.send(BaseRecord::to(&topic).partition(partition).key(&key[..]).payload(&value[..]))
            }
            Operation::Export(topic, batch) => self.send_batch(topic, None, batch, None),
            Operation::Set(metadata_key, value) => write_metadata(self.scope, *metadata_key, Some(&value[..])),
            Operation::Clear(metadata_key) => write_metadata(self.scope, *metadata_key, None),
            Operation::ClearFor(scope, metadata_key) => write_metadata(*scope, *metadata_key, None),
            // A trim cannot be undone, so it follows the commit. A deleted statement's rows are left to retention.
            Operation::Trim(..) | Operation::Delete(_) | Operation::Compact(..) => Ok(()),
        }
    }

    /// Polls until no record is in flight. rdkafka's own `flush` waits in steps of 100 ms, and an abort hangs on
    /// delivery reports that have not been polled.
    fn await_deliveries(&self) -> Result<(), WriteError> {
        let began = Instant::now();
        while self.producer.in_flight_count() > 0 {
            self.check_can_continue()?;
            poll_for_deliveries(&self.producer, began);
        }
        self.in_flight_bytes.set(0);
        Ok(())
    }

    /// Sends the transaction once and commits it. `keys` are those of its receipts.
    fn attempt(&self, transaction: &Transaction, keys: &[ReceiptKey]) -> Result<(), WriteError> {
        let began = Instant::now();
        self.timestamp.set(current_time_millis());
        let attempt = fastrand::u64(..);
        let undelivered = &self.producer.context().undelivered;
        undelivered.lock().clear();
        self.call(Producer::begin_transaction)?;
        transaction.iter().try_for_each(|operation| self.send_operation(operation, attempt))?;
        self.await_deliveries()?;
        // After a failed delivery librdkafka refuses the commit, and its error says why.
        if !keys.is_empty() && undelivered.lock().is_empty() {
            self.receipts.confirm(keys, attempt).map_err(WriteError::ReceiptConflict)?;
        }
        let has_snapshot =
            transaction.iter().any(|operation| matches!(operation, Operation::Append(Topic::Snapshots(_), _)));
        tracing::debug!(writer = self.id, has_snapshot, sent_in = ?began.elapsed(), "committing");
        self.call(|producer| producer.commit_transaction(CALL_TIMEOUT))
    }

    /// Makes one attempt, and aborts it unless it commits or fails fatally. The error is `Rejected` only if a retry may
    /// succeed.
    fn attempt_or_abort(&mut self, transaction: &Transaction, keys: &[ReceiptKey]) -> Result<(), WriteError> {
        match self.attempt(transaction, keys) {
            Err(WriteError::Rejected(error)) => {
                self.prepare_retry(transaction, keys, &error).map_err(WriteError::Fatal)?;
                Err(WriteError::Rejected(error))
            }
            Err(WriteError::ReceiptConflict(refusal)) => {
                self.abort().map_err(|error| WriteError::Fatal(error.into_log_error()))?;
                Err(WriteError::ReceiptConflict(refusal))
            }
            outcome => outcome,
        }
    }

    /// Aborts a rejected transaction. Fails if the abort does, or if a topic would refuse the transaction again.
    fn prepare_retry(
        &mut self,
        transaction: &Transaction,
        keys: &[ReceiptKey],
        error: &KafkaError,
    ) -> Result<(), LogError> {
        let aborted = self.abort().map_err(WriteError::into_log_error);
        // A writer that fences this one aborts its transaction.
        let is_aborted = matches!(aborted, Ok(()) | Err(LogError::Fenced));
        let refusal = self.find_refusal(transaction, error, is_aborted);
        aborted?;
        match refusal {
            Some(LogError::Refused(refusal)) if refusal.topic == self.layout.receipts().0 => {
                Err(Refusal::for_receipts(keys.to_vec(), &refusal.cause).into())
            }
            Some(error) => Err(error),
            None => self.check_topics(transaction),
        }
    }

    fn abort(&self) -> Result<(), WriteError> {
        self.producer.purge(PurgeConfig::default().queue());
        self.await_deliveries()?;
        self.call(|producer| producer.abort_transaction(CALL_TIMEOUT))
    }
}

impl Writer for KafkaWriter {
    fn commit(&mut self, transaction: &Arc<Transaction>) -> Result<u32, LogError> {
        if self.scope == WriterScope::Node {
            self.brokers.check_available()?;
        }
        let keys = Vec::from_iter(transaction.iter().filter_map(Operation::receipt_key));
        self.receipts.check(&keys)?;
        self.check_topics(transaction)?;
        self.deadline = Instant::now() + self.timeout;
        let mut retries = 0;
        let backoff = (1..).map(|retry| (BACKOFF_STEP * retry).min(MAX_BACKOFF));
        (|| self.attempt_or_abort(transaction, &keys))
            .retry(backoff)
            .when(|error| matches!(error, WriteError::Rejected(_)))
            .notify(|error, _| {
                tracing::warn!(%error, "a transaction was rejected, and is redone");
                retries += 1;
            })
            .call()
            .map_err(WriteError::into_log_error)?;
        for operation in transaction.iter() {
            if let Operation::Trim(topic, before @ 1..) = operation {
                self.brokers.trim(self.layout.partition_of(topic), *before);
            }
        }
        Ok(retries)
    }
}

impl WriteError {
    fn into_log_error(self) -> LogError {
        match self {
            Self::Rejected(error) => unavailable(error),
            Self::ReceiptConflict(refusal) => refusal.into(),
            Self::Fatal(error) => error,
        }
    }
}

/// The statement's header, if any, and then the batch's own. With no headers it returns `None`, and allocates nothing.
#[inline]
fn record_headers(batch: &Batch, statement: Option<&str>) -> Option<OwnedHeaders> {
    let statement_header = statement.map(|id| (STATEMENT_HEADER.as_bytes(), id.as_bytes()));
    let mut headers = None;
    for (name, value) in statement_header.into_iter().chain(batch.key_and_headers().headers()) {
        let header = Header { key: &String::from_utf8_lossy(name), value: Some(value) };
        headers = Some(headers.unwrap_or_else(|| OwnedHeaders::new_with_capacity(1)).insert(header));
    }
    headers
}
