//! Measures how long a row takes from a producer to a `read_committed` consumer, through two nodes. `beside_relay`
//! compares that with a bare relay, `beside_flink` with a Flink job, and `with_lookup` shows what a lookup adds.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;

use super::cluster::{Cluster, Work};
use super::flink::{self, Flink};
use super::relay::while_relaying;
use super::script::Script;
use super::subscriber::{Received, Subscriber};
use super::topic::Topic;
use crate::bench::Bench;
use crate::figures::{met_or_missed, three_digits, with_commas};
use crate::peers::rows::ensure_same;
use crate::report::{Report, Table};
use crate::serve::broker::Broker;
use crate::serve::{millis, quantile};
use crate::workload::bursts::{self, FILTER, INTERVAL, MAX_FILTERED_VOLUME, PATTERN, QUOTES_PER_BURST};

const NODES: usize = 2;
/// Each subscription's label, and the seconds that its target allows on top of twice the relay's median.
const SUBSCRIPTIONS: [(&str, &str, f64); 2] = [(FILTER, "A filter", 0.010), (PATTERN, "A pattern", 0.030)];
/// The target for the 99th percentile, as a multiple of that for the median.
const TAIL_FACTOR: f64 = 3.0;

/// The most seconds that a lookup may add to a filter's median.
const LOOKUP_ALLOWANCE: f64 = 0.050;

/// The bursts that each contender gets in a round.
struct Load<'a> {
    bench: &'a Bench,
    broker: Broker,
    script: Script,
    records: Vec<Vec<u8>>,
    /// The rows of the bursts that are due in this first stretch are checked, but not timed.
    warm_up: Duration,
}

/// The latency in seconds of every timed row, by the name of its subscription.
#[derive(Default)]
struct Latencies(BTreeMap<String, Vec<f64>>);

impl Latencies {
    /// Adds the rows of a round. A row's time is that of the burst which completed it.
    fn add(&mut self, received: &Received, warm_up: Duration) -> Result<()> {
        #[derive(Deserialize)]
        struct Row<'a> {
            stream: String,
            time: &'a str,
        }
        for (line, arrival) in received.lines.lines().zip(&received.arrivals) {
            let Row { stream, time } = serde_json::from_str(line)?;
            let due = bursts::due(time.parse::<Timestamp>()?.as_millisecond());
            if due >= warm_up {
                self.0.entry(stream).or_default().push(arrival.duration_since(received.started + due).as_secs_f64());
            }
        }
        Ok(())
    }

    /// The number of a subscription's rows, and their median and 99th percentile.
    fn summary(&self, name: &str) -> Result<(String, [f64; 2])> {
        let seconds = self.0.get(name).with_context(|| format!("no row of {name} was timed"))?;
        Ok((with_commas(seconds.len() as f64), [0.5, 0.99].map(|share| quantile(seconds, share))))
    }
}

impl<'a> Load<'a> {
    fn new(bench: &'a Bench, warm_up_seconds: u64, timed_seconds: u64) -> Result<Self> {
        let warm_up = Duration::from_secs(bench.full_or_quick(warm_up_seconds, 1));
        let timed = Duration::from_secs(bench.full_or_quick(timed_seconds, 2));
        let script = Script::new(bench, bursts::subscriptions().into(), bursts::quotes(warm_up + timed))?;
        Ok(Self { bench, broker: Broker::find(bench)?, records: script.json(), script, warm_up })
    }

    fn cluster(&self) -> Result<Cluster<'_>> {
        Cluster::start(self.bench, &self.broker, NODES, &self.script, "lateness = 0s")
    }

    /// Returns the cluster's work, and the seconds over which it did that.
    fn through_cluster(&self, cluster: &Cluster, latencies: &mut Latencies) -> Result<(Work, f64)> {
        let (work, received) = cluster.observe(|started| cluster.source.publish_in_bursts(&self.records, started))?;
        latencies.add(&received, self.warm_up)?;
        Ok((work, received.wall_seconds()))
    }

    fn through_relay(&self, latencies: &mut Latencies) -> Result<()> {
        let [source, sink] = [Topic::for_quotes(&self.broker)?, Topic::for_rows(&self.broker)?];
        let of_filter = self.script.wanted.lines().filter(|line| line.contains(FILTER));
        let wanted = String::from_iter(of_filter.flat_map(|line| [line, "\n"]));
        while_relaying(&source, &sink, || self.between(&source, &sink, &wanted, latencies).map(drop))
    }

    fn through_flink(&self, flink: &Flink, latencies: &mut Latencies) -> Result<()> {
        let [source, sink] = [Topic::for_quotes(&self.broker)?, Topic::for_rows(&self.broker)?];
        let _job = flink.start_live(&self.script, &source, &sink)?;
        self.between(&source, &sink, &self.script.wanted, latencies)?.ensure_no_more(2 * flink::LIVE_CHECKPOINTS)
    }

    /// Publishes the bursts to `source`, and times the rows in `sink`, which must be those of `wanted`.
    fn between(&self, source: &Topic, sink: &Topic, wanted: &str, latencies: &mut Latencies) -> Result<Subscriber> {
        let subscriber = Subscriber::new(&self.broker, &sink.name)?;
        let publish = |started| source.publish_in_bursts(&self.records, started);
        let received = subscriber.collect(wanted.lines().count(), publish)?;
        ensure_same(wanted, &received.lines)?;
        latencies.add(&received, self.warm_up).map(|()| subscriber)
    }
}

pub(crate) fn beside_relay(bench: &Bench) -> Result<Report> {
    let load = Load::new(bench, 3, 6)?;
    let [mut relay, mut nodes] = <[Latencies; 2]>::default();
    let mut steady = Table::new(&["Events a second", "Nodes' cores in use", "Broker's cores", "Transactions a second"]);
    for rounds_left in (0..bench.rounds(2)).rev() {
        load.through_relay(&mut relay)?;
        let cluster = load.cluster()?;
        let (work, seconds) = load.through_cluster(&cluster, &mut nodes)?;
        if rounds_left == 0 {
            add_work(&mut steady, QUOTES_PER_BURST as f64 / INTERVAL.as_secs_f64(), &work, seconds);
            let pause = Duration::from_secs(bench.full_or_quick(3, 1));
            let (idle, ()) = cluster.work_during(|| {
                sleep(pause);
                Ok(())
            })?;
            add_work(&mut steady, 0.0, &idle, pause.as_secs_f64());
        }
    }

    let mut table = Table::new(&[
        "Through",
        "Rows",
        "Median",
        "99th percentile",
        "Median ÷ its target",
        "99th percentile ÷ its target",
    ]);
    let (rows, floor) = relay.summary(FILTER)?;
    table.row("relay", ["The bare relay".to_owned(), rows].into_iter().chain(floor.map(millis)));
    for (name, label, allowance) in SUBSCRIPTIONS {
        let (rows, [median, tail]) = nodes.summary(name)?;
        let target = 2.0 * floor[0] + allowance;
        let verdicts = [(median, target), (tail, TAIL_FACTOR * target)].map(|(seconds, target)| {
            format!("{:.2} (≤ {}: {})", seconds / target, millis(target), met_or_missed(seconds <= target))
        });
        table.row(name, [label.to_owned(), rows, millis(median), millis(tail)].into_iter().chain(verdicts));
    }
    Ok(Report::default().table("kafka-latency", table).table("kafka-steady", steady))
}

/// Adds a line for the work that a cluster did in `seconds`, at `rate` events a second.
fn add_work(table: &mut Table, rate: f64, work: &Work, seconds: f64) {
    let totals =
        [Some(work.total(|node| node.cpu_seconds)), work.broker_seconds, Some(work.total(|node| node.transactions))];
    let rates = totals.map(|total| total.map(|total| three_digits(total / seconds)).unwrap_or_default());
    table.row(rate, [with_commas(rate)].into_iter().chain(rates));
}

pub(crate) fn with_lookup(bench: &Bench) -> Result<Report> {
    let load = Load::new(bench, 3, 6)?;
    let symbol_of =
        |record: &Vec<u8>| Some(serde_json::from_slice::<serde_json::Value>(record).ok()?["symbol"].to_string());
    let unused = (0..bench.full_or_quick(100_000, 1_000)).map(|number| format!("\"unused-{number}\""));
    let symbols = BTreeSet::from_iter(load.records.iter().filter_map(symbol_of).chain(unused));
    let listings = Topic::for_quotes(&load.broker)?;
    let entries = symbols.iter().map(|symbol| format!(r#"{{"symbol":{symbol},"sector":"listed"}}"#).into_bytes());
    listings.stage(&Vec::from_iter(entries))?()?;
    let filtered = load.script.wanted.lines().filter(|line| line.contains(FILTER)).count();
    let mut latencies = [Latencies::default(), Latencies::default()];
    for _ in 0..bench.rounds(2) {
        load.through_cluster(&load.cluster()?, &mut latencies[0])?;
        let cluster = load.cluster()?;
        cluster.create(&format!(
            "CREATE STREAM listings (symbol TEXT, sector TEXT) WITH (topic = '{}');
             CREATE OR REPLACE SUBSCRIPTION {FILTER} AS SELECT symbol, l.sector FROM quotes LOOKUP listings l ON symbol
             WHERE volume BETWEEN 1 AND {MAX_FILTERED_VOLUME}",
            listings.name
        ))?;
        let subscriber = Subscriber::new(&load.broker, &format!("{}.matches", cluster.source.name))?;
        let received = subscriber
            .collect(load.script.rows(), |started| cluster.source.publish_in_bursts(&load.records, started))?;
        ensure!(received.lines.matches(r#""sector":"listed""#).count() == filtered, "a lookup has missed its entry");
        latencies[1].add(&received, load.warm_up)?;
    }
    let mut table = Table::new(&["Through", "Rows", "Median", "99th percentile", "Target"]);
    let [(plain_rows, plain), (rows, looked_up)] = [latencies[0].summary(FILTER)?, latencies[1].summary(FILTER)?];
    table.row("plain", ["A filter".to_owned(), plain_rows].into_iter().chain(plain.map(millis)));
    let verdict = format!(
        "Adds under {}: {}",
        millis(LOOKUP_ALLOWANCE),
        met_or_missed(looked_up[0] - plain[0] < LOOKUP_ALLOWANCE)
    );
    table.row(
        "lookup",
        ["The same with a lookup".to_owned(), rows].into_iter().chain(looked_up.map(millis)).chain([verdict]),
    );
    Ok(Report::default().table("kafka-lookup-latency", table))
}

pub(crate) fn beside_flink(bench: &Bench) -> Result<Report> {
    let Some(flink) = Flink::build(bench) else { return Ok(Report::default()) };
    // The long warm-up is for the JVM's compiler.
    let load = Load::new(bench, 25, 15)?;
    let [mut theirs, mut ours] = <[Latencies; 2]>::default();
    for _ in 0..bench.rounds(1) {
        load.through_flink(&flink, &mut theirs)?;
        load.through_cluster(&load.cluster()?, &mut ours)?;
    }
    let mut table = Table::new(&[
        "Through",
        "Equal rows",
        "Flink's median",
        "Flink's 99th percentile",
        "Surmise's median",
        "Surmise's 99th percentile",
        "Target",
    ]);
    for (name, label, _) in SUBSCRIPTIONS {
        let (rows, theirs) = theirs.summary(name)?;
        let (_, ours) = ours.summary(name)?;
        let verdict = format!("Both lower: {}", met_or_missed(ours[0] < theirs[0] && ours[1] < theirs[1]));
        let figures = theirs.into_iter().chain(ours).map(millis);
        table.row(name, [label.to_owned(), rows].into_iter().chain(figures).chain([verdict]));
    }
    Ok(Report::default().table("kafka-flink-latency", table))
}
