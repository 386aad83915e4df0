//! What all of the Kafka log's librdkafka clients share: how they are created, how they log and report errors, and how
//! they are closed.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::admin::AdminClient;
use rdkafka::bindings::rd_kafka_t;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::login::{Login, Subscription};
use super::settings::without_value;
use crate::LogError;

/// A thread with no heartbeat for this long is hung. It is twice what a request to a broker or a handover may take.
const HUNG_AFTER: Duration = Duration::from_secs(30);

/// Receives a client's callbacks, and keeps the errors that they report.
#[derive(Default)]
pub(super) struct KafkaContext {
    /// A call that times out does not say why, but the client's last error usually does.
    pub(super) last_error: Mutex<Option<(Code, String)>>,
    /// The topics that a producer could not deliver to, each with the first error.
    pub(super) undelivered: Mutex<Vec<(Arc<str>, Code)>>,
}

impl KafkaContext {
    /// The error of `what`, which has taken too long. It gives the client's last error as the cause, if there is one.
    pub(super) fn timed_out(&self, what: &str) -> LogError {
        let cause = self.last_error.lock().take().map(|(_, cause)| cause);
        LogError::Unavailable(cause.unwrap_or_else(|| format!("{what} timed out")))
    }
}

/// Every client sees the same outage, which the node reports once. So all but critical messages go to the debug level.
impl ClientContext for KafkaContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if matches!(level, RDKafkaLogLevel::Emerg | RDKafkaLogLevel::Alert | RDKafkaLogLevel::Critical) {
            tracing::error!(target: "librdkafka", facility, "{message}");
        } else {
            tracing::debug!(target: "librdkafka", facility, "{message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if let Some(code) =
            error.rdkafka_error_code().filter(|code| ![Code::PartitionEOF, Code::AllBrokersDown].contains(code))
        {
            tracing::debug!(target: "librdkafka", %code, "{reason}");
            *self.last_error.lock() = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for KafkaContext {}

impl ProducerContext for KafkaContext {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, message)) = result {
            let mut undelivered = self.undelivered.lock();
            if !undelivered.iter().any(|(topic, _)| **topic == *message.topic()) {
                undelivered.push((message.topic().into(), error.rdkafka_error_code().unwrap_or(Code::Unknown)));
            }
        }
    }
}

/// Any kind of rdkafka's clients.
pub(super) trait AnyClient {
    fn native_ptr(&self) -> *mut rd_kafka_t;
}

macro_rules! any_clients {
    ($($kind:ident<$context:ident> by $method:ident;)*) => {$(
        impl<C: $context + 'static> AnyClient for $kind<C> {
            fn native_ptr(&self) -> *mut rd_kafka_t {
                self.$method().native_ptr()
            }
        }
    )*};
}

any_clients! {
    BaseConsumer<ConsumerContext> by client;
    BaseProducer<ProducerContext> by client;
    ThreadedProducer<ProducerContext> by client;
    AdminClient<ClientContext> by inner;
}

/// A client, with its supply of tokens if the login needs any.
pub(super) struct Client<T> {
    /// This is declared first, so that it is dropped first.
    subscription: Option<Subscription>,
    inner: T,
}

pub(super) type KafkaConsumer = Client<BaseConsumer<KafkaContext>>;
pub(super) type KafkaProducer = Client<BaseProducer<KafkaContext>>;

impl<T> Client<T> {
    pub(super) fn into_shared(self) -> Client<Arc<T>> {
        Client { subscription: self.subscription, inner: Arc::new(self.inner) }
    }
}

impl<T> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

/// Creates a client. An error names a refused option, but never shows its value, which may be a secret.
pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<C> + AnyClient>(
    config: &ClientConfig,
    context: C,
    login: &Option<Arc<Login>>,
) -> Result<Client<T>, LogError> {
    let inner: T = config.create_with_context(context).map_err(|error| match error {
        KafkaError::ClientConfig(_, cause, key, value) => {
            LogError::Settings(format!("the Kafka option {key} is refused: {}", without_value(&cause, &value)))
        }
        KafkaError::ClientCreation(cause) => LogError::Settings(format!("the Kafka options are refused: {cause}")),
        other => unavailable(other),
    })?;
    let subscription = login.as_ref().map(|login| login.subscribe(inner.native_ptr())).transpose()?;
    Ok(Client { subscription, inner })
}

pub(super) fn unavailable(error: KafkaError) -> LogError {
    LogError::Unavailable(match error {
        KafkaError::Transaction(error) => error.to_string(),
        other => other.rdkafka_error_code().map_or_else(|| other.to_string(), |code| code.to_string()),
    })
}

/// Polls a consumer's main queue for `duration`, which runs the callbacks for errors and log lines. Returns whether a
/// record was on the queue. A poll returns `None` both for a log line and for an empty queue, so the loop can only end
/// by time.
pub(super) fn poll_main_queue(consumer: &BaseConsumer<KafkaContext>, duration: Duration) -> bool {
    let started = Instant::now();
    std::iter::from_fn(|| consumer.poll(duration.checked_sub(started.elapsed())?)).any(|polled| polled.is_ok())
}

/// Waits briefly for a producer's deliveries, and runs their callbacks. A poll always lasts its whole timeout, and each
/// costs a wake-up, so polls get longer the further back `waiting_since` lies.
pub(super) fn poll_for_deliveries(producer: &BaseProducer<KafkaContext>, waiting_since: Instant) {
    producer.poll((waiting_since.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(10)));
}

/// Detects a thread that is stuck in a call to a client. The thread calls `beat` in its loop, and any other thread may
/// call `has_stopped`.
#[derive(Default)]
pub(super) struct Heartbeat(Mutex<Option<Instant>>);

impl Heartbeat {
    pub(super) fn beat(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.0.lock().is_some_and(|beat| beat.elapsed() > HUNG_AFTER)
    }
}

/// Drops its value on a separate thread, since closing a client waits for a broker that may be gone.
pub(super) struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Detached<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send + 'static> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is taken only on drop")
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        _ = std::thread::Builder::new().name("kafka-close".to_owned()).spawn(move || drop(value));
    }
}
