//! Measures the cost of creating and of deleting one subscription to text, among many others and while events flow.
//!
//! The engine runs in this process, because a server answers a request before its cells have applied the change. Each
//! change is timed together with the events up to the next one, so work that an index puts off is counted too.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use surmise_engine::{Budget, Catalog, Change, Engine, FeedOrder, Output, Statement, Watermarks};
use surmise_event::{Origin, Timestamp};
use surmise_format::{Decoder, Record, RecordContext};
use surmise_runtime::Driver;

use crate::bench::Bench;
use crate::figures::{at_most, median, ratio, three_digits, with_commas};
use crate::report::{Report, Table};
use crate::run::text::sizes;
use crate::usage::own_cpu_seconds;
use crate::workload::logs;

const EVENTS_PER_CHANGE: usize = 2;
/// The events before the first change, which let the engine finish loading.
const FIRST_EVENTS: usize = 1_000;
const MAX_GROWTH: f64 = 2.0;

/// The microseconds of CPU time that each create took, and then each delete.
type Costs = [Vec<f64>; 2];

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let counts = sizes(bench);
    let mut rounds = vec![Vec::new(); counts.len()];
    for _ in 0..bench.rounds(3) {
        for (&count, rounds) in counts.iter().zip(&mut rounds) {
            rounds.push(replace_one_by_one(count, bench.full_or_quick(count, 100))?);
        }
    }
    let mut table = Table::new(&["Change", "Subscriptions", "Median, µs", "Against 1,000", "Mean, µs", "Slowest, µs"]);
    for (kind, label) in ["Create", "Delete"].into_iter().enumerate() {
        let each_round = |size: usize, summary: fn(&[f64]) -> f64| {
            Vec::from_iter(rounds[size].iter().map(|costs: &Costs| summary(&costs[kind])))
        };
        for (size, &count) in counts.iter().enumerate() {
            let growth = ratio(&each_round(size, middle), &each_round(0, middle));
            let cell = |summary| three_digits(median(each_round(size, summary)));
            let mut cells =
                [label.into(), with_commas(count as f64), cell(middle), three_digits(growth), cell(mean), cell(max)];
            if size + 1 == counts.len() {
                cells[3] += &format!(" ({})", at_most(MAX_GROWTH, growth));
            }
            table.row(label, cells);
        }
    }
    Ok(Report::default().table("text-changes", table))
}

fn middle(values: &[f64]) -> f64 {
    median(values.iter().copied())
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn max(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

/// Loads `count` subscriptions. Then, `times` times, creates a new one and deletes the oldest.
fn replace_one_by_one(count: usize, times: usize) -> Result<Costs> {
    let lines = Vec::from_iter(logs::lines().take(FIRST_EVENTS + 2 * times * EVENTS_PER_CHANGE));
    let (first_lines, later_lines) = lines.split_at(FIRST_EVENTS);
    let mut batches = later_lines.chunks(EVENTS_PER_CHANGE);
    let mut matching = Matching::new(&logs::program(count))?;
    matching.push(first_lines)?;
    let mut time = |propose: &dyn Fn(&Catalog) -> Result<Change>| {
        let (seconds, ()) = own_cpu_seconds(|| {
            matching.apply(&propose(&matching.catalog)?);
            matching.push(batches.next().expect("there is a batch for each change"))
        })?;
        anyhow::Ok(seconds * 1e6)
    };
    let [mut creates, mut deletes] = Costs::default();
    for (index, statement) in logs::subscriptions(count).skip(count).take(times).enumerate() {
        let oldest = logs::name(index);
        creates.push(time(&|catalog| creation(catalog, &statement))?);
        deletes.push(time(&|catalog| removal(catalog, &oldest))?);
    }
    ensure!(matching.rows > 0, "the events gave no row");
    Ok([creates, deletes])
}

fn creation(catalog: &Catalog, statements: &str) -> Result<Change> {
    Ok(catalog.propose(statements).map_err(|refusal| anyhow!("{refusal:?}"))?.change)
}

fn removal(catalog: &Catalog, name: &str) -> Result<Change> {
    let change = catalog.find(name).and_then(|statement| catalog.propose_removal(statement));
    change.with_context(|| format!("cannot delete {name}"))
}

/// A catalog, and an engine that runs it on the stream `logs`.
struct Matching {
    catalog: Catalog,
    driver: Driver,
    output: Output,
    stream: Arc<Statement>,
    decoder: Decoder,
    events: u64,
    rows: usize,
}

impl Matching {
    fn new(program: &str) -> Result<Self> {
        let catalog = Catalog::default();
        let change = creation(&catalog, program)?;
        let stream = change.added[0].clone();
        let decoder = Decoder::new(stream.definition.schema().clone());
        let driver = Driver::new(Engine::new(Budget::default()));
        let mut matching = Self { catalog, driver, output: Output::default(), stream, decoder, events: 0, rows: 0 };
        matching.apply(&change);
        Ok(matching)
    }

    fn apply(&mut self, change: &Change) {
        self.catalog.apply(change);
        self.driver.idle_engine().expect("`push` leaves no work queued").apply(change, &mut self.output);
    }

    fn push(&mut self, lines: &[String]) -> Result<()> {
        for line in lines {
            let origin = Origin { source: self.stream.id, partition: 0, offset: self.events };
            let context = RecordContext { origin, version: self.stream.version, record_time: Timestamp::EPOCH };
            let event = self.decoder.decode(&Record::json(line.as_bytes()), context)?;
            let watermarks = Watermarks::of_sources([(self.stream.id, event.time())].into_iter().collect());
            self.driver.feed_event(&event, FeedOrder::Unordered);
            self.driver.advance(watermarks);
            self.driver.run_until_idle(&mut self.output);
            self.events += 1;
        }
        self.rows += self.output.rows.drain(..).count();
        Ok(())
    }
}
