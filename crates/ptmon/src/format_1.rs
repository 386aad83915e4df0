//! Reads the state of a `TIMING` as format 1 stored it, with its instances in a slab.

use serde::Deserialize;
use surmise_event::Key;

use crate::instance::Instance;
use crate::monitor::{OpenInstance, TimingMonitor};

/// A key, its instance, the end of its `WITHIN`, whether it has a verdict, its timer and its serial.
type Slot = Option<(Key, Instance, i64, bool, i64, u64)>;
/// The vacant slots, the timers, and the last serial.
type SlabIndexes = (Vec<usize>, Vec<(i64, u64, usize)>, u64);

#[derive(Deserialize)]
pub struct Format1TimingMonitor {
    _slot_by_key: Vec<(Key, usize)>,
    slots: Vec<Slot>,
    _indexes: SlabIndexes,
}

impl From<Format1TimingMonitor> for TimingMonitor {
    fn from(stored: Format1TimingMonitor) -> Self {
        let mut monitor = Self::default();
        for (key, instance, expires_at, has_verdict, due, _) in stored.slots.into_iter().flatten() {
            monitor.instances.insert(&key, OpenInstance { instance, expires_at, has_verdict, due });
        }
        monitor.drop_stale_timers();
        monitor
    }
}
