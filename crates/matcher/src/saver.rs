//! Saves a matcher's runs section by section, while events go on moving them.
//!
//! Invariant: the sections hold the runs as they were at [`Matcher::begin_save`]. A run that is about to change or end
//! is saved first, and a later run is left out. Nodes change only by becoming exhausted, which is noted.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use surmise_event::{Event, StreamId, Value, values_bytes};

use crate::matcher::Matcher;
use crate::runs::Run;
use crate::shared_buffer::{Link, Node};
use crate::snapshot::{MatcherState, StoredNode, StoredRun};
use crate::subscription::{Subscriber, SubscriberKey, Tag};

/// A section ends once its runs, nodes and events take about this much memory.
const SECTION_BYTES: usize = 1 << 20;
/// A section also ends at each multiple of this among the timers, so that a change of one run moves no later boundary.
const SECTION_TIMERS: usize = 2_048;

/// A node's address. Whoever keeps one must also keep the node, or another could take its place.
fn address(node: &Arc<Node>) -> usize {
    Arc::as_ptr(node).addr()
}

/// Builds sections, and writes each shared node and event only once.
#[derive(Default)]
struct StateWriter {
    section: MatcherState,
    section_bytes: usize,
    node_count: usize,
    event_count: usize,
    /// The index of each written node that something else may lead to, by its address.
    nodes: HashMap<usize, (usize, Arc<Node>)>,
    /// The index of each written event that has other holders. The key is its sequence number and the address of its
    /// values, because each statement with `LOOKUP`s has its own copy of an event.
    events: HashMap<(u64, usize), usize>,
    /// The nodes that have become exhausted since the save began, by address.
    exhausted_since: HashMap<usize, Arc<Node>>,
}

impl StateWriter {
    fn event(&mut self, number: u64, event: &Event) -> usize {
        let key = (number, event.values().as_ptr().addr());
        if event.is_shared() {
            let index = *self.events.entry(key).or_insert(self.event_count);
            if index < self.event_count {
                return index;
            }
        } else if let Some(index) = self.events.remove(&key) {
            return index;
        }
        self.section_bytes += event.bytes();
        self.section.events.push((number, event.clone()));
        self.event_count += 1;
        self.event_count - 1
    }

    /// Writes one node, given the indexes of those that it points at, and returns its own.
    fn push_node(&mut self, node: &Arc<Node>, targets: [Option<usize>; 2]) -> usize {
        let is_exhausted = node.is_exhausted() && !self.exhausted_since.contains_key(&address(node));
        let sign = if is_exhausted { -1.0 } else { 1.0 };
        let stored = match &node.link {
            Link::Bound { event, number, probability, .. } => StoredNode::Bound {
                event: self.event(*number, event),
                member: node.member(),
                probability: sign * probability,
                before: targets[0],
            },
            Link::Fork { skip_probability, .. } => StoredNode::Fork {
                branches: [(targets[0], *skip_probability), (targets[1], 1.0)],
                latest_start: node.latest_start,
                max_probability: sign * node.max_probability,
            },
        };
        self.section_bytes += size_of::<StoredNode>();
        self.section.nodes.push(stored);
        self.node_count += 1;
        self.node_count - 1
    }

    /// Writes a run's last node and all behind it, and returns its index. Most histories are a chain that nothing else
    /// points at, whose nodes need not be remembered.
    fn history(&mut self, last: &Arc<Node>) -> usize {
        let mut own = SmallVec::<[&Arc<Node>; 8]>::new();
        let mut next = Some(last);
        while let Some(node) = next.filter(|node| Arc::strong_count(node) == 1 && Arc::weak_count(node) == 0)
            && let Link::Bound { before, .. } = &node.link
        {
            own.push(node);
            next = before.as_ref();
        }
        let shared = next.map(|node| self.shared_node(node));
        let index = own.into_iter().rfold(shared, |before, node| Some(self.push_node(node, [before, None])));
        index.expect("a history has a node")
    }

    /// Writes a node and all behind it, and returns its index. It does not recurse, since a history may be very long.
    fn shared_node(&mut self, root: &Arc<Node>) -> usize {
        let mut stack = vec![root.clone()];
        while let Some(node) = stack.pop() {
            if self.nodes.contains_key(&address(&node)) {
                continue;
            }
            let targets = match &node.link {
                Link::Bound { before, .. } => [before.clone(), None],
                Link::Fork { branches, .. } => [branches[0].upgrade(), branches[1].upgrade()],
            };
            let index_of = |target: &Option<Arc<Node>>| Some(self.nodes.get(&address(target.as_ref()?))?.0);
            if let Some(unwritten) = targets.iter().find(|target| target.is_some() && index_of(target).is_none()) {
                stack.push(node);
                stack.extend(unwritten.clone());
                continue;
            }
            let index = self.push_node(&node, targets.each_ref().map(index_of));
            self.nodes.insert(address(&node), (index, node));
        }
        self.nodes[&address(root)].0
    }

    fn run(&mut self, run: &Run, subscriber: &Subscriber) {
        let start = if subscriber.automaton.uses_search() && run.history.has_forks() {
            run.data.first_deadline.micros().cast_unsigned()
        } else {
            run.start
        };
        let node = self.history(&run.history.node);
        let key_bytes: usize = run.data.key.iter().map(Value::heap_bytes).sum();
        self.section_bytes += size_of::<StoredRun>() + key_bytes + values_bytes(&run.data.registers);
        self.section.runs.push(StoredRun {
            tag: subscriber.tag,
            state: run.state,
            progress: run.progress,
            key: run.data.key.clone(),
            registers: run.data.registers.clone(),
            node,
            skip_probability: run.history.skip_probability,
            start,
        });
    }

    fn branch(&mut self, tag: Tag, node: &Arc<Node>) {
        let index = self.shared_node(node);
        self.section_bytes += size_of::<usize>();
        match self.section.branches.last_mut() {
            Some((last, indices)) if *last == tag => indices.push(index),
            _ => self.section.branches.push((tag, vec![index])),
        }
    }
}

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
        if !node.is_exhausted() {
            self.writer.exhausted_since.insert(address(node), node.clone());
        }
    }

    fn seal_over(&mut self, bytes: usize) {
        if self.writer.section_bytes > bytes {
            self.writer.section_bytes = 0;
            let mut section = std::mem::take(&mut self.writer.section);
            section.flip_indexes(self.writer.event_count, self.writer.node_count);
            self.sections.push_back(section);
        }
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
