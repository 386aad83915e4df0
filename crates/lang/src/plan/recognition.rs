//! A checked `MATCH_RECOGNIZE`. As in SQL, a **row** here is an event of one key, which is called a **partition**.

use surmise_event::Text;

use super::Aggregation;
use crate::expr::Expr;

/// A set of variables, with one bit for each variable's index.
pub type VariableSet = u64;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Recognition {
    pub automaton: RowAutomaton,
    pub variables: Vec<RowVariable>,
    /// What the conditions read of the rows that are bound so far.
    pub remembered: Trackers,
    /// Whether the conditions read more of a match than `remembered` has, so that no two threads are equivalent.
    pub reads_whole_path: bool,
    pub measures: Vec<Reading>,
    /// What the measures read of a match's rows.
    pub measured: Trackers,
    /// Whether any condition or measure calls `CLASSIFIER`.
    pub reads_classifier: bool,
    pub rows_per_match: RowsPerMatch,
    pub skip: Skip<VariableSet>,
    /// The outer `SELECT` and `WHERE`. Their slots are the measures, and their columns are the input's.
    pub items: Vec<Expr>,
    pub filter: Option<Expr>,
    /// How many rows before a match's first can be read.
    pub lookbehind: u32,
    /// Whether `^` or `MATCH_NUMBER` makes a partition worth keeping when it has no rows left.
    pub remembers_partitions: bool,
}

/// The pattern as a position automaton. Every list of targets has the most preferred first.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct RowAutomaton {
    /// Where a match begins at the partition's first row, and where at any other.
    pub first_targets: Vec<Target>,
    pub start_targets: Vec<Target>,
    pub positions: Vec<Position>,
}

impl RowAutomaton {
    /// Whether every match has a row of this variable.
    pub fn needs(&self, variable: usize) -> bool {
        let mut is_reached = vec![false; self.positions.len()];
        let mut open = vec![&self.first_targets];
        while let Some(targets) = open.pop() {
            for target in targets {
                let Target::Position(index) = *target else { return false };
                let position = &self.positions[index as usize];
                if position.variable != variable && !std::mem::replace(&mut is_reached[index as usize], true) {
                    open.push(&position.targets);
                }
            }
        }
        true
    }
}

/// One place where the pattern has a variable, with counted repeats written out.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub variable: usize,
    /// Whether it is inside `{- ... -}`.
    pub is_excluded: bool,
    /// What may come after a row that is bound here.
    pub targets: Vec<Target>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// The next row is tested at the position with this index.
    Position(u32),
    Match,
    /// A match, if the partition ends here.
    MatchAtEnd,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct RowVariable {
    /// The name as `CLASSIFIER` gives it.
    pub name: Text,
    /// The definition, split at its `AND`s.
    pub conjuncts: Vec<Reading>,
    /// The index of the constant that has the definition as it was written.
    pub text: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowsPerMatch {
    One,
    /// A row for each row of a match, and one for an empty match.
    All,
    AllButEmpty,
    AllAndUnmatched,
}

/// Where the search goes on after a match. `V` names the variables, or the members, whose row is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Skip<V> {
    PastLastRow,
    ToNextRow,
    ToFirst(V),
    ToLast(V),
}

impl<V> Skip<V> {
    pub(crate) fn try_map<W, E>(&self, convert: impl FnOnce(&V) -> Result<W, E>) -> Result<Skip<W>, E> {
        Ok(match self {
            Self::PastLastRow => Skip::PastLastRow,
            Self::ToNextRow => Skip::ToNextRow,
            Self::ToFirst(target) => Skip::ToFirst(convert(target)?),
            Self::ToLast(target) => Skip::ToLast(convert(target)?),
        })
    }
}

/// An expression whose slots are the values of its accessors. In a condition, its columns are the tested row's.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Reading {
    pub expr: Expr,
    pub accessors: Vec<Accessor>,
}

impl Reading {
    /// The [`Expr::Running`] by which an expression over one row reads that row's `CLASSIFIER`.
    pub const CLASSIFIER: usize = 0;
    pub const MATCH_NUMBER: usize = 1;
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Accessor {
    pub read: Read,
    /// Whether it sees the whole match, and not just the rows up to the current one.
    pub is_final: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Read {
    /// `argument` on the row that is `shift` after another. That other is the one which a tracker keeps in `slot`, or
    /// else the row being tested.
    Row { slot: Option<usize>, shift: i32, argument: Expr, reads_classifier: bool },
    /// The aggregate that a tracker keeps from `slot` on.
    Aggregate { slot: usize, function: Aggregation },
    /// `LIST` or `COUNT(DISTINCT ...)`, which only a measure can have.
    Collection { variables: VariableSet, function: Aggregation, argument: Expr },
}

/// Folds over the rows of a match. Each keeps its state in some consecutive slots of a **memory**.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Trackers {
    /// Each with its first slot.
    pub all: Vec<(usize, Tracker)>,
    /// The slots in a memory.
    pub width: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tracker {
    /// The variables whose rows it takes in.
    pub variables: VariableSet,
    pub kind: TrackerKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TrackerKind {
    /// The latest row and this many before it, the latest first.
    Last(usize),
    /// How many rows have come, and then the row that came after this many.
    First(usize),
    /// How many values were not null, and then their sum, least or greatest.
    Aggregate(Aggregation, Expr),
}

impl TrackerKind {
    pub fn width(&self) -> usize {
        if let Self::Last(offset) = self { offset + 1 } else { 2 }
    }
}
