//! A catch-up, as the catalog has it: some statements that run in private engines, over the kept events and then over
//! the live ones, until the shared engines take them over. `docs/architecture.md` follows one from start to end.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, StreamId, Version};
use surmise_lang::plan::{LookupTable, Memory, Start};

use super::{Change, Statement};

/// Identifies a catch-up. Ids grow in order of opening.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CatchUpId {
    /// The catalog version that opened it.
    pub version: Version,
    pub index: u32,
}

/// What a statement does in a catch-up. It is stored, so new variants go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// A stream, or a copy of a statement whose rows others read. The copy's rows go to those alone.
    Input,
    Target(Target),
}

/// A statement that catches up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// Whether it sees no events from before the catch-up, except to look them up.
    pub is_fresh: bool,
    /// Whether it replaces or resumes a definition, and so emits no row from before the cut.
    pub has_predecessor: bool,
    /// Set once it has been replaced too: the catch-up at whose cut its rows end.
    pub successor: Option<CatchUpId>,
}

/// Which kept events a catch-up reads: all that any field asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Needs {
    pub starts: BTreeSet<Start>,
    /// What its statements remember at the cut, as far back as their `births`.
    pub memory: Option<Memory>,
    pub births: BTreeSet<Version>,
    /// The sources of its ordered lookups, which are read from their start.
    pub looked_up: BTreeSet<StreamId>,
}

impl Needs {
    /// What the last of these statements remembers, through those before it, which are all that it reads. Unless it
    /// `has_own_memory`, only theirs counts.
    pub fn of_memory(closure: &[Arc<Statement>], has_own_memory: bool) -> Self {
        let mut needs = Self::default();
        let mut memories = foldhash::HashMap::default();
        let nothing = Memory::Span(Duration::ZERO);
        for (index, statement) in closure.iter().enumerate() {
            let Some(query) = statement.running_query() else { continue };
            let inputs = statement.event_inputs().into_iter().filter_map(|input| memories.get(&input).copied());
            let is_remembering = has_own_memory || index + 1 < closure.len();
            let own = if is_remembering { query.memory() } else { nothing };
            let memory = own.after(inputs.fold(nothing, Memory::or));
            memories.insert(statement.id, memory);
            needs.memory = Some(memory);
            needs.births.extend((is_remembering && statement.needs_order()).then_some(statement.born));
            let looked_up =
                query.template.ordered_lookups().filter_map(|input| closure.iter().find(|it| it.id == input.id));
            needs.looked_up.extend(looked_up.flat_map(|input| &input.timeline.sources));
        }
        needs
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty() && self.memory.is_none() && self.looked_up.is_empty()
    }

    pub(super) fn remember(&mut self, memory: Option<Memory>) {
        self.memory = self.memory.into_iter().chain(memory).reduce(Memory::or);
    }

    pub(super) fn add(&mut self, other: Self) {
        self.starts.extend(other.starts);
        self.remember(other.memory);
        self.births.extend(other.births);
        self.looked_up.extend(other.looked_up);
    }
}

#[derive(Clone, Debug)]
pub struct CatchUp {
    pub id: CatchUpId,
    /// The catalog version that last altered it.
    pub version: Version,
    /// The catalog version at whose barrier the present round of reading ends.
    pub round: Version,
    /// Whether an input is itself catching up, so that its live rows cannot be relied on yet.
    pub is_blocked: bool,
    pub needs: Needs,
    /// The targets and all that they read, each after its inputs.
    pub members: Vec<(Arc<Statement>, Part)>,
    /// The definitions that the targets replace. They go on in the shared engines until the cut.
    pub retiring: Vec<Arc<Statement>>,
    /// All else that those read.
    pub retiring_inputs: Vec<Arc<Statement>>,
}

impl CatchUp {
    pub fn statements(&self) -> impl Iterator<Item = &Arc<Statement>> {
        self.members.iter().map(|(statement, _)| statement)
    }

    pub fn targets(&self) -> impl Iterator<Item = (&Arc<Statement>, Target)> {
        self.members.iter().filter_map(|(statement, part)| match part {
            Part::Input => None,
            Part::Target(target) => Some((statement, *target)),
        })
    }

    /// The targets that are the catalog's present definitions.
    pub fn pending(&self) -> impl Iterator<Item = &Arc<Statement>> {
        self.targets().filter(|(_, target)| target.successor.is_none()).map(|(statement, _)| statement)
    }

    /// The members, as a change that adds them to an empty catalog.
    pub fn program(&self, version: Version) -> Change {
        Change::of(version, self.statements().cloned().collect())
    }

    /// The retiring definitions with all that they read, each after its inputs.
    pub fn retiring_program(&self) -> Change {
        Change::of(self.id.version, self.retiring_inputs.iter().chain(&self.retiring).cloned().collect())
    }

    /// The running members and the retiring definitions. Dispatchers route events for them all.
    pub(crate) fn running(&self) -> impl Iterator<Item = &Arc<Statement>> {
        self.statements().chain(&self.retiring).filter(|statement| statement.running_query().is_some())
    }

    /// The source streams whose events the members read.
    pub fn event_sources(&self) -> BTreeSet<StreamId> {
        let queries = self.statements().filter(|statement| statement.running_query().is_some());
        queries.flat_map(|statement| &statement.timeline.sources).copied().collect()
    }

    /// Whether the catch-up needs its own copy of a table, with versions that the shared one has dropped.
    pub fn has_own(&self, table: &LookupTable) -> bool {
        table.is_timed() && !self.needs.is_empty()
    }
}

/// How one change of the catalog opens, alters or closes a catch-up.
#[derive(Clone, Debug)]
pub struct CatchUpChange {
    pub old: Option<Arc<CatchUp>>,
    pub new: Option<Arc<CatchUp>>,
}

impl CatchUpChange {
    /// The catch-up, if the change of this version begins a round of it.
    pub fn begins_round(&self, version: Version) -> Option<&Arc<CatchUp>> {
        self.new.as_ref().filter(|new| new.round == version)
    }
}

/// The steps that catch-ups take when the cells and the coordinator are ready for them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CatchUpSteps {
    /// Those that begin another round.
    pub extended: Vec<CatchUpId>,
    pub closed: Vec<CatchUpId>,
}
