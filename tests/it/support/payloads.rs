//! The recorded Kafka messages of `tests/payloads`, and a mock of the schema registry that they were written against.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use base64::Engine;
use serde_json::{Value, json};

pub(crate) const SCHEMA_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/payloads/schemas");
/// The columns of the order that every recorded message holds.
pub(crate) const ORDER_COLUMNS: &str =
    "ts TIMESTAMP, order_id INT, amount FLOAT FROM total.amount, currency TEXT FROM total.currency, tags LIST";

static FIXTURE: LazyLock<Value> = LazyLock::new(|| include_str!("../../payloads/records.json").parse().unwrap());

/// A Kafka message, as a Python serializer wrote it.
#[derive(Clone)]
pub(crate) struct RecordedMessage {
    pub(crate) value: Vec<u8>,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) headers: Vec<(String, Vec<u8>)>,
}

impl RecordedMessage {
    pub(crate) fn named(name: &str) -> Self {
        let bytes = |text: &Value| Some(base64::prelude::BASE64_STANDARD.decode(text.as_str()?).unwrap());
        let record = &FIXTURE["records"][name];
        let headers = record["headers"].as_object().expect(name).iter();
        let headers = headers.map(|(name, value)| (name.clone(), bytes(value).unwrap())).collect();
        Self { value: bytes(&record["value"]).unwrap(), key: bytes(&record["key"]), headers }
    }
}

/// A mock schema registry on a free loopback port.
pub(crate) struct Registry {
    pub(crate) url: String,
    is_down: Arc<AtomicBool>,
}

impl Registry {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let is_down = Arc::new(AtomicBool::new(false));
        let registry = Self { url: format!("http://{}", listener.local_addr().unwrap()), is_down: is_down.clone() };
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map_while(Result::ok) {
                let head = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let head = head.collect::<Vec<_>>().join(" ");
                let path = percent_encoding::percent_decode_str(head.split([' ', '?']).nth(1).unwrap_or_default());
                let path = path.decode_utf8_lossy();
                let (status, body) = match &FIXTURE["registry"][&*path] {
                    _ if is_down.load(Ordering::Relaxed) => (503, String::new()),
                    _ if path == "/schemas/types" => (200, json!(["AVRO"]).to_string()),
                    // Confluent's route takes a signed 32-bit id, so its web server refuses this id.
                    _ if path == "/schemas/ids/4294967295" => (404, json!({"error_code": 404}).to_string()),
                    Value::Null => (404, json!({"error_code": 40403}).to_string()),
                    schema => (200, schema.to_string()),
                };
                let length = body.len();
                _ = write!(
                    stream,
                    "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
                );
            }
        });
        registry
    }

    /// While the registry is down, it answers every request with 503.
    pub(crate) fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::Relaxed);
    }
}
