//! Reads a guard's prefilter: to judge an event by its scan, and to choose the atoms that the guard watches.

use surmise_event::Value;
use surmise_lang::expr::Prefilter;

use super::Watched;
use super::atoms::{AtomKey, Atoms};

/// The atoms of a longer list are found by the scan, and the list is searched for each hit rather than read whole.
const MAX_SHORT_LIST_LEN: usize = 48;

/// The truth of a prefilter. `All` gives the least of its parts' verdicts, and `Any` the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    No,
    Unknown,
    Yes,
}

impl Verdict {
    fn negated(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Unknown => Self::Unknown,
            Self::Yes => Self::No,
        }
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

/// The prefilter's verdict on the event that `atoms` has just scanned, which has these values.
#[inline(always)]
pub(super) fn of(prefilter: &Prefilter<AtomKey>, atoms: &mut Atoms, values: &[Value]) -> Verdict {
    let at_most = |is_exact| if is_exact { Verdict::Yes } else { Verdict::Unknown };
    match *prefilter {
        Prefilter::Hit { test, is_exact } => atoms.verdict(test, values).min(at_most(is_exact)),
        Prefilter::Miss { test, is_exact } => atoms.verdict(test, values).min(at_most(is_exact)).negated(),
        Prefilter::All(ref parts) => of_parts::<false>(parts, atoms, values),
        Prefilter::Any(ref parts) => of_parts::<true>(parts, atoms, values),
        Prefilter::Unknown => Verdict::Unknown,
    }
}

fn of_parts<const IS_ANY: bool>(parts: &[Prefilter<AtomKey>], atoms: &mut Atoms, values: &[Value]) -> Verdict {
    let deciding = if IS_ANY { Verdict::Yes } else { Verdict::No };
    let mut verdict = deciding.negated();
    let mut is_decided_by = |part, atoms: &mut Atoms| {
        let own = of(part, atoms, values);
        verdict = if IS_ANY { verdict.max(own) } else { verdict.min(own) };
        verdict == deciding
    };
    if parts.len() <= MAX_SHORT_LIST_LEN {
        parts.iter().any(|part| is_decided_by(part, atoms));
        return verdict;
    }
    // After the parts of the last hit come those that are not listed atoms.
    for index in 0..=atoms.hits().len() {
        let atom = atoms.hits().get(index).copied();
        let first = parts.partition_point(|part| listed_atom(part, IS_ANY) < atom);
        let mut own_parts = parts[first..].iter().take_while(|part| listed_atom(part, IS_ANY) == atom);
        if own_parts.any(|part| is_decided_by(part, atoms)) {
            break;
        }
    }
    verdict
}

/// Adds to `chosen` the set of atoms that is least often hit, among those of which the prefilter needs one. Returns the
/// expected number of hits for an event, which is infinite if the prefilter needs no atom.
pub(super) fn rarest_needed(prefilter: &Prefilter<AtomKey>, atoms: &Atoms, chosen: &mut Watched) -> f64 {
    match prefilter {
        Prefilter::Hit { test, .. } => {
            chosen.push(*test);
            atoms.hit_rate(*test)
        }
        Prefilter::Miss { .. } | Prefilter::Unknown => f64::INFINITY,
        Prefilter::Any(parts) => parts.iter().map(|part| rarest_needed(part, atoms, chosen)).sum(),
        Prefilter::All(parts) => {
            let start = chosen.len();
            let mut lowest = f64::INFINITY;
            for part in parts {
                let end = chosen.len();
                let rate = rarest_needed(part, atoms, chosen);
                if rate < lowest {
                    lowest = rate;
                    chosen.drain(start..end);
                } else {
                    chosen.truncate(end);
                }
            }
            lowest
        }
    }
}
