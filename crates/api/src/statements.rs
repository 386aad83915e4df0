//! Creating, showing, pausing and deleting statements.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::web::{self, Data, Json, Path, Payload, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use surmise_access::Caller;
use surmise_engine::{Outcome, Proposal, Statement};
use surmise_node::{Action, Handling, Node, NodeError};
use utoipa::IntoParams;

use crate::Api;
use crate::error::{ApiError, Code};
use crate::permit::{Member, Subscriber};
use crate::wire::{Column, Counts, Created, Detail, Registered, Remark, Summary, Webhook};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Manner {
    /// Say what would be done, and do nothing. Objectives are not checked.
    dry_run: Option<bool>,
}

/// Create statements
///
/// One or many, all or nothing. Once this is answered, they see every event that is published.
#[utoipa::path(
    post,
    path = "/v1/statements",
    params(Manner),
    request_body(content = String, content_type = "text/plain", description = "CEPSL"),
    responses(
        (status = 200, description = "What a dry run would do", body = Created),
        (status = 201, description = "They exist, as written", body = Created),
        (status = 400, description = "A statement is wrong", body = ApiError),
        (status = 409, description = "A name has another definition, or an objective would be broken", body = ApiError),
        (status = 413, description = "The body is too large", body = ApiError),
    )
)]
pub(crate) async fn create(
    caller: Subscriber,
    api: Data<Api>,
    manner: Query<Manner>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    api.gate.rations.check_headers(&request, &[])?;
    let body = api.gate.rations.read(payload).await?;
    let text = surmise_format::read_text(body.bytes());
    let source: Arc<str> = text.map_err(|error| ApiError::new(Code::InvalidStatement, error.to_string()))?.into();
    if manner.dry_run == Some(true) {
        let (proposal, node) = (api.propose(&source, &caller).await?, api.node.clone());
        return Ok(HttpResponse::Ok().json(web::block(move || foreseen(&node, &caller, proposal, &source)).await?));
    }
    let created = api.node.create(source.clone(), caller.0).await.map_err(|error| ApiError::of_text(error, &source))?;
    if created.outcomes.is_empty() {
        return Err(ApiError::no_statement());
    }
    let statements =
        web::block(move || registered(&api.node, &created.outcomes).map(|statements| (statements, created.warnings)));
    let (statements, warnings) = statements.await??;
    Ok(HttpResponse::Created().json(Created {
        statements,
        warnings: Remark::of_diagnostics(&warnings, &source),
        streams: None,
    }))
}

fn foreseen(node: &Node, caller: &Caller, Proposal { change, outcomes, warnings }: Proposal, source: &str) -> Created {
    let known = Vec::from_iter(outcomes.iter().map(|(statement, _)| statement.clone()).chain(change.added));
    let mut streams = node.catalog().with_inputs(&known);
    streams.retain(|it| it.source().is_some() && it.replay.is_none() && caller.may_see(it));
    Created {
        statements: outcomes.iter().map(|(statement, outcome)| Registered::of(statement, *outcome, None)).collect(),
        warnings: Remark::of_diagnostics(&warnings, source),
        streams: Some(streams.iter().map(|stream| stream.name().to_owned()).collect()),
    }
}

fn registered(node: &Node, outcomes: &[(Arc<Statement>, Outcome)]) -> Result<Vec<Registered>, NodeError> {
    // Statements that came together and read the same sources began together.
    let mut known = BTreeMap::new();
    let describe = |(statement, outcome): &'_ (Arc<Statement>, Outcome)| {
        let beginning =
            (statement.version, statement.timeline.clone(), statement.needs_order() && statement.status.is_running());
        if !known.contains_key(&beginning) {
            known.insert(beginning.clone(), node.since(statement)?.map(|since| since.to_string()));
        }
        Ok(Registered::of(statement, *outcome, known[&beginning].clone()))
    };
    outcomes.iter().map(describe).collect()
}

/// As its first step names them.
fn key_of(statement: &Statement) -> Vec<String> {
    let Some(template) = statement.query().map(|query| &query.template) else { return Vec::new() };
    let first = &template.patterns[0].members[0];
    let key = template.model().map_or(&first.key, |model| &model.key);
    key.iter().map(|&column| first.input.schema.columns[column].name.to_string()).collect()
}

/// Show a statement, with its status and counts
#[utoipa::path(
    get,
    path = "/v1/statements/{name}",
    params(("name" = String, Path)),
    responses((status = 200, description = "The statement", body = Detail), (status = 404, description = "No such statement", body = ApiError))
)]
pub(crate) async fn show(caller: Member, api: Data<Api>, name: Path<String>) -> Result<Json<Detail>, ApiError> {
    let statement = api.find(&name, &caller).await?;
    let (mut text, is_own) = (statement.definition.text.to_string(), caller.may_change(&statement));
    if let Some(url) = statement.webhook().filter(|_| !is_own) {
        text = text.replace(&url.replace('\'', "''"), "(hidden)");
    }
    let webhook = api.node.webhook(&statement)?.filter(|_| is_own).map(|(progress, secret)| {
        let (failing_since, failure) = progress.failing.map(|(since, cause)| (since.to_string(), cause)).unzip();
        Webhook { secret, delivered: progress.delivered, given_up: progress.given_up, failing_since, failure }
    });
    let (counts, since) = (api.node.counts(&statement).await?, api.node.since(&statement)?);
    let (catalog, columns) = (api.node.catalog(), &statement.definition.schema().columns);
    Ok(Json(Detail {
        summary: Summary::of(&api.node, &statement),
        text,
        webhook,
        columns: columns
            .iter()
            .enumerate()
            .map(|(place, column)| Column {
                name: column.name.to_string(),
                kind: column.kind.to_string(),
                is_row_time: statement.query().is_some_and(|query| place == query.template.width()),
            })
            .collect(),
        reads: statement
            .inputs()
            .into_iter()
            .filter_map(|id| catalog.get(id))
            .map(|input| input.name().to_owned())
            .collect(),
        may_change: is_own,
        key: key_of(&statement),
        since: since.map(|since| since.to_string()),
        time_mark: counts.mark.map(|mark| mark.to_string()),
        held_up_by: counts.held_up_by.and_then(|id| catalog.get(id)).map(|slower| match caller.may_see(slower) {
            true => slower.name().to_owned(),
            false => "(hidden)".to_owned(),
        }),
        counts: Counts {
            rows: counts.records,
            partial_matches: counts.held,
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
        (status = 204, description = "Deleted"),
        (status = 404, description = "No such statement", body = ApiError),
        (status = 409, description = "Another statement reads it", body = ApiError),
    )
)]
pub(crate) async fn delete(caller: Subscriber, api: Data<Api>, name: Path<String>) -> Result<HttpResponse, ApiError> {
    act(Action::Delete, &name, &caller, &api).await
}

/// Pause a statement
///
/// It sees no events until it is resumed, and its partial matches are dropped. Its rows stay.
#[utoipa::path(
    post,
    path = "/v1/statements/{name}/pause",
    params(("name" = String, Path)),
    responses(
        (status = 204, description = "It is paused"),
        (status = 404, description = "No such statement", body = ApiError),
        (status = 409, description = "It is a stream", body = ApiError),
    )
)]
pub(crate) async fn pause(caller: Subscriber, api: Data<Api>, name: Path<String>) -> Result<HttpResponse, ApiError> {
    act(Action::Pause, &name, &caller, &api).await
}

/// Resume a statement that is paused or suspended
///
/// It then sees every event that is published, as a new one does. One that is running is left as it is.
/// Only an admin may resume what an admin has paused.
#[utoipa::path(
    post,
    path = "/v1/statements/{name}/resume",
    params(("name" = String, Path)),
    responses(
        (status = 204, description = "It is running"),
        (status = 404, description = "No such statement", body = ApiError),
        (status = 409, description = "It is a stream, its owner has lost access, or an objective would be broken", body = ApiError),
    )
)]
pub(crate) async fn resume(caller: Subscriber, api: Data<Api>, name: Path<String>) -> Result<HttpResponse, ApiError> {
    api.find_readable(&name, &caller).await?;
    act(Action::Resume, &name, &caller, &api).await
}

async fn act(action: Action, name: &str, caller: &Caller, api: &Api) -> Result<HttpResponse, ApiError> {
    Err(match api.node.act(action, name.to_owned(), caller.clone()).await? {
        Handling::Done => return Ok(HttpResponse::NoContent().finish()),
        Handling::NoSuchStatement => ApiError::not_found(name, &api.node.catalog(), caller),
        Handling::NotYours => {
            ApiError::new(Code::Forbidden, format!("`{name}` does not belong to `{}`", caller.name()))
        }
        Handling::PausedByAdmin => {
            ApiError::new(Code::Forbidden, format!("`{name}` was paused by an admin, so only an admin may resume it"))
        }
        Handling::AccessLost(cause) => ApiError::new(Code::Conflict, format!("`{name}` cannot be resumed: {cause}")),
        Handling::NoQuery => ApiError::new(Code::Conflict, format!("`{name}` is a stream, which is never paused")),
        Handling::StillRead(readers, _) if readers.is_empty() => {
            ApiError::new(Code::Conflict, format!("`{name}` is read by an admin's statement"))
        }
        Handling::StillRead(readers, count) => {
            let more =
                if count > readers.len() { format!(" and {} more", count - readers.len()) } else { String::new() };
            let cause = format!("`{name}` is read by `{}`{more}", readers.join("`, `"));
            ApiError::new(Code::Conflict, cause).help(Some("delete its readers first".to_owned()))
        }
    })
}
