//! Decodes the records of one stream, once the schemas that they need are at hand.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_event::{Header, Provenance, Schema, Value};
use surmise_format::{DecodeError, Decoder, MAX_RECORD_BYTES, Record, Sidecar, Stamp};

use crate::codec::Codec;
use crate::framing::{Frame, KEY_HEADER, SchemaId, VALUE_HEADER};
use crate::schemas::{SchemaFile, Schemas, Verdict};
use crate::structured;

const FILE_RETRY: Duration = Duration::from_secs(1);
const MOST_KNOWN: usize = 1_000;

/// A Kafka record that has a value.
pub trait Message<'a>: Copy {
    fn value(self) -> &'a [u8];
    fn key(self) -> Option<&'a [u8]>;
    fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])>;

    #[inline]
    fn header(self, wanted: &[u8]) -> Option<&'a [u8]> {
        self.headers().filter(|(name, _)| *name == wanted).last().map(|(_, value)| value)
    }
}

/// A schema is not at hand yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    /// `None` while nothing is known to be wrong.
    pub trouble: Option<String>,
}

struct OwnSchema {
    path: String,
    message: Option<String>,
    codec: Option<Result<Codec, (String, Instant)>>,
}

pub struct MessageDecoder {
    decoder: Decoder,
    unwrapper: Unwrapper,
    reads_key: bool,
    reads_beside: bool,
    is_waiting: bool,
    payload: Vec<u8>,
    key: Vec<u8>,
}

struct Unwrapper {
    schemas: Arc<Schemas>,
    own: Option<OwnSchema>,
    /// Its own copy, so that nothing changes between `prepare` and the decoding.
    known: HashMap<SchemaId, Verdict>,
    cloud_events: bool,
}

impl MessageDecoder {
    pub fn new(schema: &Arc<Schema>, file: Option<SchemaFile<'_>>, schemas: &Arc<Schemas>) -> Self {
        let has = |test: fn(&Provenance) -> bool| schema.columns.iter().any(|column| test(&column.provenance));
        let own = file.map(|file| OwnSchema {
            path: file.path.to_owned(),
            message: file.message.map(str::to_owned),
            codec: None,
        });
        let cloud_events = schema.dialect().cloud_events;
        Self {
            decoder: Decoder::new(schema.clone()),
            unwrapper: Unwrapper { schemas: schemas.clone(), own, known: HashMap::new(), cloud_events },
            reads_key: has(|it| matches!(it, Provenance::Key(_))),
            reads_beside: has(|it| !matches!(it, Provenance::Field | Provenance::Computed(_))),
            is_waiting: false,
            payload: Vec::new(),
            key: Vec::new(),
        }
    }

    /// Must succeed before these records are decoded. It does not wait: call it again with the same ones.
    pub fn prepare<'a>(&mut self, messages: impl Iterator<Item = impl Message<'a>>) -> Result<(), Wait> {
        let unwrapper = &mut self.unwrapper;
        if !self.is_waiting {
            let has_room = unwrapper.known.len() < MOST_KNOWN;
            unwrapper.known.retain(|_, verdict| has_room && verdict.is_ok());
        }
        let mut outcome = unwrapper.load_own();
        for message in messages {
            let key = Some(message).filter(|_| self.reads_key).and_then(|message| unwrapper.key_frame(message));
            for Frame { id, .. } in unwrapper.value_frame(message).into_iter().chain(key) {
                if !unwrapper.known.contains_key(&id) {
                    match unwrapper.schemas.verdict(id) {
                        Ok(verdict) => drop(unwrapper.known.insert(id, verdict)),
                        Err(wait) => outcome = Err(wait),
                    }
                }
            }
        }
        self.is_waiting = outcome.is_err();
        outcome
    }

    /// As `prepare`, but it waits for up to this long.
    pub fn prepare_within<'a, M: Message<'a>>(&mut self, messages: &[M], patience: Duration) -> Result<(), Wait> {
        let give_up = Instant::now() + patience;
        loop {
            match self.prepare(messages.iter().copied()) {
                Err(Wait { trouble: None }) if Instant::now() < give_up => std::thread::sleep(Duration::from_millis(5)),
                outcome => return outcome,
            }
        }
    }

    /// The payload as the columns see it.
    pub fn json<'a: 's, 's>(&'s mut self, message: impl Message<'a>) -> Result<&'s [u8], DecodeError> {
        let Self { unwrapper, payload, .. } = self;
        contain_panic(move || unwrapper.json(message, payload))
    }

    /// Fills a row of nulls.
    #[inline]
    pub fn decode_into<'a>(
        &mut self,
        message: impl Message<'a>,
        stamp: Stamp,
        values: &mut [Value],
    ) -> Result<Header, DecodeError> {
        contain_panic(|| self.decode(message, stamp, values))
    }

    #[inline]
    fn decode<'a>(
        &mut self,
        message: impl Message<'a>,
        stamp: Stamp,
        values: &mut [Value],
    ) -> Result<Header, DecodeError> {
        let record = Record::json(self.unwrapper.json(message, &mut self.payload)?);
        if !self.reads_beside {
            return self.decoder.decode_into(&record, stamp, values);
        }
        let key = match Some(message).filter(|_| self.reads_key).and_then(|message| self.unwrapper.key_frame(message)) {
            Some(frame) => match self.unwrapper.key_text(frame, &mut self.key) {
                // A large `long` only looks like a frame.
                Err(_) if frame.header_rest.is_none() && message.key().is_some_and(|key| key.len() == 8) => {
                    message.key()
                }
                text => text?,
            },
            None => message.key(),
        };
        self.decoder.decode_message(
            &record,
            Sidecar { key, headers: &Vec::from_iter(message.headers()) },
            stamp,
            values,
        )
    }
}

/// A record that makes a decoder panic would do so again after every restart, so the panic is that record's error.
#[inline]
pub fn contain_panic<T>(decode: impl FnOnce() -> Result<T, DecodeError>) -> Result<T, DecodeError> {
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(DecodeError::Payload("the decoder failed on it; the node's log says where".to_owned())))
}

impl Unwrapper {
    fn load_own(&mut self) -> Result<(), Wait> {
        let Some(OwnSchema { path, message, codec }) = &mut self.own else { return Ok(()) };
        codec.take_if(|codec| codec.as_ref().is_err_and(|(_, when)| when.elapsed() > FILE_RETRY));
        let compile = || self.schemas.compile(SchemaFile { path, message: message.as_deref() });
        let codec = codec.get_or_insert_with(|| compile().map_err(|cause| (cause, Instant::now())));
        codec.as_ref().map(drop).map_err(|(cause, _)| Wait { trouble: Some(cause.clone()) })
    }

    /// Plain Avro may begin with any bytes, so a stream with a schema of its own has no frames.
    #[inline]
    fn value_frame<'a>(&self, message: impl Message<'a>) -> Option<Frame<'a>> {
        let frame = Frame::of(message.value(), message.header(VALUE_HEADER)).filter(|_| self.own.is_none())?;
        let is_plain_json =
            frame.header_rest.is_some() && frame.body.starts_with(b"{\"") && !self.schemas.has_registry();
        (!is_plain_json).then_some(frame)
    }

    /// Java's `long` begins with zeros too, so a key is not taken as framed beside a value that is not.
    fn key_frame<'a>(&self, message: impl Message<'a>) -> Option<Frame<'a>> {
        let frame = Frame::of(message.key()?, message.header(KEY_HEADER))?;
        let is_likely = || frame.id != SchemaId::Number(0) && self.value_frame(message).is_some();
        (frame.header_rest.is_some() || is_likely()).then_some(frame)
    }

    fn write(&self, frame: Frame<'_>, what: &str, out: &mut Vec<u8>) -> Result<(), DecodeError> {
        out.clear();
        let written = match self.known.get(&frame.id) {
            Some(Ok(codec)) => codec
                .write_framed(frame, out)
                .map_err(|cause| format!("it does not fit its schema {}: {cause}", frame.id)),
            Some(Err(cause)) => Err(cause.to_string()),
            None => Err(format!("its schema {} has not been fetched", frame.id)),
        };
        written.map_err(|cause| DecodeError::Payload(format!("the {what} cannot be read: {cause}")))
    }

    #[inline]
    fn json<'a: 's, 's>(&self, message: impl Message<'a>, out: &'s mut Vec<u8>) -> Result<&'s [u8], DecodeError> {
        if message.value().len() > MAX_RECORD_BYTES {
            return Err(DecodeError::TooLarge);
        }
        let is_binary_event = self.cloud_events && message.header(b"ce_specversion").is_some();
        match (self.value_frame(message), &self.own) {
            (None, None) if !is_binary_event => return Ok(message.value()),
            (None, None) => message.value().clone_into(out),
            (Some(frame), _) => self.write(frame, "record", out)?,
            (None, Some(OwnSchema { path, codec, .. })) => {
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
            structured(attributes, &data, out)?;
        }
        Ok(out)
    }

    fn key_text<'s>(&self, frame: Frame<'_>, out: &'s mut Vec<u8>) -> Result<Option<&'s [u8]>, DecodeError> {
        self.write(frame, "record's key", out)?;
        match serde_json::from_slice::<Option<String>>(out) {
            Ok(None) => return Ok(None),
            Ok(Some(text)) => *out = text.into_bytes(),
            Err(_) => {}
        }
        Ok(Some(out))
    }
}
