//! Reads all inputs of `surmise run` as one sequence of blocks. The input with the lowest watermark is always read
//! next, so memory grows with the inputs' disorder and not with their length.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use parking_lot::Mutex;
use surmise_engine::{ColumnReaders, Statement};
use surmise_event::{Origin, StreamId, Timestamp, Version};
use surmise_format::{Chunk, Decoder, RecordContext};

use super::block::{Block, BlockWatermarks};
use super::file::FileInput;
use super::live::LiveInput;
use super::report::Report;
use crate::failure::Failure;
use crate::program::Program;

/// Identifies an input. Each input of a stream is one partition of that stream, numbered in the order of the arguments.
pub(super) struct Partition {
    /// The statement that declares the stream.
    pub(super) source: Arc<Statement>,
    pub(super) decoder: Decoder,
    number: u32,
    version: Version,
    /// The input's name in messages.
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

    /// The time of a record whose stream has no time column: its offset, as microseconds from the epoch.
    #[inline]
    pub(super) fn time_of(offset: u64) -> Timestamp {
        Timestamp::clamped(offset as i64)
    }
}

/// What a thread needs to decode a chunk once it has let go of the inputs.
pub(super) struct DecodeContext {
    pub(super) partition: Arc<Partition>,
    pub(super) first_offset: u64,
    /// The earliest time that the prescan found from this chunk on. An earlier event means that the file has changed.
    pub(super) not_before: Timestamp,
}

/// A file, or standard input.
pub(super) trait Input: Send {
    /// Every event before this time has been read. It is `Timestamp::END` once the input has ended.
    fn watermark(&self) -> Timestamp;

    /// Whether the input is read speculatively. Its `watermark` then says only whether it has ended.
    fn is_speculative(&self) -> bool {
        false
    }

    /// Ends speculation by a prescan. Reading goes on from where it was.
    fn prescan(&mut self, _threads: usize, _: &Report) -> Result<(), Failure> {
        Ok(())
    }

    /// Reads the next records. A file puts them in `chunk`, and returns what is needed to decode them. Standard input
    /// puts events straight in `block`, and returns `None`.
    fn read(&mut self, chunk: &mut Chunk, block: &mut Block, report: &Report)
    -> Result<Option<DecodeContext>, Failure>;

    /// Gives the warnings that had to wait for the end of the input.
    fn warn_of_unfilled_columns(&self, _: &Report) {}

    /// Goes back to the start.
    fn rewind(&mut self, report: &mut Report) -> Result<(), Failure>;
}

/// All inputs. The threads share this behind a lock, and call `read` for each block.
pub(super) struct Inputs {
    all: Vec<(StreamId, Box<dyn Input>)>,
    /// All the program's source streams, including those with no input.
    sources: Vec<StreamId>,
    /// Whether one input is standard input.
    is_live: bool,
    /// The number that the next block gets.
    next_block: usize,
    /// The error that ended the sequence early.
    pub(super) failure: Option<Failure>,
}

pub(crate) fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// A file's name in messages.
pub(crate) fn label_of(path: &Path) -> String {
    if is_standard_input(path) { "standard input".to_owned() } else { path.display().to_string() }
}

impl Inputs {
    /// Opens each (stream, path). Only a lone file can be read speculatively: with several, their watermarks must say
    /// which to read next before any is decoded. `shows_all_columns` says that the output has the events' unread
    /// columns too.
    pub(super) fn open(
        named: &[(String, PathBuf)],
        program: &Program,
        shows_all_columns: bool,
        may_speculate: bool,
        threads: usize,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let live = named.iter().filter(|(_, path)| is_standard_input(path)).count();
        if live > 1 {
            return Err(Failure::Refused(anyhow!("standard input can feed only one stream")));
        }
        let readers = ColumnReaders::of(&program.change);
        let mut all = Vec::new();
        let mut counts = BTreeMap::<_, u32>::new();
        for (name, path) in named {
            let source = program.find(name)?.clone();
            if source.source().is_none() {
                return Err(Failure::Refused(anyhow!("`{name}` is made by its statement, so no file can feed it")));
            }
            let id = source.id;
            let count = counts.entry(source.id).or_default();
            let mut decoder = Decoder::with_columns(source.definition.schema().clone(), readers.choice(&source));
            if shows_all_columns {
                decoder.also_decode(0..decoder.width());
            }
            let label = label_of(path);
            let partition = Partition {
                source,
                decoder,
                number: *count,
                version: program.change.version,
                label,
                unfilled_columns: Mutex::default(),
            };
            *count += 1;
            let input: Box<dyn Input> = if is_standard_input(path) {
                Box::new(LiveInput::start(partition))
            } else {
                Box::new(FileInput::open(path, partition, may_speculate && named.len() == 1, threads, report)?)
            };
            all.push((id, input));
        }
        let sources = program.sources().map(|source| source.id).collect();
        let inputs = Self { all, sources, is_live: live > 0, next_block: 0, failure: None };
        inputs.warn_of_sources_without_input(program, report);
        Ok(inputs)
    }

    fn warn_of_sources_without_input(&self, program: &Program, report: &Report) {
        for source in program.sources().filter(|source| self.all.iter().all(|(fed, _)| *fed != source.id)) {
            let mut readers = program.change.added.iter().filter(|reader| reader.query().is_some());
            if readers.any(|reader| reader.timeline.sources.contains(&source.id)) {
                report.warn(format_args!("no file is given for `{}`, so it has no events", source.name()));
            }
        }
    }

    /// Returns the error that ended the inputs early. Without one, it gives the warnings that needed every record.
    pub(super) fn finish(self, report: &Report) -> Result<(), Failure> {
        if let Some(failure) = self.failure {
            return Err(failure);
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
    pub(super) fn prescan(&mut self, threads: usize, report: &Report) -> Result<Timestamp, Failure> {
        for (_, input) in self.all.iter_mut().filter(|(_, input)| input.is_speculative()) {
            input.prescan(threads, report)?;
        }
        self.next_block = 0;
        Ok(self.min_watermark_of(|_, _| true))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.min_watermark_of(|_, _| true) == Timestamp::END
    }

    pub(super) fn rewind(&mut self, report: &mut Report) -> Result<(), Failure> {
        self.next_block = 0;
        self.failure = None;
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
            open.min_by_key(|(_, (_, input))| input.watermark()).filter(|_| self.failure.is_none())?;
        block.bad_records.clear();
        let decode_context = match input.read(chunk, block, report) {
            Ok(decode_context) => decode_context,
            Err(failure) => {
                self.failure = Some(failure);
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
