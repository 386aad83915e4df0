//! Checks which URLs a webhook may have, and signs its requests by the Standard Webhooks specification.

use std::str::FromStr;
use std::sync::Arc;

use awc::http::Uri;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use surmise_engine::Statement;
use surmise_event::Duration;

const MAX_HOST_BYTES: usize = 253;

/// The ports that a [`HostRule`] allows.
#[derive(Clone, Copy, Debug)]
enum Ports {
    /// 443 for https, and 80 for http.
    Default,
    Only(u16),
    Any,
}

/// One entry of the setting `webhook_hosts`: a host, or `*.` and a domain, optionally followed by `:PORT` or `:*`.
#[derive(Clone, Debug)]
pub struct HostRule {
    host: String,
    ports: Ports,
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("`{text}` is not a host, as in hooks.example.com, *.example.com:8443 or 10.0.0.5:*");
        let (host, ports) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            None => (text, Ports::Default),
            Some((host, "*")) => (host, Ports::Any),
            Some((host, port)) => (host, Ports::Only(port.parse().map_err(|_| invalid())?)),
        };
        let name = host.strip_prefix("*.").unwrap_or(host);
        let is_name =
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        let is_address = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .is_some_and(|text| text.parse::<std::net::Ipv6Addr>().is_ok());
        (is_name || is_address).then(|| Self { host: host.to_ascii_lowercase(), ports }).ok_or_else(invalid)
    }
}

/// The operator's settings for webhooks.
#[derive(Clone)]
pub struct WebhookSettings {
    pub hosts: Vec<HostRule>,
    /// The operator's key. The signing secret of each owner and URL is derived from it.
    pub key: Arc<[u8]>,
    /// How long a row is retried before it becomes a dead letter.
    pub retry_timeout: Duration,
}

/// Leaves the key out, so that it cannot reach a log.
impl std::fmt::Debug for WebhookSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Webhooks").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

impl WebhookSettings {
    /// Parses a webhook's URL and checks it against the allowed hosts. The request must use the returned `Uri`, so that
    /// no second parser can read another host from the same text.
    pub(crate) fn check_url(settings: Option<&Self>, url: &str) -> Result<Uri, String> {
        let rules = &settings.ok_or("no webhook is allowed, since the setting webhook_hosts is empty")?.hosts;
        let uri: Uri = url.parse().map_err(|error| format!("the webhook's URL cannot be read: {error}"))?;
        let host = uri.host().unwrap_or_default();
        let default_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
        let port = uri.port_u16().unwrap_or(default_port);
        if uri
            .authority()
            .is_none_or(|authority| authority.as_str() != host && authority.as_str() != format!("{host}:{port}"))
        {
            return Err("the webhook's URL has something other than a port after its host".to_owned());
        }
        let host = host.to_ascii_lowercase();
        let allows = |rule: &HostRule| {
            rule.host.strip_prefix('*').map_or(host == rule.host, |domain| host.ends_with(domain))
                && match rule.ports {
                    Ports::Default => port == default_port,
                    Ports::Only(only) => port == only,
                    Ports::Any => true,
                }
        };
        if !rules.iter().any(allows) {
            return Err(format!("{host}:{port} is not in the setting webhook_hosts"));
        }
        // The TLS client cannot send a longer name or an IPv6 address as the server name.
        if host.len() > MAX_HOST_BYTES || host.starts_with('[') && uri.scheme_str() == Some("https") {
            return Err(format!(
                "a webhook's host is a name of at most {MAX_HOST_BYTES} bytes or an address, and not IPv6 with https"
            ));
        }
        // A query must have a path before it.
        let target = uri.query().map_or_else(|| uri.path().to_owned(), |query| format!("{}?{query}", uri.path()));
        let mut parts = uri.into_parts();
        parts.path_and_query = target.parse().ok();
        Uri::from_parts(parts).map_err(|error| format!("the webhook's URL cannot be read: {error}"))
    }

    /// The secret that signs a statement's requests, or `None` if the statement has no webhook.
    pub(crate) fn secret(&self, statement: &Statement) -> Option<Secret> {
        let owner = statement.owner.as_ref().map_or("", |owner| owner.as_str());
        Some(Secret(hmac(&self.key, &[owner.as_bytes(), b" ", statement.webhook()?.as_bytes()])))
    }
}

/// The HMAC key for one owner and URL.
pub(crate) struct Secret(Vec<u8>);

impl Secret {
    /// The secret in the form that the receiver's library takes.
    pub(crate) fn reveal(&self) -> String {
        format!("whsec_{}", BASE64_STANDARD.encode(&self.0))
    }

    /// The value of the `webhook-signature` header, given the `webhook-id` and `webhook-timestamp`.
    pub(crate) fn sign(&self, id: &str, seconds: i64, body: &[u8]) -> String {
        format!("v1,{}", BASE64_STANDARD.encode(hmac(&self.0, &[format!("{id}.{seconds}.").as_bytes(), body])))
    }
}

fn hmac(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let sign = |key: PKey<_>| Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(&parts.concat());
    PKey::hmac(key).and_then(sign).expect("OpenSSL takes any key that is not empty")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The test only compares text, and connects to nothing.
    #[test]
    fn only_listed_hosts_and_ports_are_allowed() {
        let hosts = ["Hooks.example", "*.team.example:8443", "[::1]:*"].map(|rule| rule.parse().unwrap()).into();
        let settings = WebhookSettings { hosts, key: Arc::default(), retry_timeout: Duration::ZERO };
        let is_allowed = |url: &&str| WebhookSettings::check_url(Some(&settings), url).is_ok();
        let good = [
            "https://hooks.example/a?b",
            "http://HOOKS.example:80",
            "http://a.b.team.example:8443/",
            "http://[::1]:9/",
        ];
        assert_eq!(good.into_iter().find(|url| !is_allowed(url)), None);
        let bare = WebhookSettings::check_url(Some(&settings), "http://hooks.example?x=1").unwrap();
        assert_eq!(bare.path_and_query().unwrap().as_str(), "/?x=1");
        let bad = [
            "http://hooks.example:443/",
            "http://hooks.example:99999/",
            "http://hooks.example.other.example/",
            "http://xhooks.example/",
            "http://other.example/hooks.example",
            "http://other.example#hooks.example",
            "http://hooks.example@other.example/",
            "http://other.example\\@hooks.example/",
            "http://team.example:8443/",
            "http://xteam.example:8443/",
            "http://a.team.example/",
            "https://[::1]:9/",
        ];
        assert_eq!(bad.into_iter().find(is_allowed), None);
        assert!(
            ["", "*", "https://a.example", "a.example/path", "a.*.example", "::1"]
                .iter()
                .all(|text| text.parse::<HostRule>().is_err())
        );
    }

    /// The example that the specification's libraries test with.
    #[test]
    fn a_signature_is_the_standard_one() {
        let secret = Secret(BASE64_STANDARD.decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap());
        let signature = secret.sign("msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, br#"{"test": 2432232314}"#);
        assert_eq!(signature, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }
}
