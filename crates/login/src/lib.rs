//! Gets the tokens for SASL's `OAUTHBEARER`: from an OIDC issuer by client credentials, or by signing one for Amazon
//! MSK. No error here shows a secret or a token.

mod msk;
mod oidc;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use msk::MskSigner;
use oidc::OidcClient;

/// The options that say where tokens come from begin with this, as in librdkafka.
const PREFIX: &str = "sasl.oauthbearer.";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, thiserror::Error)]
pub enum LoginError {
    /// Only the operator can mend this.
    #[error("{0}")]
    Refused(String),
    /// Another try may succeed.
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Clone)]
pub struct Token {
    pub value: String,
    pub expires_at: SystemTime,
}

enum Issuer {
    Oidc(OidcClient),
    Msk(Box<MskSigner>),
}

/// Where a process gets its tokens.
pub struct TokenSource {
    issuer: Issuer,
    /// The SASL extensions that go with each token, as names and values.
    pub extensions: Vec<(String, String)>,
}

/// The options that begin with [`PREFIX`], without it.
struct Options(BTreeMap<String, String>);

impl Options {
    fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    fn require(&mut self, key: &str) -> Result<String, LoginError> {
        self.take(key).ok_or_else(|| LoginError::Refused(format!("the Kafka option {PREFIX}{key} is missing")))
    }
}

impl TokenSource {
    /// Takes its own options out of librdkafka's. Returns `None` unless the mechanism is `OAUTHBEARER`.
    pub fn take_from(options: &mut Vec<(String, String)>, brokers: &str) -> Result<Option<Self>, LoginError> {
        let mechanism = options.iter().rfind(|(key, _)| key == "sasl.mechanism" || key == "sasl.mechanisms");
        let is_wanted = mechanism.is_some_and(|(_, name)| name == "OAUTHBEARER");
        let own = options.extract_if(.., |(key, _)| key.starts_with(PREFIX));
        let mut own = Options(own.map(|(key, value)| (key[PREFIX.len()..].to_owned(), value)).collect());
        let refuse = |cause: String| Err(LoginError::Refused(cause));
        if !is_wanted {
            let needless = |key| refuse(format!("the Kafka option {PREFIX}{key} needs sasl.mechanism=OAUTHBEARER"));
            return own.0.keys().next().map_or(Ok(None), needless);
        }
        let issuer = match own.take("method").as_deref() {
            Some("oidc") => Issuer::Oidc(OidcClient::new(&mut own)?),
            Some("msk_iam") => Issuer::Msk(MskSigner::new(own.take("region"), brokers)?.into()),
            _ => return refuse(format!("OAUTHBEARER needs the Kafka option {PREFIX}method to be oidc or msk_iam")),
        };
        let pair = |text: &str| text.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()));
        let extensions = own.take("extensions").map_or(Some(Vec::new()), |list| list.split(',').map(pair).collect());
        match (extensions, own.0.keys().next()) {
            (None, _) => refuse(format!("the Kafka option {PREFIX}extensions takes NAME=VALUE,NAME=VALUE")),
            (_, Some(key)) => refuse(format!("the Kafka option {PREFIX}{key} does not go with this method")),
            (Some(extensions), None) => Ok(Some(Self { issuer, extensions })),
        }
    }

    /// Gets a new token. It may block on the network.
    pub fn fetch(&self) -> Result<Token, LoginError> {
        match &self.issuer {
            Issuer::Oidc(client) => client.fetch(),
            Issuer::Msk(signer) => signer.fetch(),
        }
    }
}

/// A redirect is not followed, since it would take the secret elsewhere.
fn agent() -> Agent {
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build();
    let config = Agent::config_builder().http_status_as_error(false).max_redirects(0).tls_config(tls);
    config.timeout_connect(Some(CONNECT_TIMEOUT)).timeout_global(Some(REQUEST_TIMEOUT)).build().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(options: &str) -> String {
        let pairs = options.split(' ').filter_map(|option| option.split_once('='));
        let mut options = Vec::from_iter(pairs.map(|(key, value)| (key.replace('~', PREFIX), value.to_owned())));
        TokenSource::take_from(&mut options, "127.0.0.1:9092").err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn options_that_could_never_connect_are_refused() {
        let oidc = "sasl.mechanism=OAUTHBEARER ~method=oidc ~client.id=a ~client.secret=b";
        let url = "~token.endpoint.url=http://127.0.0.1:1/token";
        for (options, cause) in [
            ("sasl.mechanism=OAUTHBEARER", "to be oidc or msk_iam"),
            ("~method=oidc", "needs sasl.mechanism=OAUTHBEARER"),
            (oidc, "token.endpoint.url is missing"),
            (&format!("{oidc} ~token.endpoint.url=issuer"), "is not an HTTP URL"),
            (&format!("{oidc} {url} ~extensions=pool"), "takes NAME=VALUE"),
            (&format!("{oidc} {url} ~region=eu-west-1"), "region does not go with"),
            ("sasl.mechanism=OAUTHBEARER ~method=msk_iam", "region"),
        ] {
            assert!(refusal(options).contains(cause), "{options}: {}", refusal(options));
        }
        assert_eq!(refusal(&format!("{oidc} {url} ~extensions=a=1,b=2 ~scope=kafka")), "");
    }
}
