//! Loads a snapshot of any format into an engine, or several shares one after another.

use surmise_event::Event;
use surmise_keyed::Divisible;
use surmise_matcher::{Loader, StateMismatch, Tag};

use super::{Addendum, FORMAT, Head, MAGIC, RestoreError, Section, SnapshotInput};
use crate::engine::Engine;
use crate::operator::{Format1State, OperatorState};

/// For each of a head's stages, its index in the engine and the loader of its sections. A share may have stages none of
/// whose statements run in this cell, and those have `None`.
type Loaders = Vec<Option<(usize, Loader)>>;

/// A snapshot whose head has been loaded, and whose sections have not.
#[must_use]
pub struct Restoring {
    loaders: Loaders,
    has_sections: bool,
}

impl Engine {
    /// Loads a snapshot into an engine that has had the catalog's changes applied, but no events or watermarks. After
    /// an error, the engine must be discarded.
    pub fn restore(&mut self, bytes: &[u8]) -> Result<(), RestoreError> {
        let mut input = SnapshotInput::new([bytes.into()]);
        let restoring = self.restore_head(&mut input)?;
        self.restore_sections(restoring, &mut input)
    }

    /// The first half of `restore`.
    pub fn restore_head(&mut self, input: &mut SnapshotInput) -> Result<Restoring, RestoreError> {
        let start = input.read::<([u8; 4], [u8; 2])>().ok().filter(|(magic, _)| magic == MAGIC);
        let format = u16::from_le_bytes(start.ok_or(RestoreError::NotASnapshot)?.1);
        let loaders = match format {
            1 => self.load_head::<Format1State>(input.read()?, Addendum::default())?,
            FORMAT => self.load_head::<OperatorState>(input.read()?, input.read()?)?,
            other => return Err(RestoreError::UnknownFormat(other)),
        };
        Ok(Restoring { loaders, has_sections: format == FORMAT })
    }

    /// The second half of `restore`.
    pub fn restore_sections(&mut self, restoring: Restoring, input: &mut SnapshotInput) -> Result<(), RestoreError> {
        let Restoring { mut loaders, has_sections } = restoring;
        while has_sections && let Some(section) = input.read()? {
            let (Section::Events(number, _) | Section::Runs(number, _)) = section;
            let Some((index, loader)) = loaders.get_mut(number).ok_or(StateMismatch)? else { continue };
            match section {
                Section::Events(_, events) => self.load_events(*index, events),
                Section::Runs(_, runs) => self.matcher_at(Some(*index)).load_later_section(runs, loader)?,
            }
        }
        let mut loaders = loaders.into_iter().flatten();
        Ok(loaders.try_for_each(|(index, loader)| self.matcher_at(Some(index)).finish_loading(loader))?)
    }

    /// Call this after the last of several shares. An event may have waited in more than one of their cells.
    pub fn finish_merging(&mut self) {
        self.stages.iter_mut().flatten().for_each(|stage| stage.inbox.remove_repeats());
    }

    /// Buffers those of the events that the stage at `index` reads. A share has those of other statement groups too.
    fn load_events(&mut self, index: usize, events: Vec<Event>) {
        let Some(stage) = &mut self.stages[index] else { return };
        let read = events.into_iter().filter(|event| self.readers.is_read_at(event.stream(), Some(index)));
        read.for_each(|event| stage.inbox.push(event));
    }

    fn load_head<State: Into<OperatorState>>(
        &mut self,
        head: Head<State>,
        addendum: Addendum,
    ) -> Result<Loaders, RestoreError> {
        let stored = head.factory.version;
        let present = self.operators.collector.factory.version;
        if stored != present {
            return Err(RestoreError::OtherVersion { stored, present });
        }
        if head.grid != self.grid {
            return Err(RestoreError::OtherStatements);
        }
        self.operators.collector.factory.load(head.factory);
        self.watermarks = head.watermarks;
        self.watermarks.is_private = self.private.is_some();
        self.tables.load(addendum.tables);
        self.tenures.extend(addendum.tenures);
        if let Some((private, progress)) = self.private.as_mut().zip(addendum.catch_up) {
            private.progress = progress;
        }
        // The catalog still has the retiring definitions that had ended here.
        self.end_tenures();
        self.set_budget(head.budget);
        for (id, state) in head.paused_models {
            let state = merged(self.operators.paused_models.remove(&id), Box::new(state.into()));
            self.operators.paused_models.insert(id, state);
        }
        for (id, overrun) in head.suspended {
            self.uninstall(id);
            self.operators.suspended.insert(id, overrun);
        }
        for (id, throttle) in head.throttles.into_iter().filter(|(id, _)| self.operators.by_id.contains_key(id)) {
            let throttles = &mut self.operators.collector.throttles;
            let throttle = merged(throttles.remove(&id).map(Box::new), Box::new(throttle));
            throttles.insert(id, *throttle);
        }
        let mut loaders = Loaders::new();
        for (timeline, events, runs) in head.stages {
            let index = match self.stage_indexes.get(&timeline) {
                Some(&index) => index,
                None if addendum.is_share => {
                    loaders.push(None);
                    continue;
                }
                None => return Err(StateMismatch.into()),
            };
            self.load_events(index, events);
            let stage = self.stages[index].as_mut().ok_or(StateMismatch)?;
            let mut loader = if addendum.is_share { Loader::of_share() } else { Loader::default() };
            stage.matcher.load_section(runs, &mut loader)?;
            loaders.push(Some((index, loader)));
            stage.watermark = self.watermarks.of(&timeline, self.grid);
            // A snapshot has none of the tracer's events, so a lineage that reaches back before it is partial.
            if let Some(tracer) = &mut self.operators.collector.tracer {
                tracer.forgotten_until = tracer.forgotten_until.max(Some(stage.watermark));
            }
        }
        for (tag, counts) in postcard::from_bytes::<Vec<(Tag, Vec<u64>)>>(&head.step_counts).unwrap_or_default() {
            if let Some(operator) = self.operators.by_id.get(&tag.statement) {
                self.matcher_at(self.destination(&operator.statement)).restore_step_counts(tag, &counts);
            }
        }
        for (id, state) in head.states {
            let index = match self.running(id) {
                Some(statement) => self.destination(statement),
                None if addendum.is_share => continue,
                None => None,
            };
            let stage = index.and_then(|index| self.stages[index].as_mut()).ok_or(StateMismatch)?;
            let own = &mut self.operators.by_id.get_mut(&id).ok_or(StateMismatch)?.state;
            let state = merged(own.take(), Box::new(state.into()));
            stage.timers.set(id, own.insert(state).next_due());
        }
        Ok(loaders)
    }
}

/// A share's state, together with that of the `earlier` shares.
fn merged<S: Divisible>(earlier: Option<Box<S>>, state: Box<S>) -> Box<S> {
    let Some(mut earlier) = earlier else { return state };
    earlier.merge(*state);
    earlier
}
