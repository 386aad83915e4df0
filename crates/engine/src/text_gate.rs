//! A text gate is a set of atoms, such as "the path ends with `.exe`", of which an event must hit one before it can
//! satisfy a member. Like a [`Gate`], it may pass too many events, but never too few. It has no say in placement.
//!
//! Scanning a text costs less than sending it to a cell that would scan it too, so a gate pays unless most events pass
//! it. Invariant: that is judged from the atoms alone, and never from events, so that every router decides alike.

use std::hash::Hash;

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::Value;
use surmise_lang::expr::{Anchor, Atom, AtomKind, Expr, Prefilter};
use surmise_lang::plan::{Member, Pattern};
use surmise_matcher::AtomMap;

use crate::gate::Gate;
use crate::tally::Tally;

/// A chance is a whole number of 2^-32ths, so that a sum of chances does not depend on their order.
const CHANCE_BITS: usize = 32;
const CERTAIN: u64 = 1 << CHANCE_BITS;
/// Atoms that together are hit at least this often are not worth a scan.
const MIN_USELESS_CHANCE: u64 = CERTAIN / 2;

/// A guess at the chance that an event hits the atom. Each byte of a literal makes that four times less likely.
fn chance_of(atom: &Atom) -> u64 {
    let halvings = match &atom.kind {
        // A literal that may be anywhere has many places to be found in.
        AtomKind::Literal { text, anchor: Anchor::Anywhere, .. } => (2 * text.len()).saturating_sub(3),
        AtomKind::Literal { text, anchor: Anchor::Start | Anchor::End, .. } => 2 * text.len(),
        AtomKind::Literal { text, anchor: Anchor::Whole, .. } => 2 * text.len() + 2,
        AtomKind::Equals(Value::Text(text)) | AtomKind::HasItem(Value::Text(text)) => 2 * text.len() + 2,
        AtomKind::Always | AtomKind::InRange { .. } | AtomKind::Equals(Value::Null | Value::Bool(_)) => 0,
        AtomKind::Equals(Value::Inet(network)) | AtomKind::HasItem(Value::Inet(network)) => {
            usize::from(network.prefix_len()) * 3 / 4
        }
        AtomKind::InNetwork(network) => usize::from(network.prefix_len()) * 3 / 4,
        AtomKind::Equals(_) | AtomKind::HasItem(_) => 6,
    };
    CERTAIN >> halvings.min(CHANCE_BITS)
}

/// An event can satisfy the member only if it hits one of these atoms.
pub(crate) struct TextGate(SmallVec<[Atom; 2]>);

impl TextGate {
    /// Builds a gate from the conditions that a [`Gate`] cannot take. Returns `None` if it would pass most events.
    pub(crate) fn of(pattern: &Pattern, member: &Member, constants: &[Value]) -> Option<Self> {
        if pattern.sees_every_event() {
            return None;
        }
        let may_give_atom =
            |part: &Expr| matches!(part, Expr::Call(..) | Expr::Matches { .. } | Expr::In { .. } | Expr::Or(_));
        let is_own =
            |conjunct: &Expr| !conjunct.reads_slots() && !conjunct.is_noisy() && !member.reads_lookup(conjunct);
        let mut conjuncts = (member.conjuncts.iter())
            .filter(|conjunct| {
                conjunct.contains(&may_give_atom) && is_own(conjunct) && !Gate::takes(conjunct, constants)
            })
            .peekable();
        conjuncts.peek()?;
        let mut atoms = SmallVec::new();
        let chance = Prefilter::of(conjuncts, constants).rarest_needed(&|atom| chance_of(atom) as f64, &mut atoms);
        (chance < MIN_USELESS_CHANCE as f64).then_some(Self(atoms))
    }
}

/// The text gates of one stream, each of which leads to a target `T`. After `count`, `flush` must be called before the
/// next `find`.
pub(crate) struct TextGates<T> {
    targets: AtomMap<Tally<T>>,
    /// For each target, the sum of the chances of the distinct atoms that lead to it.
    chances: HashMap<T, u64>,
}

impl<T> Default for TextGates<T> {
    fn default() -> Self {
        Self { targets: AtomMap::default(), chances: HashMap::default() }
    }
}

impl<T: Copy + Eq + Hash> TextGates<T> {
    /// Counts a gate in (`delta` is 1) or out (-1).
    pub(crate) fn count(&mut self, gate: &TextGate, target: T, delta: i32) {
        let chance = self.chances.entry(target).or_default();
        for atom in &gate.0 {
            self.targets.update(atom, |targets| {
                let before = targets.len();
                targets.count(target, delta);
                if targets.len() != before {
                    *chance = chance.saturating_add_signed(i64::from(delta) * chance_of(atom) as i64);
                }
                !targets.is_empty()
            });
        }
        if *chance == 0 {
            self.chances.remove(&target);
        }
    }

    pub(crate) fn flush(&mut self) {
        self.targets.flush();
    }

    /// Whether the target's gates together keep back enough events to be worth a scan.
    pub(crate) fn pay_for(&self, target: T) -> bool {
        self.chances.get(&target).is_none_or(|&chance| chance < MIN_USELESS_CHANCE)
    }

    /// Gives the target of each gate that the event passes, perhaps more than once.
    pub(crate) fn find(&self, values: &[Value], mut found: impl FnMut(T)) {
        self.targets.find(values, |targets| targets.iter().for_each(&mut found));
    }
}
