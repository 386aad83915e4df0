//! A `read_committed` consumer that collects a topic's rows, and notes when each arrives.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rdkafka::Message;
use rdkafka::consumer::BaseConsumer;

use crate::serve::TIMEOUT;
use crate::serve::broker::Broker;

pub(super) struct Subscriber(BaseConsumer);

/// The rows of one measurement.
pub(super) struct Received {
    pub(super) started: Instant,
    /// The rows as JSON Lines, in the order in which they arrived.
    pub(super) lines: String,
    /// When each line arrived.
    pub(super) arrivals: Vec<Instant>,
}

impl Received {
    /// The time from the start to the last row.
    pub(super) fn wall_seconds(&self) -> f64 {
        self.arrivals.last().map_or(f64::NAN, |last| last.duration_since(self.started).as_secs_f64())
    }
}

impl Subscriber {
    pub(super) fn new(broker: &Broker, topic: &str) -> Result<Self> {
        let consumer = broker.consumer(topic)?;
        // The pause lets the consumer start fetching before the first row.
        sleep(Duration::from_secs(1));
        Ok(Self(consumer))
    }

    /// Calls `work` with the start time, while another thread waits for the next `count` rows.
    pub(super) fn collect(&self, count: usize, work: impl FnOnce(Instant) -> Result<()>) -> Result<Received> {
        let has_failed = AtomicBool::new(false);
        let started = Instant::now();
        let consume = || {
            let mut lines = String::new();
            let mut arrivals = Vec::with_capacity(count);
            while arrivals.len() < count && !has_failed.load(Ordering::Relaxed) {
                ensure!(started.elapsed() < TIMEOUT, "{} of {count} rows came", arrivals.len());
                if let Some(record) = self.0.poll(Duration::from_millis(100)) {
                    arrivals.push(Instant::now());
                    lines.extend([str::from_utf8(record?.payload().unwrap_or_default())?.trim_end(), "\n"]);
                }
            }
            Ok(Received { started, lines, arrivals })
        };
        scope(|scope| {
            let consumer = scope.spawn(consume);
            work(started).inspect_err(|_| has_failed.store(true, Ordering::Relaxed))?;
            consumer.join().map_err(|_| anyhow!("the subscriber panicked"))?
        })
    }

    /// Fails if another row arrives within `wait`.
    pub(super) fn ensure_no_more(&self, wait: Duration) -> Result<()> {
        ensure!(self.0.poll(wait).is_none(), "more rows came than `surmise run` gave");
        Ok(())
    }
}
