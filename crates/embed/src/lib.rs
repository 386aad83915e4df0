#![doc = include_str!("../README.md")]

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use surmise_engine::{Budget, Catalog, ColumnReaders, Output, Statement, Watermarks};
use surmise_event::{Origin, Text, Timestamp, fold_case};
use surmise_format::{Decoder, Record, RecordContext};

/// Runs one CEPSL program. It reads no clock, starts no thread and does no I/O.
///
/// Create it with [`new`](Self::new). Then [`push`](Self::push) events, and call [`advance`](Self::advance) to move
/// time on and collect rows, as often as needed. If the input ends, call [`finish`](Self::finish).
pub struct Engine {
    engine: surmise_engine::Engine,
    output: Output,
    /// The source streams and their decoders, by case-folded name.
    streams: BTreeMap<Text, (Arc<Statement>, Decoder)>,
    /// The latest time given to `advance`. An earlier event is late.
    watermark: Timestamp,
    /// The offset of the next event, which orders the events of a stream that have equal times.
    next_offset: u64,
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
            (fold_case(stream.name()), (stream, decoder))
        };
        Ok(Self {
            engine,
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
        let (stream, decoder) = self.streams.get_mut(&fold_case(stream)).ok_or_else(unknown)?;
        let origin = Origin { source: stream.id, partition: 0, offset: self.next_offset };
        let stamp =
            RecordContext { origin, version: stream.version, record_time: self.watermark.max(Timestamp::EPOCH) };
        let decoded = decoder.decode_event(&Record::json(json.as_bytes()), stamp);
        let (event, bad_value) = decoded.map_err(|error| Error(error.to_string()))?;
        if event.time() < self.watermark {
            return Err(Error(format!(
                "the event is late: it is of {}, and the time is {}",
                event.time(),
                self.watermark
            )));
        }
        self.engine.push(event, &mut self.output);
        self.next_offset += 1;
        bad_value.map_or(Ok(()), |cause| Err(Error(cause.to_string())))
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
        let watermarks = self.streams.values().map(|(stream, _)| (stream.id, self.watermark));
        self.engine.advance(&Watermarks::of_sources(watermarks.collect()), &mut self.output);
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
        assert!(cause(engine.push("s", r#"{"ts":3}"#)).contains("late"));
    }
}
