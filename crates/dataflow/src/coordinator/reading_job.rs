//! The blocking part of a reading for a catch-up or a table: it turns kept records into frames for the shard logs.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_engine::{Change, ColumnReaders, Offsets, Router, Statement};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_lang::plan::LookupTable;
use surmise_log::{Batch, Log, OffsetSpec, Topic};

use crate::context::Context;
use crate::dead_letter::{BadValueReport, DeadLetter, DeadLetterReason, DeadLetters, RecordExtras, RecordOrigin};
use crate::error::NodeError;
use crate::frame::{Columns, Frame, FrameWriter, KeptContent, Reader};
use crate::kept::{BlockKey, Kept, KeptEvents, KeptInput, Position, Problem, Use};
use crate::metadata::Reading;
use crate::payloads::topic_of;
use crate::replay_address::ReplayAddress;

/// What a reading is for.
pub(super) struct Task {
    pub(super) reader: Reader,
    /// The statements that are to get the records.
    pub(super) program: Change,
    /// The streams that are read as events, and the tables whose streams are read as entries.
    pub(super) events: Vec<Arc<Statement>>,
    pub(super) tables: Vec<(Arc<Statement>, LookupTable)>,
    /// Where the streams' dispatchers began. They have reported the bad records from there on.
    pub(super) dispatched_from: Offsets,
}

/// The result of one step.
pub(super) struct Piece {
    pub(super) frames: Vec<(Topic, Batch)>,
    pub(super) dead_letters: DeadLetters,
    pub(super) position: Option<Position>,
    pub(super) progress: (u64, u64),
    pub(super) newest: Vec<(StreamId, Timestamp)>,
    pub(super) is_done: bool,
    /// Where the shard logs ended before these frames.
    pub(super) shard_ends: Vec<u64>,
}

pub(super) struct ReadingJob {
    context: Context,
    reader: Reader,
    round: Version,
    is_last: bool,
    kept: KeptEvents,
    router: Router,
    column_readers: ColumnReaders,
    columns: BTreeMap<StreamId, Columns>,
    dispatched_from: Offsets,
}

impl ReadingJob {
    pub(super) fn new(task: Task, reading: &Reading, context: &Context) -> Self {
        let Task { reader, program, events, tables, dispatched_from } = task;
        let column_readers = ColumnReaders::of(&program);
        let mut router = Router::new(context.grid());
        router.apply(&program);
        let none = Offsets::default();
        let input = |stream: &Arc<Statement>, from: &Offsets, used_as| {
            let ends = (0..).zip(reading.to.0.get(&stream.id).into_iter().flatten());
            let offsets = ends.map(|(partition, &end)| from.of(stream.id, partition)..end).collect();
            KeptInput::new(stream, offsets, used_as, Some(context.log.clone()), &context.settings.schemas)
        };
        let mut columns = BTreeMap::new();
        let mut inputs = Vec::new();
        for stream in &events {
            let choice = column_readers.choice(stream);
            let width = stream.definition.schema().columns.len();
            columns.insert(stream.id, Columns { width, shipped: choice.decoded_columns().collect() });
            let first = reading.first.0.get(&stream.id).cloned().unwrap_or_default();
            inputs.push(input(stream, reading.from.as_ref().unwrap_or(&none), Use::Events(choice, first)));
        }
        let by_stream =
            BTreeMap::from_iter(tables.iter().map(|(stream, table)| (stream.id, (stream, table.is_timed()))));
        inputs.extend(
            by_stream
                .into_values()
                .map(|(stream, is_timed)| input(stream, &reading.entries_from, Use::Entries { is_timed })),
        );
        Self {
            context: context.clone(),
            reader,
            round: reading.round,
            is_last: reading.is_last,
            kept: KeptEvents::new(inputs, reading.limits, reading.position),
            router,
            column_readers,
            columns,
            dispatched_from,
        }
    }

    /// Reads a bounded piece. After an error the job must be dropped.
    pub(super) fn step(&mut self, log: &dyn Log, now: Timestamp) -> Result<Piece, NodeError> {
        let Self { context, reader, round, kept, router, column_readers, columns, dispatched_from, .. } = self;
        let shard_ends = log.offsets(&context.shard_logs(), OffsetSpec::End)?;
        let batching = context.settings.batching;
        let frame = |content| Frame::Kept { reader: *reader, round: *round, content };
        let mut frames = FrameWriter::new(context);
        let mut dead_letters = DeadLetters::new(&context.log);
        let mut shards = Vec::new();
        // What the unsealed frames hold: the events of one block, or the entries of one stream.
        let mut open: Option<(Option<BlockKey>, StreamId)> = None;
        let mut switch_to = |next, frames: &mut FrameWriter| match std::mem::replace(&mut open, next) {
            previous if previous == next => {}
            Some((Some(key), stream)) => frames.seal_events(&frame(KeptContent::Events(key, columns[&stream].clone()))),
            Some((None, _)) => frames.seal_entries(&frame(KeptContent::Entries)),
            None => {}
        };
        let read = |stream: &Statement, partition, offsets: std::ops::Range<u64>| {
            log.read(&topic_of(&context.log, stream, partition), offsets.start, batching.read_bytes)
        };
        let mut last_watermark = Timestamp::BEGINNING;
        let is_done = kept.step(&read, &mut |kept| match kept {
            Kept::Event(key, header, values) => {
                let stream = header.order.stream;
                switch_to(Some((Some(key), stream)), &mut frames);
                router.route(stream, values, &mut shards);
                if !shards.is_empty() && !frames.add_event(&shards, &header, values, &columns[&stream]) {
                    tracing::error!(offset = header.order.origin.offset, "a kept event is too large for the shard log");
                }
            }
            Kept::Entry(entry) => {
                switch_to(Some((None, entry.event.stream())), &mut frames);
                router.route_entry(&entry, &mut shards);
                if !frames.add_entry(&shards, &entry) {
                    tracing::error!(
                        offset = entry.event.order().origin.offset,
                        "a kept entry is too large for the shard log"
                    );
                }
            }
            Kept::Watermark(time) if time > last_watermark => {
                switch_to(None, &mut frames);
                frames.broadcast(&frame(KeptContent::Watermark(time)));
                last_watermark = time;
            }
            Kept::Watermark(_) => {}
            Kept::Problem(problem) => {
                let is_new = matches!(problem.reason, DeadLetterReason::Late | DeadLetterReason::Lost);
                if is_new || problem.offset < dispatched_from.of(problem.stream.id, problem.partition) {
                    add_letter(&problem, column_readers, context, now, &mut dead_letters);
                }
            }
        })?;
        switch_to(None, &mut frames);
        if is_done && self.is_last {
            frames.broadcast(&frame(KeptContent::End));
        }
        let (position, progress, newest) = (kept.position(), kept.progress(), kept.newest().to_vec());
        Ok(Piece { frames: frames.take().collect(), dead_letters, position, progress, newest, is_done, shard_ends })
    }
}

fn add_letter(
    problem: &Problem<'_>,
    readers: &ColumnReaders,
    context: &Context,
    now: Timestamp,
    letters: &mut DeadLetters,
) {
    let &Problem { stream, partition, offset, reason, ref cause, record, bad_columns } = problem;
    let origin = RecordOrigin::Topic { partition, offset };
    let bytes = record.map_or(&[][..], |record| record.bytes);
    let letter = DeadLetter { stream: Some(stream), reason, cause, received: now, origin, record: bytes };
    let extras =
        RecordExtras { key_and_headers: record.map(|it| it.key_and_headers).unwrap_or_default(), ..Default::default() };
    if bad_columns.is_empty() {
        return letters.push_with(letter, extras);
    }
    let loss = readers.loss(stream.id, bad_columns, &[]);
    let report = BadValueReport::new(stream, bad_columns, &loss);
    let address = ReplayAddress::new(&context.log, stream, &loss.recipients);
    letters.push_with(letter, RecordExtras { bad_values: Some(&report), address: Some(&address), ..extras });
}
