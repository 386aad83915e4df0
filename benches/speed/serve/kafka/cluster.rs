//! A cluster with default settings on topics of its own, which runs one script. It measures the nodes' work, and checks
//! their rows.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::script::{SOURCE, Script};
use super::subscriber::{Received, Subscriber};
use super::topic::Topic;
use crate::bench::Bench;
use crate::serve::broker::Broker;
use crate::serve::server::Server;
use crate::serve::{rows, stream_with, wait_until};
use crate::usage::cpu_seconds_of;

/// Running nodes and their topics. Dropping it kills the nodes, and then deletes the topics.
pub(super) struct Cluster<'a> {
    nodes: Vec<Server>,
    /// The topic of quotes. The cluster has its name, so the cluster's own topics are deleted with it.
    pub(super) source: Topic<'a>,
    script: &'a Script,
}

/// The growth of one node's counters.
#[derive(Clone, Copy)]
pub(super) struct NodeWork {
    pub(super) cpu_seconds: f64,
    /// The events that its dispatchers have handled.
    pub(super) decoded: f64,
    /// The events that its cells have handled.
    pub(super) matched: f64,
    pub(super) transactions: f64,
}

/// What the nodes and the broker did during a measurement.
pub(super) struct Work {
    pub(super) nodes: Vec<NodeWork>,
    /// `None` if the broker's process is unknown.
    pub(super) broker_seconds: Option<f64>,
}

impl Work {
    /// The sum of one counter over the nodes.
    pub(super) fn total(&self, counter: fn(&NodeWork) -> f64) -> f64 {
        self.nodes.iter().map(counter).sum()
    }
}

impl<'a> Cluster<'a> {
    /// Starts the nodes, and waits until they share the cells evenly and have the script's statements. `options` are
    /// those of the stream, besides its topic.
    pub(super) fn start(
        bench: &Bench,
        broker: &'a Broker,
        nodes: usize,
        script: &'a Script,
        options: &str,
    ) -> Result<Self> {
        let mut cluster = Self { nodes: Vec::new(), source: Topic::for_quotes(broker)?, script };
        let name = &cluster.source.name;
        let schemas = bench.scratch.path().to_str().context("the scratch directory's path is not UTF-8")?;
        for node in (0..nodes).map(|index| format!("{name}-{index}")) {
            let flags = ["--kafka", &broker.address, "--cluster", name, "--node-name", &node, "--schema-dir", schemas];
            cluster.nodes.push(Server::start(bench, &bench.path(&node), &flags)?);
        }
        let first = &cluster.nodes[0];
        wait_until("the nodes to share the cells evenly", || {
            let view = first.get_json("/v1/cluster")?;
            let all = |part: &str| view[part].as_array().cloned().unwrap_or_default();
            let is_even = all("nodes").iter().all(|node| node["cells"] == all("cells").len() / nodes);
            Ok(all("nodes").len() == nodes && is_even && all("cells").iter().all(|cell| cell["state"] == "running"))
        })?;
        first.create(&(stream_with(&SOURCE, &format!("topic = '{name}', {options}")) + &script.statements()))?;
        first.await_no_lag()?;
        Ok(cluster)
    }

    /// Creates more statements, and waits until they have caught up.
    pub(super) fn create(&self, statements: &str) -> Result<()> {
        self.nodes[0].create(statements)?;
        wait_until("the statements to catch up", || Ok(self.nodes[0].metric("catch_ups")? == 0.0))
    }

    /// Returns the work that is done during `action`, and the result of `action`.
    pub(super) fn work_during<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<(Work, T)> {
        let before = self.counters()?;
        let (broker_seconds, result) = self.source.broker.cpu_seconds_during(action)?;
        let growth = |(now, then): (NodeWork, NodeWork)| NodeWork {
            cpu_seconds: now.cpu_seconds - then.cpu_seconds,
            decoded: now.decoded - then.decoded,
            matched: now.matched - then.matched,
            transactions: now.transactions - then.transactions,
        };
        Ok((Work { nodes: self.counters()?.into_iter().zip(before).map(growth).collect(), broker_seconds }, result))
    }

    /// Each node's work since it started.
    fn counters(&self) -> Result<Vec<NodeWork>> {
        let counters = |node: &Server| {
            Ok(NodeWork {
                cpu_seconds: cpu_seconds_of(node.pid())?,
                decoded: node.metric("events_dispatched_total")?,
                matched: node.metric("cell_events_total")?,
                transactions: node.metric("commit_duration_seconds_count")?,
            })
        };
        self.nodes.iter().map(counters).collect()
    }

    /// Calls `publish` with the start time, and measures until the script's rows have come. Fails on any other rows.
    pub(super) fn observe(&self, publish: impl FnOnce(Instant) -> Result<()>) -> Result<(Work, Received)> {
        let subscriber = Subscriber::new(self.source.broker, &format!("{}.matches", self.source.name))?;
        let (work, received) = self.work_during(|| {
            let received = subscriber.collect(self.script.rows(), publish)?;
            self.nodes[0].await_no_lag().map(|()| received)
        })?;
        rows::ensure_same(&rows::parse(&received.lines)?, &rows::parse(&self.script.wanted)?)?;
        subscriber.ensure_no_more(Duration::from_millis(500))?;
        Ok((work, received))
    }

    /// Kills the nodes, and returns the topic of quotes.
    pub(super) fn into_source(self) -> Topic<'a> {
        self.source
    }
}
