//! Creating, listing, showing and deleting statements.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::web::{self, Data, Json, Path, Payload, Query};
use actix_web::{HttpRequest, HttpResponse};
use surmise_engine::{Outcome, Statement};
use surmise_event::StreamId;
use surmise_node::{Node, NodeError, Removal};

use crate::Api;
use crate::error::{ApiError, Code};
use crate::reading::Paging;
use crate::wire::{self, Column, Counts, Created, Detail, Kind, Listing, Registered, Remark, Status, Summary};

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
        (status = 409, description = "A name has another definition", body = ApiError),
        (status = 413, description = "The body is too large", body = ApiError),
    )
)]
pub(crate) async fn create(api: Data<Api>, request: HttpRequest, payload: Payload) -> Result<HttpResponse, ApiError> {
    let text = surmise_format::read_text(&api.body(&request, payload).await?[..]);
    let source: Arc<str> = text.map_err(|error| ApiError::new(Code::InvalidStatement, error.to_string()))?.into();
    let created = api.node.create(source.clone()).await?.map_err(|refusal| {
        let code = if refusal.is_conflict { Code::Conflict } else { Code::InvalidStatement };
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
        let beginning = (statement.version, statement.timeline.clone(), statement.needs_order());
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
    let status = if reason.is_some() { Status::Suspended } else { Status::Running };
    Summary { name: statement.name().to_owned(), kind: Kind::of(statement), status, reason }
}

/// List statements
///
/// In order of creation.
#[utoipa::path(get, path = "/v1/statements", params(Paging), responses((status = 200, description = "A page", body = Listing)))]
pub(crate) async fn list(api: Data<Api>, paging: Query<Paging>) -> Result<Json<Listing>, ApiError> {
    let after =
        paging.after.as_deref().filter(|after| !after.is_empty()).map(|after| after.parse().map(StreamId)).transpose();
    let after = after.map_err(|_| ApiError::new(Code::BadRequest, "`after` must be the `next` of an earlier page"))?;
    api.node.catch_up().await;
    let (limit, catalog) = (paging.limit()?, api.node.catalog());
    let page: Vec<_> = catalog.after(after).take(limit).collect();
    let next = page.last().map(|last| last.id).filter(|&last| catalog.after(Some(last)).next().is_some());
    let statements = page.into_iter().map(|statement| summary(&api.node, statement)).collect();
    Ok(Json(Listing { statements, next: next.map(|id| id.0.to_string()), total: catalog.len() }))
}

/// Show a statement, with its status and counts
#[utoipa::path(
    get,
    path = "/v1/statements/{name}",
    params(("name" = String, Path)),
    responses((status = 200, description = "The statement", body = Detail), (status = 404, description = "No such statement", body = ApiError))
)]
pub(crate) async fn show(api: Data<Api>, name: Path<String>) -> Result<Json<Detail>, ApiError> {
    let statement = api.find(&name).await?;
    let (counts, since) = (api.node.counts(&statement).await?, api.node.since(&statement)?);
    let (catalog, columns) = (api.node.catalog(), &statement.definition.schema().columns);
    Ok(Json(Detail {
        summary: summary(&api.node, &statement),
        text: statement.definition.text.to_string(),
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
        held_up_by: counts.held_up_by.and_then(|id| catalog.get(id)).map(|slower| slower.name().to_owned()),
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
pub(crate) async fn delete(api: Data<Api>, name: Path<String>) -> Result<HttpResponse, ApiError> {
    match api.node.delete(name.clone()).await? {
        Removal::Done => Ok(HttpResponse::NoContent().finish()),
        Removal::NoSuchStatement => Err(ApiError::not_found(&name, &api.node.catalog())),
        Removal::StillRead(readers, count) => {
            let more =
                if count > readers.len() { format!(" and {} more", count - readers.len()) } else { String::new() };
            let cause = format!("`{name}` is read by `{}`{more}", readers.join("`, `"));
            Err(ApiError::new(Code::Conflict, cause).help(Some("delete its readers first".to_owned())))
        }
    }
}
