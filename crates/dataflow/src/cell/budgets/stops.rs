//! Keeps a cell's suspensions with their places in its shard log, so that a replay suspends the same statements there.
//!
//! Invariant: a stop is durable before anything that the cell has made since leaves it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use surmise_engine::{Instance, Overrun};
use surmise_event::Version;
use surmise_log::Operation;

use crate::context::Context;
use crate::error::NodeError;
use crate::table::Table;

/// By task slot: the layout's epoch, and the stops in order of place.
const STOPS: Table<u32, (u32, Vec<Stop>)> = Table::new(22);
/// More would not fit in a record. A replay must find any further ones for itself.
const MAX_STOPS: usize = 10_000;

/// An offset of the shard log, and the catalog version, which the barriers before a record raise.
pub(in crate::cell) type Place = (u64, Version);

/// The instance does not run from this place on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::cell) struct Stop {
    pub(in crate::cell) place: Place,
    pub(in crate::cell) instance: Instance,
    pub(in crate::cell) overrun: Overrun,
}

pub(in crate::cell) struct Stops {
    layout: u32,
    task_slot: u32,
    all: Vec<Stop>,
    /// The stops of earlier instances of the cell that this one has yet to reach.
    coming: VecDeque<Stop>,
    is_unsaved: bool,
    is_saving: bool,
}

impl Stops {
    /// Loads the stops for a replay from this offset on.
    pub(super) fn load(context: &Context, task_slot: u32, offset: u64) -> Result<Self, NodeError> {
        let layout = context.layout.epoch;
        let (_, all) =
            STOPS.get(&context.metadata, task_slot)?.filter(|(epoch, _)| *epoch == layout).unwrap_or_default();
        let coming = all.iter().copied().filter(|stop| stop.place.0 >= offset).collect();
        Ok(Self { layout, task_slot, all, coming, is_unsaved: false, is_saving: false })
    }

    /// Notes a suspension during or before the record at `place`. A replay cannot find the event at which a measurement
    /// was taken, so it leaves that whole record out.
    pub(in crate::cell) fn add(&mut self, (offset, version): Place, instance: Instance, overrun: Overrun) {
        let place = (offset + u64::from(!overrun.is_measured()), version);
        let index = self.all.partition_point(|stop| stop.place <= place);
        let mut at_place = self.all[..index].iter().rev().take_while(|stop| stop.place == place);
        if self.all.len() < MAX_STOPS && !at_place.any(|stop| stop.instance == instance) {
            self.all.insert(index, Stop { place, instance, overrun });
            self.is_unsaved = true;
        }
    }

    pub(in crate::cell) fn take_due(&mut self, place: Place) -> Option<Stop> {
        self.coming.pop_front_if(|stop| stop.place <= place)
    }

    /// Whether the cell must wait until a stop is durable.
    pub(in crate::cell) fn is_pending(&self) -> bool {
        self.is_unsaved || self.is_saving
    }

    pub(super) fn take_update(&mut self) -> Option<Operation> {
        self.is_saving = std::mem::take(&mut self.is_unsaved);
        self.is_saving.then(|| self.store())
    }

    fn store(&self) -> Operation {
        STOPS.set(self.task_slot, &(self.layout, self.all.clone()))
    }

    pub(in crate::cell) fn committed(&mut self) {
        self.is_saving = false;
    }

    /// Forgets the stops before the offset of the older snapshot.
    pub(in crate::cell) fn trim(&mut self, offset: u64) -> Option<Operation> {
        let count = self.all.partition_point(|stop| stop.place.0 < offset);
        self.all.drain(..count);
        (count > 0).then(|| self.store())
    }
}
