//! Listing and searching the statements.

use actix_web::web::{Data, Json, Query};
use regex::RegexBuilder;
use serde::Deserialize;
use surmise_access::Role;
use surmise_engine::Statement;
use surmise_event::StreamId;
use utoipa::IntoParams;

use crate::Api;
use crate::error::{ApiError, Code};
use crate::permit::Member;
use crate::reading::page_size;
use crate::wire::{Kind, Listing, Status, Summary};

const MOST_SEARCH_BYTES: usize = 1_000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Sought {
    /// Only those that have this in their name or text, in any letter case.
    search: Option<String>,
    #[param(inline)]
    kind: Option<Kind>,
    #[param(inline)]
    status: Option<Status>,
    /// Only those that read the stream of this name.
    reads: Option<String>,
    /// The `next` of an earlier page.
    after: Option<String>,
    /// 1,000 by default.
    limit: Option<usize>,
}

/// List statements
///
/// In order of creation. `total` counts all that pass the filters.
#[utoipa::path(
    get,
    path = "/v1/statements",
    params(Sought),
    responses((status = 200, description = "A page", body = Listing), (status = 404, description = "No such stream", body = ApiError))
)]
pub(crate) async fn list(caller: Member, api: Data<Api>, sought: Query<Sought>) -> Result<Json<Listing>, ApiError> {
    let Sought { search, kind, status, reads, after, limit } = sought.into_inner();
    let after = after.filter(|after| !after.is_empty()).map(|after| after.parse().map(StreamId)).transpose();
    let after = after.map_err(|_| ApiError::new(Code::BadRequest, "`after` must be the `next` of an earlier page"))?;
    let finder = |text: String| {
        let finder = || RegexBuilder::new(&regex::escape(&text)).case_insensitive(true).build().ok();
        let too_long = || ApiError::new(Code::BadRequest, format!("a search has at most {MOST_SEARCH_BYTES} bytes"));
        (text.len() <= MOST_SEARCH_BYTES).then(finder).flatten().ok_or_else(too_long)
    };
    let (finder, limit) = (search.filter(|text| !text.is_empty()).map(finder).transpose()?, page_size(limit)?);
    let input = match reads {
        Some(name) => Some(api.find(&name, &caller).await?.id),
        None => None,
    };
    api.node.catch_up().await;
    let node = api.node.clone();
    let is_whole = caller.role() == Role::Admin && finder.is_none() && (kind, status, input) == (None, None, None);
    let list = move || {
        let catalog = node.catalog();
        let has = |statement: &Statement, finder: &regex::Regex| {
            // The text may have a webhook's URL, which is for its owner only.
            let may_read = statement.webhook().is_none() || caller.may_change(statement);
            finder.is_match(statement.name()) || may_read && finder.is_match(&statement.definition.text)
        };
        let passes = |statement: &Statement| {
            caller.may_see(statement)
                && kind.is_none_or(|kind| kind == Kind::of(statement))
                && input.is_none_or(|id| catalog.named_by(statement).contains(&id))
                && finder.as_ref().is_none_or(|finder| has(statement, finder))
                && status.is_none_or(|status| status == Status::of(&node, statement))
        };
        let mut later = catalog.after(after).filter(|statement| passes(statement));
        let page: Vec<_> = later.by_ref().take(limit).collect();
        let earlier = || catalog.after(None).take_while(|it| Some(it.id) <= after).filter(|it| passes(it)).count();
        let left = later.take(if is_whole { 1 } else { usize::MAX }).count();
        Listing {
            next: page.last().filter(|_| left > 0).map(|last| last.id.0.to_string()),
            total: if is_whole { catalog.len() } else { earlier() + page.len() + left },
            statements: page.into_iter().map(|statement| Summary::of(&node, statement)).collect(),
        }
    };
    Ok(Json(api.gate.rations.search(list).await?))
}
