//! The snapshot of all of a cell's engines: the open catch-ups, the head of each engine, and then the sections of each.
//! The private engines come first, and the shared one last.

use std::collections::BTreeSet;
use std::io::Write;

use surmise_engine::{CatchUpId, Engine, Overlap, RestoreError, SnapshotHead, SnapshotInput};
use surmise_event::Event;

use super::CellDriver;

/// Each open catch-up, with the live events that it holds.
type CatchUps = Vec<(CatchUpId, Option<Vec<Event>>)>;

/// As [`SnapshotHead`], for all the engines.
pub struct CellHead(CatchUps, Vec<SnapshotHead>);

impl CellHead {
    pub fn write(self, out: &mut impl Write) -> postcard::Result<()> {
        postcard::to_io(&self.0, &mut *out)?;
        drop(self.0);
        self.1.into_iter().try_for_each(|head| head.write(out))
    }
}

/// What a cell leaves to one cell of the next grid.
pub struct CellShare {
    head: CellHead,
    sections: Vec<Vec<u8>>,
}

impl CellShare {
    /// Returns a snapshot for [`CellDriver::restore`].
    pub fn encode(self, mut out: Vec<u8>) -> postcard::Result<Vec<u8>> {
        self.head.write(&mut out)?;
        self.sections.into_iter().for_each(|sections| out.extend(sections));
        Ok(out)
    }
}

/// The sections of one engine that have yet to be taken.
#[derive(PartialEq)]
pub(super) enum Unsaved {
    Private(CatchUpId),
    /// Those of a catch-up that has closed meanwhile.
    Closed(Vec<u8>),
    Shared,
}

impl CellDriver {
    /// As [`Engine::begin_snapshot`].
    pub fn begin_snapshot(&mut self) -> CellHead {
        self.unsaved = self.privates.keys().copied().map(Unsaved::Private).chain([Unsaved::Shared]).collect();
        let catch_ups = self.privates.iter().map(|(id, private)| (*id, private.held.clone())).collect();
        let mut heads = Vec::from_iter(self.privates.values_mut().map(|private| private.engine().begin_snapshot()));
        heads.push(self.shared_engine().begin_snapshot());
        CellHead(catch_ups, heads)
    }

    /// As [`Engine::continue_snapshot`].
    pub fn continue_snapshot(&mut self, out: &mut Vec<u8>) -> bool {
        let has_more = match self.unsaved.front_mut() {
            None => false,
            Some(Unsaved::Private(id)) => {
                self.privates.get_mut(id).is_some_and(|private| private.driver.busy_engine().continue_snapshot(out))
            }
            Some(Unsaved::Closed(sections)) => {
                out.append(sections);
                false
            }
            Some(Unsaved::Shared) => self.shared.busy_engine().continue_snapshot(out),
        };
        self.unsaved.pop_front_if(|_| !has_more);
        !self.unsaved.is_empty()
    }

    pub fn cancel_snapshot(&mut self) {
        self.unsaved.clear();
        self.engines_mut().for_each(Engine::cancel_snapshot);
    }

    /// Takes at once what is left of the sections of a catch-up that is about to close.
    pub(super) fn finish_saving(&mut self, id: CatchUpId) {
        let unsaved = self.unsaved.iter_mut().find(|unsaved| **unsaved == Unsaved::Private(id));
        if let Some((unsaved, private)) = unsaved.zip(self.privates.get_mut(&id)) {
            let mut sections = Vec::new();
            while private.engine().continue_snapshot(&mut sections) {}
            *unsaved = Unsaved::Closed(sections);
        }
    }

    /// As [`Engine::divide`].
    pub fn divide(&mut self, heirs: &Overlap) -> Vec<CellShare> {
        self.cancel_snapshot();
        let empty = |_| CellShare { head: CellHead(Vec::new(), Vec::new()), sections: Vec::new() };
        let mut shares = Vec::from_iter(heirs.cells().map(empty));
        for (&id, private) in &mut self.privates {
            let held = Vec::from_iter(private.held.take());
            let mut held = private.engine().divide_events(heirs, &held).into_iter().flatten();
            shares.iter_mut().for_each(|share| share.head.0.push((id, held.next())));
        }
        for driver in self.privates.values_mut().map(|private| &mut private.driver).chain([&mut self.shared]) {
            for (share, own) in shares.iter_mut().zip(driver.busy_engine().divide(heirs)) {
                share.head.1.push(own.head);
                share.sections.push(own.sections);
            }
        }
        shares
    }

    /// As [`Engine::finish_merging`].
    pub fn finish_merging(&mut self) {
        self.engines_mut().for_each(Engine::finish_merging);
        for held in self.privates.values_mut().filter_map(|private| private.held.as_mut()) {
            let mut seen = BTreeSet::new();
            held.retain(|event| seen.insert(*event.order()));
        }
    }

    /// Loads a snapshot or one more share, after the changes up to its catalog version have been applied.
    pub fn restore(&mut self, input: &mut SnapshotInput) -> Result<(), RestoreError> {
        let mut privates = Vec::new();
        for (id, held) in input.read::<CatchUps>()? {
            let private = self.privates.get_mut(&id).ok_or(RestoreError::OtherStatements)?;
            private.held = private.held.take().zip(held).map(|(earlier, own)| [earlier, own].concat());
            privates.push((id, private.engine().restore_head(input)?));
        }
        let shared = self.shared_engine().restore_head(input)?;
        for (id, restoring) in privates {
            let private = self.privates.get_mut(&id).ok_or(RestoreError::OtherStatements)?;
            private.engine().restore_sections(restoring, input)?;
        }
        self.shared_engine().restore_sections(shared, input)
    }
}
