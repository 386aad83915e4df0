//! Writes all lanes' rows to standard output in order of time, so that the same input gives the same bytes.

use std::cmp::{self, Reverse};
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};
use std::io::{self, IsTerminal};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex};
use surmise_engine::Row;
use surmise_event::{Order, StreamId, Timestamp};

use super::report::Report;
use super::spelling::Spelling;
use crate::failure::Failure;

const USUAL_ROW_BYTES: usize = 256;
const WRITTEN_AT_ONCE: usize = 1 << 16;
/// With this many rows held, a lane that is ahead waits for the others.
const MOST_HELD: usize = 100_000;
/// How many bytes of rows may wait for a file to prove to be in order.
const MOST_WITHHELD: usize = 32 << 20;

/// A row's place and id, and where its text is among that of the rows that came with it.
type Line = (Order, u128, Range<usize>);

/// Rows that a lane gave at once.
struct Delivery {
    text: Vec<u8>,
    /// Those that are still to be written, the earliest last. There is at least one.
    lines: Vec<Line>,
}

impl Delivery {
    fn next(&self) -> Option<Reverse<(&Order, u128)>> {
        self.lines.last().map(|(order, id, _)| Reverse((order, *id)))
    }
}

/// The one with the earliest row is the greatest.
impl Ord for Delivery {
    fn cmp(&self, other: &Self) -> cmp::Ordering {
        self.next().cmp(&other.next())
    }
}

impl PartialOrd for Delivery {
    fn partial_cmp(&self, other: &Self) -> Option<cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Delivery {
    fn eq(&self, other: &Self) -> bool {
        self.next() == other.next()
    }
}

impl Eq for Delivery {}

pub(super) struct RowWriter {
    /// With none, all are.
    chosen: BTreeSet<StreamId>,
    /// Live rows are written at once, rather than in order of time.
    is_live: bool,
    is_terminal: bool,
    spelling: Spelling,
    state: Mutex<State>,
    moved_on: Condvar,
    bytes_withheld: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// The rows that an earlier one may yet precede, and how many they are.
    held: BinaryHeap<Delivery>,
    rows_held: usize,
    /// For each lane, the time before which it has given all its rows.
    floors: Vec<Timestamp>,
    text: Vec<u8>,
    /// What would have been written, while the rows rest on trust.
    withheld: Option<Vec<Vec<u8>>>,
    /// How many have been given in order, and how many of those an earlier attempt has written.
    rows: u64,
    already_written: u64,
    is_abandoned: bool,
}

impl State {
    /// Moves the earliest row to the text, if it is before this time. Returns whether it did.
    fn take_row_before(&mut self, settled: Timestamp) -> bool {
        let Some(mut first) = self.held.peek_mut() else { return false };
        let Some((.., place)) = first.lines.pop_if(|(order, ..)| order.time < settled) else { return false };
        self.rows = self.rows + 1;
        self.rows_held = self.rows_held - 1;
        if self.rows > self.already_written {
            self.text.extend_from_slice(&first.text[place]);
        }
        if first.lines.is_empty() {
            PeekMut::pop(first);
        }
        true
    }

    fn floor(&self) -> Timestamp {
        self.floors.iter().copied().min().unwrap_or(Timestamp::END)
    }
}

impl RowWriter {
    pub(super) fn new(
        chosen: BTreeSet<StreamId>,
        spelling: Spelling,
        lanes: usize,
        is_live: bool,
        withholds: bool,
    ) -> Self {
        let floors = vec![Timestamp::BEGINNING; lanes];
        let withheld = withholds.then(Vec::new);
        let state = Mutex::new(State { floors, withheld, ..State::default() });
        let is_terminal = io::stdout().is_terminal();
        Self {
            chosen,
            spelling,
            is_live,
            is_terminal,
            state,
            moved_on: Condvar::new(),
            bytes_withheld: AtomicUsize::new(0),
        }
    }

    /// Empties `rows`. The lane has no more that are before `floor`.
    pub(super) fn take(
        &self,
        lane: usize,
        rows: &mut Vec<Row>,
        floor: Timestamp,
        report: &Report,
    ) -> Result<(), Failure> {
        let mut text = Vec::with_capacity(USUAL_ROW_BYTES * rows.len());
        let chosen = rows.drain(..).filter(|row| self.chosen.is_empty() || self.chosen.contains(&row.statement.id));
        let spell = |row: Row| {
            let start = text.len();
            self.spelling.spell(&row, &mut text);
            (*row.event.order(), row.id, start..text.len())
        };
        let mut lines: Vec<Line> = chosen.map(spell).collect();
        lines.sort_unstable_by(|a, b| (&b.0, b.1).cmp(&(&a.0, a.1)));

        let mut state = self.state.lock();
        state.rows_held += lines.len();
        state.held.extend((!lines.is_empty()).then_some(Delivery { text, lines }));
        state.floors[lane] = if self.is_live { Timestamp::END } else { floor };
        let settled = state.floor();
        while state.take_row_before(settled) {
            if state.text.len() >= WRITTEN_AT_ONCE {
                self.flush(&mut state, report)?;
            }
        }
        if settled == Timestamp::END || self.is_terminal {
            self.flush(&mut state, report)?;
        }
        self.moved_on.notify_all();
        self.moved_on.wait_while(&mut state, |state| {
            state.rows_held > MOST_HELD && state.floors[lane] > state.floor() && !state.is_abandoned
        });
        Ok(())
    }

    /// Says that a lane has failed, so that none waits for it.
    pub(super) fn abandon(&self) {
        self.state.lock().is_abandoned = true;
        self.moved_on.notify_all();
    }

    pub(super) fn can_withhold_no_more(&self) -> bool {
        self.bytes_withheld.load(Ordering::Relaxed) > MOST_WITHHELD
    }

    /// The blocks that were under way when it could withhold no more have given as much again.
    pub(super) fn overflows(&self) -> bool {
        self.bytes_withheld.load(Ordering::Relaxed) > 2 * MOST_WITHHELD
    }

    /// Writes what was withheld, and withholds no more.
    pub(super) fn release(&self) -> Result<(), Failure> {
        self.bytes_withheld.store(0, Ordering::Relaxed);
        let state = &mut *self.state.lock();
        let Some(pieces) = state.withheld.take() else { return Ok(()) };
        let pieces = pieces.into_iter().chain([std::mem::take(&mut state.text)]);
        pieces
            .filter(|piece| !piece.is_empty())
            .try_for_each(|piece| self.spelling.emit(&piece))
            .map_err(Failure::of_output)
    }

    /// For lanes that are to give all rows again. What was withheld is forgotten.
    pub(super) fn start_over(&self, lanes: usize) {
        self.bytes_withheld.store(0, Ordering::Relaxed);
        let old = std::mem::take(&mut *self.state.lock());
        let (text, already_written) = if old.withheld.is_some() { (Vec::new(), 0) } else { (old.text, old.rows) };
        *self.state.lock() =
            State { text, floors: vec![Timestamp::BEGINNING; lanes], already_written, ..State::default() };
    }

    /// A header is written even above no rows.
    pub(super) fn finish(&self) -> Result<(), Failure> {
        self.spelling.emit(&[]).map_err(Failure::of_output)
    }

    pub(super) fn rows(&self) -> u64 {
        self.state.lock().rows
    }

    fn flush(&self, State { text, withheld, .. }: &mut State, report: &Report) -> Result<(), Failure> {
        if let Some(pieces) = withheld {
            pieces.push(text.clone());
            self.bytes_withheld.fetch_add(text.len(), Ordering::Relaxed);
            text.clear();
        } else if !text.is_empty() {
            let write = || self.spelling.emit(text);
            if self.is_terminal { report.aside(write) } else { write() }.map_err(Failure::of_output)?;
            text.clear();
        }
        Ok(())
    }
}
