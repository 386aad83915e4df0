//! Measures a node's events per CPU-second from Kafka to Kafka. In each round a Flink job, the node on JSON, a consumer
//! that only decodes, and the node on Avro take turns.

use std::hint::black_box;

use anyhow::{Context, Result, anyhow};
use rdkafka::Message;
use surmise_engine::Catalog;
use surmise_event::{Origin, Timestamp, Value};
use surmise_format::{Decoder, Record, RecordContext};

use super::backlog::{Backlog, Drained};
use super::flink::{BacklogJob, Flink};
use super::script::{SOURCE, Script};
use super::topic::Topic;
use crate::bench::Bench;
use crate::figures::{at_least, format_range, median, ratios, three_digits, with_commas};
use crate::peers::WarmUp;
use crate::report::{Report, Table};
use crate::serve::TIMEOUT;
use crate::serve::broker::Broker;
use crate::usage::own_cpu_seconds;
use crate::workload::{Kind, Workload};

const WORKLOADS: [Workload; 2] = [Workload::new(Kind::Sequence), Workload::new(Kind::Many)];
/// Flink reads only this many of the quotes, which takes it about as long as the node takes for all.
const FLINK_EVENTS: usize = 400_000;
/// The targets for the node's rate, as multiples of the others' rates.
const MIN_RATIO_TO_FLINK: f64 = 10.0;
const MIN_RATIO_TO_CONSUMER: f64 = 0.7;

/// One contender's figures, with an entry for each round.
#[derive(Default)]
struct Rounds {
    /// Events per CPU-second.
    rates: Vec<f64>,
    /// The broker's CPU seconds for a million events. Empty if the broker's process is unknown.
    broker_costs: Vec<f64>,
    /// Events per second of the clock. Only the node has these.
    top_rates: Vec<f64>,
}

impl Rounds {
    fn add(&mut self, events: usize, cpu_seconds: f64, broker_seconds: Option<f64>) {
        self.rates.push(events as f64 / cpu_seconds);
        self.broker_costs.extend(broker_seconds.map(|seconds| seconds * 1e6 / events as f64));
    }

    fn add_node(&mut self, events: usize, Drained { work, wall_seconds }: Drained) {
        self.add(events, work.total(|node| node.cpu_seconds), work.broker_seconds);
        self.top_rates.push(events as f64 / wall_seconds);
    }

    /// The cells for the rates of both, for the ratio of `self` to `other`, and for the target of that ratio.
    fn compare(&self, other: &Self, target: Option<f64>) -> impl Iterator<Item = String> + use<> {
        let each_round = ratios(&self.rates, &other.rates);
        let ratio = median(each_round.iter().copied());
        let ratio_cell = format!("**{}** ({})", three_digits(ratio), format_range(&each_round));
        let cells = [median_cell(&other.rates), median_cell(&self.rates), ratio_cell];
        cells.into_iter().chain(target.map(|target| at_least(target, ratio)))
    }
}

/// The median of the values, or an empty cell if there are none.
fn median_cell(values: &[f64]) -> String {
    if values.is_empty() { String::new() } else { three_digits(median(values.iter().copied())) }
}

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let mut beside_flink =
        Table::new(&["Workload", "Equal rows", "Flink's rate", "Surmise's rate", "Ratio (range)", "Target"]);
    let mut beside_consumer = Table::new(&[
        "Workload",
        "Rows",
        "The consumer's rate",
        "Surmise's rate",
        "Ratio (range)",
        "Target",
        "Surmise's events a second",
    ]);
    let mut formats =
        Table::new(&["Workload", "Rate on JSON", "Rate on Avro", "Ratio (range)", "Bytes of JSON", "Bytes of Avro"]);
    let mut broker_costs = Table::new(&["Workload", "Flink", "The consumer", "Surmise on JSON", "Surmise on Avro"]);
    let flink = Flink::build(bench);
    let broker = Broker::find(bench)?;
    for workload in WORKLOADS.into_iter().filter(|workload| bench.wants(workload.kind)) {
        let script = Script::of(bench, workload, bench.events())?;
        let events = script.quotes.len();
        let backlogs = [Backlog::json(&script), Backlog::avro(bench, &script)?];
        let start_job = |flink: &Flink| {
            let events = bench.full_or_quick(FLINK_EVENTS, bench.events());
            flink.start_on_backlog(&broker, Script::of(bench, workload, events)?)
        };
        let mut job = flink.as_ref().map(start_job).transpose()?;
        let mut warm_up = WarmUp::new(bench);
        let [mut theirs, mut consumer, mut on_json, mut on_avro] = <[Rounds; 4]>::default();
        for _ in 0..bench.rounds(3) {
            if let Some(job) = &mut job {
                add_warm_pass(&mut theirs, job, &broker, &mut warm_up).context("in Flink's job")?;
            }
            let (drained, topic) = backlogs[0].drain(bench, &broker, 1)?;
            on_json.add_node(events, drained);
            let (broker_seconds, cpu_seconds) = broker.cpu_seconds_during(|| decode_alone(&topic, events))?;
            consumer.add(events, cpu_seconds, broker_seconds);
            drop(topic);
            on_avro.add_node(events, backlogs[1].drain(bench, &broker, 1)?.0);
        }

        let add_line = |table: &mut Table, cells: Vec<String>| {
            table.row(workload.kind, [workload.to_string()].into_iter().chain(cells));
        };
        let compare = |rows: usize, other, target| {
            Vec::from_iter([with_commas(rows as f64)].into_iter().chain(on_json.compare(other, Some(target))))
        };
        let flink_cells = job.map(|job| compare(job.rows(), &theirs, MIN_RATIO_TO_FLINK));
        add_line(&mut beside_flink, flink_cells.unwrap_or_else(|| vec!["**could not be built**".into()]));
        let mut consumer_cells = compare(script.rows(), &consumer, MIN_RATIO_TO_CONSUMER);
        consumer_cells.push(median_cell(&on_json.top_rates));
        add_line(&mut beside_consumer, consumer_cells);
        let sizes = backlogs.iter().map(|backlog| three_digits(backlog.bytes_per_event()));
        add_line(&mut formats, on_avro.compare(&on_json, None).chain(sizes).collect());
        let contenders = [&theirs, &consumer, &on_json, &on_avro];
        add_line(&mut broker_costs, contenders.map(|rounds| median_cell(&rounds.broker_costs)).into());
    }
    let report = Report::default().table("kafka-flink", beside_flink).table("kafka-consumer", beside_consumer);
    Ok(report.table("kafka-avro", formats).table("kafka-broker", broker_costs))
}

/// Repeats Flink's job until its JVM is warm, and adds that pass to `rounds`.
fn add_warm_pass(rounds: &mut Rounds, job: &mut BacklogJob, broker: &Broker, warm_up: &mut WarmUp) -> Result<()> {
    loop {
        let (pass, broker_seconds) = job.pass(broker)?;
        if warm_up.is_over_with(&pass) {
            rounds.add(pass.events, pass.cpu_seconds, broker_seconds);
            return Ok(());
        }
    }
}

/// The CPU seconds of a consumer that decodes this many of the topic's quotes, and does nothing else.
fn decode_alone(topic: &Topic, events: usize) -> Result<f64> {
    let proposal = Catalog::default().propose(&SOURCE.stream());
    let stream = proposal.map_err(|refusal| anyhow!("{}", refusal.errors[0].message))?.change.added.remove(0);
    let schema = stream.definition.schema();
    let decoder = Decoder::new(schema.clone());
    let mut values = vec![Value::Null; schema.columns.len()];
    let consume = || {
        let consumer = topic.broker.consumer(&topic.name)?;
        for _ in 0..events {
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
