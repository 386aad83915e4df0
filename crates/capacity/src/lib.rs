//! The M/M/1/B queue: events arrive at random, one is served at a time, and those that find it full are lost.
//!
//! The chance of `n` events in it is in proportion to ρⁿ. Everything is worked out from ln ρ, so that nothing cancels
//! near ρ = 1 or overflows with a large buffer.

mod geometric;
mod search;

use geometric::Geometric;
pub use search::{least_count, most_rate};

/// Past this, a float cannot count events one by one.
pub const MOST_BUFFER: u64 = 1_000_000_000_000_000;

/// Rates are events a second, and above zero.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub arrival: f64,
    pub service: f64,
    /// From 1: it counts the event that is being served.
    pub buffer: u64,
}

impl Queue {
    pub fn load(&self) -> f64 {
        self.arrival / self.service
    }

    fn up_to(&self, most: u64) -> Geometric {
        let excess = (self.arrival - self.service) / self.service;
        let slope = if excess.abs() < 0.5 { excess.ln_1p() } else { self.arrival.ln() - self.service.ln() };
        Geometric { slope, most: most as f64 }
    }

    /// How many events one that gets in finds before it.
    fn ahead(&self) -> Geometric {
        self.up_to(self.buffer - 1)
    }

    /// The share of the events that find it full.
    pub fn loss(&self) -> f64 {
        self.up_to(self.buffer).at_least(self.buffer as f64)
    }

    pub fn mean_in_system(&self) -> f64 {
        self.up_to(self.buffer).mean()
    }

    pub fn mean_waiting(&self) -> f64 {
        self.up_to(self.buffer).at_least(1.0) * self.ahead().mean()
    }

    /// This and the latencies are in seconds, of the events that get in.
    pub fn mean_wait(&self) -> f64 {
        self.ahead().mean() / self.service
    }

    pub fn mean_latency(&self) -> f64 {
        (self.ahead().mean() + 1.0) / self.service
    }

    /// The latency that this share of the events stay within. The share is above 0 and under 1.
    pub fn latency_of(&self, share: f64) -> f64 {
        // An event is still there if no more services have ended than it found events ahead of it.
        let (ahead, guess) = (self.ahead(), self.ahead().mean() + 1.0);
        most_rate(guess, |services| ahead.at_least_a_poisson(services) > 1.0 - share).unwrap_or(0.0) / self.service
    }

    /// The least buffer that loses at most this share. Above a load of 1 there may be none.
    pub fn least_buffer(arrival: f64, service: f64, most_loss: f64) -> Option<u64> {
        // The allowance is for a loss that is exactly the limit, such as 0.1 at load 1.
        let is_enough = |buffer| Self { arrival, service, buffer }.loss() <= most_loss * (1.0 + 1e-14);
        least_count(is_enough).filter(|_| most_loss > 1.0 - service / arrival)
    }
}
