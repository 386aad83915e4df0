//! The text index of the buckets. A bucket whose guard tests text is in a section of its own guard, and an event probes
//! only the sections of the guards that it passes.
//!
//! A guard is added with a subscriber's first bucket, and stays until the subscriber leaves, since buckets come and go
//! too often to restate it each time. It is watched only while it has buckets, unless that would also cost too much.

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::{EventRef, StreamId};

use crate::guard::{Digest, Digester, Guard};
use crate::subscription::{Subscriber, SubscriberKey};
use crate::text_index::{TextGuardKey, TextIndex};

/// A guard that watches more atoms than this goes on watching them when its last bucket leaves.
const MAX_ATOMS_TO_UNWATCH: usize = 16;

/// The section of the buckets' index that a bucket is in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Section {
    Stream(StreamId),
    Guard(TextGuardKey),
}

/// Who uses a guard.
struct Users {
    digest: Digest,
    /// How many of all subscribers' conditions have it.
    conditions: usize,
    buckets: usize,
}

#[derive(Default)]
pub(super) struct TextGuards {
    index: TextIndex<Users>,
    by_digest: HashMap<Digest, TextGuardKey>,
    /// The sections of a subscriber's conditions, each with its condition's index.
    sections: HashMap<SubscriberKey, SmallVec<[(usize, Section); 1]>>,
    digester: Digester,
}

impl TextGuards {
    pub(super) fn len(&self) -> usize {
        self.index.len() + self.by_digest.len() + self.sections.len()
    }

    /// Counts in a new bucket for one of the subscriber's conditions, and returns the bucket's section.
    pub(super) fn add_bucket(&mut self, key: SubscriberKey, subscriber: &Subscriber, condition: usize) -> Section {
        let awaited = &subscriber.automaton.conditions[condition];
        if awaited.text_plan.is_none() || subscriber.is_retired() {
            return Section::Stream(awaited.stream);
        }
        let known = self.sections.get(&key).into_iter().flatten().find(|(known, _)| *known == condition);
        let section = known.map(|(_, section)| *section).unwrap_or_else(|| {
            let guard = self.acquire(&Guard::of(subscriber, condition));
            let section = guard.map_or(Section::Stream(awaited.stream), Section::Guard);
            self.sections.entry(key).or_default().push((condition, section));
            section
        });
        if let Section::Guard(guard) = section
            && let Some(users) = self.index.value_mut(guard)
        {
            users.buckets += 1;
            if self.index.watched_atoms(guard) == 0 {
                self.index.watch(guard);
                self.index.flush();
            }
        }
        section
    }

    /// Counts a bucket out. A retired subscriber's bucket may have outlived its guard.
    pub(super) fn remove_bucket(&mut self, section: Section) {
        if let Section::Guard(guard) = section
            && let Some(users) = self.index.value_mut(guard)
        {
            users.buckets -= 1;
            if users.buckets == 0 && self.index.watched_atoms(guard) <= MAX_ATOMS_TO_UNWATCH {
                self.index.unwatch(guard);
            }
        }
    }

    fn acquire(&mut self, guard: &Guard) -> Option<TextGuardKey> {
        let digest = self.digester.digest(guard.condition(), &guard.constants);
        let known = self.by_digest.get(&digest).copied();
        let key = known.or_else(|| self.index.add(guard, false, Users { digest, conditions: 0, buckets: 0 }))?;
        self.by_digest.insert(digest, key);
        self.index.value_mut(key)?.conditions += 1;
        Some(key)
    }

    /// Removes the guards that only this subscriber had.
    pub(super) fn release(&mut self, subscriber: SubscriberKey) {
        for (_, section) in self.sections.remove(&subscriber).unwrap_or_default() {
            if let Section::Guard(guard) = section
                && let Some(users) = self.index.value_mut(guard)
            {
                users.conditions -= 1;
                if users.conditions == 0 {
                    self.by_digest.remove(&users.digest);
                    self.index.remove(guard);
                }
            }
        }
    }

    /// Gives the sections that the event must probe. Returns how many guards were tried.
    #[inline]
    pub(super) fn sections_for(&mut self, event: &EventRef<'_>, mut found: impl FnMut(Section)) -> usize {
        found(Section::Stream(event.stream()));
        if !self.index.serves(event.stream()) {
            return 0;
        }
        self.index.find(event.stream(), &[event.values()], |guard, _, _| found(Section::Guard(guard)))
    }
}
