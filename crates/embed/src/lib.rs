#![doc = include_str!("../README.md")]

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use surmise_engine::{Budget, Catalog, ColumnReaders, Output, Statement, Watermarks};
use surmise_event::{Batch, Origin, Text, Timestamp, fold_case};
use surmise_format::{DecodeError, Decoder, Record, RecordContext};
use surmise_runtime::Driver;

/// The most events of one stream that are gathered before the engine is fed them.
const MAX_BATCH_EVENTS: usize = 256;

/// Runs one CEPSL program. It reads no clock, starts no thread and does no I/O.
///
/// Create it with [`new`](Self::new). Then [`push`](Self::push) events, and call [`advance`](Self::advance) to move
/// time on and collect rows, as often as needed. If the input ends, call [`finish`](Self::finish).
pub struct Engine {
    driver: Driver,
    output: Output,
    /// The source streams, by case-folded name.
    streams: BTreeMap<Text, Stream>,
    /// The latest time given to `advance`. An earlier event is late.
    watermark: Timestamp,
    /// The offset of the next event, which orders the events of a stream that have equal times.
    next_offset: u64,
}

/// A source stream of the program.
struct Stream {
    statement: Arc<Statement>,
    decoder: Decoder,
    /// The events that have been pushed, and that the driver has not been given yet.
    batch: Batch,
}

impl Stream {
    fn hand_over_batch(&mut self, driver: &mut Driver) {
        let empty = driver.spare_batch(self.decoder.width());
        driver.feed(std::mem::replace(&mut self.batch, empty));
    }
}

/// One result of a statement. It is displayed as the JSON that `surmise run` writes.
#[derive(Clone)]
pub struct Row(surmise_engine::Row);

/// Why a call failed. It is displayed as a message that gives the cause.
#[derive(Debug)]
pub struct Error(String);

impl Engine {
    /// Checks the program and starts its statements. The error lists the program's mistakes, each with its position.
    pub fn new(program: &str) -> Result<Self, Error> {
        let proposal = Catalog::default().propose(program).map_err(|refusal| {
            Error(Vec::from_iter(refusal.errors.iter().map(|error| error.render(program, "program", false))).join("\n"))
        })?;
        let mut engine = surmise_engine::Engine::new(Budget::default());
        let mut output = Output::default();
        engine.apply(&proposal.change, &mut output);
        let readers = ColumnReaders::of(&proposal.change);
        let sources = proposal.change.added.into_iter().filter(|statement| statement.source().is_some());
        let entry = |stream: Arc<Statement>| {
            let decoder = Decoder::with_columns(stream.definition.schema().clone(), readers.choice(&stream));
            let mut batch = Batch::default();
            batch.reset(decoder.width());
            (fold_case(stream.name()), Stream { statement: stream, decoder, batch })
        };
        Ok(Self {
            driver: Driver::new(engine),
            output,
            streams: sources.map(entry).collect(),
            watermark: Timestamp::BEGINNING,
            next_offset: 0,
        })
    }

    /// Takes one event, as a JSON object. Events may come in any order, but an event before the time of the last
    /// `advance` is refused as late.
    ///
    /// A value that does not fit its column is an error if some statement reads that column. The other statements have
    /// then taken the event, so pushing it again would give it to them twice.
    pub fn push(&mut self, stream: &str, json: &str) -> Result<(), Error> {
        let unknown = || Error(format!("the program has no stream named `{stream}`"));
        let stream = self.streams.get_mut(&fold_case(stream)).ok_or_else(unknown)?;
        if stream.batch.len() == MAX_BATCH_EVENTS {
            stream.hand_over_batch(&mut self.driver);
            self.driver.run_until_idle(&mut self.output);
        }
        let origin = Origin { source: stream.statement.id, partition: 0, offset: self.next_offset };
        let record_time = self.watermark.max(Timestamp::EPOCH);
        let stamp = RecordContext { origin, version: stream.statement.version, record_time };
        let record = Record::json(json.as_bytes());
        let len_before = stream.batch.len();
        let pushed = stream.decoder.push_record(&record, stamp, self.watermark, &mut stream.batch);
        self.next_offset += (stream.batch.len() - len_before) as u64;
        pushed.map_err(|cause| match cause {
            // The batch has not kept a late event, so its time must be decoded again.
            DecodeError::TimeChanged if let Ok((event, _)) = stream.decoder.decode_event(&record, stamp) => {
                Error(format!("the event is late: it is of {}, and the time is {}", event.time(), self.watermark))
            }
            cause => Error(cause.to_string()),
        })
    }

    /// Declares that every event before this time has been pushed, and returns the rows since the last call.
    ///
    /// The call fails once for each statement that has exceeded its budget. That statement has stopped, and no row is
    /// lost: the next successful call returns the rows.
    pub fn advance(&mut self, time: SystemTime) -> Result<Vec<Row>, Error> {
        self.advance_to(time.into())
    }

    /// As at the end of a file: time runs on until every deadline and window has closed. Any later event is late.
    pub fn finish(&mut self) -> Result<Vec<Row>, Error> {
        self.advance_to(Timestamp::END)
    }

    fn advance_to(&mut self, time: Timestamp) -> Result<Vec<Row>, Error> {
        self.watermark = self.watermark.max(time);
        for stream in self.streams.values_mut().filter(|stream| !stream.batch.is_empty()) {
            stream.hand_over_batch(&mut self.driver);
        }
        let watermarks = self.streams.values().map(|stream| (stream.statement.id, self.watermark));
        self.driver.advance(Watermarks::of_sources(watermarks.collect()));
        self.driver.run_until_idle(&mut self.output);
        if let Some((statement, overrun)) = self.output.suspended.pop() {
            return Err(Error(format!("`{}` is suspended: {overrun}", statement.name())));
        }
        self.output.rows.sort_by_key(|row| (*row.event.order(), row.id));
        Ok(self.output.rows.drain(..).map(Row).collect())
    }
}

impl Row {
    /// The name of the statement that made the row.
    pub fn statement(&self) -> &str {
        self.0.statement.name()
    }

    /// The row's probability, from 0 to 1.
    pub fn probability(&self) -> f64 {
        self.0.event.probability()
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut json = Vec::new();
        self.0.write_json(&mut json);
        f.write_str(&String::from_utf8_lossy(&json))
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause<T>(result: Result<T, Error>) -> String {
        result.err().expect("it should fail").to_string()
    }

    #[test]
    fn a_bad_value_costs_the_event_only_to_the_statements_that_read_it() {
        let program = "CREATE STREAM s (a INT, b INT, unread INT);
            CREATE SUBSCRIPTION of_a AS SELECT a FROM s; CREATE SUBSCRIPTION of_b AS SELECT b FROM s";
        let mut engine = Engine::new(program).unwrap();
        assert!(cause(engine.push("s", r#"{"a":"x","b":1}"#)).contains("column a"));
        engine.push("s", r#"{"a":2,"b":2,"unread":"x"}"#).unwrap();
        assert_eq!(Vec::from_iter(engine.finish().unwrap().iter().map(Row::statement)), ["of_a", "of_b", "of_b"]);
    }

    #[test]
    fn each_refusal_names_its_cause_and_loses_no_row() {
        assert!(cause(Engine::new("CREATE STREAM s (n INTT)")).contains("line 1"));
        let program = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s'); CREATE SUBSCRIPTION every AS SELECT * FROM s;
            CREATE SUBSCRIPTION greedy AS SELECT a.ts FROM s a THEN NOT s WHERE FALSE WITHIN 1h BUDGET (runs = 1)";
        let mut engine = Engine::new(program).unwrap();
        assert!(cause(engine.push("t", "{}")).contains("no stream named `t`"));
        assert!(cause(engine.push("s", r#"{"ts":"soon"}"#)).contains("column ts"));
        for event in [r#"{"ts":2}"#, r#"{"ts":1}"#] {
            engine.push("S", event).unwrap();
        }
        assert!(cause(engine.finish()).contains("`greedy` is suspended"));
        assert_eq!(engine.finish().unwrap().len(), 2);
        assert!(cause(engine.push("s", r#"{"ts":3}"#)).contains("late: it is of 1970-01-01T00:00:03"));
    }

    #[test]
    fn interleaved_streams_longer_than_a_batch_lose_no_row() {
        let program = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', n INT);
            CREATE STREAM t (ts TIMESTAMP FORMAT 'epoch_s', note TEXT, n INT);
            CREATE SUBSCRIPTION pair AS SELECT a.n FROM s a THEN t b WHERE b.n = a.n WITHIN 5s";
        let mut engine = Engine::new(program).unwrap();
        let pairs = 2 * MAX_BATCH_EVENTS + 7;
        for n in 0..pairs {
            engine.push("t", &format!(r#"{{"ts":{},"n":{n}}}"#, 2 * n + 1)).unwrap();
            engine.push("s", &format!(r#"{{"ts":{},"n":{n}}}"#, 2 * n)).unwrap();
        }
        let json = |row: &Row| row.to_string().parse::<serde_json::Value>().unwrap();
        let numbers = Vec::from_iter(engine.finish().unwrap().iter().map(|row| json(row)["data"]["n"].take()));
        assert_eq!(numbers, Vec::from_iter(0..pairs));
    }

    #[test]
    fn an_engine_can_move_to_another_thread() {
        let mut engine = Engine::new("CREATE STREAM s (n INT); CREATE SUBSCRIPTION every AS SELECT n FROM s").unwrap();
        engine.push("s", r#"{"n":1}"#).unwrap();
        let rows = std::thread::spawn(move || engine.finish()).join().unwrap();
        assert_eq!(rows.unwrap().len(), 1);
    }
}
