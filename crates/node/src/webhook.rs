//! Where a webhook may point, and how its requests are signed: as the Standard Webhooks specification says.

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

const LONGEST_HOST: usize = 253;

#[derive(Clone, Copy, Debug)]
enum Ports {
    /// 443 for https, and 80 for http.
    Usual,
    Only(u16),
    Any,
}

/// A host, or `*.` and a domain; and then perhaps `:PORT` or `:*`.
#[derive(Clone, Debug)]
pub struct HostRule {
    host: String,
    ports: Ports,
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = || format!("`{text}` is not a host, as in hooks.example.com, *.example.com:8443 or 10.0.0.5:*");
        let (host, ports) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            None => (text, Ports::Usual),
            Some((host, "*")) => (host, Ports::Any),
            Some((host, port)) => (host, Ports::Only(port.parse().map_err(|_| refuse())?)),
        };
        let name = host.strip_prefix("*.").unwrap_or(host);
        let is_name =
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        let is_address = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .is_some_and(|it| it.parse::<std::net::Ipv6Addr>().is_ok());
        (is_name || is_address).then(|| Self { host: host.to_ascii_lowercase(), ports }).ok_or_else(refuse)
    }
}

#[derive(Clone)]
pub struct Webhooks {
    pub hosts: Vec<HostRule>,
    /// The operator's. Each owner and URL has a secret of its own, which follows from this.
    pub key: Arc<[u8]>,
    /// For how long a row is tried before it is a dead letter.
    pub patience: Duration,
}

impl std::fmt::Debug for Webhooks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Webhooks").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

impl Webhooks {
    /// The request is made to the very value that is checked here, so no two parsers can disagree.
    pub(crate) fn admit(settings: Option<&Self>, url: &str) -> Result<Uri, String> {
        let rules = &settings.ok_or("no webhook is allowed, since the setting webhook_hosts is empty")?.hosts;
        let uri: Uri = url.parse().map_err(|error| format!("the webhook's URL cannot be read: {error}"))?;
        let (host, usual) = (uri.host().unwrap_or_default(), if uri.scheme_str() == Some("https") { 443 } else { 80 });
        let port = uri.port_u16().unwrap_or(usual);
        if uri.authority().is_none_or(|whole| whole.as_str() != host && whole.as_str() != format!("{host}:{port}")) {
            return Err("the webhook's URL has something other than a port after its host".to_owned());
        }
        let host = host.to_ascii_lowercase();
        let allows = |rule: &HostRule| {
            rule.host.strip_prefix('*').map_or(host == rule.host, |domain| host.ends_with(domain))
                && match rule.ports {
                    Ports::Usual => port == usual,
                    Ports::Only(only) => port == only,
                    Ports::Any => true,
                }
        };
        if !rules.iter().any(allows) {
            return Err(format!("{host}:{port} is not in the setting webhook_hosts"));
        }
        // The TLS client can name neither to its server.
        if host.len() > LONGEST_HOST || host.starts_with('[') && uri.scheme_str() == Some("https") {
            return Err(format!(
                "a webhook's host is a name of at most {LONGEST_HOST} bytes or an address, and not IPv6 with https"
            ));
        }
        // A query must have a path before it.
        let target = uri.query().map_or_else(|| uri.path().to_owned(), |query| format!("{}?{query}", uri.path()));
        let mut parts = uri.into_parts();
        parts.path_and_query = target.parse().ok();
        Uri::from_parts(parts).map_err(|error| format!("the webhook's URL cannot be read: {error}"))
    }

    pub(crate) fn secret(&self, statement: &Statement) -> Option<Secret> {
        let owner = statement.owner.as_ref().map_or("", |owner| owner.as_str());
        Some(Secret(hmac(&self.key, &[owner.as_bytes(), b" ", statement.webhook()?.as_bytes()])))
    }
}

pub(crate) struct Secret(Vec<u8>);

impl Secret {
    pub(crate) fn reveal(&self) -> String {
        format!("whsec_{}", BASE64_STANDARD.encode(&self.0))
    }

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

    /// Only text is compared: nothing is connected to.
    #[test]
    fn only_listed_hosts_and_ports_are_admitted() {
        let hosts = ["Hooks.example", "*.team.example:8443", "[::1]:*"].map(|rule| rule.parse().unwrap()).into();
        let settings = Webhooks { hosts, key: Arc::default(), patience: Duration::ZERO };
        let admits = |url: &&str| Webhooks::admit(Some(&settings), url).is_ok();
        let good = [
            "https://hooks.example/a?b",
            "http://HOOKS.example:80",
            "http://a.b.team.example:8443/",
            "http://[::1]:9/",
        ];
        assert_eq!(good.into_iter().find(|url| !admits(url)), None);
        let bare = Webhooks::admit(Some(&settings), "http://hooks.example?x=1").unwrap();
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
        assert_eq!(bad.into_iter().find(admits), None);
        assert!(
            ["", "*", "https://a.example", "a.example/path", "a.*.example", "::1"]
                .iter()
                .all(|it| it.parse::<HostRule>().is_err())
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
