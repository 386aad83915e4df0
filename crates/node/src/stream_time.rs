//! Sums up a stream's time for people: what has been learned, how far it is behind, and what holds it back.

use surmise_dataflow::{PartitionProgress, SourcePlan, source_of};
use surmise_engine::{SILENCE, Statement, learned_idle};
use surmise_event::{Duration, StreamId, Timestamp};
use surmise_lang::plan::{Idle, Source};

/// A partition counts as slow once its latest event is this far behind another's.
const SLOW_AFTER: Duration = Duration::from_secs(2);

/// What a stream's newest events wait for. A number is that of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeHolder {
    /// Another stream, which some statement reads together with this one.
    Stream(StreamId),
    /// The wall clock, which has yet to reach the time of the partition's events.
    FastClock(u32),
    SilentPartition(u32),
    /// The partition's first events, which are being watched for disorder.
    Watch(u32),
    /// A partition whose events are behind those of the others.
    SlowPartition(u32),
    /// Only the stream's lateness.
    Lateness(u32),
}

impl TimeHolder {
    pub fn label(self) -> &'static str {
        match self {
            Self::Stream(_) => "stream",
            Self::FastClock(_) => "fast_clock",
            Self::SilentPartition(_) => "silent_partition",
            Self::Watch(_) => "watch",
            Self::SlowPartition(_) => "slow_partition",
            Self::Lateness(_) => "lateness",
        }
    }

    pub fn partition(self) -> Option<u32> {
        match self {
            Self::Stream(_) => None,
            Self::FastClock(partition)
            | Self::SilentPartition(partition)
            | Self::Watch(partition)
            | Self::SlowPartition(partition)
            | Self::Lateness(partition) => Some(partition),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct StreamTime {
    pub lateness: Duration,
    /// The longest silence that any partition is waited for. `None` means for ever.
    pub idle: Option<Duration>,
    /// The greatest age that a live event has lately had on arrival.
    pub delay: Option<Duration>,
    /// How far an event has lately been dated ahead of the clock, and its partition.
    pub lead: Option<(Duration, u32)>,
    pub is_history: bool,
    pub is_complete: bool,
    /// How far the slowest watermark that the stream's events wait for is behind the wall clock.
    pub behind: Option<Duration>,
    /// `None` if no event waits.
    pub holder: Option<TimeHolder>,
}

impl StreamTime {
    pub(crate) fn of(stream: &Statement, plan: &SourcePlan, partitions: &[PartitionProgress], now: Timestamp) -> Self {
        let source = source_of(stream);
        let profiles = || partitions.iter().map(|partition| &partition.profile);
        let disorder = profiles().map(|profile| profile.disorder()).max().unwrap_or_default();
        let lead = (0..).zip(profiles()).filter_map(|(index, profile)| Some((profile.lead()?, index))).max();
        let own = partitions.iter().map(|partition| partition.time.watermark.watermark).min();
        let watermark = plan.waits_for.map(|(watermark, _)| watermark).or(own).unwrap_or(Timestamp::BEGINNING);
        let newest = partitions.iter().map(|partition| partition.time.newest).max().unwrap_or(Timestamp::BEGINNING);
        let latest = profiles().map(|profile| profile.latest()).max().unwrap_or(Timestamp::BEGINNING);
        let has_waiting_events = newest > Timestamp::BEGINNING && newest >= watermark;
        let holder = plan.waits_for.filter(|_| has_waiting_events).and_then(|(_, slowest)| match lead {
            Some((_, partition)) if newest > now && (watermark > latest || now.since(watermark) < SILENCE) => {
                Some(TimeHolder::FastClock(partition))
            }
            _ if slowest != stream.id => Some(TimeHolder::Stream(slowest)),
            _ => slowest_partition(partitions, now),
        });
        Self {
            lateness: source.lateness.unwrap_or(disorder.plus(Source::MIN_LEARNED_LATENESS)),
            idle: match source.idle {
                Idle::Learned => profiles().map(|profile| learned_idle(profile, source)).max().or(Some(SILENCE)),
                Idle::After(timeout) => Some(timeout),
                Idle::Never => None,
            },
            delay: profiles().filter_map(|profile| profile.delays()).map(|(_, max)| max).max(),
            lead,
            is_history: profiles().max_by_key(|profile| profile.latest()).is_some_and(|last| last.is_history()),
            is_complete: plan.is_complete,
            behind: (watermark > Timestamp::BEGINNING).then(|| now.since(watermark)),
            holder,
        }
    }
}

fn slowest_partition(partitions: &[PartitionProgress], now: Timestamp) -> Option<TimeHolder> {
    let latest = partitions.iter().map(|partition| partition.profile.latest()).max()?;
    let progress = |partition: &PartitionProgress| (partition.time.watermark.late_before(), partition.profile.latest());
    let (index, slowest) = (0..).zip(partitions).min_by_key(|(_, partition)| progress(partition))?;
    let (watermark, own_latest) = progress(slowest);
    Some(if own_latest > Timestamp::BEGINNING && watermark == Timestamp::BEGINNING {
        TimeHolder::Watch(index)
    } else if own_latest == Timestamp::BEGINNING || slowest.profile.silence(now) >= SLOW_AFTER {
        TimeHolder::SilentPartition(index)
    } else if latest.since(own_latest) >= SLOW_AFTER {
        TimeHolder::SlowPartition(index)
    } else {
        TimeHolder::Lateness(index)
    })
}
