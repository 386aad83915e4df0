//! Tests a node's decoder of Kafka messages on the bytes that the Python serializers wrote in `tests/payloads`.

use std::sync::Arc;
use std::time::Duration;

use surmise_engine::Catalog;
use surmise_event::Value;
use surmise_format::{Decoded, RecordContext};
use surmise_payload::{Message, MessageDecoder, SchemaCache, SchemaFile};

use crate::support::{ORDER_COLUMNS, RecordedMessage, Registry, SCHEMA_DIR, eventually};

/// The first four values of the order in every recorded message, as CEPSL literals.
const ORDER: &str = "TIMESTAMP '2026-01-05T09:00:00.250Z', 9007199254740993, -12.5, 'USD'";

impl<'a> Message<'a> for &'a RecordedMessage {
    fn value(self) -> &'a [u8] {
        &self.value
    }

    fn key(self) -> Option<&'a [u8]> {
        self.key.as_deref()
    }

    fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.headers.iter().map(|(name, value)| (name.as_bytes(), &value[..]))
    }
}

/// The decoder of a stream `s`.
struct StreamDecoder {
    decoder: MessageDecoder,
    column_count: usize,
}

impl StreamDecoder {
    fn new(columns: &str, options: &str, registry: Option<&Registry>) -> Self {
        let text = format!("CREATE STREAM s ({columns}) {options}");
        let stream = Catalog::default().propose(&text).unwrap().outcomes.remove(0).0;
        let file = stream.source().unwrap().schema_file.as_ref();
        let file = file.map(|file| SchemaFile { path: &file.path, message: file.message.as_deref() });
        let schemas: Arc<_> =
            SchemaCache::new(registry.map(|registry| registry.url.parse().unwrap()), Some(SCHEMA_DIR.into()));
        let schema = stream.definition.schema();
        Self { decoder: MessageDecoder::new(schema, file, &schemas), column_count: schema.columns.len() }
    }

    /// Decodes the message, and returns its values as CEPSL literals, or else the text of the error.
    fn read(&mut self, record: &RecordedMessage) -> String {
        eventually("a schema", || self.decoder.prepare_within(&[record], Duration::from_secs(1)).ok());
        let mut values = vec![Value::Null; self.column_count];
        match self.decoder.decode_partly(record, RecordContext::NONE, &mut values).and_then(Decoded::strict) {
            Ok(_) => values.iter().map(Value::to_string).collect::<Vec<_>>().join(", "),
            Err(error) => error.to_string(),
        }
    }

    fn read_named(&mut self, name: &str) -> String {
        self.read(&RecordedMessage::named(name))
    }
}

#[test]
fn every_framing_gives_the_same_event() {
    let registry = Registry::start();
    let mut stream = StreamDecoder::new(ORDER_COLUMNS, "", Some(&registry));
    for format in ["avro", "protobuf", "json"] {
        for name in [format.to_owned(), format!("{format}-id-in-header")] {
            assert_eq!(stream.read_named(&name), format!("{ORDER}, ('é')"), "{name}");
        }
    }
    assert_eq!(stream.read_named("avro-with-reference"), format!("{ORDER}, ('é')"));
    for name in ["protobuf-nested", "protobuf-nested-id-in-header"] {
        assert_eq!(stream.read_named(name), format!("{ORDER}, NULL"), "{name}");
    }
}

#[test]
fn each_version_is_read_by_its_own_schema_and_so_is_a_key() {
    let registry = Registry::start();
    let columns = "channel TEXT, shop TEXT FROM RECORD KEY.shop";
    assert_eq!(StreamDecoder::new(columns, "", Some(&registry)).read_named("avro-second-version"), "'web', 'north'");
    let mut stream = StreamDecoder::new("channel TEXT, shop TEXT FROM RECORD KEY", "", Some(&registry));
    for name in ["avro", "avro-id-in-header"] {
        assert_eq!(stream.read_named(name), "NULL, 'north'", "{name}");
    }
    let mut stream = StreamDecoder::new("shop INT FROM RECORD KEY", "", Some(&registry));
    for key in [7_i64, 40_000_000, 1 << 40] {
        assert_eq!(
            stream.read(&RecordedMessage { key: Some(key.to_be_bytes().into()), ..RecordedMessage::named("avro") }),
            key.to_string()
        );
    }
}

#[test]
fn a_schema_file_reads_plain_records() {
    for (name, options, tags) in [
        ("avro-plain", "schema = 'order.avsc'", "('é')"),
        ("protobuf-plain", "schema = 'order.proto'", "('é')"),
        ("protobuf-nested-plain", "schema = 'order.proto', message = 'Desk.Order'", "NULL"),
    ] {
        let mut stream = StreamDecoder::new(ORDER_COLUMNS, &format!("WITH ({options})"), None);
        assert_eq!(stream.read_named(name), format!("{ORDER}, {tags}"));
    }
}

#[test]
fn both_modes_of_cloud_events_give_the_same_event() {
    let columns = "id TEXT, source TEXT, type TEXT, amount FLOAT FROM data.total.amount";
    let mut stream = StreamDecoder::new(columns, "WITH (envelope = CLOUDEVENTS)", None);
    for name in ["cloud-event-binary", "cloud-event-structured"] {
        assert_eq!(stream.read_named(name), "'1', '/shop', 'order', -12.5", "{name}");
    }
}

#[test]
fn a_record_that_cannot_be_read_says_why() {
    let registry = Registry::start();
    let mut avro = RecordedMessage::named("avro");
    let cause = StreamDecoder::new(ORDER_COLUMNS, "", None).read(&avro);
    assert!(cause.contains("framed for a schema registry, with the id 2, but the setting schema_registry"), "{cause}");

    let mut stream = StreamDecoder::new(ORDER_COLUMNS, "", Some(&registry));
    avro.value.push(0);
    assert!(stream.read(&avro).contains("left over"));
    avro.value.truncate(12);
    assert!(stream.read(&avro).contains("cut short"));
    avro.value[4] = 99;
    assert!(stream.read(&avro).contains("the schema registry has no schema 99"));
    avro.value[1..5].fill(0xff);
    assert!(stream.read(&avro).contains("the schema registry answers 404 Not Found for it"));
}

#[test]
fn a_panic_in_decoding_is_the_error_of_its_record() {
    #[derive(Clone, Copy)]
    struct Poison;

    impl<'a> Message<'a> for Poison {
        fn value(self) -> &'a [u8] {
            panic!("as a library might")
        }

        fn key(self) -> Option<&'a [u8]> {
            None
        }

        fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
            std::iter::empty()
        }
    }

    let mut stream = StreamDecoder::new("n INT", "", None);
    let errors = [
        stream.decoder.json(Poison).err(),
        stream.decoder.decode_partly(Poison, RecordContext::NONE, &mut [Value::Null]).err(),
    ];
    assert!(errors.iter().all(|error| error.as_ref().unwrap().to_string().contains("the decoder failed on it")));
    assert_eq!(stream.read(&RecordedMessage { value: br#"{"n":1}"#.to_vec(), key: None, headers: Vec::new() }), "1");
}

#[test]
fn a_registry_outage_is_waited_out_and_does_not_fail_the_record() {
    let registry = Registry::start();
    let avro = RecordedMessage::named("avro");
    let mut stream = StreamDecoder::new("order_id INT", "", Some(&registry));
    registry.set_down(true);
    let trouble = eventually("the trouble", || stream.decoder.prepare([&avro].into_iter()).unwrap_err().error);
    assert!(trouble.contains("answers 503"), "{trouble}");
    registry.set_down(false);
    assert_eq!(stream.read(&avro), "9007199254740993");
}

#[test]
fn a_damaged_record_spoils_no_other() {
    let registry = Registry::start();
    let mut rng = fastrand::Rng::with_seed(9);
    let mut stream = StreamDecoder::new(ORDER_COLUMNS, "", Some(&registry));
    for whole in ["avro", "avro-with-reference", "protobuf", "protobuf-nested", "json"].map(RecordedMessage::named) {
        let wanted = stream.read(&whole);
        for _ in 0..2_000 {
            let mut damaged = whole.clone();
            for _ in 0..rng.usize(1..4) {
                damaged.value[rng.usize(5..whole.value.len())] = rng.u8(..);
            }
            damaged.value.truncate(rng.usize(5..2 * whole.value.len()));
            stream.read(&damaged);
        }
        assert_eq!(stream.read(&whole), wanted);
    }
}
