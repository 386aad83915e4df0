//! Chooses a guard's access predicates: the equalities, `IN` list and ranges in it that an index can serve. They are
//! chosen once for a pattern, and turned into index entries with each subscription's constants.

use surmise_event::Value;
use surmise_lang::expr::{Comparison, Expr, Reach, Scope};
use surmise_lang::plan::Input;

use crate::index::{AddressHasher, Axes, Bounds, IndexEntry};

/// Further equalities are not hashed: they narrow little, and each distinct set of columns costs every event a probe.
const MAX_EQUALITIES: usize = 6;
/// The most branches of an `OR` that are indexed separately, and the most conjuncts that are searched for such an `OR`.
const MAX_ALTERNATIVES: usize = 64;

/// The constant bounds that a guard sets on one column. The index treats them all as inclusive.
#[derive(Clone, Debug)]
pub(crate) struct ColumnRange {
    pub(crate) column: usize,
    pub(crate) lower: Vec<Expr>,
    pub(crate) upper: Vec<Expr>,
    /// How far outside the bounds the reported value of a noisy column may lie.
    pub(crate) margin: f64,
}

/// A conjunction that an index can serve. Every event that passes a guard passes one of the guard's access predicates.
#[derive(Clone, Debug)]
pub(crate) struct AccessPredicate {
    /// Each column with the constant that it must equal.
    pub(crate) equalities: Vec<(usize, Expr)>,
    /// For an `IN`: its column, and the index of the constant that holds its list.
    pub(crate) in_list: Option<(usize, usize)>,
    /// At most two, in order of column.
    pub(crate) ranges: Vec<ColumnRange>,
    /// The hashed columns in order: first without the column of the `IN`, and then with it.
    columns: [Vec<usize>; 2],
}

impl AccessPredicate {
    /// Returns one predicate for the whole guard, or one for each branch of an `OR` if every branch is more selective.
    /// `run_columns` are hashed too, with values that each run supplies: its key, and its equalities with earlier
    /// events.
    pub(crate) fn choose(guard: &[Expr], input: &Input, run_columns: &[usize]) -> Vec<Self> {
        let whole = Self::of(guard, input, run_columns);
        let split = |conjunct: &Expr| match conjunct {
            Expr::Or(branches) if branches.len() <= MAX_ALTERNATIVES => {
                let with_the_rest =
                    |branch: &Expr| Self::of(&[std::slice::from_ref(branch), guard].concat(), input, run_columns);
                let predicates: Vec<_> = branches.iter().map(with_the_rest).collect();
                predicates.iter().all(|predicate| predicate.selectivity() > whole.selectivity()).then_some(predicates)
            }
            _ => None,
        };
        guard.iter().take(MAX_ALTERNATIVES).find_map(split).unwrap_or_else(|| vec![whole])
    }

    /// Ranks predicates: hashing beats ranges alone, which beat nothing.
    fn selectivity(&self) -> (bool, bool) {
        let hashes = !self.equalities.is_empty() || self.in_list.is_some();
        (hashes, !hashes && !self.ranges.is_empty())
    }

    /// Whether the predicate rules out any event.
    pub(crate) fn is_selective(&self) -> bool {
        self.selectivity() != (false, false)
    }

    /// The single predicate that these conjuncts imply.
    pub(crate) fn of(conjuncts: &[Expr], input: &Input, run_columns: &[usize]) -> Self {
        let mut access =
            Self { equalities: Vec::new(), in_list: None, ranges: Vec::new(), columns: Default::default() };
        for conjunct in conjuncts {
            access.add(conjunct, input);
        }
        access.equalities.truncate(MAX_EQUALITIES);
        // A range closed at both ends is the more selective.
        access.ranges.sort_by_key(|range| range.lower.is_empty() || range.upper.is_empty());
        access.ranges.truncate(2);
        access.ranges.sort_by_key(|range| range.column);
        access.columns = [None, access.in_list].map(|in_list| {
            let equal = access.equalities.iter().map(|(column, _)| *column);
            let mut columns: Vec<_> =
                equal.chain(in_list.map(|(column, _)| column)).chain(run_columns.iter().copied()).collect();
            columns.sort_unstable();
            columns
        });
        access
    }

    /// Whether the conjunct has nothing but equalities, `IN`s and ranges of the kinds that a predicate can take.
    pub(crate) fn takes(conjunct: &Expr, input: &Input) -> bool {
        Self::of(&[], input, &[]).add(conjunct, input)
    }

    /// Adds what an index can serve of the conjunct, and returns whether that was all of it.
    fn add(&mut self, conjunct: &Expr, input: &Input) -> bool {
        match conjunct {
            Expr::And(parts) => return parts.iter().filter(|part| !self.add(part, input)).count() == 0,
            Expr::Column(column) => self.equalities.push((*column, Expr::True)),
            Expr::Not(operand) if let Expr::Column(column) = **operand => {
                self.equalities.push((column, Expr::Not(Box::new(Expr::True))))
            }
            Expr::In { subject, list } if let Expr::Column(column) = **subject => {
                self.in_list = self.in_list.or(Some((column, *list)))
            }
            Expr::Plausible(bound) if let Reach::Fixed(reach) = bound.reach => {
                self.add_bound(bound.column, bound.is_lower, &bound.threshold, reach.0)
            }
            _ => match conjunct.as_column_comparison().filter(|(_, _, other)| other.is_constant()) {
                Some((column, Comparison::Equal, value)) => self.equalities.push((column, value.clone())),
                Some((column, comparison, bound))
                    if comparison != Comparison::NotEqual && input.schema.columns[column].kind.converts_to_f64() =>
                {
                    self.add_bound(column, is_lower_bound(comparison), bound, 0.0)
                }
                _ => return false,
            },
        }
        true
    }

    fn add_bound(&mut self, column: usize, is_lower: bool, bound: &Expr, margin: f64) {
        let index = self.ranges.iter().position(|range| range.column == column).unwrap_or_else(|| {
            self.ranges.push(ColumnRange { column, lower: Vec::new(), upper: Vec::new(), margin });
            self.ranges.len() - 1
        });
        let range = &mut self.ranges[index];
        range.margin = range.margin.max(margin);
        let bounds = if is_lower { &mut range.lower } else { &mut range.upper };
        bounds.push(bound.clone());
    }

    /// The hashed columns, without the column of the `IN`.
    pub(crate) fn hashed_columns(&self) -> &[usize] {
        &self.columns[0]
    }

    /// The hash that a passing event has in `hashed_columns`. `run_hash` is the part for the columns that a run
    /// supplies.
    #[inline(always)]
    pub(crate) fn address(&self, scope: &Scope<'_>, run_hash: u64, hasher: &AddressHasher) -> u64 {
        let part = |(column, value): &(usize, Expr)| hasher.part(*column, &value.operand(scope));
        self.equalities.iter().map(part).fold(run_hash, u64::wrapping_add)
    }

    /// The box that a passing event lies in, with one axis for each range.
    #[inline(always)]
    pub(crate) fn bounds(&self, scope: &Scope<'_>) -> Bounds {
        let mut bounds = Bounds::EVERYTHING;
        for ([low, high], range) in bounds.0.as_chunks_mut().0.iter_mut().zip(&self.ranges) {
            let position = |bound: &Expr| bound.operand(scope).as_f64();
            *low = range.lower.iter().filter_map(position).fold(*low, f64::max) - range.margin;
            *high = range.upper.iter().filter_map(position).fold(*high, f64::min) + range.margin;
        }
        bounds
    }

    /// Gives the index entries for these constants: one for each value of the `IN` list, or else just one. A list
    /// longer than `max_list_len` is left to the guard. `run_hash` is as for `address`.
    #[inline]
    pub(crate) fn entries(
        &self,
        constants: &[Value],
        run_hash: u64,
        max_list_len: usize,
        hasher: &AddressHasher,
        mut on_entry: impl FnMut(IndexEntry<'_>),
    ) {
        let scope = Scope { constants, ..Scope::default() };
        let address = self.address(&scope, run_hash, hasher);
        let bounds = self.bounds(&scope);
        let axes: Axes = [0, 1].map(|axis| self.ranges.get(axis).map(|range| range.column as u16));
        let entry = IndexEntry { columns: &self.columns[0], address, axes, bounds };
        match self.in_list.map(|(column, list)| (column, &constants[list])) {
            Some((column, Value::List(values))) if values.len() <= max_list_len => {
                for value in values.iter() {
                    on_entry(IndexEntry {
                        columns: &self.columns[1],
                        address: address.wrapping_add(hasher.part(column, value)),
                        ..entry
                    });
                }
            }
            _ => on_entry(entry),
        }
    }
}

pub(crate) fn is_lower_bound(comparison: Comparison) -> bool {
    matches!(comparison, Comparison::Greater | Comparison::AtLeast)
}
