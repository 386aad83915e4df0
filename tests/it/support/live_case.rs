//! Loads the cases of `tests/conformance/order` and `prediction` for servers, clusters, trials and the embedded engine,
//! which must all give the rows and ids of `surmise run`.

use std::fs;
use std::path::Path;

use regex::{Captures, Regex};
use serde_json::{Map, Value, json};

use super::{EveryKind, Scratch, Server, eventually};

/// One case: a program, and the events of its streams.
pub(crate) struct LiveCase {
    pub(crate) name: String,
    pub(crate) program: String,
    /// Each stream's name and events. The last event has only a time, which is past every deadline of the others.
    pub(crate) inputs: Vec<(String, Vec<String>)>,
}

impl LiveCase {
    pub(crate) fn all() -> Vec<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance");
        let folders = ["order", "prediction"].into_iter().flat_map(|name| fs::read_dir(root.join(name)).unwrap());
        let folders = folders.map(|folder| folder.unwrap().path()).filter(|folder| !folder.join("refused").exists());
        let mut all = Vec::from_iter(folders.map(|folder| Self::read(&folder)));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        assert!(!all.is_empty());
        all
    }

    pub(crate) fn read(folder: &Path) -> Self {
        let program = fs::read_to_string(folder.join("program.cepsl")).unwrap();
        let counts = [("epoch_s", json!(1_776_211_200)), ("epoch_ms", json!(1_776_211_200_000_i64))];
        let end = counts.into_iter().find(|(unit, _)| program.contains(unit)).map_or(json!("2026-04-15"), |it| it.1);
        let events_of = |stream: &str| {
            let read = |extension| fs::read_to_string(folder.join(stream).with_extension(extension));
            let mut events = match read("csv") {
                Ok(table) => json_lines(&table),
                Err(_) => read("jsonl").unwrap_or_default().lines().map(str::to_owned).collect(),
            };
            let time_of = |event: &String| event.parse::<Value>().unwrap()["ts"].as_i64();
            events.sort_by_key(time_of);
            // An event whose delay has no spread would be a dead letter.
            events.push(json!({"ts": end, "blur": 8}).to_string());
            (stream.to_owned(), events)
        };
        let inputs = stream_declaration().captures_iter(&program).map(|found| events_of(&found[1])).collect();
        Self { name: folder.file_name().unwrap().display().to_string(), program, inputs }
    }

    /// The program as a server needs it, so that only events move time. A stream's topic is its name after the prefix.
    pub(crate) fn live_program(&self, topic_prefix: &str) -> String {
        let declare = |found: &Captures<'_>| {
            let (name, columns) = (&found[1], &found[2]);
            let own = found.get(3).map_or(String::new(), |options| format!("{}, ", options.as_str()));
            format!(
                "CREATE STREAM {name} {columns} WITH ({own}idle = NEVER, lateness = 0s, topic = '{topic_prefix}{name}');"
            )
        };
        stream_declaration().replace_all(&self.program, declare).into_owned()
    }

    /// The rows that `surmise run` gives for `program` on the case's events, sorted by id.
    pub(crate) fn rows_of_run(&self, program: &str, flags: &[&str]) -> Vec<Value> {
        let scratch = Scratch::with(&[("program", program)]);
        let mut command = scratch.command(&[&["run", "program"], flags].concat());
        for (stream, events) in &self.inputs {
            fs::write(scratch.join(format!("{stream}.jsonl")), events.join("\n")).unwrap();
            command.arg(format!("{stream}={stream}.jsonl"));
        }
        let done = super::Finished::from(command.output().unwrap());
        assert!(done.status == Some(0) && !done.stdout.is_empty(), "{}: {}", self.name, done.stderr);
        EveryKind::sorted(done.rows())
    }

    /// Publishes the first or the second half of each stream. The streams go in reverse order of declaration, so that
    /// the order of arrival is not the order of processing.
    pub(crate) fn publish_half(&self, server: &Server, is_second: bool) {
        for (stream, events) in self.inputs.iter().rev() {
            let (first, second) = events.split_at(events.len() / 2);
            let half = if is_second { second } else { first };
            if !half.is_empty() {
                server.publish(stream, &half.join("\n"));
            }
        }
    }

    /// Asserts that the server, which has been given all events, has the rows of `surmise run`. The server's time stops
    /// at the last event, so only earlier rows are compared.
    #[track_caller]
    pub(crate) fn assert_rows_of_run(&self, server: &Server, program: &str) {
        let is_settled = |row: &Value| row["time"].as_str().unwrap() < "2026-04-15";
        let wanted = Vec::from_iter(self.rows_of_run(program, &[]).into_iter().filter(is_settled));
        let statements = self.statements();
        let rows = eventually(&format!("the rows of {}", self.name), || {
            let rows = Vec::from_iter(statements.iter().flat_map(|name| server.rows(name)).filter(is_settled));
            (rows.len() >= wanted.len()).then_some(rows)
        });
        assert_eq!(EveryKind::sorted(rows), wanted, "{}", self.name);
    }

    /// The names of the statements that give rows.
    pub(crate) fn statements(&self) -> Vec<String> {
        let creation = Regex::new(r"CREATE (?:SUBSCRIPTION|MODEL|TIMING|MONITOR) (\w+)").unwrap();
        creation.captures_iter(&self.program).map(|found| found[1].to_owned()).collect()
    }
}

/// Matches a `CREATE STREAM` whole, and captures the stream's name, its columns and any options.
fn stream_declaration() -> Regex {
    Regex::new(r"CREATE STREAM (\w+) (\([^;]*?\))(?:\s+WITH \(([^;]*)\))?;").unwrap()
}

/// Converts CSV with a header and no quotes to JSON objects, one for each record.
fn json_lines(table: &str) -> Vec<String> {
    let names = table.lines().next().unwrap().split(',').map(str::to_owned);
    let value = |cell: &str| cell.parse().unwrap_or_else(|_| json!(cell));
    let object = |line: &str| Value::Object(Map::from_iter(names.clone().zip(line.split(',').map(value))));
    table.lines().skip(1).map(|line| object(line).to_string()).collect()
}
