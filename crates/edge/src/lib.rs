//! The sensor's side of edge filtering: which readings to hold back, and which to send when the node asks. It has no
//! clock and does no I/O. `docs/edge.md` describes the protocol, and `surmise edge` is built on this crate.
//!
//! The caller makes one [`Edge`] for a stream. It passes each sensor reading to [`Edge::process_reading`] and each
//! message from the node to [`Edge::apply_message`], and publishes the [`Outgoing`] records in order. It calls
//! [`Edge::flush`] when it loses the node, and [`Edge::leave`] before it exits.

mod object_filter;
mod protocol;

use std::collections::BTreeMap;

use object_filter::ObjectFilter;
pub use protocol::{Command, EdgeStatus, Filter, Interval, Message, Object, Region};
use serde::{Deserialize, Serialize};

/// One measurement of an object. Times are microseconds since the epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading<R> {
    pub time: i64,
    /// The monitored values and noise spreads, by column. The caller leaves a missing value out, and gives a missing
    /// spread as 0.
    pub values: BTreeMap<String, f64>,
    /// The record to publish if the reading is sent.
    pub record: R,
}

/// A record to publish. The caller adds `status` to it as the field [`EdgeStatus::FIELD`].
#[derive(Clone, Debug)]
pub struct Outgoing<R> {
    pub record: R,
    /// If set, the caller replaces the record's own time with this time.
    pub time: Option<i64>,
    pub status: EdgeStatus,
}

/// The filters and held readings of all the objects that one sender measures. `R` is the caller's type of record.
/// Methods append the records to publish to `out`.
///
/// An edge is stored as JSON in the `--state` file, so its serialised field names must not change.
#[derive(Debug, Serialize, Deserialize)]
pub struct Edge<R> {
    id: String,
    /// The version of the last message that was applied.
    version: u64,
    /// For how many microseconds of event time a held reading can still be asked for.
    keep: i64,
    /// The state of each object, by `object_key`.
    #[serde(rename = "tracks")]
    objects: BTreeMap<String, ObjectFilter<R>>,
}

fn object_key(object: &Object) -> String {
    serde_json::to_string(object).expect("an object is valid JSON")
}

impl<R: Clone> Edge<R> {
    /// No other edge may have, or have had, this `id`. `version` and `keep` come from `GET /v1/streams/{name}/edge`.
    pub fn new(id: String, version: u64, keep: i64) -> Self {
        Self { id, version, keep, objects: BTreeMap::new() }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The version of the last message that was applied.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Holds the reading back if the object's filter allows that, and otherwise sends it.
    pub fn process_reading(&mut self, object: &Object, reading: Reading<R>, out: &mut Vec<Outgoing<R>>) {
        let state = self.objects.entry(object_key(object)).or_default();
        let to_send = state.process_reading(reading, self.keep);
        out.extend(state.with_status(to_send, &self.id, self.version));
    }

    /// Applies a message from the node, unless it is for another edge. The caller must pass every message for this
    /// edge, in order.
    pub fn apply_message(&mut self, message: &Message, out: &mut Vec<Outgoing<R>>) {
        if message.edge.as_ref().is_some_and(|edge| *edge != self.id) {
            return;
        }
        self.version = message.version;
        let state = message.object.as_ref().and_then(|object| self.objects.get_mut(&object_key(object)));
        match (&message.command, state) {
            (Command::Filter(filter), Some(state)) => state.install(filter),
            (Command::Probe { from }, Some(state)) => {
                let to_send = state.answer_probe(*from);
                out.extend(state.with_status(to_send, &self.id, self.version));
            }
            (Command::Withdraw { from }, _) => self.withdraw(from.unwrap_or(i64::MAX), out),
            _ => {}
        }
    }

    /// Drops every filter, and sends the held readings whose time is `from` or later.
    pub fn withdraw(&mut self, from: i64, out: &mut Vec<Outgoing<R>>) {
        for state in self.objects.values_mut() {
            let to_send = state.withdraw(from);
            out.extend(state.with_status(to_send, &self.id, self.version));
        }
    }

    /// Drops every filter, and sends what a probe would ask for that reaches `lookback` microseconds before each
    /// object's newest reading. It is for when real probes may not get through.
    pub fn flush(&mut self, lookback: i64, out: &mut Vec<Outgoing<R>>) {
        for state in self.objects.values_mut() {
            let to_send = state.flush(lookback);
            out.extend(state.with_status(to_send, &self.id, self.version));
        }
    }

    /// Flushes, forgets every object, and marks the last records as `leaving`, so that the node does not report the
    /// silence that follows.
    pub fn leave(&mut self, lookback: i64, out: &mut Vec<Outgoing<R>>) {
        for mut state in std::mem::take(&mut self.objects).into_values() {
            let to_send = state.leave(lookback);
            for mut outgoing in state.with_status(to_send, &self.id, self.version) {
                outgoing.status.leaving = true;
                out.push(outgoing);
            }
        }
    }
}
