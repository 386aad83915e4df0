//! Checks the M/M/1/B formulas against plain sums over all states, and against a simulated queue.

use std::collections::VecDeque;

use surmise_capacity::{MAX_BUFFER, Queue};

#[track_caller]
fn assert_close(actual: f64, expected: f64, tolerance: f64, queue: Queue) {
    assert!((actual - expected).abs() <= tolerance * expected.abs(), "{actual} for {expected} in {queue:?}");
}

#[test]
fn the_means_are_the_sums_over_all_states() {
    let near_one = [1e-15, 1e-9, 1e-6, 1e-4, 1e-2].into_iter().flat_map(|off| [1.0 - off, 1.0 + off]);
    for load in near_one.chain([1e-9, 0.3, 1.0, 2.0]) {
        for buffer in [1, 2, 9, 50, 700] {
            let queue = Queue { arrival: 7.0 * load, service: 7.0, buffer };
            let weight = |n: u64| f64::powi(load, n as i32);
            let mean = |of: &dyn Fn(u64) -> u64| {
                (0..=buffer).map(|n| of(n) as f64 * weight(n)).sum::<f64>() / (0..=buffer).map(weight).sum::<f64>()
            };
            assert_close(queue.loss(), mean(&|n| u64::from(n == buffer)), 1e-10, queue);
            assert_close(queue.mean_in_system(), mean(&|n| n), 1e-10, queue);
            assert_close(queue.mean_waiting(), mean(&|n| n.saturating_sub(1)), 1e-10, queue);
            assert_close(
                queue.mean_latency() * queue.arrival * mean(&|n| u64::from(n < buffer)),
                mean(&|n| n),
                1e-10,
                queue,
            );
        }
    }
}

#[test]
fn a_simulated_queue_agrees() {
    for (arrival, buffer) in [(5.0, 3), (8.0, 5), (8.0, 1_000), (10.0, 20), (15.0, 20)] {
        let queue = Queue { arrival, service: 10.0, buffer };
        let mut rng = fastrand::Rng::with_seed(buffer);
        let mut exponential = |rate: f64| -(1.0 - rng.f64()).ln() / rate;
        let mut now = 0.0;
        let mut departures = VecDeque::<f64>::new();
        let mut latencies = Vec::new();
        let mut total_in_system = 0;
        const EVENTS: usize = 2_000_000;
        for _ in 0..EVENTS {
            now += exponential(arrival);
            while departures.pop_front_if(|departure| *departure <= now).is_some() {}
            total_in_system += departures.len();
            if (departures.len() as u64) < buffer {
                let departure = departures.back().unwrap_or(&now) + exponential(queue.service);
                departures.push_back(departure);
                latencies.push(departure - now);
            }
        }
        assert!((1.0 - latencies.len() as f64 / EVENTS as f64 - queue.loss()).abs() < 0.002, "{queue:?}");
        assert_close(total_in_system as f64 / EVENTS as f64, queue.mean_in_system(), 0.02, queue);
        assert_close(latencies.iter().sum::<f64>() / latencies.len() as f64, queue.mean_latency(), 0.02, queue);
        for fraction in [0.5, 0.9, 0.99] {
            let index = (fraction * latencies.len() as f64) as usize;
            assert_close(
                *latencies.select_nth_unstable_by(index, f64::total_cmp).1,
                queue.latency_quantile(fraction),
                0.04,
                queue,
            );
        }
    }
}

#[test]
fn a_huge_buffer_gives_the_known_limits() {
    for buffer in [10_000_000, MAX_BUFFER] {
        let size = buffer as f64;
        let at = |arrival| Queue { arrival, service: 1.0, buffer };
        assert_close(at(0.9).latency_quantile(0.99), 100_f64.ln() / 0.1, 1e-8, at(0.9));
        assert_close(at(1.0).latency_quantile(0.9), 0.9 * size, 1e-6, at(1.0));
        assert_close(at(1.0).loss(), 1.0 / (size + 1.0), 1e-12, at(1.0));
        assert_close(at(3.0).latency_quantile(0.99), size + 2.326 * size.sqrt(), 1e-5, at(3.0));
        assert_close(at(3.0).mean_in_system(), size - 0.5, 1e-12, at(3.0));
        assert_close(at(3.0).loss(), 2.0 / 3.0, 1e-12, at(3.0));
    }
}

#[test]
fn the_min_buffer_is_just_enough() {
    let cases = [(900.0, 0.001), (1_000.0, 0.1), (1.0, 0.5), (2_000.0, 0.6), (2_000.0, 0.5), (2_000.0, 0.1)];
    let buffers = cases.map(|(arrival, loss)| Queue::min_buffer(arrival, 1_000.0, loss));
    assert_eq!(buffers, [Some(44), Some(9), Some(1), Some(2), None, None]);
}
