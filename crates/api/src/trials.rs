//! `POST /v1/trials`: runs statements in an engine of their own, without creating them.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::web::{Data, Json, Payload};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use surmise_access::Caller;
use surmise_engine::{Change, Proposal, Row, Statement};
use surmise_event::{Event, Origin, Timestamp, Version, same_name};
use surmise_format::{Audit, Decoder, RecordContext, RecordReader, shortened};
use surmise_node::Node;
use utoipa::ToSchema;

use crate::Api;
use crate::auth::Subscriber;
use crate::limits::block_holding;
use crate::wire::{ApiError, ErrorCode, Problem, StatementOutcome, StepProgress};

const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_STATEMENTS: usize = 100;
const MAX_EVENTS: usize = 50_000;
/// The most values in all given events together. A short record can decode to an event with many columns.
const MAX_VALUES: usize = 2_000_000;
const MAX_REMARKS: usize = 20;
const MAX_OUTPUT_BYTES: usize = 4 << 20;

/// The statements to try, and the events to try them on.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TrialRequest {
    /// CEPSL, as it would be created.
    statements: String,
    /// For each stream, its events as the text of a file. Without this, the streams' latest events are used.
    events: Option<BTreeMap<String, String>>,
}

/// How one statement fared in a trial.
#[derive(Serialize, ToSchema)]
#[schema(as = Tried)]
struct TriedStatement {
    #[serde(flatten)]
    outcome: StatementOutcome,
    /// The step counts after the last event. Null for a stream, and for a statement that was suspended.
    progress: Option<StepProgress>,
    /// Why the statement was suspended. A trial has a smaller budget than a node.
    suspended: Option<String>,
}

/// The result of a trial.
#[derive(Serialize, ToSchema)]
#[schema(as = Trial)]
pub(crate) struct TrialResponse {
    statements: Vec<TriedStatement>,
    warnings: Vec<Problem>,
    /// Up to 20 remarks on the given events: records that were skipped, and columns that no record has.
    remarks: Vec<String>,
    events: usize,
    /// False if the trial was stopped after 3 seconds.
    complete: bool,
    row_count: u64,
    /// About the last 100 rows, each with its `lineage`.
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Box<RawValue>>,
}

/// Try statements on given or recent events
///
/// Nothing is created, stored or sent. After the last event, time runs on as it does at the end of a file.
#[utoipa::path(
    post,
    path = "/v1/trials",
    request_body = TrialRequest,
    responses(
        (status = 200, description = "What the statements would give", body = TrialResponse),
        (status = 404, description = "Events are given for a stream that the statements do not read", body = ApiError),
        (status = 409, description = "A name has another definition", body = ApiError),
        (status = 413, description = "The trial is too large", body = ApiError),
    )
)]
pub(crate) async fn run(
    caller: Subscriber,
    api: Data<Api>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<TrialResponse>, ApiError> {
    api.guard.limits.check_headers(&request, &[])?;
    let body = api.guard.limits.read_body(payload).await?;
    if body.bytes().len() > MAX_BODY_BYTES {
        return Err(too_large(MAX_BODY_BYTES, "bytes"));
    }
    // Parsed statements take many times the memory of their text, so a trial waits for its permit before parsing.
    let permit = api.guard.limits.acquire_trial_permit().await?;
    let TrialRequest { statements, events } = serde_json::from_slice(body.bytes()).map_err(|error| {
        ApiError::new(ErrorCode::BadRequest, format!("the body is not a trial: {}", shortened(&error.to_string(), 300)))
    })?;
    let source: Arc<str> = statements.into();
    let proposal = api.propose(&source, &caller).await?;
    if proposal.outcomes.len() > MAX_STATEMENTS {
        return Err(too_large(MAX_STATEMENTS, "statements"));
    }
    let node = api.node.clone();
    Ok(Json(block_holding(permit, move || run_trial(&node, &caller, &source, proposal, events)).await??))
}

fn too_large(limit: usize, what: &str) -> ApiError {
    ApiError::new(ErrorCode::TooLarge, format!("a trial is over the limit of {limit} {what}"))
        .with_help("`surmise run` takes any amount")
}

/// Runs the proposed statements on `files`, which maps stream names to their events, or else on the streams' latest
/// events. It blocks.
fn run_trial(
    node: &Node,
    caller: &Caller,
    source: &str,
    Proposal { change, outcomes, warnings }: Proposal,
    files: Option<BTreeMap<String, String>>,
) -> Result<TrialResponse, ApiError> {
    let tried: Vec<_> = outcomes.iter().map(|(statement, _)| statement.clone()).collect();
    let with_inputs = Change::of(change.version, node.catalog().with_inputs(&tried));
    let mut given = GivenEvents::default();
    for (name, text) in files.iter().flatten() {
        // A file feeds the stream of its name, and every replay of that stream.
        let is_named = |stream: &&Arc<Statement>| {
            let original = node.catalog().get(stream.original()).cloned();
            let original = original.as_ref().or_else(|| tried.iter().find(|other| other.id == stream.original()));
            original.is_some_and(|original| {
                original.source().is_some() && same_name(original.name(), name) && caller.may_see(original)
            })
        };
        let streams: Vec<_> = with_inputs.sources().filter(is_named).collect();
        if streams.is_empty() {
            return Err(ApiError::new(ErrorCode::NotFound, format!("these statements read no stream named `{name}`")));
        }
        for stream in streams {
            given.read(stream, change.version, text)?;
        }
    }
    let outcome = node.run_trial(&tried, files.map(|_| given.events))?;
    let describe = |((statement, create_outcome), step_counts): (&(Arc<Statement>, _), &Option<_>)| TriedStatement {
        outcome: StatementOutcome::of(statement, *create_outcome, None),
        // A definition that a later one in the text replaced did not run, and so has no counts.
        progress: step_counts
            .as_ref()
            .filter(|_| with_inputs.added.iter().any(|other| Arc::ptr_eq(other, statement)))
            .map(|step_counts| StepProgress::of(statement, step_counts)),
        suspended: outcome
            .suspended
            .iter()
            .find(|(other, _)| other.id == statement.id)
            .map(|(_, suspension)| suspension.to_string()),
    };
    Ok(TrialResponse {
        statements: outcomes.iter().zip(&outcome.step_counts).map(describe).collect(),
        warnings: Problem::from_diagnostics(&warnings, source),
        remarks: given.remarks,
        events: outcome.events,
        complete: !outcome.ran_out_of_time,
        row_count: outcome.row_count,
        rows: rows_with_lineage(outcome.rows.iter()),
    })
}

/// The JSON of the last rows that fit in about `MAX_OUTPUT_BYTES`, in their order.
fn rows_with_lineage<'a>(rows: impl DoubleEndedIterator<Item = &'a Row>) -> Vec<Box<RawValue>> {
    let mut bytes = 0;
    let write = |row: &Row| {
        if bytes >= MAX_OUTPUT_BYTES {
            return None;
        }
        let mut json = Vec::new();
        row.write_explained(&mut json);
        bytes += json.len();
        serde_json::from_slice(&json).ok()
    };
    let mut written: Vec<_> = rows.rev().map_while(write).collect();
    written.reverse();
    written
}

/// The events that are decoded from the files in a request.
#[derive(Default)]
struct GivenEvents {
    events: Vec<Event>,
    /// The number of values so far, for `MAX_VALUES`.
    values: usize,
    remarks: Vec<String>,
}

impl GivenEvents {
    fn add_remarks(&mut self, remarks: impl IntoIterator<Item = String>) {
        self.remarks.extend(remarks.into_iter().take(MAX_REMARKS - self.remarks.len()));
    }

    /// Decodes `text` as a file of events for `stream`. A bad record gets a remark.
    fn read(&mut self, stream: &Statement, version: Version, text: &str) -> Result<(), ApiError> {
        let name = stream.name();
        let schema = stream.definition.schema();
        let unreadable = |error| ApiError::new(ErrorCode::InvalidEvents, format!("{name}: {error}"));
        let mut records = RecordReader::open(text.as_bytes(), None, schema).map_err(unreadable)?;
        let mut decoder = Decoder::new(schema.clone());
        let mut audit = Audit::new(schema.clone());
        let mut offset = 0;
        while let Some((line, record)) = records.read().map_err(unreadable)? {
            self.values += schema.columns.len();
            if self.events.len() == MAX_EVENTS {
                return Err(too_large(MAX_EVENTS, "events"));
            } else if self.values > MAX_VALUES {
                return Err(too_large(MAX_VALUES, "values"));
            }
            audit.observe(&record);
            let origin = Origin { source: stream.id, partition: 0, offset };
            let stamp = RecordContext { origin, version, record_time: Timestamp::clamped(offset as i64) };
            let cause = decoder.decode_event(&record, stamp).map_or_else(Some, |(event, bad_value)| {
                self.events.push(event);
                bad_value
            });
            self.add_remarks(cause.map(|cause| format!("{name}, line {line}: {cause}")));
            offset += 1;
        }
        self.add_remarks(records.warnings().iter().chain(&audit.warnings()).map(|remark| format!("{name}: {remark}")));
        Ok(())
    }
}
