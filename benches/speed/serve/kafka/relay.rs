//! The floor under any exactly-once latency: one thread that consumes quotes, and commits the filter's rows in one
//! transaction. It keeps no state and saves no offsets, so it could not recover.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use rdkafka::Message;
use rdkafka::consumer::BaseConsumer;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::topic::Topic;
use crate::serve::TIMEOUT;
use crate::workload::bursts::{FILTER, MAX_FILTERED_VOLUME};

/// The fields that the filter reads. It serializes as the data of a row.
#[derive(Deserialize, Serialize)]
struct Quote<'a> {
    #[serde(skip_serializing)]
    ts: i64,
    symbol: &'a str,
    price: f64,
    volume: i32,
}

/// Runs `work` while a relay runs from `source` to `sink`.
pub(super) fn while_relaying<T>(source: &Topic, sink: &Topic, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let consumer = source.broker.consumer(&source.name)?;
    let producer: BaseProducer = (sink.broker.client_config())
        .set("transactional.id", &sink.name)
        .set("linger.ms", "0")
        // A retry would otherwise wait for 100 ms.
        .set("retry.backoff.ms", "1")
        .set("delivery.report.only.error", "true")
        .create()?;
    producer.init_transactions(TIMEOUT)?;
    let is_done = AtomicBool::new(false);
    let relay = || {
        while !is_done.load(Ordering::Relaxed) {
            let rows = take_rows(&consumer)?;
            if !rows.is_empty() {
                commit(&producer, &sink.name, &rows)?;
            }
        }
        anyhow::Ok(())
    };
    scope(|scope| {
        let relay = scope.spawn(relay);
        let result = work();
        is_done.store(true, Ordering::Relaxed);
        relay.join().map_err(|_| anyhow!("the relay panicked"))?.and(result)
    })
}

/// Waits a while for a quote, and returns the rows of all the quotes that have arrived by then.
fn take_rows(consumer: &BaseConsumer) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    let mut wait = Duration::from_millis(100);
    while let Some(record) = consumer.poll(wait) {
        let record = record?;
        let quote: Quote = serde_json::from_slice(record.payload().unwrap_or_default())?;
        if (1..=MAX_FILTERED_VOLUME).contains(&quote.volume) {
            let time = Timestamp::from_millisecond(quote.ts)?.to_string();
            rows.push(json!({ "stream": FILTER, "time": time, "data": quote }).to_string());
        }
        wait = Duration::ZERO;
    }
    Ok(rows)
}

fn commit(producer: &BaseProducer, topic: &str, rows: &[String]) -> Result<()> {
    producer.begin_transaction()?;
    for row in rows {
        producer.send(BaseRecord::<(), _>::to(topic).partition(0).payload(row)).map_err(|(error, _)| error)?;
    }
    // `commit_transaction` would wait for the deliveries itself, but in steps of 100 ms.
    while producer.in_flight_count() > 0 {
        sleep(Duration::from_micros(100));
        producer.poll(Duration::ZERO);
    }
    Ok(producer.commit_transaction(TIMEOUT)?)
}
