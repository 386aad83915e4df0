//! The state of one `RECOVERY` statement: each key's state, and the timers that say when a key has a tick to evaluate.
//! Snapshots store it as it is.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Timestamp};
use surmise_lang::plan::Query;

use crate::key_state::{KeyState, RecoveryContext, Tick};

/// Receives each evaluated tick, with its key.
type TickSink<'a> = &'a mut dyn FnMut(&Key, Tick);

/// Runs one `RECOVERY`. The engine passes events to `process` in order of time, and calls `advance` up to an event's
/// time before that event, and whenever the watermark moves.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RecoveryOperator {
    /// A key is never removed, since its latest values and the origin of its `t` never expire.
    keys: Vec<(Key, KeyState)>,
    /// Each key's index in `keys`.
    index_by_key: HashMap<Key, usize>,
    /// The due time and index of each key that has work pending.
    timers: BTreeSet<(i64, usize)>,
    /// The sum of the keys' sizes, in budget units.
    size: usize,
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
        let index = *self.index_by_key.entry(key).or_insert_with_key(|key| {
            let state = KeyState::default();
            self.size += state.state_size();
            self.keys.push((key.clone(), state));
            self.keys.len() - 1
        });
        self.update_key(context, index, emit, |state, evaluated| {
            state.process(context, member, event.time().micros(), event.values(), evaluated)
        });
    }

    /// Does the work that is due before `watermark`. Every event before `watermark` must have been processed.
    pub fn advance(&mut self, query: &Query, watermark: Timestamp, emit: TickSink<'_>) {
        let Some(context) = context_of(query) else { return };
        while let Some(&(due, index)) = self.timers.first().filter(|(due, _)| *due < watermark.micros()) {
            self.update_key(context, index, emit, |state, evaluated| state.advance(context, due, evaluated));
        }
    }

    /// Runs `work` on a key's state, then updates the size and the key's timer, and emits the ticks that were
    /// evaluated.
    fn update_key(
        &mut self,
        context: RecoveryContext<'_>,
        index: usize,
        emit: TickSink<'_>,
        work: impl FnOnce(&mut KeyState, &mut Vec<Tick>),
    ) {
        let (key, state) = &mut self.keys[index];
        let mut evaluated = Vec::new();
        let old_size = state.state_size();
        let old_due = state.next_due(context);
        work(state, &mut evaluated);
        self.size = self.size + state.state_size() - old_size;
        let new_due = state.next_due(context);
        if old_due != new_due {
            if let Some(due) = old_due {
                self.timers.remove(&(due, index));
            }
            if let Some(due) = new_due {
                self.timers.insert((due, index));
            }
        }
        for tick in evaluated {
            emit(key, tick);
        }
    }

    /// The time, in microseconds since the epoch, that the watermark must pass before `advance` has work to do.
    pub fn next_due(&self) -> Option<i64> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// The size in budget units: one for each key, and more for what a key stores beyond its inputs' latest values.
    pub fn state_size(&self) -> usize {
        self.size
    }
}
