//! What each statement has lately taken of a cell, for `surmise top`.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Text};
use surmise_runtime::CellDriver;

use crate::io::Now;

/// Rates are means over between one and two such periods.
const PERIOD: Duration = Duration::from_secs(10);

/// What a statement or an owner takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub memory_bytes: u64,
    /// The seconds of a cell's time that it takes in each second.
    pub work: f64,
    pub rows_per_second: f64,
    pub bytes_per_second: f64,
}

impl Usage {
    /// The ways to rank statements: by memory, by work and by output.
    pub const MEASURES: [fn(&Self) -> f64; 3] = [|it| it.memory_bytes as f64, |it| it.work, |it| it.bytes_per_second];
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.memory_bytes += other.memory_bytes;
        self.work += other.work;
        self.rows_per_second += other.rows_per_second;
        self.bytes_per_second += other.bytes_per_second;
    }
}

/// The statements that take the most by each measure, and the totals of every owner. `None` stands for no owner.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct UsageReport {
    pub statements: BTreeMap<StreamId, Usage>,
    pub owners: BTreeMap<Option<Text>, Usage>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) time: Duration,
    pub(super) rows: u64,
    pub(super) bytes: u64,
}

pub(super) struct UsageLedger {
    /// The last period and the present one, each with its start.
    periods: [(Instant, HashMap<StreamId, Totals>); 2],
}

impl UsageLedger {
    pub(super) fn new(now: Now) -> Self {
        Self { periods: [(); 2].map(|()| (now.steady, HashMap::default())) }
    }

    pub(super) fn update(&mut self, now: Now) {
        if now.since(self.periods[1].0) >= PERIOD {
            self.periods[0] = std::mem::replace(&mut self.periods[1], (now.steady, HashMap::default()));
        }
    }

    pub(super) fn of(&mut self, statement: StreamId) -> &mut Totals {
        self.periods[1].1.entry(statement).or_default()
    }

    /// Lists up to `count` statements for each measure. With an `owner`, it covers only that owner's.
    pub(super) fn report(&self, driver: &CellDriver, owner: Option<&Text>, count: usize, now: Instant) -> UsageReport {
        let seconds = now.saturating_duration_since(self.periods[0].0).as_secs_f64().max(1.0);
        let mut all = HashMap::<_, (_, Usage)>::default();
        for (_, statement, bytes) in
            driver.memory().filter(|(_, it, _)| owner.is_none() || it.owner.as_deref() == owner)
        {
            all.entry(statement.id).or_insert((statement.owner.as_deref(), Usage::default())).1.memory_bytes += bytes;
        }
        let mut all = Vec::from_iter(all);
        let mut owners = BTreeMap::<_, Usage>::new();
        for (id, (owner, usage)) in &mut all {
            for totals in self.periods.iter().filter_map(|(_, period)| period.get(id)) {
                usage.work += totals.time.as_secs_f64() / seconds;
                usage.rows_per_second += totals.rows as f64 / seconds;
                usage.bytes_per_second += totals.bytes as f64 / seconds;
            }
            *owners.entry(*owner).or_default() += *usage;
        }
        let mut statements = BTreeMap::new();
        for measure in Usage::MEASURES {
            if count < all.len() {
                all.select_nth_unstable_by(count, |(a, (_, x)), (b, (_, y))| {
                    measure(y).total_cmp(&measure(x)).then(a.cmp(b))
                });
            }
            statements.extend(all.iter().take(count).map(|(id, (_, usage))| (*id, *usage)));
        }
        UsageReport { statements, owners: owners.into_iter().map(|(owner, usage)| (owner.cloned(), usage)).collect() }
    }
}
