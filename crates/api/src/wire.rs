//! The JSON that the API answers with. Fields may be added, but none renamed or removed.

use serde::{Deserialize, Serialize};
use surmise_engine::Statement;
use surmise_lang::Diagnostic;
use surmise_lang::plan::Output;
use surmise_node::{BadRecord, Node};
use utoipa::ToSchema;

/// Something wrong or doubtful, and where it is.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub(crate) struct Remark {
    pub(crate) cause: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) line: Option<u32>,
    /// In characters. Both count from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) column: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub(crate) help: Option<Box<str>>,
}

impl Remark {
    pub(crate) fn of_diagnostics(diagnostics: &[Diagnostic], source: &str) -> Vec<Self> {
        let remark = |diagnostic: &Diagnostic| {
            let (line, column) = diagnostic.line_and_column(source);
            let help = diagnostic.help.as_deref().map(Box::from);
            Self { cause: diagnostic.message.clone(), line: line.try_into().ok(), column: column.try_into().ok(), help }
        };
        diagnostics.iter().map(remark).collect()
    }

    pub(crate) fn of_bad_records(records: &[BadRecord]) -> Vec<Self> {
        records
            .iter()
            .map(|record| Self { cause: record.cause.clone(), line: record.line.try_into().ok(), ..Self::default() })
            .collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Stream,
    Subscription,
    Model,
    Timing,
    Monitor,
    Recovery,
}

impl Kind {
    pub(crate) fn of(statement: &Statement) -> Self {
        match statement.query().map(|query| &query.template.output) {
            None => Self::Stream,
            Some(Output::Model(_)) => Self::Model,
            Some(Output::Timing(_)) => Self::Timing,
            Some(Output::Monitor(_)) => Self::Monitor,
            Some(Output::Recovery(_)) => Self::Recovery,
            Some(Output::Matches(_) | Output::Windows(_) | Output::Join(_) | Output::Episode(_)) => Self::Subscription,
        }
    }
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Created,
    Replaced,
    Unchanged,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Registered {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) outcome: Outcome,
    /// If it depends on order: it sees every event timed after this, with no holes.
    pub(crate) since: Option<String>,
}

impl Registered {
    pub(crate) fn of(statement: &Statement, outcome: surmise_engine::Outcome, since: Option<String>) -> Self {
        let outcome = match outcome {
            surmise_engine::Outcome::Created => Outcome::Created,
            surmise_engine::Outcome::Replaced => Outcome::Replaced,
            surmise_engine::Outcome::Unchanged => Outcome::Unchanged,
        };
        Self { name: statement.name().to_owned(), kind: Kind::of(statement), outcome, since }
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Created {
    pub(crate) statements: Vec<Registered>,
    pub(crate) warnings: Vec<Remark>,
    /// In a dry run: the streams that they declare, or read directly or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) streams: Option<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Running,
    Suspended,
    Paused,
}

impl Status {
    pub(crate) fn of(node: &Node, statement: &Statement) -> Self {
        match node.suspension(statement) {
            _ if statement.status.is_paused() => Self::Paused,
            Some(_) => Self::Suspended,
            None => Self::Running,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Summary {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) status: Status,
    /// Why it is suspended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
    /// The subscriber who made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) owner: Option<String>,
}

impl Summary {
    pub(crate) fn of(node: &Node, statement: &Statement) -> Self {
        Self {
            name: statement.name().to_owned(),
            kind: Kind::of(statement),
            status: Status::of(node, statement),
            reason: node.suspension(statement).map(|suspension| suspension.to_string()),
            owner: statement.owner.as_ref().map(|owner| owner.to_string()),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Listing {
    pub(crate) statements: Vec<Summary>,
    /// The `after` of the next page, or null on the last.
    pub(crate) next: Option<String>,
    pub(crate) total: usize,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Column {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) kind: String,
    /// It is a row's own `time`, which readers have as a column, and is not in its `data`.
    pub(crate) is_row_time: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Counts {
    /// A stream's events, or a subscription's rows, ever. Null, as are the next two, if a cell cannot say now.
    pub(crate) rows: Option<u64>,
    /// Runs, windows and keys held now.
    pub(crate) partial_matches: Option<usize>,
    /// Its events or rows that a reader skipped for a null in its key.
    pub(crate) null_keys: Option<u64>,
    /// A stream's. Those that a request was told of count for as long as its node runs.
    pub(crate) dead_letters: u64,
    /// Those of them that were late.
    pub(crate) late: u64,
    /// Statements that read this one.
    pub(crate) readers: usize,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Detail {
    #[serde(flatten)]
    pub(crate) summary: Summary,
    pub(crate) text: String,
    pub(crate) columns: Vec<Column>,
    pub(crate) reads: Vec<String>,
    /// Whether the caller may replace, pause and delete it.
    pub(crate) may_change: bool,
    /// The columns of its `PARTITION BY`.
    pub(crate) key: Vec<String>,
    pub(crate) since: Option<String>,
    /// For a stream: an event before this is late.
    pub(crate) time_mark: Option<String>,
    /// For a stream: the slower one that it must wait for before more of it is read; itself, for a slower partition.
    pub(crate) held_up_by: Option<String>,
    pub(crate) counts: Counts,
    /// For one with `INTO WEBHOOK`, if the caller may change it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) webhook: Option<Webhook>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Webhook {
    /// What its requests are signed with. Null on a node that allows no webhooks.
    pub(crate) secret: Option<String>,
    /// Rows that were taken, and that became dead letters.
    pub(crate) delivered: u64,
    pub(crate) given_up: u64,
    /// While a row is being tried again: since when, and why.
    pub(crate) failing_since: Option<String>,
    pub(crate) failure: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Published {
    pub(crate) accepted: u64,
    /// Records that became dead letters instead.
    pub(crate) rejected: usize,
    /// The first 20 of them.
    pub(crate) errors: Vec<Remark>,
    /// Up to 20 remarks on what was taken but is likely to be a mistake, such as a column that none of the records has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub(crate) warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Page {
    /// A subscription's rows, a stream's events as they were published, or dead letters.
    #[schema(value_type = Vec<Object>)]
    pub(crate) events: Vec<Box<serde_json::value::RawValue>>,
    /// The `after` from which to go on, now or later.
    pub(crate) next: String,
}
