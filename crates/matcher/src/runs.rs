//! Holds the partial matches, and keeps every way of finding one in step: by event, by deadline, by likeness
//! and by family. When most of them are gone, their memory is given back.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{Key, StreamId, Timestamp, Value, prefetch};
use surmise_lang::plan::Emit;

use crate::automaton::Automaton;
use crate::deadlines::{Deadlines, TimerKey};
use crate::emit::{Family, preference};
use crate::lookups::Lookups;
use crate::merging::Merging;
use crate::subscription::{SubscriberKey, Subscribers};
use crate::trail::Trail;
use crate::waiting::{Post, Waiting};

/// So many runs stay near the processor without being asked for.
const FITS_IN_CACHE: usize = 512;

new_key_type! { pub(crate) struct RunKey; }

pub(crate) type Slots = SmallVec<[Value; 2]>;

pub(crate) struct Run {
    pub(crate) subscriber: SubscriberKey,
    pub(crate) state: u32,
    pub(crate) progress: u32,
    pub(crate) carried: Box<Carried>,
    pub(crate) trail: Trail,
    /// As `start_of` gives it. Of several starts it is the latest, or any under `EMIT ALL`.
    pub(crate) start: u64,
    pub(crate) filing: Filing,
}

/// It lies apart from its run, which is then cheap to move, and is overwritten for another.
#[derive(Clone)]
pub(crate) struct Carried {
    pub(crate) key: Key,
    /// What later conditions read of its events.
    pub(crate) readings: Slots,
    /// For a trail that is searched and has forks: none of its starts has an earlier deadline still to come.
    pub(crate) first_deadline: Timestamp,
}

impl Default for Carried {
    fn default() -> Self {
        Self { key: Key::new(), readings: Slots::new(), first_deadline: Timestamp::BEGINNING }
    }
}

/// What runs that have ended carried.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "the allocations are what it keeps")]
pub(crate) struct Castoffs(Vec<Box<Carried>>);

impl Castoffs {
    const MOST: usize = 256;

    #[inline(always)]
    fn put(&mut self, carried: Box<Carried>) {
        if self.0.len() < Self::MOST {
            self.0.push(carried);
        }
    }

    /// With this key, and this many readings of any value.
    #[inline(always)]
    pub(crate) fn take(&mut self, key: &[Value], readings: usize) -> Box<Carried> {
        let mut carried = self.0.pop().unwrap_or_default();
        if (carried.key.len(), carried.readings.len()) != (key.len(), readings) {
            carried.key.resize(key.len(), Value::Null);
            carried.readings.resize(readings, Value::Null);
        }
        carried.key.iter_mut().zip(key).for_each(|(own, value)| own.clone_from(value));
        carried
    }
}

/// Where a run is to be found, once it has been inserted.
#[derive(Default)]
pub(crate) struct Filing {
    posts: SmallVec<[Post; 2]>,
    timer: TimerKey,
}

/// All that a run's future depends on.
#[derive(PartialEq, Eq, Hash)]
struct Likeness<'a> {
    subscriber: SubscriberKey,
    state: u32,
    progress: u32,
    key: &'a [Value],
    readings: &'a [Value],
    starts: Starts,
}

/// The starts that one run may stand for.
#[derive(PartialEq, Eq, Hash)]
enum Starts {
    Any,
    Only(u64),
    /// Keeps matches apart that share no events, so that a deadline's search does not go through them all.
    FirstDue(Timestamp),
}

impl Run {
    #[inline(always)]
    fn merges(&self, automaton: &Automaton) -> bool {
        automaton.merging_in(self.state, &self.trail) != Merging::Never
    }

    fn likeness(&self, automaton: &Automaton) -> Likeness<'_> {
        let starts = match automaton.merging_in(self.state, &self.trail) {
            _ if automaton.has_many_deadlines(self.state, &self.trail) => Starts::FirstDue(self.carried.first_deadline),
            Merging::AcrossStarts => Starts::Any,
            Merging::WithinAStart | Merging::Never => Starts::Only(self.start),
        };
        Likeness {
            subscriber: self.subscriber,
            state: self.state,
            progress: automaton.compared_progress(self.state, self.progress),
            key: &self.carried.key,
            readings: &self.carried.readings,
            starts,
        }
    }

    fn family(&self, emit: Emit) -> Option<Family> {
        matches!(emit, Emit::First | Emit::Disjoint)
            .then(|| Family::of(emit, self.subscriber, &self.carried.key, self.start))
    }
}

#[derive(Default)]
struct Relatives {
    live: usize,
    runs: Vec<RunKey>,
}

#[derive(Default)]
pub(crate) struct Runs {
    pub(crate) all: SlotMap<RunKey, Run>,
    pub(crate) waiting: Waiting,
    pub(crate) castoffs: Castoffs,
    deadlines: Deadlines,
    by_likeness: HashMap<u64, SmallVec<[RunKey; 1]>>,
    families: HashMap<Family, Relatives>,
}

impl Runs {
    pub(crate) fn index_len(&self) -> usize {
        self.waiting.index_len() + self.by_likeness.len() + self.families.len()
    }

    /// Adds a run, unless one that is alike can stand for it.
    #[inline(always)]
    pub(crate) fn admit(&mut self, run: Run, subscribers: &mut Subscribers, now: Timestamp) {
        match run.merges(&subscribers[run.subscriber].automaton) {
            true => self.merge(run, subscribers, now),
            false => self.insert(run, subscribers),
        }
    }

    fn merge(&mut self, mut run: Run, subscribers: &mut Subscribers, now: Timestamp) {
        let automaton = &*subscribers[run.subscriber].automaton;
        let emit = automaton.pattern.emit;
        run.carried.first_deadline = run.carried.first_deadline.max(now);
        let likeness = run.likeness(automaton);
        let mut alike =
            self.by_likeness.get(&self.by_likeness.hasher().hash_one(&likeness)).cloned().unwrap_or_default();
        alike.retain(|&mut other| self.all[other].likeness(automaton) == likeness);
        let Some(&twin) = alike.first() else { return self.insert(run, subscribers) };
        if emit == Emit::All {
            let subscriber = &mut subscribers[run.subscriber];
            let twin = &mut self.all[twin];
            twin.trail = subscriber.fork(&twin.trail, &run.trail, now);
            self.deadlines.put_off(twin.filing.timer, subscriber.deadline_of(&twin.trail.node));
            return self.castoffs.put(run.carried);
        }
        let is_one_start = |a: &Run, b: &Run| a.start == b.start && !a.trail.has_forks() && !b.trail.has_forks();
        if automaton.searches() && alike.iter().any(|&other| !is_one_start(&self.all[other], &run)) {
            return self.join(run, &alike, subscribers, now);
        }
        // Only one match of a family is emitted, so a run that another beats in rank and in probability is of no use.
        let beats = |a: &Run, b: &Run| {
            a.progress <= b.progress
                && a.trail.best() >= b.trail.best()
                && preference(emit, (a.start, &a.trail), (b.start, &b.trail)).is_le()
        };
        if alike.iter().any(|&other| beats(&self.all[other], &run)) {
            return self.castoffs.put(run.carried);
        }
        alike.retain(|&mut other| beats(&run, &self.all[other]));
        self.insert(run, subscribers);
        for beaten in alike {
            self.remove(beaten, subscribers);
        }
    }

    /// Replaces the alike runs with one that has all their paths. It is filed anew, since its family may differ.
    fn join(&mut self, mut run: Run, alike: &[RunKey], subscribers: &mut Subscribers, now: Timestamp) {
        for &key in alike {
            let subscriber = &mut subscribers[run.subscriber];
            let other = &self.all[key];
            run.carried.first_deadline = subscriber.first_deadline_of(&run).min(subscriber.first_deadline_of(other));
            run.start = run.start.max(other.start);
            run.trail = subscriber.fork(&other.trail, &run.trail, now);
            self.remove(key, subscribers);
        }
        self.insert(run, subscribers);
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, run: Run, subscribers: &mut Subscribers) {
        let key = self.all.insert(run);
        self.file(key, subscribers);
    }

    fn file(&mut self, key: RunKey, subscribers: &mut Subscribers) {
        let run = &mut self.all[key];
        let subscriber = &mut subscribers[run.subscriber];
        let automaton = &subscriber.automaton;
        if run.merges(automaton) {
            let likeness = self.by_likeness.hasher().hash_one(run.likeness(automaton));
            self.by_likeness.entry(likeness).or_default().push(key);
        }
        if let Some(family) = run.family(automaton.pattern.emit) {
            let relatives = self.families.entry(family).or_default();
            relatives.live += 1;
            relatives.runs.push(key);
        }
        for test in automaton.watched(&automaton.states[run.state as usize], run.progress) {
            let post = self.waiting.enter(key, run, test, subscriber);
            run.filing.posts.push(post);
        }
        subscriber.runs += 1;
        run.filing.timer = self.deadlines.start(key, subscriber.deadline_of_run(run));
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: RunKey, subscribers: &mut Subscribers) -> Option<Trail> {
        let run = self.all.get(key)?;
        let subscriber = &mut subscribers[run.subscriber];
        subscriber.runs -= 1;
        run.filing.posts.iter().for_each(|&post| self.waiting.leave(post, key, &self.all));
        self.deadlines.stop(run.filing.timer);
        if run.merges(&subscriber.automaton)
            && let Entry::Occupied(mut alike) =
                self.by_likeness.entry(self.by_likeness.hasher().hash_one(run.likeness(&subscriber.automaton)))
        {
            alike.get_mut().retain(|other| *other != key);
            if alike.get().is_empty() {
                alike.remove();
            }
        }
        if let Some(family) = run.family(subscriber.automaton.pattern.emit)
            && let Entry::Occupied(mut entry) = self.families.entry(family)
        {
            let relatives = entry.get_mut();
            relatives.live -= 1;
            if relatives.live == 0 {
                entry.remove();
            } else if relatives.runs.len() > 2 * relatives.live + 8 {
                relatives.runs.retain(|&run| self.all.contains_key(run));
            }
        }
        let Run { carried, trail, .. } = self.all.remove(key)?;
        self.castoffs.put(carried);
        Some(trail)
    }

    /// Some of them may be gone.
    pub(crate) fn family(&self, family: &Family) -> Vec<RunKey> {
        self.families.get(family).map_or(Vec::new(), |relatives| relatives.runs.clone())
    }

    pub(crate) fn remove_family(&mut self, family: &Family, subscribers: &mut Subscribers) {
        for run in self.families.remove(family).unwrap_or_default().runs {
            self.remove(run, subscribers);
        }
    }

    /// Goes through all runs.
    pub(crate) fn remove_retired(&mut self, subscribers: &mut Subscribers) {
        let retired = self.all.iter().filter(|(_, run)| subscribers[run.subscriber].is_retired());
        for run in retired.map(|(key, _)| key).collect::<Vec<_>>() {
            self.remove(run, subscribers);
        }
        self.waiting.sweep(subscribers);
    }

    /// No run's deadline is earlier.
    #[inline]
    pub(crate) fn next_deadline(&self) -> Timestamp {
        self.deadlines.next()
    }

    /// Looks these events up, and asks for the memory of the runs that they will move or that will be due by `until`.
    pub(crate) fn look_ahead(
        &mut self,
        stream: StreamId,
        rows: &[&[Value]],
        until: Timestamp,
        lookups: &mut Lookups,
        subscribers: &Subscribers,
    ) {
        let mut keys = SmallVec::<[_; 128]>::new();
        self.waiting.look_ahead(stream, rows, lookups, |run| keys.push(run));
        if self.all.len() <= FITS_IN_CACHE {
            return;
        }
        let moved = keys.len();
        self.deadlines.due_before(until).take(64).for_each(|run| keys.push(run));
        let runs = || keys.iter().map(|&key| &self.all[key]);
        runs().for_each(prefetch);
        for run in runs() {
            prefetch(&*run.carried);
            prefetch(&*run.trail.node);
            prefetch(&subscribers[run.subscriber]);
        }
        runs().take(moved).for_each(|run| prefetch(&*subscribers[run.subscriber].constants));
        for run in runs().skip(moved) {
            run.trail.node.prefetch_links();
            run.filing.posts.iter().take(1).for_each(|&post| self.waiting.prefetch(post));
        }
    }

    /// A run whose deadline is `now`, which must be the next. It is then to be removed.
    #[inline]
    pub(crate) fn next_due(&mut self, now: Timestamp) -> Option<RunKey> {
        self.deadlines.take_due(now)
    }

    #[inline]
    pub(crate) fn shrink_if_sparse(&mut self, subscribers: &mut Subscribers) {
        if self.all.capacity() >= 16 * self.all.len() + 4_096 {
            self.refile(subscribers);
        }
    }

    /// Slots cannot move, so the few runs that are left are filed anew.
    #[cold]
    fn refile(&mut self, subscribers: &mut Subscribers) {
        let Self { all, waiting, .. } = std::mem::take(self);
        self.waiting = waiting;
        self.waiting.clear();
        for (_, run) in all {
            subscribers[run.subscriber].runs -= 1;
            self.insert(Run { filing: Filing::default(), ..run }, subscribers);
        }
    }
}
