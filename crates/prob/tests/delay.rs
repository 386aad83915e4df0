//! Delays against the thesis's worked figures, and the searches against trying everything.

use fastrand::Rng;
use surmise_prob::{Bucket, Family, Histogram, Scalable, Shape};

const MS: i64 = 1_000;

fn histogram(buckets: &[(i64, i64, f64)]) -> Shape {
    let buckets = buckets.iter().map(|&(from, to, chance)| Bucket { from, to, chance });
    Shape::Histogram(Histogram::new(buckets.collect()).unwrap())
}

fn any_kind(dice: &mut Rng) -> Scalable {
    match dice.bool() {
        true => Scalable::Gaussian { kappa: dice.choice([0.0, 0.3, 0.8, 1.96, 5.0]).unwrap() },
        false => Scalable::Uniform { tau: dice.choice([0.5, 0.6, 0.75, 0.95, 1.0]).unwrap() },
    }
}

/// A histogram is narrow peaks far apart, so that several spreads may suit it.
fn any_shape(dice: &mut Rng) -> Shape {
    if dice.bool() {
        return any_kind(dice).at(dice.i64(0..300));
    }
    let weights: Vec<_> = (0..dice.usize(1..6)).map(|_| dice.f64().powi(2) + 0.01).collect();
    let (total, mut end) = (weights.iter().sum::<f64>(), 0);
    let bucket = |weight: &f64| {
        let from = end + dice.i64(0..150);
        end = from + dice.i64(1..20);
        (from, end, weight / total)
    };
    histogram(&weights.iter().map(bucket).collect::<Vec<_>>())
}

fn any_confidence(dice: &mut Rng) -> f64 {
    let between = dice.f64().max(1e-3);
    dice.choice([0.01, 0.5, 0.999, 1.0, between, between, between, between]).unwrap()
}

#[test]
fn the_worked_figures_of_the_thesis() {
    let normal = |kappa, sd| Scalable::Gaussian { kappa }.at(sd * MS);
    assert!((normal(0.0, 8).ge(&normal(0.0, 6), -10 * MS) - 0.841_345).abs() < 1e-6);
    let blurred = Family::Scaled(Scalable::Gaussian { kappa: 1.96 }, [0, 50 * MS]);
    assert_eq!(120 * MS + normal(1.96, 10).violation_time(&[blurred], 0.8), 155_485);

    let quick = histogram(&[(0, 10 * MS, 0.6), (10 * MS, 20 * MS, 0.3), (20 * MS, 40 * MS, 0.1)]);
    let slow =
        histogram(&[(0, 10 * MS, 0.15), (10 * MS, 20 * MS, 0.4), (20 * MS, 30 * MS, 0.3), (30 * MS, 40 * MS, 0.15)]);
    assert!((quick.ge(&slow, -10 * MS) - 0.925).abs() < 1e-12 && (quick.ge(&slow, 0) - 0.768_75).abs() < 1e-12);
    assert_eq!((210 * MS + quick.longest_gap(&slow, 0.8)) / 10, 20_859);

    let [camera, login] = [60_000, 120_000].map(|width| Scalable::Uniform { tau: 1.0 }.at(width * MS));
    assert_eq!((camera.ge(&login, 60_000 * MS), camera.longest_gap(&login, 0.75)), (0.25, 0));
    assert_eq!(camera.longest_gap(&login, 1.0), -60_000 * MS, "certainty ends at the very edge");
}

#[test]
fn a_violation_time_is_that_of_the_most_favourable_spread() {
    for seed in 0..1_500 {
        let dice = &mut Rng::with_seed(seed);
        let (known, kind, confidence, least) = (any_shape(dice), any_kind(dice), any_confidence(dice), dice.i64(0..30));
        let most = least + dice.i64(0..600);
        let time = known.violation_time(&[Family::Scaled(kind, [least, most])], confidence);
        let holds_at = |gap| (least..=most).any(|spread| known.holds(&kind.at(spread), gap, confidence));
        assert!(holds_at(time) && !holds_at(time + 1), "seed {seed}: {known:?}, {kind:?}, {confidence}");
    }
}

#[test]
fn a_violation_window_holds_every_violation_time_and_little_else() {
    for seed in 0..300 {
        let dice = &mut Rng::with_seed(seed);
        let (kind, confidence, least) = (any_kind(dice), any_confidence(dice), dice.i64(0..30));
        let most = least + dice.i64(0..200);
        let missing = [Family::Fixed(any_shape(dice)), Family::Scaled(any_kind(dice), [5, dice.i64(5..200)])];
        let missing = &missing[dice.choice([0..1, 1..2, 0..2]).unwrap()];
        let window = Family::Scaled(kind, [least, most]).violation_window(missing, confidence);
        let times: Vec<_> = (least..=most).map(|spread| kind.at(spread).violation_time(missing, confidence)).collect();
        let spare = [times.iter().min().unwrap() - window.least, window.most - times.iter().max().unwrap()];
        assert!(spare.iter().all(|spare| (0..=1).contains(spare)), "seed {seed}: {spare:?}");
    }
}

#[test]
fn stopping_early_changes_no_answer() {
    for seed in 0..5_000 {
        let dice = &mut Rng::with_seed(seed);
        let (one, other, gap, window) = (any_shape(dice), any_shape(dice), dice.i64(-400..400), dice.i64(0..300));
        let (whole, needed) = (one.ge(&other, gap - window) + other.ge(&one, -gap - window) - 1.0, dice.f64());
        match one.within(&other, gap, window, needed) {
            Some(chance) => assert!((chance - whole).abs() < 1e-12 && whole >= needed, "seed {seed}"),
            None => assert!(whole < needed, "seed {seed}"),
        }
    }
}

#[test]
fn a_narrow_delay_beside_a_very_wide_one_loses_no_digits() {
    let (narrow, wide) = (Scalable::Uniform { tau: 0.5 }.at(1), Scalable::Gaussian { kappa: 0.0 }.at(1 << 50));
    assert!((narrow.ge(&wide, -1 << 50) - 0.841_344_746).abs() < 1e-9);
    assert!((wide.longest_gap(&narrow, 0.158_655_254) as f64 / (1_i64 << 50) as f64 - 1.0).abs() < 1e-8);
}

#[test]
fn wide_bounds_hide_no_peak_of_a_histogram() {
    for seed in 0..150 {
        let dice = &mut Rng::with_seed(seed);
        let weights: Vec<_> = (0..dice.usize(3..10)).map(|_| dice.f64() + 0.05).collect();
        let (total, mut end) = (weights.iter().sum::<f64>(), 0);
        let spike = |weight: &f64| {
            end += dice.i64(2..100);
            (end - 1, end, weight / total)
        };
        let spikes = histogram(&weights.iter().map(spike).collect::<Vec<_>>());
        let tau = dice.choice([0.5, 0.6, 0.75]).unwrap();
        let (kind, confidence) = (Scalable::Uniform { tau }, tau + 0.05 * dice.f64());
        let (wide, spreads) = (Family::Scaled(kind, [0, 3_600_000 * MS]), || (0..3_000).map(|spread| kind.at(spread)));
        let time = spikes.violation_time(std::slice::from_ref(&wide), confidence);
        assert!(!spreads().any(|missing| spikes.holds(&missing, time + 1, confidence)), "seed {seed}");
        let confidence = 1.0 - tau + 0.05 * dice.f64();
        let most = wide.violation_window(&[Family::Fixed(spikes.clone())], confidence).most;
        assert!(!spreads().any(|known| known.holds(&spikes, most + 1, confidence)), "seed {seed}");
    }
}

#[test]
fn a_narrow_peak_between_two_others_is_found() {
    let starts = [(30, 0.03), (100, 0.09), (110, 0.25), (190, 0.22), (260, 0.19), (350, 0.06), (390, 0.16)];
    let known = histogram(&starts.map(|(from, chance)| (from * MS, (from + 1) * MS, chance)));
    let time = |bounds| known.violation_time(&[Family::Scaled(Scalable::Uniform { tau: 0.6 }, bounds)], 0.61);
    assert_eq!(time([0, 3_600_000 * MS]), time([260 * MS, 270 * MS]));
}

#[test]
fn a_small_product_reaches_its_confidence() {
    assert_eq!(surmise_prob::reported(0.009 * 0.01), 0.000_09);
}
