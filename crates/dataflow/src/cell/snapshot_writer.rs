//! Turns one snapshot into parts, a little at each step, while the cell goes on matching. Another thread encodes its
//! head.
//!
//! Parts are cut where their content says, so state that has not changed gives the parts that it gave before. Those are
//! not written again.

use std::io::{BufWriter, ErrorKind, Write};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};

use fastcdc::v2020::FastCDC;
use foldhash::HashMap;
use surmise_log::Batch;
use surmise_runtime::CellDriver;

use super::chunks::{Kind, hash_of};
use super::state::StateHead;
use crate::error::NodeError;
use crate::io::{Io, Pending};

const MIN_PART_BYTES: usize = 16 << 10;
const MEAN_PART_BYTES: usize = 64 << 10;
const MAX_PART_BYTES: usize = 256 << 10;
/// A step encodes about this much, which takes a few milliseconds.
const STEP_BYTES: usize = 256 << 10;
/// A transaction takes about this much, so that the rows after it wait little.
const TRANSACTION_BYTES: usize = 1 << 20;
/// The encoder of the head waits while this many pieces of about `MAX_PART_BYTES` are untaken.
const MAX_QUEUED_PIECES: usize = 32;

/// A place in the snapshot topic.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// No later than the record's offset.
    pub(super) offset: u64,
    /// How many bytes of parts this instance of the cell had written by then.
    pub(super) written: u64,
}

/// Where the parts of a snapshot are, by their hashes.
pub(super) type Places = HashMap<[u8; 16], Place>;

/// Finds where the parts of these bytes end.
pub(super) fn cuts_of(bytes: &[u8]) -> FastCDC<'_> {
    FastCDC::new(bytes, MIN_PART_BYTES, MEAN_PART_BYTES, MAX_PART_BYTES)
}

struct Pipe(SyncSender<Vec<u8>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.send(bytes.to_vec()).map(|()| bytes.len()).map_err(|_| ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

enum Phase {
    Head(Receiver<Vec<u8>>, Pending<()>),
    Sections,
    Encoded,
}

/// Call `step` and commit what `take_parts` returns, until the writer is done.
pub(super) struct SnapshotWriter {
    phase: Phase,
    uncut: Vec<u8>,
    unwritten: Batch,
    /// The parts that need not be written again.
    reusable: Places,
    /// Where the new parts go.
    pub(super) start: Place,
    pub(super) places: Places,
    pub(super) hashes: Vec<u8>,
    pub(super) bytes: usize,
}

impl SnapshotWriter {
    pub(super) fn new(head: StateHead, reusable: Places, start: Place, io: &mut Io) -> Self {
        let (sender, pieces) = sync_channel(MAX_QUEUED_PIECES);
        let outcome = io.ask(move |_| {
            let mut out = BufWriter::with_capacity(MAX_PART_BYTES, Pipe(sender));
            head.write(&mut out)?;
            out.flush().map_err(|_| NodeError::Unavailable("the snapshot was given up".to_owned()))
        });
        Self {
            phase: Phase::Head(pieces, outcome),
            uncut: Vec::new(),
            unwritten: Batch::default(),
            reusable,
            start,
            places: Places::default(),
            hashes: Vec::new(),
            bytes: 0,
        }
    }

    /// Returns whether it has got further.
    pub(super) fn step(&mut self, driver: &mut CellDriver) -> Result<bool, NodeError> {
        if self.has_transaction() || self.is_done() {
            return Ok(false);
        }
        let before = self.uncut.len();
        while self.uncut.len() < before + STEP_BYTES {
            match &self.phase {
                Phase::Head(pieces, outcome) => match pieces.try_recv() {
                    Ok(piece) => self.uncut.extend(piece),
                    Err(TryRecvError::Disconnected) if outcome.get().transpose()?.is_some() => {
                        self.phase = Phase::Sections;
                    }
                    Err(_) => break,
                },
                Phase::Sections if driver.continue_snapshot(&mut self.uncut) => {}
                Phase::Sections | Phase::Encoded => {
                    self.phase = Phase::Encoded;
                    break;
                }
            }
        }
        let has_grown = self.uncut.len() > before;
        self.cut();
        Ok(has_grown)
    }

    /// Makes parts of the encoded bytes, apart from a last one whose end is not known yet.
    fn cut(&mut self) {
        let is_encoded = matches!(self.phase, Phase::Encoded);
        let mut end = 0;
        for cut in cuts_of(&self.uncut).take_while(|cut| is_encoded || cut.offset + cut.length + 1 < self.uncut.len()) {
            end = cut.offset + cut.length;
            let part = &self.uncut[cut.offset..end];
            let hash = hash_of(part);
            self.hashes.extend(hash);
            self.places.entry(hash).or_insert_with(|| {
                self.reusable.get(&hash).copied().unwrap_or_else(|| {
                    Kind::Part.push(part, &mut self.unwritten);
                    self.start
                })
            });
        }
        self.bytes += end;
        self.uncut.drain(..end);
    }

    pub(super) fn is_in_head(&self) -> bool {
        matches!(self.phase, Phase::Head(..))
    }

    /// Whether the unwritten parts are worth a transaction of their own.
    pub(super) fn has_transaction(&self) -> bool {
        let least = if matches!(self.phase, Phase::Encoded) { 1 } else { TRANSACTION_BYTES };
        self.unwritten.byte_len() >= least
    }

    pub(super) fn take_parts(&mut self) -> Batch {
        std::mem::take(&mut self.unwritten)
    }

    /// Whether every part has been taken.
    pub(super) fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Encoded) && self.unwritten.is_empty()
    }
}
