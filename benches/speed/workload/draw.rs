//! Draws each subscription's constants at random, so that a workload's selectivity does not depend on its size.

use fastrand::Rng;

use super::quotes::{BAND_CENTS, PRICE_CENTS, SYMBOLS, VENUES, VOLUMES, dollars, pick, symbol_name};
use super::{Kind, Shape, Workload};

/// The runs that an event starts on average in `many` and `ranges`, whatever their size.
const STARTS_PER_EVENT: f64 = 0.2;
/// The rows that an event gives on average in `filters`, whatever its size.
const ROWS_PER_EVENT: f64 = 0.03;

/// Draws the subscription at `index`. `floors` holds each symbol's lowest price in cents.
pub(super) fn shape(workload: &Workload, index: usize, floors: &[i32], rng: &mut Rng) -> Shape {
    match workload.kind {
        Kind::Sequence => Shape::Sequence { volume: 9_000, rise: 0.205, within_ms: 30_000 },
        Kind::Rebound => Shape::Rebound { volume: 8_500, rise: 0.105, within_ms: 10_000 },
        Kind::Many => one_symbol_pattern(index, workload.count, floors, rng),
        Kind::Ranges => range_pattern(workload.count, rng),
        Kind::Filters => filter(index, workload.count, floors, rng),
        Kind::Window => Shape::Window {
            venues: [VENUES[0], VENUES[1], VENUES[2]],
            volume: 6_000,
            last_volume: if workload.completes { 9_900 } else { VOLUMES[1] },
            within_ms: workload.within_ms,
        },
    }
}

fn one_symbol_pattern(index: usize, count: usize, floors: &[i32], rng: &mut Rng) -> Shape {
    let symbol = symbol_name(index % SYMBOLS);
    let floor = floors[index % SYMBOLS];
    let volumes = subrange(VOLUMES, STARTS_PER_EVENT * SYMBOLS as f64 / count.max(SYMBOLS) as f64, rng);
    let within_ms = rng.u32(10_000..=30_000);
    let volume = rng.i32(7_000..=9_000);
    match index % 3 {
        0 => Shape::Climb { symbol, volumes, rise: plus_half_a_cent(rng.i32(30..=60)), volume, within_ms },
        1 => {
            let low = floor + rng.i32(40..=90);
            Shape::Swing { symbol, volumes, low: dollars(low), high: dollars(low + rng.i32(50..=80)), within_ms }
        }
        _ => Shape::Quiet { symbol, volumes, rise: plus_half_a_cent(rng.i32(20..=50)), volume, within_ms },
    }
}

fn range_pattern(count: usize, rng: &mut Rng) -> Shape {
    let ([low, high], volumes) = rectangle(PRICE_CENTS, STARTS_PER_EVENT / count.max(10) as f64, rng);
    Shape::Ranges {
        prices: [low, high].map(dollars),
        volumes,
        then_prices: [low + rng.i32(1..=20), high + rng.i32(40..=80)].map(dollars),
        then_volumes: subrange(VOLUMES, 0.012, rng),
        within_ms: rng.u32(10_000..=30_000),
    }
}

fn filter(index: usize, count: usize, floors: &[i32], rng: &mut Rng) -> Shape {
    // Given the share of events that pass the filter's equalities, the share of those that its ranges must pass.
    let share_after = |equalities: f64| ROWS_PER_EVENT / count.max(100) as f64 / equalities;
    let one_symbol = 1.0 / SYMBOLS as f64;
    let one_venue = 1.0 / VENUES.len() as f64;
    match index % 3 {
        0 => {
            let symbol = pick(rng, SYMBOLS);
            let band = [floors[symbol], floors[symbol] + BAND_CENTS];
            let (cents, volumes) = rectangle(band, share_after(one_symbol), rng);
            Shape::Ticker { symbol: symbol_name(symbol), prices: cents.map(dollars), volumes }
        }
        1 => Shape::Basket {
            symbols: distinct(4, SYMBOLS, rng).map(symbol_name).collect(),
            venue: VENUES[pick(rng, VENUES.len())].into(),
            volumes: subrange(VOLUMES, share_after(4.0 * one_symbol * one_venue), rng),
        },
        _ => {
            let (cents, volumes) = rectangle(PRICE_CENTS, share_after(2.0 * one_venue), rng);
            let venues = distinct(2, VENUES.len(), rng).map(|venue| VENUES[venue].into()).collect();
            Shape::Screen { venues, prices: cents.map(dollars), volumes }
        }
    }
}

/// Draws a range of prices within `cents` and a range of volumes, which together cover `share` of all their pairs.
fn rectangle(cents: [i32; 2], share: f64, rng: &mut Rng) -> ([i32; 2], [i32; 2]) {
    (subrange(cents, share.sqrt(), rng), subrange(VOLUMES, share.sqrt(), rng))
}

/// Draws an inclusive range that covers `share` of the given one. Its length is rounded at random, so that even short
/// ranges cover `share` on average.
fn subrange([min, max]: [i32; 2], share: f64, rng: &mut Rng) -> [i32; 2] {
    let values = max - min + 1;
    let beyond_first = ((f64::from(values) * share + rng.f64()) as i32).clamp(1, values) - 1;
    let first = rng.i32(min..=max - beyond_first);
    [first, first + beyond_first]
}

/// Draws `count` different numbers below `choices`.
fn distinct(count: usize, choices: usize, rng: &mut Rng) -> impl Iterator<Item = usize> + use<> {
    let mut picked = std::collections::BTreeSet::new();
    while picked.len() < count {
        picked.insert(pick(rng, choices));
    }
    picked.into_iter()
}

/// Converts cents to dollars, and adds half a cent. Prices are whole cents, so no engine's rounding can decide a
/// comparison with such a difference.
fn plus_half_a_cent(cents: i32) -> f64 {
    f64::from(cents * 10 + 5) / 1_000.0
}
