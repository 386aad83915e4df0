//! The state of a stream's time.

use serde::{Deserialize, Serialize};
use surmise_engine::Statement;
use surmise_event::{Duration, StreamId};
use surmise_lang::plan::Idle;
use surmise_node::{StreamTime, TimeHolder};
use utoipa::ToSchema;

/// What has been learned of a stream's time, and what holds it back.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Time)]
pub struct TimeStatus {
    /// The stream's label in the metrics.
    pub stream_id: u64,
    /// How far out of order an event may come.
    pub lateness_seconds: f64,
    pub lateness_is_learned: bool,
    /// How long a silent partition is waited for. Null means for ever.
    pub idle_seconds: Option<f64>,
    pub idle_is_learned: bool,
    /// The greatest age that a live event has lately had on arrival, from batching or a slow clock.
    pub delay_seconds: Option<f64>,
    /// How far ahead of the node's clock an event has lately been dated, if by more than a second.
    pub clock_ahead_seconds: Option<f64>,
    /// The partition of that event.
    pub clock_ahead_partition: Option<u32>,
    /// Whether the latest events were over five minutes old on arrival.
    pub is_history: bool,
    /// Whether a publisher has said that the history is complete, and no event has come since.
    pub is_complete: bool,
    /// How far the time of the stream's slowest reader is behind the node's clock. Null until that time has moved.
    pub behind_seconds: Option<f64>,
    /// Null if no event waits.
    pub waits_for: Option<TimeCause>,
}

/// What a stream's newest events wait for.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct TimeCause {
    /// `stream`, `fast_clock`, `silent_partition`, `watch`, `slow_partition` or `lateness`.
    pub cause: String,
    pub stream: Option<String>,
    pub partition: Option<u32>,
    /// The cause in words.
    pub text: String,
}

impl TimeStatus {
    /// `name_of` gives the name under which the caller may see another stream.
    pub(crate) fn of(stream: &Statement, time: &StreamTime, name_of: impl Fn(StreamId) -> Option<String>) -> Self {
        let seconds = |length: Duration| (length.micros() / 1_000) as f64 / 1e3;
        Self {
            stream_id: stream.id.0,
            lateness_seconds: seconds(time.lateness),
            lateness_is_learned: stream.source().is_some_and(|source| source.lateness.is_none()),
            idle_seconds: time.idle.map(seconds),
            idle_is_learned: stream.source().is_some_and(|source| source.idle == Idle::Learned),
            delay_seconds: time.delay.map(seconds),
            clock_ahead_seconds: time.lead.map(|(lead, _)| seconds(lead)),
            clock_ahead_partition: time.lead.map(|(_, partition)| partition),
            is_history: time.is_history,
            is_complete: time.is_complete,
            behind_seconds: time.behind.map(seconds),
            waits_for: time.holder.map(|holder| TimeCause::of(holder, name_of)),
        }
    }
}

impl TimeCause {
    fn of(holder: TimeHolder, name_of: impl Fn(StreamId) -> Option<String>) -> Self {
        let stream = if let TimeHolder::Stream(id) = holder { name_of(id) } else { None };
        let text = match holder {
            TimeHolder::Stream(_) => format!("the stream {}", stream.as_deref().unwrap_or("that was just deleted")),
            TimeHolder::FastClock(partition) => format!("the clock to reach the events of partition {partition}"),
            TimeHolder::SilentPartition(partition) => format!("partition {partition}, which is silent"),
            TimeHolder::Watch(partition) => format!("the watch on the first events of partition {partition}"),
            TimeHolder::SlowPartition(partition) => {
                format!("partition {partition}, whose events are behind the others")
            }
            TimeHolder::Lateness(_) => "its lateness to pass".to_owned(),
        };
        Self { cause: holder.label().to_owned(), stream, partition: holder.partition(), text }
    }
}
