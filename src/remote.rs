//! HTTP requests to a node, shared by the client commands and `surmise edge`: the agent, errors, the retry policy and
//! server-sent events. The bodies are the types of [`surmise_api::wire`].

use std::io::{BufRead, BufReader};
use std::time::Duration;

use backon::ConstantBuilder;
use serde::de::DeserializeOwned;
use surmise_api::wire::{ApiError, ErrorCode, OpenEnum, Problem};
use ureq::http::{HeaderValue, Request, Response};
use ureq::middleware::MiddlewareNext;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::{Agent, Body, SendBody};

use crate::failure::print_stderr;
use crate::terminal::escape_controls;

/// The token has no flag, because a flag would show in the list of processes.
pub(crate) const TOKEN_VARIABLE: &str = "SURMISE_TOKEN";
pub(crate) const SERVER_VARIABLE: &str = "SURMISE_SERVER";
/// How long a node may be silent on an event stream. It sends a keep-alive every 15 seconds.
pub(crate) const STREAM_TIMEOUT: Duration = Duration::from_secs(35);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Every retry and reconnection waits a second, as a node's `Retry-After` asks. The policy never gives up, so each
/// caller says which errors to retry and for how long.
pub(crate) const RETRY_POLICY: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(1)).without_max_times();

/// The `--server` flag.
#[derive(clap::Args)]
pub(crate) struct ServerAddress {
    /// Any node. Its token, if it needs one, is taken from the variable SURMISE_TOKEN
    #[arg(long, env = SERVER_VARIABLE, value_name = "URL", default_value = "http://127.0.0.1:7878", value_parser = parse_server)]
    pub(crate) server: String,
}

fn parse_server(text: &str) -> Result<String, String> {
    let address = text.parse::<ureq::http::Uri>().ok().filter(|address| address.query().is_none());
    match address.as_ref().and_then(|address| address.scheme_str()) {
        Some("http" | "https") => Ok(text.trim_end_matches('/').to_owned()),
        _ => Err("write it as in http://127.0.0.1:7878".to_owned()),
    }
}

pub(crate) type RequestResult<T> = Result<T, Box<RequestError>>;

/// Why a request failed: an error response, or no usable response at all.
#[derive(Clone, Debug, Default)]
pub(crate) struct RequestError {
    /// The HTTP status, or `None` if no usable response came.
    pub(crate) status: Option<u16>,
    /// The body as it came, if it is a node's error. A proxy's error page is not.
    pub(crate) json: Option<String>,
    code: Option<OpenEnum<ErrorCode>>,
    /// The main cause.
    pub(crate) problem: Problem,
    /// Every problem that the node found in a text of statements or a body of events.
    pub(crate) all_problems: Vec<Problem>,
}

impl RequestError {
    fn without_response(cause: impl ToString) -> Box<Self> {
        Box::new(Self { problem: Problem { cause: cause.to_string(), ..Problem::default() }, ..Self::default() })
    }

    fn from_response(mut response: Response<Body>) -> Box<Self> {
        let status = response.status();
        let json = response.body_mut().read_to_string().unwrap_or_default();
        let error = match serde_json::from_str(&json) {
            Ok(ApiError { error, first, errors, .. }) => {
                Self { status: None, json: Some(json), code: Some(error), problem: first, all_problems: errors }
            }
            Err(_) => *Self::without_response(format!("the answer was {status}")),
        };
        Box::new(Self { status: Some(status.as_u16()), ..error })
    }

    pub(crate) fn has_code(&self, code: ErrorCode) -> bool {
        self.code == Some(code.into())
    }

    /// Whether the node was too busy, and did nothing.
    pub(crate) fn is_overload(&self) -> bool {
        self.status == Some(429)
    }

    pub(crate) fn is_too_large(&self) -> bool {
        self.status == Some(413)
    }

    /// Whether a publish request failed because of its records, so that other records may still succeed.
    pub(crate) fn rejects_records(&self) -> bool {
        self.is_too_large() || self.has_code(ErrorCode::InvalidEvents)
    }

    /// Whether repeating the same request cannot help.
    pub(crate) fn is_final(&self) -> bool {
        self.status.is_some_and(|status| (300..500).contains(&status) && ![408, 429].contains(&status))
            && !self.has_code(ErrorCode::IdempotencyKeyInProgress)
    }
}

/// Warns on standard error that a request will be retried, unless the previous attempt failed in the same way.
#[derive(Default)]
pub(crate) struct RetryWarnings {
    /// Goes in front of each cause.
    prefix: String,
    last_cause: Option<String>,
}

impl RetryWarnings {
    /// Warnings that name the server.
    pub(crate) fn for_server(server: &str) -> Self {
        Self { prefix: format!("{server}: "), last_cause: None }
    }

    pub(crate) fn warn(&mut self, error: &RequestError) {
        let cause = &error.problem.cause;
        if self.last_cause.as_ref() != Some(cause) {
            print_stderr(format_args!("warning: {}{}; trying again", self.prefix, escape_controls(cause)));
            self.last_cause = Some(cause.clone());
        }
    }

    /// Call this after a success, so that the next failure is reported whatever its cause.
    pub(crate) fn reset(&mut self) {
        self.last_cause = None;
    }
}

/// Makes a value for the `Idempotency-Key` header, with its quotes. It uses the system's randomness, since devices that
/// start in the same state must not share keys.
pub(crate) fn new_idempotency_key() -> String {
    let mut bytes = [0; 16];
    openssl::rand::rand_bytes(&mut bytes).expect("the system gives random bytes");
    format!("\"{:032x}\"", u128::from_le_bytes(bytes))
}

/// Publishes JSON Lines to the stream at `url`. It is safe to repeat with the same idempotency `key` and lines.
pub(crate) fn post_events(agent: &Agent, url: &str, key: &str, lines: &[u8]) -> Result<Response<Body>, ureq::Error> {
    agent.post(url).content_type("application/x-ndjson").header("Idempotency-Key", key).send(lines)
}

/// Adds the bearer token from the environment to a request, if there is a token.
fn authorize(mut request: Request<SendBody<'_>>, next: MiddlewareNext<'_>) -> Result<Response<Body>, ureq::Error> {
    if let Ok(token) = std::env::var(TOKEN_VARIABLE) {
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim())).map_err(ureq::http::Error::from)?;
        value.set_sensitive(true);
        request.headers_mut().insert("authorization", value);
    }
    next.handle(request)
}

/// Builds an HTTP client. `timeout` applies to each read and write, and not to a whole request.
pub(crate) fn agent(timeout: Duration) -> Agent {
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build();
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .tls_config(tls)
        .middleware(authorize)
        .max_idle_age(Duration::from_secs(2))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(timeout))
        .timeout_per_write(Some(timeout));
    config.build().into()
}

/// Percent-encodes a name for use in a URL.
pub(crate) fn path_segment(name: &str) -> impl std::fmt::Display {
    percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC)
}

/// Turns a transport error, or a status other than 2xx, into a [`RequestError`].
pub(crate) fn check_status(outcome: Result<Response<Body>, ureq::Error>) -> RequestResult<Response<Body>> {
    match outcome.map_err(RequestError::without_response)? {
        response if response.status().is_success() => Ok(response),
        response => Err(RequestError::from_response(response)),
    }
}

/// Reads a whole response body, however large.
pub(crate) fn read_body(mut response: Response<Body>) -> RequestResult<String> {
    response.body_mut().with_config().limit(u64::MAX).read_to_string().map_err(RequestError::without_response)
}

/// Parses a successful response. One that does not fit `T` counts as no response.
pub(crate) fn parse_json<T: DeserializeOwned>(text: &str) -> RequestResult<T> {
    serde_json::from_str(text).map_err(|_| RequestError::without_response("what answers there is not Surmise"))
}

/// One frame of a node's event stream.
pub(crate) struct ServerSentEvent {
    /// A record as JSON, or `None` for a keep-alive.
    pub(crate) data: Option<String>,
    /// The cursor from which to continue after this frame.
    pub(crate) cursor: String,
}

/// Reads an event stream until the node ends it or the connection breaks.
pub(crate) fn server_sent_events(response: Response<Body>) -> impl Iterator<Item = ServerSentEvent> {
    let mut lines = BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok);
    std::iter::from_fn(move || {
        let mut data = None;
        let mut cursor = None;
        loop {
            match lines.next()?.split_once(": ") {
                Some(("data", text)) => data = Some(text.to_owned()),
                Some(("id", text)) => cursor = Some(text.to_owned()),
                Some(_) => {}
                // A blank line ends the frame. Only the frame that ends the stream has no id.
                None => return Some(ServerSentEvent { data, cursor: cursor? }),
            }
        }
    })
}
