//! The node's side of the edge filters of one stream: it hears the readings as they come, and gives filters and probes.
//!
//! The monitors know nothing of it. It sees to it that the stream has, within its lateness, every reading on which a
//! row depends. It keeps nothing across a restart: a new one withdraws all filters, and trusts no earlier pact.

mod account;
mod pact;
mod sensor;

use foldhash::HashMap;
use surmise_edge::{Filter, Object, Order, Region, Status};
use surmise_event::{Duration, Key, Timestamp, Value};

use crate::charter::{Charter, Rule};
use pact::{Pact, Terms};
use sensor::Sensor;

/// Objects that are first heard after there are this many pacts or objects get no filter.
const MOST_HELD: usize = 1_000_000;
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

/// What is to be published about one object.
#[derive(Debug)]
pub struct Directive {
    pub version: u64,
    pub edge: Option<String>,
    pub object: Object,
    pub order: Order,
}

pub struct Thinner {
    charter: Charter,
    withdrawal: u64,
    /// A monitor may not have the readings up to this time.
    unseen_until: i64,
    /// An earlier reading is late.
    late_before: i64,
    deaf_until: Timestamp,
    sensors: Vec<Sensor>,
    by_identity: HashMap<Key, usize>,
    pacts: Vec<Pact>,
    /// By their first objects.
    by_rule: HashMap<(Rule, usize), usize>,
    /// The objects that have been heard since the last decision.
    listed: Vec<usize>,
    reports: Vec<(usize, Order)>,
}

impl Thinner {
    /// `withdrawal` is the version of an order that has ended all earlier filters.
    pub fn new(charter: Charter, withdrawal: u64, unseen_until: Timestamp) -> Self {
        let (sensors, by_identity, pacts, by_rule, listed, reports) = Default::default();
        let (unseen_until, late_before, deaf_until) = (unseen_until.micros(), i64::MIN, Timestamp::BEGINNING);
        Self {
            charter,
            withdrawal,
            unseen_until,
            late_before,
            deaf_until,
            sensors,
            by_identity,
            pacts,
            by_rule,
            listed,
            reports,
        }
    }

    pub fn charter(&self) -> &Charter {
        &self.charter
    }

    pub fn set_late_before(&mut self, time: Timestamp) {
        self.late_before = time.micros();
    }

    fn place_of(&mut self, identity: Key) -> usize {
        *self.by_identity.entry(identity).or_insert_with_key(|identity| {
            self.sensors.push(Sensor::new(identity.clone(), self.withdrawal));
            self.sensors.len() - 1
        })
    }

    /// The place of the event's object, which is given its pacts when it is first met.
    fn meet(&mut self, event: &[Value]) -> Option<usize> {
        let identity = self.charter.identity_of(event)?;
        let is_full = self.sensors.len().max(self.pacts.len()) >= MOST_HELD;
        let place = if is_full { *self.by_identity.get(&identity)? } else { self.place_of(identity) };
        if self.sensors[place].pacts.is_none() {
            let (rules, mut own): (Vec<_>, _) =
                (self.charter.rules_of(&self.sensors[place].identity).collect(), vec![]);
            for (rule, identities) in rules {
                let sides: Vec<_> = identities.into_iter().map(|identity| self.place_of(identity)).collect();
                let side = usize::from(sides[0] != place);
                let pact = self.by_rule.entry((rule, sides[0])).or_insert_with(|| {
                    self.pacts.push(Pact::new(rule, sides));
                    self.pacts.len() - 1
                });
                own.push((*pact, side));
            }
            self.sensors[place].pacts = Some(own);
        }
        Some(place)
    }

    /// Learns of an edge from a record that was dealt with before a restart, so that its silence can be noticed.
    pub fn recall(&mut self, event: &[Value], status: &Status, now: Timestamp) {
        if let Some(place) = self.meet(event) {
            self.sensors[place].recall(status, now);
        }
    }

    /// Takes each event of the stream, in the order in which each object's were published.
    pub fn hear(&mut self, time: Timestamp, event: &[Value], status: Option<&Status>, now: Timestamp) {
        let (Some(place), time) = (self.meet(event), time.micros()) else { return };
        let sensor = &mut self.sensors[place];
        self.reports.extend(sensor.hear(status, now, self.late_before).into_iter().map(|report| (place, report)));
        sensor.newest = sensor.newest.max(time);
        let mut has_new_verdict = false;
        for &(pact, side) in sensor.pacts.iter().flatten() {
            let pact = &mut self.pacts[pact];
            let Some(measure) = self.charter.gauge(pact.rule).read(event) else { continue };
            if time > self.unseen_until {
                pact.hear(side, time, measure);
                has_new_verdict |= pact.has_new_verdict(&self.charter);
            }
            if time <= self.unseen_until || time < self.late_before {
                pact.doubt(side, time);
            }
        }
        if has_new_verdict {
            sensor.owe(time + self.charter.lateness.micros() + 1);
        }
        if !std::mem::replace(&mut sensor.is_listed, true) {
            self.listed.push(place);
        }
    }

    /// Gives the probes and filters that follow from what it has heard. `version` is that of the last message.
    pub fn decide(&mut self, now: Timestamp, version: &mut u64) -> Vec<Directive> {
        let (listed, reports) = (std::mem::take(&mut self.listed), std::mem::take(&mut self.reports));
        let mut orders: Vec<_> = reports.into_iter().map(|(place, report)| (place, next(version), report)).collect();
        let mut candidates = Vec::new();
        for place in listed {
            self.sensors[place].is_listed = false;
            candidates.push(place);
            for (pact, _) in self.sensors[place].pacts.clone().into_iter().flatten() {
                let Pact { sides, broken_at, .. } = &self.pacts[pact];
                let Some(from) = broken_at.filter(|_| sides.len() == 2) else { continue };
                for &side in sides {
                    if self.sensors[side].needs_probe(from) {
                        orders.push((side, next(version), self.sensors[side].probe(from, *version, now)));
                    }
                }
                candidates.extend(sides);
            }
        }
        candidates.sort_unstable();
        candidates.dedup();
        for place in candidates {
            if let Some(filter) = self.filter_for(place) {
                self.sensors[place].note_filter(next(version));
                orders.push((place, *version, Order::Filter(filter)));
            }
        }
        orders.into_iter().map(|(place, version, order)| self.directive(place, version, order)).collect()
    }

    /// Whether the stream's silence may be a filter's doing. It looks at every object.
    pub fn may_be_quietened(&self) -> bool {
        self.sensors.iter().any(Sensor::may_hold_back)
    }

    /// Says that until now an edge may have spoken without being heard.
    pub fn excuse_silence(&mut self, now: Timestamp) {
        self.deaf_until = now;
    }

    /// Reports the probes that are overdue, and the objects that have missed two heartbeats. It looks at them all.
    pub fn look_around(&mut self, now: Timestamp, version: &mut u64) -> Vec<Directive> {
        let Charter { lateness, heartbeat, .. } = self.charter;
        let (patience, mut directives) = (lateness.min(heartbeat).max(LEAST_PATIENCE), Vec::new());
        let deaf_until = self.deaf_until;
        for place in 0..self.sensors.len() {
            for report in self.sensors[place].overdue(|time| now.since(time.max(deaf_until)), patience, heartbeat) {
                directives.push(self.directive(place, next(version), report));
            }
        }
        directives
    }

    fn directive(&self, place: usize, version: u64, order: Order) -> Directive {
        let Sensor { edge, identity, .. } = &self.sensors[place];
        Directive { version, edge: edge.clone(), object: self.charter.object(identity), order }
    }

    /// From when each side has sent all, if none holds anything back or owes the other a reading.
    fn open_sides(&self, pact: &Pact) -> Option<[i64; 2]> {
        let needed_from = pact.broken_at.filter(|_| pact.sides.len() == 2).unwrap_or(i64::MAX);
        let complete_from = |side: usize| match pact.sides.get(side).map(|&place| &self.sensors[place]) {
            Some(sensor) => sensor.complete_from.filter(|_| sensor.has_sent_all_from(needed_from)),
            None => Some(i64::MIN),
        };
        Some([complete_from(0)?, complete_from(1)?])
    }

    /// The intersection of its patches, if it has them all and can afford a filter. Pacts are renewed where they can be.
    fn filter_for(&mut self, place: usize) -> Option<Filter> {
        let sensor = &mut self.sensors[place];
        if !(sensor.is_ready_for_filter() && sensor.account.can_afford_filter()) {
            return None;
        }
        let own = sensor.pacts.clone()?;
        let openings: Vec<_> = own.iter().map(|&(pact, _)| self.open_sides(&self.pacts[pact])).collect();
        let pacts = || own.iter().map(|&(pact, _)| &self.pacts[pact]).zip(&openings);
        if pacts().any(|(pact, opening)| opening.is_none() && pact.terms().is_none()) {
            return None;
        }
        let terms = pacts().map(|(pact, opening)| opening.map_or(pact.terms(), |_| pact.propose(&self.charter)));
        let Some(all_terms) = terms.collect::<Option<Vec<Terms>>>() else {
            self.sensors[place].account.back_off();
            return None;
        };
        let (mut region, mut since) = (Region::new(), self.sensors[place].newest);
        for ((&(pact, side), opening), terms) in own.iter().zip(openings).zip(all_terms) {
            let (pact, patch) = (&mut self.pacts[pact], terms.patches[side]);
            opening.into_iter().for_each(|complete_from| pact.renew(terms, complete_from));
            since = since.max(terms.since);
            let gauge = self.charter.gauge(pact.rule);
            for (column, ends) in [(Some(gauge.column), patch.value), (gauge.spread_column(), patch.spread)] {
                column.into_iter().for_each(|column| narrow(&mut region, self.charter.name_of(column), ends));
            }
        }
        // More readings may come with the time of the last, and a row of that time is made of the last of them.
        let (since, owed) = (since + 1, self.sensors[place].still_owed().map_or(i64::MAX, |[first, _]| first));
        Some(Filter { since, until: owed.min(since - 1 + self.charter.heartbeat.micros()), region })
    }
}

fn next(version: &mut u64) -> u64 {
    *version += 1;
    *version
}

fn narrow(region: &mut Region, column: String, [low, high]: [f64; 2]) {
    let [least, most] = region.entry(column).or_default();
    *least = Some(least.map_or(low, |least| least.max(low))).filter(|end| end.is_finite());
    *most = Some(most.map_or(high, |most| most.min(high))).filter(|end| end.is_finite());
}
