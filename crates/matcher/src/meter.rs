//! The [`Meter`], through which another thread watches an engine. The engine only says which statement it is working
//! for, which costs it one store, and the other thread looks now and then, as a sampling profiler does.
//!
//! No row depends on a meter. It only ends slices early, and has statements suspended.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use surmise_event::StreamId;

/// What a statement spends time on. Suspensions store it, so the variants must keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Activity {
    TestingEvents,
    ComparingRuns,
    KeepingRuns,
    Computing,
    MakingRows,
}

impl Activity {
    const ALL: [Self; 5] =
        [Self::TestingEvents, Self::ComparingRuns, Self::KeepingRuns, Self::Computing, Self::MakingRows];

    /// What the time went on, and what to do about it.
    pub fn advice(self) -> &'static str {
        match self {
            Self::TestingEvents => "testing events against its conditions; simplify them, or put an equality first",
            Self::ComparingRuns => {
                "comparing each event with many partial matches; add a PARTITION BY, shorten its WITHIN, or compare a \
                 plain column with the earlier events"
            }
            Self::KeepingRuns => {
                "starting and ending partial matches; narrow its steps, or use THEN in place of THEN ANY"
            }
            Self::Computing => "computing its windows, pairs or model; make them smaller, or give it fewer events",
            Self::MakingRows => "making and writing rows; select less, or choose among its matches with EMIT",
        }
    }
}

/// A statement in a cell. One that is catching up, and the copies of its inputs, run in a private engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instance {
    pub statement: StreamId,
    pub is_private: bool,
}

/// The time that was found to go on each statement, or on the indexes that all share.
pub type Samples = BTreeMap<Option<(Instance, Activity)>, Duration>;

/// Shared by a cell's engines and the thread that watches them. The cell brackets its work with `begin_slice` and
/// `end_slice`, and the watcher calls `sample` and `set_room`.
#[derive(Debug)]
pub struct Meter {
    /// The statement's id times 8 plus the activity plus 1, or 0 for shared work.
    current: AtomicU64,
    /// Four times the number of slices so far, plus 2 if this one is private, plus 1 until it ends.
    slice: AtomicU64,
    sampled_slice: AtomicU64,
    is_interrupted: AtomicBool,
    is_filling: AtomicBool,
    memory_at_start: AtomicU64,
    room: AtomicU64,
    max_room: AtomicU64,
    samples: Mutex<Samples>,
}

impl Default for Meter {
    fn default() -> Self {
        Self {
            current: 0.into(),
            slice: 0.into(),
            sampled_slice: 0.into(),
            is_interrupted: false.into(),
            is_filling: false.into(),
            memory_at_start: 0.into(),
            room: u64::MAX.into(),
            max_room: u64::MAX.into(),
            samples: Mutex::default(),
        }
    }
}

impl Meter {
    #[inline(always)]
    pub fn enter(&self, statement: StreamId, activity: Activity) {
        self.current.store(statement.0 << 3 | (activity as u64 + 1), Relaxed);
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.current.store(0, Relaxed);
    }

    pub fn begin_slice(&self, is_private: bool) {
        self.leave();
        self.slice.store((self.slice.load(Relaxed) | 3) + 2 + 2 * u64::from(is_private), Relaxed);
    }

    pub fn end_slice(&self) {
        self.slice.store(self.slice.load(Relaxed) & !1, Relaxed);
        self.set_filling(false);
        self.set_interrupted(false);
    }

    /// Whether the slice should end after the present event.
    #[inline(always)]
    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Relaxed)
    }

    pub fn set_interrupted(&self, is_interrupted: bool) {
        self.is_interrupted.store(is_interrupted, Relaxed);
    }

    /// What an unfinished slice is working on. After a panic, that is the statement which caused it.
    pub fn current(&self) -> Option<(Instance, Activity)> {
        let (slice, current) = (self.slice.load(Relaxed), self.current.load(Relaxed));
        let activity = *Activity::ALL.get((current as usize & 7).checked_sub(1)?).filter(|_| slice & 1 == 1)?;
        Some((Instance { statement: StreamId(current >> 3), is_private: slice & 2 == 2 }, activity))
    }

    /// Charges this much time to the present work, and interrupts a slice that the last sample also found. Returns
    /// whether any slice has run since then.
    pub fn sample(&self, time: Duration) -> bool {
        let slice = self.slice.load(Relaxed);
        let is_same = self.sampled_slice.swap(slice, Relaxed) == slice;
        if slice & 1 == 1 {
            *self.samples.lock().entry(self.current()).or_default() += time;
            self.set_interrupted(is_same);
        }
        slice & 1 == 1 || !is_same
    }

    pub fn has_samples(&self) -> bool {
        !self.samples.lock().is_empty()
    }

    pub fn take_samples(&self) -> Samples {
        std::mem::take(&mut self.samples.lock())
    }

    /// How many more bytes one event may take.
    pub fn room(&self) -> u64 {
        self.room.load(Relaxed).min(self.max_room.load(Relaxed))
    }

    /// Whether this slice is about to fill the node's memory.
    #[inline(always)]
    pub fn is_filling(&self) -> bool {
        self.is_filling.load(Relaxed)
    }

    pub fn set_filling(&self, is_filling: bool) {
        self.is_filling.store(is_filling, Relaxed);
    }

    /// Takes the node's memory, and returns what it was when this slice was first seen. Call it before `sample`.
    pub fn memory_at_start(&self, resident: u64) -> u64 {
        let slice = self.slice.load(Relaxed);
        if slice & 1 == 0 || self.sampled_slice.load(Relaxed) != slice {
            self.memory_at_start.store(resident, Relaxed);
        }
        self.memory_at_start.load(Relaxed)
    }

    pub fn set_room(&self, bytes: u64) {
        self.room.store(bytes, Relaxed);
    }

    /// Keeps the room under this, whatever the watcher finds.
    pub fn set_max_room(&self, bytes: u64) {
        self.max_room.store(bytes, Relaxed);
    }
}
