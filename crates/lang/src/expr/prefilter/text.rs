//! The prefilters of the tests of a text: `LIKE`, `ILIKE`, `MATCHES`, and a literal at a given place.

use super::{Anchor, Atom, AtomKind, MAX_LITERAL_BYTES, Prefilter, fold_into, without_short_parts};
use crate::expr::{Expr, Regex, like};

/// A column's text, as a test reads it.
#[derive(Clone, Copy)]
pub(super) struct TextSubject {
    pub(super) column: usize,
    case: Case,
}

/// What is done to the letter case of a text before it is tested.
#[derive(Clone, Copy, PartialEq)]
enum Case {
    Kept,
    Lowered,
    Raised,
    /// Both the text and the literal are lowered.
    Ignored,
}

impl TextSubject {
    /// Recognises `column`, `LOWER(column)` and `UPPER(column)`.
    pub(super) fn of(expr: &Expr) -> Option<Self> {
        let (case, operand) = match expr {
            Expr::Call(function, operands) if function.name() == "LOWER" => (Case::Lowered, &operands[0]),
            Expr::Call(function, operands) if function.name() == "UPPER" => (Case::Raised, &operands[0]),
            plain => (Case::Kept, plain),
        };
        if let Expr::Column(column) = *operand { Some(Self { column, case }) } else { None }
    }

    pub(super) fn ignoring_case(self) -> Self {
        if self.case == Case::Raised { self } else { Self { case: Case::Ignored, ..self } }
    }

    pub(super) fn has(self, literal: &str, anchor: Anchor) -> Prefilter<Atom> {
        self.atom(literal, anchor, true)
    }

    /// `is_sufficient` says whether the test holds for every text that has the literal.
    fn atom(self, literal: &str, mut anchor: Anchor, is_sufficient: bool) -> Prefilter<Atom> {
        let mut folded = String::new();
        let (mut text, mut is_exact) = match self.case {
            Case::Kept => (literal, is_sufficient),
            case => {
                let is_lower_case = fold_into(literal, &mut folded);
                let is_proof = (case == Case::Ignored && is_lower_case) || (case == Case::Lowered && folded == literal);
                (folded.as_str(), is_sufficient && is_proof)
            }
        };
        if text.len() > MAX_LITERAL_BYTES {
            is_exact = false;
            if anchor == Anchor::End {
                text = &text[text.ceil_char_boundary(text.len() - MAX_LITERAL_BYTES)..];
            } else if anchor != Anchor::Whole {
                text = &text[..text.floor_char_boundary(MAX_LITERAL_BYTES)];
            }
        }
        if text.is_empty() && anchor != Anchor::Whole {
            // Every text starts with the empty one, which needs no automaton.
            anchor = Anchor::Start;
        }
        let kind = AtomKind::Literal { text: text.into(), anchor, is_folded: self.case != Case::Kept };
        Prefilter::Hit { test: Atom { column: self.column, kind }, is_exact }
    }

    pub(super) fn like(self, pattern: &str) -> Prefilter<Atom> {
        let (pieces, has_underscore) = like::split_at_wildcards(pattern);
        let last = pieces.len() - 1;
        let literals: Vec<_> = pieces.iter().enumerate().filter(|(_, piece)| last == 0 || !piece.is_empty()).collect();
        if literals.is_empty() {
            return self.atom("", Anchor::Start, !has_underscore);
        }
        let is_sufficient = literals.len() == 1 && !has_underscore;
        let atoms = literals.into_iter().map(|(index, piece)| {
            let anchor = match (index == 0, index == last) {
                (true, true) => Anchor::Whole,
                (true, false) => Anchor::Start,
                (false, true) => Anchor::End,
                (false, false) => Anchor::Anywhere,
            };
            self.atom(piece, anchor, is_sufficient)
        });
        let length_of = |atom: &Atom| if let AtomKind::Literal { text, .. } = &atom.kind { text.len() } else { 0 };
        Prefilter::all(without_short_parts(atoms.collect(), &length_of))
    }

    pub(super) fn matches(self, regex: &Regex) -> Prefilter<Atom> {
        regex.literals.map(&mut |text| Atom {
            column: self.column,
            kind: AtomKind::Literal { text: text.clone(), anchor: Anchor::Anywhere, is_folded: true },
        })
    }
}
