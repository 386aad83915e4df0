//! One quote a millisecond, evenly over the symbols, venues and volumes. Each symbol's price wanders inside a band
//! of its own.

use std::fmt;

use fastrand::Rng;

use super::dice;

pub(super) const SYMBOLS: usize = 1_000;
pub(super) const VENUES: [&str; 8] = ["XNAS", "XNYS", "BATS", "ARCX", "EDGX", "IEXG", "XCHI", "MEMX"];
pub(super) const VOLUMES: [i32; 2] = [1, 10_000];
pub(super) const PRICE_CENTS: [i32; 2] = [2_000, 22_000];
pub(super) const BAND_CENTS: i32 = 200;
const STEP_CENTS: i32 = 25;
const FIRST_TS: i64 = 1_767_600_000_000;

/// Displays as one JSON object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Quote {
    pub(crate) ts: i64,
    pub(crate) symbol: usize,
    pub(crate) price: f64,
    pub(crate) volume: i32,
    pub(crate) venue: &'static str,
    pub(crate) trust: Option<f64>,
}

impl fmt::Display for Quote {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { ts, symbol, price, volume, venue, trust } = self;
        let symbol = symbol_name(*symbol);
        write!(out, r#"{{"ts":{ts},"symbol":"{symbol}","price":{price:?},"volume":{volume},"venue":"{venue}""#)?;
        if let Some(trust) = trust {
            write!(out, r#","trust":{trust:?}"#)?;
        }
        out.write_str("}")
    }
}

pub(crate) struct Quotes {
    dice: Rng,
    trust_dice: Option<Rng>,
    floors: Vec<i32>,
    above_floors: Vec<i32>,
    next_ts: i64,
}

impl Quotes {
    pub(super) fn new(uncertain: bool) -> Self {
        let trust_dice = uncertain.then(|| dice("trust"));
        let mut dice = dice("quotes");
        let above_floors = (0..SYMBOLS).map(|_| dice.i32(0..=BAND_CENTS)).collect();
        Self { dice, trust_dice, floors: band_floors(), above_floors, next_ts: FIRST_TS }
    }
}

impl Iterator for Quotes {
    type Item = Quote;

    fn next(&mut self) -> Option<Quote> {
        let (ts, symbol) = (self.next_ts, pick(&mut self.dice, SYMBOLS));
        self.next_ts += 1;
        let stepped = self.above_floors[symbol] + self.dice.i32(-STEP_CENTS..=STEP_CENTS);
        // Reflected at the floor, then at the ceiling.
        self.above_floors[symbol] = BAND_CENTS - (BAND_CENTS - stepped.abs()).abs();
        Some(Quote {
            ts,
            symbol,
            price: dollars(self.floors[symbol] + self.above_floors[symbol]),
            volume: self.dice.i32(VOLUMES[0]..=VOLUMES[1]),
            venue: VENUES[pick(&mut self.dice, VENUES.len())],
            trust: self.trust_dice.as_mut().map(trust),
        })
    }
}

/// Nine quotes in ten are at least 90% likely, and none is certain.
fn trust(dice: &mut Rng) -> f64 {
    let percent = if dice.u32(..10) == 0 { dice.u32(50..90) } else { dice.u32(90..100) };
    f64::from(percent) / 100.0
}

/// The lowest price of each symbol, in cents.
pub(super) fn band_floors() -> Vec<i32> {
    let mut dice = dice("bands");
    (0..SYMBOLS).map(|_| dice.i32(PRICE_CENTS[0]..=PRICE_CENTS[1] - BAND_CENTS)).collect()
}

/// `Rng::usize` would draw differently on a 32-bit machine.
pub(super) fn pick(dice: &mut Rng, choices: usize) -> usize {
    dice.u32(..choices as u32) as usize
}

pub(super) fn symbol_name(symbol: usize) -> String {
    format!("S{symbol:04}")
}

pub(super) fn dollars(cents: i32) -> f64 {
    f64::from(cents) / 100.0
}
