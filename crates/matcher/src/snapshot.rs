//! Saves and loads a matcher's runs and side states. Indexes and automata are not stored, since they follow from the
//! subscriptions. A change to these types, or to how states and registers are numbered, needs a new snapshot format.
//!
//! The shared buffer is the graph of the events that runs have bound. An automaton "uses a search" if its runs of
//! different starts are merged, so that `EMIT` can choose among their paths only when a match ends.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use surmise_event::{Event, Key, StreamId, Timestamp, Value};

use crate::matcher::Matcher;
use crate::runs::{IndexHandles, RegisterValues, Run, RunData};
use crate::shared_buffer::{History, Link, Node, start_id};
use crate::side_state::SideState;
use crate::subscription::{Subscriber, SubscriberKey, Tag};

/// What [`Matcher::save`] gives and [`Matcher::load`] takes, as plain data.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MatcherState {
    sequence: u64,
    /// The bound events, each with its sequence number.
    events: Vec<(u64, Event)>,
    /// The shared buffer. A node comes after the nodes that it points at.
    nodes: Vec<StoredNode>,
    runs: Vec<StoredRun>,
    /// For each subscription, the indices of the nodes that it owns as branches.
    branches: Vec<(Tag, Vec<usize>)>,
    side_states: HashMap<StreamId, SideState>,
}

/// A node of the shared buffer, with indices into `events` and `nodes` in place of pointers.
///
/// An exhausted node is marked by negating its `probability` or `max_probability`. Each branch of a fork is stored with
/// its skip probability, which is always 1 for the second.
#[derive(Debug, Serialize, Deserialize)]
enum StoredNode {
    Bound { event: usize, member: usize, probability: f64, before: Option<usize> },
    Fork { branches: [(Option<usize>, f64); 2], latest_start: Timestamp, max_probability: f64 },
}

#[derive(Debug, Serialize, Deserialize)]
struct StoredRun {
    tag: Tag,
    state: u32,
    progress: u32,
    key: Key,
    registers: RegisterValues,
    node: usize,
    skip_probability: f64,
    /// The start id. Where a search is used and the history has forks, this holds the run's first deadline instead, and
    /// the start id is worked out from the nodes.
    start: u64,
}

/// The error of loading a state that was not saved with the matcher's subscriptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stored runs do not fit the statements that they are for")]
pub struct StateMismatch;

/// Builds a `MatcherState`, and writes each shared node and event only once.
#[derive(Default)]
struct StateWriter {
    state: MatcherState,
    /// The index of each node that has been written.
    nodes: HashMap<*const Node, usize>,
    /// The index of each event that has been written. The key is its sequence number and the address of its values,
    /// because each statement with `LOOKUP`s has its own copy of an event.
    events: HashMap<(u64, *const Value), usize>,
}

impl StateWriter {
    /// Writes a node and all behind it, and returns its index. It does not recurse, since a history may be very long.
    fn node(&mut self, root: &Arc<Node>) -> usize {
        let mut stack = vec![root.clone()];
        while let Some(node) = stack.pop() {
            if self.nodes.contains_key(&Arc::as_ptr(&node)) {
                continue;
            }
            let targets = match &node.link {
                Link::Bound { before, .. } => [before.clone(), None],
                Link::Fork { branches, .. } => [branches[0].upgrade(), branches[1].upgrade()],
            };
            let index_of = |target: &Option<Arc<Node>>| self.nodes.get(&Arc::as_ptr(target.as_ref()?)).copied();
            if let Some(unwritten) = targets.iter().find(|target| target.is_some() && index_of(target).is_none()) {
                stack.push(node);
                stack.extend(unwritten.clone());
                continue;
            }
            let sign = if node.is_exhausted() { -1.0 } else { 1.0 };
            let stored = match &node.link {
                Link::Bound { event, number, probability, .. } => {
                    let event = *self.events.entry((*number, event.values().as_ptr())).or_insert_with(|| {
                        self.state.events.push((*number, event.clone()));
                        self.state.events.len() - 1
                    });
                    StoredNode::Bound {
                        event,
                        member: node.member(),
                        probability: sign * probability,
                        before: index_of(&targets[0]),
                    }
                }
                Link::Fork { skip_probability, .. } => {
                    let branches = [(index_of(&targets[0]), *skip_probability), (index_of(&targets[1]), 1.0)];
                    StoredNode::Fork {
                        branches,
                        latest_start: node.latest_start,
                        max_probability: sign * node.max_probability,
                    }
                }
            };
            self.nodes.insert(Arc::as_ptr(&node), self.state.nodes.len());
            self.state.nodes.push(stored);
        }
        self.nodes[&Arc::as_ptr(root)]
    }
}

impl Matcher {
    pub fn save(&self) -> MatcherState {
        self.save_where(|_| true, true)
    }

    /// Saves the state of some statements alone, so that another matcher can load it. If they have any run, it visits
    /// all runs.
    pub fn save_statements(&self, statements: &HashSet<StreamId>) -> MatcherState {
        let tags = |&statement| (0..).map_while(move |pattern| self.by_tag.get(&Tag { statement, pattern }));
        let has_runs = statements.iter().flat_map(tags).any(|&key| self.subscribers[key].runs > 0);
        self.save_where(|statement| statements.contains(&statement), has_runs)
    }

    fn save_where(&self, is_wanted: impl Fn(StreamId) -> bool, has_runs: bool) -> MatcherState {
        let mut writer = StateWriter::default();
        writer.state.sequence = self.sequence;
        let side_states = self.side_states.iter().filter(|(id, _)| is_wanted(**id));
        writer.state.side_states = side_states.map(|(id, state)| (*id, state.clone())).collect();
        if !has_runs {
            return writer.state;
        }
        let is_saved = |subscriber: &Subscriber| !subscriber.is_retired() && is_wanted(subscriber.tag.statement);
        for run in self.runs.all.values().filter(|run| is_saved(&self.subscribers[run.subscriber])) {
            let tag = self.subscribers[run.subscriber].tag;
            let node = writer.node(&run.history.node);
            let key = run.data.key.clone();
            let registers = run.data.registers.clone();
            let skip_probability = run.history.skip_probability;
            let start = if self.subscribers[run.subscriber].automaton.uses_search() && run.history.has_forks() {
                run.data.first_deadline.micros().cast_unsigned()
            } else {
                run.start
            };
            writer.state.runs.push(StoredRun {
                tag,
                state: run.state,
                progress: run.progress,
                key,
                registers,
                node,
                skip_probability,
                start,
            });
        }
        for subscriber in self.subscribers.values().filter(|it| !it.branches.is_empty() && is_saved(it)) {
            let branches = subscriber.branches.iter().map(|node| writer.node(node)).collect();
            writer.state.branches.push((subscriber.tag, branches));
        }
        writer.state
    }

    /// Adds a saved state. The matcher must have the subscriptions that it is of, and they must have seen no event.
    pub fn load(&mut self, state: MatcherState) -> Result<(), StateMismatch> {
        let (nodes, latest_starts) = self.load_nodes(&state)?;
        self.sequence = self.sequence.max(state.sequence);
        self.side_states.extend(state.side_states);
        for (tag, indices) in state.branches {
            let subscriber = self.subscriber_of(tag)?;
            for index in indices {
                self.subscribers[subscriber].add_branch(nodes.get(index).ok_or(StateMismatch)?);
            }
        }
        for StoredRun { tag, state, progress, key, registers, node, skip_probability, mut start } in state.runs {
            let subscriber = self.subscriber_of(tag)?;
            let automaton = &self.subscribers[subscriber].automaton;
            if automaton.states.get(state as usize).is_none_or(|state| state.live.len() != registers.len()) {
                return Err(StateMismatch);
            }
            let mut data = Box::new(RunData { key, registers, ..RunData::default() });
            let history = History { node: nodes.get(node).ok_or(StateMismatch)?.clone(), skip_probability };
            if automaton.uses_search() && history.has_forks() {
                data.first_deadline = Timestamp::clamped(start.cast_signed());
                start = latest_starts[node];
            }
            let run = Run { subscriber, state, progress, data, history, start, handles: IndexHandles::default() };
            // A snapshot may hold equivalent runs unmerged, and a long list of those would slow every later merge.
            self.runs.admit(run, &mut self.subscribers, Timestamp::BEGINNING);
        }
        Ok(())
    }

    fn subscriber_of(&self, tag: Tag) -> Result<SubscriberKey, StateMismatch> {
        self.by_tag.get(&tag).copied().ok_or(StateMismatch)
    }

    /// Rebuilds the shared buffer. Returns the nodes, and for each the id of the latest start behind it.
    fn load_nodes(&self, state: &MatcherState) -> Result<(Vec<Arc<Node>>, Vec<u64>), StateMismatch> {
        let mut nodes: Vec<Arc<Node>> = Vec::with_capacity(state.nodes.len());
        let mut latest_starts: Vec<u64> = Vec::with_capacity(state.nodes.len());
        for (stored, owner) in state.nodes.iter().zip(state.owners()) {
            let (node, latest_start, signed_probability) = match *stored {
                StoredNode::Bound { event, member, probability, before: index } => {
                    let (number, event) = state.events.get(event).ok_or(StateMismatch)?;
                    let before = index.map(|index| nodes.get(index).ok_or(StateMismatch)).transpose()?;
                    let owner = owner.map(|tag| self.subscriber_of(tag)).transpose()?;
                    let counter = owner.zip(before).and_then(|(key, node)| self.subscribers[key].counter_after(node));
                    let node = Node::bound(before.cloned(), event.clone(), member, *number, probability.abs(), counter);
                    (node, index.map_or(start_id(*number, member), |index| latest_starts[index]), probability)
                }
                StoredNode::Fork { branches, latest_start, max_probability } => {
                    let targets = branches.map(|(index, _)| nodes.get(index?));
                    let starts = branches.iter().filter_map(|(index, _)| latest_starts.get((*index)?).copied());
                    (
                        Node::fork(targets, branches[0].1, latest_start, max_probability.abs()),
                        starts.max().unwrap_or(0),
                        max_probability,
                    )
                }
            };
            if signed_probability.is_sign_negative() {
                node.mark_exhausted();
            }
            nodes.push(node);
            latest_starts.push(latest_start);
        }
        Ok((nodes, latest_starts))
    }
}

impl MatcherState {
    /// For each node, the subscription whose run or branch leads to it.
    fn owners(&self) -> Vec<Option<Tag>> {
        let mut owners = vec![None; self.nodes.len()];
        let runs = self.runs.iter().map(|run| (run.tag, run.node));
        let branches = self.branches.iter().flat_map(|(tag, indices)| indices.iter().map(|index| (*tag, *index)));
        for (tag, last) in runs.chain(branches) {
            let mut next = Some(last);
            while let Some(index) = next
                && let Some(owner @ None) = owners.get_mut(index)
            {
                *owner = Some(tag);
                next = if let StoredNode::Bound { before, .. } = self.nodes[index] { before } else { None };
            }
        }
        owners
    }
}
