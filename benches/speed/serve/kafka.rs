//! Through Kafka, exactly once: a node beside a consumer that only decodes, latency, and more nodes.

use std::fs;
use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rdkafka::Message;
use surmise_engine::Catalog;
use surmise_event::{Origin, Timestamp, Value};
use surmise_format::{Decoder, Record, Stamp};

use super::broker::Broker;
use super::cluster::{Cluster, Outcome, PARTITIONS, Work};
use super::rows::{Row, rows_of_run};
use super::{PATIENCE, closing_event, millis, quantile};
use crate::bench::Bench;
use crate::figures::{at_least, at_most, grouped, median, rounded};
use crate::report::{Report, Table};
use crate::usage::own_cpu_seconds;
use crate::workload::{Kind, Workload};

/// They are there to be timed, each on a symbol of its own.
const FILTERS: usize = 10;
const IDLE_SECONDS: u64 = 5;

/// What every cluster is given, and what it must give.
struct Trial<'a> {
    bench: &'a Bench,
    broker: Broker,
    workload: Workload,
    subscriptions: String,
    /// The last ones close each partition.
    events: Vec<String>,
    first_ts: i64,
    wanted: Vec<Row>,
}

impl<'a> Trial<'a> {
    fn prepare(bench: &'a Bench) -> Result<Self> {
        let (workload, count) = (Workload::sized(Kind::Many, 10_000), bench.full_or_quick(4_000_000, 400_000));
        let filter = |index| {
            format!("CREATE SUBSCRIPTION filter_{index} AS SELECT price FROM quotes WHERE symbol = 'S{index:04}';\n")
        };
        let patterns = workload.subscriptions().map(|subscription| subscription.statement());
        let (subscriptions, program) =
            (String::from_iter(patterns.chain((0..FILTERS).map(filter))), bench.path("kafka.cepsl"));
        fs::write(&program, workload.stream() + &subscriptions)?;
        let wanted = rows_of_run(bench, &program, &bench.quotes(&workload, count)?)?;
        let first_ts = workload.quotes().next().context("there are no quotes")?.ts;
        let closing = std::iter::repeat_n(closing_event(first_ts + count as i64), PARTITIONS);
        let events = workload.quotes().take(count).map(|quote| quote.to_string()).chain(closing).collect();
        Ok(Self { bench, broker: Broker::find(bench)?, workload, subscriptions, events, first_ts, wanted })
    }

    fn cluster(&self, nodes: usize) -> Result<Cluster<'_>> {
        let cluster = Cluster::start(self.bench, &self.broker, nodes)?;
        cluster.create(&self.workload, &self.subscriptions).map(|()| cluster)
    }

    /// The CPU seconds of a consumer that decodes the topic's events, and does nothing else.
    fn decode_alone(&self, topic: &str) -> Result<f64> {
        let proposal = Catalog::default().propose(&self.workload.stream());
        let stream = proposal.map_err(|refusal| anyhow!("{}", refusal.errors[0].message))?.change.added.remove(0);
        let schema = stream.definition.schema();
        let (decoder, mut values) = (Decoder::new(schema.clone()), vec![Value::Null; schema.columns.len()]);
        let consume = || {
            let consumer = self.broker.consumer(topic)?;
            for _ in &self.events {
                let record = consumer.poll(PATIENCE).context("the events did not come")??;
                let (partition, offset) = (record.partition() as u32, record.offset() as u64);
                let origin = Origin { source: stream.id, partition, offset };
                let stamp = Stamp { origin, version: stream.version, record_time: Timestamp::EPOCH };
                values.fill(Value::Null);
                black_box(decoder.decode_into(
                    &Record::json(record.payload().unwrap_or_default()),
                    stamp,
                    &mut values,
                )?);
            }
            Ok(consumer)
        };
        Ok(own_cpu_seconds(consume)?.0)
    }

    fn events_per(&self, seconds: f64) -> f64 {
        self.events.len() as f64 / seconds
    }
}

fn wall_seconds(outcome: &Outcome) -> f64 {
    outcome.arrivals.last().map_or(f64::NAN, |last| last.duration_since(outcome.started).as_secs_f64())
}

pub(crate) fn kafka(bench: &Bench) -> Result<Report> {
    let trial = Trial::prepare(bench)?;
    let (mut alone, mut lone_node, mut wall) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..bench.rounds(3) {
        let mut cluster = trial.cluster(1)?;
        let outcome = cluster.publish_at_once(&trial.events, &trial.wanted)?;
        cluster.end_nodes();
        alone.push(trial.decode_alone(&cluster.source())?);
        wall.push(wall_seconds(&outcome));
        lone_node.push(outcome.work[0]);
    }
    let ratio = median(alone.iter().zip(&lone_node).map(|(alone, node)| alone / node.cpu_seconds));
    lone_node.sort_by(|a, b| a.cpu_seconds.total_cmp(&b.cpu_seconds));
    let (node, top_rate) = (lone_node[lone_node.len() / 2], trial.events_per(median(wall)));
    let mut speed = Table::new(&[
        "Workload",
        "Rows",
        "Consumer that only decodes, events per CPU-second",
        "Node, events per CPU-second",
        "Ratio",
        "Target",
        "Node's top rate, events a second",
    ]);
    let [alone, own] = [median(alone), node.cpu_seconds].map(|seconds| rounded(trial.events_per(seconds)));
    let (name, rows) = (trial.workload.to_string(), grouped(trial.wanted.len() as f64));
    speed.row("many", [name, rows, alone, own, format!("{ratio:.2}"), at_least(0.4, ratio), rounded(top_rate)]);
    let (latency, steady) = latency(&trial, top_rate / 2.0)?;
    let report = Report::default().table("kafka-speed", speed).table("kafka-latency", latency);
    Ok(report.table("kafka-steady", steady).table("kafka-nodes", more_nodes(&trial, node)?))
}

/// Also says what the node spends at that rate, and with no events.
fn latency(trial: &Trial<'_>, rate: f64) -> Result<(Table, Table)> {
    let cluster = trial.cluster(1)?;
    let outcome = cluster.publish_steadily(&trial.events, rate, &trial.wanted)?;
    let mut latency = Table::new(&["Rows of", "Rows", "Median", "99th percentile", "Longest", "Target, ms"]);
    for (label, is_filter) in [("Filters", true), ("Patterns", false)] {
        let mut delays = Vec::new();
        for (row, arrival) in outcome.rows.iter().zip(&outcome.arrivals) {
            if row.stream.starts_with("filter_") == is_filter {
                let due = (row.ts()? - trial.first_ts) as f64 / rate;
                delays.push(arrival.duration_since(outcome.started).as_secs_f64() - due);
            }
        }
        let figures = [0.5, 0.99, 1.0].map(|share| millis(quantile(&delays, share)));
        let target = is_filter.then(|| at_most(250.0, quantile(&delays, 0.99) * 1e3));
        latency.row(label, [label.to_owned(), grouped(delays.len() as f64)].into_iter().chain(figures).chain(target));
    }
    let mut steady = Table::new(&["Events a second", "Node's cores in use", "Transactions a second"]);
    let (work, seconds) = (outcome.work[0], wall_seconds(&outcome));
    steady.row("half", [rate, work.cpu_seconds / seconds, work.transactions / seconds].map(rounded));
    let before = cluster.work()?[0];
    sleep(Duration::from_secs(IDLE_SECONDS));
    let after = cluster.work()?[0];
    let idle = [0.0, after.cpu_seconds - before.cpu_seconds, after.transactions - before.transactions];
    steady.row("idle", idle.map(|total| rounded(total / IDLE_SECONDS as f64)));
    Ok((latency, steady))
}

fn more_nodes(trial: &Trial<'_>, lone_node: Work) -> Result<Table> {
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
            _ => trial.cluster(nodes)?.publish_at_once(&trial.events, &trial.wanted)?.work,
        };
        let most = |of: fn(&Work) -> f64| work.iter().map(of).fold(0.0, f64::max);
        let (busiest, all) = (most(|work| work.cpu_seconds), work.iter().map(|work| work.cpu_seconds).sum());
        let [decoded, matched] = [most(|work| work.decoded), most(|work| work.matched)].map(grouped);
        let share = format!("{:.2}", busiest / lone_node.cpu_seconds);
        table.row(nodes, [nodes.to_string(), rounded(busiest), share, decoded, matched, rounded(all)]);
    }
    Ok(table)
}
