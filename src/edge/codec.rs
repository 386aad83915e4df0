//! Converts a sensor's JSON records to the readings that the edge filter takes, and the filter's output back to JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_edge::{EdgeStatus, Object, Outgoing, Reading};
use surmise_engine::Catalog;
use surmise_event::{Schema, Timestamp};
use surmise_format::{Decoder, Record, RecordContext, as_json, replace_time};

use super::state::{StoredPolicy, StreamConfig};

/// The conversions for one stream that has a filter policy.
pub(super) struct ReadingCodec {
    pub(super) policy: StoredPolicy,
    schema: Arc<Schema>,
    decoder: Decoder,
}

impl ReadingCodec {
    /// Fails with the reason why every reading must be sent.
    pub(super) fn of(config: &StreamConfig) -> Result<Self, String> {
        let policy = config.policy.clone().ok_or_else(|| config.reason.clone().unwrap_or_default())?;
        let stream = Catalog::default().propose(&config.definition).ok().and_then(|mut found| found.change.added.pop());
        let schema = stream.ok_or("this release cannot read its definition")?.definition.schema().clone();
        Ok(Self { policy, decoder: Decoder::new(schema.clone()), schema })
    }

    /// Returns the measured object and its reading, or `None` for a record that no monitor would accept.
    pub(super) fn decode(&mut self, line: &str) -> Option<(Object, Reading<String>)> {
        let (event, _) = self.decoder.decode_event(&Record::json(line.as_bytes()), RecordContext::NONE).ok()?;
        let value_of =
            |name: &str| self.schema.find(name).map(|column| &event.values()[column]).filter(|value| !value.is_null());
        let StoredPolicy { object, values, spreads, .. } = &self.policy;
        let object = object.iter().map(|name| Some((name.clone(), as_json(value_of(name)?)))).collect::<Option<_>>()?;
        let number = |name: &str| value_of(name)?.as_f64();
        let mut numbers = BTreeMap::from_iter(values.iter().filter_map(|name| Some((name.clone(), number(name)?))));
        let other_spreads = spreads.iter().filter(|name| !values.contains(name));
        numbers.extend(other_spreads.map(|name| (name.clone(), number(name).unwrap_or(0.0))));
        Some((object, Reading { time: event.time().micros(), values: numbers, record: line.to_owned() }))
    }

    /// Returns the record to publish: the original, with the edge's status added and with any new time that the filter
    /// has given it.
    pub(super) fn encode(&mut self, Outgoing { record, time, status }: Outgoing<String>) -> String {
        let record = time.and_then(|time| self.with_time(&record, Timestamp::clamped(time))).unwrap_or(record);
        let fields = record.trim_end();
        let status = serde_json::to_string(&status).expect("a status serializes to JSON");
        // The record was decoded earlier, so it is a JSON object with at least one field.
        format!("{},\"{}\":{status}}}", fields.strip_suffix('}').unwrap_or(fields), EdgeStatus::FIELD)
    }

    /// The record with its time replaced, or `None` if the column's format cannot express a time at or before `time`.
    fn with_time(&mut self, record: &str, time: Timestamp) -> Option<String> {
        let record = replace_time(record.as_bytes(), &self.schema.columns[self.schema.time?], time)?;
        self.decoder.time_of(&Record::json(&record)).filter(|&written| written <= time)?;
        String::from_utf8(record).ok()
    }
}
