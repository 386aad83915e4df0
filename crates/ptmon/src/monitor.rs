//! The operator of one `TIMING` statement. It routes each event to its key's open instance, and emits one verdict for
//! each instance: when an event decides it, when a deadline passes, or when `WITHIN` ends.

use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Origin, Timestamp};
use surmise_lang::plan::{Output, Query};

use crate::instance::{Instance, TimingContext, Verdict};
use crate::open_instances::OpenInstances;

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
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TimingMonitor {
    instances: OpenInstances,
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
        let slot = self.instances.find_or_open(key, time.micros() + query.within.micros(), || Instance::new(context));
        let Some(open) = self.instances.get_mut(slot) else { return };
        let Some(role) = open.instance.fill(context, role, event, delay) else { return };
        if !open.has_verdict
            && let Some(verdict) = open.instance.evaluate(context, role)
        {
            open.has_verdict = true;
            let opened = Timestamp::clamped(open.expires_at - query.within.micros());
            emit(InstanceVerdict { key, opened, time, origin: event.order().origin, verdict });
        }
        let due = if open.has_verdict { open.expires_at } else { open.instance.deadline().min(open.expires_at) };
        if open.instance.is_full() { self.instances.close(slot) } else { self.instances.set_timer(slot, due) }
    }

    /// Fires the timers that are due before `watermark`. Every event before `watermark` must have been processed.
    pub fn advance(&mut self, query: &Query, watermark: Timestamp, emit: VerdictSink<'_>) {
        let Some(context) = context_of(query) else { return };
        while let Some((slot, due)) = self.instances.pop_due(watermark.micros()) {
            let Some(open) = self.instances.get_mut(slot) else { continue };
            if !open.has_verdict {
                open.has_verdict = true;
                let is_overdue = open.instance.deadline() <= due;
                let verdict = if is_overdue { open.instance.violation(context, due) } else { Verdict::Unknown };
                emit(InstanceVerdict {
                    key: &open.key,
                    opened: Timestamp::clamped(open.expires_at - query.within.micros()),
                    time: Timestamp::clamped(due),
                    origin: Origin::DEADLINE,
                    verdict,
                });
            }
            // A decided instance stays open until `WITHIN` ends, so that its remaining events do not open a new one.
            let expires_at = open.expires_at;
            if due < expires_at { self.instances.set_timer(slot, expires_at) } else { self.instances.close(slot) }
        }
    }

    /// The time, in microseconds since the epoch, that the watermark must pass before `advance` has work to do.
    pub fn next_due(&self) -> Option<i64> {
        self.instances.next_due()
    }

    /// How many instances are open.
    pub fn state_size(&self) -> usize {
        self.instances.len()
    }
}
