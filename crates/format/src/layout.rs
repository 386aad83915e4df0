//! Which cell of a CSV row holds each column, and how its text is to be taken.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use surmise_event::{Column, Schema, Spelling, Text, Type, fold_case};

use crate::convert;
use crate::dates::{self, Order};
use crate::decoder::DecodeError;
use crate::numbers::{self, Mark, Marks};
use crate::sample::SampleRow;

#[derive(Clone, Debug)]
pub struct CsvLayout {
    pub(crate) cells: Vec<Option<usize>>,
    pub(crate) width: usize,
    /// Each distinct field that is read, in the row's order: its cell, and a column that names it.
    pub(crate) fields: Vec<(usize, usize)>,
    /// Set for a last row that the input ended inside quotes.
    pub(crate) quote_left_open: bool,
    pub(crate) delimiter: u8,
    /// Spaces around a text belong to the file, and not to the text.
    pub(crate) is_padded: bool,
    pub(crate) missing: Option<Text>,
    pub(crate) decimal_mark: Option<u8>,
    pub(crate) date_order: Option<Order>,
}

impl CsvLayout {
    /// The columns that are not computed, in turn.
    pub(crate) fn by_position(schema: &Schema, delimiter: u8) -> Self {
        let fields: Vec<_> = schema.read_columns().enumerate().collect();
        let mut cells = vec![None; schema.columns.len()];
        fields.iter().for_each(|&(cell, column)| cells[column] = Some(cell));
        Self {
            cells,
            width: fields.len(),
            fields,
            quote_left_open: false,
            delimiter,
            is_padded: false,
            missing: schema.dialect().missing.clone(),
            decimal_mark: schema.dialect().decimal_mark,
            date_order: None,
        }
    }

    pub(crate) fn by_names(schema: &Schema, names: &[String], delimiter: u8) -> Result<Self, DecodeError> {
        let mut by_name: HashMap<Text, Vec<usize>> = HashMap::new();
        for (cell, name) in names.iter().enumerate() {
            by_name.entry(fold_case(name.trim())).or_default().push(cell);
        }
        let (mut cells, mut fields, mut seen) = (vec![None; schema.columns.len()], Vec::new(), HashSet::new());
        for index in schema.read_columns() {
            let wanted = schema.columns[index].field_path().join(".");
            let alike = by_name.get(&fold_case(wanted.trim())).map_or(&[][..], Vec::as_slice);
            let exact: Vec<_> = alike.iter().copied().filter(|&cell| names[cell].trim() == wanted.trim()).collect();
            cells[index] = match if exact.is_empty() { alike } else { &exact } {
                [] => None,
                [cell] => Some(*cell),
                _ => return Err(DecodeError::HeaderRepeats(wanted)),
            };
            fields.extend(cells[index].filter(|_| seen.insert(wanted)).map(|cell| (cell, index)));
        }
        fields.sort_unstable();
        Ok(Self { cells, width: names.len(), fields, ..Self::by_position(schema, delimiter) })
    }

    /// For rows that begin with a field which the header does not name.
    pub(crate) fn shifted(&self) -> Self {
        let cells = self.cells.iter().map(|cell| cell.map(|cell| cell + 1)).collect();
        let fields = self.fields.iter().map(|&(cell, column)| (cell + 1, column)).collect();
        Self { cells, fields, width: self.width + 1, ..self.clone() }
    }

    fn cells_of<'a>(&'a self, schema: &'a Schema, row: &'a SampleRow) -> impl Iterator<Item = (&'a Column, &'a str)> {
        let cell = move |&(cell, column): &(usize, usize)| Some((&schema.columns[column], row.cells.get(cell)?.trim()));
        self.fields.iter().filter_map(cell).filter(|(_, text)| !text.is_empty())
    }

    /// Whether the row can only be data: it has cells that are not text, and all of them fit their columns.
    pub(crate) fn fits(&self, schema: &Schema, row: &SampleRow) -> bool {
        let fits = |(column, text): (&Column, &str)| {
            self.missing.as_deref() == Some(text)
                || convert::from_text(column, text).is_ok()
                || (is_counted(column) && numbers::mark_of(text).is_some())
                || (is_dated(column) && dates::read(text).is_some())
        };
        let mut typed = self.cells_of(schema, row).filter(|(column, _)| column.kind != Type::Text).peekable();
        typed.peek().is_some() && typed.all(fits)
    }

    /// Takes from the rows what settles `1,234` and `03/04/2026`, where they all agree. Returns what the user should know.
    pub(crate) fn learn(&mut self, schema: &Schema, rows: &[SampleRow]) -> Option<String> {
        let (mut marks, mut orders) = (Marks::default(), Vec::new());
        for (column, text) in rows.iter().flat_map(|row| self.cells_of(schema, row)) {
            if is_counted(column) && text.contains([',', '.']) {
                marks.see(numbers::mark_of(text).unwrap_or(Mark::Unseen));
            } else if is_dated(column) && text.get(1..3).is_some_and(|start| start.contains(['/', '-'])) {
                orders.extend(dates::read(text).and_then(dates::Reading::order));
            }
        }
        orders.dedup();
        let remark = marks.remark(self.delimiter).filter(|_| self.decimal_mark.is_none());
        self.decimal_mark = self.decimal_mark.or(marks.shared(self.delimiter));
        self.date_order = if let [only] = orders[..] { Some(only) } else { None };
        remark.map(str::to_owned)
    }

    /// The cell's text, with all that is peculiar to this file taken out. `None` if it is not text.
    #[inline]
    pub(crate) fn text<'a>(&self, column: &Column, cell: &'a [u8]) -> Option<Cow<'a, str>> {
        let text = Cow::Borrowed(simdutf8::basic::from_utf8(cell).ok()?);
        Some(match column.kind {
            Type::Text if self.is_padded => text.trim().to_owned().into(),
            Type::Text => text,
            _ => self.settled(column, text.trim()).map_or(text, Cow::Owned),
        })
    }

    #[inline]
    fn settled(&self, column: &Column, text: &str) -> Option<String> {
        match (self.decimal_mark, self.date_order) {
            _ if self.missing.as_deref() == Some(text) => Some(String::new()),
            (Some(mark), _) if (mark == b',' || text.contains(',')) && is_counted(column) => {
                numbers::with_mark(text, mark)
            }
            (_, Some(_)) if is_dated(column) => Some(dates::read(text)?.by(self.date_order)?.to_string()),
            _ => None,
        }
    }
}

fn is_counted(column: &Column) -> bool {
    column.kind.is_number() || column.kind == Type::Duration || matches!(column.spelling, Some(Spelling::Count(_)))
}

fn is_dated(column: &Column) -> bool {
    column.kind == Type::Timestamp && column.spelling.is_none()
}
