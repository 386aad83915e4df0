//! Decides when things go wrong and how long they take, and counts what has happened.

use std::collections::BTreeMap;
use std::fmt;

use fastrand::Rng;

pub(crate) const CRASH: &str = "crashes";
pub(crate) const ZOMBIE: &str = "zombies";
pub(crate) const HANDOVER: &str = "handovers";
pub(crate) const UNKNOWN_COMMIT: &str = "commits of unknown outcome";
pub(crate) const TORN_APPEND: &str = "torn appends";
pub(crate) const LAG: &str = "long delays";
pub(crate) const OUTAGE: &str = "outages";
pub(crate) const CATALOG_CHANGE: &str = "catalog changes";
pub(crate) const REPARTITION: &str = "added partitions";
pub(crate) const PARTIAL_COMMIT: &str = "commits within a record";
pub(crate) const CATCH_UP: &str = "catch-ups";
pub(crate) const LATER_ROUND: &str = "later rounds";
pub(crate) const RESCALE: &str = "rescales";
pub(crate) const OPEN_RESCALE: &str = "rescales during a catch-up";
pub(crate) const LATE_EVENT: &str = "late events";

/// What a run of many seeds must all have had.
#[cfg(test)]
pub(crate) const KINDS: [&str; 12] = [
    CRASH,
    ZOMBIE,
    HANDOVER,
    UNKNOWN_COMMIT,
    TORN_APPEND,
    LAG,
    OUTAGE,
    CATALOG_CHANGE,
    REPARTITION,
    RESCALE,
    PARTIAL_COMMIT,
    LATE_EVENT,
];

/// How often each kind of thing has happened.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(kind, &count)| self.note(kind, count));
    }

    pub fn count(&self, kind: &str) -> u64 {
        self.0.get(kind).copied().unwrap_or(0)
    }

    pub(crate) fn note(&mut self, kind: &'static str, count: u64) {
        *self.0.entry(kind).or_default() += count;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", "))
    }
}

pub(crate) struct Faults {
    pub(crate) rng: Rng,
    /// The chance of each kind of fault, each time that it could happen. A seed leaves some kinds out, so that the
    /// others are not drowned.
    chances: BTreeMap<&'static str, f64>,
    pub(crate) tally: Tally,
}

impl Faults {
    pub(crate) fn new(mut rng: Rng) -> Self {
        let kinds = [CRASH, ZOMBIE, HANDOVER, UNKNOWN_COMMIT, TORN_APPEND, LAG, OUTAGE];
        let chances = kinds.map(|kind| (kind, [0.0, 0.002, 0.01, 0.04][rng.usize(..4)])).into();
        Self { rng, chances, tally: Tally::default() }
    }

    /// Lets the cluster work undisturbed from now on.
    pub(crate) fn stop(&mut self) {
        self.chances.clear();
    }

    pub(crate) fn strikes(&mut self, kind: &'static str) -> bool {
        let strikes = self.chances.get(kind).is_some_and(|&chance| self.rng.f64() < chance);
        if strikes {
            self.tally.note(kind, 1);
        }
        strikes
    }

    /// The microseconds that one message takes.
    pub(crate) fn delay(&mut self) -> u64 {
        if self.strikes(LAG) { self.long_delay() } else { self.rng.u64(100..3_000) }
    }

    pub(crate) fn long_delay(&mut self) -> u64 {
        let longest = [10_000, 100_000, 700_000][self.rng.usize(..3)];
        self.rng.u64(..longest)
    }
}
