//! Reads all inputs of a run as one sequence of blocks. The input with the lowest watermark is always read next,
//! so memory grows with the inputs' disorder and not with their length.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use parking_lot::Mutex;
use surmise_engine::{Change, ColumnReaders, Statement};
use surmise_event::{Origin, StreamId, Timestamp, Version};
use surmise_format::{Chunk, Decoder, Format, RecordContext};

use super::RunError;
use super::block::{Block, BlockWatermarks};
use super::file::FileReader;
use super::live::LiveReader;
use super::report::{Notice, Report};

/// Records for one source stream. A stream may have several inputs.
pub struct Input {
    /// The statement that declares the stream.
    pub source: Arc<Statement>,
    /// The input's name in notices and errors.
    pub label: String,
    pub records: Records,
}

/// Where an input's records come from.
pub enum Records {
    /// A file that can be rewound, at its start, with its format if that is known. No event of a file is late.
    File(File, Option<Format>),
    /// Records that arrive as time passes. The stream's `lateness` and `idle` options and the clock give the watermark.
    Live(Box<dyn Read + Send>),
}

impl Input {
    pub(super) fn is_live(&self) -> bool {
        matches!(self.records, Records::Live(_))
    }
}

/// Identifies an input. Each input of a stream is one partition of that stream, numbered in the order given.
pub(super) struct Partition {
    /// The statement that declares the stream.
    pub(super) source: Arc<Statement>,
    pub(super) decoder: Decoder,
    number: u32,
    version: Version,
    /// Whether the stream is only looked up.
    pub(super) is_table: bool,
    /// The input's name in notices and errors.
    pub(super) label: String,
    /// The columns that no record has given a value so far, each with the warning that is due if none does.
    pub(super) unfilled_columns: Mutex<Vec<(usize, String)>>,
}

impl Partition {
    #[inline]
    pub(super) fn stamp(&self, offset: u64, record_time: Timestamp) -> RecordContext {
        let origin = Origin { source: self.source.id, partition: self.number, offset };
        RecordContext { origin, version: self.version, record_time }
    }

    /// The time of a record whose stream has no time column: its offset, as microseconds from the epoch. A table's
    /// entries come before every event.
    #[inline]
    pub(super) fn time_of(&self, offset: u64) -> Timestamp {
        let first = if self.is_table { Timestamp::EARLIEST } else { Timestamp::EPOCH };
        Timestamp::clamped(first.micros() + offset as i64)
    }

    pub(super) fn unreadable(&self, cause: io::Error) -> RunError {
        RunError::Input { label: self.label.clone(), cause }
    }
}

/// What a thread needs to decode a chunk once it has let go of the inputs.
pub(super) struct DecodeContext {
    pub(super) partition: Arc<Partition>,
    pub(super) first_offset: u64,
    /// The earliest time that the prescan found from this chunk on. An earlier event means that the file has changed.
    pub(super) not_before: Timestamp,
}

/// Reads a file or a live input.
pub(super) trait InputReader: Send {
    /// Every event before this time has been read. It is `Timestamp::END` once the input has ended.
    fn watermark(&self) -> Timestamp;

    /// Whether the input is read speculatively. Its `watermark` then says only whether it has ended.
    fn is_speculative(&self) -> bool {
        false
    }

    /// Ends speculation by a prescan. Reading goes on from where it was.
    fn prescan(&mut self, _threads: usize, _: &Report) -> Result<(), RunError> {
        Ok(())
    }

    /// Reads the next records. A file puts them in `chunk`, and returns what is needed to decode them. A live input
    /// puts events straight in `block`, and returns `None`.
    fn read(
        &mut self,
        chunk: &mut Chunk,
        block: &mut Block,
        report: &Report,
    ) -> Result<Option<DecodeContext>, RunError>;

    /// Gives the warnings that had to wait for the end of the input.
    fn warn_of_unfilled_columns(&self, _: &Report) {}

    /// Goes back to the start.
    fn rewind(&mut self, report: &Report) -> Result<(), RunError>;
}

/// All inputs. The threads share this behind a lock, and call `read` for each block.
pub(super) struct Inputs {
    all: Vec<(StreamId, Box<dyn InputReader>)>,
    /// All the program's source streams, including those with no input.
    sources: Vec<StreamId>,
    /// Whether one input is live.
    is_live: bool,
    /// The number that the next block gets.
    next_block: usize,
    /// The error that ended the sequence early.
    pub(super) error: Option<RunError>,
}

impl Inputs {
    /// Begins to read each input. Only a lone file can be read speculatively: with several, their watermarks must say
    /// which to read next before any is decoded. `shows_all_columns` says that the output has the events' unread
    /// columns too.
    pub(super) fn open(
        inputs: Vec<Input>,
        program: &Change,
        shows_all_columns: bool,
        may_speculate: bool,
        threads: usize,
        report: &Report,
    ) -> Result<Self, RunError> {
        let is_live = inputs.iter().any(Input::is_live);
        let may_speculate = may_speculate && inputs.len() == 1;
        let readers = ColumnReaders::of(program);
        let mut all = Vec::new();
        let mut counts = BTreeMap::<_, u32>::new();
        for Input { source, label, records } in inputs {
            let id = source.id;
            let count = counts.entry(id).or_default();
            let mut decoder = Decoder::with_columns(source.definition.schema().clone(), readers.choice(&source));
            if shows_all_columns {
                decoder.also_decode(0..decoder.width());
            }
            let partition = Partition {
                source,
                decoder,
                number: *count,
                version: program.version,
                is_table: readers.is_only_a_table(id),
                label,
                unfilled_columns: Mutex::default(),
            };
            *count += 1;
            let reader: Box<dyn InputReader> = match records {
                Records::Live(records) => Box::new(LiveReader::start(records, partition)),
                Records::File(file, format) => {
                    Box::new(FileReader::open(file, format, partition, may_speculate, threads, report)?)
                }
            };
            all.push((id, reader));
        }
        let sources = || program.added.iter().filter(|statement| statement.source().is_some());
        for source in sources().filter(|source| !counts.contains_key(&source.id)) {
            let mut queries = program.added.iter().filter(|statement| statement.query().is_some());
            if queries.any(|query| query.timeline.sources.contains(&source.id)) {
                report.observer.notify(Notice::NoInput(source));
            }
        }
        Ok(Self { all, sources: sources().map(|source| source.id).collect(), is_live, next_block: 0, error: None })
    }

    /// Returns the error that ended the inputs early. Without one, it gives the warnings that needed every record.
    pub(super) fn finish(self, report: &Report) -> Result<(), RunError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        for (_, input) in &self.all {
            input.warn_of_unfilled_columns(report);
        }
        Ok(())
    }

    pub(super) fn is_speculative(&self) -> bool {
        self.all.iter().any(|(_, input)| input.is_speculative())
    }

    /// Ends any speculation, and numbers the next block 0. Returns a time that no unread event is before.
    pub(super) fn prescan(&mut self, threads: usize, report: &Report) -> Result<Timestamp, RunError> {
        for (_, input) in self.all.iter_mut().filter(|(_, input)| input.is_speculative()) {
            input.prescan(threads, report)?;
        }
        self.next_block = 0;
        Ok(self.min_watermark_of(|_, _| true))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.min_watermark_of(|_, _| true) == Timestamp::END
    }

    pub(super) fn rewind(&mut self, report: &Report) -> Result<(), RunError> {
        self.next_block = 0;
        self.error = None;
        self.all.iter_mut().try_for_each(|(_, input)| input.rewind(report))
    }

    /// The lowest watermark of the inputs that `is_counted` accepts, given each one's index and stream.
    fn min_watermark_of(&self, is_counted: impl Fn(usize, StreamId) -> bool) -> Timestamp {
        let counted = self.all.iter().enumerate().filter(|(index, (stream, _))| is_counted(*index, *stream));
        counted.map(|(_, (_, input))| input.watermark()).min().unwrap_or(Timestamp::END)
    }

    /// Every event of the stream before this time has been read.
    fn watermark_of(&self, wanted: StreamId) -> Timestamp {
        self.min_watermark_of(|_, stream| stream == wanted)
    }

    /// The watermark of each source stream.
    pub(super) fn watermarks(&self) -> Vec<(StreamId, Timestamp)> {
        self.sources.iter().map(|&source| (source, self.watermark_of(source))).collect()
    }

    /// Begins the next block, and sets its watermarks. Returns the block's number, and the context for decoding `chunk`
    /// if the events are not in the block yet. Returns `None` once all inputs have ended, or one has failed.
    pub(super) fn read(
        &mut self,
        chunk: &mut Chunk,
        block: &mut Block,
        report: &Report,
    ) -> Option<(usize, Option<DecodeContext>)> {
        let open = self.all.iter_mut().enumerate().filter(|(_, (_, input))| input.watermark() < Timestamp::END);
        let (index, (stream, input)) =
            open.min_by_key(|(_, (_, input))| input.watermark()).filter(|_| self.error.is_none())?;
        block.bad_records.clear();
        let decode_context = match input.read(chunk, block, report) {
            Ok(decode_context) => decode_context,
            Err(error) => {
                self.error = Some(error);
                return None;
            }
        };
        let stream = *stream;
        // Events of one input with equal times keep their order, so those at the watermark itself are in order too.
        let just_after_own = Timestamp::just_after(input.watermark().micros());
        let is_speculative = input.is_speculative();
        block.watermarks = Some(BlockWatermarks {
            stream,
            is_speculative,
            watermark: self.watermark_of(stream),
            min_watermark: self.min_watermark_of(|_, _| true),
            in_order_before: if self.is_live {
                Timestamp::BEGINNING
            } else {
                self.min_watermark_of(|other, _| other != index).min(just_after_own)
            },
        });
        self.next_block += 1;
        Some((self.next_block - 1, decode_context))
    }
}
