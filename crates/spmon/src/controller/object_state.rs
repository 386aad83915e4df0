//! What the edge controller knows about one object and its edge: whether the edge may be holding readings back, the
//! probe that it has yet to answer, and whether it is alive.
//!
//! The controller believes that a filter is gone only when the edge's own status says so. An `i64` time is event time
//! in microseconds, and a `Timestamp` is the node's clock.

use surmise_edge::{Command, EdgeStatus};
use surmise_event::{Duration, Key, Timestamp};

use super::budget::MessageBudget;

/// A probe that has been sent and not yet answered.
#[derive(Debug)]
struct Probe {
    /// The event time from which the probe asks for readings.
    from: i64,
    /// The version of the probe's message.
    version: u64,
    /// When the probe was sent. `None` if no answer is expected, or the probe has already been reported as unanswered.
    sent_at: Option<Timestamp>,
}

/// The controller calls `observe` for each of the object's records and `check_timeouts` now and then. It calls
/// `start_probe` and `start_filter` when it sends those messages.
#[derive(Debug)]
pub(super) struct ObjectState {
    /// The object's values of the identifying columns.
    pub(super) identity: Key,
    /// The index of each of the object's region agreements, with the object's side in it. `None` until the object's
    /// first record.
    pub(super) agreements: Option<Vec<(usize, usize)>>,
    /// The greatest time of the object's readings.
    pub(super) newest_time: i64,
    /// The first and the last **release time**. A new verdict's row is emitted only once the stream's watermark passes
    /// it, so a filter must end in time for a reading at the release time to be sent.
    release_times: Option<[i64; 2]>,
    /// The id of the edge that last sent a record of the object.
    pub(super) edge: Option<String>,
    /// The time from which the edge has sent every reading. `None` while the edge may be holding readings back.
    pub(super) complete_from: Option<i64>,
    /// The version of the last filter or withdrawal. A status with an earlier version is out of date.
    min_status_version: u64,
    probe: Option<Probe>,
    pub(super) budget: MessageBudget,
    /// When the edge's last record arrived. `None` before the first, and once the edge has left or been reported as
    /// silent.
    last_activity: Option<Timestamp>,
    /// Whether the object has been reported as silent, and has sent nothing since.
    is_silent: bool,
    /// Whether the object is in the controller's list for the next decision.
    pub(super) is_pending: bool,
}

impl ObjectState {
    /// `withdrawal_version` is the version of the message that withdrew all earlier filters.
    pub(super) fn new(identity: Key, withdrawal_version: u64) -> Self {
        Self {
            identity,
            agreements: None,
            newest_time: i64::MIN,
            release_times: None,
            edge: None,
            complete_from: None,
            min_status_version: withdrawal_version,
            probe: None,
            budget: MessageBudget::default(),
            last_activity: None,
            is_silent: false,
            is_pending: false,
        }
    }

    /// Records which edge has the object, and that the edge is alive unless it is leaving.
    pub(super) fn observe_activity(&mut self, status: &EdgeStatus, now: Timestamp) {
        self.edge = Some(status.id.clone());
        self.last_activity = (!status.leaving).then_some(now);
    }

    /// Processes the status of one record, and returns the reports to publish. A record without a status did not come
    /// from an edge. Readings before `late_before` are late.
    pub(super) fn observe(&mut self, status: Option<&EdgeStatus>, now: Timestamp, late_before: i64) -> Vec<Command> {
        let mut reports = Vec::new();
        if self.is_silent {
            self.is_silent = false;
            reports.push(Command::Back);
        }
        let Some(status) = status else {
            // An object that has never had an edge sends every reading.
            if self.edge.is_none() {
                self.complete_from = Some(i64::MIN);
                self.probe = None;
            }
            return reports;
        };
        let is_new_edge = self.edge.as_ref().is_some_and(|known| *known != status.id);
        if is_new_edge {
            self.min_status_version = 0;
            self.budget = MessageBudget::default();
        }
        self.observe_activity(status, now);
        self.budget.observe_record(status.taken);
        if status.holding || status.version < self.min_status_version {
            self.complete_from = None;
            return reports;
        }
        let complete_from = status.complete_from.unwrap_or(i64::MIN);
        self.complete_from = Some(self.complete_from.map_or(complete_from, |known| known.min(complete_from)));
        let is_answered =
            |probe: &mut Probe| is_new_edge || complete_from <= probe.from || status.version >= probe.version;
        if let Some(Probe { from, sent_at, .. }) = self.probe.take_if(is_answered) {
            // The probe counts as met even if readings are missing, since asking again would not bring them back.
            self.complete_from = self.complete_from.min(Some(from));
            let failure = if is_new_edge {
                Some("another edge has taken the object over")
            } else if complete_from > from {
                Some("the edge no longer had the readings")
            } else if from < late_before {
                Some("the answer came after the stream's lateness")
            } else {
                None
            };
            if let Some(cause) = failure
                && sent_at.is_some()
            {
                reports.push(self.report_unanswered(from, cause));
            }
        }
        reports
    }

    /// Makes the report of a failed probe, and delays the object's next filter.
    fn report_unanswered(&mut self, from: i64, cause: &str) -> Command {
        self.budget.back_off_fully();
        Command::Unanswered { from, cause: cause.to_owned() }
    }

    /// Notes that the edge must send a reading at or after `time`, so that the watermark releases a new verdict's row.
    pub(super) fn add_release_time(&mut self, time: i64) {
        self.release_times =
            Some(self.pending_release_times().map_or([time; 2], |[first, last]| [first.min(time), last.max(time)]));
    }

    /// The first and the last release time that the object's readings have not reached yet. Only two times are kept, so
    /// once the first is reached the last stands for all the rest.
    pub(super) fn pending_release_times(&self) -> Option<[i64; 2]> {
        let [first, last] = self.release_times.filter(|[_, last]| *last > self.newest_time)?;
        Some([if first > self.newest_time { first } else { last }, last])
    }

    /// Whether the edge is alive and may have a filter in force, which would explain a lack of records.
    pub(super) fn may_hold_back(&self) -> bool {
        self.last_activity.is_some() && self.complete_from.is_none()
    }

    fn has_sent_all_from(&self, time: i64) -> bool {
        self.complete_from.is_some_and(|from| from <= time)
    }

    /// Whether readings from the time `from` on may be missing, and no pending probe asks for them.
    pub(super) fn needs_probe(&self, from: i64) -> bool {
        !self.has_sent_all_from(from) && self.probe.as_ref().is_none_or(|probe| probe.from > from)
    }

    /// Records a probe with this version, and returns its command. An object that no edge has reported may not exist,
    /// so no answer is expected from it.
    pub(super) fn start_probe(&mut self, from: i64, version: u64, now: Timestamp) -> Command {
        self.probe = Some(Probe { from, version, sent_at: self.edge.as_ref().map(|_| now) });
        self.budget.pay_for_probe();
        Command::Probe { from }
    }

    /// Whether the edge is alive and holds nothing back, and no probe is pending that would drop a new filter.
    pub(super) fn is_ready_for_filter(&self) -> bool {
        self.complete_from.is_some() && self.probe.is_none() && self.last_activity.is_some()
    }

    /// Records that a filter with this version is being sent.
    pub(super) fn start_filter(&mut self, version: u64) {
        self.complete_from = None;
        self.min_status_version = version;
        self.budget.pay_for_filter();
    }

    /// Returns the reports for a probe that has timed out, and for a silence of more than two heartbeats. Each failure
    /// is reported once. `age` gives how long ago a time was.
    pub(super) fn check_timeouts(
        &mut self,
        age: impl Fn(Timestamp) -> Duration,
        probe_timeout: Duration,
        heartbeat: Duration,
    ) -> Vec<Command> {
        let mut reports = Vec::new();
        if let Some(Probe { from, sent_at, .. }) = &mut self.probe
            && sent_at.take_if(|sent_at| age(*sent_at) > probe_timeout).is_some()
        {
            let from = *from;
            reports.push(self.report_unanswered(from, &format!("no answer came within {probe_timeout}")));
        }
        if self.last_activity.take_if(|last_activity| age(*last_activity).micros() / 2 > heartbeat.micros()).is_some() {
            self.is_silent = true;
            reports.push(Command::Silent);
        }
        reports
    }
}
