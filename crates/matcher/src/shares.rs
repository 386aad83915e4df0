//! Divides a matcher's state into shares, one for each cell that takes over some of it when the grid changes.

use std::ops::Range;

use foldhash::HashMap;
use surmise_event::{StreamId, Value};
use surmise_keyed::Divisible;

use crate::matcher::Matcher;
use crate::snapshot::MatcherState;
use crate::state_writer::{SECTION_BYTES, StateWriter};
use crate::subscription::Shard;

/// The shares that one statement's state goes to: one for each of some consecutive shards.
#[derive(Clone, Debug)]
pub struct Heirs {
    /// This is not empty. A statement with no key has one shard, whatever keys its state has.
    pub shards: Range<u32>,
    /// The number of shards in the new grid.
    pub shard_count: u32,
    /// The index of the first shard's share.
    pub first_share: usize,
}

impl Heirs {
    /// The indexes of the shares.
    pub fn shares(&self) -> Range<usize> {
        self.first_share..self.first_share + self.shards.len()
    }

    /// The place of the key's shard among `shards`.
    pub fn position_of(&self, key: &[Value]) -> usize {
        let Range { start, end } = self.shards;
        if start + 1 == end {
            0
        } else {
            (Shard::index_of_key(key, self.shard_count).clamp(start, end - 1) - start) as usize
        }
    }

    /// Divides a state among `empty` ones, and returns each with the index of its share.
    pub fn divide<S: Divisible>(&self, state: S, empty: impl Fn() -> S) -> impl Iterator<Item = (usize, S)> {
        let mut states = Vec::from_iter(self.shares().map(|_| empty()));
        state.divide(&mut Vec::from_iter(&mut states), &|key| self.position_of(key));
        self.shares().zip(states)
    }
}

impl Matcher {
    /// Saves the state as `count` shares, after which the matcher must be dropped. Returns the first section of each
    /// share, and passes the later ones to `write` with their shares' indexes.
    pub fn divide(
        &mut self,
        count: usize,
        heirs_of: &dyn Fn(StreamId) -> Option<Heirs>,
        write: &mut dyn FnMut(usize, MatcherState),
    ) -> Vec<MatcherState> {
        let mut writers = Vec::from_iter((0..count).map(|_| StateWriter::finding_branches()));
        let mut heirs = HashMap::default();
        for run in self.runs.all.values() {
            let subscriber = &self.subscribers[run.subscriber];
            let find = || heirs_of(subscriber.tag.statement).filter(|_| !subscriber.is_retired());
            let Some(heirs) = heirs.entry(run.subscriber).or_insert_with(find) else { continue };
            let share = heirs.first_share + heirs.position_of(&run.data.key);
            writers[share].run(run, subscriber);
            writers[share].take_section_over(SECTION_BYTES).into_iter().for_each(|section| write(share, section));
        }
        for (share, mut writer) in writers.into_iter().enumerate() {
            writer.take_section_over(0).into_iter().for_each(|section| write(share, section));
        }
        let mut firsts =
            Vec::from_iter((0..count).map(|_| MatcherState { sequence: self.sequence, ..MatcherState::default() }));
        #[expect(clippy::iter_over_hash_type, reason = "each statement's state is divided by itself")]
        for (id, state) in std::mem::take(&mut self.side_states) {
            let Some(heirs) = heirs_of(id) else { continue };
            for (share, state) in heirs.divide(state, Default::default) {
                firsts[share].side_states.insert(id, state);
            }
        }
        firsts
    }
}
