//! Finds which of many prefixes, or suffixes, a text has. That costs at most one hash probe for each length in use.

use std::sync::Arc;

use foldhash::HashMap;

use super::atoms::AtomKey;
use super::lengths::Lengths;

#[derive(Default)]
pub(super) struct Affixes<const AT_END: bool> {
    keys: HashMap<Arc<str>, AtomKey>,
    /// Each length has the `innermost_bit` of every affix that has had it, which spares most probes.
    lengths: Lengths<u128>,
}

impl<const AT_END: bool> Affixes<AT_END> {
    /// A bit for the byte of an affix that is furthest from the text's edge.
    #[inline(always)]
    fn innermost_bit(affix: &[u8]) -> u128 {
        let byte = if AT_END { affix.first() } else { affix.last() };
        1 << byte.map_or(0, |byte| byte % 128)
    }

    pub(super) fn insert(&mut self, affix: Arc<str>, key: AtomKey) {
        *self.lengths.add(affix.len()) |= Self::innermost_bit(affix.as_bytes());
        self.keys.insert(affix, key);
    }

    pub(super) fn remove(&mut self, affix: &str) {
        self.lengths.remove(affix.len());
        self.keys.remove(affix);
    }

    #[inline(always)]
    pub(super) fn find(&self, text: &str, mut found: impl FnMut(AtomKey)) {
        for (length, innermost_bits) in self.lengths.up_to(text.len()) {
            let range = if AT_END { text.len() - length..text.len() } else { 0..length };
            if innermost_bits & Self::innermost_bit(&text.as_bytes()[range.clone()]) != 0
                && let Some(&key) = text.get(range).and_then(|affix| self.keys.get(affix))
            {
                found(key);
            }
        }
    }
}
