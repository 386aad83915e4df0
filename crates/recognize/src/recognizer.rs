//! The state of one statement: its partitions, and the timers that make time pass for them.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, Key, Order, Timestamp, Value};
use surmise_keyed::{Divisible, KeyedStore, ShareOf, Timers};
use surmise_lang::plan::Recognition;

use crate::output::{Matched, RecognizedRow};
use crate::partition::Partition;
use crate::search;

/// The most threads that one key may have.
pub const MAX_THREADS: usize = 100_000;
/// The most steps that one key may take for one event or deadline. A step is about the test of one row by one thread.
pub const MAX_STEPS_AT_ONCE: usize = 50_000_000;

/// One of those limits has been passed.
pub(crate) struct TooAmbiguous;

/// The statement that a [`Recognizer`] runs.
pub struct Context<'a> {
    pub plan: &'a Recognition,
    pub constants: &'a [Value],
    pub within: Option<Duration>,
    pub forget_after: Option<Duration>,
}

/// The buffers and counts that all partitions of a statement share. No row depends on them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shared {
    pub(crate) search: search::Scratch,
    pub(crate) matched: Matched,
    /// The steps of the current key since its event or deadline came.
    pub(crate) steps: usize,
    /// How many rows each variable has taken.
    pub(crate) taken: Vec<u64>,
    pub(crate) stalled_skips: u64,
}

/// Takes a row, with its key, its time, and its index among the rows that this key gives for one event or deadline.
type RowSink<'a> = &'a mut dyn FnMut(&Key, Timestamp, u64, RecognizedRow<'_>);

/// Call `process` for each event in order, and `advance` once the watermark is past `next_due`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recognizer {
    partitions: KeyedStore<Key, Partition>,
    timers: Timers<Key>,
    /// The sum of the partitions' state sizes.
    state_size: usize,
    /// When every partition ends, once the input has.
    ends_at: Option<Timestamp>,
    is_too_ambiguous: bool,
    /// The latest event, which a gated statement may be given twice in a row.
    #[serde(skip)]
    latest: Option<Order>,
    /// A blank partition for a key that has none. Most such keys need none after their event either.
    #[serde(skip)]
    spare: Box<Partition>,
    #[serde(skip)]
    shared: Box<Shared>,
}

impl Recognizer {
    pub fn process(&mut self, context: &Context<'_>, key: &Key, event: &Event, emit: RowSink<'_>) {
        if self.latest.replace(*event.order()) != Some(*event.order()) {
            self.update(context, key, event.time(), Some(event), emit);
        }
    }

    /// Fires the timers before the watermark. Every event before the watermark must have been processed.
    pub fn advance(&mut self, context: &Context<'_>, watermark: Timestamp, emit: RowSink<'_>) {
        let until = watermark.min(self.ends_at.unwrap_or(Timestamp::END));
        while let Some((due, key)) = self.timers.pop_before(until.micros()) {
            if self.partitions.get(&key).is_some_and(|partition| partition.timer == Some(due)) {
                self.update(context, &key, Timestamp::clamped(due), None, emit);
            }
        }
        if let Some(end) = self.ends_at.filter(|&end| end < watermark) {
            for key in Vec::from_iter(self.partitions.iter().map(|(key, _)| key.clone())) {
                self.update(context, &key, end, None, emit);
            }
            self.timers = Timers::default();
        }
    }

    /// Declares that no event is later than `time`, at which every partition therefore ends.
    pub fn end_input(&mut self, time: Timestamp) {
        self.ends_at.get_or_insert(time);
    }

    /// Brings one key up to `now`, which is the time of the event if there is one.
    fn update(&mut self, context: &Context<'_>, key: &Key, now: Timestamp, event: Option<&Event>, emit: RowSink<'_>) {
        let Self { partitions, timers, state_size, spare, shared, .. } = self;
        if self.is_too_ambiguous {
            return;
        }
        shared.steps = 0;
        shared.taken.resize(context.plan.variables.len(), 0);
        let stored = partitions.get_mut(key);
        let is_stored = stored.is_some();
        *state_size -= stored.as_ref().map_or(0, |partition| partition.state_size());
        let partition = stored.unwrap_or(spare);
        let mut indexes = 0..;
        let mut emit = |row: RecognizedRow<'_>| emit(key, now, indexes.next().unwrap_or_default(), row);
        let input_end = self.ends_at.filter(|_| event.is_none());
        if input_end.into_iter().chain(partition.expiry(context)).any(|end| end <= now) {
            self.is_too_ambiguous |= partition.end(context, now, shared, &mut emit).is_err();
        }
        match event {
            Some(event) => partition.push(event),
            None => partition.timer = None,
        }
        self.is_too_ambiguous |= partition.settle(context, now, shared, &mut emit).is_err();
        if partition.is_blank(context) {
            partition.reset();
            if is_stored && let Some(removed) = partitions.remove(key) {
                **spare = removed;
            }
            return;
        }
        let due = partition.next_due(context, now).map(Timestamp::micros);
        if let Some(due) = due.filter(|&due| partition.timer.is_none_or(|timer| due < timer)) {
            partition.timer = Some(due);
            timers.set(due, key.clone());
        }
        *state_size += partition.state_size();
        if !is_stored {
            partitions.insert(key, std::mem::take(&mut **spare));
        }
    }

    pub fn next_due(&self) -> Option<i64> {
        let end = self.ends_at.filter(|_| !self.partitions.is_empty()).map(Timestamp::micros);
        self.timers.next_due().into_iter().chain(end).min().filter(|_| !self.is_too_ambiguous)
    }

    /// The keys, rows, threads and timers that count against the budget.
    pub fn state_size(&self) -> usize {
        self.state_size + self.timers.len()
    }

    /// Whether a key has passed [`MAX_THREADS`] or [`MAX_STEPS_AT_ONCE`]. The statement then gives no more rows.
    pub fn is_too_ambiguous(&self) -> bool {
        self.is_too_ambiguous
    }

    /// How many skips since the last call named no row after their match's first, and so went to the next row.
    pub fn take_stalled_skips(&mut self) -> u64 {
        std::mem::take(&mut self.shared.stalled_skips)
    }

    /// For each variable: how many rows it has taken since this state was made or loaded, and how many threads wait
    /// for it.
    pub fn variable_counts(&self, plan: &Recognition) -> Vec<(u64, u64)> {
        let mut counts = Vec::from_iter(self.shared.taken.iter().map(|&taken| (taken, 0)));
        counts.resize(plan.variables.len(), (0, 0));
        for position in self.partitions.iter().flat_map(|(_, partition)| partition.search.positions()) {
            counts[plan.automaton.positions[position as usize].variable].1 += 1;
        }
        counts
    }
}

impl Divisible for Recognizer {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        for (key, partition) in self.partitions.iter() {
            shares[share_of(key)].state_size += partition.state_size();
        }
        self.partitions.divide_field(shares, |share| &mut share.partitions, share_of);
        self.timers.divide_field(shares, |share| &mut share.timers, share_of);
    }
}
