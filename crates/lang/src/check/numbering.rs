//! Tables that keep checking linear in a statement's length, however many columns and readings it has.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;

use surmise_event::{StreamId, Text, fold_case};

use crate::diagnostic::{Diagnostic, Result};
use crate::plan::Input;
use crate::syntax::ast::Name;

/// Up to this many, going through them is quicker than making a table.
const FEW_COLUMNS: usize = 16;

/// Numbers distinct items in the order in which they first come.
pub(super) struct Numbering<T>(HashMap<T, usize>);

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Eq + Hash> Numbering<T> {
    pub(super) fn number(&mut self, item: T) -> usize {
        let next = self.0.len();
        *self.0.entry(item).or_insert(next)
    }

    pub(super) fn into_items(self) -> Vec<T> {
        let mut numbered: Vec<_> = self.0.into_iter().collect();
        numbered.sort_unstable_by_key(|(_, number)| *number);
        numbered.into_iter().map(|(item, _)| item).collect()
    }
}

/// The columns of the streams that a statement reads, by name.
#[derive(Default)]
pub(super) struct Columns(RefCell<HashMap<Widened, HashMap<Text, usize>>>);

/// A stream, and how many columns it has with those of its lookups.
type Widened = (StreamId, usize);

impl Columns {
    pub(super) fn position(&self, name: &Name, input: &Input) -> Option<usize> {
        if input.schema.columns.len() <= FEW_COLUMNS {
            return input.schema.find(&name.text);
        }
        let by_name = || input.schema.columns.iter().map(|column| fold_case(&column.name)).zip(0..).collect();
        let widened = (input.id, input.schema.columns.len());
        self.0.borrow_mut().entry(widened).or_insert_with(by_name).get(&fold_case(&name.text)).copied()
    }

    pub(super) fn find(&self, name: &Name, input: &Input) -> Result<usize> {
        self.position(name, input).ok_or_else(|| {
            let known = || input.schema.columns.iter().map(|column| column.name.as_str());
            let listed: Vec<_> = known().take(20).chain((known().len() > 20).then_some("...")).collect();
            let or_text = if name.is_quoted() { "; text is written in single quotes" } else { "" };
            Diagnostic::error(name.span, format!("stream `{}` has no column {name}", input.name))
                .help(format!("its columns are {}{or_text}", listed.join(", ")))
                .suggest(&name.text, known())
        })
    }
}
