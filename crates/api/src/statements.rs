//! `/v1/statements`: creates, shows, pauses, resumes and deletes statements.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::web::{self, Data, Json, Path, Payload, Query};
use actix_web::{HttpRequest, HttpResponse};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde::Deserialize;
use surmise_access::Caller;
use surmise_engine::{Outcome, Proposal, Statement};
use surmise_node::{Action, ActionOutcome, ActionReport, Node, NodeError};
use utoipa::IntoParams;

use crate::Api;
use crate::auth::{AnyRole, Subscriber};
use crate::wire::{
    ApiError, ColumnInfo, CreateResponse, EVENTS_LEFT_HEADER, ErrorCode, Problem, StatementCounts, StatementDetail,
    StatementOutcome, StatementSummary, TimeStatus, WebhookStatus,
};

/// The query parameters of [`create`].
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct CreateQuery {
    /// Say what would be done, and do nothing. Objectives are not checked.
    dry_run: Option<bool>,
}

/// Create statements
///
/// Either all statements of the text are created, or none. They see every event that is published after the response.
#[utoipa::path(
    post,
    path = "/v1/statements",
    params(CreateQuery),
    request_body(content = String, content_type = "text/plain", description = "CEPSL"),
    responses(
        (status = 200, description = "What a dry run would do", body = CreateResponse),
        (status = 201, description = "The statements exist, as written", body = CreateResponse),
        (status = 400, description = "A statement is wrong", body = ApiError),
        (status = 409, description = "A name has another definition, or an objective would be broken", body = ApiError),
        (status = 413, description = "The body is too large", body = ApiError),
    )
)]
pub(crate) async fn create(
    caller: Subscriber,
    api: Data<Api>,
    query: Query<CreateQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    api.guard.limits.check_headers(&request, &[])?;
    let body = api.guard.limits.read_body(payload).await?;
    let text = surmise_format::read_text(body.bytes());
    let source: Arc<str> = text.map_err(|error| ApiError::new(ErrorCode::InvalidStatement, error.to_string()))?.into();
    if query.dry_run == Some(true) {
        let proposal = api.propose(&source, &caller).await?;
        let node = api.node.clone();
        return Ok(
            HttpResponse::Ok().json(web::block(move || dry_run_response(&node, &caller, proposal, &source)).await?)
        );
    }
    let created =
        api.node.create(source.clone(), caller.0).await.map_err(|error| ApiError::from_change_error(error, &source))?;
    if created.outcomes.is_empty() {
        return Err(ApiError::no_statement());
    }
    let warnings = Problem::from_diagnostics(&created.warnings, &source);
    let statements = web::block(move || describe_outcomes(&api.node, &created.outcomes)).await??;
    Ok(HttpResponse::Created().json(CreateResponse { statements, warnings, streams: None }))
}

/// Describes a proposal, with the source streams for which a trial of it could be given events.
fn dry_run_response(
    node: &Node,
    caller: &Caller,
    Proposal { change, outcomes, warnings }: Proposal,
    source: &str,
) -> CreateResponse {
    let known = Vec::from_iter(outcomes.iter().map(|(statement, _)| statement.clone()).chain(change.added));
    let mut streams = node.catalog().with_inputs(&known);
    streams.retain(|stream| stream.source().is_some() && stream.replay.is_none() && caller.may_see(stream));
    CreateResponse {
        statements: outcomes
            .iter()
            .map(|(statement, outcome)| StatementOutcome::of(statement, *outcome, None))
            .collect(),
        warnings: Problem::from_diagnostics(&warnings, source),
        streams: Some(streams.iter().map(|stream| stream.name().to_owned()).collect()),
    }
}

/// Describes the statements that were created, each with its `since` time. It blocks.
fn describe_outcomes(node: &Node, outcomes: &[(Arc<Statement>, Outcome)]) -> Result<Vec<StatementOutcome>, NodeError> {
    // Statements of one catalog version and one timeline have the same `since`, so the node is asked once for each.
    let mut since_cache = BTreeMap::new();
    let describe = |(statement, outcome): &'_ (Arc<Statement>, Outcome)| {
        let cache_key =
            (statement.version, statement.timeline.clone(), statement.needs_order() && statement.status.is_running());
        if !since_cache.contains_key(&cache_key) {
            since_cache.insert(cache_key.clone(), node.start_time(statement)?.map(|since| since.to_string()));
        }
        Ok(StatementOutcome::of(statement, *outcome, since_cache[&cache_key].clone()))
    };
    outcomes.iter().map(describe).collect()
}

/// The columns or expressions of the statement's key, as its first step's stream has them.
fn key_columns(statement: &Statement) -> Vec<String> {
    let Some(template) = statement.query().map(|query| &query.template) else { return Vec::new() };
    let first = &template.patterns[0].members[0];
    first.key.iter().map(|part| part.text(&first.input.schema).to_owned()).collect()
}

/// Show a statement, with its status and counts
#[utoipa::path(
    get,
    path = "/v1/statements/{name}",
    params(("name" = String, Path)),
    responses((status = 200, description = "The statement", body = StatementDetail), (status = 404, description = "No such statement", body = ApiError))
)]
pub(crate) async fn show(
    caller: AnyRole,
    api: Data<Api>,
    name: Path<String>,
) -> Result<Json<StatementDetail>, ApiError> {
    let statement = api.find(&name, &caller).await?;
    let mut text = statement.definition.text.to_string();
    let may_change = caller.may_change(&statement);
    // A webhook's URL may hold a secret. In the text, its quotes are doubled.
    if let Some(url) = statement.webhook().filter(|_| !may_change) {
        text = text.replace(&url.replace('\'', "''"), "(hidden)");
    }
    let webhook = api.node.webhook(&statement)?.filter(|_| may_change).map(|(progress, secret)| {
        let (failing_since, failure) = progress.failing.map(|(since, cause)| (since.to_string(), cause)).unzip();
        WebhookStatus { secret, delivered: progress.delivered, given_up: progress.given_up, failing_since, failure }
    });
    let counts = api.node.counts(&statement).await?;
    let since = api.node.start_time(&statement)?;
    let catch_up = api.node.catch_up_progress(&statement)?.map(Into::into);
    let catalog = api.node.catalog();
    let columns = statement.definition.schema().visible_columns();
    let name_of =
        |id| catalog.get(id).map(|other| if caller.may_see(other) { other.name() } else { "(hidden)" }.to_owned());
    Ok(Json(StatementDetail {
        summary: StatementSummary::of(&api.node, &statement),
        text,
        webhook,
        columns: columns
            .iter()
            .enumerate()
            .map(|(index, column)| ColumnInfo {
                name: column.name.to_string(),
                kind: column.kind.to_string(),
                is_row_time: statement.query().is_some_and(|query| index == query.template.width()),
            })
            .collect(),
        reads: statement
            .inputs()
            .into_iter()
            .filter_map(|id| catalog.get(id))
            .map(|input| input.name().to_owned())
            .collect(),
        is_looked_up: catalog.tables().any(|table| table.input.id == statement.id),
        may_change,
        key: key_columns(&statement),
        since: since.map(|since| since.to_string()),
        time_mark: counts.watermark.map(|watermark| watermark.to_string()),
        held_up_by: counts.held_up_by.and_then(name_of),
        time: counts.time.map(|time| TimeStatus::of(&statement, &time, name_of)),
        catch_up,
        counts: StatementCounts {
            rows: counts.records,
            partial_matches: counts.state_size,
            dead_letters: counts.dead_letters,
            late: counts.late,
            null_keys: counts.null_keys,
            readers: catalog.reader_count(statement.id),
        },
    }))
}

/// Delete a statement, with its rows or events
#[utoipa::path(
    delete,
    path = "/v1/statements/{name}",
    params(("name" = String, Path)),
    responses(
        (status = 204, description = "Deleted", headers(("Surmise-Events-Left" = String, description = "How many acknowledged events the statement has not processed, or `unknown`"))),
        (status = 404, description = "No such statement", body = ApiError),
        (status = 409, description = "Another statement reads it", body = ApiError),
    )
)]
pub(crate) async fn delete(caller: Subscriber, api: Data<Api>, name: Path<String>) -> Result<HttpResponse, ApiError> {
    apply_action(Action::Delete, &name, &caller, &api).await
}

/// Pause a statement
///
/// The statement finishes what it can of the events that wait for it, and then gives no rows until it is resumed.
#[utoipa::path(
    post,
    path = "/v1/statements/{name}/pause",
    params(("name" = String, Path)),
    responses(
        (status = 204, description = "The statement is paused", headers(("Surmise-Events-Left" = String, description = "How many acknowledged events the statement has not processed, or `unknown`"))),
        (status = 404, description = "No such statement", body = ApiError),
        (status = 409, description = "The statement is a stream", body = ApiError),
    )
)]
pub(crate) async fn pause(caller: Subscriber, api: Data<Api>, name: Path<String>) -> Result<HttpResponse, ApiError> {
    apply_action(Action::Pause, &name, &caller, &api).await
}

/// Resume a statement that is paused or suspended
///
/// The statement catches up from the kept events, and gives rows from now on as if it had never stopped. A running
/// statement is left as it is. Only an admin may resume what an admin has paused.
#[utoipa::path(
    post,
    path = "/v1/statements/{name}/resume",
    params(("name" = String, Path)),
    responses(
        (status = 204, description = "The statement is running", headers(("Surmise-Warning" = String, description = "Says that too little is kept to catch up from. Characters outside ASCII are percent-encoded"))),
        (status = 404, description = "No such statement", body = ApiError),
        (status = 409, description = "The statement is a stream, its owner has lost access, or an objective would be broken", body = ApiError),
    )
)]
pub(crate) async fn resume(caller: Subscriber, api: Data<Api>, name: Path<String>) -> Result<HttpResponse, ApiError> {
    api.find_readable(&name, &caller).await?;
    apply_action(Action::Resume, &name, &caller, &api).await
}

/// Has the node delete, pause or resume a statement, and turns the outcome into a response.
async fn apply_action(action: Action, name: &str, caller: &Caller, api: &Api) -> Result<HttpResponse, ApiError> {
    let ActionReport { outcome, events_left, warnings } = api.node.act(action, name.to_owned(), caller.clone()).await?;
    Err(match outcome {
        ActionOutcome::Done => {
            let mut response = HttpResponse::NoContent();
            if action != Action::Resume {
                response
                    .insert_header((EVENTS_LEFT_HEADER, events_left.map_or("unknown".to_owned(), |it| it.to_string())));
            }
            for warning in warnings {
                response.append_header(("Surmise-Warning", utf8_percent_encode(&warning, CONTROLS).to_string()));
            }
            return Ok(response.finish());
        }
        ActionOutcome::NoSuchStatement => ApiError::not_found(name, &api.node.catalog(), caller),
        ActionOutcome::NotOwner => ApiError::not_owner(name, caller),
        ActionOutcome::PausedByAdmin => ApiError::new(
            ErrorCode::Forbidden,
            format!("`{name}` was paused by an admin, so only an admin may resume it"),
        ),
        ActionOutcome::CannotRun(cause) => {
            ApiError::new(ErrorCode::Conflict, format!("`{name}` cannot be resumed: {cause}"))
        }
        ActionOutcome::NotAQuery => {
            ApiError::new(ErrorCode::Conflict, format!("`{name}` is a stream, which is never paused"))
        }
        ActionOutcome::StillRead(readers, _) if readers.is_empty() => {
            ApiError::new(ErrorCode::Conflict, format!("`{name}` is read by an admin's statement"))
        }
        ActionOutcome::StillRead(readers, count) => {
            let more =
                if count > readers.len() { format!(" and {} more", count - readers.len()) } else { String::new() };
            let cause = format!("`{name}` is read by `{}`{more}", readers.join("`, `"));
            ApiError::new(ErrorCode::Conflict, cause).with_help("delete its readers first")
        }
    })
}
