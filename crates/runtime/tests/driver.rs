//! Tests that a driver keeps its work in order, and does it in slices.

use std::collections::BTreeMap;

use surmise_engine::{
    Budget, Catalog, Change, ColumnReaders, Engine, Environment, FeedOrder, Offsets, Output, Overrun, Round, Watermarks,
};
use surmise_event::{Batch, Event, Origin, Timestamp, Value};
use surmise_format::{Decoder, Record, RecordContext};
use surmise_runtime::{Barrier, CellDriver, Driver};

const STREAMS: &str = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', n INT);
    CREATE STREAM t (ts TIMESTAMP FORMAT 'epoch_s', m INT, n INT);";
const FILTER: &str = "CREATE SUBSCRIPTION every AS SELECT n FROM s;";
const PAIR: &str = "CREATE SUBSCRIPTION pair AS SELECT a.n FROM s a THEN s b WHERE b.n = a.n + 1 WITHIN 2s;";
/// Enough events for their rows to need several slices.
const MANY: i64 = 20_000;

/// A driver whose engine runs some statements over `STREAMS`.
struct Rig {
    program: Change,
    driver: Driver,
    output: Output,
}

impl Rig {
    fn new(statements: &str) -> Self {
        let program = Catalog::default().propose(&format!("{STREAMS} {statements}")).unwrap().change;
        let mut engine = Engine::new(Budget::default());
        let mut output = Output::default();
        engine.apply(&program, &mut output);
        Self { program, driver: Driver::new(engine), output }
    }

    /// An event of the stream at `index`, at second `n`, with any further `fields`.
    fn event(&self, index: usize, n: i64, fields: &str) -> Event {
        let stream = &self.program.added[index];
        let columns = ColumnReaders::of(&self.program).choice(stream);
        let mut decoder = Decoder::with_columns(stream.definition.schema().clone(), columns);
        let origin = Origin { source: stream.id, partition: 0, offset: n as u64 };
        let context = RecordContext { origin, version: self.program.version, ..RecordContext::NONE };
        let json = format!(r#"{{"ts":{n},"n":{n}{fields}}}"#);
        decoder.decode_event(&Record::json(json.as_bytes()), context).unwrap().0
    }

    /// A batch with an event of `s` for each number.
    fn batch(&mut self, numbers: impl IntoIterator<Item = i64>) -> Batch {
        let mut batch = self.driver.spare_batch(2);
        for n in numbers {
            let event = self.event(0, n, "");
            batch.push(*event.header(), event.values());
        }
        batch
    }

    fn advance(&mut self, time: Timestamp) {
        let sources = self.program.added[..2].iter().map(|stream| (stream.id, time));
        self.driver.advance(Watermarks::of_sources(sources.collect()));
    }

    /// Takes the rows so far, and returns the first column of each.
    fn take_numbers(&mut self) -> Vec<i64> {
        let numbers = self.output.rows.drain(..).map(|row| match row.data()[0] {
            Value::Int(n) => n,
            _ => panic!("the first column is not a number"),
        });
        numbers.collect()
    }

    fn run(&mut self) -> Vec<i64> {
        self.driver.run_until_idle(&mut self.output);
        self.take_numbers()
    }
}

#[test]
fn events_that_are_queued_after_a_watermark_do_not_overtake_it() {
    let mut rig = Rig::new(PAIR);
    let in_time = rig.batch([2, 1]);
    let late = rig.batch([5, 6, 11, 12]);
    rig.driver.feed(in_time);
    rig.advance(Timestamp::clamped(10_000_000));
    rig.driver.feed(late);
    rig.advance(Timestamp::END);
    assert!(rig.driver.idle_engine().is_none());
    assert_eq!(rig.run(), [1, 11]);
    assert!(rig.driver.idle_engine().is_some());
}

#[test]
fn a_long_batch_is_fed_in_slices() {
    let mut rig = Rig::new(FILTER);
    let batch = rig.batch(0..MANY);
    rig.driver.feed(batch);
    rig.driver.step(&mut rig.output);
    let first = rig.take_numbers();
    assert!((1..MANY as usize).contains(&first.len()));
    assert_eq!([first, rig.run()].concat(), Vec::from_iter(0..MANY));
}

#[test]
fn no_row_comes_before_the_time_that_a_step_returned() {
    let mut rig = Rig::new(PAIR);
    let batch = rig.batch(0..=MANY);
    rig.driver.feed(batch);
    rig.advance(Timestamp::END);
    let mut floors = vec![Timestamp::BEGINNING];
    let mut numbers = Vec::new();
    while !rig.driver.is_idle() {
        let floor = rig.driver.step(&mut rig.output);
        assert!(rig.output.rows.iter().all(|row| Some(&row.event.time()) >= floors.last()));
        floors.push(floor);
        numbers.extend(rig.take_numbers());
    }
    floors.dedup();
    assert!(floors.is_sorted() && floors.len() > 2 && floors.ends_with(&[Timestamp::END]), "{floors:?}");
    assert_eq!(numbers, Vec::from_iter(0..MANY));
}

#[test]
fn a_borrowed_batch_waits_for_the_queued_work() {
    let mut rig = Rig::new(FILTER);
    let queued = rig.batch([1]);
    let borrowed = rig.batch([2, 3, 4]);
    rig.driver.feed(queued);
    for consumed in [0, 2] {
        assert_eq!(rig.driver.feed_borrowed(&borrowed, &[0, 2], FeedOrder::Unordered, &mut rig.output), consumed);
    }
    assert_eq!(rig.take_numbers(), [1, 2, 4]);
}

#[test]
fn single_events_may_differ_in_width_and_have_bad_values() {
    let of_t = "CREATE SUBSCRIPTION any_m AS SELECT n FROM t; CREATE SUBSCRIPTION good_m AS SELECT -n AS k, m FROM t";
    let mut rig = Rig::new(&format!("{FILTER} {of_t}"));
    for (stream, n, fields) in [(0, 1, ""), (1, 2, r#","m":"bad""#), (1, 3, r#","m":0"#), (0, 4, "")] {
        let event = rig.event(stream, n, fields);
        rig.driver.feed_event(&event, FeedOrder::Unordered);
    }
    let mut numbers = rig.run();
    numbers.sort_unstable();
    assert_eq!(numbers, [-3, 1, 2, 3, 4]);
}

#[test]
fn the_live_events_that_a_catch_up_holds_count_as_its_memory_and_go_when_it_is_suspended() {
    let mut catalog = Catalog::with_environment(Environment::Embedded);
    let (mut cell, mut output) = (CellDriver::new(Engine::new(Budget::default())), Output::default());
    for text in [STREAMS, "CREATE SUBSCRIPTION every AS SELECT n FROM s START FROM EARLIEST"] {
        let change = catalog.propose(text).unwrap().change;
        catalog.apply(&change);
        let cut = Timestamp::BEGINNING;
        let last = Round { offsets: Offsets::default(), cut, horizons: BTreeMap::new(), is_last: true };
        let rounds = catalog.catch_ups().map(|catch_up| (catch_up.id, last.clone())).collect();
        cell.apply(&change, Some(Barrier { rounds: &rounds, finish_before: cut }), &mut output);
    }
    let mut rig = Rig::new(FILTER);
    rig.program.version = catalog.version();
    cell.feed(rig.batch(0..MANY));
    while !cell.is_idle() {
        cell.step(&mut output);
    }
    let private = |cell: &CellDriver| cell.memory().find(|(it, ..)| it.is_private).map(|(it, _, bytes)| (it, bytes));
    let (instance, bytes) = private(&cell).unwrap();
    assert!(bytes > MANY as u64 * size_of::<Value>() as u64, "{bytes}");
    cell.suspend(instance, Overrun::Crash);
    assert!(private(&cell).is_none_or(|(_, left)| left < bytes / 100));
}
