//! Drives the real binary, as a user would.

mod api;
mod commands;
mod conformance;
mod durability;
mod edges;
mod live_time;
mod model_examples;
mod models;
mod operating;
mod recovery;
mod replays;
mod support;
mod threads;
mod timing;
