//! Chooses the statements to suspend when a node's memory is tight. A statement may be spread over several of the
//! node's cells, so each cell **posts** what its statements hold, and the choice is made from all the posts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Instance, Overrun};
use surmise_event::Text;

use super::{FULL_PERCENT, Resources};
use crate::io::Now;

/// These are percentages of the limit. Memory is tight from here on, which leaves room for a table to double.
pub const TIGHT_PERCENT: u64 = 75;
/// From here on, the cells stop matching while a choice waits for posts.
const URGENT: u64 = 82;
/// From here on, an owner is an offender even if most of the memory is not the statements'.
const CRITICAL: u64 = 90;
/// A round frees this much, and an offender holds at least this much.
const ROUND: u64 = 5;
/// Freed memory stays resident where it shares pages with what is in use, so the next round waits until memory has
/// grown by this much.
const GROWTH: u64 = 2;

const MAX_VICTIMS: usize = 1_000;
/// A choice waits this long for a busy cell's post.
const POST_TIMEOUT: Duration = Duration::from_millis(300);
/// A cell posts again after this long, plus a time for each statement that keeps the cost of posting small.
const POST_INTERVAL: Duration = Duration::from_millis(50);
const POST_INTERVAL_PER_STATEMENT: Duration = Duration::from_micros(5);
/// A cell whose snapshot does not fit waits this long for the others to make room.
const LOAD_TIMEOUT: Duration = Duration::from_secs(3);

/// The memory of one statement in one cell.
pub(crate) struct Holding {
    pub(crate) instance: Instance,
    pub(crate) owner: Option<Arc<Text>>,
    pub(crate) bytes: u64,
}

struct Post {
    holdings: Vec<Holding>,
    /// Whether a snapshot made the cell keep a copy of each key that it changes.
    is_copying: bool,
    expires_at: Instant,
}

enum CellState {
    /// The cell has yet to load a snapshot that takes this much memory. It has been first in line since the time.
    Loading(u64, Option<Instant>),
    Running(Option<Post>),
    /// The cell has yet to suspend these and free their memory.
    Freeing(Vec<(Instance, Overrun)>),
}

#[derive(Default)]
pub(super) struct Arbiter {
    /// In order of arrival.
    cells: BTreeMap<u64, CellState>,
    seat_count: u64,
    /// What the last round left, plus `GROWTH`.
    next_round_from: u64,
    waiting_since: Option<Instant>,
}

/// What a cell must do before it matches further.
#[derive(Debug, PartialEq)]
pub(crate) enum Ruling {
    Proceed,
    /// Call `post`, and ask again.
    Post,
    /// Match nothing in this step.
    Hold,
    /// Suspend these, free their memory, and call `end_round`.
    Suspend(Vec<(Instance, Overrun)>),
}

/// A cell's place at its node's arbiter.
pub(crate) struct Seat {
    resources: Arc<Resources>,
    number: u64,
}

impl Seat {
    /// Seats a cell that is about to load state of this size.
    pub(crate) fn new(resources: &Arc<Resources>, bytes: u64) -> Self {
        let mut arbiter = resources.arbiter.lock();
        arbiter.seat_count += 1;
        let number = arbiter.seat_count;
        arbiter.cells.insert(number, CellState::Loading(bytes, None));
        Self { resources: resources.clone(), number }
    }

    /// Whether the cell may load its state. If that would not fit, the running cells get some time to make room.
    pub(crate) fn may_load(&self, now: Now) -> bool {
        let mut arbiter = self.resources.arbiter.lock();
        let earlier = Vec::from_iter(arbiter.cells.range(..self.number).filter_map(|(_, cell)| cell.incoming()));
        let has_running_cells = arbiter.cells.values().any(|cell| cell.incoming().is_none());
        let Some(CellState::Loading(bytes, since)) = arbiter.cells.get_mut(&self.number) else { return true };
        let need = self.resources.resident() + earlier.iter().sum::<u64>() + *bytes;
        *bytes == 0
            || need <= self.resources.percent_of_limit(URGENT)
            || earlier.is_empty() && (!has_running_cells || now.since(*since.get_or_insert(now.steady)) >= LOAD_TIMEOUT)
    }

    /// Says that the cell has loaded its state.
    pub(crate) fn begin_running(&self) {
        self.resources.arbiter.lock().cells.insert(self.number, CellState::Running(None));
    }

    pub(crate) fn post(&self, holdings: Vec<Holding>, is_copying: bool, now: Now) {
        let expires_at = now.steady + POST_INTERVAL + POST_INTERVAL_PER_STATEMENT * holdings.len() as u32;
        if let Some(CellState::Running(post)) = self.resources.arbiter.lock().cells.get_mut(&self.number) {
            *post = Some(Post { holdings, is_copying, expires_at });
        }
    }

    pub(crate) fn end_round(&self) {
        let mut arbiter = self.resources.arbiter.lock();
        arbiter.cells.insert(self.number, CellState::Running(None));
        arbiter.next_round_from = u64::MAX;
    }

    pub(crate) fn ruling(&self, now: Now) -> Ruling {
        self.resources.arbiter.lock().rule(self.number, &self.resources, now)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.resources.arbiter.lock().cells.remove(&self.number);
    }
}

impl CellState {
    fn incoming(&self) -> Option<u64> {
        if let Self::Loading(bytes, _) = self { Some(*bytes) } else { None }
    }

    fn post(&self) -> Option<&Post> {
        if let Self::Running(post) = self { post.as_ref() } else { None }
    }
}

impl Arbiter {
    fn rule(&mut self, number: u64, resources: &Resources, now: Now) -> Ruling {
        let level = |percent| resources.percent_of_limit(percent);
        if let Some(CellState::Freeing(victims)) = self.cells.get_mut(&number) {
            return Ruling::Suspend(std::mem::take(victims));
        }
        let waiting = self.cells.values().filter(|cell| matches!(cell, CellState::Loading(_, Some(_))));
        let used = resources.resident() + waiting.filter_map(CellState::incoming).sum::<u64>();
        let hold_if = |holds| if holds { Ruling::Hold } else { Ruling::Proceed };
        if self.cells.values().any(|cell| matches!(cell, CellState::Freeing(_))) {
            return hold_if(used >= level(CRITICAL));
        }
        self.next_round_from = self.next_round_from.min(used + level(GROWTH));
        if used < self.next_round_from.clamp(level(TIGHT_PERCENT), level(FULL_PERCENT)) {
            self.waiting_since = None;
            if let Some(CellState::Running(post)) = self.cells.get_mut(&number) {
                *post = None;
            }
            return Ruling::Proceed;
        }
        let Some(own) = self.cells[&number].post().filter(|post| now.steady < post.expires_at) else {
            return Ruling::Post;
        };
        let lacks_posts = self.cells.values().any(|cell| matches!(cell, CellState::Running(None)));
        if lacks_posts && now.since(*self.waiting_since.get_or_insert(now.steady)) < POST_TIMEOUT {
            return hold_if(used >= level(URGENT));
        }
        let posts = || self.cells.values().filter_map(CellState::post);
        let holdings = || posts().flat_map(|post| &post.holdings);
        let counted: u64 = holdings().map(|holding| holding.bytes).sum();
        let is_critical = used >= level(CRITICAL);
        // A snapshot's copies go when its head is written, and they grow only while its cell matches.
        if !is_critical && counted < level(50) && posts().any(|post| post.is_copying) {
            return hold_if(own.is_copying);
        }
        let victims =
            if is_critical || counted >= used / 5 * 2 { choose(holdings, used, resources) } else { [].into() };
        if victims.is_empty() {
            return Ruling::Proceed;
        }
        self.waiting_since = None;
        for cell in self.cells.values_mut().filter(|cell| cell.incoming().is_none()) {
            *cell = CellState::Freeing(victims.clone());
        }
        self.rule(number, resources, now)
    }
}

/// The largest statements of the owner who holds the most, until a round's worth is freed.
fn choose<'a, I: Iterator<Item = &'a Holding>>(
    holdings: impl Fn() -> I,
    resident: u64,
    resources: &Resources,
) -> Vec<(Instance, Overrun)> {
    let mut by_owner = BTreeMap::<_, u64>::new();
    holdings().for_each(|holding| *by_owner.entry(&holding.owner).or_default() += holding.bytes);
    let round = resources.percent_of_limit(ROUND);
    let offender = by_owner.into_iter().max_by_key(|(_, bytes)| *bytes).filter(|(_, bytes)| *bytes >= round);
    let Some((owner, owner_held)) = offender else { return Vec::new() };
    let mut by_statement = BTreeMap::<_, u64>::new();
    for holding in holdings().filter(|holding| holding.owner == *owner) {
        *by_statement.entry(holding.instance).or_default() += holding.bytes;
    }
    let mut statements = Vec::from_iter(by_statement);
    statements.sort_by_key(|(_, bytes)| Reverse(*bytes));
    // The fuller the node, the more a round frees.
    let round = round.max(resident.saturating_sub(resources.percent_of_limit(TIGHT_PERCENT)));
    let mut freed = 0;
    let victims = statements.into_iter().take(MAX_VICTIMS).take_while(|(_, held)| {
        freed += held;
        freed - held < round.min(owner_held / 2 + 1)
    });
    let limit = resources.limit();
    victims.map(|(instance, held)| (instance, Overrun::Memory { held, owner_held, resident, limit })).collect()
}
