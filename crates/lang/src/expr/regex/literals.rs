//! Finds the texts that a regular expression cannot match without. `net\s+(user|group)` needs `net`, and one of `user`
//! and `group`. The texts are folded, so they also serve an expression that ignores case.

use std::collections::BTreeSet;
use std::sync::Arc;

use regex_syntax::hir::{Class, Hir, HirKind};

use crate::expr::Prefilter;
use crate::expr::prefilter::{MAX_LITERAL_BYTES, folded, without_short_parts};

/// The most texts that are listed for one part of an expression.
const MAX_TEXTS: usize = 12;

type Needed = Prefilter<Arc<str>>;

/// What is known of the texts that a part of an expression matches.
#[derive(Clone)]
enum Matched {
    /// Once folded, each is one of these.
    Among(BTreeSet<String>),
    /// Each contains what this asks for.
    Containing(Needed),
}

pub(super) fn required_by(expression: &Hir) -> Needed {
    matched(expression).into_needed()
}

impl Matched {
    const ANYTHING: Self = Self::Containing(Prefilter::Unknown);

    fn empty() -> Self {
        Self::Among([String::new()].into())
    }

    fn into_needed(self) -> Needed {
        match self {
            Self::Among(texts) if texts.contains("") => Prefilter::Unknown,
            Self::Among(texts) => {
                let start_of = |text: &String| text[..text.floor_char_boundary(MAX_LITERAL_BYTES)].into();
                Prefilter::any(texts.iter().map(|text| Prefilter::Hit { test: start_of(text), is_exact: false }))
            }
            Self::Containing(needed) => needed,
        }
    }
}

fn matched(expression: &Hir) -> Matched {
    match expression.kind() {
        HirKind::Empty | HirKind::Look(_) => Matched::empty(),
        HirKind::Literal(literal) => {
            str::from_utf8(&literal.0).map_or(Matched::ANYTHING, |text| Matched::Among([folded(text)].into()))
        }
        HirKind::Class(Class::Unicode(class)) => of_class(class.iter().flat_map(|range| range.start()..=range.end())),
        HirKind::Class(Class::Bytes(class)) => {
            of_class(class.iter().flat_map(|range| range.start()..=range.end()).map(char::from))
        }
        HirKind::Capture(capture) => matched(&capture.sub),
        HirKind::Repetition(repetition) => match (repetition.min, repetition.max) {
            (0, Some(1)) => of_alternatives(vec![Matched::empty(), matched(&repetition.sub)]),
            (0, _) => Matched::ANYTHING,
            _ => Matched::Containing(required_by(&repetition.sub)),
        },
        HirKind::Concat(parts) => of_sequence(parts.iter().map(matched)),
        HirKind::Alternation(parts) => of_alternatives(parts.iter().map(matched).collect()),
    }
}

fn of_class(characters: impl Iterator<Item = char>) -> Matched {
    let characters: Vec<_> = characters.take(MAX_TEXTS + 1).collect();
    if characters.len() > MAX_TEXTS {
        return Matched::ANYTHING;
    }
    Matched::Among(characters.iter().map(|character| folded(character.encode_utf8(&mut [0; 4]))).collect())
}

fn of_alternatives(parts: Vec<Matched>) -> Matched {
    let mut union = BTreeSet::new();
    for part in &parts {
        match part {
            Matched::Among(texts) if union.len() + texts.len() <= MAX_TEXTS => union.extend(texts.iter().cloned()),
            _ => return Matched::Containing(Prefilter::any(parts.into_iter().map(Matched::into_needed))),
        }
    }
    Matched::Among(union)
}

/// Joins the texts of neighbouring parts for as long as they stay few and short. Each such stretch is needed.
fn of_sequence(parts: impl Iterator<Item = Matched>) -> Matched {
    let mut needed = Vec::new();
    let mut stretch = Matched::empty();
    for part in parts {
        stretch = match (stretch, part) {
            (Matched::Among(heads), Matched::Among(tails))
                if heads.len() * tails.len() <= MAX_TEXTS
                    && heads.iter().all(|head| head.len() < MAX_LITERAL_BYTES) =>
            {
                let joined = heads.iter().flat_map(|head| tails.iter().map(move |tail| format!("{head}{tail}")));
                Matched::Among(joined.collect())
            }
            (ended, part) => {
                needed.push(ended.into_needed());
                part
            }
        };
    }
    if needed.is_empty() {
        return stretch;
    }
    needed.push(stretch.into_needed());
    Matched::Containing(Prefilter::all(without_short_parts(needed, &|text| text.len())))
}
