//! Seeded property tests of `TIMING` and `JOIN` against brute-force evaluators. Delays are only tens of microseconds,
//! so that those can try every value.

mod delays;
mod join;
mod program;
mod timing;
