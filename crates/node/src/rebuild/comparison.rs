//! Compares the rows of a rerun with those that a statement has emitted.
//!
//! A replaced statement gives the same row another id, so a row whose id is unknown may still be matched by its
//! content. That waits until all the rows of its time have had their chance to match by id.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use surmise_engine::Row;
use surmise_event::Timestamp;

/// The id of a row, its time, and the hash of all else that it says.
fn digest(json: &[u8]) -> Option<(u128, Timestamp, u64)> {
    #[derive(Deserialize)]
    struct Fields<'a> {
        id: &'a str,
        time: &'a str,
        probability: f64,
        #[serde(borrow)]
        data: &'a RawValue,
    }
    let Fields { id, time, probability, data } = serde_json::from_slice(json).ok()?;
    let mut hasher = DefaultHasher::new();
    (time, probability.to_bits(), data.get()).hash(&mut hasher);
    Some((u128::from_str_radix(id, 16).ok()?, Timestamp::parse(time)?, hasher.finish()))
}

/// Call `add_emitted` for each emitted row, then `add_rerun` and `take_missed` as the rerun goes, and then `unmatched`.
pub(super) struct Comparison {
    times: Range<Timestamp>,
    /// The emitted rows that no id has matched: the hash of each one's content, and its offset.
    by_id: HashMap<u128, (u64, u64)>,
    /// For each content, how many emitted rows nothing has matched.
    counts: HashMap<u64, u64>,
    /// The rerun's rows with unknown ids, by time.
    undecided: BTreeMap<Timestamp, Vec<(u64, Row)>>,
}

impl Comparison {
    /// Only rows of these times are compared.
    pub(super) fn new(times: Range<Timestamp>) -> Self {
        Self { times, by_id: HashMap::default(), counts: HashMap::default(), undecided: BTreeMap::new() }
    }

    pub(super) fn emitted_count(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn add_emitted(&mut self, offset: u64, json: &[u8]) {
        if let Some((id, _, content)) = digest(json).filter(|(_, time, _)| self.times.contains(time)) {
            self.by_id.insert(id, (content, offset));
            *self.counts.entry(content).or_default() += 1;
        }
    }

    /// Counts one emitted row with this content as matched. Returns false if none was left.
    fn claim(&mut self, content: u64) -> bool {
        self.counts.get_mut(&content).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }

    pub(super) fn add_rerun(&mut self, row: Row) {
        if !self.times.contains(&row.event.time()) {
            return;
        }
        if let Some((content, _)) = self.by_id.remove(&row.id) {
            self.claim(content);
            return;
        }
        let mut json = Vec::new();
        row.write_json(&mut json);
        if let Some((_, time, content)) = digest(&json) {
            self.undecided.entry(time).or_default().push((content, row));
        }
    }

    /// The rerun's rows before this time that were never emitted. It must have given all of that time's rows.
    pub(super) fn take_missed(&mut self, before: Timestamp, missed: &mut Vec<Row>) {
        while let Some(first) = self.undecided.first_entry().filter(|first| *first.key() < before) {
            let rows = first.remove();
            missed.extend(rows.into_iter().filter(|(content, _)| !self.claim(*content)).map(|(_, row)| row));
        }
    }

    /// The offsets, in order, of the emitted rows that the rerun has not given.
    pub(super) fn unmatched(mut self) -> Vec<u64> {
        let mut rows =
            Vec::from_iter(std::mem::take(&mut self.by_id).into_values().map(|(content, offset)| (offset, content)));
        rows.sort_unstable();
        rows.into_iter().filter(|(_, content)| self.claim(*content)).map(|(offset, _)| offset).collect()
    }
}
