//! OAuth 2.0's grant by client credentials (RFC 6749, section 4.4).

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;
use ureq::Agent;
use ureq::http::Uri;

use crate::{LoginError, Options, PREFIX, Token, agent};

/// A token is taken to last this long if neither its issuer nor the token says.
const DEFAULT_LIFETIME_SECONDS: u32 = 300;

pub(crate) struct OidcClient {
    agent: Agent,
    endpoint: Uri,
    authorization: String,
    scope: Option<String>,
}

#[derive(Default, Deserialize)]
struct Answer {
    access_token: Option<String>,
    /// Some issuers write this number as a string.
    expires_in: Option<serde_json::Value>,
    error: Option<String>,
    error_description: Option<String>,
}

impl OidcClient {
    pub(crate) fn new(options: &mut Options) -> Result<Self, LoginError> {
        let credentials = format!("{}:{}", options.require("client.id")?, options.require("client.secret")?);
        let endpoint = options.require("token.endpoint.url")?.parse::<Uri>().ok();
        let endpoint = endpoint.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let bad_url = || LoginError::Refused(format!("the Kafka option {PREFIX}token.endpoint.url is not an HTTP URL"));
        Ok(Self {
            agent: agent(),
            endpoint: endpoint.ok_or_else(bad_url)?,
            authorization: format!("Basic {}", BASE64_STANDARD.encode(credentials)),
            scope: options.take("scope"),
        })
    }

    pub(crate) fn fetch(&self) -> Result<Token, LoginError> {
        let host = self.endpoint.host().unwrap_or_default();
        let asked_at = SystemTime::now();
        let form =
            [("grant_type", "client_credentials")].into_iter().chain(self.scope.as_deref().map(|it| ("scope", it)));
        let unreachable =
            |error| LoginError::Unavailable(format!("the token issuer at {host} does not answer: {error}"));
        let request = self.agent.post(&self.endpoint).header("Authorization", &self.authorization);
        let mut response = request.send_form(form).map_err(unreachable)?;
        let status = response.status();
        let body = response.body_mut().read_to_vec().map_err(unreachable)?;
        let Answer { access_token, expires_in, error, error_description } =
            serde_json::from_slice(&body).unwrap_or_default();
        let Some(value) = access_token.filter(|_| status.is_success()) else {
            let reasons = String::from_iter([error, error_description].iter().flatten().map(|it| format!(": {it:?}")));
            let cause = format!("the token issuer at {host} answers {status}, with no token{reasons}");
            let may_pass = status.is_server_error() || [408, 429].contains(&status.as_u16());
            return Err(if may_pass { LoginError::Unavailable(cause) } else { LoginError::Refused(cause) });
        };
        let seconds = expires_in.and_then(|it| it.to_string().trim_matches('"').parse().ok());
        let after = |seconds: u32| asked_at + Duration::from_secs(seconds.into());
        let expires_at = seconds.map(after).or_else(|| expiry_of(&value)).unwrap_or(after(DEFAULT_LIFETIME_SECONDS));
        Ok(Token { value, expires_at })
    }
}

/// The claim `exp`, if the token is a JWT. The broker checks the signature.
fn expiry_of(token: &str) -> Option<SystemTime> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
}
