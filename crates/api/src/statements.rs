//! Creating, listing, showing, pausing and deleting statements.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::web::{self, Data, Json, Path, Payload, Query};
use actix_web::{HttpRequest, HttpResponse};
use surmise_access::{Caller, Role};
use surmise_engine::{Ground, Outcome, Statement};
use surmise_event::StreamId;
use surmise_node::{Action, ChangeError, Handling, Node, NodeError};

use crate::Api;
use crate::error::{ApiError, Code};
use crate::permit::{Member, Subscriber};
use crate::reading::Paging;
use crate::wire::{self, Column, Counts, Created, Detail, Kind, Listing, Registered, Remark, Status, Summary, Webhook};

/// Create statements
///
/// One or many, all or nothing. Once this is answered, they see every event that is published.
#[utoipa::path(
    post,
    path = "/v1/statements",
    request_body(content = String, content_type = "text/plain", description = "CEPSL"),
    responses(
        (status = 201, description = "They exist, as written", body = Created),
        (status = 400, description = "A statement is wrong", body = ApiError),
        (status = 409, description = "A name has another definition, or an objective would be broken", body = ApiError),
        (status = 413, description = "The body is too large", body = ApiError),
    )
)]
pub(crate) async fn create(
    caller: Subscriber,
    api: Data<Api>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    api.gate.rations.check_headers(&request, &[])?;
    let body = api.gate.rations.read(payload).await?;
    let text = surmise_format::read_text(&body.bytes[..]);
    let source: Arc<str> = text.map_err(|error| ApiError::new(Code::InvalidStatement, error.to_string()))?.into();
    let created = api.node.create(source.clone(), caller.0).await.map_err(|error| {
        let ChangeError::Refused(refusal) = error else { return error.into() };
        let code = match refusal.ground {
            Ground::Conflict => Code::Conflict,
            Ground::Forbidden => Code::Forbidden,
            Ground::Invalid => Code::InvalidStatement,
        };
        ApiError::of_all(code, Remark::of_diagnostics(&refusal.errors, &source))
    })?;
    if created.outcomes.is_empty() {
        return Err(ApiError::new(Code::InvalidStatement, "the body has no statement"));
    }
    let statements =
        web::block(move || registered(&api.node, &created.outcomes).map(|statements| (statements, created.warnings)));
    let (statements, warnings) = statements.await??;
    Ok(HttpResponse::Created().json(Created { statements, warnings: Remark::of_diagnostics(&warnings, &source) }))
}

fn registered(node: &Node, outcomes: &[(Arc<Statement>, Outcome)]) -> Result<Vec<Registered>, NodeError> {
    // Statements that came together and read the same sources began together.
    let mut known = BTreeMap::new();
    let describe = |(statement, outcome): &'_ (Arc<Statement>, Outcome)| {
        let beginning =
            (statement.version, statement.timeline.clone(), statement.needs_order() && !statement.is_paused);
        if !known.contains_key(&beginning) {
            known.insert(beginning.clone(), node.since(statement)?.map(|since| since.to_string()));
        }
        let outcome = match outcome {
            Outcome::Created => wire::Outcome::Created,
            Outcome::Replaced => wire::Outcome::Replaced,
            Outcome::Unchanged => wire::Outcome::Unchanged,
        };
        Ok(Registered {
            name: statement.name().to_owned(),
            kind: Kind::of(statement),
            outcome,
            since: known[&beginning].clone(),
        })
    };
    outcomes.iter().map(describe).collect()
}

fn summary(node: &Node, statement: &Statement) -> Summary {
    let reason = node.suspension(statement).map(|overrun| overrun.to_string());
    let status = match reason {
        _ if statement.is_paused => Status::Paused,
        Some(_) => Status::Suspended,
        None => Status::Running,
    };
    let owner = statement.owner.as_ref().map(|owner| owner.to_string());
    Summary { name: statement.name().to_owned(), kind: Kind::of(statement), status, reason, owner }
}

/// List statements
///
/// In order of creation.
#[utoipa::path(get, path = "/v1/statements", params(Paging), responses((status = 200, description = "A page", body = Listing)))]
pub(crate) async fn list(caller: Member, api: Data<Api>, paging: Query<Paging>) -> Result<Json<Listing>, ApiError> {
    let after =
        paging.after.as_deref().filter(|after| !after.is_empty()).map(|after| after.parse().map(StreamId)).transpose();
    let after = after.map_err(|_| ApiError::new(Code::BadRequest, "`after` must be the `next` of an earlier page"))?;
    api.node.catch_up().await;
    let limit = paging.limit()?;
    let listing = web::block(move || {
        let catalog = api.node.catalog();
        let seen_after = |id| catalog.after(id).filter(|statement| caller.may_see(statement));
        let page: Vec<_> = seen_after(after).take(limit).collect();
        let next = page.last().map(|last| last.id).filter(|&last| seen_after(Some(last)).next().is_some());
        let total = if caller.role() == Role::Admin { catalog.len() } else { seen_after(None).count() };
        let statements = page.into_iter().map(|statement| summary(&api.node, statement)).collect();
        Listing { statements, next: next.map(|id| id.0.to_string()), total }
    });
    Ok(Json(listing.await?))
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
        summary: summary(&api.node, &statement),
        text,
        webhook,
        columns: columns
            .iter()
            .map(|column| Column { name: column.name.to_string(), kind: column.kind.to_string() })
            .collect(),
        reads: statement
            .inputs()
            .into_iter()
            .filter_map(|id| catalog.get(id))
            .map(|input| input.name().to_owned())
            .collect(),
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
#[utoipa::path(
    post,
    path = "/v1/statements/{name}/resume",
    params(("name" = String, Path)),
    responses(
        (status = 204, description = "It is running"),
        (status = 404, description = "No such statement", body = ApiError),
        (status = 409, description = "It is a stream, or an objective would be broken", body = ApiError),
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
