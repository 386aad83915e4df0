//! The operator of one `TIMING` statement. It routes each event to its key's open instance, and emits one verdict for
//! each instance: when an event decides it, when a deadline passes, or when `WITHIN` ends.

use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Origin, Timestamp};
use surmise_keyed::{Divisible, KeyedStore, ShareOf, Timers};
use surmise_lang::plan::{Output, Query};

use crate::instance::{Instance, TimingContext, Verdict};

/// The verdict of one instance, of which the engine makes a row.
#[derive(Debug)]
pub struct InstanceVerdict<'a> {
    pub key: &'a Key,
    /// The time of the instance's first event.
    pub opened: Timestamp,
    /// The time at which the verdict became certain.
    pub time: Timestamp,
    /// The origin of the event that decided the instance, or `Origin::DEADLINE` if a timer did.
    pub origin: Origin,
    pub verdict: Verdict,
}

/// Receives each verdict.
type VerdictSink<'a> = &'a mut dyn FnMut(InstanceVerdict<'_>);

/// Runs one `TIMING`. The engine passes events to `process` in order, and calls `advance` when the watermark passes
/// `next_due`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TimingMonitor {
    pub(crate) instances: KeyedStore<Key, OpenInstance>,
    timers: Timers<Key>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OpenInstance {
    pub(crate) instance: Instance,
    /// The last time that is inside the instance's `WITHIN`.
    pub(crate) expires_at: i64,
    /// Whether the instance has emitted its verdict. It then stays open only to absorb its remaining events.
    pub(crate) has_verdict: bool,
    /// Its earliest deadline, or `expires_at`. A timer of its key for any other time is stale.
    pub(crate) due: i64,
}

/// `None` if the query is not a timing.
fn context_of(query: &Query) -> Option<TimingContext<'_>> {
    let Output::Timing(timing) = &query.template.output else { return None };
    Some(TimingContext { timing, roles: &query.template.patterns[0].members, constants: &query.constants })
}

impl TimingMonitor {
    /// Processes an event, after firing the timers that are due before it. `role` is the first role that the event
    /// satisfies.
    pub fn process(&mut self, query: &Query, key: &Key, role: usize, event: &Event, emit: VerdictSink<'_>) {
        let time = event.time();
        self.advance(query, time, emit);
        let Some(context) = context_of(query) else { return };
        // An event without a valid delay has already become a dead letter.
        let Ok(delay) = context.roles[role].delay().of(event.values()) else { return };
        let open = self.instances.get_or_insert_with(key, || OpenInstance {
            instance: Instance::new(context),
            expires_at: time.micros() + query.within.micros(),
            has_verdict: false,
            due: i64::MIN,
        });
        let Some(role) = open.instance.fill(context, role, event, delay) else { return };
        if !open.has_verdict
            && let Some(verdict) = open.instance.evaluate(context, role)
        {
            open.has_verdict = true;
            let opened = Timestamp::clamped(open.expires_at - query.within.micros());
            emit(InstanceVerdict { key, opened, time, origin: event.order().origin, verdict });
        }
        let due = if open.has_verdict { open.expires_at } else { open.instance.deadline().min(open.expires_at) };
        if open.instance.is_full() {
            self.instances.remove(key);
        } else if std::mem::replace(&mut open.due, due) != due {
            self.timers.set(due, key.clone());
        }
        if self.timers.len() > 4 * self.instances.len() + 1_024 {
            self.drop_stale_timers();
        }
    }

    pub(crate) fn drop_stale_timers(&mut self) {
        self.timers = self.instances.iter().map(|(key, open)| (open.due, key.clone())).collect();
    }

    /// Fires the timers that are due before `watermark`. Every event before `watermark` must have been processed.
    pub fn advance(&mut self, query: &Query, watermark: Timestamp, emit: VerdictSink<'_>) {
        let Some(context) = context_of(query) else { return };
        while let Some((due, key)) = self.timers.pop_before(watermark.micros()) {
            let Some(open) = self.instances.get_mut(&key).filter(|open| open.due == due) else { continue };
            if !open.has_verdict {
                open.has_verdict = true;
                let is_overdue = open.instance.deadline() <= due;
                let verdict = if is_overdue { open.instance.violation(context, due) } else { Verdict::Unknown };
                emit(InstanceVerdict {
                    key: &key,
                    opened: Timestamp::clamped(open.expires_at - query.within.micros()),
                    time: Timestamp::clamped(due),
                    origin: Origin::DEADLINE,
                    verdict,
                });
            }
            // A decided instance stays open until `WITHIN` ends, so that its remaining events do not open a new one.
            if due < open.expires_at {
                open.due = open.expires_at;
                self.timers.set(open.due, key);
            } else {
                self.instances.remove(&key);
            }
        }
    }

    /// The time, in microseconds since the epoch, that the watermark must pass before `advance` has work to do.
    pub fn next_due(&self) -> Option<i64> {
        self.timers.next_due().filter(|_| !self.instances.is_empty())
    }

    /// How many instances are open.
    pub fn state_size(&self) -> usize {
        self.instances.len()
    }
}

impl Divisible for TimingMonitor {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        self.instances.divide_field(shares, |share| &mut share.instances, share_of);
        self.timers.divide_field(shares, |share| &mut share.timers, share_of);
    }
}
