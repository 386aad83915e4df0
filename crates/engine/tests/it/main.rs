//! Tests of the deterministic core. `generate` makes a random script over the small language of `model`,
//! `drive` plays it on real engines, and `naive` says what the rows should have been.
//!
//! `PROPERTY_SEEDS=1000..50000` runs the properties on other seeds, and `PROPERTY_SEEDS=7..8` replays one.

mod batches;
mod drive;
mod errands;
mod generate;
mod lineage;
mod live_time;
mod model;
mod naive;
mod order;
mod properties;
mod repetition;
mod rig;
mod routing;
mod running;
mod scale;
mod slices;
mod snapshots;
