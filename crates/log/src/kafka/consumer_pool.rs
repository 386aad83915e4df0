//! Lends a few consumers to any number of short reads.
//!
//! At most [`MAX_CONSUMERS`] are open, and callers get them in the order in which they asked. A consumer is made when
//! it is first needed, and closed once it has been idle for a while.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

const MAX_CONSUMERS: usize = 4;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// A pool of consumers of the type `C`. Its owner calls `close_idle` from time to time.
pub(super) struct ConsumerPool<C> {
    state: Mutex<State<C>>,
    changed: Condvar,
}

struct State<C> {
    /// Each idle consumer, and when it was returned. The last is lent first, so that spare ones time out.
    idle: Vec<(C, Instant)>,
    lease_count: usize,
    /// The tickets of the callers that wait, oldest first.
    queue: VecDeque<u64>,
    next_ticket: u64,
}

/// The right to use one consumer. Whatever `consumer` holds when this is dropped goes back to the pool.
pub(super) struct Lease<'a, C> {
    pool: &'a ConsumerPool<C>,
    /// `None` if the holder has to make one.
    pub(super) consumer: Option<C>,
}

impl<C> ConsumerPool<C> {
    pub(super) fn new() -> Self {
        let state = State { idle: Vec::new(), lease_count: 0, queue: VecDeque::new(), next_ticket: 0 };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Waits for the caller's turn. Returns `None` if that has not come by the deadline.
    pub(super) fn lease(&self, deadline: Instant) -> Option<Lease<'_, C>> {
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.queue.push_back(ticket);
        let must_wait = |state: &mut State<C>| state.lease_count == MAX_CONSUMERS || state.queue[0] != ticket;
        self.changed.wait_while_until(&mut state, must_wait, deadline);
        let has_timed_out = must_wait(&mut state);
        state.queue.retain(|&waiting| waiting != ticket);
        self.changed.notify_all();
        if has_timed_out {
            return None;
        }
        state.lease_count += 1;
        Some(Lease { pool: self, consumer: state.idle.pop().map(|(consumer, _)| consumer) })
    }

    pub(super) fn close_idle(&self, now: Instant) {
        self.state.lock().idle.retain(|(_, since)| now < *since + IDLE_TIMEOUT);
    }
}

impl<C> Drop for Lease<'_, C> {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.lease_count -= 1;
        state.idle.extend(self.consumer.take().map(|consumer| (consumer, Instant::now())));
        self.pool.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease_all<C>(pool: &ConsumerPool<C>) -> Vec<Lease<'_, C>> {
        std::iter::from_fn(|| pool.lease(Instant::now())).collect()
    }

    #[test]
    fn a_consumer_is_reused_until_it_has_been_idle_too_long() {
        let pool = ConsumerPool::new();
        pool.lease(Instant::now()).unwrap().consumer = Some("first");
        pool.close_idle(Instant::now());
        assert_eq!(pool.lease(Instant::now()).unwrap().consumer, Some("first"));
        pool.close_idle(Instant::now() + IDLE_TIMEOUT);
        assert_eq!(pool.lease(Instant::now()).unwrap().consumer, None);
    }

    #[test]
    fn callers_beyond_the_limit_are_served_in_order() {
        let pool = &ConsumerPool::<Vec<usize>>::new();
        let mut leases = lease_all(pool);
        assert_eq!(leases.len(), MAX_CONSUMERS);
        std::thread::scope(|scope| {
            for caller in 0..5 {
                let deadline = Instant::now() + Duration::from_secs(600);
                scope.spawn(move || pool.lease(deadline).unwrap().consumer.get_or_insert_default().push(caller));
                while pool.state.lock().queue.len() <= caller {
                    std::thread::yield_now();
                }
            }
            leases.pop();
        });
        assert_eq!(lease_all(pool)[0].consumer, Some(vec![0, 1, 2, 3, 4]));
    }
}
