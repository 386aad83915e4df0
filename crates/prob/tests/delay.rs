//! Checks delay distributions against the worked figures of the thesis on Ptmon, and the searches for violation times
//! against brute force.

use fastrand::Rng;
use surmise_prob::{Bucket, DelayDistribution, DelayFamily, Histogram, ScalableDelay};

const MS: i64 = 1_000;

/// Each bucket is its start, its end and its probability.
fn histogram(buckets: &[(i64, i64, f64)]) -> DelayDistribution {
    let buckets = buckets.iter().map(|&(from, to, mass)| Bucket { from, to, probability: mass });
    DelayDistribution::Histogram(Histogram::new(buckets.collect()).unwrap())
}

fn random_kind(rng: &mut Rng) -> ScalableDelay {
    if rng.bool() {
        ScalableDelay::Gaussian { kappa: rng.choice([0.0, 0.3, 0.8, 1.96, 5.0]).unwrap() }
    } else {
        ScalableDelay::Uniform { tau: rng.choice([0.5, 0.6, 0.75, 0.95, 1.0]).unwrap() }
    }
}

/// The histograms have narrow peaks far apart, so that a search over spreads meets several local maxima.
fn random_delay(rng: &mut Rng) -> DelayDistribution {
    if rng.bool() {
        return random_kind(rng).with_spread(rng.i64(0..300));
    }
    let weights: Vec<_> = (0..rng.usize(1..6)).map(|_| rng.f64().powi(2) + 0.01).collect();
    let total = weights.iter().sum::<f64>();
    let mut end = 0;
    let bucket = |weight: &f64| {
        let from = end + rng.i64(0..150);
        end = from + rng.i64(1..20);
        (from, end, weight / total)
    };
    histogram(&weights.iter().map(bucket).collect::<Vec<_>>())
}

fn random_confidence(rng: &mut Rng) -> f64 {
    let between = rng.f64().max(1e-3);
    rng.choice([0.01, 0.5, 0.999, 1.0, between, between, between, between]).unwrap()
}

#[test]
fn the_worked_figures_of_the_thesis() {
    let normal = |kappa, sd| ScalableDelay::Gaussian { kappa }.with_spread(sd * MS);
    assert!((normal(0.0, 8).probability_no_earlier(&normal(0.0, 6), -10 * MS) - 0.841_345).abs() < 1e-6);
    let scaled = DelayFamily::Scaled(ScalableDelay::Gaussian { kappa: 1.96 }, [0, 50 * MS]);
    assert_eq!(120 * MS + normal(1.96, 10).violation_time(&[scaled], 0.8), 155_485);

    let quick = histogram(&[(0, 10 * MS, 0.6), (10 * MS, 20 * MS, 0.3), (20 * MS, 40 * MS, 0.1)]);
    let slow =
        histogram(&[(0, 10 * MS, 0.15), (10 * MS, 20 * MS, 0.4), (20 * MS, 30 * MS, 0.3), (30 * MS, 40 * MS, 0.15)]);
    assert!(
        (quick.probability_no_earlier(&slow, -10 * MS) - 0.925).abs() < 1e-12
            && (quick.probability_no_earlier(&slow, 0) - 0.768_75).abs() < 1e-12
    );
    assert_eq!((210 * MS + quick.max_gap(&slow, 0.8)) / 10, 20_859);

    let [camera, login] = [60_000, 120_000].map(|width| ScalableDelay::Uniform { tau: 1.0 }.with_spread(width * MS));
    assert_eq!((camera.probability_no_earlier(&login, 60_000 * MS), camera.max_gap(&login, 0.75)), (0.25, 0));
    assert_eq!(camera.max_gap(&login, 1.0), -60_000 * MS, "certainty ends at the very edge");
}

#[test]
fn a_violation_time_is_that_of_the_most_favourable_spread() {
    for seed in 0..1_500 {
        let rng = &mut Rng::with_seed(seed);
        let known = random_delay(rng);
        let kind = random_kind(rng);
        let confidence = random_confidence(rng);
        let min_spread = rng.i64(0..30);
        let max_spread = min_spread + rng.i64(0..600);
        let time = known.violation_time(&[DelayFamily::Scaled(kind, [min_spread, max_spread])], confidence);
        let holds_at = |gap| {
            (min_spread..=max_spread).any(|spread| known.is_no_earlier(&kind.with_spread(spread), gap, confidence))
        };
        assert!(holds_at(time) && !holds_at(time + 1), "seed {seed}: {known:?}, {kind:?}, {confidence}");
    }
}

#[test]
fn a_violation_window_holds_every_violation_time_and_little_else() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let kind = random_kind(rng);
        let confidence = random_confidence(rng);
        let min_spread = rng.i64(0..30);
        let max_spread = min_spread + rng.i64(0..200);
        let missing =
            [DelayFamily::Fixed(random_delay(rng)), DelayFamily::Scaled(random_kind(rng), [5, rng.i64(5..200)])];
        let missing = &missing[rng.choice([0..1, 1..2, 0..2]).unwrap()];
        let window = DelayFamily::Scaled(kind, [min_spread, max_spread]).violation_window(missing, confidence);
        let times: Vec<_> = (min_spread..=max_spread)
            .map(|spread| kind.with_spread(spread).violation_time(missing, confidence))
            .collect();
        let slack = [times.iter().min().unwrap() - window.min, window.max - times.iter().max().unwrap()];
        assert!(slack.iter().all(|slack| (0..=1).contains(slack)), "seed {seed}: {slack:?}");
    }
}

#[test]
fn stopping_early_changes_no_answer() {
    for seed in 0..5_000 {
        let rng = &mut Rng::with_seed(seed);
        let one = random_delay(rng);
        let other = random_delay(rng);
        let gap = rng.i64(-400..400);
        let window = rng.i64(0..300);
        let expected =
            one.probability_no_earlier(&other, gap - window) + other.probability_no_earlier(&one, -gap - window) - 1.0;
        let needed = rng.f64();
        match one.probability_within(&other, gap, window, needed) {
            Some(probability) => assert!((probability - expected).abs() < 1e-12 && expected >= needed, "seed {seed}"),
            None => assert!(expected < needed, "seed {seed}"),
        }
    }
}

#[test]
fn a_narrow_delay_beside_a_very_wide_one_loses_no_digits() {
    let narrow = ScalableDelay::Uniform { tau: 0.5 }.with_spread(1);
    let wide = ScalableDelay::Gaussian { kappa: 0.0 }.with_spread(1 << 50);
    assert!((narrow.probability_no_earlier(&wide, -1 << 50) - 0.841_344_746).abs() < 1e-9);
    assert!((wide.max_gap(&narrow, 0.158_655_254) as f64 / (1_i64 << 50) as f64 - 1.0).abs() < 1e-8);
}

#[test]
fn wide_bounds_hide_no_peak_of_a_histogram() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let weights: Vec<_> = (0..rng.usize(3..10)).map(|_| rng.f64() + 0.05).collect();
        let total = weights.iter().sum::<f64>();
        let mut end = 0;
        let spike = |weight: &f64| {
            end += rng.i64(2..100);
            (end - 1, end, weight / total)
        };
        let spikes = histogram(&weights.iter().map(spike).collect::<Vec<_>>());
        let tau = rng.choice([0.5, 0.6, 0.75]).unwrap();
        let kind = ScalableDelay::Uniform { tau };
        let confidence = tau + 0.05 * rng.f64();
        let wide = DelayFamily::Scaled(kind, [0, 3_600_000 * MS]);
        let spreads = || (0..3_000).map(|spread| kind.with_spread(spread));
        let time = spikes.violation_time(std::slice::from_ref(&wide), confidence);
        assert!(!spreads().any(|missing| spikes.is_no_earlier(&missing, time + 1, confidence)), "seed {seed}");
        let confidence = 1.0 - tau + 0.05 * rng.f64();
        let max_time = wide.violation_window(&[DelayFamily::Fixed(spikes.clone())], confidence).max;
        assert!(!spreads().any(|known| known.is_no_earlier(&spikes, max_time + 1, confidence)), "seed {seed}");
    }
}

#[test]
fn a_narrow_peak_between_two_others_is_found() {
    let starts = [(30, 0.03), (100, 0.09), (110, 0.25), (190, 0.22), (260, 0.19), (350, 0.06), (390, 0.16)];
    let known = histogram(&starts.map(|(from, probability)| (from * MS, (from + 1) * MS, probability)));
    let time = |bounds| known.violation_time(&[DelayFamily::Scaled(ScalableDelay::Uniform { tau: 0.6 }, bounds)], 0.61);
    assert_eq!(time([0, 3_600_000 * MS]), time([260 * MS, 270 * MS]));
}

#[test]
fn a_small_product_reaches_its_confidence() {
    assert_eq!(surmise_prob::round_probability(0.009 * 0.01), 0.000_09);
}
