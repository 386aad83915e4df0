//! `GET /v1/statements`: lists the statements that the caller may see, with filters and paging.

use actix_web::web::{Data, Json, Query};
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use surmise_access::Role;
use surmise_engine::Statement;
use surmise_event::StreamId;
use utoipa::IntoParams;

use crate::Api;
use crate::auth::AnyRole;
use crate::paging::page_size;
use crate::wire::{ApiError, ErrorCode, StatementKind, StatementPage, StatementStatus, StatementSummary};

const MAX_SEARCH_BYTES: usize = 1_000;

/// The query parameters of [`list`].
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ListQuery {
    /// Only the statements that have this in their name or text, in any letter case.
    search: Option<String>,
    #[param(inline)]
    kind: Option<StatementKind>,
    #[param(inline)]
    status: Option<StatementStatus>,
    /// Only the statements that read the stream of this name.
    reads: Option<String>,
    /// The `next` of an earlier page.
    after: Option<String>,
    /// The most statements in the page: 1,000 by default.
    limit: Option<usize>,
}

/// Builds a pattern that finds `text` literally, in any letter case.
fn search_pattern(text: &str) -> Result<Regex, ApiError> {
    let too_long = || ApiError::new(ErrorCode::BadRequest, format!("a search has at most {MAX_SEARCH_BYTES} bytes"));
    if text.len() > MAX_SEARCH_BYTES {
        return Err(too_long());
    }
    RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build().map_err(|_| too_long())
}

/// List statements
///
/// They come in order of creation. `total` counts all statements that pass the filters.
#[utoipa::path(
    get,
    path = "/v1/statements",
    params(ListQuery),
    responses((status = 200, description = "A page", body = StatementPage), (status = 404, description = "No such stream", body = ApiError))
)]
pub(crate) async fn list(
    caller: AnyRole,
    api: Data<Api>,
    query: Query<ListQuery>,
) -> Result<Json<StatementPage>, ApiError> {
    let ListQuery { search, kind, status, reads, after, limit } = query.into_inner();
    let after = after.filter(|after| !after.is_empty()).map(|after| after.parse().map(StreamId)).transpose();
    let after =
        after.map_err(|_| ApiError::new(ErrorCode::BadRequest, "`after` must be the `next` of an earlier page"))?;
    let pattern = search.filter(|text| !text.is_empty()).map(|text| search_pattern(&text)).transpose()?;
    let limit = page_size(limit)?;
    let input = match reads {
        Some(name) => Some(api.find(&name, &caller).await?.id),
        None => None,
    };
    api.node.refresh_catalog().await;
    let node = api.node.clone();
    let is_unfiltered =
        caller.role() == Role::Admin && pattern.is_none() && (kind, status, input) == (None, None, None);
    let list = move || {
        let catalog = node.catalog();
        let contains = |statement: &Statement, pattern: &Regex| {
            // The text may have a webhook's URL, which is for its owner only.
            let may_read = statement.webhook().is_none() || caller.may_change(statement);
            pattern.is_match(statement.name()) || may_read && pattern.is_match(&statement.definition.text)
        };
        let passes = |statement: &Statement| {
            caller.may_see(statement)
                && kind.is_none_or(|kind| kind == StatementKind::of(statement))
                && input.is_none_or(|id| catalog.named_by(statement).contains(&id))
                && pattern.as_ref().is_none_or(|pattern| contains(statement, pattern))
                && status.is_none_or(|status| status == StatementStatus::of(&node, statement))
        };
        let mut later = catalog.after(after).filter(|statement| passes(statement));
        let page: Vec<_> = later.by_ref().take(limit).collect();
        let earlier_count = || {
            catalog
                .after(None)
                .take_while(|statement| Some(statement.id) <= after)
                .filter(|statement| passes(statement))
                .count()
        };
        // Without filters the total is the catalog's size, so it is enough to know whether one more statement follows.
        let later_count = later.take(if is_unfiltered { 1 } else { usize::MAX }).count();
        StatementPage {
            next: page.last().filter(|_| later_count > 0).map(|last| last.id.0.to_string()),
            total: if is_unfiltered { catalog.len() } else { earlier_count() + page.len() + later_count },
            statements: page.into_iter().map(|statement| StatementSummary::of(&node, statement)).collect(),
        }
    };
    Ok(Json(api.guard.limits.run_catalog_scan(list).await?))
}
