//! Asks a Confluent-style schema registry for a schema and all that it refers to.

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

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_ANSWER_BYTES: u64 = 4 << 20;
const MOST_REFERENCES: usize = 256;

#[derive(Clone)]
pub struct Registry {
    /// With no user or password, so it may be shown.
    url: String,
    authorization: Option<String>,
    agent: ureq::Agent,
}

pub(crate) enum Setback {
    /// It may be otherwise the next time.
    Outage(String),
    Unknown,
    Unusable(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Complaint {
    error_code: u32,
}

impl std::str::FromStr for Registry {
    type Err = String;

    /// A user and a password in the URL are sent by basic authentication.
    fn from_str(url: &str) -> Result<Self, String> {
        let unfit =
            || "a schema registry is a URL such as http://registry:8081 or https://user:password@host".to_owned();
        let (scheme, rest) =
            url.split_once("://").filter(|(scheme, _)| matches!(*scheme, "http" | "https")).ok_or_else(unfit)?;
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        let url = format!("{scheme}://{}", place.trim_end_matches('/'));
        url.parse::<ureq::http::Uri>()
            .ok()
            .filter(|uri| uri.host().is_some() && uri.query().is_none())
            .ok_or_else(unfit)?;
        let encoded = |login| base64::prelude::BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(login)));
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build();
        let config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).tls_config(tls);
        let agent = config.timeout_global(Some(PATIENCE)).build().into();
        Ok(Self { url, authorization: login.map(|login| format!("Basic {}", encoded(login))), agent })
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

impl Registry {
    pub(crate) fn codec(&self, id: SchemaId) -> Result<Codec, Setback> {
        let own = self.get(&format!("schemas/{}/{id}", if let SchemaId::Guid(_) = id { "guids" } else { "ids" }))?;
        let kind = own.schema_type.as_deref().unwrap_or("AVRO");
        if kind == "JSON" {
            return Ok(Codec::Json);
        }
        let mut references = Vec::new();
        self.follow(&own, &mut Vec::new(), &mut references)?;
        let codec = match kind {
            "AVRO" => Avro::compile(&own.schema, references.iter().map(|(_, text)| &**text)).map(Codec::Avro),
            "PROTOBUF" => protobuf::compile(&own.schema, &references).map(Codec::ProtobufFile),
            other => Err(format!("its type is {other}, and only AVRO, PROTOBUF and JSON are read")),
        };
        codec.map_err(Setback::Unusable)
    }

    /// Adds each reference's name and text, after those that it refers to.
    fn follow(
        &self,
        from: &Registered,
        seen: &mut Vec<String>,
        found: &mut Vec<(String, String)>,
    ) -> Result<(), Setback> {
        for Reference { name, subject, version } in from.references.iter().flatten() {
            if seen.contains(name) {
                continue;
            }
            if seen.len() == MOST_REFERENCES {
                return Err(Setback::Unusable(format!("it refers to more than {MOST_REFERENCES} others")));
            }
            seen.push(name.clone());
            let subject = utf8_percent_encode(subject, NON_ALPHANUMERIC);
            let referred = self.get(&format!("subjects/{subject}/versions/{version}?deleted=true"))?;
            self.follow(&referred, seen, found)?;
            found.push((name.clone(), referred.schema));
        }
        Ok(())
    }

    fn get(&self, path: &str) -> Result<Registered, Setback> {
        let (status, body) = self.request(path)?;
        // A proxy's 404, or that of a wrong path, says nothing about the schema.
        let is_of_a_schema =
            || serde_json::from_slice(&body).is_ok_and(|Complaint { error_code }| error_code / 100 == 404);
        match status.as_u16() {
            200 => serde_json::from_slice(&body).map_err(|_| self.outage("answers with something that is no schema")),
            404 if is_of_a_schema() => Err(Setback::Unknown),
            // Any record can name an id that a working registry will never take, such as one past 31 bits.
            400 | 404 | 422 if self.is_working() => {
                Err(Setback::Unusable(format!("the schema registry answers {status} for it")))
            }
            _ => Err(self.outage(format_args!("answers {status}"))),
        }
    }

    fn is_working(&self) -> bool {
        self.request("schemas/types")
            .is_ok_and(|(status, body)| status.is_success() && serde_json::from_slice::<Vec<String>>(&body).is_ok())
    }

    fn request(&self, path: &str) -> Result<(StatusCode, Vec<u8>), Setback> {
        let silent = |error: ureq::Error| self.outage(format_args!("does not answer: {error}"));
        let request = self.agent.get(format!("{}/{path}", self.url));
        let request = self.authorization.iter().fold(request, |request, login| request.header("Authorization", login));
        let mut answer = request.call().map_err(silent)?;
        let body = answer.body_mut().with_config().limit(MOST_ANSWER_BYTES).read_to_vec().map_err(silent)?;
        Ok((answer.status(), body))
    }

    fn outage(&self, cause: impl fmt::Display) -> Setback {
        Setback::Outage(format!("the schema registry at {} {cause}", self.url))
    }
}
