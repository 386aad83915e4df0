//! Commits transactions. A seat's roles have fixed transactional ids, so a new holder fences the old one.
//! A transaction is all in memory, so one that Kafka rejects is aborted and sent again, and no state is rewound.

mod user_topics;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};

use crate::kafka::brokers::Brokers;
use crate::kafka::client::{Context, Detached, create, unavailable};
use crate::kafka::layout::{Layout, STATEMENT_HEADER, key_of};
use crate::kafka::receipts::{KafkaReceipts, record_key};
use crate::kafka::seats::Held;
use crate::{Batch, LogError, Operation, ReceiptKey, Refusal, Role, Topic, Transaction, Writer};
use user_topics::overhead_in;

/// A seat's next holder ends what a dead one left open, so this can be long enough for a large snapshot.
const SEAT_TIMEOUT: Duration = Duration::from_secs(60);
/// Nobody takes over from the others, whose open transaction holds readers up for this long.
const NODE_TIMEOUT: Duration = Duration::from_secs(15);
/// A call that waits for the broker is made in parts, so that a lost seat is noticed.
const CALL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(1);

enum Setback {
    /// Nothing is committed, and it must be aborted.
    Rejected(KafkaError),
    /// The same, but it can be redone only without some receipts.
    Contended(Refusal),
    Final(LogError),
}

pub(super) struct KafkaWriter {
    producer: Detached<BaseProducer<Context>>,
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    held: Arc<Held>,
    receipts: Arc<KafkaReceipts>,
    role: Role,
    id: String,
    timeout: Duration,
    give_up: Instant,
    /// The users' topics that are known to exist, each with the largest batch that it takes.
    existing: BTreeMap<Arc<str>, usize>,
    /// The bytes that may be on their way to those of them that take only small batches.
    unsent: Cell<usize>,
}

impl KafkaWriter {
    pub(super) fn new(
        brokers: &Arc<Brokers>,
        layout: &Arc<Layout>,
        held: &Arc<Held>,
        receipts: &Arc<KafkaReceipts>,
        role: Role,
        node: u64,
    ) -> Result<Self, LogError> {
        let id = match role {
            Role::Timekeeper => "timekeeper".to_owned(),
            Role::Thinner => "thinner".to_owned(),
            Role::Courier => "courier".to_owned(),
            Role::Dispatcher(seat) => format!("dispatcher-{seat}"),
            Role::Cell(seat) => format!("cell-{seat}"),
            Role::Keeper => format!("keeper-{node:016x}"),
            Role::Publisher => format!("publisher-{node:016x}"),
        };
        Self::start(brokers, layout, held, receipts, role, id)
    }

    fn with_id(&self, id: String) -> Result<Self, LogError> {
        Self::start(&self.brokers, &self.layout, &self.held, &self.receipts, self.role, id)
    }

    fn start(
        brokers: &Arc<Brokers>,
        layout: &Arc<Layout>,
        held: &Arc<Held>,
        receipts: &Arc<KafkaReceipts>,
        role: Role,
        id: String,
    ) -> Result<Self, LogError> {
        let timeout =
            brokers.settings.transaction_timeout().unwrap_or(seat_of(role).map_or(NODE_TIMEOUT, |_| SEAT_TIMEOUT));
        let producer = create(&brokers.settings.for_writer(&id, timeout), Context::default())?;
        let writer = Self {
            producer: Detached::new(producer),
            brokers: brokers.clone(),
            layout: layout.clone(),
            held: held.clone(),
            receipts: receipts.clone(),
            role,
            id,
            timeout,
            give_up: Instant::now() + timeout,
            existing: BTreeMap::new(),
            unsent: Cell::new(0),
        };
        writer.call(|producer| producer.init_transactions(CALL)).map_err(Setback::into_error)?;
        Ok(writer)
    }

    fn may_go_on(&self) -> Result<(), Setback> {
        if seat_of(self.role).is_some_and(|seat| !self.held.contains(seat)) {
            return Err(Setback::Final(LogError::Fenced));
        }
        if Instant::now() > self.give_up || self.brokers.is_closed() {
            let cause = self.producer.context().last_error.lock().take().map(|(_, cause)| cause);
            let cause = cause.unwrap_or_else(|| "a transaction timed out".to_owned());
            return Err(Setback::Final(LogError::Unavailable(cause)));
        }
        Ok(())
    }

    /// Repeats a transactional call for as long as it asks to be.
    fn call(&self, call: impl Fn(&BaseProducer<Context>) -> KafkaResult<()>) -> Result<(), Setback> {
        loop {
            self.may_go_on()?;
            match call(&self.producer) {
                Ok(()) => return Ok(()),
                Err(KafkaError::Transaction(error)) if error.txn_requires_abort() => {
                    return Err(Setback::Rejected(KafkaError::Transaction(error)));
                }
                Err(KafkaError::Transaction(error)) if error.is_retriable() => self.producer.poll(POLL),
                Err(KafkaError::Flush(_)) => {}
                Err(error) => return Err(self.judge(error)),
            }
        }
    }

    fn judge(&self, error: KafkaError) -> Setback {
        let code = match &error {
            KafkaError::Transaction(error) => Some(error.code()),
            _ => self.producer.client().fatal_error().map(|(code, _)| code),
        };
        match code {
            Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) => Setback::Final(LogError::Fenced),
            Some(Code::TransactionalIdAuthorizationFailed | Code::InvalidTransactionTimeout) => {
                Setback::Final(LogError::Settings(format!("Kafka allows no transaction: {error}")))
            }
            Some(_) => Setback::Final(unavailable(error)),
            None => Setback::Rejected(error),
        }
    }

    fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<(), Setback> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => {
                    self.may_go_on()?;
                    self.producer.poll(POLL);
                    record = unsent;
                }
                Err((error, unsent)) => {
                    let failure = error.rdkafka_error_code().map(|code| (unsent.topic.into(), code));
                    self.producer.context().undelivered.lock().extend(failure);
                    return Err(self.judge(error));
                }
            }
        }
    }

    fn send_batch(
        &self,
        topic: &str,
        partition: Option<i32>,
        batch: &Batch,
        statement: Option<String>,
    ) -> Result<(), Setback> {
        let most = self.most_at_once(topic);
        batch.iter().try_for_each(|value| {
            if let Some(most) = most {
                let size = value.len() + overhead_in(batch);
                if self.unsent.get() + size > most {
                    self.await_deliveries()?;
                }
                self.unsent.set(self.unsent.get() + size);
            }
            let own = statement.iter().map(|id| (STATEMENT_HEADER.as_bytes(), id.as_bytes()));
            let headers =
                own.chain(batch.beside().headers()).fold(None, |headers: Option<OwnedHeaders>, (name, value)| {
                    let header = Header { key: &String::from_utf8_lossy(name), value: Some(value) };
                    Some(headers.unwrap_or_else(|| OwnedHeaders::new_with_capacity(1)).insert(header))
                });
            let key = batch.beside().key().or(batch.key.as_deref().map(str::as_bytes));
            self.send(BaseRecord { partition, key, headers, ..BaseRecord::to(topic).payload(value) })
        })
    }

    fn send_operation(&self, operation: &Operation, attempt: u64) -> Result<(), Setback> {
        let set = |position, payload| {
            let ((topic, partition), key) = (self.layout.positions_of(Some(self.role)), key_of(position));
            self.send(BaseRecord { payload, ..BaseRecord::to(&topic).partition(partition).key(&key[..]) })
        };
        let append = |topic: &Topic, batch: &Batch| {
            let (name, partition) = self.layout.place(topic);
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
            Operation::Set(position, value) => set(*position, Some(&value[..])),
            Operation::Clear(position) => set(*position, None),
            // Trimming cannot be undone, so it follows the commit. A deleted statement's rows are left to retention.
            Operation::Trim(..) | Operation::Delete(_) => Ok(()),
        }
    }

    /// The wrapper's own flush waits in steps of 100 ms, and an abort hangs on reports that nobody has polled.
    fn await_deliveries(&self) -> Result<(), Setback> {
        let began = Instant::now();
        while self.producer.in_flight_count() > 0 {
            self.may_go_on()?;
            // A poll lasts its whole time, and each costs a wake-up.
            self.producer.poll((began.elapsed() / 8).clamp(POLL, 10 * POLL));
        }
        self.unsent.set(0);
        Ok(())
    }

    fn attempt(&self, transaction: &Transaction, keys: &[ReceiptKey]) -> Result<(), Setback> {
        let began = Instant::now();
        let attempt = fastrand::u64(..);
        let undelivered = &self.producer.context().undelivered;
        undelivered.lock().clear();
        self.call(Producer::begin_transaction)?;
        transaction.iter().try_for_each(|operation| self.send_operation(operation, attempt))?;
        self.await_deliveries()?;
        // After a failed delivery librdkafka refuses the commit, and its error says why.
        if !keys.is_empty() && undelivered.lock().is_empty() {
            self.receipts.confirm(keys, attempt).map_err(Setback::Contended)?;
        }
        let has_snapshot =
            transaction.iter().any(|operation| matches!(operation, Operation::Append(Topic::Snapshots(_), _)));
        tracing::debug!(role = ?self.role, has_snapshot, sent_in = ?began.elapsed(), "committing");
        self.call(|producer| producer.commit_transaction(CALL))
    }

    fn abort(&self) -> Result<(), Setback> {
        self.producer.purge(PurgeConfig::default().queue());
        self.await_deliveries()?;
        self.call(|producer| producer.abort_transaction(CALL))
    }
}

impl Writer for KafkaWriter {
    fn commit(&mut self, transaction: &Arc<Transaction>) -> Result<u32, LogError> {
        if seat_of(self.role).is_none() {
            self.brokers.expect_answers()?;
        }
        let keys = Vec::from_iter(transaction.iter().filter_map(Operation::receipt_key));
        self.receipts.check(&keys)?;
        self.check_topics(transaction)?;
        self.give_up = Instant::now() + self.timeout;
        let mut redone = 0;
        while let Err(setback) = self.attempt(transaction, &keys) {
            let error = match setback {
                Setback::Rejected(error) => error,
                Setback::Contended(refusal) => {
                    self.abort().map_err(Setback::into_error)?;
                    return Err(refusal.into());
                }
                Setback::Final(error) => return Err(error),
            };
            let aborted = self.abort().map_err(Setback::into_error);
            let refusal = self.blame(transaction, &error, aborted.is_ok() || matches!(aborted, Err(LogError::Fenced)));
            let refusal = refusal.map(|error| match error {
                LogError::Refused(refusal) if refusal.topic == self.layout.receipts().0 => {
                    Refusal::of_receipts(keys.clone(), &refusal.cause).into()
                }
                other => other,
            });
            aborted.and(refusal.map_or(Ok(()), Err))?;
            self.check_topics(transaction)?;
            tracing::warn!(%error, "a transaction was rejected, and is redone");
            redone += 1;
            std::thread::sleep(Duration::from_millis(20) * redone.min(50));
        }
        for operation in transaction.iter() {
            if let Operation::Trim(topic, before @ 1..) = operation {
                self.brokers.trim(self.layout.place(topic), *before);
            }
        }
        Ok(redone)
    }
}

impl Setback {
    fn into_error(self) -> LogError {
        match self {
            Self::Rejected(error) => unavailable(error),
            Self::Contended(refusal) => refusal.into(),
            Self::Final(error) => error,
        }
    }
}

fn seat_of(role: Role) -> Option<u32> {
    match role {
        Role::Timekeeper | Role::Thinner | Role::Courier => Some(0),
        Role::Dispatcher(seat) | Role::Cell(seat) => Some(seat),
        Role::Keeper | Role::Publisher => None,
    }
}
