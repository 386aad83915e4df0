//! The HTTP client of a Confluent-style schema registry. Its calls block, so only the schema cache's background thread
//! makes them.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use ureq::http::StatusCode;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use crate::avro::Avro;
use crate::codec::Codec;
use crate::framing::SchemaId;
use crate::protobuf;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: u64 = 4 << 20;
const MAX_REFERENCES: usize = 256;

/// A client of one registry. It is parsed from the registry's URL.
#[derive(Clone)]
pub struct Registry {
    /// The base URL without its user and password, so that it may be shown in errors.
    url: String,
    /// The value of the `Authorization` header.
    authorization: Option<String>,
    agent: ureq::Agent,
}

/// Why a schema could not be fetched.
pub(crate) enum FetchError {
    /// The registry is unreachable or faulty, so a retry may succeed.
    Outage(String),
    /// The registry has no such schema.
    NotFound,
    /// The schema or its id is invalid, so a retry would not help.
    Unusable(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaResponse {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

/// A schema that another imports as `name`, and that is registered under `subject` and `version`.
#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct ErrorResponse {
    error_code: u32,
}

impl std::str::FromStr for Registry {
    type Err = String;

    /// A user and a password in the URL are sent by basic authentication.
    fn from_str(url: &str) -> Result<Self, String> {
        let invalid_url =
            || "a schema registry is a URL such as http://registry:8081 or https://user:password@host".to_owned();
        let (scheme, rest) =
            url.split_once("://").filter(|(scheme, _)| matches!(*scheme, "http" | "https")).ok_or_else(invalid_url)?;
        let (credentials, address) =
            rest.rsplit_once('@').map_or((None, rest), |(credentials, address)| (Some(credentials), address));
        let url = format!("{scheme}://{}", address.trim_end_matches('/'));
        url.parse::<ureq::http::Uri>()
            .ok()
            .filter(|uri| uri.host().is_some() && uri.query().is_none())
            .ok_or_else(invalid_url)?;
        let encoded =
            |credentials| base64::prelude::BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(credentials)));
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build();
        let config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).tls_config(tls);
        let agent = config.timeout_global(Some(REQUEST_TIMEOUT)).build().into();
        Ok(Self { url, authorization: credentials.map(|credentials| format!("Basic {}", encoded(credentials))), agent })
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

impl Registry {
    /// Fetches and compiles a schema, with all the schemas that it refers to.
    pub(crate) fn codec(&self, id: SchemaId) -> Result<Codec, FetchError> {
        let root = self.get(&format!("schemas/{}/{id}", if let SchemaId::Guid(_) = id { "guids" } else { "ids" }))?;
        let kind = root.schema_type.as_deref().unwrap_or("AVRO");
        if kind == "JSON" {
            return Ok(Codec::Json);
        }
        let mut references = Vec::new();
        self.fetch_references(&root, &mut Vec::new(), &mut references)?;
        let codec = match kind {
            "AVRO" => Avro::compile(&root.schema, references.iter().map(|(_, text)| &**text)).map(Codec::Avro),
            "PROTOBUF" => protobuf::compile(&root.schema, &references).map(Codec::of_protobuf_file),
            other => Err(format!("its type is {other}, and only AVRO, PROTOBUF and JSON are read")),
        };
        codec.map_err(FetchError::Unusable)
    }

    /// Adds the name and text of each of `from`'s references to `found`, after the references of its own. `seen` holds
    /// the names already visited, so that each is fetched once.
    fn fetch_references(
        &self,
        from: &SchemaResponse,
        seen: &mut Vec<String>,
        found: &mut Vec<(String, String)>,
    ) -> Result<(), FetchError> {
        for Reference { name, subject, version } in from.references.iter().flatten() {
            if seen.contains(name) {
                continue;
            }
            if seen.len() == MAX_REFERENCES {
                return Err(FetchError::Unusable(format!("it refers to more than {MAX_REFERENCES} others")));
            }
            seen.push(name.clone());
            let subject = utf8_percent_encode(subject, NON_ALPHANUMERIC);
            let referenced = self.get(&format!("subjects/{subject}/versions/{version}?deleted=true"))?;
            self.fetch_references(&referenced, seen, found)?;
            found.push((name.clone(), referenced.schema));
        }
        Ok(())
    }

    /// Requests one schema, and classifies any failure.
    fn get(&self, path: &str) -> Result<SchemaResponse, FetchError> {
        let (status, body) = self.request(path)?;
        // Only the registry's own error codes 404xx mean "not found". A proxy or a wrong path may give a 404 too.
        let is_schema_not_found =
            || serde_json::from_slice(&body).is_ok_and(|ErrorResponse { error_code }| error_code / 100 == 404);
        match status.as_u16() {
            200 => serde_json::from_slice(&body).map_err(|_| self.outage("answers with something that is no schema")),
            404 if is_schema_not_found() => Err(FetchError::NotFound),
            // A record can name an id that a healthy registry always rejects, such as one past 31 bits. Treating that
            // as an outage would stall the partition.
            400 | 404 | 422 if self.is_working() => {
                Err(FetchError::Unusable(format!("the schema registry answers {status} for it")))
            }
            _ => Err(self.outage(format_args!("answers {status}"))),
        }
    }

    /// Whether the registry gives a valid response to a request that involves no schema.
    fn is_working(&self) -> bool {
        self.request("schemas/types")
            .is_ok_and(|(status, body)| status.is_success() && serde_json::from_slice::<Vec<String>>(&body).is_ok())
    }

    fn request(&self, path: &str) -> Result<(StatusCode, Vec<u8>), FetchError> {
        let unreachable = |error: ureq::Error| self.outage(format_args!("does not answer: {error}"));
        let mut request = self.agent.get(format!("{}/{path}", self.url));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let mut response = request.call().map_err(unreachable)?;
        let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec().map_err(unreachable)?;
        Ok((response.status(), body))
    }

    fn outage(&self, cause: impl fmt::Display) -> FetchError {
        FetchError::Outage(format!("the schema registry at {} {cause}", self.url))
    }
}
