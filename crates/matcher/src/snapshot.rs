//! The stored form of a matcher's runs and side states, and how it is loaded. Indexes and automata are not stored,
//! since they follow from the subscriptions. A change to these types, or to how states and registers are numbered,
//! needs a new snapshot format.
//!
//! The shared buffer is the graph of the events that runs have bound. An automaton "uses a search" if its runs of
//! different starts are merged, so that `EMIT` can choose among their paths only when a match ends.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use surmise_event::{Event, Key, StreamId, Timestamp};
use surmise_keyed::Divisible;

use crate::matcher::Matcher;
use crate::memory::SAMPLE_INTERVAL;
use crate::runs::{IndexHandles, RegisterValues, Run, RunData};
use crate::shared_buffer::{History, Node, start_id};
use crate::side_state::SideState;
use crate::subscription::{SubscriberKey, Tag};

/// One section of a matcher's state, as plain data. Events and nodes are numbered through all the sections.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MatcherState {
    pub(crate) sequence: u64,
    /// The bound events, each with its sequence number.
    pub(crate) events: Vec<(u64, Event)>,
    /// The shared buffer. A node comes after the nodes that it points at.
    pub(crate) nodes: Vec<StoredNode>,
    pub(crate) runs: Vec<StoredRun>,
    /// For each subscription, the indices of the nodes that it owns as branches.
    pub(crate) branches: Vec<(Tag, Vec<usize>)>,
    pub(crate) side_states: HashMap<StreamId, SideState>,
}

/// A node of the shared buffer, with indices into `events` and `nodes` in place of pointers.
///
/// An exhausted node is marked by negating its `probability` or `max_probability`. Each branch of a fork is stored with
/// its skip probability, which is always 1 for the second.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum StoredNode {
    Bound { event: usize, member: usize, probability: f64, before: Option<usize> },
    Fork { branches: [(Option<usize>, f64); 2], latest_start: Timestamp, max_probability: f64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredRun {
    pub(crate) tag: Tag,
    pub(crate) state: u32,
    pub(crate) progress: u32,
    pub(crate) key: Key,
    pub(crate) registers: RegisterValues,
    pub(crate) node: usize,
    pub(crate) skip_probability: f64,
    /// The start id. Where a search is used and the history has forks, this holds the run's first deadline instead, and
    /// the start id is worked out from the nodes.
    pub(crate) start: u64,
}

/// The error of loading a state that was not saved with the matcher's subscriptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stored runs do not fit the statements that they are for")]
pub struct StateMismatch;

/// What the sections of one state have loaded so far, to which later sections refer. Pass the first section to
/// [`Matcher::load_section`], the others to [`Matcher::load_later_section`], and then the loader to
/// [`Matcher::finish_loading`].
#[derive(Default)]
pub struct Loader {
    events: Vec<(u64, Event)>,
    /// Each node, with the id of the latest start behind it.
    nodes: Vec<(Arc<Node>, u64)>,
    /// The branches are added last, since a sweep would drop those whose forks are still to come.
    branches: Vec<(SubscriberKey, usize)>,
    is_share: bool,
}

impl Loader {
    /// A loader for one of several shares. It passes over the state of a statement that is not here, since the cell of
    /// another share may have suspended that.
    pub fn of_share() -> Self {
        Self { is_share: true, ..Self::default() }
    }

    fn node(&self, index: usize) -> Result<&(Arc<Node>, u64), StateMismatch> {
        self.nodes.get(index).ok_or(StateMismatch)
    }
}

impl Matcher {
    /// Adds a state of one section.
    pub fn load(&mut self, state: MatcherState) -> Result<(), StateMismatch> {
        let mut loader = Loader::default();
        self.load_section(state, &mut loader)?;
        self.finish_loading(loader)
    }

    /// Adds a section that [`Matcher::continue_save`] gave.
    pub fn load_later_section(&mut self, mut state: MatcherState, loader: &mut Loader) -> Result<(), StateMismatch> {
        state.flip_indexes(loader.events.len() + state.events.len(), loader.nodes.len() + state.nodes.len());
        self.load_section(state, loader)
    }

    /// Adds a section. The matcher must have the subscriptions that it is of, and they must have seen no event of
    /// its keys.
    pub fn load_section(&mut self, mut state: MatcherState, loader: &mut Loader) -> Result<(), StateMismatch> {
        loader.events.append(&mut state.events);
        self.load_nodes(&state, loader)?;
        self.sequence = self.sequence.max(state.sequence);
        #[expect(clippy::iter_over_hash_type, reason = "each statement's state is added by itself")]
        for (statement, side_state) in state.side_states {
            if self.subscriber_of(Tag { statement, pattern: 0 }, loader)?.is_some() {
                match self.side_states.entry(statement) {
                    Entry::Occupied(mut known) => known.get_mut().merge(side_state),
                    Entry::Vacant(place) => _ = place.insert(side_state),
                }
            }
        }
        for (tag, indices) in state.branches {
            let Some(subscriber) = self.subscriber_of(tag, loader)? else { continue };
            loader.branches.extend(indices.into_iter().map(|index| (subscriber, index)));
        }
        for StoredRun { tag, state, progress, key, registers, node, skip_probability, mut start } in state.runs {
            let Some(subscriber) = self.subscriber_of(tag, loader)? else { continue };
            let automaton = &self.subscribers[subscriber].automaton;
            if state as usize >= automaton.states.len() || registers.len() != automaton.initial_registers.len() {
                return Err(StateMismatch);
            }
            let mut data = Box::new(RunData { key, registers, ..RunData::default() });
            let (node, latest_start) = loader.node(node)?;
            let history = History { node: node.clone(), skip_probability };
            if automaton.uses_search() && history.has_forks() {
                data.first_deadline = Timestamp::clamped(start.cast_signed());
                start = *latest_start;
            }
            let run = Run { subscriber, state, progress, data, history, start, handles: IndexHandles::default() };
            // A snapshot may hold equivalent runs unmerged, and a long list of those would slow every later merge.
            self.runs.admit(run, &mut self.subscribers, Timestamp::BEGINNING);
        }
        Ok(())
    }

    pub fn finish_loading(&mut self, loader: Loader) -> Result<(), StateMismatch> {
        for (count, &(subscriber, index)) in loader.branches.iter().enumerate() {
            let (node, _) = loader.node(index)?;
            let subscriber = &mut self.subscribers[subscriber];
            subscriber.add_branch(node);
            if count.is_multiple_of(SAMPLE_INTERVAL as usize) {
                subscriber.measure_node(node);
            }
        }
        Ok(())
    }

    fn subscriber_of(&self, tag: Tag, loader: &Loader) -> Result<Option<SubscriberKey>, StateMismatch> {
        match self.by_tag.get(&tag) {
            None if !loader.is_share => Err(StateMismatch),
            found => Ok(found.copied()),
        }
    }

    /// Rebuilds a section's part of the shared buffer.
    fn load_nodes(&self, state: &MatcherState, loader: &mut Loader) -> Result<(), StateMismatch> {
        for (stored, owner) in state.nodes.iter().zip(state.owners(loader.nodes.len())) {
            let (node, latest_start, signed_probability) = match *stored {
                StoredNode::Bound { event, member, probability, before } => {
                    let (number, event) = loader.events.get(event).ok_or(StateMismatch)?;
                    let (before, start) = before.map(|index| loader.node(index)).transpose()?.cloned().unzip();
                    let owner = owner.map(|tag| self.subscriber_of(tag, loader)).transpose()?.flatten();
                    let counter =
                        owner.zip(before.as_ref()).and_then(|(key, node)| self.subscribers[key].counter_after(node));
                    let node = Node::bound(before, event.clone(), member, *number, probability.abs(), counter);
                    (node, start.unwrap_or(start_id(*number, member)), probability)
                }
                StoredNode::Fork { branches, latest_start, max_probability } => {
                    let targets = branches.map(|(index, _)| loader.nodes.get(index?));
                    let start = targets.iter().flatten().map(|(_, start)| *start).max().unwrap_or(0);
                    let targets = targets.map(|target| target.map(|(node, _)| node));
                    (Node::fork(targets, branches[0].1, latest_start, max_probability.abs()), start, max_probability)
                }
            };
            if signed_probability.is_sign_negative() {
                node.mark_exhausted();
            }
            loader.nodes.push((node, latest_start));
        }
        Ok(())
    }
}

impl MatcherState {
    /// Turns indexes into distances from these totals, or back. Runs that have not changed then give the same bytes,
    /// whatever the sections before them hold.
    pub(crate) fn flip_indexes(&mut self, event_count: usize, node_count: usize) {
        let flip = |node: &mut usize| *node = node_count.wrapping_sub(*node);
        for node in &mut self.nodes {
            match node {
                StoredNode::Bound { event, before, .. } => {
                    *event = event_count.wrapping_sub(*event);
                    before.iter_mut().for_each(flip);
                }
                StoredNode::Fork { branches, .. } => branches.iter_mut().flat_map(|(node, _)| node).for_each(flip),
            }
        }
        self.runs.iter_mut().map(|run| &mut run.node).for_each(flip);
        self.branches.iter_mut().flat_map(|(_, nodes)| nodes).for_each(flip);
    }

    /// For each node, the subscription whose run or branch leads to it. `first` is the index of the first node.
    fn owners(&self, first: usize) -> Vec<Option<Tag>> {
        let mut owners = vec![None; self.nodes.len()];
        let runs = self.runs.iter().map(|run| (run.tag, run.node));
        let branches = self.branches.iter().flat_map(|(tag, indices)| indices.iter().map(|index| (*tag, *index)));
        for (tag, last) in runs.chain(branches) {
            let mut next = Some(last);
            while let Some(index) = next.and_then(|index| index.checked_sub(first))
                && let Some(owner @ None) = owners.get_mut(index)
            {
                *owner = Some(tag);
                next = if let StoredNode::Bound { before, .. } = self.nodes[index] { before } else { None };
            }
        }
        owners
    }
}
