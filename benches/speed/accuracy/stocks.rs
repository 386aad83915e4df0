//! Predicts whether a share closes higher tomorrow, with a model and with the base rate. Each day is predicted from the
//! days before it, and only then learned.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{accuracy, mean, percent, predictions, read_numbers};
use crate::bench::Bench;
use crate::figures::with_commas;
use crate::report::Table;

const FILES: [(&str, &str); 3] =
    [("NVDA", "nvda-1999-2014.txt"), ("ORCL", "orcl-1995-2014.txt"), ("YHOO", "yhoo-1996-2014.txt")];
/// The index of the column with the adjusted closing price.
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

/// The mean squared error of the probabilities, as a table cell.
fn brier_score(probabilities: &[f64], truths: &[bool]) -> String {
    format!(
        "{:.4}",
        mean(probabilities.iter().zip(truths).map(|(probability, &truth)| (probability - f64::from(truth)).powi(2)))
    )
}

pub(super) fn measure(bench: &Bench, folder: &Path) -> Result<Table> {
    let mut table =
        Table::new(&["Share", "Days", "Days up", "Accuracy: model", "Base rate", "Brier score: model", "Base rate"]);
    for (share, file) in FILES {
        let prices = read_numbers(&folder.join(file), [ADJUSTED_CLOSE])?.concat();
        let events: Vec<_> = prices.iter().enumerate().map(|(ts, price)| json!({"ts": ts, "price": price})).collect();
        // A day's row predicts the next day, so the last row has nothing to be compared with.
        let model = predictions(bench, PROGRAM, &events)?;
        let rises = Vec::from_iter(prices.windows(2).map(|days| days[1] > days[0]));
        // A day's base rate is the share of rises before it, smoothed by Laplace's rule of succession.
        let base_rates = rises.iter().zip(2..).scan(1.0, |ups, (&rose, days)| {
            let base_rate = *ups / f64::from(days);
            *ups += f64::from(rose);
            Some(base_rate)
        });
        let base_rates: Vec<_> = base_rates.collect();
        let shares =
            [mean(rises.iter().map(|&rose| f64::from(rose))), accuracy(&model, &rises), accuracy(&base_rates, &rises)];
        let cells = [share.to_owned(), with_commas(rises.len() as f64)].into_iter().chain(shares.map(percent));
        table.row(share, cells.chain([brier_score(&model, &rises), brier_score(&base_rates, &rises)]));
    }
    Ok(table)
}
