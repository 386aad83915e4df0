//! Keeps a regular expression small when it has Unicode classes.
//!
//! `\w` has over 100,000 characters, and its automaton takes some 50 KB for each repeat in `\w{1,64}`. But an expression
//! can tell only a few kinds of character apart. So one character stands for each kind outside ASCII, both in the
//! expression and in the texts that it searches.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;
use regex_syntax::hir::{Capture, Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};
use surmise_event::StableHasher;

/// An expression is small as it is if its `weight` is no more than this.
const MAX_SMALL_WEIGHT: usize = 64;
const FIRST_NON_ASCII: char = '\u{80}';

/// Maps each character outside ASCII to the one that stands for its kind.
pub(super) struct Alphabet {
    /// In order, the first character of each range, and the one that stands for all of the range.
    ranges: Box<[(char, char)]>,
}

/// Returns the alphabet, if one pays, and the expression for texts that are translated into it.
pub(super) fn reduce(expression: Hir) -> (Option<Alphabet>, Hir) {
    if weight(&expression) <= MAX_SMALL_WEIGHT {
        return (None, expression);
    }
    let mut classes = Vec::new();
    let mut literals = Vec::new();
    gather(&expression, &mut classes, &mut literals);
    let word = regex_syntax::parse(r"\w").expect("the pattern is sound");
    if expression.properties().look_set().contains_word_unicode() {
        gather(&word, &mut classes, &mut Vec::new());
    }
    // A literal character is a kind of its own, so it stands for itself.
    classes.extend(literals.chunks(1));
    classes.sort_unstable();
    classes.dedup();

    let alphabet = Alphabet::of(&classes);
    let stand_ins = alphabet.ranges.iter().map(|&(_, stand_in)| ClassUnicodeRange::new(stand_in, stand_in));
    let kept = ClassUnicode::new(stand_ins.chain([ClassUnicodeRange::new('\0', '\x7f')]));
    (Some(alphabet), restricted(&expression, &kept))
}

/// How many ranges outside ASCII the expression's classes have, once its repetitions are written out.
fn weight(expression: &Hir) -> usize {
    match expression.kind() {
        HirKind::Class(Class::Unicode(class)) => class.iter().filter(|range| !range.end().is_ascii()).count(),
        HirKind::Repetition(Repetition { min, max, sub, .. }) => {
            weight(sub).saturating_mul(max.unwrap_or(*min).max(1) as usize)
        }
        other => other.subs().iter().map(weight).fold(0, usize::saturating_add),
    }
}

/// Collects the expression's classes, and its literal characters.
fn gather<'a>(expression: &'a Hir, classes: &mut Vec<&'a [ClassUnicodeRange]>, literals: &mut Vec<ClassUnicodeRange>) {
    match expression.kind() {
        HirKind::Class(Class::Unicode(class)) => classes.push(class.ranges()),
        HirKind::Literal(literal) => {
            literals.extend(String::from_utf8_lossy(&literal.0).chars().map(|only| ClassUnicodeRange::new(only, only)));
        }
        other => other.subs().iter().for_each(|part| gather(part, classes, literals)),
    }
}

/// The expression with only the `kept` characters in its classes.
fn restricted(expression: &Hir, kept: &ClassUnicode) -> Hir {
    let each = |parts: &[Hir]| parts.iter().map(|part| restricted(part, kept)).collect();
    match expression.kind() {
        HirKind::Class(Class::Unicode(class)) => {
            let mut class = class.clone();
            class.intersect(kept);
            Hir::class(Class::Unicode(class))
        }
        HirKind::Repetition(repetition) => {
            Hir::repetition(Repetition { sub: Box::new(restricted(&repetition.sub, kept)), ..*repetition })
        }
        HirKind::Capture(Capture { index, name, sub }) => {
            Hir::capture(Capture { index: *index, name: name.clone(), sub: Box::new(restricted(sub, kept)) })
        }
        HirKind::Concat(parts) => Hir::concat(each(parts)),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)),
        HirKind::Empty | HirKind::Literal(_) | HirKind::Class(Class::Bytes(_)) | HirKind::Look(_) => expression.clone(),
    }
}

impl Alphabet {
    /// Two characters are of one kind if they are in the same classes. A kind is identified by the sum of its classes'
    /// 128-bit hashes, which one sweep over the classes' edges gives for every range.
    fn of(classes: &[&[ClassUnicodeRange]]) -> Self {
        let mut steps = BTreeMap::from([(FIRST_NON_ASCII, 0_u128)]);
        let mut add_step = |at: char, by: u128| {
            let step = steps.entry(at.max(FIRST_NON_ASCII)).or_default();
            *step = step.wrapping_add(by);
        };
        for (number, class) in (0..).zip(classes) {
            let hash = StableHasher::default().number(number).finish_128();
            for range in *class {
                add_step(range.start(), hash);
                if let Some(after) = (range.end()..=char::MAX).nth(1) {
                    add_step(after, hash.wrapping_neg());
                }
            }
        }
        let mut stand_ins = HashMap::default();
        let mut kind = 0_u128;
        let ranges = steps.into_iter().map(|(first, step)| {
            kind = kind.wrapping_add(step);
            (first, *stand_ins.entry(kind).or_insert(first))
        });
        Self { ranges: ranges.collect() }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of_val(&*self.ranges)
    }

    pub(super) fn translate<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if text.is_ascii() {
            return Cow::Borrowed(text);
        }
        let stand_in = |character: char| {
            if character.is_ascii() {
                return character;
            }
            self.ranges[self.ranges.partition_point(|(first, _)| *first <= character) - 1].1
        };
        Cow::Owned(text.chars().map(stand_in).collect())
    }
}
