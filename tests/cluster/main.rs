//! Tests of real nodes on real Kafka. A `read_committed` consumer must see the rows of `surmise run`, each once.
//! `scripts/test` supplies the broker, and `rig` has the harness.

mod access;
mod api;
mod assigned_times;
mod bad_values;
mod changes;
mod console;
mod crashes;
mod damage;
mod disconnects;
mod exports;
mod hosted;
mod idempotency;
mod isolation;
mod login;
mod models;
mod monitors;
mod order;
mod outages;
mod partitions;
mod payloads;
mod publishers;
mod readers;
mod records;
mod refusals;
mod rescaling;
mod rig;
mod scaling;
mod spreading;
mod starting;
mod statements;
mod stored;
#[allow(dead_code, unused_imports, reason = "the tests in `it` use the rest")]
#[path = "../it/support/mod.rs"]
mod support;
mod timing;
mod webhooks;
