//! Makes a row's data of a match, with the running functions and `EMIT CHANGES` of a filter.

use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Projection;
use surmise_window::{Changes, RunningFunctions};

use super::Memory;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct FilterMemory {
    functions: RunningFunctions,
    changes: Changes,
}

impl FilterMemory {
    pub(super) fn held(&self) -> usize {
        self.functions.held().max(self.changes.held())
    }
}

/// Space that serves every statement in turn.
#[derive(Default)]
pub(super) struct Projector {
    slots: Vec<Value>,
    running: Vec<Value>,
}

impl Projector {
    /// `None` if the row would be no change.
    #[inline]
    pub(super) fn project(
        &mut self,
        projection: &Projection,
        constants: &[Value],
        key: &Key,
        events: &[(usize, Event)],
        memory: &mut Option<Box<Memory>>,
    ) -> Option<Vec<Value>> {
        projection.readings.over(events, constants, &mut self.slots);
        let scope = Scope { slots: &self.slots, ..Scope::of(&events.last()?.1, constants) };
        let remembered = projection
            .remembers_keys()
            .then(|| &mut **memory.get_or_insert_with(|| Box::new(Memory::Filter(FilterMemory::default()))));
        let Some(Memory::Filter(FilterMemory { functions, changes })) = remembered else {
            return Some(select(projection, &scope));
        };
        functions.step(&projection.running, key, scope, &mut self.running);
        Some(select(projection, &Scope { running: &self.running, ..scope }))
            .filter(|data| !projection.only_changes || changes.admits(key, data))
    }
}

fn select(projection: &Projection, scope: &Scope<'_>) -> Vec<Value> {
    // One more, for the row's time.
    let mut data = Vec::with_capacity(projection.items.len() + 1);
    data.extend(projection.items.iter().map(|item| item.value(scope)));
    data
}
