//! What the node knows of one object's edge. It believes that a filter is gone only on the edge's own word.

use surmise_edge::{Order, Status};
use surmise_event::{Duration, Key, Timestamp};

use super::account::Account;

#[derive(Debug)]
struct Probe {
    from: i64,
    version: u64,
    /// Until it is reported as unanswered.
    sent_at: Option<Timestamp>,
}

#[derive(Debug)]
pub(super) struct Sensor {
    pub(super) identity: Key,
    /// Each with its own side in it. `None` until it is first heard.
    pub(super) pacts: Option<Vec<(usize, usize)>>,
    /// The latest time of its readings.
    pub(super) newest: i64,
    /// The first and the last time that its readings must reach, for the stream's time to let a new verdict's row out.
    owed: Option<[i64; 2]>,
    pub(super) edge: Option<String>,
    /// While it is known to hold nothing back: the time from which it has sent all.
    pub(super) complete_from: Option<i64>,
    /// A word from before the edge has obeyed this says nothing of its filter.
    last_order: u64,
    probe: Option<Probe>,
    pub(super) account: Account,
    /// Until it is reported as silent, or has taken leave.
    heard_at: Option<Timestamp>,
    is_silent: bool,
    /// Whether it is among those that the next decision looks at.
    pub(super) is_listed: bool,
}

impl Sensor {
    /// `withdrawal` is the version of the order that ended all earlier filters.
    pub(super) fn new(identity: Key, withdrawal: u64) -> Self {
        let (pacts, edge, complete_from, probe, account, heard_at, is_silent, is_listed) = Default::default();
        let (newest, last_order) = (i64::MIN, withdrawal);
        Self {
            identity,
            pacts,
            newest,
            owed: None,
            edge,
            complete_from,
            last_order,
            probe,
            account,
            heard_at,
            is_silent,
            is_listed,
        }
    }

    /// For a word that was dealt with before a restart.
    pub(super) fn recall(&mut self, status: &Status, now: Timestamp) {
        (self.edge, self.heard_at) = (Some(status.id.clone()), (!status.leaving).then_some(now));
    }

    /// Returns what there is to report.
    pub(super) fn hear(&mut self, status: Option<&Status>, now: Timestamp, late_before: i64) -> Vec<Order> {
        let mut reports = Vec::from_iter(std::mem::take(&mut self.is_silent).then_some(Order::Back));
        let Some(status) = status else {
            if self.edge.is_none() {
                (self.complete_from, self.probe) = (Some(i64::MIN), None);
            }
            return reports;
        };
        let is_another = self.edge.as_ref().is_some_and(|known| *known != status.id);
        if is_another {
            (self.last_order, self.account) = (0, Account::default());
        }
        self.recall(status, now);
        self.account.hear(status.taken);
        if status.holding || status.version < self.last_order {
            self.complete_from = None;
            return reports;
        }
        let complete_from = status.complete_from.unwrap_or(i64::MIN);
        self.complete_from = Some(self.complete_from.map_or(complete_from, |known| known.min(complete_from)));
        let is_answered =
            |probe: &mut Probe| is_another || complete_from <= probe.from || status.version >= probe.version;
        if let Some(Probe { from, sent_at, .. }) = self.probe.take_if(is_answered) {
            // What is lost cannot be had by asking again.
            self.complete_from = self.complete_from.min(Some(from));
            let failure = match from {
                _ if is_another => Some("another edge has taken the object over"),
                _ if complete_from > from => Some("the edge no longer had the readings"),
                _ => (from < late_before).then_some("the answer came after the stream's lateness"),
            };
            reports.extend(failure.filter(|_| sent_at.is_some()).map(|cause| self.unanswered(from, cause)));
        }
        reports
    }

    fn unanswered(&mut self, from: i64, cause: &str) -> Order {
        self.account.distrust();
        Order::Unanswered { from, cause: cause.to_owned() }
    }

    pub(super) fn owe(&mut self, time: i64) {
        self.owed = Some(self.still_owed().map_or([time; 2], |[first, last]| [first.min(time), last.max(time)]));
    }

    pub(super) fn still_owed(&self) -> Option<[i64; 2]> {
        let [first, last] = self.owed.filter(|[_, last]| *last > self.newest)?;
        Some([if first > self.newest { first } else { last }, last])
    }

    /// Whether it is alive, and its silence may be a filter's doing.
    pub(super) fn may_hold_back(&self) -> bool {
        self.heard_at.is_some() && self.complete_from.is_none()
    }

    pub(super) fn has_sent_all_from(&self, time: i64) -> bool {
        self.complete_from.is_some_and(|from| from <= time)
    }

    pub(super) fn needs_probe(&self, from: i64) -> bool {
        !self.has_sent_all_from(from) && self.probe.as_ref().is_none_or(|probe| probe.from > from)
    }

    /// One that was never heard may not exist, so no answer is awaited of it.
    pub(super) fn probe(&mut self, from: i64, version: u64, now: Timestamp) -> Order {
        self.probe = Some(Probe { from, version, sent_at: self.edge.as_ref().map(|_| now) });
        self.account.pay_for_probe();
        Order::Probe { from }
    }

    /// Whether a filter would reach it, and no probe is on its way to undo that.
    pub(super) fn is_ready_for_filter(&self) -> bool {
        self.complete_from.is_some() && self.probe.is_none() && self.heard_at.is_some()
    }

    pub(super) fn note_filter(&mut self, version: u64) {
        (self.complete_from, self.last_order) = (None, version);
        self.account.pay_for_filter();
    }

    /// Reports each failure once.
    pub(super) fn overdue(
        &mut self,
        age: impl Fn(Timestamp) -> Duration,
        answer: Duration,
        heartbeat: Duration,
    ) -> Vec<Order> {
        let mut reports = Vec::new();
        if let Some(Probe { from, sent_at, .. }) = &mut self.probe
            && sent_at.take_if(|sent_at| age(*sent_at) > answer).is_some()
        {
            let from = *from;
            reports.push(self.unanswered(from, &format!("no answer came within {answer}")));
        }
        if self.heard_at.take_if(|heard_at| age(*heard_at).micros() / 2 > heartbeat.micros()).is_some() {
            self.is_silent = true;
            reports.push(Order::Silent);
        }
        reports
    }
}
