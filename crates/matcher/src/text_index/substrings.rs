//! Finds which of many substrings a text has. They are grouped by length. A small group is searched for one by one, and
//! a large one by its grams, which is quick to search and to change. Substrings that are too much like others to have a
//! gram of their own go into automata.

use std::sync::Arc;

use memchr::memmem::Finder;

use super::atoms::AtomKey;
use super::automata::Automata;
use super::grams::{Grams, MAX_WIDTH};
use super::texts::Texts;

/// Searching for up to this many substrings one by one is quicker than one pass for their grams.
const MAX_FEW: usize = 32;

/// The substrings of up to 1, 3 or 7 bytes, or the longer ones.
#[derive(Default)]
struct Group {
    len: usize,
    /// All the substrings, until the group first has too many.
    few: Vec<(Arc<str>, Finder<'static>, AtomKey)>,
    grams: Option<Grams>,
    crowded: Automata,
}

/// After `insert`, `flush` must be called before the next `find`. No substring may be empty.
#[derive(Default)]
pub(super) struct Substrings {
    /// Each group that has substrings, with its `lead_of`.
    groups: Vec<(usize, Group)>,
}

/// The least length in the substring's group, which is how many bytes of a gram are hashed.
fn lead_of(text: &str) -> usize {
    1 << text.len().min(MAX_WIDTH).ilog2()
}

impl Group {
    fn insert(&mut self, text: Arc<str>, key: AtomKey) {
        self.len += 1;
        // Single bytes are few, and would each be found by their grams many times over.
        if self.grams.is_none() && (self.few.len() < MAX_FEW || text.len() == 1) {
            let finder = Finder::new(&*text).into_owned();
            return self.few.push((text, finder, key));
        }
        let grams = self.grams.get_or_insert_with(|| Grams::new(lead_of(&text)));
        let few = std::mem::take(&mut self.few).into_iter().map(|(text, _, key)| (text, key));
        for (text, key) in few.chain([(text, key)]) {
            if !grams.insert(&text, key) {
                self.crowded.insert(text, key);
            }
        }
    }

    fn remove(&mut self, text: &str, key: AtomKey) {
        self.len -= 1;
        match self.grams.as_mut().map(|grams| grams.remove(text, key)) {
            None => self.few.retain(|(.., other)| *other != key),
            Some(false) => self.crowded.remove(key),
            Some(true) => {}
        }
    }
}

impl Substrings {
    fn group_for(&mut self, text: &str) -> &mut Group {
        let index = self.groups.iter().position(|(lead, _)| *lead == lead_of(text)).unwrap_or_else(|| {
            self.groups.push((lead_of(text), Group::default()));
            self.groups.len() - 1
        });
        &mut self.groups[index].1
    }

    pub(super) fn insert(&mut self, text: Arc<str>, key: AtomKey) {
        self.group_for(&text).insert(text, key);
    }

    pub(super) fn remove(&mut self, text: &str, key: AtomKey) {
        self.group_for(text).remove(text, key);
        self.groups.retain(|(_, group)| group.len > 0);
    }

    pub(super) fn flush(&mut self) {
        self.groups.iter_mut().for_each(|(_, group)| group.crowded.flush());
    }

    /// Notes that these texts have been searched.
    #[inline]
    pub(super) fn count_reading(&mut self, texts: &Texts) {
        self.groups.iter_mut().for_each(|(_, group)| group.crowded.count_reading(texts.len()));
    }

    pub(super) fn len(&self) -> usize {
        self.groups.iter().map(|(_, group)| group.len).sum()
    }

    /// Gives the key of each substring found, with the event's index. It may give one many times, and may give some
    /// that have been removed.
    #[inline]
    pub(super) fn find(&self, texts: &Texts, mut found: impl FnMut(AtomKey, usize)) {
        for (_, group) in &self.groups {
            for (_, finder, key) in &group.few {
                texts.find(finder, |event| found(*key, event));
            }
            if let Some(grams) = &group.grams {
                grams.find(texts, &mut found);
            }
            if !group.crowded.is_empty() {
                texts.iter().for_each(|(event, text)| group.crowded.find(text, |key| found(key, event)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use fastrand::Rng;
    use slotmap::SlotMap;

    use super::*;

    /// With two letters, most long substrings are crowded, so the automata get tiers, and merge and lose them.
    #[test]
    fn the_substrings_found_are_those_that_the_text_contains() {
        let mut matched = 0;
        for seed in 0..4 {
            let mut rng = Rng::with_seed(seed);
            let word =
                |rng: &mut Rng, length| (0..length).map(|_| rng.choice(['\0', 'é']).unwrap()).collect::<String>();
            let mut substrings = Substrings::default();
            let mut keys = SlotMap::<AtomKey, ()>::default();
            // A substring keeps its key when it is removed and comes back.
            let mut key_of = BTreeMap::new();
            let mut live = BTreeMap::<String, AtomKey>::new();
            for step in 0..6_000 {
                let length = rng.usize(1..20);
                let text = word(&mut rng, length);
                let removes = rng.u8(..10) < if step < 3_000 { 1 } else { 7 };
                if removes && let Some((text, key)) = live.extract_if(text.clone().., |_, _| true).next() {
                    substrings.remove(&text, key);
                } else {
                    let key = *key_of.entry(text.clone()).or_insert_with(|| keys.insert(()));
                    if live.insert(text.clone(), key).is_none() {
                        substrings.insert(text.into(), key);
                    }
                }
                substrings.flush();
                if step % 25 == 0 {
                    let batch = [60, 3, 30].map(|max| rng.usize(..max)).map(|length| word(&mut rng, length));
                    let mut texts = Texts::default();
                    texts.fill(batch.iter().map(|text| Some(text.as_str())), false);
                    let mut found = BTreeSet::new();
                    substrings.find(&texts, |key, event| found.extend([(key, event)]));
                    substrings.count_reading(&texts);
                    for (part, key) in &live {
                        for (event, text) in batch.iter().enumerate() {
                            assert_eq!(found.contains(&(*key, event)), text.contains(part), "seed {seed}, step {step}");
                        }
                    }
                    matched += found.len();
                }
            }
        }
        assert!(matched > 50_000, "only {matched} were found");
    }
}
