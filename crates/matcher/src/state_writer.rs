//! Turns runs, and the nodes and events behind them, into the sections of a stored state.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::{Event, Value, values_bytes};

use crate::runs::Run;
use crate::shared_buffer::{Link, Node};
use crate::snapshot::{MatcherState, StoredNode, StoredRun};
use crate::subscription::{Subscriber, Tag};

/// A section ends once its runs, nodes and events take about this much memory.
pub(crate) const SECTION_BYTES: usize = 1 << 20;

/// A node's address. Whoever keeps one must also keep the node, or another could take its place.
fn address(node: &Arc<Node>) -> usize {
    Arc::as_ptr(node).addr()
}

/// Builds sections, and writes each shared node and event only once.
#[derive(Default)]
pub(crate) struct StateWriter {
    pub(crate) section: MatcherState,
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
    /// If set, the written nodes that are branches and have yet to be listed as such.
    found_branches: Option<Vec<Arc<Node>>>,
}

impl StateWriter {
    /// A writer that writes with each run the branches that the run leads to.
    pub(crate) fn finding_branches() -> Self {
        Self { found_branches: Some(Vec::new()), ..Self::default() }
    }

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
            if let Some(found) = self.found_branches.as_mut().filter(|_| node.is_branch()) {
                found.push(node.clone());
            }
            self.nodes.insert(address(&node), (index, node));
        }
        self.nodes[&address(root)].0
    }

    pub(crate) fn run(&mut self, run: &Run, subscriber: &Subscriber) {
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
        for node in self.found_branches.as_mut().map(std::mem::take).unwrap_or_default() {
            self.branch(subscriber.tag, &node);
        }
    }

    pub(crate) fn branch(&mut self, tag: Tag, node: &Arc<Node>) {
        let index = self.shared_node(node);
        self.section_bytes += size_of::<usize>();
        match self.section.branches.last_mut() {
            Some((last, indices)) if *last == tag => indices.push(index),
            _ => self.section.branches.push((tag, vec![index])),
        }
    }

    /// Notes a node that is about to become exhausted, which must be written as it was.
    pub(crate) fn note_exhaustion(&mut self, node: &Arc<Node>) {
        if !node.is_exhausted() {
            self.exhausted_since.insert(address(node), node.clone());
        }
    }

    /// Ends the section if it is larger than this.
    pub(crate) fn take_section_over(&mut self, bytes: usize) -> Option<MatcherState> {
        (self.section_bytes > bytes).then(|| {
            self.section_bytes = 0;
            let mut section = std::mem::take(&mut self.section);
            section.flip_indexes(self.event_count, self.node_count);
            section
        })
    }
}
