//! Requests to a node, for the commands that are its clients.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use serde::Deserialize;
use ureq::http::{HeaderValue, Request, Response};
use ureq::middleware::MiddlewareNext;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::{Agent, Body, SendBody};

/// A flag would show in the list of processes.
pub(crate) const TOKEN_VARIABLE: &str = "SURMISE_TOKEN";
pub(crate) const SERVER_VARIABLE: &str = "SURMISE_SERVER";
/// A node says something on an open stream every 15 seconds.
pub(crate) const LONGEST_SILENCE: Duration = Duration::from_secs(35);
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Address {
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

/// What a node says of a request that it refuses, or of events that it has taken.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Reply {
    #[serde(skip)]
    pub(crate) status: u16,
    /// As it came, if it is JSON.
    #[serde(skip)]
    pub(crate) json: String,
    pub(crate) error: String,
    pub(crate) cause: String,
    pub(crate) help: Option<String>,
    pub(crate) line: Option<usize>,
    pub(crate) column: Option<usize>,
    pub(crate) rejected: u64,
    pub(crate) errors: Vec<Reply>,
}

impl Reply {
    /// With the status 0, for a request that got no answer.
    pub(crate) fn none(cause: impl ToString) -> Box<Self> {
        Box::new(Self { cause: cause.to_string(), ..Self::default() })
    }

    pub(crate) fn of(mut response: Response<Body>) -> Box<Self> {
        let (status, json) = (response.status(), response.body_mut().read_to_string().unwrap_or_default());
        let reply = match serde_json::from_str(&json) {
            Ok(reply) => Self { json, ..reply },
            Err(_) => *Self::none(format!("the answer was {status}")),
        };
        Box::new(Self { status: status.as_u16(), ..reply })
    }

    pub(crate) fn is_of_the_records(&self) -> bool {
        self.status == 413 || self.error == "invalid_events"
    }

    /// Whether asking again as it is cannot help.
    pub(crate) fn is_final(&self) -> bool {
        (300..500).contains(&self.status)
            && ![408, 429].contains(&self.status)
            && self.error != "idempotency_key_in_progress"
    }
}

/// Random from the system, since devices that start alike must not share keys. It is quoted, as the header wants it.
pub(crate) fn new_idempotency_key() -> String {
    let mut bytes = [0; 16];
    openssl::rand::rand_bytes(&mut bytes).expect("the system gives random bytes");
    format!("\"{:032x}\"", u128::from_le_bytes(bytes))
}

/// Sends JSON Lines to a stream's events. With the same key and lines, it is safe to repeat.
pub(crate) fn post_events(agent: &Agent, url: &str, key: &str, lines: &[u8]) -> Result<Response<Body>, ureq::Error> {
    agent.post(url).content_type("application/x-ndjson").header("Idempotency-Key", key).send(lines)
}

pub(crate) type Answer<T> = Result<T, Box<Reply>>;

fn authorize(mut request: Request<SendBody<'_>>, next: MiddlewareNext<'_>) -> Result<Response<Body>, ureq::Error> {
    if let Ok(token) = std::env::var(TOKEN_VARIABLE) {
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim())).map_err(ureq::http::Error::from)?;
        value.set_sensitive(true);
        request.headers_mut().insert("authorization", value);
    }
    next.handle(request)
}

/// `patience` is how long the node may be silent.
pub(crate) fn agent(patience: Duration) -> Agent {
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build();
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .tls_config(tls)
        .middleware(authorize)
        .max_idle_age(Duration::from_secs(2))
        .timeout_connect(Some(CONNECT_PATIENCE))
        .timeout_per_read(Some(patience))
        .timeout_per_write(Some(patience));
    config.build().into()
}

/// As one part of a path.
pub(crate) fn escaped(name: &str) -> impl std::fmt::Display {
    percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC)
}

pub(crate) fn answered(outcome: Result<Response<Body>, ureq::Error>) -> Answer<Response<Body>> {
    match outcome.map_err(Reply::none)? {
        response if response.status().is_success() => Ok(response),
        response => Err(Reply::of(response)),
    }
}

/// The cursors of server-sent events, each with its data unless it is a keep-alive, until the connection ends.
pub(crate) fn pushed(response: Response<Body>) -> impl Iterator<Item = (Option<String>, String)> {
    let mut lines = BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok);
    std::iter::from_fn(move || {
        let (mut data, mut cursor) = (None, None);
        loop {
            match lines.next()?.split_once(": ") {
                Some(("data", text)) => data = Some(text.to_owned()),
                Some(("id", text)) => cursor = Some(text.to_owned()),
                Some(_) => {}
                // Only the event that ends the stream has no id.
                None => return Some((data, cursor?)),
            }
        }
    })
}
