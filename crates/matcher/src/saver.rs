//! Saves a matcher's runs section by section, while events go on moving them.
//!
//! Invariant: the sections hold the runs as they were at [`Matcher::begin_save`]. A run that is about to change or end
//! is saved first, and a later run is left out. Nodes change only by becoming exhausted, which is noted.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;
use surmise_event::StreamId;

use crate::matcher::Matcher;
use crate::runs::Run;
use crate::shared_buffer::Node;
use crate::snapshot::MatcherState;
use crate::state_writer::{SECTION_BYTES, StateWriter};
use crate::subscription::{Subscriber, SubscriberKey, Tag};

/// A section ends at each multiple of this among the timers, so that a change of one run moves no later boundary.
const SECTION_TIMERS: usize = 2_048;

/// A save that is under way.
pub(crate) struct Saver {
    writer: StateWriter,
    /// The sections that are full, until the caller takes them.
    sections: VecDeque<MatcherState>,
    /// The branches that are still to be written. Holding them keeps the forks' weak references alive.
    branches: VecDeque<(Tag, Arc<Node>)>,
    /// By the index of a timer: whether its run has been saved, or is not to be.
    is_done: Vec<bool>,
    /// The timers before this index are done.
    cursor: usize,
    /// The subscribers that were retired before the save began.
    retired: HashSet<SubscriberKey>,
}

impl Saver {
    /// Saves a run, unless that has been done.
    #[cold]
    pub(crate) fn save(&mut self, run: &Run, subscriber: &Subscriber) {
        if self.leave_out(run) && !self.retired.contains(&run.subscriber) {
            self.writer.run(run, subscriber);
            self.seal_over(SECTION_BYTES);
        }
    }

    /// Returns whether the run was still to be saved.
    #[cold]
    pub(crate) fn leave_out(&mut self, run: &Run) -> bool {
        self.is_done.get_mut(run.handles.timer.index()).is_some_and(|is_done| !std::mem::replace(is_done, true))
    }

    #[cold]
    pub(crate) fn note_exhaustion(&mut self, node: &Arc<Node>) {
        self.writer.note_exhaustion(node);
    }

    fn seal_over(&mut self, bytes: usize) {
        self.sections.extend(self.writer.take_section_over(bytes));
    }
}

impl Matcher {
    /// Begins to save the present state, and returns its first section. `continue_save` gives the others.
    pub fn begin_save(&mut self) -> MatcherState {
        let with_branches = self.subscribers.values().filter(|subscriber| !subscriber.branches.is_empty());
        self.runs.saver = Some(Box::new(Saver {
            writer: StateWriter::default(),
            sections: VecDeque::new(),
            branches: with_branches.flat_map(|it| it.branches.iter().map(|node| (it.tag, node.clone()))).collect(),
            is_done: vec![false; self.runs.deadlines.len()],
            cursor: 0,
            retired: self.retired.subscribers.iter().copied().collect(),
        }));
        MatcherState { sequence: self.sequence, side_states: self.side_states.clone(), ..MatcherState::default() }
    }

    /// Returns the next section, or `None` once the save has ended. It may be called between any two events.
    pub fn continue_save(&mut self) -> Option<MatcherState> {
        let saver = self.runs.saver.as_mut()?;
        while saver.sections.is_empty() {
            if let Some((tag, node)) = saver.branches.pop_front() {
                saver.writer.branch(tag, &node);
                saver.seal_over(SECTION_BYTES);
            } else if let Some(&is_done) = saver.is_done.get(saver.cursor) {
                if let Some(key) = self.runs.deadlines.run_at(saver.cursor).filter(|_| !is_done) {
                    saver.save(&self.runs.all[key], &self.subscribers[self.runs.all[key].subscriber]);
                }
                saver.cursor += 1;
                if saver.cursor.is_multiple_of(SECTION_TIMERS) {
                    saver.seal_over(0);
                }
            } else {
                saver.seal_over(0);
                break;
            }
        }
        let section = saver.sections.pop_front();
        if section.is_none() {
            self.cancel_save();
        }
        section
    }

    pub fn cancel_save(&mut self) {
        self.runs.saver = None;
        self.reclaim_memory();
    }

    /// Saves the state of some statements alone and at once, so that another matcher can load it. If they have any
    /// run, it visits all runs.
    pub fn save_statements(&self, statements: &HashSet<StreamId>) -> MatcherState {
        let mut writer = StateWriter::default();
        let mut ids = Vec::from_iter(statements.iter().copied());
        ids.sort_unstable();
        let keys = |&statement| (0..).map_while(move |pattern| self.by_tag.get(&Tag { statement, pattern }));
        let subscribers = || ids.iter().flat_map(keys).map(|&key| &self.subscribers[key]);
        for subscriber in subscribers() {
            subscriber.branches.iter().for_each(|node| writer.branch(subscriber.tag, node));
        }
        if subscribers().any(|subscriber| subscriber.runs > 0) {
            for run in self.runs.all.values() {
                let subscriber = &self.subscribers[run.subscriber];
                if !subscriber.is_retired() && statements.contains(&subscriber.tag.statement) {
                    writer.run(run, subscriber);
                }
            }
        }
        let side_states = ids.iter().filter_map(|id| Some((*id, self.side_states.get(id)?.clone()))).collect();
        MatcherState { sequence: self.sequence, side_states, ..writer.section }
    }
}
