//! Finds substrings by their grams. A gram is up to 8 neighbouring bytes, and each substring is filed under one of its
//! own. A shorter substring is its own gram.
//!
//! At every position of a text, the next few bytes are hashed into a table that says which widths of gram may start
//! there. Unlike the steps of an automaton, these reads do not wait for one another, and they have no branch.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use wide::u8x32;

use super::atoms::AtomKey;
use super::texts::Texts;
use crate::automaton::each_bit;

pub(super) const MAX_WIDTH: usize = size_of::<u64>();
/// No more substrings than this are filed under one gram, which bounds the work for one position of a text.
const MAX_PER_GRAM: usize = 4;
const MIN_TABLE_LEN: usize = 1_024;
/// A table up to this length has more slots for each gram, since it stays in the processor's cache.
const MAX_SPARSE_TABLE_LEN: usize = 1 << 17;
/// How many positions are looked up by one unrolled loop.
const BLOCK: usize = 32;
/// How many blocks are looked up before any result is read. A read just after the writes would have to wait for them.
const BLOCKS_PER_ROUND: usize = 16;

/// The bytes of a gram as a little-endian number, and how many they are.
type Gram = (u64, u8);

/// A substring under one of its grams.
struct Filed {
    text: Arc<str>,
    /// The first bytes of `text`. Most mismatches show there, and `text` is then not read.
    first_word: u64,
    /// Where in `text` the gram starts.
    offset: u32,
    key: AtomKey,
}

/// Substrings whose grams are at least as wide as their lead, which is the bytes at the start of a gram that are
/// hashed.
pub(super) struct Grams {
    filed: HashMap<Gram, SmallVec<[Filed; 1]>>,
    /// By the hash of a lead, a bit for each width of the grams that have it, or else their `tag`s. The length is a
    /// power of two.
    table: Vec<u8>,
    /// How many grams have been entered in the table, counting those that have since been removed.
    entered: usize,
    /// A random odd number, shifted so that the bytes after a lead fall out of a product.
    multiplier: u64,
    /// Whether all grams have the full width. The table's bits are then free to tell apart the grams of one slot.
    has_tags: bool,
}

/// How long a table must be for few positions to find the slot of one of this many grams by chance.
fn slots_for(grams: usize) -> usize {
    (48 * grams).clamp(MIN_TABLE_LEN, MAX_SPARSE_TABLE_LEN).max(12 * grams)
}

fn word_of(bytes: &[u8]) -> u64 {
    bytes.iter().take(MAX_WIDTH).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[inline(always)]
fn word_at(bytes: &[u8], position: usize) -> u64 {
    bytes[position..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word))
}

/// Hashes the lead at the start of `word`. A product's top bits are its best, so they are moved to the bottom.
#[inline(always)]
fn hash(word: u64, multiplier: u64) -> usize {
    word.wrapping_mul(multiplier).swap_bytes() as usize
}

/// The table's entry for each position of the block at the start of `bytes`. It is a function of its own so that its
/// few values stay in registers.
#[inline(never)]
fn look_up(table: &[u8], multiplier: u64, bytes: &[u8], block: &mut [u8; BLOCK]) {
    let (Some(mask), Some(bytes)) = (table.len().checked_sub(1), bytes.first_chunk::<{ BLOCK + MAX_WIDTH }>()) else {
        return;
    };
    for (index, widths) in block.iter_mut().enumerate() {
        *widths = table[hash(word_at(bytes, index), multiplier) & mask];
    }
}

#[inline(always)]
fn nonzero_in(block: [u8; BLOCK]) -> u64 {
    (!u8x32::from(block).simd_eq(u8x32::ZERO).to_bitmask()).into()
}

/// A substring's grams with their offsets. The last comes first, since substrings more often begin alike than end so.
fn grams_of(text: &str) -> impl Iterator<Item = (usize, Gram)> {
    text.as_bytes().windows(text.len().min(MAX_WIDTH)).map(|gram| (word_of(gram), gram.len() as u8)).enumerate().rev()
}

impl Grams {
    pub(super) fn new(lead: usize) -> Self {
        let filed: HashMap<_, _> = HashMap::default();
        let multiplier = (filed.hasher().hash_one(lead) | 1) << (64 - 8 * lead);
        Self { filed, table: vec![0; MIN_TABLE_LEN], entered: 0, multiplier, has_tags: lead == MAX_WIDTH }
    }

    /// Files the substring under its least crowded gram. Returns `false`, and files nothing, if all are full.
    pub(super) fn insert(&mut self, text: &Arc<str>, key: AtomKey) -> bool {
        let with_load = |load| grams_of(text).find(|(_, gram)| self.filed.get(gram).map_or(0, SmallVec::len) == load);
        let Some((offset, gram)) = (0..MAX_PER_GRAM).find_map(with_load) else { return false };
        let filed = Filed { text: text.clone(), first_word: word_of(text.as_bytes()), offset: offset as u32, key };
        self.filed.entry(gram).or_default().push(filed);
        self.enter(gram);
        if slots_for(self.entered) > self.table.len() {
            self.rebuild_table();
        }
        true
    }

    /// Returns whether the substring was here.
    pub(super) fn remove(&mut self, text: &str, key: AtomKey) -> bool {
        let index_under = |gram| self.filed.get(&gram)?.iter().position(|filed| filed.key == key);
        let Some((gram, index)) = grams_of(text).find_map(|(_, gram)| Some((gram, index_under(gram)?))) else {
            return false;
        };
        let others = self.filed.entry(gram).or_default();
        others.swap_remove(index);
        if others.is_empty() {
            self.filed.remove(&gram);
        }
        true
    }

    /// One of 8 bits, by a part of the gram's hash that does not choose its slot.
    #[inline(always)]
    fn tag(&self, word: u64) -> u8 {
        1 << (word.wrapping_mul(self.multiplier) >> 37 & 7)
    }

    fn enter(&mut self, (word, width): Gram) {
        let slot = hash(word, self.multiplier) & (self.table.len() - 1);
        self.table[slot] |= if self.has_tags { self.tag(word) } else { 1 << (width - 1) };
        self.entered += 1;
    }

    #[cold]
    fn rebuild_table(&mut self) {
        let grams: Vec<_> = self.filed.keys().copied().collect();
        self.table = vec![0; slots_for(grams.len() * 5 / 4).next_power_of_two()];
        self.entered = 0;
        grams.into_iter().for_each(|gram| self.enter(gram));
    }

    /// Gives the key of each occurrence, with the event's index.
    #[inline(never)]
    pub(super) fn find(&self, texts: &Texts, found: &mut impl FnMut(AtomKey, usize)) {
        let bytes = texts.padded();
        let mut widths = [[0; BLOCK]; BLOCKS_PER_ROUND];
        let mut event = 0;
        for round in (0..texts.len()).step_by(BLOCK * BLOCKS_PER_ROUND) {
            let blocks = (texts.len() - round).div_ceil(BLOCK).min(BLOCKS_PER_ROUND);
            for (block, widths) in widths[..blocks].iter_mut().enumerate() {
                look_up(&self.table, self.multiplier, &bytes[round + block * BLOCK..], widths);
            }
            for (block, widths) in widths[..blocks].iter().enumerate() {
                for index in each_bit(nonzero_in(*widths)) {
                    let position = round + block * BLOCK + index;
                    for filed in self.filed_under(word_at(bytes, position), widths[index]) {
                        if position < texts.len()
                            && let [first, end] = texts.seek(&mut event, position)
                            && filed.is_in(&bytes[first..end], position - first)
                        {
                            found(filed.key, event);
                        }
                    }
                }
            }
        }
    }

    /// The substrings under the grams at the start of `word`, for which the table has this entry.
    #[inline(always)]
    fn filed_under(&self, word: u64, entry: u8) -> impl Iterator<Item = &Filed> {
        let widths = if self.has_tags { u8::from(entry & self.tag(word) != 0) << (MAX_WIDTH - 1) } else { entry };
        let grams = each_bit(widths.into()).map(move |bit| (word & u64::MAX >> (56 - 8 * bit), bit as u8 + 1));
        grams.filter_map(|gram| self.filed.get(&gram)).flatten()
    }
}

impl Filed {
    /// Whether the text has the substring, given that the gram starts at `position`, and perhaps runs past the end.
    #[inline(always)]
    fn is_in(&self, text: &[u8], position: usize) -> bool {
        if self.text.len() <= MAX_WIDTH {
            return position + self.text.len() <= text.len();
        }
        let is_at = |start| word_at(text, start) == self.first_word && text[start..].starts_with(self.text.as_bytes());
        position.checked_sub(self.offset as usize).is_some_and(is_at)
    }
}
