//! The input that every contender of a measurement gets, and the rows that it must give.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::topic::SOURCE_PARTITIONS;
use crate::bench::Bench;
use crate::serve::CLOSING_MILLIS;
use crate::serve::rows::output_of_run;
use crate::workload::{Kind, Quote, Subscription, Workload, write_constants, write_file};

pub(super) struct Script {
    subscriptions: Vec<Subscription>,
    /// The quotes, followed by a closing quote for each partition.
    pub(super) quotes: Vec<Quote>,
    /// The rows of `surmise run`, as JSON Lines.
    pub(super) wanted: String,
}

/// The workload whose stream all scripts read.
pub(super) const SOURCE: Workload = Workload::new(Kind::Sequence);

impl Script {
    pub(super) fn new(bench: &Bench, subscriptions: Vec<Subscription>, mut quotes: Vec<Quote>) -> Result<Self> {
        let closing = Quote::unwanted(quotes.last().context("there are no quotes")?.ts + CLOSING_MILLIS as i64);
        quotes.extend([closing; SOURCE_PARTITIONS]);
        let mut script = Self { subscriptions, quotes, wanted: String::new() };
        let [program, input] = ["script.cepsl", "script.jsonl"].map(|name| bench.path(name));
        write_file(&program, [SOURCE.stream(), script.statements()])?;
        write_file(&input, script.quotes.iter().map(|quote| format!("{quote}\n")))?;
        script.wanted = output_of_run(bench, &program, &input)?;
        // Otherwise the kernel would write the file out in the middle of a measurement.
        std::fs::remove_file(input)?;
        Ok(script)
    }

    /// The workload's subscriptions, and its first `events` quotes.
    pub(super) fn of(bench: &Bench, workload: Workload, events: usize) -> Result<Self> {
        Self::new(bench, workload.subscriptions().collect(), workload.quotes().take(events).collect())
    }

    /// The statements that create the subscriptions.
    pub(super) fn statements(&self) -> String {
        self.subscriptions.iter().map(Subscription::statement).collect()
    }

    /// Writes the file from which a peer builds the subscriptions, and returns its path.
    pub(super) fn write_constants(&self, bench: &Bench) -> Result<PathBuf> {
        let path = bench.path("constants.jsonl");
        write_constants(&path, &self.subscriptions).map(|()| path)
    }

    /// Each quote as the value of a record.
    pub(super) fn json(&self) -> Vec<Vec<u8>> {
        self.quotes.iter().map(|quote| quote.to_string().into_bytes()).collect()
    }

    pub(super) fn rows(&self) -> usize {
        self.wanted.lines().count()
    }
}
