//! A matcher's runs as plain data. Indexes and automata are not stored: they follow from the subscriptions.
//! A change to these types, or to how states and readings are numbered, needs a new snapshot format.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use surmise_event::{Event, Key, StreamId, Timestamp, Value};

use crate::matcher::Matcher;
use crate::recall::Recall;
use crate::runs::{Carried, Filing, Run, Slots};
use crate::subscription::Tag;
use crate::trail::{Link, Node, Trail};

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
                Link::Fork(branches) => [branches[0].0.upgrade(), branches[1].0.upgrade()],
            };
            let place = |target: &Option<Arc<Node>>| self.nodes.get(&Arc::as_ptr(target.as_ref()?)).copied();
            if let Some(unwritten) = targets.iter().find(|target| target.is_some() && place(target).is_none()) {
                stack.push(node);
                stack.extend(unwritten.clone());
                continue;
            }
            let stored = match &node.link {
                Link::Bound { event, member, number, chance, .. } => {
                    let event = *self.events.entry((*number, event.values().as_ptr())).or_insert_with(|| {
                        self.state.events.push((*number, event.clone()));
                        self.state.events.len() - 1
                    });
                    StoredNode::Bound { event, member: *member, chance: *chance, before: place(&targets[0]) }
                }
                Link::Fork(branches) => {
                    let branches = [0, 1].map(|side| (place(&targets[side]), branches[side].1));
                    StoredNode::Fork { branches, latest_start: node.latest_start, best: node.best }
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
        (writer.state.clock, writer.state.recalls) = (self.clock, self.recalls.clone());
        for run in self.runs.all.values().filter(|run| !self.subscribers[run.subscriber].is_retired()) {
            let (tag, node) = (self.subscribers[run.subscriber].tag, writer.node(&run.trail.node));
            let (key, readings, passed_over) =
                (run.carried.key.clone(), run.carried.readings.clone(), run.trail.passed_over);
            writer.state.runs.push(StoredRun {
                tag,
                state: run.state,
                progress: run.progress,
                key,
                readings,
                node,
                passed_over,
                start: run.start,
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
        (self.clock, self.recalls) = (state.clock, state.recalls);
        let mut nodes: Vec<Arc<Node>> = Vec::with_capacity(state.nodes.len());
        let at = |nodes: &[Arc<Node>], place: usize| nodes.get(place).cloned().ok_or(StateMismatch);
        for stored in state.nodes {
            nodes.push(match stored {
                StoredNode::Bound { event, member, chance, before } => {
                    let (number, event) = state.events.get(event).ok_or(StateMismatch)?;
                    Node::bound(
                        before.map(|place| at(&nodes, place)).transpose()?,
                        event.clone(),
                        member,
                        *number,
                        chance,
                    )
                }
                StoredNode::Fork { branches, latest_start, best } => {
                    let target = |place: Option<usize>| {
                        place.and_then(|place| nodes.get(place)).map_or(Weak::new(), Arc::downgrade)
                    };
                    Node::fork(branches.map(|(place, chance)| (target(place), chance)), latest_start, best)
                }
            });
        }
        for (tag, places) in state.branches {
            let subscriber = *self.by_tag.get(&tag).ok_or(StateMismatch)?;
            self.subscribers[subscriber].branches =
                places.into_iter().map(|place| at(&nodes, place)).collect::<Result<_, _>>()?;
        }
        for StoredRun { tag, state, progress, key, readings, node, passed_over, start } in state.runs {
            let subscriber = *self.by_tag.get(&tag).ok_or(StateMismatch)?;
            let automaton = &self.subscribers[subscriber].automaton;
            if automaton.states.get(state as usize).is_none_or(|state| state.live.len() != readings.len()) {
                return Err(StateMismatch);
            }
            let carried = Box::new(Carried { key, readings });
            let trail = Trail { node: at(&nodes, node)?, passed_over };
            self.runs.insert(
                Run { subscriber, state, progress, carried, trail, start, filing: Filing::default() },
                &mut self.subscribers,
            );
        }
        Ok(())
    }
}
