//! A complete file. A first pass reads only the times, to learn how early an event may still come after each
//! chunk. Those are exact time marks: an ordered file streams through, and any other waits in the engine's inbox.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use anyhow::anyhow;
use parking_lot::Mutex;
use surmise_event::Timestamp;
use surmise_format::{Chunk, Decoder, Format, Records, Survey};

use super::block::Block;
use super::crew::on_threads;
use super::inputs::{Input, Partition, Undecoded};
use super::report::Report;
use crate::failure::Failure;

pub(super) struct FileInput {
    partition: Arc<Partition>,
    file: File,
    /// What the first pass saw. Records that are appended later are not read.
    size: u64,
    records: Records<'static>,
    format: Option<Format>,
    /// For each chunk, with the earliest time in it or after it.
    surveys: Vec<Survey>,
    next_chunk: usize,
    offset: u64,
}

impl FileInput {
    pub(super) fn open(
        path: &Path,
        partition: Partition,
        threads: usize,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let file =
            rewindable(path).map_err(|error| Failure::Refused(anyhow!("cannot read {}: {error}", partition.label)))?;
        let label = partition.label.clone();
        Self::scan(file, format_of(path), partition, threads, report).map_err(|error| unreadable(&label, &error))
    }

    fn scan(
        file: File,
        format: Option<Format>,
        partition: Partition,
        threads: usize,
        report: &mut Report,
    ) -> io::Result<Self> {
        let (schema, size) = (partition.source.definition.schema(), file.metadata()?.len());
        let mut surveys =
            survey(Records::open(report.scanning((&file).take(size), size), format, schema)?, &partition, threads)?;
        if schema.time.is_none() {
            let mut offset = 0;
            for survey in &mut surveys {
                (survey.earliest, offset) = (Partition::time_of(offset), offset + survey.records);
            }
        }
        for chunk in (1..surveys.len()).rev() {
            surveys[chunk - 1].earliest = surveys[chunk - 1].earliest.min(surveys[chunk].earliest);
        }
        let records = from_the_start(&file, size, format, &partition, report)?;
        partition.absent_columns(&records).into_iter().for_each(|warning| report.warn(warning));
        if schema.time.is_none() {
            report.warn(format_args!(
                "`{}` has no TIMESTAMP column, so its records are timed a microsecond apart",
                partition.source.name()
            ));
        }
        Ok(Self { partition: Arc::new(partition), file, size, records, format, surveys, next_chunk: 0, offset: 0 })
    }

    fn cut(&mut self, chunk: &mut Chunk) -> io::Result<Undecoded> {
        let survey = self.surveys[self.next_chunk];
        self.next_chunk += 1;
        if !self.records.read_chunk(chunk)?
            || (self.next_chunk == self.surveys.len() && self.file.metadata()?.len() < self.size)
        {
            return Err(io::Error::other("it was shortened while it was read"));
        }
        let first_offset = self.offset;
        self.offset += survey.records;
        Ok(Undecoded { partition: self.partition.clone(), first_offset, not_before: survey.earliest })
    }
}

impl Input for FileInput {
    fn mark(&self) -> Timestamp {
        self.surveys.get(self.next_chunk).map_or(Timestamp::END, |survey| survey.earliest)
    }

    fn read(&mut self, chunk: &mut Chunk, _: &mut Block, _: &Report) -> Result<Option<Undecoded>, Failure> {
        self.cut(chunk).map(Some).map_err(|error| unreadable(&self.partition.label, &error))
    }

    fn rewind(&mut self, report: &mut Report) -> Result<(), Failure> {
        let records = from_the_start(&self.file, self.size, self.format, &self.partition, report);
        self.records = records.map_err(|error| unreadable(&self.partition.label, &error))?;
        (self.next_chunk, self.offset) = (0, 0);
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

fn survey(records: Records<'_>, partition: &Partition, threads: usize) -> io::Result<Vec<Survey>> {
    let source = Mutex::new((records, 0_usize));
    let cut = |chunk: &mut Chunk| {
        let (records, count) = &mut *source.lock();
        *count += 1;
        io::Result::Ok(records.read_chunk(chunk)?.then_some(*count))
    };
    let shares = on_threads(0..threads, |_| {
        let (mut decoder, mut chunk) = (Decoder::new(partition.source.definition.schema().clone()), Chunk::default());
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

fn format_of(path: &Path) -> Option<Format> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "csv" => Some(Format::Csv),
        "jsonl" | "ndjson" | "json" => Some(Format::JsonLines),
        _ => None,
    }
}
