//! Measures a cluster as it works through quotes that have all appeared at once.

use anyhow::Result;

use super::avro;
use super::cluster::{Cluster, Work};
use super::script::Script;
use super::topic::Topic;
use crate::bench::Bench;
use crate::serve::broker::Broker;

/// A script's quotes, encoded as records.
pub(super) struct Backlog<'a> {
    script: &'a Script,
    records: Vec<Vec<u8>>,
    /// The options of the stream that reads the records.
    options: String,
}

/// The work from the moment when a backlog appeared until its last row.
pub(super) struct Drained {
    pub(super) work: Work,
    pub(super) wall_seconds: f64,
}

/// The stream never goes idle, so that the wait for a backlog makes no quote late. Its lateness is fixed, as Flink's is.
const NEVER_IDLE: &str = "idle = NEVER, lateness = 1s";

impl<'a> Backlog<'a> {
    pub(super) fn json(script: &'a Script) -> Self {
        Self { script, records: script.json(), options: NEVER_IDLE.into() }
    }

    pub(super) fn avro(bench: &Bench, script: &'a Script) -> Result<Self> {
        const FILE: &str = "quote.avsc";
        std::fs::write(bench.path(FILE), avro::SCHEMA)?;
        Ok(Self { script, records: avro::encode(&script.quotes)?, options: format!("{NEVER_IDLE}, schema = '{FILE}'") })
    }

    /// The mean size of a record's value.
    pub(super) fn bytes_per_event(&self) -> f64 {
        self.records.iter().map(Vec::len).sum::<usize>() as f64 / self.records.len() as f64
    }

    /// Has a new cluster of this many nodes work through the records. Also returns the topic that holds them.
    pub(super) fn drain(&self, bench: &Bench, broker: &'a Broker, nodes: usize) -> Result<(Drained, Topic<'a>)> {
        let cluster = Cluster::start(bench, broker, nodes, self.script, &self.options)?;
        let commit = cluster.source.stage(&self.records)?;
        let (work, received) = cluster.observe(|_| commit())?;
        Ok((Drained { work, wall_seconds: received.wall_seconds() }, cluster.into_source()))
    }
}
