//! The routes that need no token (health probes, metrics and `/openapi.json`), and the errors for an unknown path or
//! method.

use actix_web::web::{self, Data};
use actix_web::{HttpRequest, HttpResponse};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{Modify, OpenApi};

use crate::wire::{ApiError, ErrorCode};
use crate::{
    Api, capacity, cluster, dead_letters, edges, entries, events, graph, lineage, listing, models, rebuilds,
    statements, steps, trials, usage,
};

/// Generates `/openapi.json` from the annotations on the handlers.
#[derive(OpenApi)]
#[openapi(
    info(title = "Surmise", description = "Publish events, subscribe with patterns, and read the matches."),
    modifiers(&CommonV1Responses),
    paths(
        statements::create,
        listing::list,
        steps::show,
        lineage::show,
        trials::run,
        graph::show,
        statements::show,
        statements::delete,
        events::publish,
        events::read,
        statements::pause,
        statements::resume,
        rebuilds::rebuild,
        entries::delete,
        dead_letters::list,
        dead_letters::replay,
        capacity::show,
        usage::show,
        edges::terms,
        edges::filters,
        models::show,
        cluster::show,
        cluster::rescale,
        cluster::unpin,
        metrics,
        health,
        readiness
    )
)]
struct ApiDescription;

/// Adds the bearer token and the common error responses to the description of every route under `/v1`.
struct CommonV1Responses;

impl Modify for CommonV1Responses {
    fn modify(&self, description: &mut utoipa::openapi::OpenApi) {
        let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        description.components.get_or_insert_default().add_security_scheme("token", scheme);
        let routes = description.paths.paths.iter_mut().filter(|(path, _)| path.starts_with("/v1/"));
        for operation in routes.flat_map(|(_, route)| [&mut route.get, &mut route.post, &mut route.delete]).flatten() {
            let token = SecurityRequirement::new::<_, _, &str>("token", []);
            operation.security = Some(vec![token, SecurityRequirement::default()]);
            for (status, meaning) in [
                ("400", "A parameter is wrong"),
                ("401", "The token is missing or unknown"),
                ("403", "The caller may not do this"),
                ("429", "The node is overloaded; try again"),
                ("503", "The node cannot answer now; try again"),
            ] {
                let error = Content::new(Some(Ref::from_schema_name("Error")));
                let response = ResponseBuilder::new().description(meaning).content("application/json", error);
                operation.responses.responses.entry(status.to_owned()).or_insert(response.build().into());
            }
        }
    }
}

pub(crate) async fn description() -> HttpResponse {
    HttpResponse::Ok().json(ApiDescription::openapi())
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The text format", body = String)))]
pub(crate) async fn metrics(api: Data<Api>) -> Result<HttpResponse, ApiError> {
    Ok(metrics_response(web::block(move || api.node.render_metrics()).await?))
}

pub(crate) fn metrics_response(text: String) -> HttpResponse {
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text)
}

/// Whether the node itself is healthy
///
/// An outage of Kafka does not fail this check, since no restart would help.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "The node is healthy"), (status = 503, description = "What fails", body = ApiError)))]
pub(crate) async fn health(api: Data<Api>) -> Result<&'static str, ApiError> {
    let faults = api.node.faults();
    if faults.is_empty() { Ok("ok\n") } else { Err(ApiError::new(ErrorCode::Unavailable, faults.join("; "))) }
}

/// Whether the node has recovered, works, reaches Kafka, and is not stopping
#[utoipa::path(get, path = "/readyz", responses((status = 200, description = "The node is ready"), (status = 503, description = "Why the node is not ready", body = ApiError)))]
pub(crate) async fn readiness(api: Data<Api>) -> Result<&'static str, ApiError> {
    api.node.unready_reason().map_or(Ok("ok\n"), |cause| Err(ApiError::new(ErrorCode::Unavailable, cause)))
}

pub(crate) async fn no_route(request: HttpRequest) -> Result<HttpResponse, ApiError> {
    Err(ApiError::new(ErrorCode::NotFound, format!("there is no route {}", request.path()))
        .with_help("/openapi.json lists the routes"))
}

/// Answers 405, with the methods that the OpenAPI description gives the route.
pub(crate) async fn wrong_method(request: HttpRequest) -> HttpResponse {
    let route = request.match_pattern().and_then(|pattern| ApiDescription::openapi().paths.paths.remove(&pattern));
    let allowed: Vec<_> = match route {
        Some(route) => [("GET", route.get), ("POST", route.post), ("DELETE", route.delete)]
            .into_iter()
            .filter_map(|(method, operation)| operation.map(|_| method))
            .collect(),
        // The console and `/openapi.json` are not described.
        None => vec!["GET"],
    };
    let cause = format!("{} takes {}, not {}", request.path(), allowed.join(" or "), request.method());
    HttpResponse::MethodNotAllowed()
        .insert_header(("Allow", allowed.join(", ")))
        .json(ApiError::new(ErrorCode::MethodNotAllowed, cause))
}
