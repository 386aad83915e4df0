//! The forms that the workloads' subscriptions take, and the CEPSL query of each form.

use std::fmt::Debug;

use serde::Serialize;

type Prices = [f64; 2];
type Volumes = [i32; 2];

/// A subscription's form, with its constants. The peers read the names of the variants and the fields.
///
/// `Climb`, `Swing` and `Quiet` make up the workload `many`, and `Ticker`, `Basket` and `Screen` make up `filters`.
/// Each other variant is the workload of the same name.
#[derive(Serialize)]
#[serde(tag = "shape", rename_all = "snake_case")]
pub(crate) enum Shape {
    Sequence { volume: i32, rise: f64, within_ms: u32 },
    Rebound { volume: i32, rise: f64, within_ms: u32 },
    Climb { symbol: String, volumes: Volumes, rise: f64, volume: i32, within_ms: u32 },
    Swing { symbol: String, volumes: Volumes, low: f64, high: f64, within_ms: u32 },
    Quiet { symbol: String, volumes: Volumes, rise: f64, volume: i32, within_ms: u32 },
    Ranges { prices: Prices, volumes: Volumes, then_prices: Prices, then_volumes: Volumes, within_ms: u32 },
    Ticker { symbol: String, prices: Prices, volumes: Volumes },
    Basket { symbols: Vec<String>, venue: String, volumes: Volumes },
    Screen { venues: Vec<String>, prices: Prices, volumes: Volumes },
    Window { venues: [&'static str; 3], volume: i32, last_volume: i32, within_ms: u32 },
}

impl Shape {
    pub(super) fn query(&self) -> String {
        match self {
            Self::Sequence { volume, rise, within_ms } => format!(
                "{} FROM quotes a WHERE volume > {volume} THEN quotes b WHERE price > a.price + {rise} \
                 THEN quotes c WHERE price < a.price AND volume > b.volume PARTITION BY symbol WITHIN {within_ms}ms",
                select_up_to('c')
            ),
            Self::Rebound { volume, rise, within_ms } => format!(
                "{}, COUNT(b) AS falls FROM quotes a WHERE volume > {volume} NEXT quotes b+ WHERE price < PREV(price) \
                 NEXT quotes c WHERE price > LAST(b.price) + {rise} PARTITION BY symbol WITHIN {within_ms}ms EMIT ALL",
                select_up_to('c')
            ),
            Self::Climb { symbol, volumes, rise, volume, within_ms } => {
                let b = format!("price > a.price + {rise}");
                let c = format!("price > b.price AND volume > {volume}");
                on_one_symbol(symbol, volumes, "THEN", &b, &c, *within_ms)
            }
            Self::Swing { symbol, volumes, low, high, within_ms } => {
                let b = format!("price < {low:?}");
                let c = format!("price > {high:?}");
                on_one_symbol(symbol, volumes, "THEN", &b, &c, *within_ms)
            }
            Self::Quiet { symbol, volumes, rise, volume, within_ms } => {
                let b = format!("volume > {volume}");
                let c = format!("price > a.price + {rise}");
                on_one_symbol(symbol, volumes, "THEN NOT", &b, &c, *within_ms)
            }
            Self::Ranges { prices, volumes, then_prices, then_volumes, within_ms } => format!(
                "{} FROM quotes a WHERE {} THEN quotes b WHERE {} PARTITION BY symbol WITHIN {within_ms}ms",
                select_up_to('b'),
                price_and_volume_ranges(prices, volumes),
                price_and_volume_ranges(then_prices, then_volumes)
            ),
            Self::Ticker { symbol, prices, volumes } => {
                filter(&format!("symbol = '{symbol}'"), &price_and_volume_ranges(prices, volumes))
            }
            Self::Basket { symbols, venue, volumes } => {
                filter(&format!("{} AND venue = '{venue}'", in_list("symbol", symbols)), &between("volume", volumes))
            }
            Self::Screen { venues, prices, volumes } => {
                filter(&in_list("venue", venues), &price_and_volume_ranges(prices, volumes))
            }
            Self::Window { venues, volume, last_volume, within_ms } => {
                let [a, b, c] = venues.map(|venue| format!("venue = '{venue}' AND volume > {volume}"));
                format!(
                    "{} FROM quotes a WHERE {a} THEN ANY quotes b WHERE {b} THEN ANY quotes c WHERE {c} \
                     THEN ANY quotes d WHERE volume > {last_volume} WITHIN {within_ms}ms",
                    select_up_to('d')
                )
            }
        }
    }
}

/// The `SELECT` clause of a pattern whose first step is `a` and whose last step is `last`.
fn select_up_to(last: char) -> String {
    format!("SELECT a.symbol, a.price AS opening, {last}.price AS closing")
}

/// A pattern of three steps on one symbol. `b` and `c` are the conditions of the later steps, and `connector` goes
/// before step `b`.
fn on_one_symbol(symbol: &str, volumes: &Volumes, connector: &str, b: &str, c: &str, within_ms: u32) -> String {
    let select = select_up_to('c');
    let on_symbol = format!("WHERE symbol = '{symbol}' AND");
    let a = between("volume", volumes);
    format!(
        "{select} FROM quotes a {on_symbol} {a} {connector} quotes b {on_symbol} {b} THEN quotes c {on_symbol} {c} WITHIN {within_ms}ms"
    )
}

fn filter(equalities: &str, ranges: &str) -> String {
    format!("SELECT symbol, price, volume FROM quotes WHERE {equalities} AND {ranges}")
}

fn price_and_volume_ranges(prices: &Prices, volumes: &Volumes) -> String {
    format!("{} AND {}", between("price", prices), between("volume", volumes))
}

fn between(column: &str, [low, high]: &[impl Debug; 2]) -> String {
    format!("{column} BETWEEN {low:?} AND {high:?}")
}

fn in_list(column: &str, texts: &[String]) -> String {
    format!("{column} IN ('{}')", texts.join("', '"))
}
