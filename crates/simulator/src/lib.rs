//! Runs a whole cluster in one thread, from a seed: the real dispatchers, coordinator and cells, over a simulated
//! broker and a simulated clock.
//!
//! The seed chooses the grid, the statements, the events and the sizes of batches. It also chooses faults: crashes at
//! any step, instances that run on after they were replaced, handovers, commits of unknown outcome, lag, and changes of
//! the catalog and of a topic's partitions. At the end, the committed rows must be those of one engine that is fed as
//! `surmise run` feeds it, and every event must be either seen or a dead letter.

mod actor;
mod broker;
mod check;
mod cluster;
mod faults;
mod node;
mod scenario;

use std::panic::catch_unwind;

pub use faults::Tally;

/// Runs one seed. Returns how often each fault happened, or what went wrong.
pub fn simulate(seed: u64) -> Result<Tally, String> {
    catch_unwind(|| cluster::Cluster::new(seed).run()).unwrap_or_else(|_| Err("a panic".to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_and_dead_letters_are_exact_under_every_kind_of_fault() {
        let mut total = Tally::default();
        for seed in 0..400 {
            total.add(&simulate(seed).unwrap_or_else(|failure| panic!("seed {seed}: {failure}")));
        }
        let rare = Vec::from_iter(faults::KINDS.iter().filter(|kind| total.count(kind) < 40));
        assert!(rare.is_empty(), "{rare:?} hardly happened: {total}");
    }

    #[test]
    fn a_seed_gives_the_same_run_every_time() {
        for seed in 0..10 {
            assert_eq!(simulate(seed), simulate(seed));
        }
    }
}
