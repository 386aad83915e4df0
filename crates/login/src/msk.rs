//! Amazon MSK's IAM access control. A token is a URL, presigned with the process's AWS credentials, in Base64.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use futures_executor::block_on;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, EMPTY_STRING_SHA256, PayloadHash, RequestSigner};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error, FileRead, HttpSend, OsEnv, ProvideCredential, SignRequest, Sleep};
use ureq::Agent;
use ureq::http::{Request, Response};

use crate::{LoginError, PREFIX, Token, agent};

const LIFETIME: Duration = Duration::from_secs(900);

pub(crate) struct MskSigner {
    region: String,
    context: Context,
    credentials: DefaultCredentialProvider,
}

/// The region in a name such as `b-1.name.c2.kafka.eu-west-1.amazonaws.com`.
fn region_of(brokers: &str) -> Option<&str> {
    brokers.split_once(".amazonaws.com")?.0.rsplit('.').next()
}

impl MskSigner {
    pub(crate) fn new(region: Option<String>, brokers: &str) -> Result<Self, LoginError> {
        let unknown = || LoginError::Refused(format!("the brokers' names show no region, so set {PREFIX}region"));
        let region = region.or(region_of(brokers).map(str::to_owned)).ok_or_else(unknown)?;
        let host = Host(agent());
        let context = Context::new().with_env(OsEnv).with_file_read(host.clone()).with_http_send(host.clone());
        let context = context.with_sleep(host.clone()).with_crypto(host);
        Ok(Self { region, context, credentials: DefaultCredentialProvider::new() })
    }

    pub(crate) fn fetch(&self) -> Result<Token, LoginError> {
        let credential = block_on(self.credentials.provide_credential(&self.context))
            .map_err(|error| LoginError::Unavailable(format!("cannot get AWS credentials: {error}")))?
            .ok_or_else(|| LoginError::Unavailable("no AWS credentials are to be found".to_owned()))?;
        let token = self.sign(&credential, Timestamp::now());
        token.map_err(|error| LoginError::Refused(format!("cannot sign a token for MSK: {error}")))
    }

    fn sign(&self, credential: &Credential, now: Timestamp) -> reqsign_core::Result<Token> {
        let url = format!("https://kafka.{}.amazonaws.com/?Action=kafka-cluster%3AConnect", self.region);
        let (mut request, ()) = Request::get(url).body(())?.into_parts();
        request.extensions.insert(PayloadHash::new(EMPTY_STRING_SHA256)?);
        let signer = RequestSigner::new("kafka-cluster", &self.region).with_time(now);
        block_on(signer.sign_request(&self.context, &mut request, Some(credential), Some(LIFETIME)))?;
        let end = now.saturating_add(LIFETIME);
        Ok(Token {
            value: BASE64_URL_SAFE_NO_PAD.encode(format!("{}&User-Agent=surmise", request.uri)),
            expires_at: credential.expires_in.map_or(end, |expiry| expiry.min(end)).as_system_time(),
        })
    }
}

/// Gives the signing library its files, requests and hashes. Each call blocks.
#[derive(Clone, Debug)]
struct Host(Agent);

fn failed(error: impl ToString) -> Error {
    Error::unexpected(error.to_string())
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        let (head, mut body) = self.0.run(request.map(Vec::from)).map_err(failed)?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec().map_err(failed)?.into()))
    }
}

impl Sleep for Host {
    async fn sleep(&self, duration: Duration) -> reqsign_core::Result<()> {
        std::thread::sleep(duration);
        Ok(())
    }
}

fn hmac<const LEN: usize>(digest: MessageDigest, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; LEN]> {
    let mut mac = [0; LEN];
    PKey::hmac(key).and_then(|key| Signer::new(digest, &key)?.sign_oneshot(&mut mac, input)).map_err(failed)?;
    Ok(mac)
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        Ok(openssl::sha::sha1(input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        Ok(openssl::sha::sha256(input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        hmac(MessageDigest::sha1(), key, input)
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        hmac(MessageDigest::sha256(), key, input)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signature is the one that aws-msk-iam-sasl-signer-python 1.0.2 gives for the same credentials and time.
    #[test]
    fn a_token_has_the_signature_that_amazons_own_signer_gives() {
        let signer = MskSigner::new(None, "b-1.shop.c2.kafka.eu-west-1.amazonaws.com:9098").unwrap();
        let credential = Credential {
            access_key_id: "AKIDEXAMPLE".to_owned(),
            secret_access_key: "example/secret".to_owned(),
            session_token: Some("session+token/=".to_owned()),
            ..Credential::default()
        };
        let now = Timestamp::from_second(1_767_323_045).unwrap();
        let token = signer.sign(&credential, now).unwrap();
        let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(&token.value).unwrap()).unwrap();
        assert!(url.starts_with("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&"), "{url}");
        assert!(url.contains("&X-Amz-Security-Token=session%2Btoken%2F%3D&"), "{url}");
        assert!(url.contains("Signature=fbaa026d233b0e585590d023cd2a51def8ae24e8626b347f38b0d7cbe1e0fb91&"), "{url}");
        assert_eq!(token.expires_at, now.as_system_time() + LIFETIME);
    }
}
