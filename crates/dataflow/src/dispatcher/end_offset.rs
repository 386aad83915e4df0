//! Where one source partition ends, as far as its reader knows, and whether the log can say.

use std::time::{Duration, Instant};

use crate::error::{NodeError, if_available};
use crate::io::{Now, SharedAnswer};

/// After a source's own request for end offsets has failed, it is not repeated for this long.
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Reach {
    Reachable,
    /// A request has failed, and the next is for this source alone, from this time on.
    Doubtful(Instant),
}

pub(super) struct EndOffset {
    pub(super) known: u64,
    /// Whether the log has given an end offset since the partition was last out of sight.
    pub(super) is_confirmed: bool,
    request: Option<SharedAnswer<u64>>,
    reach: Reach,
}

impl EndOffset {
    pub(super) fn new(known: u64) -> Self {
        Self { known, is_confirmed: false, request: None, reach: Reach::Reachable }
    }

    pub(super) fn is_reachable(&self) -> bool {
        matches!(self.reach, Reach::Reachable)
    }

    pub(super) fn is_due_for_retry(&self, now: Now) -> bool {
        self.request.is_none() && matches!(self.reach, Reach::Doubtful(retry_at) if now.steady >= retry_at)
    }

    pub(super) fn begin_request(&mut self, end: SharedAnswer<u64>) {
        self.request = Some(end);
    }

    /// Takes the answer to the request, if it has come. Returns true if the source's own request has failed. The failure
    /// of a joint request may be another source's.
    pub(super) fn update(&mut self, now: Now) -> Result<bool, NodeError> {
        let Some(answer) = self.request.as_ref().and_then(SharedAnswer::get) else { return Ok(false) };
        let was_own = !self.is_reachable();
        let end = if_available(answer)?;
        self.request = None;
        self.known = end.unwrap_or(self.known);
        self.is_confirmed = end.is_some();
        self.reach = match end {
            Some(_) => Reach::Reachable,
            None if was_own => Reach::Doubtful(now.steady + RETRY_DELAY),
            None => Reach::Doubtful(now.steady),
        };
        Ok(was_own && end.is_none())
    }
}
