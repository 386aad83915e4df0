//! One request to a webhook.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use awc::http::StatusCode;
use awc::{Client, Connector};
use futures_util::FutureExt;
use serde::Deserialize;
use surmise_engine::Statement;

use crate::shared::{Shared, now};
use crate::webhook::Webhooks;

const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
/// An answer's body is read only so that its connection can be used again.
const MOST_ANSWER_BYTES: usize = 64 << 10;

/// As metrics name them.
pub(crate) const OUTCOMES: [&str; 2] = ["delivered", "failed"];

pub(super) struct Failure {
    /// It never has the URL's path, which may be a secret.
    pub(super) cause: String,
    /// The receiver works, and will not have this row.
    pub(super) is_final: bool,
    pub(super) retry_after: Option<Duration>,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, is_final: false, retry_after: None }
    }
}

#[derive(Deserialize)]
struct Identified<'a> {
    id: &'a str,
}

thread_local! {
    /// With no limit of connections, which those to a dead receiver would use up.
    static CLIENT: Client = Client::builder()
        .connector(Connector::new().limit(0).timeout(ANSWER_PATIENCE))
        .disable_redirects()
        .timeout(ANSWER_PATIENCE)
        .add_default_header(("User-Agent", concat!("surmise/", env!("CARGO_PKG_VERSION"))))
        .finish();
}

pub(super) async fn post(shared: &Shared, statement: &Statement, row: &[u8]) -> Result<(), Failure> {
    // A panic in the client would end the statement's task, which nothing starts again.
    let outcome = AssertUnwindSafe(request(shared.settings.webhooks.as_ref(), statement, row)).catch_unwind().await;
    let outcome = outcome.unwrap_or_else(|_| Err("the HTTP client has failed".to_owned().into()));
    shared.metrics.webhook_requests.with_label_values(&[OUTCOMES[usize::from(outcome.is_err())]]).inc();
    outcome
}

async fn request(settings: Option<&Webhooks>, statement: &Statement, row: &[u8]) -> Result<(), Failure> {
    // The list of hosts may have changed since the statement was made.
    let uri = Webhooks::admit(settings, statement.webhook().ok_or_else(|| "it no longer has a webhook".to_owned())?)?;
    let (id, seconds) = (serde_json::from_slice(row).map_or("", |Identified { id }| id), now().micros() / 1_000_000);
    let signature =
        settings.and_then(|settings| settings.secret(statement)).map(|secret| secret.sign(id, seconds, row));
    let kind = if statement.sends_cloud_events() { surmise_payload::CLOUD_EVENT_TYPE } else { "application/json" };
    let request = CLIENT.with(|client| client.post(uri)).content_type(kind);
    let request = request.insert_header(("webhook-id", id)).insert_header(("Idempotency-Key", id));
    let request = request
        .insert_header(("webhook-timestamp", seconds))
        .insert_header(("webhook-signature", signature.unwrap_or_default()));
    let answer = tokio::time::timeout(ANSWER_PATIENCE, request.send_body(row.to_vec())).await;
    let mut answer =
        answer.map_err(|_| "the webhook did not answer in time".to_owned())?.map_err(|error| error.to_string())?;
    _ = tokio::time::timeout(Duration::from_secs(1), answer.body().limit(MOST_ANSWER_BYTES)).await;
    let status = answer.status();
    if status.is_success() {
        return Ok(());
    }
    let wait = answer.headers().get("retry-after").and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    let remark = if status.is_redirection() { ", and redirects are not followed" } else { "" };
    Err(Failure {
        cause: format!("the webhook answered {status}{remark}"),
        is_final: [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY]
            .contains(&status),
        retry_after: wait.map(Duration::from_secs),
    })
}
