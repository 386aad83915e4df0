//! The HTTP API of a node. It has wire types of its own, so that the engine's can change.

mod cluster;
mod cursor;
mod edges;
mod error;
mod events;
mod models;
mod observe;
mod operations;
mod reading;
mod starting;
mod statements;
mod wire;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::Server;
use actix_web::middleware::{DefaultHeaders, from_fn};
use actix_web::web::{self, Bytes, Payload};
use actix_web::{App, HttpRequest, HttpServer};
use surmise_engine::Statement;
use surmise_node::Node;

use error::{ApiError, Code};
pub use starting::Startup;

const SHUTDOWN_SECONDS: u64 = 10;

struct Api {
    node: Arc<Node>,
    max_body_bytes: usize,
}

impl Api {
    async fn find(&self, name: &str) -> Result<Arc<Statement>, ApiError> {
        self.node.catch_up().await;
        let catalog = self.node.catalog();
        catalog.find(name).cloned().ok_or_else(|| ApiError::not_found(name, &catalog))
    }

    async fn find_published(&self, name: &str) -> Result<Arc<Statement>, ApiError> {
        self.find(name).await.and_then(published)
    }

    async fn body(&self, request: &HttpRequest, payload: Payload) -> Result<Bytes, ApiError> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let too_large = || {
            let cause = format!("the body is over the limit of {} bytes", self.max_body_bytes);
            ApiError::new(Code::TooLarge, cause)
                .help(Some("send it in parts, or raise the setting max_body_bytes".to_owned()))
        };
        if header("content-length")
            .and_then(|length| length.parse::<u64>().ok())
            .is_some_and(|length| length > self.max_body_bytes as u64)
        {
            return Err(too_large());
        }
        if let Some(encoding) = header("content-encoding").filter(|encoding| !encoding.eq_ignore_ascii_case("identity"))
        {
            return Err(ApiError::new(
                Code::UnsupportedEncoding,
                format!("the body must not be compressed, but it is {encoding}"),
            ));
        }
        let body = payload.to_bytes_limited(self.max_body_bytes).await.map_err(|_| too_large())?;
        body.map_err(|error| ApiError::new(Code::BadRequest, format!("the body could not be read: {error}")))
    }
}

/// Fails unless it is a stream that takes events.
fn published(statement: Arc<Statement>) -> Result<Arc<Statement>, ApiError> {
    if statement.source().is_none() || statement.replay.is_some() {
        let cause = format!("`{}` is made by its statement, so it has no publishers or edges", statement.name());
        return Err(ApiError::new(Code::Conflict, cause));
    }
    Ok(statement)
}

/// The server runs while it is awaited. Signals are left to the caller.
pub fn serve(startup: Startup, listener: TcpListener, max_body_bytes: usize) -> io::Result<Server> {
    let app = move || {
        let startup = startup.clone();
        let resource = |path| web::resource(path).default_service(web::to(operations::wrong_method));
        let bad_query = |error: actix_web::error::QueryPayloadError, _: &HttpRequest| {
            ApiError::new(Code::BadRequest, error.to_string()).into()
        };
        App::new()
            .app_data(web::QueryConfig::default().error_handler(bad_query))
            .wrap(DefaultHeaders::new().add(("X-Content-Type-Options", "nosniff")))
            .wrap(from_fn(observe::observe))
            .wrap(from_fn(move |request, next| starting::await_node(startup.clone(), max_body_bytes, request, next)))
            .service(resource("/v1/statements").post(statements::create).get(statements::list))
            .service(resource("/v1/statements/{name}").get(statements::show).delete(statements::delete))
            .service(resource("/v1/streams/{name}/events").post(events::publish).get(events::read))
            .service(resource("/v1/streams/{name}/edge").get(edges::terms))
            .service(resource("/v1/streams/{name}/filters").get(edges::filters))
            .service(resource("/v1/models/{name}").get(models::show))
            .service(resource("/v1/dead-letters").get(events::dead_letters))
            .service(resource("/v1/cluster").get(cluster::show))
            .service(resource("/metrics").get(operations::metrics))
            .service(resource("/healthz").get(operations::health))
            .service(resource("/readyz").get(operations::readiness))
            .service(resource("/openapi.json").get(operations::description))
            .service(resource("/").get(operations::home))
            .default_service(web::to(operations::no_route))
    };
    Ok(HttpServer::new(app)
        .disable_signals()
        .shutdown_timeout(SHUTDOWN_SECONDS)
        .tcp_nodelay(true)
        .listen(listener)?
        .run())
}
