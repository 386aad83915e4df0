//! What a model believes of one key and has learned, as plain numbers of a bounded size.

use serde::{Deserialize, Serialize};
use surmise_event::{Key, Timestamp};
use surmise_lang::plan::{Model, Parent, joint};
use surmise_prob::reported;

use crate::layout::{Layout, take};
use crate::predictor::{Keyed, Predictor};
use crate::tables::projection;
use crate::wide::{Wide, normalise};

/// A page of learned rows ends once it has this many probabilities, and a larger joint belief is left out.
const MOST_NUMBERS: usize = 1_024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Portrait {
    /// `None` if the key has had no event.
    pub belief: Option<Belief>,
    pub learned: Vec<LearnedRows>,
    /// How many learned rows come before the next page, if there is one.
    pub next: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Belief {
    pub steps: u64,
    pub time: Timestamp,
    /// That of the key's last step.
    pub distribution: Vec<f64>,
    /// For each carried variable.
    pub marginals: Vec<Vec<f64>>,
    pub joint: Option<Vec<f64>>,
}

/// Some of one variable's rows: for each, the sum of its counts and their ratios.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LearnedRows {
    pub variable: usize,
    pub first: usize,
    pub rows: Vec<(f64, Vec<f64>)>,
}

fn shown(numbers: &[Wide]) -> Vec<f64> {
    let mut numbers = numbers.to_vec();
    normalise(&mut numbers);
    numbers.iter().map(|number| reported(number.narrow())).collect()
}

impl Belief {
    fn of(model: &Model, layout: &Layout, keyed: &Keyed) -> Self {
        let (belief, carried) = (&keyed.numbers[layout.belief.clone()], joint(&model.carried, false));
        let marginal = |&member: &Parent| {
            let mut sums = vec![Wide::ZERO; model.variables[member.variable].states.len()];
            let states = projection(model, &carried, &[member]);
            states.into_iter().zip(belief).for_each(|(state, &chance)| sums[state] = sums[state] + chance);
            shown(&sums)
        };
        Self {
            steps: keyed.steps,
            time: keyed.time,
            distribution: shown(&keyed.numbers[layout.distribution.clone()]),
            marginals: carried.iter().map(marginal).collect(),
            joint: (belief.len() <= MOST_NUMBERS).then(|| shown(belief)),
        }
    }
}

impl Predictor {
    /// With no key, or one that has had no event, it has only the shared tables. `skipped` counts learned rows.
    pub fn portrait(&self, model: &Model, key: Option<&Key>, skipped: usize) -> Portrait {
        let (layout, keyed) = (Layout::of(model), key.and_then(|key| self.keys.get(key)));
        let mut portrait =
            Portrait { belief: keyed.map(|keyed| Belief::of(model, &layout, keyed)), ..Portrait::default() };
        let unlearned = vec![Wide::ONE; if self.shared.is_empty() { layout.shared_numbers } else { 0 }];
        let shared = if self.shared.is_empty() { &unlearned } else { &self.shared };
        let (mut rows_before, mut room) = (0, MOST_NUMBERS);
        for learned in &layout.learned {
            let numbers = if learned.is_shared { Some(&shared[..]) } else { keyed.map(|keyed| &keyed.numbers[..]) };
            let Some(numbers) = numbers else { continue };
            let all = numbers[learned.counts.clone()].chunks_exact(learned.states);
            let places = take(&mut rows_before, all.len());
            let first = skipped.saturating_sub(places.start);
            let page = all.skip(first).take(room.div_ceil(learned.states));
            let rows: Vec<_> =
                page.map(|counts| (counts.iter().copied().sum::<Wide>().narrow(), shown(counts))).collect();
            room = room.saturating_sub(rows.len() * learned.states);
            let end = places.start + first + rows.len();
            portrait.learned.extend((!rows.is_empty()).then_some(LearnedRows {
                variable: learned.variable,
                first,
                rows,
            }));
            if end < places.end {
                portrait.next = Some(end);
                break;
            }
        }
        portrait
    }
}
