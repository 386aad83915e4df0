//! The [`Catalog`] of statements, with the indexes that its checks and its users need.

mod authority;
mod catch_up;
mod change;
mod environment;
mod exports;
mod monitors;
mod open_catch_ups;
mod pins;
mod planner;
mod replay;
mod staged;
mod statement;
mod status;
mod stored;
mod timeline;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::{StreamId, Text, Version, fold_case};
use surmise_lang::plan::{LookupTable, TableId, Template};

pub use authority::Authority;
use authority::Unrestricted;
pub use catch_up::{CatchUp, CatchUpChange, CatchUpId, CatchUpSteps, Needs, Part, Target};
pub use change::{Change, Outcome, Proposal, Refusal, RefusalKind};
pub use environment::Environment;
use exports::Exports;
use pins::Pins;
pub use replay::Replay;
use staged::StagedCatalog;
pub use statement::Statement;
pub use status::{Status, Suspension};
pub use stored::StoredChange;
pub(crate) use timeline::RunOn;
pub use timeline::Timeline;

/// The maximum length of a chain of statements in which each reads the one before.
pub(crate) const MAX_DEPTH: u8 = 32;

/// Keeps one copy of each value that statements have in common, with a count of its users.
struct Interner<T>(HashMap<Arc<T>, usize>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Eq + Hash> Interner<T> {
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

/// Decrements the key's count, and removes the key at zero.
pub(crate) fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: K) {
    match counts.entry(key) {
        Entry::Occupied(count) if *count.get() == 1 => {
            count.remove();
        }
        Entry::Occupied(mut count) => *count.get_mut() -= 1,
        Entry::Vacant(_) => {}
    }
}

/// The statements that exist, streams among them, at one version. A catalog checks changes, but runs nothing.
///
/// # Order of calls
///
/// 1. Start from `default()` to run on files, or from `with_environment` on a server.
/// 2. Get a [`Change`] from [`propose`](Self::propose), [`propose_as`](Self::propose_as),
///    [`propose_removal`](Self::propose_removal) or [`propose_statuses`](Self::propose_statuses). Proposing alters
///    nothing, so the change can be discarded.
/// 3. To make the change durable, store [`Change::stored`]. After a restart or on another node, `restore_change` turns
///    that back into the change.
/// 4. [`apply`](Self::apply) the change. It is valid only for the version that it was proposed on, so if another change
///    was applied first, propose again.
/// 5. Apply the same change to every `Engine`, `Router` and `LiveTime`. One that is created later can catch up with
///    [`as_change`](Self::as_change).
#[derive(Default)]
pub struct Catalog {
    environment: Environment,
    version: Version,
    next_id: StreamId,
    by_id: BTreeMap<StreamId, Arc<Statement>>,
    /// The keys are the names after case folding.
    by_name: HashMap<Text, Arc<Statement>>,
    /// How many statements read each stream.
    readers: HashMap<StreamId, usize>,
    /// Pairs of a query and a statement that reads its rows.
    row_readers: BTreeSet<(StreamId, StreamId)>,
    /// How many lookups of running statements read each table.
    table_readers: HashMap<TableId, usize>,
    /// The tables of all statements, each with its number of lookups.
    tables: BTreeMap<(StreamId, TableId), (LookupTable, usize)>,
    catch_ups: BTreeMap<CatchUpId, Arc<CatchUp>>,
    /// The catch-up of each statement that has yet to join the shared engines.
    pending: HashMap<StreamId, CatchUpId>,
    /// Pairs of a published stream and a running monitor of that stream.
    monitors: BTreeSet<(StreamId, StreamId)>,
    /// Pairs of a published stream and a replay of that stream.
    replays: BTreeSet<(StreamId, StreamId)>,
    /// The statements with `INTO WEBHOOK`.
    webhooks: BTreeSet<StreamId>,
    exports: Exports,
    suspended_count: usize,
    counts_by_owner: HashMap<Arc<Text>, usize>,
    /// Pairs of a topic and a stream or replay that reads it.
    streams_by_topic: BTreeSet<(Text, StreamId)>,
    templates: Interner<Template>,
    timelines: Interner<Timeline>,
}

impl Catalog {
    pub fn with_environment(environment: Environment) -> Self {
        Self { environment, ..Self::default() }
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

    /// Finds a statement by its name, in any letter case.
    pub fn find(&self, name: &str) -> Option<&Arc<Statement>> {
        self.by_name.get(&fold_case(name))
    }

    pub fn get(&self, id: StreamId) -> Option<&Arc<Statement>> {
        self.by_id.get(&id)
    }

    /// The statements that were created after `id`, or all of them for `None`, in order of creation.
    pub fn after(&self, id: Option<StreamId>) -> impl Iterator<Item = &Arc<Statement>> {
        self.by_id
            .range((id.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .map(|(_, statement)| statement)
    }

    /// How many statements read the statement with this id.
    pub fn reader_count(&self, id: StreamId) -> usize {
        self.readers.get(&id).copied().unwrap_or(0)
    }

    /// The streams that the statement reads directly, with each replay replaced by its original stream.
    pub fn named_by(&self, statement: &Statement) -> Vec<StreamId> {
        statement.inputs().into_iter().filter_map(|id| self.get(id)).map(|input| input.original()).collect()
    }

    /// The statements that read the statement with this id. The call searches the whole catalog, so use it only for
    /// error messages.
    pub fn readers(&self, id: StreamId) -> impl Iterator<Item = &Arc<Statement>> {
        self.after(None).filter(move |statement| statement.inputs().contains(&id)).take(self.reader_count(id))
    }

    /// Checks CEPSL text with any number of statements. Either all of them are accepted, or none.
    pub fn propose(&self, source: &str) -> Result<Proposal, Refusal> {
        self.propose_as(source, &Unrestricted)
    }

    /// As [`propose`](Self::propose), but within the rights of `author`.
    pub fn propose_as(&self, source: &str, author: &dyn Authority) -> Result<Proposal, Refusal> {
        StagedCatalog::new(self, author).propose(source)
    }

    /// Proposes to pause, suspend or resume statements, by replacing each with a copy that has the new status.
    pub fn propose_statuses(&self, mut statuses: Vec<(Arc<Statement>, Status)>) -> Result<Change, String> {
        statuses.sort_by_key(|(statement, _)| statement.timeline.depth);
        let mut staged = StagedCatalog::new(self, &Unrestricted);
        for (old, status) in statuses {
            let new = staged.recheck(&old.definition.text, old.id, staged.change.version, &Pins::of(&old))?;
            let mut new = Statement { owner: old.owner.clone(), status, language: old.language, ..new };
            if new.status.is_running() && planner::is_born_again(&new, &old) {
                new.born = new.version;
            }
            staged.insert(new);
            staged.change.removed.push(old);
        }
        Ok(self.finish_proposal(staged.change, CatchUpSteps::default()))
    }

    pub fn suspended_count(&self) -> usize {
        self.suspended_count
    }

    /// The streams and replays that read the topic.
    pub fn streams_on(&self, topic: &Text) -> impl Iterator<Item = &Arc<Statement>> + use<'_> {
        let pairs = self.streams_by_topic.range((topic.clone(), StreamId(0))..=(topic.clone(), StreamId(u64::MAX)));
        pairs.filter_map(|&(_, id)| self.get(id))
    }

    /// The tables that statements look up, running or not, in order of stream.
    pub fn tables(&self) -> impl Iterator<Item = &LookupTable> {
        self.tables.values().map(|(table, _)| table)
    }

    /// The statements with `INTO WEBHOOK`.
    pub fn webhooks(&self) -> impl Iterator<Item = &Arc<Statement>> {
        self.webhooks.iter().filter_map(|&id| self.get(id))
    }

    /// The given statements and everything that they read, directly or not, in order of id. A given statement takes
    /// precedence over the catalog's statement with the same id.
    pub fn with_inputs(&self, statements: &[Arc<Statement>]) -> Vec<Arc<Statement>> {
        let mut all: BTreeMap<_, _> = statements.iter().map(|statement| (statement.id, statement.clone())).collect();
        let mut unvisited: Vec<_> = statements.iter().flat_map(|statement| statement.inputs()).collect();
        while let Some(id) = unvisited.pop() {
            if let Some(input) = self.get(id).filter(|_| !all.contains_key(&id)) {
                unvisited.extend(input.inputs());
                all.insert(id, input.clone());
            }
        }
        all.into_values().collect()
    }

    /// Proposes to delete a statement and its replays. Returns `None` while another statement reads it.
    pub fn propose_removal(&self, statement: &Arc<Statement>) -> Option<Change> {
        let change = Change {
            version: Version(self.version.0 + 1),
            removed: [statement].into_iter().chain(self.replays_of(statement)).cloned().collect(),
            next_id: self.next_id,
            ..Change::default()
        };
        (self.reader_count(statement.id) == 0).then(|| self.plan_catch_ups(change, CatchUpSteps::default()))
    }

    /// The replays that were created for a `START FROM` subscription.
    fn replays_of(&self, subscription: &Statement) -> impl Iterator<Item = &Arc<Statement>> {
        let id = subscription.id;
        subscription
            .inputs()
            .into_iter()
            .filter_map(|input| self.get(input))
            .filter(move |input| input.is_replay_for(id))
    }

    /// Moves the catalog to the change's version. The change must have been proposed on the present version.
    pub fn apply(&mut self, change: &Change) {
        self.version = change.version;
        self.next_id = change.next_id;
        // A monitor's entry is found through its stream, which the same change may remove, so the entries go first.
        for statement in &change.removed {
            if let Some(entry) = self.monitor_entry(statement) {
                self.monitors.remove(&entry);
            }
        }
        for statement in &change.removed {
            self.remove(statement);
        }
        for statement in &change.added {
            self.insert(statement);
        }
        self.apply_catch_ups(change);
    }

    /// Removes a statement from every index but `monitors`.
    fn remove(&mut self, statement: &Statement) {
        self.by_id.remove(&statement.id);
        self.by_name.remove(&fold_case(statement.name()));
        self.webhooks.remove(&statement.id);
        self.replays.remove(&(statement.original(), statement.id));
        self.exports.count(statement, -1);
        self.suspended_count -= usize::from(statement.status.suspension().is_some());
        self.timelines.release(&statement.timeline);
        if let Some(owner) = &statement.owner {
            count_down(&mut self.counts_by_owner, owner.clone());
        }
        for input in statement.inputs() {
            count_down(&mut self.readers, input);
            self.row_readers.remove(&(input, statement.id));
        }
        for table in statement.tables() {
            let id = table.id();
            if let Some((table, count @ 2..)) = self.tables.remove(&(table.input.id, id)) {
                self.tables.insert((table.input.id, id), (table, count - 1));
            }
            if statement.status.is_running() {
                count_down(&mut self.table_readers, id);
            }
        }
        if let Some(query) = statement.query() {
            self.templates.release(&query.template);
        }
        if let Some(source) = statement.source() {
            self.streams_by_topic.remove(&(source.topic.clone(), statement.id));
        }
    }

    /// Adds a statement to every index.
    fn insert(&mut self, statement: &Arc<Statement>) {
        if let Some(entry) = self.monitor_entry(statement) {
            self.monitors.insert(entry);
        }
        self.by_id.insert(statement.id, statement.clone());
        self.by_name.insert(fold_case(statement.name()), statement.clone());
        if statement.webhook().is_some() {
            self.webhooks.insert(statement.id);
        }
        if let Some(replay) = &statement.replay {
            self.replays.insert((replay.original, statement.id));
        }
        self.exports.count(statement, 1);
        self.suspended_count += usize::from(statement.status.suspension().is_some());
        self.timelines.acquire(&statement.timeline);
        if let Some(owner) = &statement.owner {
            *self.counts_by_owner.entry(owner.clone()).or_default() += 1;
        }
        for input in statement.inputs() {
            *self.readers.entry(input).or_default() += 1;
            if statement.timeline.depth > 1 && !statement.timeline.sources.contains(&input) {
                self.row_readers.insert((input, statement.id));
            }
        }
        for table in statement.tables() {
            let id = table.id();
            self.tables.entry((table.input.id, id)).or_insert_with(|| (table.clone(), 0)).1 += 1;
            if statement.status.is_running() {
                *self.table_readers.entry(id).or_default() += 1;
            }
        }
        if let Some(query) = statement.query() {
            self.templates.acquire(&query.template);
        }
        if let Some(source) = statement.source() {
            self.streams_by_topic.insert((source.topic.clone(), statement.id));
        }
    }

    /// The change that makes this catalog from an empty one.
    pub fn as_change(&self) -> Change {
        let catch_ups = self.catch_ups().map(|it| CatchUpChange { old: None, new: Some(it.clone()) }).collect();
        Change { next_id: self.next_id, catch_ups, ..Change::of(self.version, self.after(None).cloned().collect()) }
    }
}
