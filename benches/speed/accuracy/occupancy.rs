//! Predicts whether an office is occupied, with models and with a plain threshold on light. A model learns from the
//! labelled training file, and then gets the test file without its labels.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{accuracy, percent, predictions, read_numbers};
use crate::bench::Bench;
use crate::report::Table;

/// The indexes of the columns for light, carbon dioxide and the label, which is 1 if the office is occupied.
const FIELDS: [usize; 3] = [4, 5, 7];
/// A model that uses only the light sensor.
const LIGHT_MODEL: &str = "
    CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', lux FLOAT, co2 FLOAT, truth TEXT);
    CREATE MODEL m AS FROM s PREDICT present IS yes
    VARIABLE present (yes, no) FROM truth LEARN GIVEN (PREV(present))
    VARIABLE light (dark = TRAPEZOID(0, 0, 300, 400), bright = TRAPEZOID(300, 400, 2000, 2000)) FROM lux
      LEARN GIVEN (present)";
/// A variable that adds the carbon dioxide sensor to the model.
const AIR_VARIABLE: &str = "
    VARIABLE air (fresh = TRAPEZOID(0, 0, 450, 700), used = TRIANGLE(450, 700, 1000),
                  stale = TRAPEZOID(700, 1000, 3000, 3000)) FROM co2
      LEARN GIVEN (present)";

fn truths(readings: &[[f64; 3]]) -> Vec<bool> {
    readings.iter().map(|&[.., truth]| truth == 1.0).collect()
}

/// The whole number of lux that misclassifies the fewest of these readings.
fn best_threshold(readings: &[[f64; 3]]) -> f64 {
    let mistakes = |&threshold: &u16| {
        readings.iter().filter(|&&[lux, _, truth]| (lux > threshold.into()) != (truth == 1.0)).count()
    };
    (0..2_000).min_by_key(mistakes).unwrap_or_default().into()
}

/// Scores each predictor on both test files, with all readings and with 30% of them missing.
pub(super) fn measure(bench: &Bench, folder: &Path) -> Result<Table> {
    let training = read_numbers(&folder.join("datatraining.txt"), FIELDS)?;
    let threshold = best_threshold(&training);
    let threshold_label = format!("Light over {threshold} lux");
    let last_reading_label = "The same, on the last reading that came";
    let mut table = Table::new(&[
        "File",
        "Readings missing",
        &threshold_label,
        last_reading_label,
        "Model of light",
        "Model of light and CO₂",
    ]);
    for (file, missing) in
        [0.0, 0.3].into_iter().flat_map(|missing| [("datatest.txt", missing), ("datatest2.txt", missing)])
    {
        let test = read_numbers(&folder.join(file), FIELDS)?;
        let mut rng = fastrand::Rng::with_seed(1);
        let seen: Vec<_> = test
            .iter()
            .map(|&[lux, co2, _]| [lux, co2].map(|reading| (rng.f64() >= missing).then_some(reading)))
            .collect();
        let labelled = training
            .iter()
            .map(|&[lux, co2, truth]| ([Some(lux), Some(co2)], Some(if truth == 1.0 { "yes" } else { "no" })));
        let events = labelled.chain(seen.iter().map(|&readings| (readings, None))).enumerate();
        let events: Vec<_> =
            events.map(|(ts, ([lux, co2], truth))| json!({"ts": ts, "lux": lux, "co2": co2, "truth": truth})).collect();

        let lit = |lux: Option<f64>| f64::from(lux > Some(threshold));
        let by_last_reading = seen.iter().scan(None, |last, [lux, _]| {
            *last = lux.or(*last);
            Some(lit(*last))
        });
        let by_model =
            |program: &str| predictions(bench, program, &events).map(|mut all| all.split_off(training.len()));
        let predictors = [
            seen.iter().map(|&[lux, _]| lit(lux)).collect(),
            by_last_reading.collect(),
            by_model(LIGHT_MODEL)?,
            by_model(&[LIGHT_MODEL, AIR_VARIABLE].concat())?,
        ];
        let scores = predictors.map(|probabilities: Vec<f64>| percent(accuracy(&probabilities, &truths(&test))));
        table.row(
            format!("{file} {missing}"),
            [format!("`{file}`"), format!("{:.0}%", 100.0 * missing)].into_iter().chain(scores),
        );
    }
    Ok(table)
}
