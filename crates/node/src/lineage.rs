//! Answers requests for a row's lineage.
//!
//! A cell's events have only the columns that some statement reads. So a cell's answer also says where each event was
//! published, and the node that asked reads those records again for the other columns.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;
use surmise_dataflow::{CellQuery, CellReply, LogMessage, ORDERS_KEY, decoder_of, topic_of};
use surmise_engine::{MAX_LINEAGE_DATA_BYTES, Statement};
use surmise_event::{Order, Timestamp, Value};
use surmise_format::{RecordContext, write_text, write_value};
use surmise_log::{Fetched, Topic};

use crate::node::Node;

/// How much of a topic is read at once. A row's events are often close together.
const FETCH_BYTES: usize = 256 << 10;
const SCHEMA_TIMEOUT: std::time::Duration = std::time::Duration::from_millis(250);

/// A lineage as a cell has it, which [`Node::complete_lineage`] makes fit to show.
pub struct CellLineage(String);

/// The parts of a cell's answer that completing it needs.
#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    events: Vec<AnswerEvent<'a>>,
    orders: Vec<Order>,
}

#[derive(Deserialize)]
struct AnswerEvent<'a> {
    #[serde(borrow)]
    data: &'a RawValue,
}

/// Where a value lies in the JSON that it is borrowed from.
pub fn span_in(json: &str, value: &RawValue) -> Range<usize> {
    let start = value.get().as_ptr().addr() - json.as_ptr().addr();
    start..start + value.get().len()
}

impl Node {
    /// The lineage of one of the statement's latest rows, if a cell still has it.
    pub async fn lineage(&self, statement: &Statement, row: u128) -> Option<CellLineage> {
        let mut replies = self.peer_exchange.query_cells(CellQuery::Lineage(statement.id, row)).await?;
        replies.find_map(|reply| if let CellReply::Lineage(lineage) = reply { lineage.map(CellLineage) } else { None })
    }

    /// The lineage as JSON, with the columns that the statement does not read. Such a column is left out if its record
    /// can no longer be read. The call blocks on the log.
    pub fn complete_lineage(&self, statement: &Statement, CellLineage(json): &CellLineage) -> Option<String> {
        let Answer { events, orders } = serde_json::from_str(json).ok()?;
        let mut out = Vec::new();
        let mut copied = 0;
        let mut last_read = None;
        for (AnswerEvent { data }, order) in events.into_iter().zip(&orders) {
            let Some(completed) = self.complete_data(statement, data, order, &mut last_read) else { continue };
            let span = span_in(json, data);
            out.extend_from_slice(&json.as_bytes()[copied..span.start]);
            out.extend_from_slice(if out.len() + completed.len() > MAX_LINEAGE_DATA_BYTES {
                b"null"
            } else {
                &completed
            });
            copied = span.end;
        }
        out.extend_from_slice(&json.as_bytes()[copied..json.rfind(ORDERS_KEY)?]);
        out.push(b'}');
        String::from_utf8(out).ok()
    }

    /// One event's `data` with its undecoded columns. `None` if it is right as it is.
    fn complete_data(
        &self,
        statement: &Statement,
        data: &RawValue,
        order: &Order,
        last_read: &mut Option<(Topic, Fetched)>,
    ) -> Option<Vec<u8>> {
        let stream = self.catalog().get(order.stream).filter(|stream| stream.source().is_some())?.clone();
        let read_columns = &statement.query()?.template.read_columns;
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(data.get()).ok()?;
        let columns = stream.definition.schema().columns.iter().enumerate();
        let undecoded: BTreeMap<&str, usize> = columns
            .filter(|(index, _)| !read_columns.contains(stream.id, *index))
            .map(|(index, column)| (column.name.as_str(), index))
            .filter(|(name, _)| fields.get(*name).is_some_and(|value| value.get() == "null"))
            .collect();
        if undecoded.is_empty() {
            return None;
        }
        let values = self.read_again(&stream, order, last_read).unwrap_or_default();
        let mut fields = Vec::from_iter(&fields);
        fields.sort_by_key(|(_, value)| span_in(data.get(), value).start);
        let mut out = vec![b'{'];
        for (name, shown) in fields {
            let value = match undecoded.get(name.as_str()).map(|&index| values.get(index)) {
                Some(Some(Some(value))) => Some(value),
                Some(_) => continue,
                None => None,
            };
            if out.len() > 1 {
                out.push(b',');
            }
            write_text(name, &mut out);
            out.push(b':');
            match value {
                Some(value) => write_value(value, &mut out),
                None => out.extend_from_slice(shown.get().as_bytes()),
            }
        }
        out.push(b'}');
        Some(out)
    }

    /// Decodes every column of a published event, with `None` for a bad value.
    fn read_again(
        &self,
        stream: &Statement,
        order: &Order,
        last_read: &mut Option<(Topic, Fetched)>,
    ) -> Option<Vec<Option<Value>>> {
        let topic = topic_of(self.shared.log.capabilities(), stream, order.origin.partition);
        let offset = order.origin.offset;
        last_read.take_if(|(read, fetched)| *read != topic || fetched.records().all(|record| record.offset != offset));
        if last_read.is_none() {
            *last_read = self.read(&topic, offset, FETCH_BYTES).ok().map(|fetched| (topic, fetched));
        }
        let record = last_read.as_ref()?.1.records().find(|record| record.offset == offset)?;
        let mut decoder = decoder_of(stream, &self.shared.settings.schemas);
        decoder.prepare_within(&[LogMessage(record)], SCHEMA_TIMEOUT).ok()?;
        let record_time = if record.time > 0 { Timestamp::clamped(record.time) } else { order.time };
        let stamp = RecordContext { record_time, ..RecordContext::NONE };
        let mut values = vec![Value::Null; stream.definition.schema().columns.len()];
        let decoded = decoder.decode_partly(LogMessage(record), stamp, &mut values).ok()?;
        let mut values: Vec<_> = values.into_iter().map(Some).collect();
        for column in decoded.bad_values.into_iter().flat_map(|bad| bad.columns) {
            values[column] = None;
        }
        // Another time means another record: the stream has been given a new topic since.
        (decoded.header.order.time == order.time).then_some(values)
    }
}
