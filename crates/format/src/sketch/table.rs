//! Finds the delimiter and the header of a CSV file with no names to go by.

use std::io;

use surmise_event::Schema;

use super::evidence::{Evidence, is_blank, is_value};
use super::{MOST_FIELDS, Sketch, Step};
use crate::head::{FIRST_ROWS, Head};
use crate::rows::Rows;
use crate::sample::{self, DELIMITERS, SampleRow};
use crate::sniff::usual_width;
use crate::unpack::invalid;
use crate::{CsvLayout, DecodeError, Record};

/// How many rows below a header are asked what its columns hold.
const WITNESSES: usize = 20;

pub(super) fn sketch(head: Head<'_>) -> io::Result<Sketch> {
    let (head, _) = head.transcode(None)?;
    let first_rows = |delimiter| Vec::from_iter(sample::rows(&head, delimiter).take(4 * FIRST_ROWS));
    // A comma loses a tie, as it may be in every number.
    let merit = |&delimiter: &u8| {
        let rows = first_rows(delimiter);
        let width = usual_width(&rows);
        (width > 1).then(|| (rows.iter().filter(|row| row.cells.len() == width).count(), delimiter != b',', width))
    };
    let delimiter = DELIMITERS.into_iter().rev().max_by_key(merit).unwrap_or(b',');
    let rows = first_rows(delimiter);
    let is_binary =
        |row: &SampleRow| row.cells.iter().any(|cell| cell.contains(|c: char| c.is_control() && !c.is_whitespace()));
    if rows.first().is_some_and(is_binary) {
        return Err(invalid(DecodeError::HeaderNotText));
    }
    let width = usual_width(&rows);
    let header = header(&rows, width);
    let skipped = header.map_or(0, |place| unnamed_cells(&rows[place], &rows[place + 1..], width));
    let name = |cell: usize| {
        let name = rows[header?].cells.get(cell.checked_sub(skipped)?)?.trim();
        (!name.is_empty()).then(|| Step::Name(name.to_owned()))
    };
    let mut fields =
        Vec::from_iter((0..width.min(MOST_FIELDS)).map(|cell| (Vec::from_iter(name(cell)), Evidence::default())));

    let mut sketch = Sketch { lacks_header: header.is_none(), lacks_fields: width > MOST_FIELDS, ..Sketch::default() };
    let layout = CsvLayout::by_position(&Schema::default(), delimiter);
    let mut all = Rows::open(head, header.map_or(0, |place| rows[place].end), layout);
    while let Some((_, record)) = all.read()? {
        match record {
            Record::Csv { cells, layout } if cells.len() == width && !layout.quote_left_open => {
                sketch.records += 1;
                for ((_, evidence), cell) in fields.iter_mut().zip(cells) {
                    evidence.see(str::from_utf8(cell).unwrap_or_default());
                }
            }
            _ => sketch.unreadable += 1,
        }
    }
    Ok(sketch.with(fields, Some(delimiter)))
}

/// How many cells of each row come before the one that the header names first.
fn unnamed_cells(header: &SampleRow, below: &[SampleRow], width: usize) -> usize {
    let ends_blank = |row: &SampleRow| row.cells.last().is_some_and(|last| last.trim().is_empty());
    usize::from(header.cells.len() + 1 == width && !below.iter().all(ends_blank))
}

/// The first row that has names above columns of values. In a table of nothing but text, the first full row.
fn header(rows: &[SampleRow], width: usize) -> Option<usize> {
    let is_full = |row: &SampleRow| {
        let filled = row.cells.iter().filter(|cell| !cell.trim().is_empty()).count();
        row.cells.len().abs_diff(width) <= 1 && (2 * filled > width || filled + 1 == width && row.cells[0].is_empty())
    };
    let heads_values = |&place: &usize| {
        let (row, below) = (&rows[place], &rows[place + 1..]);
        let witnesses = || below.iter().filter(|row| row.cells.len() == width).take(WITNESSES);
        let (mut names, mut values) = (0, 0);
        for (text, cell) in row.cells.iter().zip(unnamed_cells(row, below, width)..width.min(MOST_FIELDS)) {
            let mut cells = witnesses().map(|row| &row.cells[cell]).filter(|cell| !is_blank(cell));
            let holds_values = cells.next().is_some_and(|first| is_value(first))
                && 4 * cells.clone().filter(|cell| !is_value(cell)).count() <= cells.count();
            if holds_values && !is_blank(text) {
                *(if is_value(text) { &mut values } else { &mut names }) += 1;
            }
        }
        names > 0 && (names >= values || place == 0)
    };
    let full = || (0..rows.len().min(FIRST_ROWS)).filter(|&place| is_full(&rows[place]));
    let is_all_names = |&place: &usize| !rows[place].cells.iter().any(|cell| is_value(cell));
    // Once two rows of data have gone by, a header can no longer follow.
    let mut data_rows = 0;
    let mut early = full().take_while(|place| {
        data_rows += usize::from(rows[*place].cells.iter().filter(|cell| is_value(cell)).count() * 2 > width);
        data_rows < 3
    });
    early.find(heads_values).or_else(|| full().find(|&place| rows[place].cells.len() == width).filter(is_all_names))
}
