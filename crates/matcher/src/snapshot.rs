//! A matcher's runs as plain data. Indexes and automata are not stored: they follow from the subscriptions.
//! A change to these types, or to how states and readings are numbered, needs a new snapshot format.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use surmise_event::{Event, Key, StreamId, Timestamp, Value};

use crate::matcher::Matcher;
use crate::recall::Recall;
use crate::runs::{Carried, Filing, Run, Slots};
use crate::subscription::{SubscriberKey, Tag};
use crate::trail::{Link, Node, Trail, start_of};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MatcherState {
    clock: u64,
    /// Each with its number.
    events: Vec<(u64, Event)>,
    /// A node comes after those that it points at.
    nodes: Vec<StoredNode>,
    runs: Vec<StoredRun>,
    branches: Vec<(Tag, Vec<usize>)>,
    recalls: HashMap<StreamId, Recall>,
}

/// The `chance` or `best` of a spent node is negated. The chance of a fork's second branch is always 1.
#[derive(Debug, Serialize, Deserialize)]
enum StoredNode {
    Bound { event: usize, member: usize, chance: f64, before: Option<usize> },
    Fork { branches: [(Option<usize>, f64); 2], latest_start: Timestamp, best: f64 },
}

#[derive(Debug, Serialize, Deserialize)]
struct StoredRun {
    tag: Tag,
    state: u32,
    progress: u32,
    key: Key,
    readings: Slots,
    node: usize,
    passed_over: f64,
    /// For a trail that is searched and has forks, its first deadline instead. The start then follows from its nodes.
    start: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stored runs do not fit the statements that they are for")]
pub struct StateMismatch;

#[derive(Default)]
struct Writer {
    state: MatcherState,
    nodes: HashMap<*const Node, usize>,
    /// By number and address: each statement with lookups has its own copy of an event.
    events: HashMap<(u64, *const Value), usize>,
}

impl Writer {
    /// Uses a stack of its own, since a trail may be far longer than the call stack is deep.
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
            let place = |target: &Option<Arc<Node>>| self.nodes.get(&Arc::as_ptr(target.as_ref()?)).copied();
            if let Some(unwritten) = targets.iter().find(|target| target.is_some() && place(target).is_none()) {
                stack.push(node);
                stack.extend(unwritten.clone());
                continue;
            }
            let sign = if node.is_spent() { -1.0 } else { 1.0 };
            let stored = match &node.link {
                Link::Bound { event, number, chance, .. } => {
                    let event = *self.events.entry((*number, event.values().as_ptr())).or_insert_with(|| {
                        self.state.events.push((*number, event.clone()));
                        self.state.events.len() - 1
                    });
                    StoredNode::Bound {
                        event,
                        member: node.member(),
                        chance: sign * chance,
                        before: place(&targets[0]),
                    }
                }
                Link::Fork { passed_over, .. } => {
                    let branches = [(place(&targets[0]), *passed_over), (place(&targets[1]), 1.0)];
                    StoredNode::Fork { branches, latest_start: node.latest_start, best: sign * node.best }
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
        let mut writer = Writer::default();
        writer.state.clock = self.clock;
        writer.state.recalls = self.recalls.clone();
        for run in self.runs.all.values().filter(|run| !self.subscribers[run.subscriber].is_retired()) {
            let tag = self.subscribers[run.subscriber].tag;
            let node = writer.node(&run.trail.node);
            let key = run.carried.key.clone();
            let readings = run.carried.readings.clone();
            let passed_over = run.trail.passed_over;
            let start = match self.subscribers[run.subscriber].automaton.searches() && run.trail.has_forks() {
                true => run.carried.first_deadline.micros().cast_unsigned(),
                false => run.start,
            };
            writer.state.runs.push(StoredRun {
                tag,
                state: run.state,
                progress: run.progress,
                key,
                readings,
                node,
                passed_over,
                start,
            });
        }
        for subscriber in self.subscribers.values().filter(|subscriber| !subscriber.branches.is_empty()) {
            let branches = subscriber.branches.iter().map(|node| writer.node(node)).collect();
            writer.state.branches.push((subscriber.tag, branches));
        }
        writer.state
    }

    /// For a matcher that has the subscriptions of the saved one, and has seen no event.
    pub fn load(&mut self, state: MatcherState) -> Result<(), StateMismatch> {
        let (nodes, latest_starts) = self.load_nodes(&state)?;
        self.clock = state.clock;
        self.recalls = state.recalls;
        for (tag, places) in state.branches {
            let subscriber = self.subscriber_of(tag)?;
            for place in places {
                self.subscribers[subscriber].add_branch(nodes.get(place).ok_or(StateMismatch)?);
            }
        }
        for StoredRun { tag, state, progress, key, readings, node, passed_over, mut start } in state.runs {
            let subscriber = self.subscriber_of(tag)?;
            let automaton = &self.subscribers[subscriber].automaton;
            if automaton.states.get(state as usize).is_none_or(|state| state.live.len() != readings.len()) {
                return Err(StateMismatch);
            }
            let mut carried = Box::new(Carried { key, readings, ..Carried::default() });
            let trail = Trail { node: nodes.get(node).ok_or(StateMismatch)?.clone(), passed_over };
            if automaton.searches() && trail.has_forks() {
                carried.first_deadline = Timestamp::clamped(start.cast_signed());
                start = latest_starts[node];
            }
            let run = Run { subscriber, state, progress, carried, trail, start, filing: Filing::default() };
            // A snapshot may hold alike runs apart, and a long list of those would slow every later merge.
            self.runs.admit(run, &mut self.subscribers, Timestamp::BEGINNING);
        }
        Ok(())
    }

    fn subscriber_of(&self, tag: Tag) -> Result<SubscriberKey, StateMismatch> {
        self.by_tag.get(&tag).copied().ok_or(StateMismatch)
    }

    /// The nodes, and the latest start behind each.
    fn load_nodes(&self, state: &MatcherState) -> Result<(Vec<Arc<Node>>, Vec<u64>), StateMismatch> {
        let mut nodes: Vec<Arc<Node>> = Vec::with_capacity(state.nodes.len());
        let mut latest_starts: Vec<u64> = Vec::with_capacity(state.nodes.len());
        for (stored, owner) in state.nodes.iter().zip(state.owners()) {
            let (node, latest_start, signed) = match *stored {
                StoredNode::Bound { event, member, chance, before: place } => {
                    let (number, event) = state.events.get(event).ok_or(StateMismatch)?;
                    let before = place.map(|place| nodes.get(place).ok_or(StateMismatch)).transpose()?;
                    let owner = owner.map(|tag| self.subscriber_of(tag)).transpose()?;
                    let counter = owner.zip(before).and_then(|(key, node)| self.subscribers[key].counter_after(node));
                    let node = Node::bound(before.cloned(), event.clone(), member, *number, chance.abs(), counter);
                    (node, place.map_or(start_of(*number, member), |place| latest_starts[place]), chance)
                }
                StoredNode::Fork { branches, latest_start, best } => {
                    let targets = branches.map(|(place, _)| nodes.get(place?));
                    let starts = branches.iter().filter_map(|(place, _)| latest_starts.get((*place)?).copied());
                    (Node::fork(targets, branches[0].1, latest_start, best.abs()), starts.max().unwrap_or(0), best)
                }
            };
            if signed.is_sign_negative() {
                node.mark_spent();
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
        let branches = self.branches.iter().flat_map(|(tag, places)| places.iter().map(|place| (*tag, *place)));
        for (tag, last) in runs.chain(branches) {
            let mut next = Some(last);
            while let Some(place) = next
                && let Some(owner @ None) = owners.get_mut(place)
            {
                *owner = Some(tag);
                next = if let StoredNode::Bound { before, .. } = self.nodes[place] { before } else { None };
            }
        }
        owners
    }
}
