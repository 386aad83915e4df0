//! Matches a CSV header with a schema.

use std::collections::{HashMap, HashSet};

use surmise_event::{Schema, Text, fold_case};

use crate::decoder::{DecodeError, shortened};

/// Which cell of a CSV row holds each column.
#[derive(Clone, Debug)]
pub struct CsvLayout {
    pub(crate) cells: Vec<Option<usize>>,
    pub(crate) width: usize,
    /// Each distinct field that is read, in the row's order: its cell, and a column that names it.
    pub(crate) fields: Vec<(usize, usize)>,
    /// Set for a last row that the input ended inside quotes.
    pub(crate) quote_left_open: bool,
}

impl CsvLayout {
    pub(crate) fn new(schema: &Schema, header: &csv::ByteRecord) -> Result<Self, DecodeError> {
        let names: Vec<_> = header.iter().map(String::from_utf8_lossy).collect();
        let mut by_name: HashMap<Text, Vec<usize>> = HashMap::new();
        for (cell, name) in names.iter().enumerate() {
            by_name.entry(fold_case(name.trim())).or_default().push(cell);
        }
        let (mut cells, mut fields, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for (index, column) in schema.columns.iter().enumerate() {
            let wanted = column.field_path().join(".");
            let alike = by_name.get(&fold_case(wanted.trim())).map_or(&[][..], Vec::as_slice);
            let exact: Vec<_> = alike.iter().copied().filter(|&cell| names[cell] == wanted).collect();
            let cell = match if exact.is_empty() { alike } else { &exact } {
                [] => None,
                [cell] => Some(*cell),
                _ => return Err(DecodeError::HeaderRepeats(wanted)),
            };
            cells.push(cell);
            fields.extend(cell.filter(|_| seen.insert(wanted)).map(|cell| (cell, index)));
        }
        fields.sort_unstable();
        let layout = Self { cells, width: names.len(), fields, quote_left_open: false };
        layout.refusal(schema, header, &names.join(", ")).map_or(Ok(layout), Err)
    }

    /// Why rows under this header would be misread, if they would.
    fn refusal(&self, schema: &Schema, header: &csv::ByteRecord, names: &str) -> Option<DecodeError> {
        self.absent_columns().next()?;
        if header.iter().any(|name| name.contains(&0) || std::str::from_utf8(name).is_err()) {
            return Some(DecodeError::HeaderNotText);
        }
        let missing_time = schema.time.filter(|&time| self.cells[time].is_none());
        if missing_time.is_none() && !self.fields.is_empty() {
            return None;
        }
        let separator = [';', '\t', '|'].into_iter().find(|&separator| self.width == 1 && names.contains(separator));
        let found = shortened(names, 300);
        Some(match (separator, missing_time) {
            (Some(separator), _) => DecodeError::HeaderSeparator(separator),
            (None, Some(time)) => {
                DecodeError::HeaderLacksTime { missing: schema.columns[time].field_path().join("."), found }
            }
            _ => DecodeError::HeaderLacksAll(found),
        })
    }

    /// The columns that the header does not name, which are null in every row.
    pub fn absent_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.cells.len()).filter(|&column| self.cells[column].is_none())
    }
}
