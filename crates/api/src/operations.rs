//! Probes, metrics, the API's description, and the answers for what is no route.

use actix_web::web::{self, Data};
use actix_web::{HttpRequest, HttpResponse};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{Modify, OpenApi};

use crate::error::{ApiError, Code};
use crate::{
    Api, capacity, cluster, dead_letters, edges, events, graph, lineage, listing, models, statements, steps, trials,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Surmise", description = "Publish events, subscribe with patterns, and read the matches."),
    modifiers(&Guarded),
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
        dead_letters::list,
        dead_letters::replay,
        capacity::show,
        edges::terms,
        edges::filters,
        models::show,
        cluster::show,
        metrics,
        health,
        readiness
    )
)]
struct Description;

/// Adds what all routes under `/v1` have in common.
struct Guarded;

impl Modify for Guarded {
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
    HttpResponse::Ok().json(Description::openapi())
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The text format", body = String)))]
pub(crate) async fn metrics(api: Data<Api>) -> Result<HttpResponse, ApiError> {
    Ok(metrics_response(web::block(move || api.node.render_metrics()).await?))
}

pub(crate) fn metrics_response(text: String) -> HttpResponse {
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text)
}

/// Whether the node itself is sound
///
/// An outage of Kafka does not fail it, since no restart would help.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "It is"), (status = 503, description = "What fails", body = ApiError)))]
pub(crate) async fn health(api: Data<Api>) -> Result<&'static str, ApiError> {
    let faults = api.node.faults();
    if faults.is_empty() { Ok("ok\n") } else { Err(ApiError::new(Code::Unavailable, faults.join("; "))) }
}

/// Whether the node has recovered, works, reaches Kafka, and is not stopping
#[utoipa::path(get, path = "/readyz", responses((status = 200, description = "It is ready"), (status = 503, description = "Why not", body = ApiError)))]
pub(crate) async fn readiness(api: Data<Api>) -> Result<&'static str, ApiError> {
    api.node.unready().map_or(Ok("ok\n"), |cause| Err(ApiError::new(Code::Unavailable, cause)))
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
