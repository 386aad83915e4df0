//! Chooses a condition's access predicate: the parts of it that an index can serve.
//! It is chosen once for a template, and filled with each subscription's constants.

use surmise_event::{StreamId, Value};
use surmise_lang::expr::{Comparison, Expr, Scope};
use surmise_lang::plan::Input;

use crate::index::{Addresser, Axes, Bounds, Entry};

/// Each further column makes a new set to probe for, and narrows little.
const MOST_EQUALITIES: usize = 6;
const MOST_ALTERNATIVES: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Range {
    pub(crate) column: usize,
    pub(crate) lower: Vec<Expr>,
    pub(crate) upper: Vec<Expr>,
}

/// One way for an event to reach a condition. Every event that satisfies the condition passes one of its ways.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    stream: StreamId,
    pub(crate) equalities: Vec<(usize, Expr)>,
    /// A column, and the constant that lists its values.
    pub(crate) listed: Option<(usize, usize)>,
    pub(crate) ranges: Vec<Range>,
    /// The hashed columns, without the listed one and with it.
    columns: [Vec<usize>; 2],
}

impl Access {
    /// `given` are columns whose wanted values each run supplies: the key's, and those equal to earlier events.
    pub(crate) fn choose(guard: &[Expr], input: &Input, given: &[usize]) -> Vec<Self> {
        let whole = Self::of(guard, input, given);
        let split = |conjunct: &Expr| match conjunct {
            Expr::Or(branches) if branches.len() <= MOST_ALTERNATIVES => {
                let with_the_rest =
                    |branch: &Expr| Self::of(&[std::slice::from_ref(branch), guard].concat(), input, given);
                let ways: Vec<_> = branches.iter().map(with_the_rest).collect();
                ways.iter().all(|way| way.strength() > whole.strength()).then_some(ways)
            }
            _ => None,
        };
        guard.iter().take(MOST_ALTERNATIVES).find_map(split).unwrap_or_else(|| vec![whole])
    }

    fn strength(&self) -> (bool, bool) {
        let hashes = !self.equalities.is_empty() || self.listed.is_some();
        (hashes, !hashes && !self.ranges.is_empty())
    }

    pub(crate) fn of(conjuncts: &[Expr], input: &Input, given: &[usize]) -> Self {
        let mut access = Self {
            stream: input.id,
            equalities: Vec::new(),
            listed: None,
            ranges: Vec::new(),
            columns: Default::default(),
        };
        conjuncts.iter().for_each(|conjunct| access.add(conjunct, input));
        access.equalities.truncate(MOST_EQUALITIES);
        // A range closed at both ends is the more selective.
        access.ranges.sort_by_key(|range| range.lower.is_empty() || range.upper.is_empty());
        access.ranges.truncate(2);
        access.ranges.sort_by_key(|range| range.column);
        access.columns = [None, access.listed].map(|listed| {
            let equal = access.equalities.iter().map(|(column, _)| *column);
            let mut columns: Vec<_> =
                equal.chain(listed.map(|(column, _)| column)).chain(given.iter().copied()).collect();
            columns.sort_unstable();
            columns
        });
        access
    }

    fn add(&mut self, conjunct: &Expr, input: &Input) {
        match conjunct {
            Expr::And(parts) => parts.iter().for_each(|part| self.add(part, input)),
            Expr::Column(column) => self.equalities.push((*column, Expr::True)),
            Expr::Not(operand) if let Expr::Column(column) = **operand => {
                self.equalities.push((column, Expr::Not(Box::new(Expr::True))))
            }
            Expr::In { subject, list } if let Expr::Column(column) = **subject => {
                self.listed = self.listed.or(Some((column, *list)))
            }
            _ => match conjunct.against_column().filter(|(_, _, other)| other.is_constant()) {
                Some((column, Comparison::Equal, value)) => self.equalities.push((column, value.clone())),
                Some((column, comparison, bound))
                    if comparison != Comparison::NotEqual && input.schema.columns[column].kind.has_position() =>
                {
                    let index = self.ranges.iter().position(|range| range.column == column).unwrap_or_else(|| {
                        self.ranges.push(Range { column, lower: Vec::new(), upper: Vec::new() });
                        self.ranges.len() - 1
                    });
                    let range = &mut self.ranges[index];
                    if is_lower_bound(comparison) { &mut range.lower } else { &mut range.upper }.push(bound.clone());
                }
                _ => {}
            },
        }
    }

    /// Without the listed one.
    pub(crate) fn hashed_columns(&self) -> &[usize] {
        &self.columns[0]
    }

    #[inline(always)]
    pub(crate) fn address(&self, scope: &Scope<'_>, given: u64, addresser: &Addresser) -> u64 {
        let part = |(column, value): &(usize, Expr)| addresser.part(*column, &value.operand(scope));
        self.equalities.iter().map(part).fold(given, u64::wrapping_add)
    }

    #[inline(always)]
    pub(crate) fn bounds(&self, scope: &Scope<'_>) -> Bounds {
        let mut bounds = Bounds::EVERYTHING;
        for ([low, high], range) in bounds.0.as_chunks_mut().0.iter_mut().zip(&self.ranges) {
            let position = |bound: &Expr| bound.operand(scope).position();
            *low = range.lower.iter().filter_map(position).fold(*low, f64::max);
            *high = range.upper.iter().filter_map(position).fold(*high, f64::min);
        }
        bounds
    }

    /// The entries for these constants. `given` is the sum of the address parts of the given columns.
    /// A list of more than `longest_list` values is left to the condition.
    #[inline]
    pub(crate) fn entries(
        &self,
        constants: &[Value],
        given: u64,
        longest_list: usize,
        addresser: &Addresser,
        mut each: impl FnMut(Entry<'_>),
    ) {
        let scope = Scope { constants, ..Scope::default() };
        let address = self.address(&scope, given, addresser);
        let bounds = self.bounds(&scope);
        let axes: Axes = [0, 1].map(|axis| self.ranges.get(axis).map(|range| range.column as u16));
        let entry = Entry { stream: self.stream, columns: &self.columns[0], address, axes, bounds };
        match self.listed.map(|(column, list)| (column, &constants[list])) {
            Some((column, Value::List(values))) if values.len() <= longest_list => {
                for value in values.iter() {
                    each(Entry {
                        columns: &self.columns[1],
                        address: address.wrapping_add(addresser.part(column, value)),
                        ..entry
                    });
                }
            }
            _ => each(entry),
        }
    }
}

pub(crate) fn is_lower_bound(comparison: Comparison) -> bool {
    matches!(comparison, Comparison::Greater | Comparison::AtLeast)
}
