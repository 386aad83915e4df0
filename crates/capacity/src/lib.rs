//! The M/M/1/B queue: events arrive at random and are served one at a time, and an event that finds the buffer full is
//! lost. `surmise plan` and a node's load meter fill in a [`Queue`] and ask it for loss and latency.
//!
//! The probability of `n` events in the queue is proportional to ρⁿ, where ρ is the load. Everything is computed from
//! ln ρ, so that nothing cancels near ρ = 1 or overflows with a large buffer.

mod geometric;
mod search;

use geometric::Geometric;
pub use search::{max_rate, min_count};

/// The max buffer size. Not far above it, an `f64` can no longer represent every count.
pub const MAX_BUFFER: u64 = 1_000_000_000_000_000;

/// The parameters of an M/M/1/B queue.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    /// The arrival rate λ in events per second, above 0.
    pub arrival: f64,
    /// The service rate μ in events per second, above 0.
    pub service: f64,
    /// The capacity B in events. It includes the event being served, so it is at least 1.
    pub buffer: u64,
}

impl Queue {
    /// The load ρ = λ / μ.
    pub fn load(&self) -> f64 {
        self.arrival / self.service
    }

    /// The distribution of the number of events in a queue with these rates that holds at most `max`.
    fn occupancy(&self, max: u64) -> Geometric {
        let excess = (self.arrival - self.service) / self.service;
        let log_ratio = if excess.abs() < 0.5 { excess.ln_1p() } else { self.arrival.ln() - self.service.ln() };
        Geometric { log_ratio, max: max as f64 }
    }

    /// The distribution of the number of events that an accepted event finds ahead of it.
    fn ahead(&self) -> Geometric {
        self.occupancy(self.buffer - 1)
    }

    /// The fraction of events that find the buffer full.
    pub fn loss(&self) -> f64 {
        self.occupancy(self.buffer).at_least(self.buffer as f64)
    }

    /// The mean number of events in the queue, including the one being served.
    pub fn mean_in_system(&self) -> f64 {
        self.occupancy(self.buffer).mean()
    }

    /// The mean number of events that are waiting to be served.
    pub fn mean_waiting(&self) -> f64 {
        self.occupancy(self.buffer).at_least(1.0) * self.ahead().mean()
    }

    /// The mean time in seconds that an accepted event waits before its service starts.
    pub fn mean_wait(&self) -> f64 {
        self.ahead().mean() / self.service
    }

    /// The mean time in seconds from an accepted event's arrival to the end of its service.
    pub fn mean_latency(&self) -> f64 {
        (self.ahead().mean() + 1.0) / self.service
    }

    /// The latency in seconds that this fraction of the accepted events stay within. `fraction` is above 0 and under 1.
    pub fn latency_quantile(&self, fraction: f64) -> f64 {
        // An event is still in the queue while the services completed since its arrival are no more than the events
        // that it found ahead. The search is over time, measured in mean service times.
        let ahead = self.ahead();
        let guess = self.ahead().mean() + 1.0;
        max_rate(guess, |services| ahead.at_least_poisson(services) > 1.0 - fraction).unwrap_or(0.0) / self.service
    }

    /// The smallest buffer that loses at most the fraction `max_loss`. Above a load of 1 there may be none.
    pub fn min_buffer(arrival: f64, service: f64, max_loss: f64) -> Option<u64> {
        // The tolerance accepts a loss that is exactly the limit, such as 0.1 at load 1.
        let is_enough = |buffer| Self { arrival, service, buffer }.loss() <= max_loss * (1.0 + 1e-14);
        min_count(is_enough).filter(|_| max_loss > 1.0 - service / arrival)
    }
}
