//! `surmise serve --demo`: creates the statements of `demo.cepsl`, publishes generated events to them, and prints their
//! rows.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};
use surmise_access::Caller;
use surmise_node::{BodyBudget, BodyFormat, Node, Publication};

use crate::failure::print_stderr;

const PROGRAM: &str = include_str!("demo.cepsl");
const TICK_INTERVAL: Duration = Duration::from_millis(200);

/// Generates the events of the streams `quotes` and `racks`. It is seeded, so the first rows always come equally soon.
struct EventGenerator {
    rng: fastrand::Rng,
    /// Each symbol with its current price.
    cents: [(&'static str, i32); 4],
    ticks: u32,
}

impl EventGenerator {
    /// Moves each price by a random step, and returns a quote for each symbol.
    fn quotes(&mut self, now: &str) -> Vec<Value> {
        let quote = |(symbol, cents): &mut (&str, i32)| {
            *cents = (*cents + self.rng.i32(-25..=25)).max(100);
            json!({"ts": now, "symbol": symbol, "price": f64::from(*cents) / 100.0, "volume": self.rng.u32(100..=5_000)})
        };
        self.cents.iter_mut().map(quote).collect()
    }

    /// Counts a tick. On every third, returns each rack's temperature, which follows a noisy sine wave.
    fn racks(&mut self, now: &str) -> Vec<Value> {
        self.ticks += 1;
        if !self.ticks.is_multiple_of(3) {
            return Vec::new();
        }
        let reading = |(rack, phase): (&str, f64)| {
            let temp = 26.5 + 5.0 * (f64::from(self.ticks) / 15.0 + phase).sin() + 2.0 * (self.rng.f64() - 0.5);
            json!({"ts": now, "rack": rack, "temp": (temp * 10.0).round() / 10.0, "trust": f64::from(self.rng.u8(85..=100)) / 100.0})
        };

        [("north", 1.0), ("south", 4.0)].into_iter().map(reading).collect()
    }
}

/// Runs the demo until an error, or until the future is dropped. `address` is the API's URL, for the instructions.
pub(super) async fn run(node: &Node, address: &str) -> anyhow::Result<()> {
    let created = node.create(PROGRAM.into(), Caller::ANONYMOUS).await.context("the demo cannot be set up")?;
    let subscriptions = created.outcomes.iter().filter(|(statement, _)| statement.query().is_some());
    // Each output topic, with the next offset to print.
    let mut outputs = Vec::new();
    for (statement, _) in subscriptions {
        for topic in node.topics_of(statement)? {
            outputs.push((node.end_offset(&topic)?, topic));
        }
    }
    print_stderr(format_args!(
        "\n{PROGRAM}\nTheir matches follow; Ctrl-C stops the demo. The console is at {address}/\n\
         Or, in another terminal, add a subscription and watch it:\n\n  \
         curl {address}/v1/statements -d 'CREATE SUBSCRIPTION big AS SELECT * FROM quotes WHERE volume > 4800'\n  \
         curl -N -H 'Accept: text/event-stream' {address}/v1/streams/big/events\n"
    ));
    let mut generator = EventGenerator {
        rng: fastrand::Rng::with_seed(7),
        cents: [("ACME", 9_000), ("BOLT", 4_250), ("CRUX", 12_800), ("DYNE", 1_975)],
        ticks: 0,
    };
    loop {
        let now = surmise_node::now().to_string();
        for (stream, events) in [("quotes", generator.quotes(&now)), ("racks", generator.racks(&now))] {
            if events.is_empty() {
                continue;
            }
            // The user may have deleted the stream.
            let Some(source) = node.catalog().find(stream).filter(|found| found.source().is_some()).cloned() else {
                continue;
            };
            let body = serde_json::to_vec(&events)?;
            let budget = BodyBudget::new(body.len());
            // Made-up events need no retry, and an outage of Kafka must not end the node.
            let publication = Publication::read(node, &source, &BodyFormat::Json, &body, &budget, None, None)?;
            if let Err(error) = node.publish(publication).await {
                tracing::warn!(%error, "the demo has dropped some events");
            }
        }
        for (offset, topic) in &mut outputs {
            let page = match node.read(topic, *offset, 1 << 20) {
                Err(error) if error.is_transient() => continue,
                page => page?,
            };
            for record in page.records() {
                io::stdout().write_all(&[record.bytes, b"\n"].concat()).context("cannot write the matches")?;
                *offset = record.offset + 1;
            }
        }
        tokio::time::sleep(TICK_INTERVAL).await;
    }
}
