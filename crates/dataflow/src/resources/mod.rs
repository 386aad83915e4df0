//! What the cells of one node share: its memory, and a meter for each, through which the node's watchdog sees their
//! work. Rows depend on these only through suspensions, which a cell stores before it goes on.

mod allowance;
mod arbiter;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use surmise_engine::Meter;

use crate::metadata::MAX_CELLS;
pub use allowance::Allowance;
use arbiter::Arbiter;
pub use arbiter::TIGHT_PERCENT;
pub(crate) use arbiter::{Holding, Ruling, Seat};

/// One event may take memory up to this percentage of the limit.
const FULL_PERCENT: u64 = 95;
/// With less room than this, a slice that has taken a third of the room that it found is filling the node.
const LOW_ROOM_PERCENT: u64 = 10;

/// A node's limit on its memory, and the calls that it keeps to the limit with.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub limit: u64,
    /// Returns the process's resident memory.
    pub measure: fn() -> u64,
    /// Gives the memory that the calling thread has freed back to the system.
    pub release: fn(),
}

impl Memory {
    pub const UNLIMITED: Self = Self { limit: u64::MAX, measure: || 0, release: || {} };
}

/// The node makes one, and has a thread call `sample` every few milliseconds.
pub struct Resources {
    memory: Memory,
    resident: AtomicU64,
    /// By task slot. Each is made when its cell first runs on this node.
    meters: Vec<OnceLock<Arc<Meter>>>,
    /// The meters of the engines that are in no cell.
    lent_meters: Mutex<Vec<Weak<Meter>>>,
    arbiter: Mutex<Arbiter>,
}

impl Resources {
    pub fn new(memory: Memory) -> Self {
        Self {
            memory,
            resident: (memory.measure)().into(),
            meters: (0..MAX_CELLS).map(|_| OnceLock::new()).collect(),
            lent_meters: Mutex::default(),
            arbiter: Mutex::default(),
        }
    }

    pub fn limit(&self) -> u64 {
        self.memory.limit
    }

    pub fn percent_of_limit(&self, percent: u64) -> u64 {
        self.memory.limit / 100 * percent
    }

    /// The process's resident memory, at most some milliseconds ago.
    pub fn resident(&self) -> u64 {
        self.resident.load(Relaxed)
    }

    pub fn meter(&self, task_slot: u32) -> &Arc<Meter> {
        self.meters[task_slot as usize].get_or_init(Arc::default)
    }

    /// Measures the memory, and charges this much time to the work that each engine is doing. Returns whether any has
    /// worked since the last call.
    pub fn sample(&self, time: Duration) -> bool {
        let resident = self.measure();
        let room = self.percent_of_limit(FULL_PERCENT).saturating_sub(resident);
        let mut is_active = false;
        let mut sample = |meter: &Meter| {
            let growth = resident.saturating_sub(meter.memory_at_start(resident));
            let is_low = room < self.percent_of_limit(LOW_ROOM_PERCENT);
            meter.set_filling(is_low && growth > (room / 2).max(self.percent_of_limit(1)));
            meter.set_room(room);
            is_active |= meter.sample(time);
        };
        self.meters.iter().filter_map(OnceLock::get).for_each(|meter| sample(meter));
        self.lent_meters.lock().retain(|meter| meter.upgrade().inspect(|meter| sample(meter)).is_some());
        is_active
    }

    fn measure(&self) -> u64 {
        let resident = (self.memory.measure)();
        self.resident.store(resident, Relaxed);
        resident
    }

    /// Gives the memory that the calling thread has freed back to the system.
    pub fn release(&self) {
        (self.memory.release)();
        self.measure();
    }
}
