//! The rows that `surmise run` gives, and their comparison with those of a cluster.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::Value;
use surmise_event::Timestamp;

use super::{Event, STREAMS};
use crate::support::Scratch;

/// The minimum number of rows for each statement. A comparison shows little unless every statement has rows.
const MIN_ROWS_PER_STATEMENT: usize = 20;

/// A statement's row, in a form that can be sorted and compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Row {
    pub(crate) statement: String,
    pub(crate) time: Timestamp,
    /// The whole row, its id included.
    json: String,
}

impl From<&Value> for Row {
    fn from(row: &Value) -> Self {
        let text = |field: &str| row[field].as_str().unwrap_or_else(|| panic!("{row} has no {field}"));
        Self {
            statement: text("stream").to_owned(),
            time: Timestamp::parse(text("time")).unwrap(),
            json: row.to_string(),
        }
    }
}

impl Row {
    /// The row in a dead letter, which must have the reason `undeliverable`.
    #[track_caller]
    pub(crate) fn undeliverable(letter: &Value) -> Self {
        assert_eq!(letter["reason"], "undeliverable", "{}", letter["cause"]);
        let row = Self::from(&letter["record"].as_str().unwrap().parse().unwrap());
        assert_eq!(letter["stream"], row.statement);
        row
    }
}

/// The rows that `surmise run` gives for these events, which are the expected rows of a test.
pub(crate) fn rows_of_run(program: &str, events: &[Event]) -> Vec<Row> {
    let [orders, payments]: [String; 2] = STREAMS.map(|stream| {
        events.iter().filter(|event| event.stream == stream).flat_map(|event| [&event.json, "\n"]).collect()
    });
    let scratch = Scratch::with(&[("program", program), ("orders.jsonl", &orders), ("payments.jsonl", &payments)]);
    let finished = scratch.run(&["run", "program", "orders=orders.jsonl", "payments=payments.jsonl"]);
    assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    let rows: Vec<_> = finished.stdout.lines().map(|line| Row::from(&serde_json::from_str(line).unwrap())).collect();
    for found in Regex::new(r"(?:SUBSCRIPTION|MODEL|TIMING|MONITOR|RECOVERY) (\w+)").unwrap().captures_iter(program) {
        let count = rows.iter().filter(|row| row.statement == found[1]).count();
        assert!(count >= MIN_ROWS_PER_STATEMENT, "`run` gives only {count} rows of {}", &found[1]);
    }
    rows
}

/// Asserts that both sides have the same rows, each equally often, and describes any differences by statement.
#[track_caller]
pub(crate) fn assert_same<'a, 'b>(found: impl IntoIterator<Item = &'a Row>, wanted: impl IntoIterator<Item = &'b Row>) {
    // How often each row was found, and how often it is wanted.
    let mut counts: BTreeMap<&Row, (usize, usize)> = BTreeMap::new();
    for row in found {
        counts.entry(row).or_default().0 += 1;
    }
    for row in wanted {
        counts.entry(row).or_default().1 += 1;
    }
    assert!(!counts.is_empty(), "there are no rows to compare");

    let mut faults: BTreeMap<_, Vec<&Row>> = BTreeMap::new();
    for (row, (found, wanted)) in counts.into_iter().filter(|(_, (found, wanted))| found != wanted) {
        let fault = match (found, wanted) {
            (_, 0) => "unexpected",
            _ if found > wanted => "repeated",
            _ => "lost",
        };
        faults.entry((fault, &row.statement)).or_default().push(row);
    }
    let describe = |((fault, statement), rows): (_, Vec<&Row>)| {
        format!("\n{} {fault} of {statement}, up to {}, from {}", rows.len(), rows[rows.len() - 1].time, rows[0].json)
    };
    let report: String = faults.into_iter().map(describe).collect();
    assert!(report.is_empty(), "the rows differ from those of `run`:{report}");
}
