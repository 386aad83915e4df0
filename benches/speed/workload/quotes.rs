//! Generates stock quotes: one a millisecond, spread evenly over the symbols, venues and volumes. Each symbol's price
//! is a random walk inside a band of its own.

use std::fmt;

use fastrand::Rng;

use super::seeded_rng;

pub(super) const SYMBOLS: usize = 1_000;
pub(super) const VENUES: [&str; 8] = ["XNAS", "XNYS", "BATS", "ARCX", "EDGX", "IEXG", "XCHI", "MEMX"];
pub(super) const VOLUMES: [i32; 2] = [1, 10_000];
pub(super) const PRICE_CENTS: [i32; 2] = [2_000, 22_000];
/// The width of each symbol's band of prices.
pub(super) const BAND_CENTS: i32 = 200;
const MAX_STEP_CENTS: i32 = 25;
pub(super) const FIRST_TS: i64 = 1_767_600_000_000;

/// One event of the stream `quotes`. It displays as a JSON object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Quote {
    pub(crate) ts: i64,
    pub(crate) symbol: usize,
    pub(crate) price: f64,
    pub(crate) volume: i32,
    pub(crate) venue: &'static str,
    /// The quote's probability, in an uncertain workload.
    pub(crate) trust: Option<f64>,
}

impl Quote {
    /// A quote that only moves time, since no subscription takes its symbol, its price or its volume.
    pub(crate) fn unwanted(ts: i64) -> Self {
        Self { ts, symbol: SYMBOLS, price: 0.0, volume: 0, venue: VENUES[0], trust: None }
    }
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

/// An endless, seeded iterator of quotes.
pub(crate) struct Quotes {
    rng: Rng,
    trust_rng: Option<Rng>,
    /// The bottom of each symbol's band, in cents.
    floors: Vec<i32>,
    /// How far each symbol's price is above its floor, in cents.
    above_floors: Vec<i32>,
    next_ts: i64,
}

impl Quotes {
    pub(super) fn new(uncertain: bool) -> Self {
        let trust_rng = uncertain.then(|| seeded_rng("trust"));
        let mut rng = seeded_rng("quotes");
        let above_floors = (0..SYMBOLS).map(|_| rng.i32(0..=BAND_CENTS)).collect();
        Self { rng, trust_rng, floors: band_floors(), above_floors, next_ts: FIRST_TS }
    }
}

impl Iterator for Quotes {
    type Item = Quote;

    fn next(&mut self) -> Option<Quote> {
        let ts = self.next_ts;
        let symbol = pick(&mut self.rng, SYMBOLS);
        self.next_ts += 1;
        let stepped = self.above_floors[symbol] + self.rng.i32(-MAX_STEP_CENTS..=MAX_STEP_CENTS);
        // The step is reflected at the band's floor, and then at its ceiling.
        self.above_floors[symbol] = BAND_CENTS - (BAND_CENTS - stepped.abs()).abs();
        Some(Quote {
            ts,
            symbol,
            price: dollars(self.floors[symbol] + self.above_floors[symbol]),
            volume: self.rng.i32(VOLUMES[0]..=VOLUMES[1]),
            venue: VENUES[pick(&mut self.rng, VENUES.len())],
            trust: self.trust_rng.as_mut().map(trust),
        })
    }
}

/// Draws a quote's probability. Nine quotes in ten are at least 90% likely, and none is certain.
fn trust(rng: &mut Rng) -> f64 {
    let percent = if rng.u32(..10) == 0 { rng.u32(50..90) } else { rng.u32(90..100) };
    f64::from(percent) / 100.0
}

/// The lowest price of each symbol, in cents.
pub(super) fn band_floors() -> Vec<i32> {
    let mut rng = seeded_rng("bands");
    (0..SYMBOLS).map(|_| rng.i32(PRICE_CENTS[0]..=PRICE_CENTS[1] - BAND_CENTS)).collect()
}

/// Draws an index below `choices`. `Rng::usize` would draw differently on a 32-bit machine.
pub(super) fn pick(rng: &mut Rng, choices: usize) -> usize {
    rng.u32(..choices as u32) as usize
}

pub(crate) fn symbol_name(symbol: usize) -> String {
    format!("S{symbol:04}")
}

pub(super) fn dollars(cents: i32) -> f64 {
    f64::from(cents) / 100.0
}
