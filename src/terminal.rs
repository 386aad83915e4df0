//! Output for people at a terminal: escapes users' text, and aligns tables.

use comfy_table::{ColumnConstraint, Table, Width, presets};
use unicode_width::UnicodeWidthStr;

/// The widest that a table's column gets. A wider cell shifts the rest of its own line, and no other line.
const MAX_COLUMN_WIDTH: usize = 60;
/// The number of spaces between columns.
const COLUMN_GAP: u16 = 2;

/// Escapes the characters with which text could control a terminal, break a line or reverse its direction.
pub(crate) fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Aligns a table that may be written in several batches. Columns never get narrower from one batch to the next.
#[derive(Default)]
pub(crate) struct TableAligner {
    /// The width of each column so far.
    widths: Vec<u16>,
}

impl TableAligner {
    /// Aligns lines whose cells are separated by tabs. Each cell must have been through [`escape_controls`].
    pub(crate) fn align(&mut self, tab_separated: &str) -> String {
        // The library would wrap an oversized cell, or pad every line to its width. So the cell is laid out as a
        // placeholder, which no escaped text can contain, and is put back afterwards.
        let placeholder = "\0".repeat(MAX_COLUMN_WIDTH);
        let is_oversized = |cell: &str| cell.width() > MAX_COLUMN_WIDTH;
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        for line in tab_separated.lines() {
            table.add_row(line.split('\t').map(|cell| if is_oversized(cell) { &placeholder } else { cell }));
        }
        let batch_widths = table.column_max_content_widths();
        self.widths.resize(self.widths.len().max(batch_widths.len()), 0);
        for ((column, width), batch_width) in table.column_iter_mut().zip(&mut self.widths).zip(batch_widths) {
            *width = batch_width.max(*width);
            column.set_padding((0, COLUMN_GAP));
            column.set_constraint(ColumnConstraint::Absolute(Width::Fixed(*width + COLUMN_GAP)));
        }
        let aligned: String = table.lines().map(|line| format!("{}\n", line.trim_end_matches(' '))).collect();
        let oversized = tab_separated.split(['\t', '\n']).filter(|cell| is_oversized(cell));
        aligned.split(&placeholder).zip(oversized.chain([""])).flat_map(|(before, cell)| [before, cell]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_aligned_by_their_width_on_the_screen() {
        let aligned = TableAligner::default().align("name\tn\n日本語\t1\n👩‍🔬\t2\ne\u{301}\t\n");
        assert_eq!(aligned, "name    n\n日本語  1\n👩‍🔬      2\ne\u{301}\n");
    }

    #[test]
    fn later_batches_keep_the_widths_of_earlier_ones() {
        let mut aligner = TableAligner::default();
        assert_eq!(aligner.align("stream\tn\n"), "stream  n\n");
        assert_eq!(aligner.align(""), "");
        assert_eq!(aligner.align("s\t1\n"), "s       1\n");
    }

    #[test]
    fn an_oversized_cell_shifts_only_its_own_line() {
        let long = "x".repeat(100_000);
        let aligned = TableAligner::default().align(&format!("a\tb\n{long}\t{long}y\nc\td\n"));
        assert_eq!(aligned, format!("{:62}b\n{long}  {long}y\n{:62}d\n", "a", "c"));
    }
}
