//! Drives the Flink jobs that read from Kafka and write to it, exactly once.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::script::Script;
use super::subscriber::Subscriber;
use super::topic::Topic;
use crate::bench::Bench;
use crate::peers::harness::{Harness, PassResult, Peer, PeerProcess};
use crate::peers::{ok_or_warn, rows};
use crate::serve::broker::Broker;

/// The interval between the checkpoints of the job whose latency is measured.
pub(super) const LIVE_CHECKPOINTS: Duration = Duration::from_secs(1);
/// The interval between the checkpoints of a job whose CPU time is measured. A longer one costs Flink less.
const BACKLOG_CHECKPOINTS: Duration = Duration::from_secs(10);

pub(super) struct Flink<'a> {
    bench: &'a Bench,
    harness: Harness,
}

/// A JVM that runs a job over the same backlog for each pass.
pub(super) struct BacklogJob<'a> {
    process: PeerProcess,
    script: Script,
    subscriber: Subscriber,
    _topics: [Topic<'a>; 2],
}

impl<'a> Flink<'a> {
    /// Returns `None`, after a warning, if Flink cannot be built.
    pub(super) fn build(bench: &'a Bench) -> Option<Self> {
        ok_or_warn(Peer::FlinkOnKafka, Peer::FlinkOnKafka.build()).map(|harness| Self { bench, harness })
    }

    /// Starts a job that follows `source` until it is dropped, and waits until it runs.
    pub(super) fn start_live(&self, script: &Script, source: &Topic, sink: &Topic) -> Result<PeerProcess> {
        let mut process = self.start("live", LIVE_CHECKPOINTS, script, source, sink)?;
        process.answer().map(|_| process)
    }

    /// Publishes the script's quotes, and starts the JVM that will work through them.
    pub(super) fn start_on_backlog<'b>(&self, broker: &'b Broker, script: Script) -> Result<BacklogJob<'b>> {
        let [source, sink] = [Topic::for_quotes(broker)?, Topic::for_rows(broker)?];
        source.stage(&script.json())?()?;
        let process = self.start("backlog", BACKLOG_CHECKPOINTS, &script, &source, &sink)?;
        Ok(BacklogJob { process, script, subscriber: Subscriber::new(broker, &sink.name)?, _topics: [source, sink] })
    }

    fn start(
        &self,
        mode: &str,
        checkpoints: Duration,
        script: &Script,
        source: &Topic,
        sink: &Topic,
    ) -> Result<PeerProcess> {
        let paths = [script.write_constants(self.bench)?, self.bench.path(&sink.name)];
        let [constants, state] = paths.map(|path| path.display().to_string());
        let interval = checkpoints.as_millis().to_string();
        self.harness.start_with([mode, &constants, &source.broker.address, &source.name, &sink.name, &state, &interval])
    }
}

impl BacklogJob<'_> {
    /// The number of rows, on which Flink and `surmise run` agree in every pass.
    pub(super) fn rows(&self) -> usize {
        self.script.rows()
    }

    /// Runs the job once, and checks its rows. Also returns the CPU seconds of `broker` meanwhile, if they are known.
    pub(super) fn pass(&mut self, broker: &Broker) -> Result<(PassResult, Option<f64>)> {
        let mut pass = None;
        let (broker_seconds, received) = broker.cpu_seconds_during(|| {
            self.subscriber.collect(self.script.rows(), |_| self.process.pass().map(|result| pass = Some(result)))
        })?;
        let pass = pass.expect("`collect` has run the pass");
        ensure!(pass.events == self.script.quotes.len(), "Flink read {} quotes", pass.events);
        rows::ensure_same(&self.script.wanted, &received.lines)?;
        self.subscriber.ensure_no_more(Duration::from_millis(500))?;
        Ok((pass, broker_seconds))
    }
}
