//! Seeded properties against evaluators that try everything. Delays are tens of microseconds, so that they can.

mod delays;
mod join;
mod program;
mod timing;
