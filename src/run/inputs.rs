//! The files of a run as one sequence of blocks.
//! The input that holds time back the most is always read next, so memory follows disorder and not length.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use surmise_engine::Statement;
use surmise_event::{Origin, StreamId, Timestamp, Version};
use surmise_format::{Chunk, Decoder, Stamp};

use super::block::{Block, Passage};
use super::file::FileInput;
use super::live::LiveInput;
use super::report::Report;
use crate::failure::Failure;
use crate::program::Program;

/// Which part of which stream an input is.
pub(super) struct Partition {
    pub(super) source: Arc<Statement>,
    pub(super) decoder: Decoder,
    number: u32,
    version: Version,
    /// What messages call it.
    pub(super) label: String,
}

impl Partition {
    #[inline]
    pub(super) fn stamp(&self, offset: u64, record_time: Timestamp) -> Stamp {
        let origin = Origin { source: self.source.id, partition: self.number, offset };
        Stamp { origin, version: self.version, record_time }
    }

    /// A file's records have no time of their own, so they are numbered from the epoch.
    #[inline]
    pub(super) fn time_of(offset: u64) -> Timestamp {
        Timestamp::clamped(offset as i64)
    }
}

/// What a chunk's records need to become events.
pub(super) struct Undecoded {
    pub(super) partition: Arc<Partition>,
    pub(super) first_offset: u64,
    pub(super) not_before: Timestamp,
}

pub(super) trait Input: Send {
    /// Every event before this time has been read. `Timestamp::END` once all have.
    fn mark(&self) -> Timestamp;

    /// Whether its order is taken on trust. Its mark then says only whether it has ended.
    fn is_trusted(&self) -> bool {
        false
    }

    /// Ends the trust, and keeps its place.
    fn survey(&mut self, _threads: usize, _: &Report) -> Result<(), Failure> {
        Ok(())
    }

    /// Reads either records into the chunk, for any thread to decode, or events into the block.
    fn read(&mut self, chunk: &mut Chunk, block: &mut Block, report: &Report) -> Result<Option<Undecoded>, Failure>;

    /// Goes back to the start.
    fn rewind(&mut self, report: &mut Report) -> Result<(), Failure>;
}

pub(super) struct Inputs {
    all: Vec<(StreamId, Box<dyn Input>)>,
    /// All of the program's, with a file or without.
    sources: Vec<StreamId>,
    is_live: bool,
    blocks: usize,
    /// What ended the sequence early.
    pub(super) failure: Option<Failure>,
}

pub(crate) fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// What messages call a file.
pub(crate) fn label_of(path: &Path) -> String {
    if is_standard_input(path) { "standard input".to_owned() } else { path.display().to_string() }
}

impl Inputs {
    /// Only a lone file can be trusted: of several, the marks must say which to read before any is decoded.
    pub(super) fn open(
        named: &[(String, PathBuf)],
        program: &Program,
        may_trust: bool,
        threads: usize,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let live = named.iter().filter(|(_, path)| is_standard_input(path)).count();
        if live > 1 {
            return Err(Failure::Refused(anyhow!("standard input can feed only one stream")));
        }
        let mut all = Vec::new();
        let mut counts = BTreeMap::<_, u32>::new();
        for (name, path) in named {
            let source = program.find(name)?.clone();
            if source.source().is_none() {
                return Err(Failure::Refused(anyhow!("`{name}` is made by its statement, so no file can feed it")));
            }
            let id = source.id;
            let count = counts.entry(source.id).or_default();
            let decoder = Decoder::new(source.definition.schema().clone());
            let label = label_of(path);
            let partition = Partition { source, decoder, number: *count, version: program.0.version, label };
            *count += 1;
            let input: Box<dyn Input> = match is_standard_input(path) {
                true => Box::new(LiveInput::start(partition)),
                false => Box::new(FileInput::open(path, partition, may_trust && named.len() == 1, threads, report)?),
            };
            all.push((id, input));
        }
        let sources = program.sources().map(|source| source.id).collect();
        let inputs = Self { all, sources, is_live: live > 0, blocks: 0, failure: None };
        inputs.warn_of_unfed(program, report);
        Ok(inputs)
    }

    fn warn_of_unfed(&self, program: &Program, report: &Report) {
        for source in program.sources().filter(|source| self.all.iter().all(|(fed, _)| *fed != source.id)) {
            let mut readers = program.0.added.iter().filter(|reader| reader.query().is_some());
            if readers.any(|reader| reader.timeline.sources.contains(&source.id)) {
                report.warn(format_args!("no file is given for `{}`, so it has no events", source.name()));
            }
        }
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.all.iter().any(|(_, input)| input.is_trusted())
    }

    /// Ends any trust. Returns a time before which no event is left to read.
    pub(super) fn survey(&mut self, threads: usize, report: &Report) -> Result<Timestamp, Failure> {
        let mut trusted = self.all.iter_mut().filter(|(_, input)| input.is_trusted());
        trusted.try_for_each(|(_, input)| input.survey(threads, report))?;
        self.blocks = 0;
        Ok(self.least_mark(|_, _| true))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.least_mark(|_, _| true) == Timestamp::END
    }

    pub(super) fn rewind(&mut self, report: &mut Report) -> Result<(), Failure> {
        self.blocks = 0;
        self.failure = None;
        self.all.iter_mut().try_for_each(|(_, input)| input.rewind(report))
    }

    fn least_mark(&self, is_counted: impl Fn(usize, StreamId) -> bool) -> Timestamp {
        let counted = self.all.iter().enumerate().filter(|(place, (stream, _))| is_counted(*place, *stream));
        counted.map(|(_, (_, input))| input.mark()).min().unwrap_or(Timestamp::END)
    }

    /// Every event of the stream before this time has been read.
    fn mark_of(&self, wanted: StreamId) -> Timestamp {
        self.least_mark(|_, stream| stream == wanted)
    }

    pub(super) fn marks(&self) -> Vec<(StreamId, Timestamp)> {
        self.sources.iter().map(|&source| (source, self.mark_of(source))).collect()
    }

    /// Begins the next block. Returns its number, and what is left to do for its events.
    pub(super) fn read(
        &mut self,
        chunk: &mut Chunk,
        block: &mut Block,
        report: &Report,
    ) -> Option<(usize, Option<Undecoded>)> {
        let open = self.all.iter_mut().enumerate().filter(|(_, (_, input))| input.mark() < Timestamp::END);
        let (place, (stream, input)) =
            open.min_by_key(|(_, (_, input))| input.mark()).filter(|_| self.failure.is_none())?;
        block.bad_records.clear();
        let undecoded = input.read(chunk, block, report).map_err(|failure| self.failure = Some(failure)).ok()?;
        // Of two events with one time, the earlier in its input goes first.
        let stream = *stream;
        let just_after_own = Timestamp::just_after(input.mark().micros());
        let is_trusted = input.is_trusted();
        block.passage = Some(Passage {
            stream,
            is_trusted,
            mark: self.mark_of(stream),
            least: self.least_mark(|_, _| true),
            unrivalled: match self.is_live {
                true => Timestamp::BEGINNING,
                false => self.least_mark(|other, _| other != place).min(just_after_own),
            },
        });
        self.blocks += 1;
        Some((self.blocks - 1, undecoded))
    }
}
