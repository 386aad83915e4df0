//! Makes readings of a stream's records, and records of what the filter lets out.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_edge::{Object, Outgoing, Reading, Status};
use surmise_engine::Catalog;
use surmise_event::{Schema, Timestamp};
use surmise_format::{Decoder, Record, Stamp, as_json, restamp};

use super::client::{Terms, Thinning};

pub(super) struct Codec {
    pub(super) thinning: Thinning,
    schema: Arc<Schema>,
    decoder: Decoder,
}

impl Codec {
    /// Fails with the reason why every reading must be sent.
    pub(super) fn of(terms: &Terms) -> Result<Self, String> {
        let thinning = terms.thinning.clone().ok_or_else(|| terms.reason.clone().unwrap_or_default())?;
        let stream = Catalog::default().propose(&terms.definition).ok().and_then(|mut found| found.change.added.pop());
        let schema = stream.ok_or("this release cannot read its definition")?.definition.schema().clone();
        Ok(Self { thinning, decoder: Decoder::new(schema.clone()), schema })
    }

    /// `None` for a record that no monitor would take.
    pub(super) fn read(&mut self, line: &str) -> Option<(Object, Reading<String>)> {
        let event = self.decoder.decode(&Record::json(line.as_bytes()), Stamp::NONE).ok()?;
        let cell = |name: &str| self.schema.find(name).map(|column| &event.values()[column]).filter(|it| !it.is_null());
        let Thinning { object, values, spreads, .. } = &self.thinning;
        let object = object.iter().map(|name| Some((name.clone(), as_json(cell(name)?)))).collect::<Option<_>>()?;
        let number = |name: &str| cell(name)?.position();
        let mut numbers = BTreeMap::from_iter(values.iter().filter_map(|name| Some((name.clone(), number(name)?))));
        let other_spreads = spreads.iter().filter(|name| !values.contains(name));
        numbers.extend(other_spreads.map(|name| (name.clone(), number(name).unwrap_or(0.0))));
        Some((object, Reading { time: event.time().micros(), values: numbers, record: line.to_owned() }))
    }

    pub(super) fn write(&mut self, Outgoing { record, time, status }: Outgoing<String>) -> String {
        let record = time.and_then(|time| self.restamped(&record, Timestamp::clamped(time))).unwrap_or(record);
        let (fields, status) = (record.trim_end(), serde_json::to_string(&status).expect("memory takes any status"));
        // It decoded, so it is an object with at least a time.
        format!("{},\"{}\":{status}}}", fields.strip_suffix('}').unwrap_or(fields), Status::FIELD)
    }

    fn restamped(&mut self, record: &str, time: Timestamp) -> Option<String> {
        let record = restamp(record.as_bytes(), &self.schema.columns[self.schema.time?], time)?;
        self.decoder.time_of(&Record::json(&record)).filter(|&spelt| spelt <= time)?;
        String::from_utf8(record).ok()
    }
}
