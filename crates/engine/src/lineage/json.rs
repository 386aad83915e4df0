//! Writes a row's lineage as JSON: its `events`, whether the list is `partial`, the evidence that a model
//! has `left_out`, and the `factors` of its probability.

use surmise_event::{Column, Type, Value};
use surmise_format::{write_text, write_value};
use surmise_lang::plan::{Query, Template};
use surmise_predict::LeftOut;

use super::factors::{self, Factor};
use super::{Lineage, TracedEvent};
use crate::row::{Row, write_data};

/// An event's `data` is written as null if it would take the lineage past this size, because a lineage must fit in a
/// message between nodes.
pub const MAX_LINEAGE_DATA_BYTES: usize = 128 << 10;

impl Row {
    /// Appends the row as `write_json` does, with the further field `lineage`.
    pub fn write_explained(&self, out: &mut Vec<u8>) {
        self.write_json(out);
        out.pop();
        out.extend_from_slice(b",\"lineage\":");
        self.write_lineage(out);
        out.push(b'}');
    }

    /// Appends the lineage alone, or `null` if the row has none.
    pub fn write_lineage(&self, out: &mut Vec<u8>) {
        match self.lineage.as_deref().zip(self.statement.query()) {
            Some((lineage, query)) => lineage.write(query, self.event.probability(), out),
            None => out.extend_from_slice(b"null"),
        }
    }
}

fn write_list<T>(items: impl IntoIterator<Item = T>, out: &mut Vec<u8>, mut write: impl FnMut(T, &mut Vec<u8>)) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(b']');
}

impl Lineage {
    fn write(&self, query: &Query, probability: f64, out: &mut Vec<u8>) {
        let max_len = out.len() + MAX_LINEAGE_DATA_BYTES;
        out.extend_from_slice(b"{\"events\":");
        write_list(&self.events, out, |traced, out| traced.write(&query.template, max_len, out));
        out.extend_from_slice(b",\"partial\":");
        write_value(&Value::Bool(self.is_partial), out);
        if let Some(model) = query.template.model() {
            out.extend_from_slice(b",\"left_out\":");
            write_list(&self.left_out, out, |LeftOut { variable, member, value, cause }, out| {
                let [variable, cause] =
                    [&model.variables[*variable].name, cause.label()].map(|it| Value::Text(it.into()));
                let value =
                    if out.len() + value.as_text().map_or(0, str::len) > max_len { &Value::Null } else { value };
                let columns = ["variable", "member", "value", "cause"].map(|name| Column::plain(name, Type::Null));
                write_data(columns.iter().zip([&variable, member, value, &cause]), out);
            });
        }
        out.extend_from_slice(b",\"factors\":");
        write_list(factors::of(self, query, probability), out, |Factor { kind, event, probability }, out| {
            out.extend_from_slice(b"{\"kind\":");
            write_text(kind, out);
            out.extend_from_slice(b",\"event\":");
            write_value(&event.map_or(Value::Null, |index| Value::Int(index as i64)), out);
            out.extend_from_slice(b",\"probability\":");
            write_value(&Value::Float(probability), out);
            out.push(b'}');
        });
        out.push(b'}');
    }
}

impl TracedEvent {
    /// Appends the event. Its `data` is null if that would make `out` longer than `max_len`. A column whose value
    /// was bad is left out.
    fn write(&self, template: &Template, max_len: usize, out: &mut Vec<u8>) {
        let member = self.member(template);
        out.extend_from_slice(b"{\"step\":");
        write_text(self.label(template), out);
        out.extend_from_slice(b",\"stream\":");
        write_text(&member.input.name, out);
        out.extend_from_slice(b",\"time\":");
        write_value(&Value::Timestamp(self.event.time()), out);
        out.extend_from_slice(b",\"probability\":");
        write_value(&Value::Float(self.event.probability()), out);
        out.extend_from_slice(b",\"data\":");
        let start = out.len();
        let event = self.event.as_event_ref();
        let fields = member.input.schema.columns.iter().zip(event.split_restriction().0).enumerate();
        write_data(
            fields.filter(|(index, (column, _))| !event.has_bad_value(*index) && !column.is_hidden()).map(|(_, it)| it),
            out,
        );
        if out.len() > max_len {
            out.truncate(start);
            out.extend_from_slice(b"null");
        }
        out.push(b'}');
    }
}
