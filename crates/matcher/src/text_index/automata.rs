//! Finds substrings that are much alike, in a number of steps that depends on neither their number nor their likeness.
//!
//! An Aho-Corasick automaton cannot be changed, so the substrings are in a few tiers of falling size. New ones make a
//! new tier, and tiers of like size are merged. So a substring is built into O(log n) automata in its life. The tiers
//! become one when reading texts through all of them has cost more than that takes. Removed substrings stay in their
//! tiers until they are half of all.

use std::sync::Arc;

use aho_corasick::AhoCorasick;
use foldhash::HashSet;

use super::atoms::AtomKey;

/// A tier is merged into the one before it unless that has at least this many times its bytes.
const TIER_RATIO: usize = 4;
/// Building an automaton costs, for each byte of its substrings, about as much as reading this many bytes of text.
const BUILD_COST: usize = 64;

type Substring = (Arc<str>, AtomKey);

struct Tier {
    automaton: AhoCorasick,
    /// In the order of the automaton's patterns.
    substrings: Vec<Substring>,
    bytes: usize,
}

fn bytes_of(substrings: &[Substring]) -> usize {
    substrings.iter().map(|(text, _)| text.len()).sum()
}

/// After `insert`, `flush` must be called before the next `find`.
#[derive(Default)]
pub(super) struct Automata {
    /// The largest comes first.
    tiers: Vec<Tier>,
    /// The substrings that wait for `flush`.
    pending: Vec<Substring>,
    /// The substrings that have been removed, but are still in a tier or in `pending`.
    removed: HashSet<AtomKey>,
    len: usize,
    /// How many bytes of text the tiers after the first have read.
    extra_reading: usize,
}

impl Automata {
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn insert(&mut self, text: Arc<str>, key: AtomKey) {
        self.len += 1;
        if !self.removed.remove(&key) {
            self.pending.push((text, key));
        }
    }

    pub(super) fn remove(&mut self, key: AtomKey) {
        self.len -= 1;
        self.removed.insert(key);
        if self.removed.len() > self.len {
            self.rebuild_from(0);
        }
    }

    pub(super) fn flush(&mut self) {
        let mut bytes = bytes_of(&self.pending);
        let mut kept = self.tiers.len();
        while kept > 0 && self.tiers[kept - 1].bytes < TIER_RATIO * bytes {
            kept -= 1;
            bytes += self.tiers[kept].bytes;
        }
        if bytes > 0 {
            self.rebuild_from(kept);
        }
    }

    /// Makes one tier of the pending substrings, and of the tiers from this index on.
    #[cold]
    fn rebuild_from(&mut self, first: usize) {
        let mut substrings: Vec<_> = self.tiers.drain(first..).flat_map(|tier| tier.substrings).collect();
        substrings.extend(std::mem::take(&mut self.pending));
        substrings.retain(|(_, key)| !self.removed.remove(key));
        if first == 0 {
            self.extra_reading = 0;
        }
        if !substrings.is_empty() {
            let automaton = AhoCorasick::new(substrings.iter().map(|(text, _)| text.as_bytes()));
            let automaton = automaton.expect("memory runs out long before an automaton's limits");
            self.tiers.push(Tier { automaton, bytes: bytes_of(&substrings), substrings });
        }
    }

    /// Gives the key of each occurrence. Some may be the keys of removed substrings.
    #[inline]
    pub(super) fn find(&self, text: &str, mut found: impl FnMut(AtomKey)) {
        for tier in &self.tiers {
            tier.automaton.find_overlapping_iter(text).for_each(|hit| found(tier.substrings[hit.pattern()].1));
        }
    }

    /// Notes that this many bytes of text have been searched, and merges the tiers once that would have paid.
    #[inline]
    pub(super) fn count_reading(&mut self, bytes: usize) {
        let [first, later @ ..] = &self.tiers[..] else { return };
        self.extra_reading += later.len() * bytes;
        if self.extra_reading > BUILD_COST * first.bytes {
            self.rebuild_from(0);
        }
    }
}
