//! The responses to creating, listing and showing statements, and their conversions from the engine's types.

use serde::{Deserialize, Serialize};
use surmise_engine::{Outcome, Statement};
use surmise_lang::plan::Output;
use surmise_node::Node;
use utoipa::ToSchema;

use super::{CatchUpStatus, OpenEnum, Problem, TimeStatus};

/// The keyword after `CREATE`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Kind)]
pub enum StatementKind {
    Stream,
    Subscription,
    Model,
    Timing,
    Monitor,
    Recovery,
}

impl StatementKind {
    pub(crate) fn of(statement: &Statement) -> Self {
        match statement.query().map(|query| &query.template.output) {
            None => Self::Stream,
            Some(Output::Model(_)) => Self::Model,
            Some(Output::Timing(_)) => Self::Timing,
            Some(Output::Monitor(_)) => Self::Monitor,
            Some(Output::Recovery(_)) => Self::Recovery,
            Some(Output::Matches(_) | Output::Windows(_) | Output::Join(_) | Output::Episode(_)) => Self::Subscription,
            Some(Output::Forecast(_) | Output::Recognition(_)) => Self::Subscription,
        }
    }
}

/// What a create request did to a statement.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Outcome)]
pub enum CreateOutcome {
    Created,
    Replaced,
    Unchanged,
}

/// One statement of a create request, and what the request did to it.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Registered)]
pub struct StatementOutcome {
    pub name: String,
    #[schema(value_type = StatementKind)]
    pub kind: OpenEnum<StatementKind>,
    #[schema(value_type = CreateOutcome)]
    pub outcome: OpenEnum<CreateOutcome>,
    /// For a statement that depends on order: the event time after which it sees every event.
    pub since: Option<String>,
}

impl StatementOutcome {
    pub(crate) fn of(statement: &Statement, outcome: Outcome, since: Option<String>) -> Self {
        let outcome = match outcome {
            Outcome::Created => CreateOutcome::Created,
            Outcome::Replaced => CreateOutcome::Replaced,
            Outcome::Unchanged => CreateOutcome::Unchanged,
        };
        Self {
            name: statement.name().to_owned(),
            kind: StatementKind::of(statement).into(),
            outcome: outcome.into(),
            since,
        }
    }
}

/// The result of a create request, or of its dry run.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Created)]
pub struct CreateResponse {
    pub statements: Vec<StatementOutcome>,
    pub warnings: Vec<Problem>,
    /// In a dry run: the source streams that the statements declare, or read directly or indirectly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streams: Option<Vec<String>>,
}

/// Whether a statement runs. A user pauses a statement, and the node suspends one.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Status)]
pub enum StatementStatus {
    Running,
    Suspended,
    Paused,
}

impl StatementStatus {
    pub(crate) fn of(node: &Node, statement: &Statement) -> Self {
        if statement.status.is_paused() {
            Self::Paused
        } else if node.suspension(statement).is_some() {
            Self::Suspended
        } else {
            Self::Running
        }
    }
}

/// A statement as it is listed.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Summary)]
pub struct StatementSummary {
    pub name: String,
    #[schema(value_type = StatementKind)]
    pub kind: OpenEnum<StatementKind>,
    #[schema(value_type = StatementStatus)]
    pub status: OpenEnum<StatementStatus>,
    /// Why the statement is suspended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The subscriber who created the statement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl StatementSummary {
    pub(crate) fn of(node: &Node, statement: &Statement) -> Self {
        Self {
            name: statement.name().to_owned(),
            kind: StatementKind::of(statement).into(),
            status: StatementStatus::of(node, statement).into(),
            reason: node.suspension(statement).map(|suspension| suspension.to_string()),
            owner: statement.owner.as_ref().map(|owner| owner.to_string()),
        }
    }
}

/// A page of statements, in order of creation.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Listing)]
pub struct StatementPage {
    pub statements: Vec<StatementSummary>,
    /// The `after` of the next page, or null on the last.
    pub next: Option<String>,
    /// The number of statements that pass the filters, on all pages.
    pub total: usize,
}

/// A column of a stream, or of a statement's rows.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Column)]
pub struct ColumnInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether the column is the row's `time`, which readers see as a column but which is not in the row's `data`.
    pub is_row_time: bool,
}

/// A statement's counts, summed over the cells.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Counts)]
pub struct StatementCounts {
    /// The total of a stream's events or a subscription's rows. This count, `partial_matches` and `null_keys` are null
    /// while a cell does not reply.
    pub rows: Option<u64>,
    /// The runs, windows and keys that the statement holds now.
    pub partial_matches: Option<usize>,
    /// The statement's events or rows that a reader skipped because of a null in the reader's key.
    pub null_keys: Option<u64>,
    /// A stream's dead letters. Records that a publish request rejected are counted only until that node restarts.
    pub dead_letters: u64,
    /// The dead letters that were late events.
    pub late: u64,
    /// The number of statements that read this one.
    pub readers: usize,
}

/// A statement with its definition and counts.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Detail)]
pub struct StatementDetail {
    #[serde(flatten)]
    pub summary: StatementSummary,
    pub text: String,
    pub columns: Vec<ColumnInfo>,
    /// The names of the statement's inputs.
    pub reads: Vec<String>,
    /// Whether a statement reads this stream through a table.
    #[serde(default)]
    #[schema(required = true)]
    pub is_looked_up: bool,
    /// Whether the caller may replace, pause and delete the statement.
    pub may_change: bool,
    /// The columns or expressions of the statement's `PARTITION BY`.
    pub key: Vec<String>,
    /// For a statement that depends on order: the event time after which it sees every event.
    pub since: Option<String>,
    /// A stream's watermark. An event before this time is late.
    pub time_mark: Option<String>,
    /// The slower stream that must catch up before more of this stream is read. It is this stream itself if one of its
    /// partitions is the slow one.
    pub held_up_by: Option<String>,
    /// Present for a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<TimeStatus>,
    /// Present while the statement is catching up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catch_up: Option<CatchUpStatus>,
    pub counts: StatementCounts,
    /// Present if the statement has `INTO WEBHOOK` and the caller may change the statement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<WebhookStatus>,
}

/// The state of a statement's webhook delivery.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Webhook)]
pub struct WebhookStatus {
    /// The secret that signs the webhook's requests. Null on a node that allows no webhooks.
    pub secret: Option<String>,
    /// The rows that the receiver accepted.
    pub delivered: u64,
    /// The rows that became dead letters.
    pub given_up: u64,
    /// While a row is being retried: when delivery began to fail.
    pub failing_since: Option<String>,
    /// While a row is being retried: why delivery fails.
    pub failure: Option<String>,
}
