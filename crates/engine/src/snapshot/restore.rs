//! Loads a snapshot of any format into an engine.

use surmise_matcher::{Loader, StateMismatch, Tag};

use super::{Addendum, FORMAT, Head, MAGIC, RestoreError, Section, SnapshotInput};
use crate::engine::Engine;
use crate::operator::{Format1State, OperatorState};

/// A snapshot whose head has been loaded, and whose sections have not.
#[must_use]
pub struct Restoring {
    /// For each of the head's stages, its index in the engine and the loader of its sections.
    loaders: Vec<(usize, Loader)>,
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
            let (index, loader) = loaders.get_mut(number).ok_or(StateMismatch)?;
            let stage = self.stages[*index].as_mut().ok_or(StateMismatch)?;
            match section {
                Section::Events(_, events) => events.into_iter().for_each(|event| stage.inbox.push(event)),
                Section::Runs(_, runs) => stage.matcher.load_later_section(runs, loader)?,
            }
        }
        Ok(loaders.into_iter().try_for_each(|(index, loader)| self.matcher_at(Some(index)).finish_loading(loader))?)
    }

    /// Returns the index of each of the head's stages, with the loader for its further sections.
    fn load_head<State: Into<OperatorState>>(
        &mut self,
        head: Head<State>,
        addendum: Addendum,
    ) -> Result<Vec<(usize, Loader)>, RestoreError> {
        let stored = head.factory.version;
        let present = self.operators.collector.factory.version;
        if stored != present {
            return Err(RestoreError::OtherVersion { stored, present });
        }
        if head.grid != self.grid {
            return Err(RestoreError::OtherStatements);
        }
        self.operators.collector.factory = head.factory;
        self.watermarks = head.watermarks;
        self.watermarks.is_private = self.private.is_some();
        self.tables.load(addendum.tables);
        self.tenures = addendum.tenures.into_iter().collect();
        if let Some((private, progress)) = self.private.as_mut().zip(addendum.catch_up) {
            private.progress = progress;
        }
        // The catalog still has the retiring definitions that had ended here.
        self.end_tenures();
        self.operators.collector.throttles = head.throttles;
        self.set_budget(head.budget);
        self.operators.paused_models =
            head.paused_models.into_iter().map(|(id, state)| (id, Box::new(state.into()))).collect();
        for (id, overrun) in head.suspended {
            self.uninstall(id);
            self.operators.suspended.insert(id, overrun);
        }
        let mut loaders = Vec::new();
        for (timeline, events, runs) in head.stages {
            let index = *self.stage_indexes.get(&timeline).ok_or(StateMismatch)?;
            let stage = self.stages[index].as_mut().ok_or(StateMismatch)?;
            let (_, loader) = loaders.push_mut((index, Loader::default()));
            for event in events {
                stage.inbox.push(event);
            }
            stage.matcher.load_section(runs, loader)?;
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
            let state = Box::new(state.into());
            let index = self.operators.by_id.get(&id).and_then(|operator| self.destination(&operator.statement));
            let stage = index.and_then(|index| self.stages[index].as_mut()).ok_or(StateMismatch)?;
            stage.timers.set(id, state.next_due());
            self.operators.by_id.get_mut(&id).ok_or(StateMismatch)?.state = Some(state);
        }
        Ok(loaders)
    }
}
