//! Sends one signed HTTP request to a webhook, and classifies the response. The delivery task decides about retries.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use awc::http::StatusCode;
use awc::{Client, Connector};
use futures_util::FutureExt;
use surmise_dataflow::row_id;
use surmise_engine::Statement;

use crate::clock::now;
use crate::metrics::WEBHOOK_OUTCOMES;
use crate::shared::Shared;
use crate::webhook::WebhookSettings;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
/// A response's body is read, up to this size, only so that its connection can be reused.
const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// Why a request did not deliver its row.
pub(super) struct DeliveryFailure {
    /// Never includes the URL's path, which may be a secret.
    pub(super) cause: String,
    /// Whether the receiver works and has rejected this row, so that a retry is useless.
    pub(super) is_permanent: bool,
    /// The delay that the response's `Retry-After` header asks for.
    pub(super) retry_after: Option<Duration>,
}

impl From<String> for DeliveryFailure {
    fn from(cause: String) -> Self {
        Self { cause, is_permanent: false, retry_after: None }
    }
}

thread_local! {
    /// The client has no limit on connections, since those to a dead receiver would use the limit up.
    static CLIENT: Client = Client::builder()
        .connector(Connector::new().limit(0).timeout(RESPONSE_TIMEOUT))
        .disable_redirects()
        .timeout(RESPONSE_TIMEOUT)
        .add_default_header(("User-Agent", concat!("surmise/", env!("CARGO_PKG_VERSION"))))
        .finish();
}

/// Posts a row to the statement's webhook once, and counts the request in the metrics.
pub(super) async fn post_row(shared: &Shared, statement: &Statement, row: &[u8]) -> Result<(), DeliveryFailure> {
    // A panic in the client would end the statement's task, which nothing starts again.
    let outcome = AssertUnwindSafe(send(shared.settings.webhooks.as_ref(), statement, row)).catch_unwind().await;
    let outcome = outcome.unwrap_or_else(|_| Err("the HTTP client has failed".to_owned().into()));
    shared.metrics.webhook_requests.with_label_values(&[WEBHOOK_OUTCOMES[usize::from(outcome.is_err())]]).inc();
    outcome
}

async fn send(settings: Option<&WebhookSettings>, statement: &Statement, row: &[u8]) -> Result<(), DeliveryFailure> {
    // The list of hosts may have changed since the statement was made.
    let uri = WebhookSettings::check_url(
        settings,
        statement.webhook().ok_or_else(|| "it no longer has a webhook".to_owned())?,
    )?;
    let id = row_id(row).unwrap_or_default();
    let seconds = now().micros() / 1_000_000;
    let signature =
        settings.and_then(|settings| settings.secret(statement)).map(|secret| secret.sign(id, seconds, row));
    let content_type =
        if statement.sends_cloud_events() { surmise_payload::CLOUD_EVENT_TYPE } else { "application/json" };
    let request = CLIENT.with(|client| client.post(uri)).content_type(content_type);
    let request = request.insert_header(("webhook-id", id)).insert_header(("Idempotency-Key", id));
    let request = request
        .insert_header(("webhook-timestamp", seconds))
        .insert_header(("webhook-signature", signature.unwrap_or_default()));
    let response = tokio::time::timeout(RESPONSE_TIMEOUT, request.send_body(row.to_vec())).await;
    let mut response =
        response.map_err(|_| "the webhook did not answer in time".to_owned())?.map_err(|error| error.to_string())?;
    _ = tokio::time::timeout(Duration::from_secs(1), response.body().limit(MAX_RESPONSE_BYTES)).await;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let wait = response.headers().get("retry-after").and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    let remark = if status.is_redirection() { ", and redirects are not followed" } else { "" };
    Err(DeliveryFailure {
        cause: format!("the webhook answered {status}{remark}"),
        is_permanent: [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY]
            .contains(&status),
        retry_after: wait.map(Duration::from_secs),
    })
}
