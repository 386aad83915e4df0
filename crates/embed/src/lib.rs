#![doc = include_str!("../README.md")]

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use surmise_engine::{Budget, Catalog, Marks, Output, Statement};
use surmise_event::{Origin, Text, Timestamp, fold_case};
use surmise_format::{Decoder, Record, Stamp};

/// Runs one program. It reads no clock, starts no thread and does no I/O.
pub struct Engine {
    engine: surmise_engine::Engine,
    output: Output,
    /// By their names in one letter case.
    streams: BTreeMap<Text, (Arc<Statement>, Decoder)>,
    mark: Timestamp,
    pushed: u64,
}

/// A statement's row. It is displayed as the JSON that `surmise run` writes.
#[derive(Clone)]
pub struct Row(surmise_engine::Row);

/// It is displayed as its cause.
#[derive(Debug)]
pub struct Error(String);

impl Engine {
    /// Fails with the program's mistakes, each with its place.
    pub fn new(program: &str) -> Result<Self, Error> {
        let proposal = Catalog::default().propose(program).map_err(|refusal| {
            Error(Vec::from_iter(refusal.errors.iter().map(|error| error.render(program, "program", false))).join("\n"))
        })?;
        let (mut engine, mut output) = (surmise_engine::Engine::new(Budget::default()), Output::default());
        engine.apply(&proposal.change, &mut output);
        let sources = proposal.change.added.into_iter().filter(|statement| statement.source().is_some());
        let entry =
            |it: Arc<Statement>| (fold_case(it.name()), (it.clone(), Decoder::new(it.definition.schema().clone())));
        Ok(Self { engine, output, streams: sources.map(entry).collect(), mark: Timestamp::BEGINNING, pushed: 0 })
    }

    /// Takes one event, as a JSON object. Events may come in any order, but none before the last `advance`.
    pub fn push(&mut self, stream: &str, json: &str) -> Result<(), Error> {
        let unknown = || Error(format!("the program has no stream named `{stream}`"));
        let (stream, decoder) = self.streams.get_mut(&fold_case(stream)).ok_or_else(unknown)?;
        let origin = Origin { source: stream.id, partition: 0, offset: self.pushed };
        let stamp = Stamp { origin, version: stream.version, record_time: self.mark.max(Timestamp::EPOCH) };
        let event = decoder.decode(&Record::json(json.as_bytes()), stamp).map_err(|error| Error(error.to_string()))?;
        if event.time() < self.mark {
            return Err(Error(format!("the event is late: it is of {}, and the time is {}", event.time(), self.mark)));
        }
        self.engine.push(event, &mut self.output);
        self.pushed += 1;
        Ok(())
    }

    /// Says that every event before this time has been pushed, and gives the rows that have come.
    ///
    /// It fails once for a statement that has passed its budget. That one has stopped, and the next call has the rows.
    pub fn advance(&mut self, time: SystemTime) -> Result<Vec<Row>, Error> {
        self.advance_to(time.into())
    }

    /// As at the end of a file: time runs on until every deadline and window has closed. Any later event is late.
    pub fn finish(&mut self) -> Result<Vec<Row>, Error> {
        self.advance_to(Timestamp::END)
    }

    fn advance_to(&mut self, time: Timestamp) -> Result<Vec<Row>, Error> {
        self.mark = self.mark.max(time);
        let marks = self.streams.values().map(|(stream, _)| (stream.id, self.mark));
        self.engine.advance(&Marks::of_sources(marks.collect()), &mut self.output);
        if let Some((statement, overrun)) = self.output.suspended.pop() {
            return Err(Error(format!("`{}` is suspended: {overrun}", statement.name())));
        }
        self.output.rows.sort_by_key(|row| (*row.event.order(), row.id));
        Ok(self.output.rows.drain(..).map(Row).collect())
    }
}

impl Row {
    /// The name of its statement.
    pub fn statement(&self) -> &str {
        self.0.statement.name()
    }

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

    fn cause<T>(outcome: Result<T, Error>) -> String {
        outcome.err().expect("it should fail").to_string()
    }

    #[test]
    fn each_refusal_names_its_cause_and_loses_no_row() {
        assert!(cause(Engine::new("CREATE STREAM s (n INTT)")).contains("line 1"));
        let program = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s'); CREATE SUBSCRIPTION every AS SELECT * FROM s;
            CREATE SUBSCRIPTION greedy AS SELECT a.ts FROM s a THEN NOT s WHERE FALSE WITHIN 1h BUDGET (runs = 1)";
        let mut engine = Engine::new(program).unwrap();
        assert!(cause(engine.push("t", "{}")).contains("no stream named `t`"));
        assert!(cause(engine.push("s", r#"{"ts":"soon"}"#)).contains("column ts"));
        [r#"{"ts":2}"#, r#"{"ts":1}"#].iter().for_each(|event| engine.push("S", event).unwrap());
        assert!(cause(engine.finish()).contains("`greedy` is suspended"));
        assert_eq!(engine.finish().unwrap().len(), 2);
        assert!(cause(engine.push("s", r#"{"ts":3}"#)).contains("late"));
    }
}
