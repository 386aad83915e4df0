//! The data types that all other crates share: values, times, schemas and events.
//!
//! A `Schema` lists a stream's columns. A decoder turns each record into a `Header` and one `Value` for each column,
//! and stores them in an `Event` of their own or side by side in a `Batch`. Statements read either through an
//! `EventRef`, and take an `Event` only of those that they must retain.

mod audience;
mod batch;
mod column_source;
mod compiled;
mod delay;
mod event;
mod hash;
pub mod inet;
mod memory;
mod prefetch;
mod radix;
mod schema;
mod sparse;
mod time;
mod value;

pub use audience::{Audience, Losers, Recipients};
pub use batch::{Batch, EventRef, ExpectedHolders};
pub use column_source::{ColumnSource, Dialect, EVERY_ITEM, Formula};
pub use compiled::Compiled;
pub use delay::{Delay, EventDelay, InvalidDelay};
pub use event::{Event, Header, Order, Origin, StreamId, Version};
pub use hash::{Key, StableHasher, key_hash};
pub use ipnet::IpNet;
pub use memory::{Excluded, KnownBytes, estimate_bytes, values_bytes};
pub use prefetch::{prefetch, prefetch_from};
pub use radix::parse_prefixed_int;
pub use schema::{Column, Inheritance, Noise, NoiseShape, Schema, Spread, TimeFormat, Type, fold_case, same_name};
pub use sparse::is_sparse;
pub use time::{Duration, Timestamp, Unit};
pub use value::{Text, Value};

/// Reads the last field of a stored record, which a record of an earlier release ends without.
pub fn default_if_absent<'a, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'a>,
    T: serde::Deserialize<'a> + Default,
{
    Ok(T::deserialize(deserializer).unwrap_or_default())
}
