//! Saves and restores an engine's state. A snapshot is four magic bytes, a format number, and a postcard body.
//!
//! A snapshot holds no statements. It is restored into an engine that already has the statements of its catalog
//! version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surmise_event::{Event, StreamId, Timestamp, Version};
use surmise_matcher::{Budget, Matcher, MatcherState, Overrun, StateMismatch, Table, Tag};
use surmise_window::Throttle;

use crate::catalog::Timeline;
use crate::catch_up::Progress;
use crate::engine::Engine;
use crate::grid::Grid;
use crate::operator::OperatorState;
use crate::row::RowFactory;
use crate::tables::SavedTables;
use crate::tenure::Tenure;
use crate::watermark::WatermarkTracker;

const MAGIC: &[u8; 4] = b"SURM";
/// Format 2 has an [`Addendum`] after the layout of format 1, and its runs may merge several starts.
const FORMAT: u16 = 2;

/// Why [`Engine::restore`] refused a snapshot.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("this is not a snapshot")]
    NotASnapshot,
    #[error("the snapshot has format {0}; this build reads up to {FORMAT}")]
    UnknownFormat(u16),
    #[error("the snapshot is damaged: {0}")]
    Damaged(#[from] postcard::Error),
    #[error("the snapshot is of catalog version {}, but the engine has version {}", .stored.0, .present.0)]
    OtherVersion { stored: Version, present: Version },
    #[error("the snapshot is of other statements or another grid")]
    OtherStatements,
}

impl From<StateMismatch> for RestoreError {
    fn from(_: StateMismatch) -> Self {
        Self::OtherStatements
    }
}

/// The stored body, whose fields must keep their order. `State` is a reference when writing, so that no operator state
/// is copied, and a box when reading.
#[derive(Serialize, Deserialize)]
struct Snapshot<State> {
    grid: Grid,
    budget: Budget,
    factory: RowFactory,
    watermarks: WatermarkTracker,
    suspended: Vec<(StreamId, Overrun)>,
    /// For each stage: its timeline, its buffered events, and its matcher's runs.
    stages: Vec<(Timeline, Vec<Event>, MatcherState)>,
    /// The operator states of the running statements. Empty states are left out.
    states: Vec<(StreamId, State)>,
    paused_models: Vec<(StreamId, State)>,
    throttles: BTreeMap<StreamId, Throttle>,
    /// The matchers' step counts, encoded separately. No row depends on them, so their encoding can change without a
    /// new format.
    step_counts: Vec<u8>,
}

/// `T` is a table, or a reference to one.
#[derive(Serialize, Deserialize)]
struct Addendum<T> {
    tables: SavedTables<T>,
    tenures: Vec<(StreamId, Tenure)>,
    catch_up: Option<Progress>,
}

impl Engine {
    /// Serializes the engine's state. Do not call it between `begin_advance` and the end of that advance.
    pub fn snapshot(&mut self) -> Vec<u8> {
        self.prune_row_counts(Timestamp::END);
        let stages = self.stage_indexes.iter().filter_map(|(timeline, &index)| {
            let stage = self.stages[index].as_ref()?;
            Some(((**timeline).clone(), stage.inbox.events().cloned().collect(), stage.matcher.save()))
        });
        let states = self.operators.by_id.iter().filter_map(|(id, operator)| Some((*id, operator.state.as_deref()?)));
        let snapshot = Snapshot {
            grid: self.grid,
            budget: self.budget,
            factory: self.operators.collector.factory.clone(),
            watermarks: self.watermarks.clone(),
            suspended: self.operators.suspended.iter().map(|(id, overrun)| (*id, *overrun)).collect(),
            stages: stages.collect(),
            states: states.filter(|(_, state)| state.state_size() > 0).collect(),
            paused_models: self.operators.paused_models.iter().map(|(id, state)| (*id, &**state)).collect(),
            throttles: self.operators.collector.throttles.clone(),
            step_counts: postcard::to_stdvec(&Vec::from_iter(self.matchers().flat_map(Matcher::save_step_counts)))
                .unwrap_or_default(),
        };
        self.tables.save(|tables| {
            let tenures = self.tenures.iter().map(|(id, tenure)| (*id, tenure.clone())).collect();
            let addendum = Addendum { tables, tenures, catch_up: self.private.as_ref().map(|it| it.progress.clone()) };
            let head = [&MAGIC[..], &FORMAT.to_le_bytes()].concat();
            postcard::to_extend(&(snapshot, addendum), head).expect("memory takes any snapshot")
        })
    }

    /// Loads a snapshot into an engine that has had the catalog's changes applied, but no events or watermarks. After
    /// an error, the engine must be discarded.
    pub fn restore(&mut self, bytes: &[u8]) -> Result<(), RestoreError> {
        let (format, body) =
            bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or(RestoreError::NotASnapshot)?;
        let (snapshot, addendum): (Snapshot<Box<OperatorState>>, Addendum<Table>) = match u16::from_le_bytes(*format) {
            1 => (
                postcard::from_bytes(body)?,
                Addendum { tables: SavedTables::default(), tenures: Vec::new(), catch_up: None },
            ),
            FORMAT => postcard::from_bytes(body)?,
            other => return Err(RestoreError::UnknownFormat(other)),
        };
        let stored = snapshot.factory.version;
        let present = self.operators.collector.factory.version;
        if stored != present {
            return Err(RestoreError::OtherVersion { stored, present });
        }
        if snapshot.grid != self.grid {
            return Err(RestoreError::OtherStatements);
        }
        self.operators.collector.factory = snapshot.factory;
        self.watermarks = snapshot.watermarks;
        self.watermarks.is_private = self.private.is_some();
        self.tables.load(addendum.tables);
        self.tenures = addendum.tenures.into_iter().collect();
        if let Some((private, progress)) = self.private.as_mut().zip(addendum.catch_up) {
            private.progress = progress;
        }
        // The catalog still has the retiring definitions that had ended here.
        self.end_tenures();
        self.operators.collector.throttles = snapshot.throttles;
        self.set_budget(snapshot.budget);
        self.operators.paused_models = snapshot.paused_models.into_iter().collect();
        for (id, overrun) in snapshot.suspended {
            self.uninstall(id);
            self.operators.suspended.insert(id, overrun);
        }
        for (timeline, events, runs) in snapshot.stages {
            let stage = self
                .stage_indexes
                .get(&timeline)
                .and_then(|&index| self.stages[index].as_mut())
                .ok_or(StateMismatch)?;
            for event in events {
                stage.inbox.push(event);
            }
            stage.matcher.load(runs)?;
            stage.watermark = self.watermarks.of(&timeline, self.grid);
            // A snapshot has none of the tracer's events, so a lineage that reaches back before it is partial.
            if let Some(tracer) = &mut self.operators.collector.tracer {
                tracer.forgotten_until = tracer.forgotten_until.max(Some(stage.watermark));
            }
        }
        for (tag, counts) in postcard::from_bytes::<Vec<(Tag, Vec<u64>)>>(&snapshot.step_counts).unwrap_or_default() {
            if let Some(operator) = self.operators.by_id.get(&tag.statement) {
                self.matcher_at(self.destination(&operator.statement)).restore_step_counts(tag, &counts);
            }
        }
        for (id, state) in snapshot.states {
            let index = self.operators.by_id.get(&id).and_then(|operator| self.destination(&operator.statement));
            let stage = index.and_then(|index| self.stages[index].as_mut()).ok_or(StateMismatch)?;
            stage.timers.set(id, state.next_due());
            self.operators.by_id.get_mut(&id).ok_or(StateMismatch)?.state = Some(state);
        }
        Ok(())
    }
}
