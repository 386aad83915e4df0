//! Every point of a region has the verdict of the measures that it was made for.

use fastrand::Rng;
use surmise_event::NoiseShape;
use surmise_spmon::{Measure, Patch, Test, Weights, similar};

fn between([low, high]: [f64; 2], dice: &mut Rng) -> f64 {
    low + (high - low) * dice.f64()
}

fn draw(dice: &mut Rng) -> (Test, [Measure; 2]) {
    let shape = if dice.bool() { NoiseShape::Gaussian } else { NoiseShape::Uniform };
    let (scale, offset) = (10_f64.powi(dice.i32(-3..6)), if dice.u8(..4) == 0 { 1e4 } else { 0.0 });
    let low = between([-60.0, 20.0], dice);
    let (high, any) = (low + between([0.0, 80.0], dice), between([0.01, 0.99], dice));
    let confidence = dice.choice([any, any, any, 0.5, 1.0, 1e-6]).unwrap();
    let measures = [(); 2].map(|()| Measure {
        value: scale * (offset + between([-50.0, 50.0], dice)),
        spread: if dice.u8(..8) == 0 { 0.0 } else { scale * between([0.0, 6.0], dice).powi(2) },
    });
    (Test { shape, low: scale * low, high: scale * high, confidence }, measures)
}

/// Mostly an end, as a mistake would show there first. An end that is infinite stands for any distance.
fn inside(patch: Patch, centre: Measure, dice: &mut Rng) -> Measure {
    let mut pick = |[low, high]: [f64; 2], centre: f64| {
        assert!(low <= centre && centre <= high, "{patch:?} leaves out {centre}");
        let far = 10_f64.powf(between([-3.0, 9.0], dice));
        let ends =
            [if low.is_finite() { low } else { centre - far }, if high.is_finite() { high } else { centre + far }];
        let within = between(ends, dice).clamp(low, high);
        dice.choice([ends[0], ends[1], within]).unwrap()
    };
    Measure { value: pick(patch.value, centre.value), spread: pick(patch.spread, centre.spread) }
}

fn verdict(test: Test, measures: [Measure; 2]) -> bool {
    test.satisfaction(measures) >= test.confidence
}

#[test]
fn every_point_of_a_region_has_the_same_verdict() {
    let mut regions = [0, 0];
    for seed in 0..6_000 {
        let dice = &mut Rng::with_seed(seed);
        let ((test, mut measures), has_spread) = (draw(dice), f64::from(dice.bool()));
        let mut weights = [(); 2]
            .map(|()| Weights { value: between([1.0, 20.0], dice), spread: has_spread * between([1.0, 20.0], dice) });
        if dice.u8(..3) == 0 {
            (measures[1], weights[1]) = Default::default();
        }
        let Some(patches) = similar(test, measures, weights) else { continue };
        regions[usize::from(verdict(test, measures))] += 1;
        for _ in 0..200 {
            let point = [0, 1].map(|side| inside(patches[side], measures[side], dice));
            assert_eq!(verdict(test, point), verdict(test, measures), "seed {seed}: {point:?} in {patches:?}");
        }
    }
    assert!(regions[0] + regions[1] > 5_900 && regions[1] > 800, "{regions:?}");
}

#[test]
fn with_fixed_noise_a_region_reaches_to_where_the_verdict_changes() {
    let test = Test { shape: NoiseShape::Gaussian, low: -40.0, high: 20.0, confidence: 0.4 };
    let measures = [Measure { value: 10.0, spread: 3.0 }, Measure { value: 5.0, spread: 1.5 }];
    let weights = [3.0, 1.0].map(|value| Weights { value, spread: 0.0 });
    let [first, second] = similar(test, measures, weights).unwrap();
    for (end, outwards) in [(0, -1e-4), (1, 1e-4)] {
        let corner = |beyond: f64| {
            [
                Measure { value: first.value[end] + beyond, ..measures[0] },
                Measure { value: second.value[1 - end], ..measures[1] },
            ]
        };
        assert!(verdict(test, corner(0.0)) && !verdict(test, corner(outwards)));
    }
    let width = |patch: Patch| patch.value[1] - patch.value[0];
    assert!((width(first) / width(second) - 3.0).abs() < 1e-9, "the room is shared by weight");
}

#[test]
fn a_chance_is_the_share_of_random_noises_that_pass() {
    for seed in 0..100 {
        let dice = &mut Rng::with_seed(seed);
        let (test, measures) = draw(dice);
        let mut actual = |Measure { value, spread }| match test.shape {
            NoiseShape::Uniform => value + spread * (dice.f64() - 0.5),
            NoiseShape::Gaussian => {
                value + spread * (-2.0 * (1.0 - dice.f64()).ln()).sqrt() * (std::f64::consts::TAU * dice.f64()).cos()
            }
        };
        let passes = |_: &i32| (test.low..=test.high).contains(&(actual(measures[0]) - actual(measures[1])));
        let share = (0..20_000).filter(passes).count() as f64 / 20_000.0;
        assert!((share - test.satisfaction(measures)).abs() < 0.015, "seed {seed}: {share}");
    }
}
