//! Keeps track of where the shard logs end. A dispatcher needs that for back-pressure, and for the tails that its
//! successor must read.

use std::time::{Duration, Instant};

use surmise_log::OffsetSpec;

use crate::context::Context;
use crate::error::{NodeError, if_available};
use crate::io::{Io, Now, Pending};

/// The ends are asked for, and the tails are moved up to them, at least this often.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two requests.
const MIN_INTERVAL: Duration = Duration::from_millis(10);

pub(super) fn ask_for_ends(context: &Context, io: &mut Io) -> Pending<Vec<u64>> {
    let shard_logs = context.shard_logs();
    io.ask(move |log| Ok(log.offsets(&shard_logs, OffsetSpec::End)?))
}

#[derive(Default)]
pub(super) struct ShardEnds {
    request: Option<Pending<Vec<u64>>>,
    asked_at: Option<Instant>,
    /// The latest answer, until it is saved.
    unsaved: Option<Vec<u64>>,
    saved_at: Option<Instant>,
    /// How many more frames may be written before the cells' lag must be checked again.
    allowance: u64,
    written_since_asking: u64,
}

impl ShardEnds {
    /// Takes the answer to the last request, and makes another if one is due.
    pub(super) fn update(&mut self, context: &Context, now: Now, io: &mut Io) -> Result<(), NodeError> {
        let max_lag = context.settings.batching.max_lag;
        if let Some(request) = self.request.take_if(|request| request.is_answered())
            && let Some(ends) = if_available(request.get().transpose())?.flatten()
        {
            let cells = context.grid().cells().zip(context.node.cell_offsets(context.layout));
            let lag = cells.map(|(cell, offset)| ends[cell.shard as usize].saturating_sub(offset)).max();
            self.allowance = max_lag.saturating_sub(lag.unwrap_or(0) + self.written_since_asking).min(max_lag / 4);
            self.unsaved = Some(ends.clone());
        }
        let interval = if self.allowance <= max_lag / 8 { MIN_INTERVAL } else { REFRESH_INTERVAL };
        if self.request.is_none() && now.is_past(self.asked_at, interval) {
            self.request = Some(ask_for_ends(context, io));
            self.asked_at = Some(now.steady);
            self.written_since_asking = 0;
        }
        Ok(())
    }

    /// Back-pressure: whether the slowest cell is close enough to the end of its shard log for more to be written.
    pub(super) fn cells_keep_up(&self) -> bool {
        self.allowance > 0
    }

    pub(super) fn count_written(&mut self, frames: u64) {
        self.allowance = self.allowance.saturating_sub(frames);
        self.written_since_asking += frames;
    }

    /// Offsets that every batch from now on will follow. They are worth a commit of their own only now and then.
    pub(super) fn take_new_tails(&mut self, is_committing_anyway: bool, now: Now) -> Option<Vec<u64>> {
        let ends = self.unsaved.take_if(|_| is_committing_anyway || now.is_past(self.saved_at, REFRESH_INTERVAL))?;
        self.saved_at = Some(now.steady);
        Some(ends)
    }
}
