//! Runs a whole cluster in one thread, from a seed: the real dispatchers, coordinator and cells, over a simulated
//! broker and a simulated clock.
//!
//! The seed chooses the grid, the statements, the events and the sizes of batches. It also chooses faults: crashes at
//! any step, instances that run on after they were replaced, handovers, commits of unknown outcome, lag, and changes of
//! the catalog, of the grid and of a topic's partitions. At the end, the committed rows must be those of one engine that is fed as
//! `surmise run` feeds it, and every event must be either seen or a dead letter.

mod actor;
mod broker;
mod changes;
mod check;
mod cluster;
mod faults;
mod node;
mod producers;
mod scenario;
#[cfg(test)]
mod time_tests;

use std::panic::{UnwindSafe, catch_unwind};

use fastrand::Rng;

pub use check::Timeliness;
use cluster::Cluster;
pub use faults::Tally;
pub use producers::Producers;
use scenario::Scenario;

/// Plays the scenario that `make` draws from the seed, and passes the cluster to `judge`.
fn play<T>(
    seed: u64,
    make: impl FnOnce(&mut Rng) -> Scenario + UnwindSafe,
    judge: fn(Cluster) -> Result<T, String>,
) -> Result<T, String> {
    let play = || {
        let mut rng = Rng::with_seed(seed);
        let scenario = make(&mut rng);
        let scenario = if scenario.has_faults { scenario.with_rescales(&mut rng) } else { scenario };
        judge(Cluster::new(scenario, rng).run()?)
    };
    catch_unwind(play).unwrap_or_else(|_| Err("a panic".to_owned()))
}

/// Runs one seed. Returns how often each fault happened, or what went wrong.
pub fn simulate(seed: u64) -> Result<Tally, String> {
    play(seed, Scenario::new, Cluster::check)
}

/// Runs one seed in which statements are replaced, paused and started in the past.
pub fn simulate_changes(seed: u64) -> Result<Tally, String> {
    play(seed, Scenario::of_changes, Cluster::check_changes)
}

/// Runs one seed of ordinary producers on streams with no options, half of the seeds with faults. No event may be late.
pub fn simulate_producers(seed: u64) -> Result<Tally, String> {
    let kind = Producers::ORDINARY[(seed / 2) as usize % Producers::ORDINARY.len()];
    play(seed, |rng| Scenario::of_producers(kind, "", seed % 2 == 1, rng), Cluster::check)
}

/// Runs one seed of these producers with no faults. `options` is the `WITH` clause of their streams.
pub fn measure(kind: Producers, options: &str, seed: u64) -> Result<Timeliness, String> {
    play(seed, |rng| Scenario::of_producers(kind, options, false, rng), |cluster| cluster.timeliness())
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
    fn a_changed_statement_gives_the_rows_of_its_new_text_under_every_kind_of_fault() {
        let mut total = Tally::default();
        for seed in 0..400 {
            total.add(&simulate_changes(seed).unwrap_or_else(|failure| panic!("seed {seed}: {failure}")));
        }
        let kinds = [
            faults::CRASH,
            faults::ZOMBIE,
            faults::CATCH_UP,
            faults::LATER_ROUND,
            faults::RESCALE,
            faults::OPEN_RESCALE,
        ];
        assert!(kinds.iter().all(|kind| total.count(kind) >= 40), "{total}");
    }

    #[test]
    fn a_seed_gives_the_same_run_every_time() {
        for seed in 0..10 {
            assert_eq!(simulate(seed), simulate(seed));
            assert_eq!(simulate_changes(seed), simulate_changes(seed));
        }
    }
}
