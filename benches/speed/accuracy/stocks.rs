//! Whether a share closes higher tomorrow. Each day is predicted from those before it, and only then learned.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{accuracy, mean, numbers, percent, predictions};
use crate::bench::Bench;
use crate::figures::grouped;
use crate::report::Table;

const FILES: [(&str, &str); 3] =
    [("NVDA", "nvda-1999-2014.txt"), ("ORCL", "orcl-1995-2014.txt"), ("YHOO", "yhoo-1996-2014.txt")];
const ADJUSTED_CLOSE: usize = 5;
const PROGRAM: &str = "
    CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', price FLOAT);
    CREATE SUBSCRIPTION days AS
    SELECT price - LAG(price) AS change, 100 * (price / MOVING_AVG(price, 20) - 1) AS above, RSI(price, 14) AS rsi FROM s;
    CREATE MODEL m AS FROM days
    VARIABLE level (below = TRAPEZOID(-100, -100, -3, 3), above = TRAPEZOID(-3, 3, 1000, 1000)) FROM above
    VARIABLE strength (low = TRAPEZOID(0, 0, 30, 45), stable = TRAPEZOID(30, 45, 55, 70),
                       high = TRAPEZOID(55, 70, 100, 100)) FROM rsi
    VARIABLE move (up, other) FROM CASE WHEN change > 0 THEN 'up' WHEN change <= 0 THEN 'other' END
      LEARN GIVEN (PREV(move), PREV(level), PREV(strength))
    PREDICT NEXT move IS up";

fn brier(chances: &[f64], truths: &[bool]) -> String {
    format!("{:.4}", mean(chances.iter().zip(truths).map(|(chance, &truth)| (chance - f64::from(truth)).powi(2))))
}

pub(super) fn measure(bench: &Bench, folder: &Path) -> Result<Table> {
    let mut table =
        Table::new(&["Share", "Days", "Days up", "Accuracy: model", "Base rate", "Brier score: model", "Base rate"]);
    for (share, file) in FILES {
        let prices = numbers(&folder.join(file), [ADJUSTED_CLOSE])?.concat();
        let events: Vec<_> = prices.iter().enumerate().map(|(ts, price)| json!({"ts": ts, "price": price})).collect();
        // A day's row is about the next, so the last has nothing to be compared with.
        let (model, rises) =
            (predictions(bench, PROGRAM, &events)?, Vec::from_iter(prices.windows(2).map(|days| days[1] > days[0])));
        let base = rises
            .iter()
            .zip(2..)
            .scan(1.0, |ups, (&rose, days)| Some(std::mem::replace(ups, *ups + f64::from(rose)) / f64::from(days)));
        let base: Vec<_> = base.collect();
        let shares =
            [mean(rises.iter().map(|&rose| f64::from(rose))), accuracy(&model, &rises), accuracy(&base, &rises)];
        let cells = [share.to_owned(), grouped(rises.len() as f64)].into_iter().chain(shares.map(percent));
        table.row(share, cells.chain([brier(&model, &rises), brier(&base, &rises)]));
    }
    Ok(table)
}
