//! Measures a cluster on Kafka, with exactly-once delivery: a node's speed beside that of a consumer that only decodes,
//! the latency of rows, and how more nodes share the work.

use std::fs;
use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rdkafka::Message;
use surmise_engine::Catalog;
use surmise_event::{Origin, Timestamp, Value};
use surmise_format::{Decoder, Record, RecordContext};

use super::broker::Broker;
use super::cluster::{Cluster, NodeCounters, PARTITIONS, PublishOutcome};
use super::rows::{Row, rows_of_run};
use super::{TIMEOUT, closing_event, millis, quantile};
use crate::bench::Bench;
use crate::figures::{at_least, at_most, median, three_digits, with_commas};
use crate::report::{Report, Table};
use crate::usage::own_cpu_seconds;
use crate::workload::{Kind, Workload};

/// The number of plain filters, each on a symbol of its own. Their rows are there to measure latency.
const FILTERS: usize = 10;
const IDLE_SECONDS: u64 = 5;

/// The input that every cluster gets, and the rows that it must give.
struct Scenario<'a> {
    bench: &'a Bench,
    broker: Broker,
    workload: Workload,
    subscriptions: String,
    /// The quotes, followed by a closing event for each partition.
    events: Vec<String>,
    /// The time of the first quote, in milliseconds.
    first_ts: i64,
    wanted: Vec<Row>,
}

impl<'a> Scenario<'a> {
    fn prepare(bench: &'a Bench) -> Result<Self> {
        let workload = Workload::sized(Kind::Many, 10_000);
        let count = bench.full_or_quick(4_000_000, 400_000);
        let filter = |index| {
            format!("CREATE SUBSCRIPTION filter_{index} AS SELECT price FROM quotes WHERE symbol = 'S{index:04}';\n")
        };
        let patterns = workload.subscriptions().map(|subscription| subscription.statement());
        let subscriptions = String::from_iter(patterns.chain((0..FILTERS).map(filter)));
        let program = bench.path("kafka.cepsl");
        fs::write(&program, workload.stream() + &subscriptions)?;
        let wanted = rows_of_run(bench, &program, &bench.quotes(&workload, count)?)?;
        let first_ts = workload.quotes().next().context("there are no quotes")?.ts;
        let closing = std::iter::repeat_n(closing_event(first_ts + count as i64), PARTITIONS);
        let events = workload.quotes().take(count).map(|quote| quote.to_string()).chain(closing).collect();
        Ok(Self { bench, broker: Broker::find(bench)?, workload, subscriptions, events, first_ts, wanted })
    }

    /// Starts a cluster of this many nodes, with the scenario's statements.
    fn cluster(&self, nodes: usize) -> Result<Cluster<'_>> {
        let cluster = Cluster::start(self.bench, &self.broker, nodes)?;
        cluster.create(&self.workload, &self.subscriptions).map(|()| cluster)
    }

    /// The CPU seconds of a consumer that decodes the topic's events, and does nothing else.
    fn decode_alone(&self, topic: &str) -> Result<f64> {
        let proposal = Catalog::default().propose(&self.workload.stream());
        let stream = proposal.map_err(|refusal| anyhow!("{}", refusal.errors[0].message))?.change.added.remove(0);
        let schema = stream.definition.schema();
        let decoder = Decoder::new(schema.clone());
        let mut values = vec![Value::Null; schema.columns.len()];
        let consume = || {
            let consumer = self.broker.consumer(topic)?;
            for _ in &self.events {
                let record = consumer.poll(TIMEOUT).context("the events did not come")??;
                let partition = record.partition() as u32;
                let offset = record.offset() as u64;
                let origin = Origin { source: stream.id, partition, offset };
                let stamp = RecordContext { origin, version: stream.version, record_time: Timestamp::EPOCH };
                values.fill(Value::Null);
                let record = Record::json(record.payload().unwrap_or_default());
                black_box(decoder.decode_partly(&record, stamp, &mut values)?.strict()?);
            }
            Ok(consumer)
        };
        Ok(own_cpu_seconds(consume)?.0)
    }

    fn events_per(&self, seconds: f64) -> f64 {
        self.events.len() as f64 / seconds
    }
}

/// The time from the start of publishing to the last row.
fn wall_seconds(outcome: &PublishOutcome) -> f64 {
    outcome.arrivals.last().map_or(f64::NAN, |last| last.duration_since(outcome.started).as_secs_f64())
}

pub(crate) fn kafka(bench: &Bench) -> Result<Report> {
    let scenario = Scenario::prepare(bench)?;
    let mut decode_only = Vec::new();
    let mut lone_node = Vec::new();
    let mut wall = Vec::new();
    for _ in 0..bench.rounds(3) {
        let mut cluster = scenario.cluster(1)?;
        let outcome = cluster.publish_at_once(&scenario.events, &scenario.wanted)?;
        cluster.kill_nodes();
        decode_only.push(scenario.decode_alone(&cluster.source())?);
        wall.push(wall_seconds(&outcome));
        lone_node.push(outcome.work[0]);
    }
    let ratio = median(decode_only.iter().zip(&lone_node).map(|(decode_only, node)| decode_only / node.cpu_seconds));
    lone_node.sort_by(|a, b| a.cpu_seconds.total_cmp(&b.cpu_seconds));
    let node = lone_node[lone_node.len() / 2];
    let top_rate = scenario.events_per(median(wall));
    let mut speed = Table::new(&[
        "Workload",
        "Rows",
        "Consumer that only decodes, events per CPU-second",
        "Node, events per CPU-second",
        "Ratio",
        "Target",
        "Node's top rate, events a second",
    ]);
    let [decode_only, node_rate] =
        [median(decode_only), node.cpu_seconds].map(|seconds| three_digits(scenario.events_per(seconds)));
    let name = scenario.workload.to_string();
    let rows = with_commas(scenario.wanted.len() as f64);
    speed.row(
        "many",
        [name, rows, decode_only, node_rate, format!("{ratio:.2}"), at_least(0.4, ratio), three_digits(top_rate)],
    );
    let (latency, steady) = latency(&scenario, top_rate / 2.0)?;
    let report = Report::default().table("kafka-speed", speed).table("kafka-latency", latency);
    Ok(report.table("kafka-steady", steady).table("kafka-nodes", more_nodes(&scenario, node)?))
}

/// Measures one node at `rate` events a second. Returns a table of the rows' latency, and a table of the node's CPU use
/// and transactions at that rate and when idle.
fn latency(scenario: &Scenario<'_>, rate: f64) -> Result<(Table, Table)> {
    let cluster = scenario.cluster(1)?;
    let outcome = cluster.publish_steadily(&scenario.events, rate, &scenario.wanted)?;
    let mut latency = Table::new(&["Rows of", "Rows", "Median", "99th percentile", "Longest", "Target, ms"]);
    for (label, is_filter) in [("Filters", true), ("Patterns", false)] {
        let mut delays = Vec::new();
        for (row, arrival) in outcome.rows.iter().zip(&outcome.arrivals) {
            if row.stream.starts_with("filter_") == is_filter {
                let due = (row.ts()? - scenario.first_ts) as f64 / rate;
                delays.push(arrival.duration_since(outcome.started).as_secs_f64() - due);
            }
        }
        let figures = [0.5, 0.99, 1.0].map(|share| millis(quantile(&delays, share)));
        let target = is_filter.then(|| at_most(250.0, quantile(&delays, 0.99) * 1e3));
        latency
            .row(label, [label.to_owned(), with_commas(delays.len() as f64)].into_iter().chain(figures).chain(target));
    }
    let mut steady = Table::new(&["Events a second", "Node's cores in use", "Transactions a second"]);
    let work = outcome.work[0];
    let seconds = wall_seconds(&outcome);
    steady.row("half", [rate, work.cpu_seconds / seconds, work.transactions / seconds].map(three_digits));
    let before = cluster.work()?[0];
    sleep(Duration::from_secs(IDLE_SECONDS));
    let after = cluster.work()?[0];
    let idle = [0.0, after.cpu_seconds - before.cpu_seconds, after.transactions - before.transactions];
    steady.row("idle", idle.map(|total| three_digits(total / IDLE_SECONDS as f64)));
    Ok((latency, steady))
}

/// A table of how evenly 1, 2 and 4 nodes share the work. `lone_node` is the measurement of a single node.
fn more_nodes(scenario: &Scenario<'_>, lone_node: NodeCounters) -> Result<Table> {
    let mut table = Table::new(&[
        "Nodes",
        "Busiest node, CPU-seconds",
        "As a share of one node's",
        "Most events decoded by a node",
        "Most events matched by a node",
        "All nodes, CPU-seconds",
    ]);
    for nodes in [1, 2, 4] {
        let work = match nodes {
            1 => vec![lone_node],
            _ => scenario.cluster(nodes)?.publish_at_once(&scenario.events, &scenario.wanted)?.work,
        };
        let max_of = |of: fn(&NodeCounters) -> f64| work.iter().map(of).fold(0.0, f64::max);
        let busiest = max_of(|work| work.cpu_seconds);
        let all = work.iter().map(|work| work.cpu_seconds).sum();
        let [decoded, matched] = [max_of(|work| work.decoded), max_of(|work| work.matched)].map(with_commas);
        let share = format!("{:.2}", busiest / lone_node.cpu_seconds);
        table.row(nodes, [nodes.to_string(), three_digits(busiest), share, decoded, matched, three_digits(all)]);
    }
    Ok(table)
}
