//! Drives the real binary, as a user would.

mod access;
mod api;
mod budgets;
mod capacity;
mod commands;
mod conformance;
mod dead_letters;
mod durability;
mod edges;
mod formats;
mod infer;
mod limits;
mod live_time;
mod model_examples;
mod models;
mod operating;
mod payloads;
mod recipes;
mod recovery;
mod replays;
mod support;
mod threads;
mod timing;
mod tls;
mod webhooks;
