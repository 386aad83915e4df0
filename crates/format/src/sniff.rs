//! Works out from its first rows how a CSV input holds a stream's columns.

use std::cmp::Reverse;
use std::collections::HashSet;

use surmise_event::{Schema, fold_case};

use crate::audit::{absence, nearest_names};
use crate::decoder::{DecodeError, shortened};
use crate::head::{FIRST_ROWS, Head};
use crate::sample::{self, DELIMITERS, SampleRow};
use crate::{CsvLayout, MAX_RECORD_BYTES};

pub(crate) struct Table {
    pub(crate) layout: CsvLayout,
    /// The offset of the first row of data.
    pub(crate) start: usize,
    /// What was guessed, or is amiss, and that the user should know.
    pub(crate) remarks: Vec<String>,
}

struct Sniffer<'a, 'h> {
    head: &'a Head<'h>,
    schema: &'a Schema,
    delimiters: Vec<u8>,
}

pub(crate) fn table(head: &Head<'_>, schema: &Schema) -> Result<Table, DecodeError> {
    let dialect = schema.dialect();
    let delimiters = dialect.delimiter.map_or(DELIMITERS.to_vec(), |only| vec![only]);
    let sniffer = Sniffer { head, schema, delimiters };
    if dialect.has_header == Some(false) { Ok(sniffer.headerless()) } else { sniffer.any() }
}

impl Sniffer<'_, '_> {
    fn rows(&self, delimiter: u8) -> impl Iterator<Item = SampleRow> {
        sample::rows(self.head, delimiter)
    }

    fn any(&self) -> Result<Table, DecodeError> {
        let fields = self.schema.read_columns().map(|index| self.schema.columns[index].field_path().join("."));
        let wanted: HashSet<_> = fields.map(|field| fold_case(field.trim())).collect();
        let mut best = (0, Reverse(0), self.delimiters[0]);
        for &delimiter in &self.delimiters {
            for (place, row) in self.rows(delimiter).take(FIRST_ROWS).enumerate() {
                let names = row.cells.iter().map(|cell| fold_case(cell.trim()));
                let named = names.filter(|name| wanted.contains(name)).collect::<HashSet<_>>().len();
                if named == wanted.len() && place == 0 {
                    return self.under_header(delimiter, 0);
                }
                if (named, Reverse(place)) > (best.0, best.1) {
                    best = (named, Reverse(place), delimiter);
                }
            }
        }
        let (named, Reverse(place), delimiter) = best;
        if named < wanted.len() && self.schema.dialect().has_header.is_none() {
            let mut table = self.headerless();
            let first = self.rows(table.layout.delimiter).next();
            if first
                .is_some_and(|row| row.cells.len() == table.layout.fields.len() && table.layout.fits(self.schema, &row))
            {
                table.remarks.push(
                    "it has no header, so its fields are taken in the order of the columns; \
                    the stream's option header = FALSE says that this is meant"
                        .to_owned(),
                );
                return Ok(table);
            }
        }
        let widest = || self.delimiters.iter().rev().max_by_key(|&&it| self.rows(it).next().map(|row| row.cells.len()));
        self.under_header(if named == 0 { *widest().unwrap_or(&delimiter) } else { delimiter }, place)
    }

    fn headerless(&self) -> Table {
        let wanted = self.schema.read_columns().count();
        let merit = |&&delimiter: &&u8| {
            let layout = CsvLayout::by_position(self.schema, delimiter);
            let rows = self.rows(delimiter).take(FIRST_ROWS).filter(|row| row.cells.len() >= wanted);
            let merit = |row: SampleRow| {
                1 + u32::from(row.cells.len() == wanted) + 2 * u32::from(layout.fits(self.schema, &row))
            };
            rows.map(merit).sum::<u32>()
        };
        let delimiter = *self.delimiters.iter().rev().max_by_key(merit).unwrap_or(&b',');
        let (mut layout, rows) = (CsvLayout::by_position(self.schema, delimiter), Vec::from_iter(self.rows(delimiter)));
        layout.width = usual_width(&rows).max(wanted);
        layout.is_padded = rows.len() > 1 && layout.width > 1 && rows.iter().all(SampleRow::is_padded);
        let remarks = Vec::from_iter(layout.learn(self.schema, &rows));
        Table { layout, start: 0, remarks }
    }

    fn under_header(&self, delimiter: u8, place: usize) -> Result<Table, DecodeError> {
        let all: Vec<_> = self.rows(delimiter).collect();
        let Some((above, [header, rows @ ..])) = all.split_at_checked(place) else {
            let layout = CsvLayout::by_position(self.schema, delimiter);
            // With nothing but empty rows there is nothing to misread.
            let nothing = Table { layout, start: self.head.bytes.len(), remarks: Vec::new() };
            return if self.head.is_whole { Ok(nothing) } else { Err(DecodeError::HeaderTooLarge) };
        };
        if header.cells.iter().map(|name| name.len() + 1).sum::<usize>() > MAX_RECORD_BYTES + 1 {
            return Err(DecodeError::HeaderTooLarge);
        }
        let mut layout = CsvLayout::by_names(self.schema, &header.cells, delimiter)?;
        let absent: Vec<_> = self.schema.read_columns().filter(|&column| layout.cells[column].is_none()).collect();
        if !absent.is_empty() {
            self.refusal(&layout, header).map_or(Ok(()), Err)?;
        }
        let quotes = || self.head.bytes[header.start..header.end].iter().filter(|&&byte| byte == b'"').count();
        if header.end == self.head.bytes.len()
            && header.cells.last().is_some_and(|it| it.contains('\n'))
            && quotes() % 2 == 1
        {
            return Err(DecodeError::OpenQuote);
        }
        self.allow_for_an_unnamed_field(&mut layout, header, rows);
        let has_padding = header.cells.iter().skip(1).any(|name| !name.is_empty());
        layout.is_padded = has_padding && all[place..].iter().all(SampleRow::is_padded);
        let doubt = layout.learn(self.schema, rows);

        let names = || header.cells.iter().map(|name| name.trim());
        let remark = |&column: &usize| absence("the header has no", self.schema, column, names());
        let mut remarks: Vec<_> = absent.iter().map(remark).chain(doubt).collect();
        if above.iter().any(|row| row.cells.len() == layout.width && layout.fits(self.schema, row)) {
            remarks.push("rows above its header look like data, but are not read".to_owned());
        }
        Ok(Table { layout, start: header.end, remarks })
    }

    /// Some programs end each line with a delimiter, and R begins each row with its name.
    fn allow_for_an_unnamed_field(&self, layout: &mut CsvLayout, header: &SampleRow, rows: &[SampleRow]) {
        let ends_blank = |row: &SampleRow| row.cells.last().is_some_and(|last| last.trim().is_empty());
        // A row that was cut short says nothing of the others.
        let width = usual_width(rows);
        let usual = || rows.iter().filter(|row| row.cells.len() == width);
        let most_have = |wanted| width == wanted && 2 * usual().count() > rows.len();
        if most_have(layout.width - 1) && ends_blank(header) {
            layout.width -= 1;
        } else if most_have(layout.width + 1) {
            let shifted = layout.shifted();
            let fitting =
                |layout: &CsvLayout| usual().take(FIRST_ROWS).filter(|row| layout.fits(self.schema, row)).count();
            let is_numbered =
                || rows.len() > 1 && rows.iter().zip(1..).all(|(row, number)| row.cells[0].parse() == Ok(number));
            let (as_named, when_shifted) = (fitting(layout), fitting(&shifted));
            if usual().all(ends_blank) && as_named >= when_shifted {
                layout.width += 1;
            } else if when_shifted > as_named || (when_shifted == as_named && is_numbered()) {
                *layout = shifted;
            }
        }
    }

    /// Why rows under this header would be misread, if they would.
    fn refusal(&self, layout: &CsvLayout, header: &SampleRow) -> Option<DecodeError> {
        if header.cells.iter().any(|name| name.contains(|c: char| c.is_control() && !c.is_whitespace())) {
            return Some(DecodeError::HeaderNotText);
        }
        let found = shortened(&header.cells.join(", "), 300);
        let lacks = |&time: &usize| layout.cells[time].is_none() && !self.schema.columns[time].is_computed();
        match self.schema.time.filter(lacks) {
            _ if layout.fields.is_empty() => Some(DecodeError::HeaderLacksAll(found)),
            Some(time) => {
                let missing = self.schema.columns[time].field_path().join(".");
                let nearest = nearest_names(&missing, header.cells.iter().map(|name| name.trim()));
                Some(DecodeError::HeaderLacksTime { missing, found, nearest })
            }
            None => None,
        }
    }
}

/// The number of fields that most rows have.
pub(crate) fn usual_width(rows: &[SampleRow]) -> usize {
    let mut widths: Vec<_> = rows.iter().map(|row| row.cells.len()).collect();
    widths.sort_unstable();
    widths.chunk_by(PartialEq::eq).max_by_key(|alike| alike.len()).map_or(0, |alike| alike[0])
}
