//! Checks that every point of a similarity region has the verdict of the measurements that the region was made for, and
//! checks a constraint's probability against sampling.

use fastrand::Rng;
use surmise_event::NoiseShape;
use surmise_spmon::{Measurement, ObjectRegion, RangeConstraint, RegionWeights, similarity_regions};

/// A uniformly random number in the interval.
fn random_between([low, high]: [f64; 2], rng: &mut Rng) -> f64 {
    low + (high - low) * rng.f64()
}

/// A random constraint and two measurements, at a random order of magnitude.
fn random_case(rng: &mut Rng) -> (RangeConstraint, [Measurement; 2]) {
    let shape = if rng.bool() { NoiseShape::Gaussian } else { NoiseShape::Uniform };
    let scale = 10_f64.powi(rng.i32(-3..6));
    let offset = if rng.u8(..4) == 0 { 1e4 } else { 0.0 };
    let low = random_between([-60.0, 20.0], rng);
    let high = low + random_between([0.0, 80.0], rng);
    let any = random_between([0.01, 0.99], rng);
    let confidence = rng.choice([any, any, any, 0.5, 1.0, 1e-6]).unwrap();
    let measurements = [(); 2].map(|()| Measurement {
        value: scale * (offset + random_between([-50.0, 50.0], rng)),
        spread: if rng.u8(..8) == 0 { 0.0 } else { scale * random_between([0.0, 6.0], rng).powi(2) },
    });
    (RangeConstraint { shape, low: scale * low, high: scale * high, confidence }, measurements)
}

/// A random point of the region, which must contain `centre`. It is usually on a boundary, where a mistake would show
/// first. An infinite boundary is replaced by a point at a random distance.
fn random_point(region: ObjectRegion, centre: Measurement, rng: &mut Rng) -> Measurement {
    let mut pick = |[low, high]: [f64; 2], centre: f64| {
        assert!(low <= centre && centre <= high, "{region:?} leaves out {centre}");
        let far = 10_f64.powf(random_between([-3.0, 9.0], rng));
        let ends =
            [if low.is_finite() { low } else { centre - far }, if high.is_finite() { high } else { centre + far }];
        let within = random_between(ends, rng).clamp(low, high);
        rng.choice([ends[0], ends[1], within]).unwrap()
    };
    Measurement { value: pick(region.value, centre.value), spread: pick(region.spread, centre.spread) }
}

fn is_satisfied(constraint: RangeConstraint, measurements: [Measurement; 2]) -> bool {
    constraint.satisfaction(measurements) >= constraint.confidence
}

#[test]
fn every_point_of_a_region_has_the_same_verdict() {
    // How many regions were found for violated and for satisfied constraints.
    let mut found = [0, 0];
    for seed in 0..6_000 {
        let rng = &mut Rng::with_seed(seed);
        let (constraint, mut measurements) = random_case(rng);
        let has_spread = f64::from(rng.bool());
        let mut weights = [(); 2].map(|()| RegionWeights {
            value: random_between([1.0, 20.0], rng),
            spread: has_spread * random_between([1.0, 20.0], rng),
        });
        if rng.u8(..3) == 0 {
            // A constraint on a single object.
            measurements[1] = Measurement::default();
            weights[1] = RegionWeights::default();
        }
        let Some(object_regions) = similarity_regions(constraint, measurements, weights) else { continue };
        found[usize::from(is_satisfied(constraint, measurements))] += 1;
        for _ in 0..200 {
            let point = [0, 1].map(|side| random_point(object_regions[side], measurements[side], rng));
            assert_eq!(
                is_satisfied(constraint, point),
                is_satisfied(constraint, measurements),
                "seed {seed}: {point:?} in {object_regions:?}"
            );
        }
    }
    assert!(found[0] + found[1] > 5_900 && found[1] > 800, "{found:?}");
}

#[test]
fn with_fixed_noise_a_region_reaches_to_where_the_verdict_changes() {
    let constraint = RangeConstraint { shape: NoiseShape::Gaussian, low: -40.0, high: 20.0, confidence: 0.4 };
    let measurements = [Measurement { value: 10.0, spread: 3.0 }, Measurement { value: 5.0, spread: 1.5 }];
    let weights = [3.0, 1.0].map(|value| RegionWeights { value, spread: 0.0 });
    let [first, second] = similarity_regions(constraint, measurements, weights).unwrap();
    for (end, outwards) in [(0, -1e-4), (1, 1e-4)] {
        let corner = |beyond: f64| {
            [
                Measurement { value: first.value[end] + beyond, ..measurements[0] },
                Measurement { value: second.value[1 - end], ..measurements[1] },
            ]
        };
        assert!(is_satisfied(constraint, corner(0.0)) && !is_satisfied(constraint, corner(outwards)));
    }
    let width = |region: ObjectRegion| region.value[1] - region.value[0];
    assert!((width(first) / width(second) - 3.0).abs() < 1e-9, "the room is shared by weight");
}

#[test]
fn a_probability_is_the_fraction_of_random_noises_that_pass() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let (constraint, measurements) = random_case(rng);
        let mut actual = |Measurement { value, spread }| match constraint.shape {
            NoiseShape::Uniform => value + spread * (rng.f64() - 0.5),
            NoiseShape::Gaussian => {
                value + spread * (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
            }
        };
        let passes =
            |_: &i32| (constraint.low..=constraint.high).contains(&(actual(measurements[0]) - actual(measurements[1])));
        let fraction = (0..20_000).filter(passes).count() as f64 / 20_000.0;
        assert!((fraction - constraint.satisfaction(measurements)).abs() < 0.015, "seed {seed}: {fraction}");
    }
}
