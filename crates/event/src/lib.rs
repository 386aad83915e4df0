//! Values, time, events and schemas: what every other crate speaks in.

mod batch;
mod delay;
mod event;
mod key;
mod prefetch;
mod provenance;
mod schema;
mod sparse;
mod time;
mod value;

pub use batch::{Batch, EventRef, Keepers};
pub use delay::{Delay, EventDelay, NoDelay};
pub use event::{Event, Header, Order, Origin, StreamId, Version};
pub use key::{Key, StableHasher, placement_hash};
pub use prefetch::{prefetch, prefetch_from};
pub use provenance::{Dialect, EVERY_ITEM, Formula, Provenance};
pub use schema::{Column, Noise, NoiseShape, Schema, Spelling, Spread, Type, fold_case, same_name};
pub use sparse::is_sparse;
pub use time::{Duration, Timestamp, Unit};
pub use value::{Text, Value};
