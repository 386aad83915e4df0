//! The state of one `RECOVERY` statement: each key's state, and the timers that say when a key has a tick to evaluate.
//! Snapshots store it as it is.

use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Timestamp};
use surmise_keyed::{Divisible, KeyedStore, ShareOf, Timers};
use surmise_lang::plan::Query;

use crate::key_state::{KeyState, RecoveryContext, Tick};

/// Receives each evaluated tick, with its key.
type TickSink<'a> = &'a mut dyn FnMut(&Key, Tick);

/// Runs one `RECOVERY`. The engine passes events to `process` in order of time, and calls `advance` up to an event's
/// time before that event, and whenever the watermark moves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecoveryOperator {
    /// A key is never removed, since its latest values and the origin of its `t` never expire.
    keys: KeyedStore<Key, KeyState>,
    /// A timer is stale unless its key is still due then.
    timers: Timers<Key>,
    /// The sum of the keys' sizes, in budget units.
    size: usize,
}

/// A recovery as format 1 stored it, with timers that refer to keys by index.
#[derive(Deserialize)]
pub struct Format1Recovery {
    keys: Vec<(Key, KeyState)>,
    _index_by_key: Vec<(Key, usize)>,
    timers: Vec<(i64, usize)>,
    size: usize,
}

impl From<Format1Recovery> for RecoveryOperator {
    fn from(Format1Recovery { keys, timers, size, .. }: Format1Recovery) -> Self {
        let timers = timers.into_iter().filter_map(|(due, index)| Some((due, keys.get(index)?.0.clone()))).collect();
        let mut operator = Self { keys: KeyedStore::default(), timers, size };
        keys.into_iter().for_each(|(key, state)| _ = operator.keys.insert(&key, state));
        operator
    }
}

/// `None` if the query is not a recovery.
fn context_of(query: &Query) -> Option<RecoveryContext<'_>> {
    Some(RecoveryContext {
        recovery: query.template.recovery()?,
        constants: &query.constants,
        within: query.within.micros(),
    })
}

impl RecoveryOperator {
    /// Processes an event of the stream with the index `member`. `advance` must have been called up to the event's
    /// time.
    pub fn process(&mut self, query: &Query, key: Key, member: usize, event: &Event, emit: TickSink<'_>) {
        let Some(context) = context_of(query) else { return };
        self.update_key(context, key, None, emit, |state, evaluated| {
            state.process(context, member, event.time().micros(), event.values(), evaluated)
        });
    }

    /// Does the work that is due before `watermark`. Every event before `watermark` must have been processed.
    pub fn advance(&mut self, query: &Query, watermark: Timestamp, emit: TickSink<'_>) {
        let Some(context) = context_of(query) else { return };
        while let Some((due, key)) = self.timers.pop_before(watermark.micros()) {
            if self.keys.get(&key).is_some_and(|state| state.next_due(context) == Some(due)) {
                self.update_key(context, key, Some(due), emit, |state, ticks| state.advance(context, due, ticks));
            }
        }
    }

    /// Runs `work` on a key's state, then updates the size and the key's timer, and emits the ticks that were
    /// evaluated. `fired` is the time of the key's timer, if that has just been taken.
    fn update_key(
        &mut self,
        context: RecoveryContext<'_>,
        key: Key,
        fired: Option<i64>,
        emit: TickSink<'_>,
        work: impl FnOnce(&mut KeyState, &mut Vec<Tick>),
    ) {
        let state = self.keys.get_or_insert_with(&key, || {
            let state = KeyState::default();
            self.size += state.state_size();
            state
        });
        let mut evaluated = Vec::new();
        let old_size = state.state_size();
        let old_due = state.next_due(context).filter(|_| fired.is_none());
        work(state, &mut evaluated);
        self.size = self.size + state.state_size() - old_size;
        for tick in evaluated {
            emit(&key, tick);
        }
        if let Some(due) = state.next_due(context).filter(|&due| Some(due) != old_due) {
            self.timers.set(due, key);
        }
        if self.timers.len() > 4 * self.keys.len() + 1_024 {
            let timers = self.keys.iter().filter_map(|(key, state)| Some((state.next_due(context)?, key.clone())));
            self.timers = timers.collect();
        }
    }

    /// A time, in microseconds since the epoch, that the watermark must pass before `advance` has work to do.
    pub fn next_due(&self) -> Option<i64> {
        self.timers.next_due()
    }

    /// The size in budget units: one for each key, and more for what a key stores beyond its inputs' latest values.
    pub fn state_size(&self) -> usize {
        self.size
    }
}

impl Divisible for RecoveryOperator {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        for (key, state) in self.keys.into_entries() {
            let share = &mut *shares[share_of(&key)];
            share.size += state.state_size();
            share.keys.adopt(&key, state);
        }
        self.timers.divide_field(shares, |share| &mut share.timers, share_of);
    }
}
