//! The batch of events that is being scanned: the forms of its values that atoms test, and the test of a single atom.

use std::borrow::Cow;

use memchr::memmem::Finder;
use surmise_event::{IpNet, Value, inet};
use surmise_lang::expr::{Anchor, Atom, AtomKind};

use super::EventSet;
use super::texts::Texts;
use crate::automaton::each_bit;

/// For this many events, one search of the whole batch is quicker than a search of each text.
const MIN_EVENTS_TO_SEARCH_ALL: u32 = 12;

/// Each column's texts as they are, and then folded. Each comes with the number of the scan that it was filled for.
#[derive(Default)]
pub(super) struct TextCache(Vec<[(u64, Texts); 2]>);

pub(super) struct ScannedBatch<'a> {
    pub(super) events: &'a [&'a [Value]],
    /// The scan's number, from 1.
    pub(super) scan: u64,
    pub(super) cache: &'a mut TextCache,
}

impl ScannedBatch<'_> {
    pub(super) fn texts(&mut self, column: usize, is_folded: bool) -> &Texts {
        if self.cache.0.len() <= column {
            self.cache.0.resize_with(column + 1, Default::default);
        }
        let (filled_for, texts) = &mut self.cache.0[column][usize::from(is_folded)];
        if std::mem::replace(filled_for, self.scan) != self.scan {
            texts.fill(self.events.iter().map(|values| values[column].as_text()), is_folded);
        }
        texts
    }

    /// Tests one atom on these events, as its column's tables would. Returns the events that hit it, and those for
    /// which a hit is not sure.
    #[inline(never)]
    pub(super) fn test(&mut self, Atom { column, kind }: &Atom, tested: EventSet) -> (EventSet, EventSet) {
        let events = self.events;
        let value = |event: usize| &events[event][*column];
        let hits = match kind {
            AtomKind::Literal { text: literal, anchor, is_folded } => {
                let texts = self.texts(*column, *is_folded);
                if *anchor == Anchor::Anywhere && tested.count_ones() >= MIN_EVENTS_TO_SEARCH_ALL {
                    let mut hits = 0;
                    texts.find(&Finder::new(&**literal), |event| hits |= 1 << event);
                    return (hits & tested, texts.unsure);
                }
                let hits = select(tested & texts.present, |event| match anchor {
                    Anchor::Anywhere => texts.get(event).contains(&**literal),
                    Anchor::Start => texts.get(event).starts_with(&**literal),
                    Anchor::End => texts.get(event).ends_with(&**literal),
                    Anchor::Whole => texts.get(event) == &**literal,
                });
                return (hits, texts.unsure);
            }
            AtomKind::Always => tested,
            AtomKind::Equals(wanted) => select(tested, |event| value(event) == wanted),
            AtomKind::HasItem(wanted) => select(tested, |event| items(value(event)).any(|item| *item == *wanted)),
            AtomKind::InNetwork(network) => {
                select(tested, |event| address(value(event)).is_some_and(|address| network.contains(&address)))
            }
            AtomKind::InRange { low, high, reach } => select(tested, |event| {
                let reach = reach.map_or(0.0, |reach| reach.of(events[event]));
                value(event).as_f64().is_some_and(|number| low.0 <= number + reach && number - reach <= high.0)
            }),
        };
        (hits, 0)
    }
}

/// The events of the set that pass the test.
#[inline(always)]
pub(super) fn select(events: EventSet, test: impl Fn(usize) -> bool) -> EventSet {
    each_bit(events).fold(0, |passed, event| passed | EventSet::from(test(event)) << event)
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
