//! The metadata of catch-ups and of tables that are being loaded, and the steps that it makes due in the catalog.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surmise_engine::{Catalog, CatchUpId, CatchUpSteps, Offsets, Part, Round};
use surmise_event::{Duration, StreamId, Timestamp, Version};
use surmise_lang::plan::TableId;
use surmise_log::MetadataStore;

use super::Layout;
use crate::error::NodeError;
use crate::kept::{Limits, Position};
use crate::table::Table;

/// An event dated further ahead of the clock than this is left to a statement's new definition, so that one such event
/// cannot put a change off.
pub(crate) const MAX_CUT_LEAD: Duration = Duration::from_secs(2);

/// By the catalog version that begins the rounds. A record is kept until no cell can start from an earlier version.
pub(crate) const ROUNDS: Table<Version, BTreeMap<CatchUpId, Round>> = Table::new(16);
pub const READINGS: Table<CatchUpId, Reading> = Table::new(17);
pub const LOADS: Table<TableId, Reading> = Table::new(18);
/// Where statements that were born in a catalog version began to read. Index 0 is the barrier, and each later one a
/// catch-up with `START FROM`.
pub(crate) const BIRTHS: Table<(Version, u32), Offsets> = Table::new(19);
/// By task slot: the layout's epoch, a catalog version, and the catch-ups that could close at that version as far as the
/// cell is concerned.
pub const READY: Table<u32, (u32, Version, Vec<CatchUpId>)> = Table::new(20);

/// How far the coordinator has read the kept records, for a catch-up's present round or for a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// The catalog version at whose barrier the reading ends, and how many rounds came before.
    pub(crate) round: Version,
    pub(crate) earlier_rounds: u32,
    pub(crate) is_last: bool,
    /// Where events are read from. It is `None` until it has been looked up.
    pub(crate) from: Option<Offsets>,
    /// Where entries are read from.
    pub(crate) entries_from: Offsets,
    pub(crate) to: Offsets,
    /// The offsets of the first round.
    pub(crate) first: Offsets,
    /// The time from which the statements' memories must be whole.
    pub(crate) first_row: Timestamp,
    /// How far back the statements' memories may go, which is to where they were born.
    pub(crate) born: Offsets,
    pub(crate) limits: Limits,
    pub(crate) position: Option<Position>,
    /// How many offsets of the round have been read, and how many it has.
    pub read: u64,
    pub total: u64,
    /// Why the last attempt to read has failed.
    pub failure: Option<String>,
    pub is_done: bool,
}

impl Reading {
    /// Whether the reader has all its kept records.
    pub fn has_ended(&self) -> bool {
        self.is_done && self.is_last
    }

    /// For each source, the first offset of each partition that is still to be read.
    pub fn unread(&self) -> impl Iterator<Item = (StreamId, u64)> {
        let partitions = self.to.0.iter().flat_map(|(&id, ends)| (0..ends.len() as u32).map(move |it| (id, it)));
        partitions
            .filter(|_| !self.has_ended())
            .map(|(id, it)| (id, self.from.as_ref().map_or(0, |from| from.of(id, it))))
    }
}

/// The steps that the catalog's catch-ups are ready for, if there are any.
pub fn due_steps(catalog: &Catalog, store: &MetadataStore, layout: Layout) -> Result<Option<CatchUpSteps>, NodeError> {
    if catalog.catch_ups().next().is_none() {
        return Ok(None);
    }
    let ready =
        (0..layout.grid.cell_count()).map(|task_slot| READY.get(store, task_slot)).collect::<Result<Vec<_>, _>>()?;
    let mut steps = CatchUpSteps::default();
    for catch_up in catalog.catch_ups() {
        let reading = READINGS.get(store, catch_up.id)?.filter(|reading| reading.round == catch_up.round);
        let is_ready = |cell: &Option<(u32, Version, Vec<_>)>| {
            cell.as_ref().is_some_and(|(epoch, version, ids)| {
                *epoch == layout.epoch && *version >= catch_up.version && ids.contains(&catch_up.id)
            })
        };
        if ready.iter().all(is_ready) && !catalog.waits_for_earlier(catch_up, |_| true) {
            steps.closed.push(catch_up.id);
        } else if reading.is_some_and(|it| it.is_done && !it.is_last)
            && !catalog.waits_for_earlier(catch_up, |part| part == Part::Input)
        {
            steps.extended.push(catch_up.id);
        }
    }
    Ok(Some(steps).filter(|steps| !(steps.closed.is_empty() && steps.extended.is_empty())))
}
