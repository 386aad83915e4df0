//! The event that is being scanned: the forms of its values that atoms test, and the test of a single atom.

use std::borrow::Cow;

use surmise_event::{IpNet, Value, inet};
use surmise_lang::expr::{Anchor, Atom, AtomKind, fold_into};

use super::verdict::Verdict;

/// The folded text of each column. A column is folded at most once in a scan.
#[derive(Default)]
pub(super) struct FoldedTexts(Vec<FoldedText>);

#[derive(Default)]
struct FoldedText {
    text: String,
    is_lower_case: bool,
    /// The number of the scan that folded it.
    scan: u64,
}

pub(super) struct ScannedEvent<'a> {
    pub(super) values: &'a [Value],
    /// The scan's number, from 1.
    pub(super) scan: u64,
    pub(super) folded: &'a mut FoldedTexts,
}

impl ScannedEvent<'_> {
    /// The column's text, and the verdict on a literal that is found in it. That is not sure if the text folds to
    /// something other than its lower case.
    #[inline]
    pub(super) fn text(&mut self, column: usize, is_folded: bool) -> Option<(&str, Verdict)> {
        let text = self.values[column].as_text()?;
        if !is_folded {
            return Some((text, Verdict::Yes));
        }
        if self.folded.0.len() <= column {
            self.folded.0.resize_with(column + 1, FoldedText::default);
        }
        let folded = &mut self.folded.0[column];
        if folded.scan != self.scan {
            folded.scan = self.scan;
            folded.is_lower_case = fold_into(text, &mut folded.text);
        }
        Some((&folded.text, if folded.is_lower_case { Verdict::Yes } else { Verdict::Unknown }))
    }

    /// Tests one atom, and gives the verdict that its column's tables would.
    #[inline(never)]
    pub(super) fn test(&mut self, Atom { column, kind }: &Atom) -> Verdict {
        let value = &self.values[*column];
        let is_hit = match kind {
            AtomKind::Literal { text: literal, anchor, is_folded } => {
                let has_literal = |(text, _): &(&str, _)| match anchor {
                    Anchor::Anywhere => text.contains(&**literal),
                    Anchor::Start => text.starts_with(&**literal),
                    Anchor::End => text.ends_with(&**literal),
                    Anchor::Whole => *text == &**literal,
                };
                return self.text(*column, *is_folded).filter(has_literal).map_or(Verdict::No, |(_, verdict)| verdict);
            }
            AtomKind::Equals(wanted) => value == wanted,
            AtomKind::HasItem(wanted) => items(value).any(|item| *item == *wanted),
            AtomKind::InNetwork(network) => address(value).is_some_and(|address| network.contains(&address)),
            AtomKind::InRange { low, high, reach } => {
                let reach = reach.map_or(0.0, |reach| reach.of(self.values));
                value.as_f64().is_some_and(|number| low.0 <= number + reach && number - reach <= high.0)
            }
        };
        if is_hit { Verdict::Yes } else { Verdict::No }
    }
}

/// A list's items as atoms have them: a text that spells an address is that address.
pub(super) fn items(list: &Value) -> impl Iterator<Item = Cow<'_, Value>> {
    let items = if let Value::List(items) = list { &items[..] } else { &[] };
    items
        .iter()
        .map(|item| item.as_text().and_then(inet::parse).map(Value::Inet).map_or(Cow::Borrowed(item), Cow::Owned))
}

/// The value if it is an address, or else the address that `CAST` makes of it.
pub(super) fn address(value: &Value) -> Option<IpNet> {
    value.as_inet().or_else(|| inet::parse(value.as_text()?.trim()))
}
