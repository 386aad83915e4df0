//! Whether an office is occupied. A model learns from the training file, where it is told, and is then not told.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{accuracy, numbers, percent, predictions};
use crate::bench::Bench;
use crate::report::Table;

/// Light, carbon dioxide and the truth.
const FIELDS: [usize; 3] = [4, 5, 7];
const LIGHT: &str = "
    CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', lux FLOAT, co2 FLOAT, truth TEXT);
    CREATE MODEL m AS FROM s PREDICT present IS yes
    VARIABLE present (yes, no) FROM truth LEARN GIVEN (PREV(present))
    VARIABLE light (dark = TRAPEZOID(0, 0, 300, 400), bright = TRAPEZOID(300, 400, 2000, 2000)) FROM lux
      LEARN GIVEN (present)";
const AIR: &str = "
    VARIABLE air (fresh = TRAPEZOID(0, 0, 450, 700), used = TRIANGLE(450, 700, 1000),
                  stale = TRAPEZOID(700, 1000, 3000, 3000)) FROM co2
      LEARN GIVEN (present)";

fn truths(minutes: &[[f64; 3]]) -> Vec<bool> {
    minutes.iter().map(|&[.., truth]| truth == 1.0).collect()
}

/// The whole number of lux that does best on these.
fn best_threshold(minutes: &[[f64; 3]]) -> f64 {
    let mistakes = |&threshold: &u16| {
        minutes.iter().filter(|&&[lux, _, truth]| (lux > threshold.into()) != (truth == 1.0)).count()
    };
    (0..2_000).min_by_key(mistakes).unwrap_or_default().into()
}

pub(super) fn measure(bench: &Bench, folder: &Path) -> Result<Table> {
    let training = numbers(&folder.join("datatraining.txt"), FIELDS)?;
    let threshold = best_threshold(&training);
    let (plain, holding) = (format!("Light over {threshold} lux"), "The same, on the last reading that came");
    let mut table =
        Table::new(&["File", "Readings missing", &plain, holding, "Model of light", "Model of light and CO₂"]);
    for (file, missing) in
        [0.0, 0.3].into_iter().flat_map(|missing| [("datatest.txt", missing), ("datatest2.txt", missing)])
    {
        let (test, mut dice) = (numbers(&folder.join(file), FIELDS)?, fastrand::Rng::with_seed(1));
        let seen: Vec<_> = test
            .iter()
            .map(|&[lux, co2, _]| [lux, co2].map(|reading| (dice.f64() >= missing).then_some(reading)))
            .collect();
        let told = training
            .iter()
            .map(|&[lux, co2, truth]| ([Some(lux), Some(co2)], Some(if truth == 1.0 { "yes" } else { "no" })));
        let events = told.chain(seen.iter().map(|&readings| (readings, None))).enumerate();
        let events: Vec<_> =
            events.map(|(ts, ([lux, co2], truth))| json!({"ts": ts, "lux": lux, "co2": co2, "truth": truth})).collect();

        let lit = |lux: Option<f64>| f64::from(lux > Some(threshold));
        let held = seen.iter().scan(None, |last, [lux, _]| {
            *last = lux.or(*last);
            Some(lit(*last))
        });
        let modelled =
            |program: &str| predictions(bench, program, &events).map(|mut all| all.split_off(training.len()));
        let contenders = [
            seen.iter().map(|&[lux, _]| lit(lux)).collect(),
            held.collect(),
            modelled(LIGHT)?,
            modelled(&[LIGHT, AIR].concat())?,
        ];
        let scores = contenders.map(|chances: Vec<f64>| percent(accuracy(&chances, &truths(&test))));
        table.row(
            format!("{file} {missing}"),
            [format!("`{file}`"), format!("{:.0}%", 100.0 * missing)].into_iter().chain(scores),
        );
    }
    Ok(table)
}
