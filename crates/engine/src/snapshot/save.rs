//! Takes a snapshot in steps, between which the engine goes on with later events.

use std::collections::VecDeque;
use std::io::Write;

use surmise_event::{Event, Timestamp};
use surmise_matcher::Matcher;

use super::{Addendum, FORMAT, Head, MAGIC, Section};
use crate::engine::Engine;
use crate::operator::OperatorState;

/// A section of waiting events ends at about this size.
const SECTION_BYTES: usize = 1 << 20;

/// The start of a snapshot, with the state of the operators and the tables. It shares their memory with the engine
/// until it is written, which any thread can do.
pub struct SnapshotHead(pub(super) Box<(Head<OperatorState>, Addendum)>);

impl SnapshotHead {
    pub fn write(self, out: &mut impl Write) -> postcard::Result<()> {
        postcard::to_io(&(MAGIC, FORMAT.to_le_bytes(), self.0), out).map(drop)
    }
}

/// What is left to save of one stage.
struct UnsavedStage {
    /// Its index in the head.
    number: usize,
    events: VecDeque<Event>,
    matcher: SavedMatcher,
}

enum SavedMatcher {
    /// It is in the engine's stage of this index.
    InStage(usize),
    /// Its stage has been removed since the snapshot began.
    Removed(Box<Matcher>),
}

/// A snapshot that is under way.
pub(crate) struct Saving(Vec<UnsavedStage>);

impl Saving {
    /// Takes the matcher of the stage that had this index, if some of its runs are still to be saved.
    pub(crate) fn keep(&mut self, index: usize, matcher: Matcher) {
        let is_its = |stage: &&mut UnsavedStage| matches!(stage.matcher, SavedMatcher::InStage(own) if own == index);
        if let Some(stage) = self.0.iter_mut().find(is_its) {
            stage.matcher = SavedMatcher::Removed(Box::new(matcher));
        }
    }
}

impl Engine {
    /// Takes a whole snapshot at once.
    pub fn snapshot(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.begin_snapshot().write(&mut bytes).expect("memory takes any snapshot");
        while self.continue_snapshot(&mut bytes) {}
        bytes
    }

    /// Begins a snapshot of the present state, which is the head and then all that `continue_snapshot` writes.
    /// Do not call it between `begin_advance` and the end of that advance.
    pub fn begin_snapshot(&mut self) -> SnapshotHead {
        self.prune_row_counts(Timestamp::END);
        let mut stages = Vec::new();
        let mut unsaved = Vec::new();
        for (timeline, &index) in &self.stage_indexes {
            let Some(stage) = &mut self.stages[index] else { continue };
            let events = stage.inbox.events().cloned().collect();
            unsaved.push(UnsavedStage { number: stages.len(), events, matcher: SavedMatcher::InStage(index) });
            stages.push(((**timeline).clone(), Vec::new(), stage.matcher.begin_save()));
        }
        self.saving = Some(Box::new(Saving(unsaved)));
        let states = self.operators.by_id.iter().filter_map(|(id, operator)| Some((*id, operator.state.as_deref()?)));
        let head = Head {
            grid: self.grid,
            budget: self.budget,
            factory: self.operators.collector.factory.clone(),
            watermarks: self.watermarks.clone(),
            suspended: self.operators.suspended.iter().map(|(id, overrun)| (*id, *overrun)).collect(),
            stages,
            states: states.filter(|(_, state)| state.state_size() > 0).map(|(id, state)| (id, state.clone())).collect(),
            paused_models: self.operators.paused_models.iter().map(|(id, state)| (*id, (**state).clone())).collect(),
            throttles: self.operators.collector.throttles.clone(),
            step_counts: postcard::to_stdvec(&Vec::from_iter(self.matchers().flat_map(Matcher::save_step_counts)))
                .unwrap_or_default(),
        };
        let addendum = Addendum {
            tables: self.tables.save(),
            tenures: self.tenures.iter().map(|(id, tenure)| (*id, tenure.clone())).collect(),
            catch_up: self.private.as_ref().map(|private| private.progress.clone()),
            is_share: false,
        };
        SnapshotHead(Box::new((head, addendum)))
    }

    /// Appends the next section, which takes a few milliseconds. Returns false once the snapshot is whole. It may be
    /// called between any two slices.
    pub fn continue_snapshot(&mut self, out: &mut Vec<u8>) -> bool {
        let Some(Saving(unsaved)) = self.saving.as_deref_mut() else { return false };
        while let Some(UnsavedStage { number, events, matcher }) = unsaved.last_mut() {
            let matcher = match matcher {
                SavedMatcher::InStage(index) => self.stages[*index].as_mut().map(|stage| &mut stage.matcher),
                SavedMatcher::Removed(matcher) => Some(&mut **matcher),
            };
            let section = match matcher.and_then(Matcher::continue_save) {
                Some(runs) => Section::Runs(*number, runs),
                None if events.is_empty() => {
                    unsaved.pop();
                    continue;
                }
                None => Section::Events(*number, take_section(events)),
            };
            write_section(Some(section), out);
            return true;
        }
        self.saving = None;
        write_section(None, out);
        false
    }

    /// Gives up the snapshot that is under way, if one is.
    pub fn cancel_snapshot(&mut self) {
        self.saving = None;
        self.stages.iter_mut().flatten().for_each(|stage| stage.matcher.cancel_save());
    }
}

pub(super) fn write_section(section: Option<Section>, out: &mut Vec<u8>) {
    *out = postcard::to_extend(&section, std::mem::take(out)).expect("memory takes any snapshot");
}

pub(super) fn take_section(events: &mut VecDeque<Event>) -> Vec<Event> {
    let mut bytes = 0;
    let is_last = |event: &Event| {
        bytes += event.bytes();
        bytes > SECTION_BYTES
    };
    let count = events.iter().position(is_last).map_or(events.len(), |last| last + 1);
    events.drain(..count).collect()
}
