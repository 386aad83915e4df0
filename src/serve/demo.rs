//! `serve --demo`: made-up events go through the node as a publisher's would, and the matches are printed.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};
use surmise_access::Caller;
use surmise_node::{BodyBudget, BodyFormat, Node, Publication};

use crate::failure::tell;

const PROGRAM: &str = include_str!("demo.cepsl");
const BEAT: Duration = Duration::from_millis(200);

/// Seeded, so that the first matches always come as soon.
struct Feed {
    dice: fastrand::Rng,
    cents: [(&'static str, i32); 4],
    beats: u32,
}

impl Feed {
    fn quotes(&mut self, now: &str) -> Vec<Value> {
        let quote = |(symbol, cents): &mut (&str, i32)| {
            *cents = (*cents + self.dice.i32(-25..=25)).max(100);
            json!({"ts": now, "symbol": symbol, "price": f64::from(*cents) / 100.0, "volume": self.dice.u32(100..=5_000)})
        };
        self.cents.iter_mut().map(quote).collect()
    }

    fn racks(&mut self, now: &str) -> Vec<Value> {
        self.beats += 1;
        let reading = |(rack, phase): (&str, f64)| {
            let temp = 26.5 + 5.0 * (f64::from(self.beats) / 15.0 + phase).sin() + 2.0 * (self.dice.f64() - 0.5);
            json!({"ts": now, "rack": rack, "temp": (temp * 10.0).round() / 10.0, "trust": f64::from(self.dice.u8(85..=100)) / 100.0})
        };
        let is_due = self.beats.is_multiple_of(3);
        [("north", 1.0), ("south", 4.0)].into_iter().filter(|_| is_due).map(reading).collect()
    }
}

/// Ends only on an error.
pub(super) async fn run(node: &Node, address: &str) -> anyhow::Result<()> {
    let created = node.create(PROGRAM.into(), Caller::ANONYMOUS).await.context("the demo cannot be set up")?;
    let subscriptions = created.outcomes.iter().filter(|(statement, _)| statement.query().is_some());
    let mut tails = Vec::new();
    for (statement, _) in subscriptions {
        for topic in node.topics_of(statement)? {
            tails.push((node.end_of(&topic)?, topic));
        }
    }
    tell(format_args!(
        "\n{PROGRAM}\nTheir matches follow; Ctrl-C stops the demo. The console is at {address}/\n\
         Or, in another terminal, add a subscription and watch it:\n\n  \
         curl {address}/v1/statements -d 'CREATE SUBSCRIPTION big AS SELECT * FROM quotes WHERE volume > 4800'\n  \
         curl -N -H 'Accept: text/event-stream' {address}/v1/streams/big/events\n"
    ));
    let mut feed = Feed {
        dice: fastrand::Rng::with_seed(7),
        cents: [("ACME", 9_000), ("BOLT", 4_250), ("CRUX", 12_800), ("DYNE", 1_975)],
        beats: 0,
    };
    loop {
        let now = surmise_node::now().to_string();
        for (stream, events) in [("quotes", feed.quotes(&now)), ("racks", feed.racks(&now))] {
            // The user is free to delete it.
            let Some(source) =
                node.catalog().find(stream).filter(|found| found.source().is_some() && !events.is_empty()).cloned()
            else {
                continue;
            };
            let body = serde_json::to_vec(&events)?;
            let budget = BodyBudget::new(body.len());
            node.publish(Publication::read(node, &source, &BodyFormat::Json, &body, &budget, None)?).await?;
        }
        for (offset, topic) in &mut tails {
            for record in node.read(topic, *offset, 1 << 20)?.records() {
                io::stdout().write_all(&[record.bytes, b"\n"].concat()).context("cannot write the matches")?;
                *offset = record.offset + 1;
            }
        }
        tokio::time::sleep(BEAT).await;
    }
}
