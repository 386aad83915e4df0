//! Divides a guard between the text index and an access predicate. That is done once for a pattern.

use surmise_event::Value;
use surmise_lang::expr::{Atom, AtomKind, Expr, Prefilter};
use surmise_lang::plan::Input;

use crate::access::AccessPredicate;

/// Evaluating a guard of more terms than this costs more than a scan.
const MAX_TERMS_OF_A_SHORT_GUARD: usize = 48;

/// A guard's conjuncts, by how the text index treats them.
pub(crate) struct TextGuardPlan {
    /// The conjuncts that become a prefilter.
    scanned: Vec<Expr>,
    /// The plain equalities and ranges, which are cheap to evaluate.
    pub(super) comparisons: Vec<Expr>,
    /// The access predicate of `comparisons`.
    pub(crate) access: AccessPredicate,
    /// Whether access predicates would narrow the search without the text index.
    has_access_predicates: bool,
    /// Whether the guard is too long to be evaluated for each of even a few runs.
    pub(crate) is_long: bool,
}

impl TextGuardPlan {
    /// Returns `None` if `alternatives`, the guard's access predicates, narrow the search and leave out nothing but
    /// comparisons. They are quicker than a scan.
    pub(crate) fn of(guard: &[Expr], input: &Input, alternatives: &[AccessPredicate]) -> Option<Self> {
        let is_beyond_comparisons =
            |part: &Expr| matches!(part, Expr::Call(..) | Expr::Matches { .. } | Expr::Plausible(_));
        let has_access_predicates = alternatives.iter().all(AccessPredicate::is_selective);
        let mut comparisons = Vec::new();
        let mut scanned = Vec::new();
        let mut conjuncts: Vec<_> = guard.iter().rev().collect();
        while let Some(conjunct) = conjuncts.pop() {
            match conjunct {
                Expr::And(parts) => conjuncts.extend(parts.iter().rev()),
                _ if AccessPredicate::takes(conjunct, input) => comparisons.push(conjunct),
                _ => scanned.push(conjunct),
            }
        }
        let is_needed =
            scanned.iter().any(|conjunct| !has_access_predicates || conjunct.contains(&is_beyond_comparisons));
        is_needed.then(|| {
            let comparisons: Vec<_> = comparisons.into_iter().cloned().collect();
            let access = AccessPredicate::of(&comparisons, input, &[]);
            let mut terms = 0;
            scanned.iter().for_each(|conjunct| conjunct.walk(&mut |_| terms += 1));
            let is_long = terms > MAX_TERMS_OF_A_SHORT_GUARD;
            Self {
                scanned: scanned.into_iter().cloned().collect(),
                comparisons,
                access,
                has_access_predicates,
                is_long,
            }
        })
    }

    /// The prefilter of `scanned` with these constants, or `None` if the text index would not serve the guard well.
    pub(crate) fn prefilter(&self, constants: &[Value]) -> Option<Prefilter<Atom>> {
        let prefilter = Prefilter::of(&self.scanned, constants);
        if !self.has_access_predicates {
            return Some(prefilter).filter(Prefilter::needs_a_hit);
        }
        // A value can lie in the ranges of all guards, and each hit costs a probe. Access predicates have no such cost.
        let without_ranges = Some(prefilter.without_ranges()).filter(Prefilter::needs_a_hit)?;
        Some(if self.access.is_selective() { without_ranges } else { prefilter })
    }

    /// For a guard that no index narrows, such as one that only excludes texts: a prefilter that every event reaches.
    /// Its literals are still tested far more quickly than the guard is evaluated. It is `None` if there are none.
    pub(super) fn prefilter_for_every_event(&self, constants: &[Value]) -> Option<Prefilter<Atom>> {
        let prefilter = Some(Prefilter::of(&self.scanned, constants)).filter(|_| !self.has_access_predicates)?;
        let mut has_literal = false;
        prefilter.for_each_test(&mut |atom| has_literal |= matches!(atom.kind, AtomKind::Literal { .. }));
        let always = Prefilter::Hit { test: Atom { column: 0, kind: AtomKind::Always }, is_exact: true };
        has_literal.then(|| Prefilter::All(vec![always, prefilter]))
    }
}
