//! Finds the statement that keeps killing a cell. A killed process cannot say why it died, so a cell that is behind
//! notes which statements hold the most whenever its node's memory has grown. A panic leaves its statement in the
//! meter.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surmise_engine::{Instance, Overrun};
use surmise_event::{Text, Version};
use surmise_log::Operation;
use surmise_runtime::CellDriver;

use super::Victims;
use crate::context::Context;
use crate::error::NodeError;
use crate::table::Table;

/// By task slot. A cell that has caught up has no record.
const ATTEMPTS: Table<u32, Attempts> = Table::new(23);
/// A node with less memory than this is not thought to die of it.
const MIN_FATAL_BYTES: u64 = 200 << 20;
/// After two deaths the node's limit may be wrong, so one event gets only this much room until the cell has caught up.
const CAREFUL_ROOM: u64 = 64 << 20;
/// More would not fit in a record.
const MAX_SUSPECTS: usize = 10_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Suspect {
    /// Each has a version, since a later definition is not suspected.
    statements: Vec<(Instance, Version)>,
    /// Their owner and the node's memory. `None` after a panic.
    memory: Option<(Option<Arc<Text>>, u64)>,
}

impl Suspect {
    /// Whether two deaths were at the same place.
    fn is_like(&self, other: &Self) -> bool {
        match (&self.memory, &other.memory) {
            (Some((owner, a)), Some((other, b))) => owner == other && a.abs_diff(*b) <= a.max(b) / 8,
            _ => self == other,
        }
    }
}

/// What has happened since the cell last caught up.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Attempts {
    starts: u32,
    /// The suspects of the last death, and of the present instance should it die.
    previous: Option<Suspect>,
    present: Option<Suspect>,
    guilty: BTreeMap<Instance, Version>,
}

pub(super) struct CrashGuard {
    task_slot: u32,
    attempts: Attempts,
    is_unsaved: bool,
    /// The node's memory at the last note, or when the cell was last caught up.
    noted_bytes: u64,
}

impl CrashGuard {
    pub(super) fn load(context: &Context, task_slot: u32) -> Result<Self, NodeError> {
        let mut attempts = ATTEMPTS.get(&context.metadata, task_slot)?.unwrap_or_default();
        let meter = context.resources.meter(task_slot);
        let panicked = meter.current().map(|(instance, _)| {
            let version = context.node.statement(instance.statement).map_or(Version(u64::MAX), |it| it.version);
            Suspect { statements: vec![(instance, version)], memory: None }
        });
        meter.end_slice();
        if let Some(suspect) = panicked.or(attempts.present.take()) {
            let is_repeated = attempts.previous.as_ref().is_some_and(|previous| previous.is_like(&suspect));
            let is_withdrawn = |id| context.node.statement(id).is_none_or(|it| !it.status.is_running());
            attempts
                .guilty
                .extend(suspect.statements.iter().copied().filter(|(it, _)| is_repeated || is_withdrawn(it.statement)));
            attempts.previous = Some(suspect);
        }
        attempts.starts += 1;
        meter.set_max_room(if attempts.starts > 2 { CAREFUL_ROOM } else { u64::MAX });
        Ok(Self { task_slot, attempts, is_unsaved: true, noted_bytes: context.resources.resident() })
    }

    /// Notes that the cell has caught up, or is stopping in good order.
    pub(super) fn clear(&mut self, context: &Context) {
        self.noted_bytes = context.resources.resident();
        if self.attempts != Attempts::default() {
            self.attempts = Attempts::default();
            self.is_unsaved = true;
            context.resources.meter(self.task_slot).set_max_room(u64::MAX);
        }
    }

    pub(super) fn check(&mut self, driver: &CellDriver, context: &Context, victims: &mut Victims) {
        for (instance, version) in &self.attempts.guilty {
            let is_running = driver.running(*instance).is_some_and(|(_, statement)| statement.version <= *version);
            victims.extend(is_running.then_some((*instance, Overrun::Crash)));
        }
        let resident = context.resources.resident();
        self.noted_bytes = self.noted_bytes.min(resident);
        if resident < MIN_FATAL_BYTES.max(self.noted_bytes + self.noted_bytes / 16) {
            return;
        }
        self.noted_bytes = resident;
        let present = find_suspect(driver, resident, context.grid().cell_count());
        self.is_unsaved |= present != self.attempts.present;
        self.attempts.present = present;
    }

    pub(super) fn is_unsaved(&self) -> bool {
        self.is_unsaved
    }

    pub(super) fn take_update(&mut self) -> Option<Operation> {
        std::mem::take(&mut self.is_unsaved).then(|| match &self.attempts {
            attempts if *attempts == Attempts::default() => ATTEMPTS.clear(self.task_slot),
            attempts => ATTEMPTS.set(self.task_slot, attempts),
        })
    }
}

/// The largest statements of the owner who holds the most, up to two thirds of what that owner holds. `None` if that is
/// too little to explain the node's memory.
fn find_suspect(driver: &CellDriver, resident: u64, cell_count: u32) -> Option<Suspect> {
    let mut holdings = Vec::from_iter(driver.memory());
    let mut by_owner = BTreeMap::<_, u64>::new();
    holdings.iter().for_each(|&(_, statement, bytes)| *by_owner.entry(&statement.owner).or_default() += bytes);
    let (owner, held) = by_owner.into_iter().max_by_key(|(_, bytes)| *bytes)?;
    if held < resident / 4 / u64::from(cell_count) {
        return None;
    }
    holdings.retain(|(_, statement, _)| statement.owner == *owner);
    holdings.sort_unstable_by_key(|(instance, _, bytes)| Reverse((*bytes, *instance)));
    let mut sum = 0;
    let largest = holdings.into_iter().take(MAX_SUSPECTS).take_while(|(.., bytes)| {
        sum += bytes;
        sum - bytes < held / 3 * 2
    });
    let statements = largest.map(|(instance, statement, _)| (instance, statement.version)).collect();
    Some(Suspect { statements, memory: Some((owner.clone(), resident)) })
}
