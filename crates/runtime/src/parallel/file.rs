//! A file as an input of a run.
//!
//! A prescan reads only the times, to learn how early an event may still come after each chunk. That gives exact
//! watermarks: an ordered file streams through, and the events of any other wait in the engine until their turn. A file
//! that has not been prescanned is read speculatively, with each block's latest time taken as the watermark.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use parking_lot::Mutex;
use surmise_event::{Batch, Timestamp};
use surmise_format::{Audit, Chunk, ChunkSummary, ColumnChoice, Decoder, Format, RecordReader};

use super::RunError;
use super::block::Block;
use super::inputs::{DecodeContext, InputReader, Partition};
use super::report::{Notice, Report};
use super::scheduler::on_threads;

/// How many chunks are checked for order before speculating. Most disorder shows within these.
const CHUNKS_SAMPLED: usize = 8;
/// How many records are audited before the run. A column that they all lack is watched while the file is decoded, so
/// that the file is not read once more for it.
const RECORDS_AUDITED: usize = 1_000;

pub(super) struct FileReader {
    partition: Arc<Partition>,
    file: File,
    /// The file's size when it was opened. Records that are appended later are not read.
    size: u64,
    records: RecordReader<'static>,
    format: Option<Format>,
    /// The prescan's result for each chunk, with `earliest` lowered to the earliest time in that chunk or any later
    /// one. It is `None` while the file is read speculatively.
    surveys: Option<Vec<ChunkSummary>>,
    has_ended: bool,
    /// The index of the next chunk, and the offset of its first record.
    chunk_index: usize,
    offset: u64,
}

impl FileReader {
    /// Warns of missing columns. The file is prescanned unless `may_speculate` is set and it begins in order.
    pub(super) fn open(
        file: File,
        format: Option<Format>,
        partition: Partition,
        may_speculate: bool,
        threads: usize,
        report: &Report,
    ) -> Result<Self, RunError> {
        let label = partition.label.clone();
        Self::begin(file, format, partition, may_speculate, threads, report)
            .map_err(|cause| RunError::Input { label, cause })
    }

    fn begin(
        file: File,
        format: Option<Format>,
        mut partition: Partition,
        may_speculate: bool,
        threads: usize,
        report: &Report,
    ) -> io::Result<Self> {
        let schema = partition.source.definition.schema().clone();
        let size = file.metadata()?.len();
        for warning in audit(RecordReader::open((&file).take(size), format, &schema)?, &mut partition)? {
            report.warn(&partition.label, &warning);
        }
        (&file).rewind()?;
        let is_speculative = may_speculate
            && schema.time.is_some()
            && begins_in_order(RecordReader::open((&file).take(size), format, &schema)?, &partition)?;
        let records = open_from_start(&file, size, format, &partition, report)?;
        let partition = Arc::new(partition);
        let mut input =
            Self { partition, file, size, records, format, surveys: None, has_ended: false, chunk_index: 0, offset: 0 };
        if !is_speculative {
            input.run_prescan(threads, report)?;
        }
        if schema.time.is_none() && !input.partition.is_table {
            report.observer.notify(Notice::NoTimeColumn(&input.partition.source));
        }
        Ok(input)
    }

    /// Prescans the whole file, and leaves the read position where it was.
    fn run_prescan(&mut self, threads: usize, report: &Report) -> io::Result<()> {
        let schema = self.partition.source.definition.schema();
        let position = self.file.stream_position()?;
        self.file.rewind()?;
        let tracked = report.observer.track_prescan(self.file.try_clone()?.take(self.size));
        let records = RecordReader::open(tracked, self.format, schema)?;
        let mut surveys = prescan_chunks(records, &self.partition, threads)?;
        self.file.seek(SeekFrom::Start(position))?;
        if schema.time.is_none() {
            let mut offset = 0;
            for survey in &mut surveys {
                survey.earliest = self.partition.time_of(offset);
                offset += survey.records;
            }
        }
        for chunk in (1..surveys.len()).rev() {
            surveys[chunk - 1].earliest = surveys[chunk - 1].earliest.min(surveys[chunk].earliest);
        }
        self.surveys = Some(surveys);
        Ok(())
    }

    /// Reads the next chunk, and returns what is needed to decode it.
    fn next_chunk(&mut self, chunk: &mut Chunk) -> io::Result<DecodeContext> {
        let survey = self.next_survey();
        let has_more = self.records.read_chunk(chunk)?;
        self.chunk_index += 1;
        self.has_ended = if survey.is_some() { self.next_survey().is_none() } else { !has_more };
        if (survey.is_some() && !has_more) || (self.has_ended && self.file.metadata()?.len() < self.size) {
            return Err(io::Error::other("it was shortened while it was read"));
        }
        let first_offset = self.offset;
        // Speculation needs a time column, and with one the offsets need only be in order, so lines will do.
        self.offset += survey.map_or(chunk.lines(), |survey| survey.records);
        let not_before = survey.map_or(Timestamp::BEGINNING, |survey| survey.earliest);
        Ok(DecodeContext { partition: self.partition.clone(), first_offset, not_before })
    }

    fn next_survey(&self) -> Option<ChunkSummary> {
        self.surveys.as_ref()?.get(self.chunk_index).copied()
    }
}

impl InputReader for FileReader {
    fn watermark(&self) -> Timestamp {
        match self.next_survey() {
            None if self.is_speculative() && !self.has_ended => Timestamp::BEGINNING,
            survey => survey.map_or(Timestamp::END, |survey| survey.earliest),
        }
    }

    fn is_speculative(&self) -> bool {
        self.surveys.is_none()
    }

    fn prescan(&mut self, threads: usize, report: &Report) -> Result<(), RunError> {
        self.run_prescan(threads, report).map_err(|error| self.partition.unreadable(error))
    }

    fn read(&mut self, chunk: &mut Chunk, _: &mut Block, _: &Report) -> Result<Option<DecodeContext>, RunError> {
        self.next_chunk(chunk).map(Some).map_err(|error| self.partition.unreadable(error))
    }

    fn warn_of_unfilled_columns(&self, report: &Report) {
        for (_, warning) in self.partition.unfilled_columns.lock().iter() {
            report.warn(&self.partition.label, warning);
        }
    }

    fn rewind(&mut self, report: &Report) -> Result<(), RunError> {
        let records = open_from_start(&self.file, self.size, self.format, &self.partition, report);
        self.records = records.map_err(|error| self.partition.unreadable(error))?;
        self.chunk_index = 0;
        self.offset = 0;
        self.has_ended = false;
        Ok(())
    }
}

/// Opens a reader at the start of the file, whose progress the observer follows.
fn open_from_start(
    mut file: &File,
    size: u64,
    format: Option<Format>,
    partition: &Partition,
    report: &Report,
) -> io::Result<RecordReader<'static>> {
    file.rewind()?;
    RecordReader::open(
        report.observer.track_read(file.try_clone()?.take(size)),
        format,
        partition.source.definition.schema(),
    )
}

/// Returns warnings about the file's columns, and leaves those that the first records cannot settle to the partition.
fn audit(mut records: RecordReader<'_>, partition: &mut Partition) -> io::Result<Vec<String>> {
    let mut audit = Audit::new(partition.source.definition.schema().clone());
    let mut count = 0;
    while !audit.is_complete()
        && let Some((_, record)) = records.read()?
    {
        audit.observe(&record);
        count += 1;
        if count >= RECORDS_AUDITED {
            partition.unfilled_columns.get_mut().extend(audit.take_unseen_columns());
        }
    }
    partition.decoder.also_decode(partition.unfilled_columns.get_mut().iter().map(|(column, _)| *column));
    Ok([records.warnings(), &audit.warnings()].concat())
}

fn begins_in_order(mut records: RecordReader<'_>, partition: &Partition) -> io::Result<bool> {
    let mut chunk = Chunk::default();
    let mut events = Batch::default();
    let mut times = Vec::new();
    for _ in 0..CHUNKS_SAMPLED {
        records.read_chunk(&mut chunk)?;
        let stamp = |index| partition.stamp(index, Timestamp::EPOCH);
        partition.decoder.decode_chunk(&chunk, Timestamp::BEGINNING, stamp, &mut events, |_, _| {});
        times.extend(events.iter().map(|event| event.time()));
    }
    Ok(times.is_sorted())
}

/// Surveys the times of every chunk on several threads, and returns the results in the file's order.
fn prescan_chunks(records: RecordReader<'_>, partition: &Partition, threads: usize) -> io::Result<Vec<ChunkSummary>> {
    let source = Mutex::new((records, 0_usize));
    let next_chunk = |chunk: &mut Chunk| {
        let (records, count) = &mut *source.lock();
        *count += 1;
        io::Result::Ok(records.read_chunk(chunk)?.then_some(*count))
    };
    let by_thread = on_threads(0..threads, |_| {
        let schema = partition.source.definition.schema();
        let mut decoder = Decoder::with_columns(schema.clone(), ColumnChoice::of(schema, []));
        let mut chunk = Chunk::default();
        let mut surveyed = Vec::new();
        while let Some(number) = next_chunk(&mut chunk)? {
            surveyed.push((number, decoder.summarize(&chunk)));
        }
        Ok(surveyed)
    });
    let mut surveys = by_thread.into_iter().collect::<io::Result<Vec<_>>>()?.concat();
    surveys.sort_by_key(|(number, _)| *number);
    Ok(surveys.into_iter().map(|(_, survey)| survey).collect())
}
