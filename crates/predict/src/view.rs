//! A read-only view of a model for the API: what it believes about one key, and the tables that it has learned. The
//! view has plain numbers and a bounded size, so large tables come in pages.

use serde::{Deserialize, Serialize};
use surmise_event::{Key, Timestamp, Value};
use surmise_lang::plan::tables::projection;
use surmise_lang::plan::{Model, Parent, carried_nodes};
use surmise_prob::round_probability;

use crate::key_state::{KeyState, Omissions};
use crate::layout::{Layout, Owner, next_range};
use crate::predictor::Predictor;
use crate::wide_float::{WideFloat, normalise};

/// A page of learned distributions ends once it has this many probabilities. A larger joint belief is left out.
const MAX_NUMBERS: usize = 1_024;

/// Whom a view is of. With no key, it has only the shared tables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Subject {
    pub key: Option<Key>,
    /// The key's member whose own tables are wanted too.
    pub member: Option<Value>,
}

/// One key's belief, and one page of the learned tables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModelView {
    /// `None` if the key has taken no step.
    pub belief: Option<Belief>,
    /// The evidence that the key's steps have left out.
    pub omissions: Vec<Omissions>,
    pub learned: Vec<LearnedDistributions>,
    /// If there is another page, the value of `skip` that asks for it.
    pub next: Option<usize>,
}

/// What a model believes about one key. The **carried** variables are those that `PREV` names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Belief {
    pub steps: u64,
    /// The time of the key's last step.
    pub time: Timestamp,
    /// The distribution of the first predicted variable at the key's last step. It is empty for an inner one.
    pub distribution: Vec<f64>,
    /// The distribution of each carried variable.
    pub marginals: Vec<Vec<f64>>,
    /// The joint distribution of the carried variables, unless it is too large to show.
    pub joint: Option<Vec<f64>>,
}

/// A consecutive part of one variable's learned table, which has a distribution for each combination of the parents'
/// states.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LearnedDistributions {
    /// The variable's index in the model.
    pub variable: usize,
    /// The index in the whole table of the first distribution here.
    pub first: usize,
    /// For each distribution, the sum of its counts and its probabilities.
    pub distributions: Vec<(f64, Vec<f64>)>,
}

/// Normalises the numbers, and rounds them as probabilities in a row are rounded.
fn to_probabilities(numbers: &[WideFloat]) -> Vec<f64> {
    let mut numbers = numbers.to_vec();
    normalise(&mut numbers);
    numbers.iter().map(|number| round_probability(number.to_f64())).collect()
}

impl Belief {
    fn of(model: &Model, layout: &Layout, key_state: &KeyState) -> Self {
        let belief = &key_state.numbers[layout.belief.clone()];
        let carried = carried_nodes(&model.carried, false);
        let marginal = |&member: &Parent| {
            let mut sums = vec![WideFloat::ZERO; model.variables[member.variable].states.len()];
            let states = projection(model, &carried, &[member]);
            for (state, &probability) in states.into_iter().zip(belief) {
                sums[state] = sums[state] + probability;
            }
            to_probabilities(&sums)
        };
        Self {
            steps: key_state.steps,
            time: key_state.time,
            distribution: to_probabilities(&key_state.numbers[layout.distribution.clone()]),
            marginals: carried.iter().map(marginal).collect(),
            joint: (belief.len() <= MAX_NUMBERS).then(|| to_probabilities(belief)),
        }
    }
}

impl Predictor {
    /// The view of one subject, which has no tables of its own before its first step. The page starts after the first
    /// `skip` learned distributions, counted over all tables.
    pub fn view(&self, model: &Model, subject: &Subject, skip: usize) -> ModelView {
        let layout = Layout::of(model);
        let key_state = subject.key.as_ref().and_then(|key| self.keys.get(key)).filter(|state| state.steps > 0);
        let more = key_state.and_then(|state| state.more.as_deref());
        let member = more.zip(subject.member.as_ref()).and_then(|(more, member)| more.members.get(member));
        let mut view = ModelView {
            belief: key_state.map(|key_state| Belief::of(model, &layout, key_state)),
            omissions: more.map_or(Vec::new(), |more| more.omissions.clone()),
            ..ModelView::default()
        };
        // The shared counts are not allocated before the first event.
        let initial_counts = self.shared_counts.is_empty().then(|| layout.initial(model, Owner::Shared));
        let mut distributions_before = 0;
        let mut numbers_left = MAX_NUMBERS;
        for learned in &layout.learned {
            let numbers = match learned.owner {
                Owner::Key => key_state.map(|key_state| &*key_state.numbers),
                Owner::Member => member.map(|member| &*member.counts),
                Owner::Shared => Some(initial_counts.as_deref().unwrap_or(&self.shared_counts)),
            };
            let Some(numbers) = numbers else { continue };
            let table = numbers[learned.counts.clone()].chunks_exact(learned.states);
            let indexes = next_range(&mut distributions_before, table.len());
            let first = skip.saturating_sub(indexes.start);
            let page = table.skip(first).take(numbers_left.div_ceil(learned.states));
            let in_page: Vec<_> = page
                .map(|counts| (counts.iter().copied().sum::<WideFloat>().to_f64(), to_probabilities(counts)))
                .collect();
            numbers_left = numbers_left.saturating_sub(in_page.len() * learned.states);
            let end = indexes.start + first + in_page.len();
            if !in_page.is_empty() {
                view.learned.push(LearnedDistributions { variable: learned.variable, first, distributions: in_page });
            }
            if end < indexes.end {
                view.next = Some(end);
                break;
            }
        }
        view
    }
}
