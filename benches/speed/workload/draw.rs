//! Draws each subscription's constants.

use fastrand::Rng;

use super::quotes::{BAND_CENTS, PRICE_CENTS, SYMBOLS, VENUES, VOLUMES, dollars, pick, symbol_name};
use super::{Kind, Shape, Workload};

/// In `many` and `ranges`, whatever their size.
const STARTS_PER_EVENT: f64 = 0.2;
/// In `filters`, whatever its size.
const ROWS_PER_EVENT: f64 = 0.03;

pub(super) fn shape(workload: &Workload, index: usize, floors: &[i32], dice: &mut Rng) -> Shape {
    match workload.kind {
        Kind::Sequence => Shape::Sequence { volume: 9_000, rise: 0.205, within_ms: 30_000 },
        Kind::Rebound => Shape::Rebound { volume: 8_500, rise: 0.105, within_ms: 10_000 },
        Kind::Many => one_symbol_pattern(index, workload.count, floors, dice),
        Kind::Ranges => range_pattern(workload.count, dice),
        Kind::Filters => filter(index, workload.count, floors, dice),
        Kind::Window => Shape::Window {
            venues: [VENUES[0], VENUES[1], VENUES[2]],
            volume: 6_000,
            last_volume: if workload.completes { 9_900 } else { VOLUMES[1] },
            within_ms: workload.within_ms,
        },
    }
}

fn one_symbol_pattern(index: usize, count: usize, floors: &[i32], dice: &mut Rng) -> Shape {
    let (symbol, floor) = (symbol_name(index % SYMBOLS), floors[index % SYMBOLS]);
    let volumes = slice(VOLUMES, STARTS_PER_EVENT * SYMBOLS as f64 / count.max(SYMBOLS) as f64, dice);
    let (within_ms, volume) = (dice.u32(10_000..=30_000), dice.i32(7_000..=9_000));
    match index % 3 {
        0 => Shape::Climb { symbol, volumes, rise: and_a_half_cent(dice.i32(30..=60)), volume, within_ms },
        1 => {
            let low = floor + dice.i32(40..=90);
            Shape::Swing { symbol, volumes, low: dollars(low), high: dollars(low + dice.i32(50..=80)), within_ms }
        }
        _ => Shape::Quiet { symbol, volumes, rise: and_a_half_cent(dice.i32(20..=50)), volume, within_ms },
    }
}

fn range_pattern(count: usize, dice: &mut Rng) -> Shape {
    let ([low, high], volumes) = rectangle(PRICE_CENTS, STARTS_PER_EVENT / count.max(10) as f64, dice);
    Shape::Ranges {
        prices: [low, high].map(dollars),
        volumes,
        then_prices: [low + dice.i32(1..=20), high + dice.i32(40..=80)].map(dollars),
        then_volumes: slice(VOLUMES, 0.012, dice),
        within_ms: dice.u32(10_000..=30_000),
    }
}

fn filter(index: usize, count: usize, floors: &[i32], dice: &mut Rng) -> Shape {
    // The share of the events that pass its equalities which its ranges must let through.
    let share_after = |equalities: f64| ROWS_PER_EVENT / count.max(100) as f64 / equalities;
    let (one_symbol, one_venue) = (1.0 / SYMBOLS as f64, 1.0 / VENUES.len() as f64);
    match index % 3 {
        0 => {
            let symbol = pick(dice, SYMBOLS);
            let band = [floors[symbol], floors[symbol] + BAND_CENTS];
            let (cents, volumes) = rectangle(band, share_after(one_symbol), dice);
            Shape::Ticker { symbol: symbol_name(symbol), prices: cents.map(dollars), volumes }
        }
        1 => Shape::Basket {
            symbols: distinct(4, SYMBOLS, dice).map(symbol_name).collect(),
            venue: VENUES[pick(dice, VENUES.len())].into(),
            volumes: slice(VOLUMES, share_after(4.0 * one_symbol * one_venue), dice),
        },
        _ => {
            let (cents, volumes) = rectangle(PRICE_CENTS, share_after(2.0 * one_venue), dice);
            let venues = distinct(2, VENUES.len(), dice).map(|venue| VENUES[venue].into()).collect();
            Shape::Screen { venues, prices: cents.map(dollars), volumes }
        }
    }
}

/// Prices and volumes that together cover `share` of what there is.
fn rectangle(cents: [i32; 2], share: f64, dice: &mut Rng) -> ([i32; 2], [i32; 2]) {
    (slice(cents, share.sqrt(), dice), slice(VOLUMES, share.sqrt(), dice))
}

/// Its length is rounded at random, so that even short ones cover `share` on average.
fn slice([least, most]: [i32; 2], share: f64, dice: &mut Rng) -> [i32; 2] {
    let values = most - least + 1;
    let beyond_first = ((f64::from(values) * share + dice.f64()) as i32).clamp(1, values) - 1;
    let first = dice.i32(least..=most - beyond_first);
    [first, first + beyond_first]
}

fn distinct(count: usize, choices: usize, dice: &mut Rng) -> impl Iterator<Item = usize> + use<> {
    let mut picked = std::collections::BTreeSet::new();
    while picked.len() < count {
        picked.insert(pick(dice, choices));
    }
    picked.into_iter()
}

/// Prices are whole cents, so no engine's rounding can decide a comparison with such a difference.
fn and_a_half_cent(cents: i32) -> f64 {
    f64::from(cents * 10 + 5) / 1_000.0
}
