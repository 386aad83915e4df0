//! The HTTP API of a node. It has wire types of its own, so that the engine's can change.

mod capacity;
mod cluster;
mod console;
mod cursor;
mod dead_letters;
mod edges;
mod error;
mod events;
mod following;
mod graph;
mod idempotency;
mod lineage;
mod listing;
mod models;
mod observe;
mod operations;
mod permit;
mod rations;
mod reading;
mod starting;
mod statements;
mod steps;
mod tls;
mod trials;
mod wire;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::Server;
use actix_web::middleware::{DefaultHeaders, from_fn};
use actix_web::{App, HttpRequest, HttpServer, web};
use surmise_access::{Caller, Tokens};
use surmise_engine::{Proposal, Statement};
use surmise_node::Node;
use tokio::sync::watch;

use error::{ApiError, Code};
use rations::Rations;
pub use starting::Startup;
pub use tls::Tls;

const SHUTDOWN_SECONDS: u64 = 10;
/// Those past the limit are accepted too, to be told so.
const SPARE_CONNECTIONS: usize = 1_000;

pub enum Access {
    /// Everyone is an admin.
    Open {
        takes_any_host: bool,
    },
    ByToken(watch::Receiver<Tokens>),
}

pub struct Settings {
    pub access: Access,
    pub tls: Option<Tls>,
    pub max_body_bytes: usize,
    pub max_connections: usize,
}

/// What every request passes.
struct Gate {
    access: Access,
    rations: Rations,
}

impl Gate {
    /// For a request that lasts.
    fn confirm(&self, caller: &Caller) -> Result<(), ApiError> {
        match &self.access {
            Access::ByToken(tokens) if !tokens.borrow().confirms(caller) => {
                Err(ApiError::new(Code::Unauthorized, "the token has been changed or removed"))
            }
            _ => Ok(()),
        }
    }
}

struct Api {
    node: Arc<Node>,
    gate: Arc<Gate>,
}

impl Api {
    /// One that the caller may not see is as if it did not exist.
    async fn find(&self, name: &str, caller: &Caller) -> Result<Arc<Statement>, ApiError> {
        self.node.catch_up().await;
        let catalog = self.node.catalog();
        let found = catalog.find(name).filter(|found| caller.may_see(found));
        found.cloned().ok_or_else(|| ApiError::not_found(name, &catalog, caller))
    }

    async fn find_published(&self, name: &str, caller: &Caller) -> Result<Arc<Statement>, ApiError> {
        self.find(name, caller).await.and_then(published)
    }

    /// For what it has made of its streams.
    async fn find_readable(&self, name: &str, caller: &Caller) -> Result<Arc<Statement>, ApiError> {
        let statement = self.find(name, caller).await?;
        match caller.lost_input(&statement, &self.node.catalog()) {
            Some(input) => Err(ApiError::new(
                Code::Forbidden,
                format!("`{name}` reads `{}`, which this token may not see", input.name()),
            )),
            None => Ok(statement),
        }
    }

    /// For what it shows of the events that it reads.
    async fn find_traceable(&self, name: &str, caller: &Caller) -> Result<Arc<Statement>, ApiError> {
        let statement = self.find_readable(name, caller).await?;
        let catalog = self.node.catalog();
        if statement.query().is_none() {
            Err(ApiError::new(Code::Conflict, format!("`{name}` is a stream, whose events are published")))
        } else if catalog
            .named_by(&statement)
            .iter()
            .filter_map(|&id| catalog.get(id))
            .all(|input| caller.may_see(input))
        {
            Ok(statement)
        } else {
            Err(ApiError::new(Code::Forbidden, format!("`{name}` reads a stream that this token may not see")))
        }
    }

    /// What creating these would do.
    async fn propose(&self, source: &Arc<str>, caller: &Caller) -> Result<Proposal, ApiError> {
        self.node.catch_up().await;
        let (node, text, caller) = (self.node.clone(), source.clone(), caller.clone());
        let proposed = self.gate.rations.search(move || node.propose(&text, &caller)).await?;
        let proposal = proposed.map_err(|error| ApiError::of_text(error, source))?;
        if proposal.outcomes.is_empty() { Err(ApiError::no_statement()) } else { Ok(proposal) }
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
pub fn serve(startup: Startup, listener: TcpListener, settings: Settings) -> io::Result<Server> {
    let Settings { access, tls, max_body_bytes, max_connections } = settings;
    let gate = Arc::new(Gate { access, rations: Rations::new(max_body_bytes, max_connections) });
    let doorway = gate.clone();
    let app = move || {
        let (startup, gate) = (startup.clone(), gate.clone());
        let resource = |path| web::resource(path).default_service(web::to(operations::wrong_method));
        let bad_query = |error: actix_web::error::QueryPayloadError, _: &HttpRequest| {
            ApiError::new(
                Code::BadRequest,
                error.to_string().replace("Query deserialize error", "a parameter is wrong"),
            )
            .into()
        };
        App::new()
            .app_data(web::QueryConfig::default().error_handler(bad_query))
            .wrap(DefaultHeaders::new().add(("X-Content-Type-Options", "nosniff")))
            .wrap(from_fn(observe::observe))
            .wrap(from_fn(move |request, next| starting::await_node(startup.clone(), gate.clone(), request, next)))
            .service(resource("/v1/statements").post(statements::create).get(listing::list))
            .service(resource("/v1/statements/{name}").get(statements::show).delete(statements::delete))
            .service(resource("/v1/statements/{name}/pause").post(statements::pause))
            .service(resource("/v1/statements/{name}/resume").post(statements::resume))
            .service(resource("/v1/statements/{name}/steps").get(steps::show))
            .service(resource("/v1/trials").post(trials::run))
            .service(resource("/v1/graph").get(graph::show))
            .service(resource("/v1/streams/{name}/events").post(events::publish).get(events::read))
            .service(resource("/v1/streams/{name}/events/{id}/lineage").get(lineage::show))
            .service(resource("/v1/streams/{name}/edge").get(edges::terms))
            .service(resource("/v1/streams/{name}/filters").get(edges::filters))
            .service(resource("/v1/models/{name}").get(models::show))
            .service(resource("/v1/dead-letters").get(dead_letters::list))
            .service(resource("/v1/dead-letters/replay").post(dead_letters::replay))
            .service(resource("/v1/capacity").get(capacity::show))
            .service(resource("/v1/cluster").get(cluster::show))
            .service(resource("/metrics").get(operations::metrics))
            .service(resource("/healthz").get(operations::health))
            .service(resource("/readyz").get(operations::readiness))
            .service(resource("/openapi.json").get(operations::description))
            .service(resource("/").get(console::page))
            .service(resource("/console/{file:.*}").get(console::asset))
            .default_service(web::to(operations::no_route))
    };
    let server = HttpServer::new(app)
        .disable_signals()
        .shutdown_timeout(SHUTDOWN_SECONDS)
        .tcp_nodelay(true)
        .max_connections(max_connections + SPARE_CONNECTIONS)
        .on_connect(move |_, data| drop(data.insert(doorway.rations.connection())));
    let server = match tls {
        Some(Tls(builder)) => server.listen_openssl(listener, builder),
        None => server.listen(listener),
    };
    Ok(server?.run())
}
