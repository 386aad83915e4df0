//! The sensor's side of an edge filter: which readings to hold back, and which to send when the node asks.
//! It has no clock and does no I/O. `docs/edge.md` has the protocol, and `surmise edge` is one user of it.

mod protocol;
mod track;

use std::collections::BTreeMap;

pub use protocol::{Filter, Interval, Message, Object, Order, Region, Status};
use serde::{Deserialize, Serialize};
use track::Track;

/// One measurement of an object. Times are microseconds since the epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading<R> {
    pub time: i64,
    /// By column. A missing value is left out, and a missing spread of noise is 0.
    pub values: BTreeMap<String, f64>,
    /// What is published.
    pub record: R,
}

/// A record to publish, with `status` as its field [`Status::FIELD`].
#[derive(Clone, Debug)]
pub struct Outgoing<R> {
    pub record: R,
    /// If there is one, it takes the place of the record's own time.
    pub time: Option<i64>,
    pub status: Status,
}

/// The filters of all the objects that one sender measures.
#[derive(Debug, Serialize, Deserialize)]
pub struct Edge<R> {
    id: String,
    /// Of the last order that it has obeyed.
    version: u64,
    /// For how long a reading that was held back can still be asked for.
    keep: i64,
    tracks: BTreeMap<String, Track<R>>,
}

fn name_of(object: &Object) -> String {
    serde_json::to_string(object).expect("memory takes any object")
}

impl<R: Clone> Edge<R> {
    /// No other edge may have, or have had, this id. `version` and `keep` are the stream's at present.
    pub fn new(id: String, version: u64, keep: i64) -> Self {
        Self { id, version, keep, tracks: BTreeMap::new() }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// Holds it back, or adds to `out` what is to be published, in that order.
    pub fn take(&mut self, object: &Object, reading: Reading<R>, out: &mut Vec<Outgoing<R>>) {
        let track = self.tracks.entry(name_of(object)).or_default();
        let due = track.take(reading, self.keep);
        out.extend(track.report(due, &self.id, self.version));
    }

    /// Messages must be given in their order, and none that is for this edge left out.
    pub fn obey(&mut self, message: &Message, out: &mut Vec<Outgoing<R>>) {
        if message.edge.as_ref().is_some_and(|edge| *edge != self.id) {
            return;
        }
        self.version = message.version;
        let track = message.object.as_ref().and_then(|object| self.tracks.get_mut(&name_of(object)));
        match (&message.order, track) {
            (Order::Filter(filter), Some(track)) => track.install(filter),
            (Order::Probe { from }, Some(track)) => {
                let due = track.answer(*from);
                out.extend(track.report(due, &self.id, self.version));
            }
            (Order::Withdraw { from }, _) => self.withdraw(from.unwrap_or(i64::MAX), out),
            _ => {}
        }
    }

    /// Drops every filter, and sends what was held back from this time on.
    pub fn withdraw(&mut self, from: i64, out: &mut Vec<Outgoing<R>>) {
        for track in self.tracks.values_mut() {
            let due = track.withdraw(from);
            out.extend(track.report(due, &self.id, self.version));
        }
    }

    /// For when probes may not get through: drops every filter, and answers in advance those that reach this far back.
    pub fn surrender(&mut self, reach: i64, out: &mut Vec<Outgoing<R>>) {
        for track in self.tracks.values_mut() {
            let due = track.surrender(reach);
            out.extend(track.report(due, &self.id, self.version));
        }
    }

    /// Surrenders, and tells the node that its silence from now on is no fault.
    pub fn leave(&mut self, reach: i64, out: &mut Vec<Outgoing<R>>) {
        for mut track in std::mem::take(&mut self.tracks).into_values() {
            let due = track.leave(reach);
            let last_words = track.report(due, &self.id, self.version);
            out.extend(last_words.map(|word| Outgoing { status: Status { leaving: true, ..word.status }, ..word }));
        }
    }
}
