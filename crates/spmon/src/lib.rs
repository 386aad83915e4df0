//! Monitors over uncertain values, and the node's side of edge filtering.
//!
//! [`ValueMonitor`] is the operator of a `MONITOR` statement, and knows nothing of filters. For a stream that monitors
//! read, the catalog derives a [`FilterPolicy`], and the node runs an [`EdgeController`] with it. The controller gives
//! each edge a region from [`similarity_regions`] in which no verdict can change, so that the edge can hold back the
//! readings inside it.

mod constraint;
mod controller;
mod monitor;
mod policy;
mod region;

pub use constraint::{Measurement, RangeConstraint};
pub use controller::{EdgeController, ObjectCommand};
pub use monitor::{ValueMonitor, Verdict};
pub use policy::{FilterPolicy, UnfilteredReason};
pub use region::{ObjectRegion, RegionWeights, similarity_regions};
