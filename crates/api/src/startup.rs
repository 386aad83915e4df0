//! The middleware that handles requests while the node starts, and that enforces the connection limit.
//!
//! The server listens before there is a node, so that health probes get true answers while the node waits for Kafka.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{Extensions, ServiceRequest, ServiceResponse};
use actix_web::http::ConnectionType;
use actix_web::middleware::Next;
use actix_web::web::Data;
use actix_web::{Error, HttpResponse, ResponseError};
use surmise_node::{Metrics, Node};
use tokio::sync::watch;

use crate::operations::metrics_response;
use crate::wire::{ApiError, ErrorCode};
use crate::{Api, RequestGuard};

/// How long a request waits for the node. Health probes and `/metrics` do not wait.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

/// A channel that holds the node once it has started, and until then the reason why it has not.
pub type Startup = watch::Receiver<Result<Arc<Node>, String>>;

/// Attaches an [`Api`] to the request and passes it on. If there is no node yet, it answers the request itself.
pub(crate) async fn await_node(
    mut startup: Startup,
    guard: Arc<RequestGuard>,
    mut request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse<BoxBody>, Error> {
    if !["/healthz", "/readyz", "/metrics"].contains(&request.path()) {
        if let Err(refusal) = guard.limits.check_connection(request.request()) {
            let mut response = refusal.error_response();
            response.head_mut().set_connection_type(ConnectionType::Close);
            return Ok(request.into_response(response));
        }
        // After a timeout, the match below reports why there is no node.
        _ = tokio::time::timeout(STARTUP_TIMEOUT, startup.wait_for(Result::is_ok)).await;
    }
    let node = startup.borrow().clone();
    let response = match (node, request.path()) {
        (Ok(node), _) => {
            let mut data = Extensions::new();
            data.insert(Data::new(Api { node, guard }));
            request.add_data_container(Rc::new(data));
            return Ok(next.call(request).await?.map_into_boxed_body());
        }
        (_, "/healthz") => HttpResponse::Ok().body("ok\n"),
        (_, "/metrics") => metrics_response(Metrics::while_starting()),
        (Err(cause), _) => ApiError::new(ErrorCode::Unavailable, cause).error_response(),
    };
    Ok(request.into_response(response))
}
