//! The node's side of edge filtering for one stream. It observes the stream's records, and decides which filters and
//! probes to send to the edges. It reads no clock and does no I/O.
//!
//! Invariant: every reading on which a monitor's row depends reaches the stream within the stream's lateness. So the
//! monitors need to know nothing of filters.
//!
//! Each constraint has a **region agreement** between its one or two objects, and an object's filter is the
//! intersection of its agreed regions. When an object leaves its region, its partner is **probed** for the readings
//! that it held back. Nothing is kept across a restart: the node withdraws all filters, and a new controller starts
//! with no agreed regions.

mod agreement;
mod budget;
mod object_state;

use foldhash::HashMap;
use surmise_edge::{Command, EdgeStatus, Filter, Object, Region};
use surmise_event::{Duration, Key, Timestamp, Value};

use crate::policy::{ConstraintId, FilterPolicy};
use agreement::{AgreedRegions, RegionAgreement};
use object_state::ObjectState;

/// Once there are this many objects or agreements, new objects are ignored, and so get no filter.
const MAX_OBJECTS: usize = 1_000_000;
/// The min time that an edge has to answer a probe before that is reported as unanswered.
const MIN_PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// A command or report about one object, which the node publishes as a message.
#[derive(Debug)]
pub struct ObjectCommand {
    /// The version of the message.
    pub version: u64,
    /// The id of the object's edge. `None` if that is unknown, so that the message goes to every edge.
    pub edge: Option<String>,
    pub object: Object,
    pub command: Command,
}

/// Controls the edge filters of one stream.
///
/// For each batch of records, the node calls `set_late_before`, then `observe` for each record, and then `decide`, and
/// publishes the commands. Now and then it calls `check_timeouts`, or `reset_timeouts` while it cannot keep up with the
/// stream. A parameter `now` is the node's clock, and an `i64` time is event time in microseconds.
pub struct EdgeController {
    policy: FilterPolicy,
    /// The version of the message that withdrew all earlier filters.
    withdrawal_version: u64,
    /// A monitor may have missed the readings up to and including this time, because it started later.
    unseen_until: i64,
    /// Readings before this time are late, so the monitors may not get them.
    late_before: i64,
    /// Timeouts count from no earlier than this, since the node may have been unable to read the edges' records before.
    timeouts_start: Timestamp,
    objects: Vec<ObjectState>,
    /// Each object's index in `objects`.
    object_by_identity: HashMap<Key, usize>,
    agreements: Vec<RegionAgreement>,
    /// Each agreement's index in `agreements`, by its constraint and the index of its first object.
    agreement_by_constraint: HashMap<(ConstraintId, usize), usize>,
    /// The indexes of the objects that have had a record since the last decision.
    pending: Vec<usize>,
    /// The reports that the next decision publishes, each with its object's index.
    reports: Vec<(usize, Command)>,
}

impl EdgeController {
    /// `withdrawal_version` is the version of a message that has withdrawn all earlier filters. A monitor may have
    /// missed the readings up to and including `unseen_until`, so no filter is based on those.
    pub fn new(policy: FilterPolicy, withdrawal_version: u64, unseen_until: Timestamp) -> Self {
        Self {
            policy,
            withdrawal_version,
            unseen_until: unseen_until.micros(),
            late_before: i64::MIN,
            timeouts_start: Timestamp::BEGINNING,
            objects: Vec::new(),
            object_by_identity: HashMap::default(),
            agreements: Vec::new(),
            agreement_by_constraint: HashMap::default(),
            pending: Vec::new(),
            reports: Vec::new(),
        }
    }

    pub fn policy(&self) -> &FilterPolicy {
        &self.policy
    }

    /// Sets the event time before which the stream rejects readings as late.
    pub fn set_late_before(&mut self, time: Timestamp) {
        self.late_before = time.micros();
    }

    /// The index of the object with this identity, which is added if it is new.
    fn find_or_add_object(&mut self, identity: Key) -> usize {
        *self.object_by_identity.entry(identity).or_insert_with_key(|identity| {
            self.objects.push(ObjectState::new(identity.clone(), self.withdrawal_version));
            self.objects.len() - 1
        })
    }

    /// The index of the event's object, which joins its agreements at its first record. `None` if the event has no
    /// identity, or there is no room for a new object.
    fn object_of(&mut self, event: &[Value]) -> Option<usize> {
        let identity = self.policy.identity_of(event)?;
        let is_full = self.objects.len().max(self.agreements.len()) >= MAX_OBJECTS;
        let index = if is_full { *self.object_by_identity.get(&identity)? } else { self.find_or_add_object(identity) };
        if self.objects[index].agreements.is_none() {
            self.join_agreements(index);
        }
        Some(index)
    }

    /// Finds or creates an agreement for each constraint on the object. Partners that are not known yet are added.
    fn join_agreements(&mut self, index: usize) {
        let constraints: Vec<_> = self.policy.constraints_of(&self.objects[index].identity).collect();
        let mut memberships = Vec::new();
        for (constraint_id, identities) in constraints {
            let sides: Vec<_> = identities.into_iter().map(|identity| self.find_or_add_object(identity)).collect();
            let side = usize::from(sides[0] != index);
            let agreement = self.agreement_by_constraint.entry((constraint_id, sides[0])).or_insert_with(|| {
                self.agreements.push(RegionAgreement::new(constraint_id, sides));
                self.agreements.len() - 1
            });
            memberships.push((*agreement, side));
        }
        self.objects[index].agreements = Some(memberships);
    }

    /// Learns of an edge from a record that was already handled before a restart, so that its silence can be noticed.
    pub fn observe_replayed(&mut self, event: &[Value], status: &EdgeStatus, now: Timestamp) {
        if let Some(index) = self.object_of(event) {
            self.objects[index].observe_activity(status, now);
        }
    }

    /// Processes one record of the stream: its event time, its values, and its edge's status if it came from an edge.
    /// Each object's records must come in the order in which they were published.
    pub fn observe(&mut self, time: Timestamp, event: &[Value], status: Option<&EdgeStatus>, now: Timestamp) {
        let Some(index) = self.object_of(event) else { return };
        let time = time.micros();
        let object = &mut self.objects[index];
        self.reports.extend(object.observe(status, now, self.late_before).into_iter().map(|report| (index, report)));
        object.newest_time = object.newest_time.max(time);
        let mut has_new_verdict = false;
        for &(agreement, side) in object.agreements.iter().flatten() {
            let agreement = &mut self.agreements[agreement];
            let Some(measurement) = self.policy.measurement_source(agreement.constraint_id).read(event) else {
                continue;
            };
            if time > self.unseen_until {
                agreement.observe(side, time, measurement);
                has_new_verdict |= agreement.update_verdict(&self.policy);
            }
            if time <= self.unseen_until || time < self.late_before {
                agreement.forget_measurement(side, time);
            }
        }
        if has_new_verdict {
            // The verdict's row is emitted once the watermark passes `time`. That needs a reading that is later by more
            // than the stream's lateness.
            object.add_release_time(time + self.policy.lateness.micros() + 1);
        }
        if !object.is_pending {
            object.is_pending = true;
            self.pending.push(index);
        }
    }

    /// Returns the reports, probes and filters that follow from the records observed since the last call. `version` is
    /// the version of the last message, and is increased for each command.
    pub fn decide(&mut self, now: Timestamp, version: &mut u64) -> Vec<ObjectCommand> {
        let pending = std::mem::take(&mut self.pending);
        let reports = std::mem::take(&mut self.reports);
        let mut commands: Vec<_> =
            reports.into_iter().map(|(index, report)| (index, next_version(version), report)).collect();
        // The objects that may be ready for a new filter.
        let mut candidates = Vec::new();
        for index in pending {
            self.objects[index].is_pending = false;
            candidates.push(index);
            for (agreement, _) in self.objects[index].agreements.clone().into_iter().flatten() {
                let agreement = &self.agreements[agreement];
                let Some(from) = agreement.probe_from() else { continue };
                for &side in &agreement.sides {
                    if self.objects[side].needs_probe(from) {
                        let probe_version = next_version(version);
                        commands.push((side, probe_version, self.objects[side].start_probe(from, probe_version, now)));
                    }
                }
                candidates.extend(&agreement.sides);
            }
        }
        candidates.sort_unstable();
        candidates.dedup();
        for index in candidates {
            if let Some(filter) = self.make_filter(index) {
                let filter_version = next_version(version);
                self.objects[index].start_filter(filter_version);
                commands.push((index, filter_version, Command::Filter(filter)));
            }
        }
        commands.into_iter().map(|(index, version, command)| self.address(index, version, command)).collect()
    }

    /// Whether some edge may be holding readings back, so that a stream without records need not be idle. It scans
    /// every object.
    pub fn may_be_suppressed(&self) -> bool {
        self.objects.iter().any(ObjectState::may_hold_back)
    }

    /// Makes all timeouts count from `now`, because the node may have missed records of the edges until now.
    pub fn reset_timeouts(&mut self, now: Timestamp) {
        self.timeouts_start = now;
    }

    /// Reports the probes that have timed out, and the objects that have been silent for two heartbeats. It scans every
    /// object. `version` is as in `decide`.
    pub fn check_timeouts(&mut self, now: Timestamp, version: &mut u64) -> Vec<ObjectCommand> {
        let FilterPolicy { lateness, heartbeat, .. } = self.policy;
        let probe_timeout = lateness.min(heartbeat).max(MIN_PROBE_TIMEOUT);
        let mut commands = Vec::new();
        let timeouts_start = self.timeouts_start;
        let age = |time: Timestamp| now.since(time.max(timeouts_start));
        for index in 0..self.objects.len() {
            for report in self.objects[index].check_timeouts(age, probe_timeout, heartbeat) {
                commands.push(self.address(index, next_version(version), report));
            }
        }
        commands
    }

    /// Addresses a command to the object at `index` and to its edge.
    fn address(&self, index: usize, version: u64, to_send: Command) -> ObjectCommand {
        let ObjectState { edge, identity, .. } = &self.objects[index];
        ObjectCommand { version, edge: edge.clone(), object: self.policy.object(identity), command: to_send }
    }

    /// If the agreement can be renewed, the time from which each side has sent every reading. It cannot while a side
    /// may be holding readings back, or has not sent those from the time of the break.
    fn renewable_from(&self, agreement: &RegionAgreement) -> Option<[i64; 2]> {
        let needed_from = agreement.probe_from().unwrap_or(i64::MAX);
        let complete_from = |side: usize| match agreement.sides.get(side).map(|&index| &self.objects[index]) {
            Some(object) => object.complete_from.filter(|&from| from <= needed_from),
            None => Some(i64::MIN),
        };
        Some([complete_from(0)?, complete_from(1)?])
    }

    /// Makes the object's next filter, which is the intersection of its regions in all of its agreements. Those that
    /// can be renewed are renewed first. `None` if the object is not ready for a filter or cannot afford one, or some
    /// agreement has no regions.
    fn make_filter(&mut self, index: usize) -> Option<Filter> {
        let object = &mut self.objects[index];
        if !(object.is_ready_for_filter() && object.budget.can_afford_filter()) {
            return None;
        }
        let memberships = object.agreements.clone()?;
        let renewals: Vec<_> =
            memberships.iter().map(|&(agreement, _)| self.renewable_from(&self.agreements[agreement])).collect();
        let agreements = || memberships.iter().map(|&(agreement, _)| &self.agreements[agreement]).zip(&renewals);
        // An agreement that has no valid regions and cannot be renewed is waiting for the partner.
        if agreements().any(|(agreement, renewal)| renewal.is_none() && agreement.valid_regions().is_none()) {
            return None;
        }
        let proposals = agreements().map(|(agreement, renewal)| {
            if renewal.is_some() { agreement.propose(&self.policy) } else { agreement.valid_regions() }
        });
        let Some(all_agreed) = proposals.collect::<Option<Vec<AgreedRegions>>>() else {
            self.objects[index].budget.back_off();
            return None;
        };
        let mut region = Region::new();
        let mut newest_time = self.objects[index].newest_time;
        for ((&(agreement, side), renewal), agreed) in memberships.iter().zip(renewals).zip(all_agreed) {
            let agreement = &mut self.agreements[agreement];
            if let Some(complete_from) = renewal {
                agreement.renew(agreed, complete_from);
            }
            newest_time = newest_time.max(agreed.since);
            let allowed = agreed.regions[side];
            let source = self.policy.measurement_source(agreement.constraint_id);
            intersect(&mut region, self.policy.column_name(source.column), allowed.value);
            if let Some(column) = source.spread_column() {
                intersect(&mut region, self.policy.column_name(column), allowed.spread);
            }
        }
        // The filter starts after the newest reading. More readings may come with that same time, and a monitor uses
        // the last of them.
        let since = newest_time + 1;
        let release_time = self.objects[index].pending_release_times().map_or(i64::MAX, |[first, _]| first);
        Some(Filter { since, until: release_time.min(newest_time + self.policy.heartbeat.micros()), region })
    }
}

/// Increases the version, and returns the new value.
fn next_version(version: &mut u64) -> u64 {
    *version += 1;
    *version
}

/// Intersects the region's interval for `column` with `[low, high]`. An infinite end means no bound.
fn intersect(region: &mut Region, column: String, [low, high]: [f64; 2]) {
    let [min, max] = region.entry(column).or_default();
    *min = Some(min.map_or(low, |min| min.max(low))).filter(|end| end.is_finite());
    *max = Some(max.map_or(high, |max| max.min(high))).filter(|end| end.is_finite());
}
