//! Hash tables that keep checking linear in a statement's length, however many columns and registers it has.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;

use surmise_event::{StreamId, Text, fold_case};

use crate::diagnostic::{Diagnostic, Result};
use crate::plan::Input;
use crate::syntax::ast::Name;

/// Up to this many columns, a linear search is quicker than building a hash table.
const MAX_LINEAR_SEARCH_COLUMNS: usize = 16;

/// Numbers distinct items in the order in which they first come.
pub(super) struct Numbering<T>(HashMap<T, usize>);

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Eq + Hash> Numbering<T> {
    /// The item's number, which is the next free one if the item is new.
    pub(super) fn number(&mut self, item: T) -> usize {
        let next = self.0.len();
        *self.0.entry(item).or_insert(next)
    }

    /// The items, in the order of their numbers.
    pub(super) fn into_items(self) -> Vec<T> {
        let mut numbered: Vec<_> = self.0.into_iter().collect();
        numbered.sort_unstable_by_key(|(_, number)| *number);
        numbered.into_iter().map(|(item, _)| item).collect()
    }
}

/// Finds columns by name in the streams that a statement reads. A wide stream's table is built at its first use.
#[derive(Default)]
pub(super) struct ColumnIndex {
    tables: RefCell<HashMap<SchemaKey, HashMap<Text, usize>>>,
    /// The columns that the statement names, each with its stream.
    pub(super) read: RefCell<Vec<(StreamId, usize)>>,
}

/// Identifies a schema by its stream and its number of columns, which lookups may have increased.
type SchemaKey = (StreamId, usize);

impl ColumnIndex {
    /// The index of the column, if the stream has it.
    pub(super) fn position(&self, name: &Name, input: &Input) -> Option<usize> {
        if input.schema.columns.len() <= MAX_LINEAR_SEARCH_COLUMNS {
            return input.schema.find(&name.text);
        }
        let by_name = || input.schema.columns.iter().map(|column| fold_case(&column.name)).zip(0..).collect();
        let schema_key = (input.id, input.schema.columns.len());
        self.tables.borrow_mut().entry(schema_key).or_insert_with(by_name).get(&fold_case(&name.text)).copied()
    }

    /// Notes that the statement reads the column at `index`, and returns that index. Any other column may go undecoded.
    pub(super) fn mark_read(&self, input: &Input, index: usize) -> usize {
        self.read.borrow_mut().push((input.id, index));
        index
    }

    /// The index of a column that the statement reads, or an error that lists the stream's columns.
    pub(super) fn find(&self, name: &Name, input: &Input) -> Result<usize> {
        let found = self.position(name, input).map(|index| self.mark_read(input, index));
        found.ok_or_else(|| {
            let known = || input.schema.columns.iter().filter(|it| !it.is_hidden()).map(|it| it.name.as_str());
            let listed: Vec<_> = known().take(20).chain(known().nth(20).map(|_| "...")).collect();
            let or_text = if name.is_quoted() { "; text is written in single quotes" } else { "" };
            let error = Diagnostic::error(name.span, format!("stream `{}` has no column {name}", input.name));
            if name.is("PROBABILITY") {
                return error.help("a row's PROBABILITY can be read only in a subscription's SELECT and in TOP ... BY");
            }
            error.help(format!("its columns are {}{or_text}", listed.join(", "))).suggest(&name.text, known())
        })
    }
}
