//! Works out where in their topics a catch-up's statements must begin to read.

use std::collections::BTreeSet;

use surmise_engine::{Needs, Offsets, Statement};
use surmise_event::{Duration, StreamId, Timestamp, Version};
use surmise_lang::plan::{Memory, Start};
use surmise_log::{Log, LogError, MetadataStore, OffsetSpec};

use crate::error::NodeError;
use crate::metadata::{BIRTHS, SourcePlan};
use crate::payloads::topic_of;

/// Records are found by when they were published, which may be this long before the events' own times.
pub const MAX_LEAD: Duration = Duration::from_secs(90);
/// A chained memory is followed back through this many records of a stream, if its span has fewer.
const MAX_CHAIN_RECORDS: u64 = 10_000_000;

/// Where a source was when the earliest of these statements began to read it. One whose birth was not recorded began
/// no earlier than the source.
pub fn offsets_at_birth(
    store: &MetadataStore,
    births: &BTreeSet<Version>,
    source: StreamId,
    plan: &SourcePlan,
) -> Result<Vec<u64>, NodeError> {
    let own = Vec::from_iter(plan.partitions.iter().map(|start| start.offset));
    let mut earliest = if births.is_empty() { own.clone() } else { vec![u64::MAX; own.len()] };
    for &version in births {
        let records = BIRTHS.range(store, (version, 0)..=(version, u32::MAX))?;
        // Offsets from before the source's present topic mean nothing in it.
        let recorded =
            Vec::from_iter(records.iter().filter(|(_, it)| version >= plan.version && it.0.contains_key(&source)));
        for (partition, earliest) in (0..).zip(&mut earliest) {
            let offset = recorded.iter().map(|(_, offsets)| offsets.of(source, partition)).min();
            *earliest = offset.unwrap_or(own[partition as usize]).min(*earliest);
        }
    }
    Ok(earliest)
}

/// For each partition of a source, the first offset that is needed, of those before `ends`. `born` is as far back as a
/// memory goes, and `cut` is the time at which it must be whole. Blocks on the log.
pub fn first_needed_offsets(
    log: &dyn Log,
    needs: &Needs,
    stream: &Statement,
    (born, ends): (&Offsets, &[u64]),
    cut: Timestamp,
    now: Timestamp,
) -> Result<Vec<u64>, LogError> {
    let topics =
        Vec::from_iter((0..ends.len() as u32).map(|partition| topic_of(log.capabilities(), stream, partition)));
    let at = |time: Timestamp| {
        if topics.is_empty() { Ok(Vec::new()) } else { log.offsets(&topics, OffsetSpec::Time(time.micros())) }
    };
    let mut first = ends.to_vec();
    let mut lower_to =
        |offsets: Vec<u64>| first.iter_mut().zip(offsets).for_each(|(first, other)| *first = other.min(*first));
    if needs.looked_up.contains(&stream.id) {
        lower_to(vec![0; ends.len()]);
    }
    for start in &needs.starts {
        lower_to(match *start {
            Start::Now => continue,
            Start::Earliest => vec![0; ends.len()],
            Start::At(time) => at(time)?,
            Start::Ago(age) => at(now.minus(age))?,
        });
    }
    let remembered = match needs.memory {
        None => ends.to_vec(),
        Some(Memory::Unbounded) => vec![0; ends.len()],
        Some(Memory::Span(span)) => at(cut.minus(span).minus(MAX_LEAD))?,
        Some(Memory::Chained(span)) => {
            let share = MAX_CHAIN_RECORDS / ends.len().max(1) as u64;
            at(cut.minus(span).minus(MAX_LEAD))?
                .into_iter()
                .zip(ends)
                .map(|(it, end)| it.min(end.saturating_sub(share)))
                .collect()
        }
    };
    lower_to((0..).zip(remembered).map(|(partition, offset)| offset.max(born.of(stream.id, partition))).collect());
    Ok(first)
}
