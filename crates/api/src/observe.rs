//! The middleware that gives each request a tracing span, and counts and times requests by route.

use std::time::Instant;

use actix_web::Error;
use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::middleware::Next;
use actix_web::web::Data;
use tracing::Instrument;

use crate::Api;

pub(crate) async fn observe(
    api: Data<Api>,
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>, Error> {
    // Metric labels come from fixed sets, so that a client cannot create new time series.
    let method = ["GET", "POST", "DELETE"].into_iter().find(|known| request.method() == *known).unwrap_or("other");
    let route = request.match_pattern().unwrap_or_else(|| "other".to_owned());
    let span = tracing::debug_span!("request", method, path = request.path());
    let start = Instant::now();
    let response = next.call(request).instrument(span.clone()).await?;
    let status = response.status();
    let seconds = start.elapsed().as_secs_f64();
    let metrics = api.node.metrics();
    metrics.http_requests.with_label_values(&[method, &route, status.as_str()]).inc();
    metrics.http_duration.with_label_values(&[method, &route]).observe(seconds);
    tracing::debug!(parent: &span, status = status.as_u16(), seconds, "answered");
    Ok(response)
}
