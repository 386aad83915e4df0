//! The HTTP API of a node.
//!
//! The binary calls [`serve`] before its node has started, and hands the node over later through a [`Startup`] channel.
//! Each request then passes through, in order:
//! 1. `startup`, which enforces the connection limit, waits for the node and attaches an `Api` to the request;
//! 2. `observe`, which traces and times the request;
//! 3. the extractor in `auth` that the handler takes, which checks the caller's role;
//! 4. the handler, which calls the node within the shared `limits`.
//!
//! Responses have types of their own, most of them in [`wire`], so that the engine's types can change.

mod auth;
mod capacity;
mod cluster;
mod console;
mod cursor;
mod dead_letters;
mod edges;
mod entries;
mod error;
mod events;
mod graph;
mod idempotency;
mod limits;
mod lineage;
mod listing;
mod models;
mod observe;
mod operations;
mod paging;
mod rebuilds;
mod sse;
mod startup;
mod statements;
mod steps;
mod tls;
mod trials;
mod usage;
pub mod wire;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::Server;
use actix_web::middleware::{DefaultHeaders, from_fn};
use actix_web::{App, HttpRequest, HttpServer, web};
use surmise_access::{Caller, Tokens};
use surmise_engine::{Proposal, Statement};
use surmise_node::Node;
use tokio::sync::watch;

use limits::Limits;
pub use startup::Startup;
pub use tls::Tls;
use wire::{ApiError, ErrorCode};

/// How long open requests may take to finish when the server stops.
const SHUTDOWN_SECONDS: u64 = 10;
/// How long an idle connection stays open. A load balancer that keeps one for longer sends requests into a closing
/// connection, and the usual ones keep theirs for 60 seconds.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
/// How many connections past the limit are still accepted, so that their clients get an error and probes get through.
const SPARE_CONNECTIONS: usize = 1_000;

/// How callers are authenticated.
pub enum Access {
    /// Everyone is an admin.
    Open {
        /// Whether the `Host` header may name something other than localhost or an IP address.
        allows_any_host: bool,
    },
    /// Each request needs one of these bearer tokens, which may change while the server runs.
    ByToken(watch::Receiver<Tokens>),
}

/// The settings of the HTTP server.
pub struct Settings {
    pub access: Access,
    pub tls: Option<Tls>,
    pub max_body_bytes: usize,
    pub max_connections: usize,
}

/// The authentication and the resource limits that apply to every request.
struct RequestGuard {
    access: Access,
    limits: Limits,
}

impl RequestGuard {
    /// Fails if the caller's token has been changed or removed. A long-lived request calls this repeatedly.
    fn check_token(&self, caller: &Caller) -> Result<(), ApiError> {
        match &self.access {
            Access::ByToken(tokens) if !tokens.borrow().is_still_valid(caller) => {
                Err(ApiError::new(ErrorCode::Unauthorized, "the token has been changed or removed"))
            }
            _ => Ok(()),
        }
    }
}

/// The state that handlers share.
struct Api {
    node: Arc<Node>,
    guard: Arc<RequestGuard>,
}

impl Api {
    /// Finds a statement in the up-to-date catalog. A statement that the caller may not see is reported as not found.
    async fn find(&self, name: &str, caller: &Caller) -> Result<Arc<Statement>, ApiError> {
        self.node.refresh_catalog().await;
        let catalog = self.node.catalog();
        let found = catalog.find(name).filter(|found| caller.may_see(found));
        found.cloned().ok_or_else(|| ApiError::not_found(name, &catalog, caller))
    }

    /// Finds a stream that events can be published to.
    async fn find_source_stream(&self, name: &str, caller: &Caller) -> Result<Arc<Statement>, ApiError> {
        self.find(name, caller).await.and_then(require_source_stream)
    }

    /// Finds a statement whose rows or state the caller may read. An owner who has lost access to an input may not.
    async fn find_readable(&self, name: &str, caller: &Caller) -> Result<Arc<Statement>, ApiError> {
        let statement = self.find(name, caller).await?;
        match caller.lost_input(&statement, &self.node.catalog()) {
            Some(input) => Err(ApiError::new(
                ErrorCode::Forbidden,
                format!("`{name}` reads `{}`, which this token may not see", input.name()),
            )),
            None => Ok(statement),
        }
    }

    /// Finds a query whose lineage and step counts the caller may read. Those reveal input events, so the caller must
    /// be allowed to see every input.
    async fn find_traceable(&self, name: &str, caller: &Caller) -> Result<Arc<Statement>, ApiError> {
        let statement = self.find_readable(name, caller).await?;
        let catalog = self.node.catalog();
        if statement.query().is_none() {
            Err(ApiError::new(ErrorCode::Conflict, format!("`{name}` is a stream, whose events are published")))
        } else if catalog
            .named_by(&statement)
            .iter()
            .filter_map(|&id| catalog.get(id))
            .all(|input| caller.may_see(input))
        {
            Ok(statement)
        } else {
            Err(ApiError::new(ErrorCode::Forbidden, format!("`{name}` reads a stream that this token may not see")))
        }
    }

    /// Works out what creating the statements in `source` would do, and changes nothing.
    async fn propose(&self, source: &Arc<str>, caller: &Caller) -> Result<Proposal, ApiError> {
        self.node.refresh_catalog().await;
        let node = self.node.clone();
        let text = source.clone();
        let caller = caller.clone();
        let proposed = self.guard.limits.run_catalog_scan(move || node.propose(&text, &caller)).await?;
        let proposal = proposed.map_err(|error| ApiError::from_change_error(error, source))?;
        if proposal.outcomes.is_empty() { Err(ApiError::no_statement()) } else { Ok(proposal) }
    }
}

/// Fails unless the statement is a stream that events can be published to.
fn require_source_stream(statement: Arc<Statement>) -> Result<Arc<Statement>, ApiError> {
    if statement.source().is_none() || statement.replay.is_some() {
        let cause = format!("`{}` is made by its statement, so it has no publishers or edges", statement.name());
        return Err(ApiError::new(ErrorCode::Conflict, cause));
    }
    Ok(statement)
}

/// Builds the server, which runs while it is awaited. The binary handles signals.
pub fn serve(startup: Startup, listener: TcpListener, settings: Settings) -> io::Result<Server> {
    let Settings { access, tls, max_body_bytes, max_connections } = settings;
    let guard = Arc::new(RequestGuard { access, limits: Limits::new(max_body_bytes, max_connections) });
    let connection_guard = guard.clone();
    let app = move || {
        let startup = startup.clone();
        let guard = guard.clone();
        let resource = |path| web::resource(path).default_service(web::to(operations::wrong_method));
        let bad_query = |error: actix_web::error::QueryPayloadError, _: &HttpRequest| {
            ApiError::new(
                ErrorCode::BadRequest,
                error.to_string().replace("Query deserialize error", "a parameter is wrong"),
            )
            .into()
        };
        App::new()
            .app_data(web::QueryConfig::default().error_handler(bad_query))
            .wrap(DefaultHeaders::new().add(("X-Content-Type-Options", "nosniff")))
            .wrap(from_fn(observe::observe))
            .wrap(from_fn(move |request, next| startup::await_node(startup.clone(), guard.clone(), request, next)))
            .service(resource("/v1/statements").post(statements::create).get(listing::list))
            .service(resource("/v1/statements/{name}").get(statements::show).delete(statements::delete))
            .service(resource("/v1/statements/{name}/pause").post(statements::pause))
            .service(resource("/v1/statements/{name}/resume").post(statements::resume))
            .service(resource("/v1/statements/{name}/rebuild").post(rebuilds::rebuild))
            .service(resource("/v1/statements/{name}/steps").get(steps::show))
            .service(resource("/v1/trials").post(trials::run))
            .service(resource("/v1/graph").get(graph::show))
            .service(resource("/v1/streams/{name}/events").post(events::publish).get(events::read))
            .service(resource("/v1/streams/{name}/events/{id}/lineage").get(lineage::show))
            .service(resource("/v1/streams/{name}/entries").delete(entries::delete))
            .service(resource("/v1/streams/{name}/edge").get(edges::terms))
            .service(resource("/v1/streams/{name}/filters").get(edges::filters))
            .service(resource("/v1/models/{name}").get(models::show))
            .service(resource("/v1/dead-letters").get(dead_letters::list))
            .service(resource("/v1/dead-letters/replay").post(dead_letters::replay))
            .service(resource("/v1/capacity").get(capacity::show))
            .service(resource("/v1/usage").get(usage::show))
            .service(resource("/v1/cluster").get(cluster::show))
            .service(resource("/v1/cluster/grid").put(cluster::rescale).delete(cluster::unpin))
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
        .keep_alive(KEEP_ALIVE)
        .tcp_nodelay(true)
        .max_connections(max_connections + SPARE_CONNECTIONS)
        .on_connect(move |_, data| {
            data.insert(connection_guard.limits.acquire_connection());
        });
    let server = match tls {
        Some(Tls(builder)) => server.listen_openssl(listener, builder),
        None => server.listen(listener),
    };
    Ok(server?.run())
}
