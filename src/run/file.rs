//! A complete file. A survey reads only the times, to learn how early an event may still come after each chunk.
//! Those are exact time marks: an ordered file streams through, and any other waits in the engine's inbox.
//! Until it is surveyed, a file is read on trust: each block's latest time is taken as a mark.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use anyhow::anyhow;
use parking_lot::Mutex;
use surmise_event::{Batch, Schema, Timestamp};
use surmise_format::{Audit, Chunk, Decoder, Format, Records, Survey};

use super::block::Block;
use super::crew::on_threads;
use super::inputs::{Input, Partition, Undecoded};
use super::report::Report;
use crate::failure::Failure;

/// Most disorder shows within this many chunks.
const CHUNKS_SAMPLED: usize = 8;

pub(super) struct FileInput {
    partition: Arc<Partition>,
    file: File,
    /// When it was opened. Records that are appended later are not read.
    size: u64,
    records: Records<'static>,
    format: Option<Format>,
    /// For each chunk, with the earliest time in it or after it. `None` while it is read on trust.
    surveys: Option<Vec<Survey>>,
    has_ended: bool,
    next_chunk: usize,
    offset: u64,
}

impl FileInput {
    /// Surveys it, unless it may be trusted and begins in order.
    pub(super) fn open(
        path: &Path,
        partition: Partition,
        may_trust: bool,
        threads: usize,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let file =
            rewindable(path).map_err(|error| Failure::Refused(anyhow!("cannot read {}: {error}", partition.label)))?;
        let label = partition.label.clone();
        Self::begin(file, format_of(path), partition, may_trust, threads, report)
            .map_err(|error| unreadable(&label, &error))
    }

    fn begin(
        file: File,
        format: Option<Format>,
        partition: Partition,
        may_trust: bool,
        threads: usize,
        report: &mut Report,
    ) -> io::Result<Self> {
        let schema = partition.source.definition.schema().clone();
        let size = file.metadata()?.len();
        for warning in audit(Records::open((&file).take(size), format, &schema)?, &schema)? {
            report.warn(format_args!("{}: {warning}", partition.label));
        }
        (&file).rewind()?;
        let is_trusted = may_trust
            && schema.time.is_some()
            && begins_in_order(Records::open((&file).take(size), format, &schema)?, &partition)?;
        let records = from_the_start(&file, size, format, &partition, report)?;
        let partition = Arc::new(partition);
        let mut input =
            Self { partition, file, size, records, format, surveys: None, has_ended: false, next_chunk: 0, offset: 0 };
        if !is_trusted {
            input.take_survey(threads, report)?;
        }
        if schema.time.is_none() {
            report.warn(format_args!(
                "`{}` has no TIMESTAMP column, so its records are timed a microsecond apart",
                input.partition.source.name()
            ));
        }
        Ok(input)
    }

    fn take_survey(&mut self, threads: usize, report: &Report) -> io::Result<()> {
        let schema = self.partition.source.definition.schema();
        let position = self.file.stream_position()?;
        self.file.rewind()?;
        let records = Records::open(report.scanning((&self.file).take(self.size), self.size), self.format, schema)?;
        let mut surveys = survey(records, &self.partition, threads)?;
        self.file.seek(SeekFrom::Start(position))?;
        if schema.time.is_none() {
            let mut offset = 0;
            for survey in &mut surveys {
                survey.earliest = Partition::time_of(offset);
                offset = offset + survey.records;
            }
        }
        for chunk in (1..surveys.len()).rev() {
            surveys[chunk - 1].earliest = surveys[chunk - 1].earliest.min(surveys[chunk].earliest);
        }
        self.surveys = Some(surveys);
        Ok(())
    }

    fn cut(&mut self, chunk: &mut Chunk) -> io::Result<Undecoded> {
        let survey = self.next_survey();
        let has_more = self.records.read_chunk(chunk)?;
        self.next_chunk += 1;
        self.has_ended = if survey.is_some() { self.next_survey().is_none() } else { !has_more };
        if (survey.is_some() && !has_more) || (self.has_ended && self.file.metadata()?.len() < self.size) {
            return Err(io::Error::other("it was shortened while it was read"));
        }
        let first_offset = self.offset;
        // With a time column, offsets need only be in order.
        self.offset += survey.map_or(chunk.lines(), |survey| survey.records);
        let not_before = survey.map_or(Timestamp::BEGINNING, |survey| survey.earliest);
        Ok(Undecoded { partition: self.partition.clone(), first_offset, not_before })
    }

    fn next_survey(&self) -> Option<Survey> {
        self.surveys.as_ref()?.get(self.next_chunk).copied()
    }
}

impl Input for FileInput {
    fn mark(&self) -> Timestamp {
        match self.next_survey() {
            None if self.is_trusted() && !self.has_ended => Timestamp::BEGINNING,
            survey => survey.map_or(Timestamp::END, |survey| survey.earliest),
        }
    }

    fn is_trusted(&self) -> bool {
        self.surveys.is_none()
    }

    fn survey(&mut self, threads: usize, report: &Report) -> Result<(), Failure> {
        self.take_survey(threads, report).map_err(|error| unreadable(&self.partition.label, &error))
    }

    fn read(&mut self, chunk: &mut Chunk, _: &mut Block, _: &Report) -> Result<Option<Undecoded>, Failure> {
        self.cut(chunk).map(Some).map_err(|error| unreadable(&self.partition.label, &error))
    }

    fn rewind(&mut self, report: &mut Report) -> Result<(), Failure> {
        let records = from_the_start(&self.file, self.size, self.format, &self.partition, report);
        self.records = records.map_err(|error| unreadable(&self.partition.label, &error))?;
        self.next_chunk = 0;
        self.offset = 0;
        self.has_ended = false;
        Ok(())
    }
}

fn from_the_start(
    mut file: &File,
    size: u64,
    format: Option<Format>,
    partition: &Partition,
    report: &mut Report,
) -> io::Result<Records<'static>> {
    file.rewind()?;
    Records::open(report.reading(file.try_clone()?.take(size), size), format, partition.source.definition.schema())
}

/// It reads on only while some column is still missing from every record.
fn audit(mut records: Records<'_>, schema: &Arc<Schema>) -> io::Result<Vec<String>> {
    let mut audit = Audit::new(schema.clone());
    while !audit.is_settled()
        && let Some((_, record)) = records.read()?
    {
        audit.see(&record);
    }
    Ok([records.remarks(), &audit.warnings()].concat())
}

fn begins_in_order(mut records: Records<'_>, partition: &Partition) -> io::Result<bool> {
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

fn survey(records: Records<'_>, partition: &Partition, threads: usize) -> io::Result<Vec<Survey>> {
    let source = Mutex::new((records, 0_usize));
    let cut = |chunk: &mut Chunk| {
        let (records, count) = &mut *source.lock();
        *count += 1;
        io::Result::Ok(records.read_chunk(chunk)?.then_some(*count))
    };
    let shares = on_threads(0..threads, |_| {
        let mut decoder = Decoder::new(partition.source.definition.schema().clone());
        let mut chunk = Chunk::default();
        let mut share = Vec::new();
        while let Some(number) = cut(&mut chunk)? {
            share.push((number, decoder.survey(&chunk)));
        }
        Ok(share)
    });
    let mut surveys = shares.into_iter().collect::<io::Result<Vec<_>>>()?.concat();
    surveys.sort_by_key(|(number, _)| *number);
    Ok(surveys.into_iter().map(|(_, survey)| survey).collect())
}

fn unreadable(label: &str, error: &io::Error) -> Failure {
    Failure::Incomplete(anyhow!("{label}: {error}"))
}

/// A pipe can be read only once, so it is copied first.
fn rewindable(path: &Path) -> io::Result<File> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}

pub(crate) fn format_of(path: &Path) -> Option<Format> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "gz" => format_of(path.file_stem()?.as_ref()),
        "csv" | "tsv" => Some(Format::Csv),
        "jsonl" | "ndjson" | "json" => Some(Format::JsonLines),
        _ => None,
    }
}
