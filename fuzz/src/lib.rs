//! The helpers that the fuzz targets in `bin` share. `scripts/fuzz` runs those targets.

use surmise_engine::{Budget, Change, Engine, FeedOrder, Output, Watermarks};
use surmise_event::{Batch, Duration, Header, Order, Origin, Timestamp, Type, Value};

/// An engine with the change's statements. Its budget is small, so that no statement can make a fuzzing run slow.
pub fn engine_of(change: &Change) -> Engine {
    let mut engine = Engine::new(Budget { runs: 200, rows: 200 });
    engine.apply(change, &mut Output::default());
    engine
}

/// Gives each of the first streams a few events that fit its schema, moves the watermarks past most of them, and
/// formats the rows.
pub fn exercise(engine: &mut Engine, change: &Change) {
    let sources = change.added.iter().filter(|statement| statement.source().is_some()).take(4);
    let mut output = Output::default();
    for number in 0..8_i64 {
        let time = Timestamp::clamped(number * 1_000_000);
        for source in sources.clone().filter(|source| source.definition.schema().delay.is_none()) {
            let value = |kind| match kind {
                Type::Timestamp => Value::Timestamp(time),
                _ if number == 3 => Value::Null,
                Type::Int => Value::Int(number % 3),
                Type::Float => Value::Float(number as f64 * 1.5),
                Type::Text => Value::Text(["a", "b"][number as usize / 6].into()),
                Type::Bool => Value::Bool(number % 2 == 0),
                Type::Duration => Value::Duration(Duration::from_secs(number)),
                Type::Inet => Value::Inet(std::net::IpAddr::from([10, 0, 0, number as u8 % 3]).into()),
                _ => Value::Null,
            };
            let origin = Origin { source: source.id, partition: 0, offset: number as u64 };
            let order = Order { time, stream: source.id, origin, tie: 0 };
            let header = Header { order, probability: 1.0, version: change.version, late: false };
            let values = Vec::from_iter(source.definition.schema().columns.iter().map(|column| value(column.kind)));
            let mut batch = Batch::default();
            batch.reset(values.len());
            batch.push(header, &values);
            engine.feed(&batch, &[0], FeedOrder::Unordered, &mut output);
        }
    }
    let watermarks = Watermarks::of_sources(sources.map(|source| (source.id, Timestamp::clamped(6_500_000))).collect());
    let mut advance = engine.begin_advance(&watermarks);
    engine.continue_advance(&mut advance, &mut output);
    for row in output.rows.iter().take(100) {
        row.write_json(&mut Vec::new());
    }
}
