//! The program and the events of `tests/stored`, for tests that need every kind of statement.

use serde_json::Value;

use super::{Scratch, Server, eventually};

/// A namespace for the program, its events and the checks on their rows.
pub(crate) struct EveryKind;

impl EveryKind {
    pub(crate) const PROGRAM: &str = include_str!("../../stored/program.cepsl");
    /// The events of the stream `s`. The last event has no key, and moves time past every deadline.
    pub(crate) const EVENTS: &str = include_str!("../../stored/events.jsonl");

    /// Sorts rows by id.
    pub(crate) fn sorted(mut rows: Vec<Value>) -> Vec<Value> {
        rows.sort_by(|a, b| a["id"].as_str().cmp(&b["id"].as_str()));
        rows
    }

    /// The rows that `surmise run` gives with these flags, sorted by id.
    pub(crate) fn rows_of_run(flags: &[&str]) -> Vec<Value> {
        let scratch = Scratch::with(&[("program", Self::PROGRAM), ("events", Self::EVENTS)]);
        let done = scratch.run(&[&["run", "program", "s=events"], flags].concat());
        assert_eq!(done.status, Some(0), "{}", done.stderr);
        Self::sorted(done.rows())
    }

    /// Waits until the server has as many rows as `wanted`, and returns them sorted by id.
    pub(crate) fn rows_of(server: &Server, wanted: &[Value]) -> Vec<Value> {
        let names = std::collections::BTreeSet::from_iter(wanted.iter().map(|row| row["stream"].as_str().unwrap()));
        assert_eq!(names.len() + 1, Self::PROGRAM.matches("CREATE ").count(), "only these have rows: {names:?}");
        let all = || Vec::from_iter(names.iter().flat_map(|name| server.rows(name)));
        Self::sorted(eventually("all rows", || Some(all()).filter(|rows| rows.len() >= wanted.len())))
    }

    /// Asserts that the server gives every `step`th row the same lineage as `run --explain`. `recomputed` is the
    /// expected value of the answer's field of that name.
    pub(crate) fn assert_same_lineage(server: &Server, step: usize, recomputed: bool) {
        let explained = Self::rows_of_run(&["--explain"]);
        Self::rows_of(server, &explained);
        for row in explained.iter().step_by(step) {
            let [stream, id] = ["stream", "id"].map(|field| row[field].as_str().unwrap());
            let answer = server.get(&format!("/v1/streams/{stream}/events/{id}/lineage")).json;
            assert_eq!(
                (&answer["lineage"], &answer["recomputed"]),
                (&row["lineage"], &recomputed.into()),
                "{stream} {answer}"
            );
            assert_ne!(row["lineage"]["events"][0], Value::Null, "{row}");
        }
    }
}
