//! An edge's requests to a node.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use surmise_edge::Message;
use ureq::http::{HeaderValue, Request, Response};
use ureq::middleware::MiddlewareNext;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::{Agent, Body, SendBody};

/// A node says something on an open stream every 15 seconds.
const LONGEST_SILENCE: Duration = Duration::from_secs(35);
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

/// What `GET /v1/streams/{name}/edge` says.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Terms {
    pub(super) definition: String,
    pub(super) thinning: Option<Thinning>,
    pub(super) reason: Option<String>,
    pub(super) version: u64,
    pub(super) next: String,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(super) struct Thinning {
    pub(super) object: Vec<String>,
    pub(super) values: Vec<String>,
    pub(super) spreads: Vec<String>,
    pub(super) probes: bool,
    pub(super) keep: i64,
}

/// What a node says of a request that it refuses, or of events that it has taken.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Reply {
    #[serde(skip)]
    pub(super) status: u16,
    pub(super) error: String,
    pub(super) cause: String,
    pub(super) rejected: u64,
    pub(super) errors: Vec<Reply>,
}

impl Reply {
    /// With the status 0, for a request that got no answer.
    fn none(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), ..Self::default() }
    }

    fn of(mut response: Response<Body>) -> Self {
        let (status, text) = (response.status(), response.body_mut().read_to_string().unwrap_or_default());
        let reply = serde_json::from_str(&text).unwrap_or_else(|_| Self::none(format!("the answer was {status}")));
        Self { status: status.as_u16(), ..reply }
    }

    pub(super) fn is_of_the_records(&self) -> bool {
        self.status == 413 || self.error == "invalid_events"
    }

    /// Whether asking again as it is cannot help.
    pub(super) fn is_final(&self) -> bool {
        (300..500).contains(&self.status) && self.status != 429
    }
}

#[derive(Clone)]
pub(super) struct Client {
    agent: Agent,
    /// Of the stream's routes.
    base: String,
}

fn authorize(mut request: Request<SendBody<'_>>, next: MiddlewareNext<'_>) -> Result<Response<Body>, ureq::Error> {
    if let Ok(token) = std::env::var(super::TOKEN_VARIABLE) {
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim())).map_err(ureq::http::Error::from)?;
        value.set_sensitive(true);
        request.headers_mut().insert("authorization", value);
    }
    next.handle(request)
}

impl Client {
    pub(super) fn new(server: &str, stream: &str) -> Self {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .tls_config(
                TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build(),
            )
            .middleware(authorize)
            .max_idle_age(Duration::from_secs(2))
            .timeout_connect(Some(CONNECT_PATIENCE))
            .timeout_per_read(Some(LONGEST_SILENCE))
            .timeout_per_write(Some(LONGEST_SILENCE));
        let name = percent_encoding::utf8_percent_encode(stream, percent_encoding::NON_ALPHANUMERIC);
        Self { agent: config.build().into(), base: format!("{}/v1/streams/{name}", server.trim_end_matches('/')) }
    }

    fn answered(outcome: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>, Reply> {
        match outcome.map_err(Reply::none)? {
            response if response.status().is_success() => Ok(response),
            response => Err(Reply::of(response)),
        }
    }

    pub(super) fn terms(&self) -> Result<Terms, Reply> {
        let mut response = Self::answered(self.agent.get(format!("{}/edge", self.base)).call())?;
        serde_json::from_reader(response.body_mut().as_reader()).map_err(Reply::none)
    }

    pub(super) fn publish(&self, lines: &str) -> Result<Reply, Reply> {
        let request = self.agent.post(format!("{}/events", self.base)).content_type("application/x-ndjson");
        Self::answered(request.send(lines)).map(Reply::of)
    }

    /// The messages for this edge, each with the cursor after it, until the connection ends.
    pub(super) fn follow(
        &self,
        id: &str,
        after: &str,
    ) -> Result<impl Iterator<Item = (Message, String)> + use<>, Reply> {
        let request = self.agent.get(format!("{}/filters", self.base)).query("edge", id).query("after", after);
        let response = Self::answered(request.header("Accept", "text/event-stream").call())?;
        let mut lines = BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok);
        Ok(std::iter::from_fn(move || {
            let (mut data, mut cursor) = (None, None);
            loop {
                match (lines.next()?.split_once(": "), &data, &cursor) {
                    (Some(("data", text)), ..) => data = Some(serde_json::from_str(text).ok()?),
                    (Some(("id", text)), ..) => cursor = Some(text.to_owned()),
                    (None, Some(_), Some(_)) => return data.zip(cursor),
                    _ => {}
                }
            }
        }))
    }
}
