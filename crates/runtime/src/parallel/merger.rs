//! Merges all workers' rows by time and writes them to a sink, so that the same input gives the same bytes.

use std::cmp::{self, Reverse};
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex};
use surmise_engine::Row;
use surmise_event::{Order, StreamId, Timestamp};

use super::RunError;

const TYPICAL_ROW_BYTES: usize = 256;
const FLUSH_BYTES: usize = 1 << 16;
/// With more rows than this pending, a worker that is ahead waits for the others.
const MAX_PENDING_ROWS: usize = 100_000;
/// How many bytes of rows may be withheld before speculation must be settled by a prescan.
const MAX_WITHHELD_BYTES: usize = 32 << 20;

/// Where a run's rows go, as text. Rows are formatted before they are merged, so that all workers share that work.
pub trait RowSink: Sync {
    /// Appends the text of a row. Any thread calls this, for rows in any order, of which some may never be written.
    fn format_row(&self, row: &Row, text: &mut Vec<u8>);

    /// Takes the text of the next whole rows. One thread at a time calls this.
    fn write(&self, text: &[u8]) -> io::Result<()>;

    /// Whether someone watches the rows. Each is then written as soon as its turn has come.
    fn is_interactive(&self) -> bool;
}

/// A row's sort order, its id, and the range of its text in its `RowBatch`.
type Line = (Order, u128, Range<usize>);

/// The formatted rows that one worker submitted at once.
struct RowBatch {
    text: Vec<u8>,
    /// The rows that are still to be written, with the earliest last. A batch in the heap has at least one.
    lines: Vec<Line>,
}

impl RowBatch {
    fn next(&self) -> Option<Reverse<(&Order, u128)>> {
        self.lines.last().map(|(order, id, _)| Reverse((order, *id)))
    }
}

/// The batch with the earliest row is the greatest, and so is at the top of the heap.
impl Ord for RowBatch {
    fn cmp(&self, other: &Self) -> cmp::Ordering {
        self.next().cmp(&other.next())
    }
}

impl PartialOrd for RowBatch {
    fn partial_cmp(&self, other: &Self) -> Option<cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RowBatch {
    fn eq(&self, other: &Self) -> bool {
        self.next() == other.next()
    }
}

impl Eq for RowBatch {}

/// The workers share one merger, and each calls `submit`. A row is written once every worker's watermark has passed it.
/// While the input is read speculatively, the output is withheld until `release`, or is discarded by `restart`.
pub(super) struct RowMerger<'a> {
    /// The statements whose rows are written. If this is empty, all are.
    chosen: BTreeSet<StreamId>,
    /// Live rows are written at once, rather than in order of time.
    is_live: bool,
    is_interactive: bool,
    sink: &'a dyn RowSink,
    state: Mutex<MergeState>,
    /// Wakes the workers that wait in `submit` because they are too far ahead.
    progressed: Condvar,
    /// The size of `MergeState::withheld`, which can be read here without the lock.
    bytes_withheld: AtomicUsize,
}

#[derive(Default)]
struct MergeState {
    /// The rows that another worker's row may yet come before.
    pending: BinaryHeap<RowBatch>,
    pending_rows: usize,
    /// For each worker, the time before which it has submitted all its rows.
    watermarks: Vec<Timestamp>,
    /// The merged rows that wait to be flushed.
    text: Vec<u8>,
    /// The flushed text, while the input is read speculatively. It is `None` otherwise.
    withheld: Option<Vec<Vec<u8>>>,
    /// How many rows this attempt has merged.
    rows: u64,
    /// How many rows an earlier attempt has output. This attempt gives the same ones first, and skips them.
    already_written: u64,
    is_aborted: bool,
}

impl MergeState {
    /// Moves the earliest pending row to `text` if it is before `min_watermark`, and returns whether it did.
    fn take_row_before(&mut self, min_watermark: Timestamp) -> bool {
        let Some(mut first) = self.pending.peek_mut() else { return false };
        let Some((.., range)) = first.lines.pop_if(|(order, ..)| order.time < min_watermark) else { return false };
        self.rows += 1;
        self.pending_rows -= 1;
        if self.rows > self.already_written {
            self.text.extend_from_slice(&first.text[range]);
        }
        if first.lines.is_empty() {
            PeekMut::pop(first);
        }
        true
    }

    fn min_watermark(&self) -> Timestamp {
        self.watermarks.iter().copied().min().unwrap_or(Timestamp::END)
    }
}

impl<'a> RowMerger<'a> {
    pub(super) fn new(
        chosen: BTreeSet<StreamId>,
        sink: &'a dyn RowSink,
        workers: usize,
        is_live: bool,
        withholds: bool,
    ) -> Self {
        let watermarks = vec![Timestamp::BEGINNING; workers];
        let withheld = withholds.then(Vec::new);
        let state = Mutex::new(MergeState { watermarks, withheld, ..MergeState::default() });
        Self {
            chosen,
            sink,
            is_live,
            is_interactive: sink.is_interactive(),
            state,
            progressed: Condvar::new(),
            bytes_withheld: AtomicUsize::new(0),
        }
    }

    /// Takes a worker's rows out of `rows`, and writes all rows whose turn has come. The worker has no more rows before
    /// `watermark`. This blocks while too many rows are pending and the worker is ahead of another.
    pub(super) fn submit(&self, worker: usize, rows: &mut Vec<Row>, watermark: Timestamp) -> Result<(), RunError> {
        let mut text = Vec::with_capacity(TYPICAL_ROW_BYTES * rows.len());
        let chosen = rows.drain(..).filter(|row| self.chosen.is_empty() || self.chosen.contains(&row.statement.id));
        let format_row = |row: Row| {
            let start = text.len();
            self.sink.format_row(&row, &mut text);
            (*row.event.order(), row.id, start..text.len())
        };
        let mut lines: Vec<Line> = chosen.map(format_row).collect();
        lines.sort_unstable_by(|a, b| (&b.0, b.1).cmp(&(&a.0, a.1)));

        let mut state = self.state.lock();
        state.pending_rows += lines.len();
        if !lines.is_empty() {
            state.pending.push(RowBatch { text, lines });
        }
        state.watermarks[worker] = if self.is_live { Timestamp::END } else { watermark };
        let min_watermark = state.min_watermark();
        while state.take_row_before(min_watermark) {
            if state.text.len() >= FLUSH_BYTES {
                self.flush(&mut state)?;
            }
        }
        if min_watermark == Timestamp::END || self.is_interactive {
            self.flush(&mut state)?;
        }
        self.progressed.notify_all();
        self.progressed.wait_while(&mut state, |state| {
            state.pending_rows > MAX_PENDING_ROWS
                && state.watermarks[worker] > state.min_watermark()
                && !state.is_aborted
        });
        Ok(())
    }

    /// Says that a worker has failed, so that no other waits for it.
    pub(super) fn abort(&self) {
        self.state.lock().is_aborted = true;
        self.progressed.notify_all();
    }

    /// Whether so much is withheld that no further block should be begun.
    pub(super) fn is_withheld_buffer_full(&self) -> bool {
        self.bytes_withheld.load(Ordering::Relaxed) > MAX_WITHHELD_BYTES
    }

    /// Whether the blocks that were under way when the buffer filled have added as much again.
    pub(super) fn has_withheld_buffer_overflowed(&self) -> bool {
        self.bytes_withheld.load(Ordering::Relaxed) > 2 * MAX_WITHHELD_BYTES
    }

    /// Writes what was withheld, and stops withholding.
    pub(super) fn release(&self) -> Result<(), RunError> {
        self.bytes_withheld.store(0, Ordering::Relaxed);
        let state = &mut *self.state.lock();
        let Some(pieces) = state.withheld.take() else { return Ok(()) };
        let pieces = pieces.into_iter().chain([std::mem::take(&mut state.text)]);
        pieces.filter(|piece| !piece.is_empty()).try_for_each(|piece| self.sink.write(&piece)).map_err(RunError::Output)
    }

    /// Prepares for this many workers to submit all rows again from the start. What was withheld is discarded.
    pub(super) fn restart(&self, workers: usize) {
        self.bytes_withheld.store(0, Ordering::Relaxed);
        let old = std::mem::take(&mut *self.state.lock());
        let (text, already_written) = if old.withheld.is_some() { (Vec::new(), 0) } else { (old.text, old.rows) };
        *self.state.lock() = MergeState {
            text,
            watermarks: vec![Timestamp::BEGINNING; workers],
            already_written,
            ..MergeState::default()
        };
    }

    pub(super) fn rows(&self) -> u64 {
        self.state.lock().rows
    }

    fn flush(&self, MergeState { text, withheld, .. }: &mut MergeState) -> Result<(), RunError> {
        if let Some(pieces) = withheld {
            pieces.push(text.clone());
            self.bytes_withheld.fetch_add(text.len(), Ordering::Relaxed);
            text.clear();
        } else if !text.is_empty() {
            self.sink.write(text).map_err(RunError::Output)?;
            text.clear();
        }
        Ok(())
    }
}
