//! Decodes the Kafka records of one stream into events, once the schemas that they need have been loaded.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use surmise_event::{ColumnSource, Schema, Value};
use surmise_format::{
    ColumnChoice, DecodeError, Decoded, Decoder, KeyAndHeaders, MAX_RECORD_BYTES, PayloadRead, Record, RecordContext,
};

use crate::codec::Codec;
use crate::framing::{Frame, KEY_HEADER, SchemaId, VALUE_HEADER};
use crate::schema_cache::{CodecResult, SchemaCache, SchemaFile};
use crate::write_cloud_event;

/// How long to wait before a schema file that failed to compile is read again.
const FILE_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A decoder that has this many codecs forgets them all before its next batch.
const MAX_CACHED_CODECS: usize = 1_000;

/// A borrowed view of a Kafka record that is not a tombstone.
pub trait Message<'a>: Copy {
    fn value(self) -> &'a [u8];
    fn key(self) -> Option<&'a [u8]>;
    fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])>;

    /// The value of the last header of this name.
    #[inline]
    fn header(self, wanted: &[u8]) -> Option<&'a [u8]> {
        self.headers().filter(|(name, _)| *name == wanted).last().map(|(_, value)| value)
    }
}

/// Says that a schema has not been loaded yet, so the caller should try again later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchemaPending {
    /// Why loading fails. `None` while the schema is merely being fetched.
    pub error: Option<String>,
}

/// The schema file that a stream names in its options `schema` and `message`.
struct FileSchema {
    path: String,
    message: Option<String>,
    /// `None` until the file has been read. A failure holds its cause and its time.
    codec: Option<Result<Codec, (String, Instant)>>,
}

/// Decodes the Kafka records of one stream. For each batch of records, call `prepare` until it succeeds, and then
/// `decode_partly` or `json` for each record.
pub struct MessageDecoder {
    decoder: Decoder,
    converter: Converter,
    /// Whether a column reads the record's key.
    reads_key: bool,
    /// Whether a column reads the record's key, a header or the record's time.
    reads_metadata: bool,
    /// Whether the last `prepare` failed, so that the next is a retry for the same records.
    is_waiting: bool,
    /// A reused buffer for the value as JSON.
    payload: Vec<u8>,
    /// A reused buffer for the key as text.
    key: Vec<u8>,
}

/// Reads a record's value or key by the schema that applies to it, directly or as JSON.
struct Converter {
    schemas: Arc<SchemaCache>,
    file_schema: Option<FileSchema>,
    /// A private copy of the cache's entries, so that nothing changes between `prepare` and the decoding.
    codecs: HashMap<SchemaId, CodecResult>,
    /// Whether the stream's records are CloudEvents.
    cloud_events: bool,
}

impl MessageDecoder {
    pub fn new(schema: &Arc<Schema>, file: Option<SchemaFile<'_>>, schemas: &Arc<SchemaCache>) -> Self {
        let has = |test: fn(&ColumnSource) -> bool| schema.columns.iter().any(|column| test(&column.source));
        let file_schema = file.map(|file| FileSchema {
            path: file.path.to_owned(),
            message: file.message.map(str::to_owned),
            codec: None,
        });
        let cloud_events = schema.dialect().cloud_events;
        Self {
            decoder: Decoder::new(schema.clone()),
            converter: Converter { schemas: schemas.clone(), file_schema, codecs: HashMap::default(), cloud_events },
            reads_key: has(|source| matches!(source, ColumnSource::Key(_))),
            reads_metadata: has(ColumnSource::is_metadata),
            is_waiting: false,
            payload: Vec::new(),
            key: Vec::new(),
        }
    }

    /// Decodes these columns from now on. A new decoder decodes all.
    pub fn choose_columns(&mut self, choice: ColumnChoice) {
        self.decoder.choose_columns(choice);
    }

    /// Loads the schemas that these records need, and must succeed before they are decoded. It does not wait for the
    /// registry: after an error, call it again with the same records.
    pub fn prepare<'a>(&mut self, messages: impl Iterator<Item = impl Message<'a>>) -> Result<(), SchemaPending> {
        let converter = &mut self.converter;
        // A new batch forgets earlier failures, so that those schemas are asked for again.
        if !self.is_waiting {
            let has_room = converter.codecs.len() < MAX_CACHED_CODECS;
            converter.codecs.retain(|_, codec_result| has_room && codec_result.is_ok());
        }
        let mut outcome = converter.load_file_schema();
        for message in messages {
            let key = if self.reads_key { converter.key_frame(message) } else { None };
            for Frame { id, .. } in converter.value_frame(message).into_iter().chain(key) {
                if !converter.codecs.contains_key(&id) {
                    match converter.schemas.codec(id) {
                        Ok(codec_result) => {
                            converter.codecs.insert(id, codec_result);
                        }
                        Err(wait) => outcome = Err(wait),
                    }
                }
            }
        }
        self.is_waiting = outcome.is_err();
        outcome
    }

    /// As `prepare`, but waits up to `timeout` for the registry. A known failure is returned at once.
    pub fn prepare_within<'a, M: Message<'a>>(
        &mut self,
        messages: &[M],
        timeout: Duration,
    ) -> Result<(), SchemaPending> {
        let deadline = Instant::now() + timeout;
        loop {
            match self.prepare(messages.iter().copied()) {
                Err(SchemaPending { error: None }) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                outcome => return outcome,
            }
        }
    }

    /// The record's value as the JSON that the stream's columns are read from.
    pub fn json<'a: 's, 's>(&'s mut self, message: impl Message<'a>) -> Result<&'s [u8], DecodeError> {
        let Self { converter, payload, .. } = self;
        contain_panic(move || converter.json(message, payload))
    }

    /// Decodes a record into `values`, which must all be null. A bad value spoils only its column, unless that is the
    /// event's time, delay or probability.
    #[inline]
    pub fn decode_partly<'a>(
        &mut self,
        message: impl Message<'a>,
        stamp: RecordContext,
        values: &mut [Value],
    ) -> Result<Decoded, DecodeError> {
        contain_panic(|| self.decode(message, stamp, values))
    }

    #[inline]
    fn decode<'a>(
        &mut self,
        message: impl Message<'a>,
        stamp: RecordContext,
        values: &mut [Value],
    ) -> Result<Decoded, DecodeError> {
        let payload = match self.converter.read_directly(message, &self.decoder, values) {
            Some(payload) => Ok(payload),
            None => self.decoder.read_payload(&Record::json(self.converter.json(message, &mut self.payload)?), values),
        };
        if !self.reads_metadata {
            return self.decoder.finish_kafka_record(payload?, KeyAndHeaders::default(), stamp, values);
        }
        let key_frame = if self.reads_key { self.converter.key_frame(message) } else { None };
        let key = match key_frame {
            Some(frame) => match self.converter.key_text(frame, &mut self.key) {
                // A key that is a large Java `long` may start like a frame without being one.
                Err(_) if frame.header_suffix.is_none() && message.key().is_some_and(|key| key.len() == 8) => {
                    message.key()
                }
                text => text?,
            },
            None => message.key(),
        };
        let headers = &Vec::from_iter(message.headers());
        self.decoder.finish_kafka_record(payload?, KeyAndHeaders { key, headers }, stamp, values)
    }
}

/// Turns a panic in `decode` into that record's error. Otherwise the record would crash the node again after every
/// restart.
#[inline]
pub fn contain_panic<T>(decode: impl FnOnce() -> Result<T, DecodeError>) -> Result<T, DecodeError> {
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(DecodeError::Payload("the decoder failed on it; the node's log says where".to_owned())))
}

impl Converter {
    /// Compiles the stream's schema file, if it has one that is not compiled yet.
    fn load_file_schema(&mut self) -> Result<(), SchemaPending> {
        let Some(FileSchema { path, message, codec }) = &mut self.file_schema else { return Ok(()) };
        codec.take_if(|codec| codec.as_ref().is_err_and(|(_, failed_at)| failed_at.elapsed() > FILE_RETRY_INTERVAL));
        let compile = || self.schemas.compile(SchemaFile { path, message: message.as_deref() });
        let codec = codec.get_or_insert_with(|| compile().map_err(|cause| (cause, Instant::now())));
        codec.as_ref().map(drop).map_err(|(cause, _)| SchemaPending { error: Some(cause.clone()) })
    }

    /// The frame of the record's value, if it has one. Plain Avro may begin with any bytes, so the records of a stream
    /// with a schema file are never taken as framed.
    #[inline]
    fn value_frame<'a>(&self, message: impl Message<'a>) -> Option<Frame<'a>> {
        let frame = Frame::of(message.value(), message.header(VALUE_HEADER)).filter(|_| self.file_schema.is_none())?;
        // A JSON value whose schema id is in a header can be read without a registry.
        let is_plain_json =
            frame.header_suffix.is_some() && frame.body.starts_with(b"{\"") && !self.schemas.has_registry();
        (!is_plain_json).then_some(frame)
    }

    /// The frame of the record's key, if it has one. A Java `long` begins with zeros as a frame does, so a key with no
    /// schema id header counts as framed only if the value is framed too.
    fn key_frame<'a>(&self, message: impl Message<'a>) -> Option<Frame<'a>> {
        let frame = Frame::of(message.key()?, message.header(KEY_HEADER))?;
        let is_likely = || frame.id != SchemaId::Number(0) && self.value_frame(message).is_some();
        (frame.header_suffix.is_some() || is_likely()).then_some(frame)
    }

    /// Replaces `out` with the frame's payload as JSON. `subject` names the payload in an error.
    fn write_framed(&self, frame: Frame<'_>, subject: &str, out: &mut Vec<u8>) -> Result<(), DecodeError> {
        out.clear();
        let written = match self.codecs.get(&frame.id) {
            Some(Ok(codec)) => codec
                .write_framed(frame, out)
                .map_err(|cause| format!("it does not fit its schema {}: {cause}", frame.id)),
            Some(Err(cause)) => Err(cause.to_string()),
            None => Err(format!("its schema {} has not been fetched", frame.id)),
        };
        written.map_err(|cause| DecodeError::Payload(format!("the {subject} cannot be read: {cause}")))
    }

    /// Whether the record is a CloudEvent whose attributes are in its headers.
    #[inline]
    fn is_binary_event<'a>(&self, message: impl Message<'a>) -> bool {
        self.cloud_events && message.header(b"ce_specversion").is_some()
    }

    /// Reads an Avro or Protobuf value straight into `values`. `None` if it must be read as JSON, which also finds what
    /// is wrong with it.
    #[inline]
    fn read_directly<'a>(
        &self,
        message: impl Message<'a>,
        decoder: &Decoder,
        values: &mut [Value],
    ) -> Option<PayloadRead> {
        let frame = self.value_frame(message);
        let codec = match frame {
            Some(frame) => self.codecs.get(&frame.id)?.as_deref().ok()?,
            None => self.file_schema.as_ref()?.codec.as_ref()?.as_ref().ok()?,
        };
        if message.value().len() > MAX_RECORD_BYTES || self.is_binary_event(message) {
            return None;
        }
        decoder.read_binary_payload(values, |sink| match frame {
            Some(frame) => codec.read_framed(frame, sink),
            None => codec.read(message.value(), sink),
        })
    }

    /// The record's value as JSON. Plain JSON is borrowed from the record, and anything else is written to `out`.
    #[inline]
    fn json<'a: 's, 's>(&self, message: impl Message<'a>, out: &'s mut Vec<u8>) -> Result<&'s [u8], DecodeError> {
        if message.value().len() > MAX_RECORD_BYTES {
            return Err(DecodeError::TooLarge);
        }
        let is_binary_event = self.is_binary_event(message);
        match (self.value_frame(message), &self.file_schema) {
            (None, None) if !is_binary_event => return Ok(message.value()),
            (None, None) => message.value().clone_into(out),
            (Some(frame), _) => self.write_framed(frame, "record", out)?,
            (None, Some(FileSchema { path, codec, .. })) => {
                out.clear();
                let codec = codec.iter().flatten().next().ok_or_else(|| "it has not been loaded".to_owned());
                let written = codec.and_then(|codec| codec.write_json(message.value(), out));
                written.map_err(|cause| {
                    DecodeError::Payload(format!("the record does not fit the schema {path}: {cause}"))
                })?;
            }
        }
        if is_binary_event {
            let attributes = message.headers().filter_map(|(name, value)| match name {
                b"content-type" => Some((&b"datacontenttype"[..], value)),
                _ => Some((name.strip_prefix(b"ce_")?, value)),
            });
            let data = std::mem::take(out);
            write_cloud_event(attributes, &data, out)?;
        }
        Ok(out)
    }

    /// A framed key as text: a string without its quotes, or else JSON. `None` if the key is null.
    fn key_text<'s>(&self, frame: Frame<'_>, out: &'s mut Vec<u8>) -> Result<Option<&'s [u8]>, DecodeError> {
        self.write_framed(frame, "record's key", out)?;
        match serde_json::from_slice::<Option<String>>(out) {
            Ok(None) => return Ok(None),
            Ok(Some(text)) => *out = text.into_bytes(),
            Err(_) => {}
        }
        Ok(Some(out))
    }
}

#[cfg(test)]
mod tests {
    use surmise_event::{Column, Type};

    use super::*;
    use crate::avro::Avro;
    use crate::protobuf;

    /// A value with no key and no headers.
    impl<'a> Message<'a> for &'a [u8] {
        fn value(self) -> &'a [u8] {
            self
        }

        fn key(self) -> Option<&'a [u8]> {
            None
        }

        fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
            std::iter::empty()
        }
    }

    #[test]
    fn json_is_written_only_for_a_column_that_takes_the_records_text() {
        let avro = r#"{"type": "record", "name": "R", "fields": [{"name": "n", "type": "int"}]}"#;
        let avro = Codec::Avro(Avro::compile(avro, std::iter::empty()).unwrap());
        let protobuf = protobuf::compile(r#"syntax = "proto3"; message M { int32 n = 1; }"#, &[]).unwrap();
        let text = Column { source: ColumnSource::RecordText, ..Column::plain("text", Type::Text) };
        let schema = Arc::new(Schema { columns: vec![Column::plain("n", Type::Int), text], ..Schema::default() });
        for (codec, bytes) in
            [(avro, &b"\0\0\0\0\x01\x0e"[..]), (Codec::of_protobuf_file(protobuf), b"\0\0\0\0\x01\0\x08\x07")]
        {
            let mut decoder = MessageDecoder::new(&schema, None, &SchemaCache::new(None, None));
            decoder.converter.codecs.insert(SchemaId::Number(1), Ok(Arc::new(codec)));
            for (columns, json) in [(0..1, ""), (0..2, r#"{"n":7}"#)] {
                decoder.choose_columns(ColumnChoice::of(&schema, columns));
                let mut values = [Value::Null, Value::Null];
                decoder.decode_partly(bytes, RecordContext::NONE, &mut values).unwrap();
                assert_eq!(values[0], Value::Int(7));
                assert_eq!(values[1].is_null(), json.is_empty());
                assert_eq!(decoder.payload, json.as_bytes());
            }
        }
    }
}
