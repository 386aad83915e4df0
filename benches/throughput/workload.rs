//! A million seeded quotes, one a millisecond over 1,000 symbols, and the programs that read them.
//! Each symbol's price wanders inside a band of its own, 2.00 wide.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fastrand::Rng;

const EVENTS: u64 = 1_000_000;
const SYMBOLS: usize = 1_000;
const BAND_CENTS: i32 = 200;
const VENUES: [&str; 8] = ["XNAS", "XNYS", "BATS", "ARCX", "EDGX", "IEXG", "XCHI", "MEMX"];
const STREAM: &str =
    "CREATE STREAM quotes (ts TIMESTAMP FORMAT 'epoch_ms', symbol TEXT, price FLOAT, volume INT, venue TEXT);\n";
const SELECT: &str = "SELECT a.symbol, a.price AS opening, c.price AS closing";

pub(crate) fn write_all(root: &Path) -> Result<Vec<PathBuf>> {
    let mut dice = Rng::with_seed(1);
    let floors: Vec<_> = (0..SYMBOLS).map(|_| dice.i32(2_000..21_800)).collect();
    let quotes = quotes(&mut dice, &floors)?;
    let write = |(name, subscriptions): (&str, String)| {
        let folder = root.join(name);
        fs::create_dir(&folder)?;
        fs::write(folder.join("program.cepsl"), format!("{STREAM}{subscriptions}"))?;
        fs::write(folder.join("quotes.jsonl"), &quotes)?;
        Ok(folder)
    };
    [("sequence", sequence()), ("many", many(&mut dice, &floors))].into_iter().map(write).collect()
}

fn dollars(cents: i32) -> f64 {
    f64::from(cents) / 100.0
}

fn quotes(dice: &mut Rng, floors: &[i32]) -> Result<String> {
    let (mut text, mut heights) = (String::new(), vec![BAND_CENTS / 2; SYMBOLS]);
    for ts in 1_767_600_000_000..1_767_600_000_000 + EVENTS {
        let symbol = dice.usize(..SYMBOLS);
        heights[symbol] = BAND_CENTS - (BAND_CENTS - (heights[symbol] + dice.i32(-25..=25)).abs()).abs();
        let (price, volume, venue) =
            (dollars(floors[symbol] + heights[symbol]), dice.u32(1..=10_000), VENUES[dice.usize(..VENUES.len())]);
        writeln!(
            text,
            r#"{{"ts":{ts},"symbol":"S{symbol:04}","price":{price:?},"volume":{volume},"venue":"{venue}"}}"#
        )?;
    }
    Ok(text)
}

/// One keyed pattern with conditions across events. A tenth of the events start a run.
fn sequence() -> String {
    format!(
        "CREATE SUBSCRIPTION sequence AS {SELECT} FROM quotes a WHERE volume > 9000 THEN quotes b WHERE price > a.price + 0.205
         THEN quotes c WHERE price < a.price AND volume > b.volume PARTITION BY symbol WITHIN 30s;"
    )
}

/// A three-step pattern for each symbol, in three shapes. A fifth of the events start a run.
fn many(dice: &mut Rng, floors: &[i32]) -> String {
    let subscription = |(symbol, floor): (usize, &i32)| {
        let step = |alias: &str| format!("quotes {alias} WHERE symbol = 'S{symbol:04}' AND");
        let (a, b, c) = (step("a"), step("b"), step("c"));
        let (rise, volume, low) = (dollars(dice.i32(25..55)) + 0.005, dice.u32(7_000..9_000), floor + dice.i32(40..90));
        let rest = match symbol % 3 {
            0 => format!("THEN {b} price > a.price + {rise} THEN {c} price > b.price AND volume > {volume}"),
            1 => format!("THEN {b} price < {} THEN {c} price > {}", dollars(low), dollars(low + dice.i32(50..80))),
            _ => format!("THEN NOT {b} volume > {volume} THEN {c} price > a.price + {rise}"),
        };
        let (least, within) = (dice.u32(1..=8_000), dice.u32(10_000..30_000));
        format!(
            "CREATE SUBSCRIPTION many_{symbol} AS {SELECT} FROM {a} volume BETWEEN {least} AND {} {rest} WITHIN {within}ms;\n",
            least + 1_999
        )
    };
    floors.iter().enumerate().map(subscription).collect()
}
