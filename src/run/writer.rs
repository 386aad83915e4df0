//! Writes all statements' rows to standard output in order of time, so that the same input gives the same bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal, Write};

use surmise_engine::Row;
use surmise_event::{Order, StreamId, Timestamp};

use super::report::Report;
use crate::failure::Failure;

const WRITTEN_AT_ONCE: usize = 1 << 16;

pub(super) struct RowWriter {
    /// With none, all are.
    chosen: BTreeSet<StreamId>,
    /// Rows that an earlier one may yet precede.
    held: BTreeMap<(Order, u128), Row>,
    text: Vec<u8>,
    is_terminal: bool,
}

impl RowWriter {
    pub(super) fn new(chosen: BTreeSet<StreamId>) -> Self {
        Self { chosen, held: BTreeMap::new(), text: Vec::new(), is_terminal: io::stdout().is_terminal() }
    }

    /// Empties `rows`, and writes all that are before `mark`.
    pub(super) fn take(&mut self, rows: &mut Vec<Row>, mark: Timestamp, report: &Report) -> Result<(), Failure> {
        rows.retain(|row| self.chosen.is_empty() || self.chosen.contains(&row.statement.id));
        self.held
            .extend(rows.extract_if(.., |row| row.event.time() >= mark).map(|row| ((*row.event.order(), row.id), row)));
        while let Some(entry) = self.held.first_entry().filter(|entry| entry.key().0.time < mark) {
            rows.push(entry.remove());
        }
        rows.sort_by(|a, b| a.event.order().cmp(b.event.order()));
        for row in rows.drain(..) {
            row.write_json(&mut self.text);
            self.text.push(b'\n');
            if self.text.len() >= WRITTEN_AT_ONCE {
                self.flush(report)?;
            }
        }
        if mark == Timestamp::END || self.is_terminal { self.flush(report) } else { Ok(()) }
    }

    fn flush(&mut self, report: &Report) -> Result<(), Failure> {
        if !self.text.is_empty() {
            let write = || io::stdout().write_all(&self.text);
            if self.is_terminal { report.aside(write) } else { write() }.map_err(Failure::of_output)?;
            self.text.clear();
        }
        Ok(())
    }
}
