//! The measures of how good predictions are.

use serde::Serialize;

/// Calibration divides the probabilities from 0 to 1 into this many equal bins.
const BINS: usize = 10;

/// A predicted distribution, and the state that came true.
pub(super) struct Guess {
    pub(super) distribution: Vec<f64>,
    pub(super) actual: usize,
}

impl Guess {
    /// A guess about one event: that it happens is the first state.
    pub(super) fn of_event(probability: f64, has_happened: bool) -> Self {
        Self { distribution: vec![probability, 1.0 - probability], actual: usize::from(!has_happened) }
    }

    /// The first of the most probable states.
    fn likeliest(&self) -> usize {
        let states = self.distribution.iter().enumerate().rev();
        states.max_by(|a, b| a.1.total_cmp(b.1)).map_or(0, |(state, _)| state)
    }
}

/// How one way of predicting states has done.
#[derive(Serialize)]
pub(super) struct StateScore {
    pub(super) accuracy: f64,
    /// Half the sum of the squared errors over the states, which for two states is the usual Brier score.
    pub(super) brier: f64,
    /// The mean distance between a bin's probability and its frequency, weighted by the bins' rows.
    pub(super) calibration_error: f64,
    pub(super) calibration: Vec<Bin>,
}

/// The rows whose probability is at least `from` and under `to`. The last bin has 1 too.
#[derive(Serialize)]
pub(super) struct Bin {
    pub(super) from: f64,
    pub(super) to: f64,
    pub(super) rows: usize,
    /// Their mean probability, and the share of them that came true.
    pub(super) predicted: f64,
    pub(super) observed: f64,
}

fn mean(numbers: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) = numbers.fold((0.0, 0.0), |(count, sum), number| (count + 1.0, sum + number));
    sum / count
}

impl StateScore {
    /// Calibration is that of the first state if the guesses are `of_one_state`, and otherwise of the likeliest.
    pub(super) fn of(guesses: &[Guess], of_one_state: bool) -> Self {
        let mut bins = [const { Vec::new() }; BINS];
        for guess in guesses {
            let state = if of_one_state { 0 } else { guess.likeliest() };
            let probability = guess.distribution[state];
            bins[((probability * BINS as f64) as usize).min(BINS - 1)].push((probability, state == guess.actual));
        }
        let calibration = (0..).zip(&bins).filter(|(_, rows)| !rows.is_empty()).map(|(index, rows)| Bin {
            from: f64::from(index) / BINS as f64,
            to: f64::from(index + 1) / BINS as f64,
            rows: rows.len(),
            predicted: mean(rows.iter().map(|row| row.0)),
            observed: mean(rows.iter().map(|row| row.1.into())),
        });
        let calibration = Vec::from_iter(calibration);
        let squared_errors = |guess: &Guess| {
            let error = |(state, probability): (usize, &f64)| probability - f64::from(state == guess.actual);
            guess.distribution.iter().enumerate().map(|it| error(it).powi(2)).sum::<f64>()
        };
        let distances = calibration.iter().map(|bin| (bin.predicted - bin.observed).abs() * bin.rows as f64);
        Self {
            accuracy: mean(guesses.iter().map(|guess| (guess.likeliest() == guess.actual).into())),
            brier: mean(guesses.iter().map(squared_errors)) / 2.0,
            calibration_error: distances.sum::<f64>() / guesses.len() as f64,
            calibration,
        }
    }
}

/// The same outcomes, each guessed by how often it came true among them all.
pub(super) fn by_base_rate(guesses: &[Guess]) -> Vec<Guess> {
    let states = guesses.first().map_or(0, |guess| guess.distribution.len());
    let rates = Vec::from_iter((0..states).map(|state| mean(guesses.iter().map(|it| (it.actual == state).into()))));
    guesses.iter().map(|guess| Guess { distribution: rates.clone(), actual: guess.actual }).collect()
}

/// How one way of predicting a number has done.
#[derive(Serialize)]
pub(super) struct ValueScore {
    /// The mean absolute error as a percentage of the actual value, where that is not zero.
    pub(super) mape: f64,
    pub(super) mae: f64,
}

impl ValueScore {
    /// Each pair is a predicted value and the actual one.
    pub(super) fn of(pairs: impl Iterator<Item = (f64, f64)> + Clone) -> Self {
        let relative = pairs.clone().filter(|(_, actual)| *actual != 0.0).map(|(it, actual)| (it / actual - 1.0).abs());
        Self { mape: 100.0 * mean(relative), mae: mean(pairs.map(|(predicted, actual)| (predicted - actual).abs())) }
    }
}
