//! The latest value of every position, in memory. It is how roles on different nodes hear from each other.
//!
//! Only committed values reach it. One writer's come in the order written, but one at a time, so a reader may see
//! the start of a transaction without its end.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::Position;

type Listener = Box<dyn Fn(Position) + Send + Sync>;

#[derive(Default)]
struct Values {
    /// Each with the number of the change that set it.
    all: BTreeMap<Position, (u64, Arc<[u8]>)>,
    by_change: BTreeMap<u64, Position>,
    changes: u64,
}

#[derive(Default)]
pub struct Board {
    values: RwLock<Values>,
    listener: RwLock<Option<Listener>>,
}

impl Board {
    pub fn get(&self, position: Position) -> Option<Arc<[u8]>> {
        self.values.read().all.get(&position).map(|(_, value)| value.clone())
    }

    pub fn range(&self, positions: RangeInclusive<Position>) -> Vec<(Position, Arc<[u8]>)> {
        self.values.read().all.range(positions).map(|(position, (_, value))| (*position, value.clone())).collect()
    }

    /// The wanted values that were set after `seen`, which starts at 0 and is moved on. Removals are not told.
    pub fn news(&self, seen: &mut u64, is_wanted: impl Fn(Position) -> bool) -> Vec<(Position, Arc<[u8]>)> {
        let values = self.values.read();
        let changed = values.by_change.range(std::mem::replace(seen, values.changes) + 1..);
        let wanted = changed.map(|(_, position)| *position).filter(|&position| is_wanted(position));
        wanted.map(|position| (position, values.all[&position].1.clone())).collect()
    }

    /// The listener is called after each change, and must be quick. It replaces any other.
    pub fn listen(&self, listener: impl Fn(Position) + Send + Sync + 'static) {
        *self.listener.write() = Some(Box::new(listener));
    }

    pub(crate) fn set(&self, position: Position, value: Option<&[u8]>) {
        {
            let values = &mut *self.values.write();
            values.changes += 1;
            let old = match value {
                Some(value) => values.all.insert(position, (values.changes, value.into())),
                None => values.all.remove(&position),
            };
            old.into_iter().for_each(|(change, _)| _ = values.by_change.remove(&change));
            values.by_change.extend(value.map(|_| (values.changes, position)));
        }
        self.listener.read().iter().for_each(|listener| listener(position));
    }
}
