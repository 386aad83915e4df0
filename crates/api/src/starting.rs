//! The server listens before there is a node, so that probes hear the truth from one that waits for Kafka.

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

use crate::error::{ApiError, Code};
use crate::operations::metrics_response;
use crate::{Api, Gate};

/// A request that is no probe waits this long for the node.
const PATIENCE: Duration = Duration::from_secs(10);

/// The node, or why there is none yet.
pub type Startup = watch::Receiver<Result<Arc<Node>, String>>;

/// Gives the request its [`Api`], or answers it.
pub(crate) async fn await_node(
    mut startup: Startup,
    gate: Arc<Gate>,
    mut request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse<BoxBody>, Error> {
    if !["/healthz", "/readyz", "/metrics"].contains(&request.path()) {
        if let Err(refusal) = gate.rations.check_connection(request.request()) {
            let mut response = refusal.error_response();
            response.head_mut().set_connection_type(ConnectionType::Close);
            return Ok(request.into_response(response));
        }
        _ = tokio::time::timeout(PATIENCE, startup.wait_for(Result::is_ok)).await;
    }
    let node = startup.borrow().clone();
    let response = match (node, request.path()) {
        (Ok(node), _) => {
            let mut data = Extensions::new();
            data.insert(Data::new(Api { node, gate }));
            request.add_data_container(Rc::new(data));
            return Ok(next.call(request).await?.map_into_boxed_body());
        }
        (_, "/healthz") => HttpResponse::Ok().body("ok\n"),
        (_, "/metrics") => metrics_response(Metrics::while_starting()),
        (Err(cause), _) => ApiError::new(Code::Unavailable, cause).error_response(),
    };
    Ok(request.into_response(response))
}
