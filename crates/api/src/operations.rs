//! Probes, metrics, the API's description, and the answers for what is no route.

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use utoipa::OpenApi;

use crate::error::{ApiError, Code};
use crate::{Api, events, statements};

#[derive(OpenApi)]
#[openapi(
    info(title = "Surmise", description = "Publish events, subscribe with patterns, and read the matches."),
    paths(
        statements::create,
        statements::list,
        statements::show,
        statements::delete,
        events::publish,
        events::read,
        events::dead_letters,
        metrics,
        health,
        readiness
    )
)]
struct Description;

pub(crate) async fn description() -> HttpResponse {
    HttpResponse::Ok().json(Description::openapi())
}

pub(crate) async fn home() -> HttpResponse {
    HttpResponse::Ok().content_type("text/html; charset=utf-8").body(include_str!("home.html"))
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The text format", body = String)))]
pub(crate) async fn metrics(api: Data<Api>) -> HttpResponse {
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(api.node.metrics().render())
}

/// Whether every actor works
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "They do"), (status = 503, description = "What fails", body = ApiError)))]
pub(crate) async fn health(api: Data<Api>) -> Result<&'static str, ApiError> {
    let faults = api.node.faults();
    if faults.is_empty() { Ok("ok\n") } else { Err(ApiError::new(Code::Unavailable, faults.join("; "))) }
}

/// Whether the node has recovered, works, and is not stopping
#[utoipa::path(get, path = "/readyz", responses((status = 200, description = "It is ready"), (status = 503, description = "Why not", body = ApiError)))]
pub(crate) async fn readiness(api: Data<Api>) -> Result<&'static str, ApiError> {
    match (api.node.is_stopping(), api.node.has_recovered()) {
        (true, _) => Err(ApiError::new(Code::Unavailable, "the node is stopping")),
        (_, false) => health(api).await.and(Err(ApiError::new(Code::Unavailable, "the node is still recovering"))),
        (_, true) => health(api).await,
    }
}

pub(crate) async fn no_route(request: HttpRequest) -> Result<HttpResponse, ApiError> {
    Err(ApiError::new(Code::NotFound, format!("there is no route {}", request.path()))
        .help(Some("/openapi.json lists the routes".to_owned())))
}

pub(crate) async fn wrong_method(request: HttpRequest) -> HttpResponse {
    let route = request.match_pattern().and_then(|pattern| Description::openapi().paths.paths.remove(&pattern));
    let methods =
        route.map_or([true, false, false], |route| [route.get.is_some(), route.post.is_some(), route.delete.is_some()]);
    let allowed: Vec<_> = ["GET", "POST", "DELETE"]
        .into_iter()
        .zip(methods)
        .filter_map(|(name, is_allowed)| is_allowed.then_some(name))
        .collect();
    let cause = format!("{} takes {}, not {}", request.path(), allowed.join(" or "), request.method());
    HttpResponse::MethodNotAllowed()
        .insert_header(("Allow", allowed.join(", ")))
        .json(ApiError::new(Code::MethodNotAllowed, cause))
}
