//! Divides a guard between the text index and an access predicate. That is done once for a pattern.

use surmise_event::Value;
use surmise_lang::expr::{Atom, Expr, Prefilter};
use surmise_lang::plan::Input;

use crate::access::AccessPredicate;

/// Evaluating a guard of more terms than this costs more than a scan.
const MAX_TERMS_OF_A_SHORT_GUARD: usize = 48;

/// A guard's conjuncts, by how the text index treats them.
pub(crate) struct TextGuardPlan {
    /// The conjuncts that become a prefilter.
    scanned: Vec<Expr>,
    /// The plain equalities and ranges, which are cheap to evaluate.
    pub(super) compared: Vec<Expr>,
    /// The access predicate of `compared`.
    pub(crate) access: AccessPredicate,
    /// Whether access predicates would narrow the search without the text index.
    is_narrow: bool,
    /// Whether the guard is too long to be evaluated for each of even a few runs.
    pub(crate) is_long: bool,
}

impl TextGuardPlan {
    /// Returns `None` if `alternatives`, the guard's access predicates, narrow the search and leave out nothing but
    /// comparisons. They are quicker than a scan.
    pub(crate) fn of(guard: &[Expr], input: &Input, alternatives: &[AccessPredicate]) -> Option<Self> {
        let is_beyond_comparisons =
            |part: &Expr| matches!(part, Expr::Call(..) | Expr::Matches { .. } | Expr::Plausible(_));
        let is_narrow = alternatives.iter().all(|access| access.selectivity() != (false, false));
        let mut compared = Vec::new();
        let mut scanned = Vec::new();
        let mut conjuncts: Vec<_> = guard.iter().rev().collect();
        while let Some(conjunct) = conjuncts.pop() {
            match conjunct {
                Expr::And(parts) => conjuncts.extend(parts.iter().rev()),
                _ if AccessPredicate::takes(conjunct, input) => compared.push(conjunct),
                _ => scanned.push(conjunct),
            }
        }
        let is_needed = scanned.iter().any(|conjunct| !is_narrow || conjunct.contains(&is_beyond_comparisons));
        is_needed.then(|| {
            let compared: Vec<_> = compared.into_iter().cloned().collect();
            let access = AccessPredicate::of(&compared, input, &[]);
            let mut terms = 0;
            scanned.iter().for_each(|conjunct| conjunct.walk(&mut |_| terms += 1));
            let is_long = terms > MAX_TERMS_OF_A_SHORT_GUARD;
            Self { scanned: scanned.into_iter().cloned().collect(), compared, access, is_narrow, is_long }
        })
    }

    /// The prefilter of `scanned` with these constants, or `None` if the text index would not serve the guard well. One
    /// value can lie in the ranges of all guards, so atoms of ranges are the last resort.
    pub(crate) fn prefilter(&self, constants: &[Value]) -> Option<Prefilter<Atom>> {
        let prefilter = Prefilter::of(&self.scanned, constants);
        (prefilter.needs_a_hit() && !(self.is_narrow && prefilter.has_range())).then_some(prefilter)
    }
}
