//! Trying statements without creating them.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::web::{self, Data, Json, Payload};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use surmise_access::Caller;
use surmise_engine::{Change, Proposal, Row, Statement};
use surmise_event::{Event, Origin, Timestamp, Version, same_name};
use surmise_format::{Audit, Decoder, Records, Stamp, shortened};
use surmise_node::Node;
use utoipa::ToSchema;

use crate::Api;
use crate::error::{ApiError, Code};
use crate::permit::Subscriber;
use crate::steps::Progress;
use crate::wire::{Registered, Remark};

const MOST_BODY_BYTES: usize = 4 << 20;
const MOST_STATEMENTS: usize = 100;
const MOST_EVENTS: usize = 50_000;
/// Events times their columns. A short record can make a wide event.
const MOST_VALUES: usize = 2_000_000;
const MOST_REMARKS: usize = 20;
const MOST_BYTES_OF_ROWS: usize = 4 << 20;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TrialRequest {
    /// CEPSL, as it would be created.
    statements: String,
    /// For each stream, its events as the text of a file. Without this, the streams' latest events are used.
    events: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, ToSchema)]
struct Tried {
    #[serde(flatten)]
    registered: Registered,
    /// As it stood after the last event. Null for a stream, and for one that was suspended.
    progress: Option<Progress>,
    /// Why it was suspended. A trial has a smaller budget than a node.
    suspended: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Trial {
    statements: Vec<Tried>,
    warnings: Vec<Remark>,
    /// Up to 20 on the given events: records that were skipped, and columns that none has.
    remarks: Vec<String>,
    events: usize,
    /// False if it was stopped after 3 seconds.
    complete: bool,
    row_count: u64,
    /// The last 100 or so, each with its `lineage`.
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Box<RawValue>>,
}

/// Try statements on given or recent events
///
/// Nothing is created, stored or sent. As at the end of a file, time then runs on.
#[utoipa::path(
    post,
    path = "/v1/trials",
    request_body = TrialRequest,
    responses(
        (status = 200, description = "What they would give", body = Trial),
        (status = 404, description = "Events are given for a stream that they do not read", body = ApiError),
        (status = 409, description = "A name has another definition", body = ApiError),
        (status = 413, description = "It is too large", body = ApiError),
    )
)]
pub(crate) async fn run(
    caller: Subscriber,
    api: Data<Api>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Trial>, ApiError> {
    api.gate.rations.check_headers(&request, &[])?;
    let body = api.gate.rations.read(payload).await?;
    if body.bytes().len() > MOST_BODY_BYTES {
        return Err(too_large(MOST_BODY_BYTES, "bytes"));
    }
    // Parsed statements take many times the memory of their text, so trials wait their turn as text.
    let turn = api.gate.rations.await_rehearsal().await?;
    let TrialRequest { statements, events } = serde_json::from_slice(body.bytes()).map_err(|error| {
        ApiError::new(Code::BadRequest, format!("the body is not a trial: {}", shortened(&error.to_string(), 300)))
    })?;
    let source: Arc<str> = statements.into();
    let proposal = api.propose(&source, &caller).await?;
    if proposal.outcomes.len() > MOST_STATEMENTS {
        return Err(too_large(MOST_STATEMENTS, "statements"));
    }
    let node = api.node.clone();
    Ok(Json(web::block(move || (try_out(&node, &caller, &source, proposal, events), turn).0).await??))
}

fn too_large(limit: usize, what: &str) -> ApiError {
    ApiError::new(Code::TooLarge, format!("a trial is over the limit of {limit} {what}"))
        .help(Some("`surmise run` takes any amount".to_owned()))
}

fn try_out(
    node: &Node,
    caller: &Caller,
    source: &str,
    Proposal { change, outcomes, warnings }: Proposal,
    files: Option<BTreeMap<String, String>>,
) -> Result<Trial, ApiError> {
    let mut tried: Vec<_> = outcomes.iter().map(|(statement, _)| statement.clone()).collect();
    let inputs = std::collections::BTreeSet::from_iter(tried.iter().flat_map(|statement| statement.inputs()));
    tried.extend(change.added.into_iter().filter(|added| added.replay.is_some() && inputs.contains(&added.id)));
    let (all, mut given) = (Change::of(change.version, node.catalog().with_inputs(&tried)), Given::default());
    for (name, text) in files.iter().flatten() {
        let is_named = |stream: &&Arc<Statement>| {
            let original = node.catalog().get(stream.original()).cloned();
            let original = original.as_ref().or_else(|| tried.iter().find(|it| it.id == stream.original()));
            original.is_some_and(|it| it.source().is_some() && same_name(it.name(), name) && caller.may_see(it))
        };
        let streams: Vec<_> = all.sources().filter(is_named).collect();
        if streams.is_empty() {
            return Err(ApiError::new(Code::NotFound, format!("these statements read no stream named `{name}`")));
        }
        streams.into_iter().try_for_each(|stream| given.read(stream, change.version, text))?;
    }
    let outcome = node.rehearse(&tried, files.map(|_| given.events))?;
    let describe = |((statement, how), funnel): (&(Arc<Statement>, _), &Option<_>)| Tried {
        registered: Registered::of(statement, *how, None),
        // A later definition in the text has taken the place of an earlier one.
        progress: funnel
            .as_ref()
            .filter(|_| all.added.iter().any(|it| Arc::ptr_eq(it, statement)))
            .map(|funnel| Progress::of(statement, funnel)),
        suspended: outcome.suspended.iter().find(|(it, _)| it.id == statement.id).map(|(_, why)| why.to_string()),
    };
    Ok(Trial {
        statements: outcomes.iter().zip(&outcome.funnels).map(describe).collect(),
        warnings: Remark::of_diagnostics(&warnings, source),
        remarks: given.remarks,
        events: outcome.events,
        complete: !outcome.ran_out_of_time,
        row_count: outcome.row_count,
        rows: explained(outcome.rows.iter()),
    })
}

fn explained<'a>(rows: impl DoubleEndedIterator<Item = &'a Row>) -> Vec<Box<RawValue>> {
    let mut bytes = 0;
    let write = |row: &Row| {
        let mut json = Vec::new();
        (bytes < MOST_BYTES_OF_ROWS).then(|| row.write_explained(&mut json))?;
        bytes += json.len();
        serde_json::from_slice(&json).ok()
    };
    let mut written: Vec<_> = rows.rev().map_while(write).collect();
    written.reverse();
    written
}

#[derive(Default)]
struct Given {
    events: Vec<Event>,
    values: usize,
    remarks: Vec<String>,
}

impl Given {
    fn remark(&mut self, remarks: impl IntoIterator<Item = String>) {
        self.remarks.extend(remarks.into_iter().take(MOST_REMARKS - self.remarks.len()));
    }

    fn read(&mut self, stream: &Statement, version: Version, text: &str) -> Result<(), ApiError> {
        let (name, schema) = (stream.name(), stream.definition.schema());
        let unreadable = |error| ApiError::new(Code::InvalidEvents, format!("{name}: {error}"));
        let mut records = Records::open(text.as_bytes(), None, schema).map_err(unreadable)?;
        let (mut decoder, mut audit, mut offset) = (Decoder::new(schema.clone()), Audit::new(schema.clone()), 0);
        while let Some((line, record)) = records.read().map_err(unreadable)? {
            self.values += schema.columns.len();
            if self.events.len() == MOST_EVENTS {
                return Err(too_large(MOST_EVENTS, "events"));
            } else if self.values > MOST_VALUES {
                return Err(too_large(MOST_VALUES, "values"));
            }
            audit.see(&record);
            let origin = Origin { source: stream.id, partition: 0, offset };
            match decoder.decode(&record, Stamp { origin, version, record_time: Timestamp::clamped(offset as i64) }) {
                Ok(event) => self.events.push(event),
                Err(error) => self.remark([format!("{name}, line {line}: {error}")]),
            }
            offset += 1;
        }
        self.remark(records.remarks().iter().chain(&audit.warnings()).map(|remark| format!("{name}: {remark}")));
        Ok(())
    }
}
