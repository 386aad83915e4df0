//! A complete file. A first pass reads only the times, to learn how early an event may still come after each
//! block. Those are exact time marks: an ordered file streams through, and any other waits in the engine's inbox.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use anyhow::anyhow;
use surmise_event::{Event, Timestamp};
use surmise_format::{Decoder, Format, Records, Stamp};

use super::report::Report;
use super::{BLOCK, Input, Partition};
use crate::failure::Failure;

pub(super) struct FileInput {
    partition: Partition,
    records: Records<'static>,
    decoder: Decoder,
    /// For each block to come, the earliest time in it or after it. The next block's is last.
    marks: Vec<Timestamp>,
    offset: u64,
    /// What the first pass saw. Records that are appended later are not read.
    length: u64,
}

impl FileInput {
    pub(super) fn open(path: &Path, partition: Partition, report: &mut Report) -> Result<Self, Failure> {
        let file =
            rewindable(path).map_err(|error| Failure::Refused(anyhow!("cannot read {}: {error}", partition.label)))?;
        let label = partition.label.clone();
        Self::scan(file, format_of(path), partition, report).map_err(|error| unreadable(&label, &error))
    }

    fn scan(mut file: File, format: Option<Format>, partition: Partition, report: &mut Report) -> io::Result<Self> {
        let schema = partition.source.definition.schema().clone();
        let mut decoder = Decoder::new(schema.clone());
        let (mut marks, mut length, mut previous) = (Vec::new(), 0, Timestamp::BEGINNING);
        let mut records = Records::open(report.scanning(&file, file.metadata()?.len()), format, &schema)?;
        while let Some((_, record)) = records.read()? {
            if length % BLOCK == 0 {
                marks.push(Timestamp::LATEST);
            }
            // A step back costs memory, so it is believed only of a record that is sound.
            let stamp = stamp(&partition, length);
            let time = decoder
                .time_of(&record, stamp)
                .filter(|&time| time >= previous || decoder.decode(&record, stamp).is_ok());
            if let Some((time, earliest)) = time.zip(marks.last_mut()) {
                (*earliest, previous) = (time.min(*earliest), time);
            }
            length += 1;
        }
        drop(records);
        marks.reverse();
        for block in 1..marks.len() {
            marks[block] = marks[block].min(marks[block - 1]);
        }
        file.rewind()?;
        let size = file.metadata()?.len();
        let records = Records::open(report.reading(file, size), format, &schema)?;
        partition.absent_columns(&records).into_iter().for_each(|warning| report.warn(warning));
        if schema.time.is_none() {
            report.warn(format_args!(
                "`{}` has no TIMESTAMP column, so its records are timed a microsecond apart",
                partition.source.name()
            ));
        }
        Ok(Self { partition, records, decoder, marks, offset: 0, length })
    }
}

impl Input for FileInput {
    fn mark(&self) -> Timestamp {
        self.marks.last().copied().unwrap_or(Timestamp::END)
    }

    fn read(&mut self, events: &mut Vec<Event>, report: &mut Report) -> Result<(), Failure> {
        let (mark, label) = (self.marks.pop().unwrap_or(Timestamp::END), &self.partition.label);
        let end = self.length.min(self.offset + BLOCK);
        for offset in std::mem::replace(&mut self.offset, end)..end {
            let Some((line, record)) = self.records.read().map_err(|error| unreadable(label, &error))? else {
                return Err(Failure::Incomplete(anyhow!("{label} was shortened while it was read")));
            };
            match self.decoder.decode(&record, stamp(&self.partition, offset)) {
                Ok(event) if event.time() >= mark => events.push(event),
                Ok(_) => {
                    report.bad_record(label, line, "the record gives its time twice, or changed while it was read")
                }
                Err(cause) => report.bad_record(label, line, cause),
            }
        }
        Ok(())
    }
}

/// A file's records have no time of their own, so they are numbered from the epoch.
fn stamp(partition: &Partition, offset: u64) -> Stamp {
    partition.stamp(offset, Timestamp::clamped(offset as i64))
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
