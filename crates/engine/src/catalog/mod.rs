//! The statements that exist. A change is first proposed, which checks it and alters nothing, and then applied.

mod authority;
mod change;
mod draft;
mod exports;
mod monitors;
mod replay;
mod statement;
mod status;
mod stored;
mod venue;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::{StreamId, Text, Version, fold_case};
use surmise_lang::plan::Template;

pub use authority::Authority;
use authority::Unrestricted;
pub use change::{Change, Ground, Outcome, Proposal, Refusal};
use draft::Draft;
use exports::Exports;
pub use replay::Replay;
pub use statement::{Statement, Timeline};
pub use status::{Status, Suspension};
pub use stored::StoredChange;
pub use venue::Venue;

/// How many statements may stand in one chain, each reading the one before.
pub(crate) const MAX_DEPTH: u8 = 32;

/// One copy of each value that statements have in common, for as long as one uses it.
struct Shared<T>(HashMap<Arc<T>, usize>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Eq + Hash> Shared<T> {
    fn get(&self, value: &T) -> Option<&Arc<T>> {
        self.0.get_key_value(value).map(|(shared, _)| shared)
    }

    fn acquire(&mut self, value: &Arc<T>) {
        *self.0.entry(value.clone()).or_default() += 1;
    }

    fn release(&mut self, value: &Arc<T>) {
        count_down(&mut self.0, value.clone());
    }
}

/// Takes one off a count, and forgets it at zero.
pub(crate) fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: K) {
    match counts.entry(key) {
        Entry::Occupied(count) if *count.get() == 1 => drop(count.remove()),
        Entry::Occupied(mut count) => *count.get_mut() -= 1,
        Entry::Vacant(_) => {}
    }
}

#[derive(Default)]
pub struct Catalog {
    venue: Venue,
    version: Version,
    next_id: StreamId,
    by_id: BTreeMap<StreamId, Arc<Statement>>,
    by_name: HashMap<Text, Arc<Statement>>,
    readers: HashMap<StreamId, usize>,
    /// Each published stream with each of its monitors.
    monitors: BTreeSet<(StreamId, StreamId)>,
    /// Each published stream with each of its replays.
    replays: BTreeSet<(StreamId, StreamId)>,
    webhooks: BTreeSet<StreamId>,
    exports: Exports,
    suspended_count: usize,
    owned: HashMap<Arc<Text>, usize>,
    streams_by_topic: HashMap<Text, usize>,
    templates: Shared<Template>,
    timelines: Shared<Timeline>,
}

impl Catalog {
    pub fn at(venue: Venue) -> Self {
        Self { venue, ..Self::default() }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn find(&self, name: &str) -> Option<&Arc<Statement>> {
        self.by_name.get(&fold_case(name))
    }

    pub fn get(&self, id: StreamId) -> Option<&Arc<Statement>> {
        self.by_id.get(&id)
    }

    /// In order of creation.
    pub fn after(&self, id: Option<StreamId>) -> impl Iterator<Item = &Arc<Statement>> {
        self.by_id
            .range((id.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .map(|(_, statement)| statement)
    }

    /// How many statements read this one.
    pub fn reader_count(&self, id: StreamId) -> usize {
        self.readers.get(&id).copied().unwrap_or(0)
    }

    /// The streams that it names. A replay stands for its original.
    pub fn named_by(&self, statement: &Statement) -> Vec<StreamId> {
        statement.inputs().into_iter().filter_map(|id| self.get(id)).map(|input| input.original()).collect()
    }

    /// Searches the whole catalog, so it suits error messages only.
    pub fn readers(&self, id: StreamId) -> impl Iterator<Item = &Arc<Statement>> {
        self.after(None).filter(move |statement| statement.inputs().contains(&id)).take(self.reader_count(id))
    }

    /// Checks CEPSL text of any number of statements, to be taken all or not at all.
    pub fn propose(&self, source: &str) -> Result<Proposal, Refusal> {
        self.propose_as(source, &Unrestricted)
    }

    pub fn propose_as(&self, source: &str, author: &dyn Authority) -> Result<Proposal, Refusal> {
        Draft::new(self, author).propose(source)
    }

    /// Gives queries other statuses. Each loses its state, and one that is to run starts afresh.
    pub fn propose_statuses(&self, mut statuses: Vec<(Arc<Statement>, Status)>) -> Result<Change, String> {
        statuses.sort_by_key(|(statement, _)| statement.timeline.depth);
        let mut draft = Draft::new(self, &Unrestricted);
        for (old, status) in statuses {
            let new = draft.statement_of(&old.definition.text, old.id, draft.change.version)?;
            draft.insert(Statement { owner: old.owner.clone(), status, language: old.language, ..new });
            draft.change.removed.push(old);
        }
        Ok(draft.change)
    }

    pub fn suspended_count(&self) -> usize {
        self.suspended_count
    }

    /// The statements with `INTO WEBHOOK`.
    pub fn webhooks(&self) -> impl Iterator<Item = &Arc<Statement>> {
        self.webhooks.iter().filter_map(|&id| self.get(id))
    }

    /// These, and all that they read, directly or not. `known` comes before the catalog.
    pub fn with_inputs(&self, known: &[Arc<Statement>]) -> Vec<Arc<Statement>> {
        let mut all: BTreeMap<_, _> = known.iter().map(|statement| (statement.id, statement.clone())).collect();
        let mut wanted: Vec<_> = known.iter().flat_map(|statement| statement.inputs()).collect();
        while let Some(id) = wanted.pop() {
            if let Some(input) = self.get(id).filter(|_| !all.contains_key(&id)) {
                wanted.extend(input.inputs());
                all.insert(id, input.clone());
            }
        }
        all.into_values().collect()
    }

    /// `None` while another statement reads it.
    pub fn propose_removal(&self, statement: &Arc<Statement>) -> Option<Change> {
        let change = Change {
            version: Version(self.version.0 + 1),
            removed: [statement].into_iter().chain(self.replays_of(statement)).cloned().collect(),
            added: Vec::new(),
            next_id: self.next_id,
        };
        (self.reader_count(statement.id) == 0).then_some(change)
    }

    fn replays_of(&self, subscription: &Statement) -> impl Iterator<Item = &Arc<Statement>> {
        let id = subscription.id;
        subscription
            .inputs()
            .into_iter()
            .filter_map(|input| self.get(input))
            .filter(move |input| input.is_replay_for(id))
    }

    /// The change must have been proposed on the present version.
    pub fn apply(&mut self, change: &Change) {
        (self.version, self.next_id) = (change.version, change.next_id);
        for statement in &change.removed {
            self.monitoring(statement).iter().for_each(|pair| _ = self.monitors.remove(pair));
        }
        for statement in &change.removed {
            self.by_id.remove(&statement.id);
            self.webhooks.remove(&statement.id);
            self.replays.remove(&(statement.original(), statement.id));
            self.exports.count(statement, -1);
            self.suspended_count -= usize::from(statement.status.suspension().is_some());
            statement.owner.iter().for_each(|owner| count_down(&mut self.owned, owner.clone()));
            self.by_name.remove(&fold_case(statement.name()));
            statement.inputs().into_iter().for_each(|input| count_down(&mut self.readers, input));
            statement.query().iter().for_each(|query| self.templates.release(&query.template));
            self.timelines.release(&statement.timeline);
            statement.source().iter().for_each(|source| count_down(&mut self.streams_by_topic, source.topic.clone()));
        }
        for statement in &change.added {
            self.monitors.extend(self.monitoring(statement));
            self.by_id.insert(statement.id, statement.clone());
            self.webhooks.extend(statement.webhook().map(|_| statement.id));
            self.replays.extend(statement.replay.as_ref().map(|replay| (replay.original, statement.id)));
            self.exports.count(statement, 1);
            self.suspended_count += usize::from(statement.status.suspension().is_some());
            statement.owner.iter().for_each(|owner| *self.owned.entry(owner.clone()).or_default() += 1);
            self.by_name.insert(fold_case(statement.name()), statement.clone());
            statement.inputs().into_iter().for_each(|input| *self.readers.entry(input).or_default() += 1);
            statement.query().iter().for_each(|query| self.templates.acquire(&query.template));
            self.timelines.acquire(&statement.timeline);
            statement
                .source()
                .iter()
                .for_each(|source| *self.streams_by_topic.entry(source.topic.clone()).or_default() += 1);
        }
    }

    /// The change that makes this catalog from an empty one.
    pub fn as_change(&self) -> Change {
        Change { next_id: self.next_id, ..Change::of(self.version, self.after(None).cloned().collect()) }
    }
}
