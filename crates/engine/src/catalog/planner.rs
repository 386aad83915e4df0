//! Decides which statements of a change must catch up, and what the change does to the catch-ups that are open.
//!
//! Invariant: the result depends only on the catalog and the change, so every node derives it from the catalog log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use surmise_event::{StreamId, Version};
use surmise_lang::plan::{Memory, Start, TableId};

use super::catch_up::{CatchUp, CatchUpChange, CatchUpId, CatchUpSteps, Needs, Part, Target};
use super::{Catalog, Change, Environment, Statement, Status, Suspension};

/// A change gets up to this many readings so that each statement goes back no further than its own birth.
const MAX_EXACT_READINGS: usize = 32;

type ById = HashMap<StreamId, Arc<Statement>>;

fn by_id(statements: &[Arc<Statement>]) -> ById {
    statements.iter().map(|statement| (statement.id, statement.clone())).collect()
}

/// The statements and all that they read, each after its inputs.
fn with_inputs<'a>(
    statements: impl Iterator<Item = &'a Arc<Statement>>,
    find: impl Fn(StreamId) -> Option<&'a Arc<Statement>>,
) -> Vec<Arc<Statement>> {
    let mut all = BTreeMap::from_iter(statements.map(|statement| (statement.id, statement)));
    let mut unvisited = Vec::from_iter(all.values().flat_map(|statement| statement.inputs()));
    while let Some(id) = unvisited.pop() {
        if let Some(input) = find(id).filter(|_| !all.contains_key(&id)) {
            unvisited.extend(input.inputs());
            all.insert(id, input);
        }
    }
    Change::of(Version::default(), all.into_values().cloned().collect()).added
}

/// The statement's `START FROM`, if that is in the past.
fn past_start(statement: &Statement) -> Option<Start> {
    statement.query()?.start().filter(|&start| start != Start::Now)
}

/// Whether a definition that follows `old` starts with no memory of earlier events.
fn starts_afresh(new: &Statement, old: &Statement) -> bool {
    let is_same = new.definition.fingerprint == old.definition.fingerprint;
    // It is here only because a statement that it reads catches up.
    if is_same && old.status.is_running() {
        return false;
    }
    // The state that catching up would rebuild is what passed the budget.
    let was_too_costly = is_same && matches!(old.status.suspension(), Some(Suspension::OverBudget(_)));
    let has_learned = old.status.is_paused() && new.keeps_learning_of(old);
    was_too_costly || has_learned || new.query().and_then(|query| query.start()) == Some(Start::Now)
}

/// Whether a definition that follows `old` owes nothing to the events that `old` has seen.
pub(super) fn is_born_again(new: &Statement, old: &Statement) -> bool {
    starts_afresh(new, old) && !new.keeps_learning_of(old)
}

/// The statements as a catch-up runs them. The rows that a paused one has given are still in its readers' memory.
fn as_copies(statements: Vec<Arc<Statement>>) -> Vec<Arc<Statement>> {
    let running = |it: &Statement| Arc::new(Statement { status: Status::Running, ..it.clone() });
    statements.into_iter().map(|it| if it.status.is_paused() { running(&it) } else { it }).collect()
}

impl Catalog {
    /// Completes a proposed change. The readers of a statement that catches up need its rows in time, so they are
    /// replaced with themselves, and catch up beside it.
    pub(super) fn finish_proposal(&self, mut change: Change, steps: CatchUpSteps) -> Change {
        change.added.sort_by_key(|statement| statement.timeline.depth);
        while self.may_catch_up() && !change.removed.is_empty() {
            let planner = Planner::new(self, &change);
            let readers = planner.targets().into_iter().flat_map(|target| self.row_readers_of(target.id));
            let mut added = by_id(&change.added);
            let mut has_grown = false;
            for old in Vec::from_iter(readers) {
                let latest = added.get(&old.id).unwrap_or(old);
                if latest.status.is_running() && latest.version != change.version {
                    let new = Arc::new(Statement { version: change.version, ..Statement::clone(latest) });
                    if added.insert(old.id, new).is_none() {
                        change.removed.push(old.clone());
                    }
                    has_grown = true;
                }
            }
            if !has_grown {
                break;
            }
            change.added = added.into_values().collect();
            change.added.sort_by_key(|statement| (statement.timeline.depth, statement.id));
        }
        self.plan_catch_ups(change, steps)
    }

    /// Adds what the change and these steps do to catch-ups.
    pub(super) fn plan_catch_ups(&self, change: Change, steps: CatchUpSteps) -> Change {
        let catch_ups = if self.may_catch_up() { Planner::new(self, &change).plan(&steps) } else { Vec::new() };
        Change { catch_ups, steps: Some(steps), ..change }
    }

    /// Files are read once, so there is nothing to catch up from.
    fn may_catch_up(&self) -> bool {
        !matches!(self.environment, Environment::Files)
    }
}

struct Planner<'a> {
    /// The catalog before the change.
    catalog: &'a Catalog,
    change: &'a Change,
    removed: ById,
    /// Filled only if something must be planned, since a change may add a million statements.
    added: ById,
}

/// Targets that read one another, or that can share a reading.
#[derive(Default)]
struct Group {
    targets: Vec<(Arc<Statement>, Target)>,
    needs: Needs,
    is_blocked: bool,
}

impl Group {
    fn add(&mut self, other: Self) {
        self.targets.extend(other.targets);
        self.needs.add(other.needs);
        self.is_blocked |= other.is_blocked;
    }

    /// Groups with the same key can share a reading. Unless it is `exact`, a bounded memory may reach back to before
    /// its statement was born.
    fn sharing_key(&self, exact: bool) -> impl Ord + use<> {
        let Needs { starts, memory, births, looked_up } = &self.needs;
        let sources = BTreeSet::from_iter(self.targets.iter().flat_map(|(it, _)| &it.timeline.sources).copied());
        let exact_births = memory.map(|memory| (exact || memory == Memory::Unbounded).then(|| births.clone()));
        (sources, starts.clone(), exact_births, looked_up.clone(), self.is_blocked)
    }
}

impl<'a> Planner<'a> {
    fn new(catalog: &'a Catalog, change: &'a Change) -> Self {
        Self { catalog, change, removed: by_id(&change.removed), added: ById::default() }
    }

    /// The statement with this id after the change.
    fn find(&self, id: StreamId) -> Option<&Arc<Statement>> {
        self.added.get(&id).or_else(|| self.catalog.get(id).filter(|_| !self.removed.contains_key(&id)))
    }

    fn is_pending(&self, id: StreamId) -> bool {
        self.catalog.pending.contains_key(&id)
    }

    /// The added statements that must catch up, each after its inputs.
    fn targets(&self) -> Vec<&'a Arc<Statement>> {
        let mut loaded = HashMap::<TableId, bool>::default();
        let mut ids = HashSet::default();
        let mut targets = Vec::new();
        for new in self.change.added.iter().filter(|added| added.version == self.change.version) {
            let Some(query) = new.running_query() else { continue };
            let by_predecessor = match self.removed.get(&new.id) {
                None => past_start(new).is_some(),
                Some(old) if old.status.is_running() => {
                    // Rows may be on their way to the cell of the old definition.
                    old.needs_order() || new.needs_order() || old.timeline.depth > 1 || self.is_pending(old.id)
                }
                Some(old) => new.needs_order() && !starts_afresh(new, old),
            };
            let is_behind = |input: &StreamId| ids.contains(input) || self.is_pending(*input);
            let mut tables = new.tables().iter().map(|table| table.id());
            if by_predecessor
                || query.template.ordered_lookups().next().is_some()
                || new.timeline.depth > 1 && new.event_inputs().iter().any(is_behind)
                || !tables.all(|id| *loaded.entry(id).or_insert_with(|| self.catalog.has_loaded(id)))
            {
                ids.insert(new.id);
                targets.push(new);
            }
        }
        targets
    }

    fn plan(mut self, steps: &CatchUpSteps) -> Vec<CatchUpChange> {
        let targets = self.targets();
        let open = &self.catalog.catch_ups;
        if !targets.is_empty() || !open.is_empty() && !self.removed.is_empty() {
            self.added = by_id(&self.change.added);
        }
        let mut shared = BTreeMap::<_, Group>::new();
        let groups = self.connected_groups(&targets);
        let exact = BTreeSet::from_iter(groups.iter().map(|group| group.sharing_key(true))).len() <= MAX_EXACT_READINGS;
        for group in groups {
            shared.entry(group.sharing_key(exact)).or_default().add(group);
        }
        let opened = Vec::from_iter(shared.into_values().zip(0..).map(|(group, index)| self.open(group, index)));
        let successors = opened.iter().flat_map(|it| it.pending().map(|statement| (statement.id, it.id))).collect();
        let mut changes = Vec::new();
        for old in open.values() {
            let new = if steps.closed.contains(&old.id) {
                None
            } else if steps.extended.contains(&old.id) {
                Some(CatchUp {
                    version: self.change.version,
                    round: self.change.version,
                    is_blocked: false,
                    ..CatchUp::clone(old)
                })
            } else if self.is_touched(old) {
                self.update(old, &successors)
            } else {
                continue;
            };
            changes.push(CatchUpChange { old: Some(old.clone()), new: new.map(Arc::new) });
        }
        changes.extend(opened.into_iter().map(|new| CatchUpChange { old: None, new: Some(Arc::new(new)) }));
        changes
    }

    /// Puts each target in one group with the targets that it reads.
    fn connected_groups(&self, targets: &[&Arc<Statement>]) -> Vec<Group> {
        let mut groups: Vec<Group> = Vec::new();
        let mut indexes = HashMap::<StreamId, usize>::default();
        let mut emitting = HashSet::default();
        for &new in targets {
            let inputs = new.event_inputs();
            let old = self.removed.get(&new.id);
            let emits_history =
                old.is_none() && (past_start(new).is_some() || inputs.iter().any(|input| emitting.contains(input)));
            emitting.extend(emits_history.then_some(new.id));
            let is_fresh = old.map_or(!emits_history, |old| starts_afresh(new, old));
            let target = Target { is_fresh, has_predecessor: old.is_some(), successor: None };
            let closure = as_copies(with_inputs([new].into_iter(), |id| self.find(id)));
            let is_blocked = closure.iter().any(|it| self.is_pending(it.id) && it.version != self.change.version);
            let own = Group {
                needs: self.needs(new, target, &closure, is_blocked),
                targets: vec![(new.clone(), target)],
                is_blocked,
            };
            let mut read = Vec::from_iter(inputs.iter().filter_map(|input| indexes.get(input).copied()));
            read.sort_by_key(|&index| (groups[index].targets.len(), index));
            read.dedup();
            let largest = read.pop().unwrap_or_else(|| {
                groups.push(Group::default());
                groups.len() - 1
            });
            for smaller in Vec::from_iter(read.into_iter().map(|index| std::mem::take(&mut groups[index])).chain([own]))
            {
                indexes.extend(smaller.targets.iter().map(|(statement, _)| (statement.id, largest)));
                groups[largest].add(smaller);
            }
        }
        groups.retain(|group| !group.targets.is_empty());
        groups
    }

    /// What one target needs of the kept events. `closure` ends with the target, after all that it reads.
    fn needs(&self, new: &Statement, target: Target, closure: &[Arc<Statement>], is_blocked: bool) -> Needs {
        let mut needs = Needs::of_memory(closure, !target.is_fresh);
        let memory = needs.memory.take();
        match past_start(new) {
            _ if target.is_fresh => needs.remember(memory.filter(|_| is_blocked || !needs.looked_up.is_empty())),
            start if !target.has_predecessor => needs.starts.extend(start),
            // A filter is not worth a long reading of its inputs. It takes over with their live rows instead.
            _ if !new.needs_order()
                && !is_blocked
                && needs.looked_up.is_empty()
                && !matches!(memory, Some(Memory::Span(_))) => {}
            Some(start) if memory == Some(Memory::Unbounded) => _ = needs.starts.insert(start),
            _ => needs.remember(memory.filter(|_| !needs.births.is_empty())),
        }
        // The cut may come before events of the history that the predecessor has yet to read.
        let earlier = self.catalog.catch_up_of(new.id).filter(|_| !target.is_fresh);
        needs.starts.extend(earlier.into_iter().flat_map(|earlier| &earlier.needs.starts));
        needs
    }

    fn open(&self, Group { targets, needs, is_blocked }: Group, index: u32) -> CatchUp {
        let version = self.change.version;
        let parts = HashMap::from_iter(targets.iter().map(|(statement, target)| (statement.id, Part::Target(*target))));
        let members = as_copies(with_inputs(targets.iter().map(|(statement, _)| statement), |id| self.find(id)));
        let members = members.into_iter().map(|it| (it.clone(), parts.get(&it.id).copied().unwrap_or(Part::Input)));
        // The times of unrelated streams cannot share a cut.
        let retiring = targets.iter().filter_map(|(new, _)| {
            let old = self.removed.get(&new.id).filter(|old| old.status.is_running() && !self.is_pending(old.id))?;
            old.timeline.sources.iter().any(|source| new.timeline.sources.contains(source)).then_some(old)
        });
        let (retiring, retiring_inputs) = self.keep_retiring(retiring, |id| self.catalog.get(id));
        let id = CatchUpId { version, index };
        CatchUp {
            id,
            version,
            round: version,
            is_blocked,
            needs,
            members: members.collect(),
            retiring,
            retiring_inputs,
        }
    }

    /// Whether the change deletes the statement, or gives it a definition that its old readers could not read.
    fn breaks_readers_of(&self, id: StreamId) -> bool {
        self.removed.get(&id).is_some_and(|old| self.added.get(&id).is_none_or(|new| !new.suits_readers_of(old)))
    }

    /// The ids of those old definitions that the change leaves without an input. Each must come after its inputs.
    fn orphans<'s>(&self, statements: impl Iterator<Item = &'s Arc<Statement>>) -> HashSet<StreamId> {
        let mut orphans = HashSet::default();
        for statement in statements {
            if statement.inputs().into_iter().any(|input| orphans.contains(&input) || self.breaks_readers_of(input)) {
                orphans.insert(statement.id);
            }
        }
        orphans
    }

    /// Returns the retiring definitions that can go on, and all else that they read.
    fn keep_retiring<'s>(
        &self,
        retiring: impl Iterator<Item = &'s Arc<Statement>>,
        find: impl Fn(StreamId) -> Option<&'s Arc<Statement>>,
    ) -> (Vec<Arc<Statement>>, Vec<Arc<Statement>>) {
        let mut retiring =
            Vec::from_iter(retiring.filter(|it| self.find(it.id).is_some_and(|new| new.status.is_running())));
        let orphans = self.orphans(with_inputs(retiring.iter().copied(), &find).iter());
        retiring.retain(|statement| !orphans.contains(&statement.id));
        let ids = HashSet::from_iter(retiring.iter().map(|statement| statement.id));
        with_inputs(retiring.into_iter(), find).into_iter().partition(|statement| ids.contains(&statement.id))
    }

    fn is_touched(&self, catch_up: &CatchUp) -> bool {
        let mut all = catch_up.statements().chain(&catch_up.retiring).chain(&catch_up.retiring_inputs);
        !self.removed.is_empty() && all.any(|statement| self.removed.contains_key(&statement.id))
    }

    /// The catch-up after the change has replaced, paused or deleted some of its statements. `None` if nothing is left
    /// for it to do.
    fn update(&self, old: &CatchUp, successors: &HashMap<StreamId, CatchUpId>) -> Option<CatchUp> {
        let orphans = self.orphans(old.statements());
        let mut members = HashMap::default();
        for (statement, part) in old.members.iter().filter(|(statement, _)| !orphans.contains(&statement.id)) {
            let member = match (*part, self.find(statement.id)) {
                (Part::Input, _) => (statement.clone(), Part::Input),
                (Part::Target(_), None) => continue,
                (Part::Target(_), Some(new)) if !new.status.is_running() => {
                    (Arc::new(Statement { status: new.status.clone(), ..Statement::clone(statement) }), Part::Input)
                }
                (part, Some(new)) if new.version == statement.version => (new.clone(), part),
                (Part::Target(target), Some(_)) => {
                    let successor = target.successor.or(successors.get(&statement.id).copied());
                    (statement.clone(), Part::Target(Target { successor, ..target }))
                }
            };
            members.insert(statement.id, member);
        }
        let targets = members.values().filter(|(_, part)| *part != Part::Input).map(|(statement, _)| statement);
        let kept = with_inputs(targets, |id| members.get(&id).map(|(statement, _)| statement));
        let members = Vec::from_iter(kept.iter().map(|statement| members[&statement.id].clone()));
        let inputs = by_id(&old.retiring_program().added);
        let (retiring, retiring_inputs) = self.keep_retiring(old.retiring.iter(), |id| inputs.get(&id));
        let has_work = !members.is_empty() || !retiring.is_empty();
        has_work.then(|| CatchUp {
            version: self.change.version,
            members,
            retiring,
            retiring_inputs,
            needs: old.needs.clone(),
            ..*old
        })
    }
}
