//! Reads a guard's prefilter to judge a batch of events by its scan.

use surmise_event::Value;
use surmise_lang::expr::Prefilter;

use super::EventSet;
use super::atoms::{AtomKey, Atoms};

/// The atoms of a longer list are found by the scan, rather than tested one by one.
const MAX_SHORT_LIST_LEN: usize = 24;
/// Searching a long list for an atom costs about as much as reading this many of its parts.
const PARTS_PER_SEARCH: usize = 8;

/// The truth of a prefilter for some events. It is unknown for those that are only in `possible`.
#[derive(Clone, Copy)]
pub(super) struct Verdicts {
    /// The events for which it is true.
    pub(super) sure: EventSet,
    /// The events for which it is not false.
    pub(super) possible: EventSet,
}

impl Verdicts {
    pub(super) const NONE: Self = Self { sure: 0, possible: 0 };

    /// The negation, for the `asked` events.
    fn negated(self, asked: EventSet) -> Self {
        Self { sure: asked & !self.possible, possible: asked & !self.sure }
    }
}

/// The atom of a part that does not count unless the atom is hit: a `Hit` in an `Any`, or a `Miss` in an `All`.
#[inline(always)]
fn listed_atom(part: &Prefilter<AtomKey>, is_any: bool) -> Option<AtomKey> {
    match *part {
        Prefilter::Hit { test, .. } if is_any => Some(test),
        Prefilter::Miss { test, .. } if !is_any => Some(test),
        _ => None,
    }
}

/// Sorts the parts of each `All` and `Any` by `listed_atom`, as [`of`] needs them.
pub(super) fn arrange(prefilter: &mut Prefilter<AtomKey>) {
    let is_any = matches!(prefilter, Prefilter::Any(_));
    if let Prefilter::All(parts) | Prefilter::Any(parts) = prefilter {
        parts.iter_mut().for_each(arrange);
        parts.sort_by_key(|part| listed_atom(part, is_any));
    }
}

/// Visits the atoms of the prefilter's long lists, which [`of`] needs every scan to find.
pub(super) fn for_each_in_long_lists(prefilter: &Prefilter<AtomKey>, visit: &mut impl FnMut(AtomKey)) {
    let is_any = matches!(prefilter, Prefilter::Any(_));
    if let Prefilter::All(parts) | Prefilter::Any(parts) = prefilter {
        for part in parts {
            match listed_atom(part, is_any) {
                Some(atom) if parts.len() > MAX_SHORT_LIST_LEN => visit(atom),
                _ => for_each_in_long_lists(part, visit),
            }
        }
    }
}

/// The prefilter's verdicts on the `asked` events of the batch that `atoms` has just scanned.
#[inline(always)]
pub(super) fn of(prefilter: &Prefilter<AtomKey>, atoms: &mut Atoms, events: &[&[Value]], asked: EventSet) -> Verdicts {
    let mut of_atom = |atom, is_exact| {
        let verdicts = atoms.verdicts(atom, events, asked);
        if is_exact { verdicts } else { Verdicts { sure: 0, ..verdicts } }
    };
    match *prefilter {
        Prefilter::Hit { test, is_exact } => of_atom(test, is_exact),
        Prefilter::Miss { test, is_exact } => of_atom(test, is_exact).negated(asked),
        Prefilter::All(ref parts) => of_parts::<false>(parts, atoms, events, asked).negated(asked),
        Prefilter::Any(ref parts) => of_parts::<true>(parts, atoms, events, asked),
        Prefilter::Unknown => Verdicts { sure: 0, possible: asked },
    }
}

/// The verdicts on whether any part has the truth `IS_ANY`. A part is not asked about an event that is decided.
fn of_parts<const IS_ANY: bool>(
    parts: &[Prefilter<AtomKey>],
    atoms: &mut Atoms,
    events: &[&[Value]],
    asked: EventSet,
) -> Verdicts {
    let mut verdicts = Verdicts::NONE;
    let mut decides_all = |part, atoms: &mut Atoms| {
        let open = asked & !verdicts.sure;
        let own = of(part, atoms, events, open);
        let own = if IS_ANY { own } else { own.negated(open) };
        verdicts.sure |= own.sure;
        verdicts.possible |= own.possible;
        verdicts.sure == asked
    };
    if parts.len() <= MAX_SHORT_LIST_LEN.max(PARTS_PER_SEARCH * atoms.hits().len()) {
        parts.iter().any(|part| decides_all(part, atoms));
        return verdicts;
    }
    // After the parts of the last hit come those that are not listed atoms.
    for index in 0..=atoms.hits().len() {
        let atom = atoms.hits().get(index).copied();
        let first = parts.partition_point(|part| listed_atom(part, IS_ANY) < atom);
        let mut own_parts = parts[first..].iter().take_while(|part| listed_atom(part, IS_ANY) == atom);
        if own_parts.any(|part| decides_all(part, atoms)) {
            break;
        }
    }
    verdicts
}
