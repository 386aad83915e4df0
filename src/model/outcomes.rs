//! Runs a model or a forecast over its recorded input, and pairs each prediction with what then happened.

use std::collections::{BTreeMap, HashMap};

use surmise_engine::DivertedMatch;
use surmise_event::{Event, Key, Timestamp, Value};
use surmise_lang::expr::{Expr, Scope};
use surmise_lang::plan::{Forecast, Model, Query};
use surmise_matcher::RunState;
use surmise_predict::{Checkpoint, ForecastContext, Forecaster, ModelContext, ModelRow, Predictor};

/// One row of a model.
pub(super) struct Outcome {
    /// The time of the step that the row is of.
    pub(super) time: Timestamp,
    /// The row's last columns, which are the prediction.
    pub(super) predicted: Vec<Value>,
    /// For each predicted variable, its value at the step that is predicted, and its last one before that step that the
    /// row could know of. Either is null if there is none.
    pub(super) actual: Vec<Value>,
    pub(super) last_known: Vec<Value>,
}

/// A key, and its member if the target is an inner one.
type Subject = (Key, Value);

/// Numbers each key's steps. Under `EVERY`, a step's number is that of its tick.
#[derive(Default)]
struct StepNumbers(HashMap<Key, Vec<Timestamp>>);

impl StepNumbers {
    /// Notes the key's next event, and returns the number of its step.
    fn add(&mut self, model: &Model, key: &Key, time: Timestamp) -> i64 {
        let times = self.0.entry(key.clone()).or_default();
        if model.each.is_none() || times.last() != Some(&time) {
            times.push(time);
        }
        self.latest(model, key, time)
    }

    /// The number of the key's latest step, which is at this time or at the next tick.
    fn latest(&self, model: &Model, key: &Key, time: Timestamp) -> i64 {
        model
            .clock
            .map_or_else(|| self.0[key].len() as i64, |clock| clock.tick_of(time).micros() / clock.every.micros())
    }
}

/// `truths` gives the true value of each predicted variable from an event.
pub(super) fn of_model(query: &Query, model: &Model, truths: &[Expr], input: &[DivertedMatch]) -> Vec<Outcome> {
    let context = ModelContext { model, constants: &query.constants, confidence: 0.0 };
    let member_of = |event: &Event| model.each.as_ref().map(|each| event.values()[each.column].clone());
    let member_column = model.each.as_ref().filter(|_| model.target().is_inner).map(|each| Expr::Column(each.column));
    let member_item = model.items.iter().position(|item| Some(item) == member_column.as_ref());
    let (mut predictor, mut numbers) = (Predictor::default(), StepNumbers::default());
    let mut known = HashMap::<Subject, Vec<BTreeMap<i64, Value>>>::new();
    let mut rows = Vec::new();
    let mut keep = |numbers: &StepNumbers, ModelRow { key, time, mut data, .. }: ModelRow<'_>| {
        let member = member_item.map_or(Value::Null, |item| data[item].clone());
        let mut predicted = data.split_off(model.items.len());
        let at = (model.prediction.lag > 0).then(|| predicted.remove(0));
        let step = numbers.latest(model, key, time) - model.prediction.lag as i64;
        rows.push((
            (key.clone(), member),
            step,
            if let Some(Value::Timestamp(at)) = at { at } else { time },
            predicted,
        ));
    };
    let mut expiry = HashMap::<Key, Timestamp>::new();
    for DivertedMatch { events, time, probability, .. } in input {
        let event = &events[0].1;
        if member_of(event).is_some_and(|member| member.is_null()) {
            continue;
        }
        predictor.advance(&context, *time, &mut |row| keep(&numbers, row));
        let key = query.template.patterns[0].members[0].key_of(event.values());
        if let Some(after) = query.template.forget_after
            && expiry.insert(key.clone(), *time).is_some_and(|last| last.plus(after) <= *time)
        {
            predictor.forget(&key);
        }
        let step = numbers.add(model, &key, *time);
        let subject = (key.clone(), member_of(event).filter(|_| model.target().is_inner).unwrap_or_default());
        let series = known.entry(subject).or_insert_with(|| vec![BTreeMap::new(); truths.len()]);
        for (series, truth) in series.iter_mut().zip(truths) {
            let value = truth.value(&Scope::of(event, &query.constants));
            series.extend((!value.is_null()).then_some((step, value)));
        }
        predictor.process(&context, &key, event, *probability, &mut |row| keep(&numbers, row));
    }
    predictor.advance(&context, Timestamp::END, &mut |row| keep(&numbers, row));
    let horizon = model.prediction.horizon as i64;
    let outcome = |(subject, step, time, predicted): (Subject, i64, _, _)| {
        let each = |value: &dyn Fn(&BTreeMap<i64, Value>) -> Option<&Value>| {
            known[&subject].iter().map(|series| value(series).cloned().unwrap_or_default()).collect()
        };
        let last_known = each(&|series| series.range(..step + horizon.min(1)).next_back().map(|(_, value)| value));
        Outcome { time, predicted, actual: each(&|series| series.get(&(step + horizon))), last_known }
    };
    rows.into_iter().map(outcome).collect()
}

/// For each checkpoint: its time, its probability, and whether its run went on to match. A start whose deadline is after
/// `end` has no outcome.
pub(super) fn of_forecast(
    query: &Query,
    forecast: &Forecast,
    input: &[DivertedMatch],
    end: Timestamp,
) -> Vec<(Timestamp, f64, bool)> {
    let context = ForecastContext { every: forecast.every, within: query.within };
    let (mut forecaster, mut checkpoints, mut matched) = (Forecaster::default(), Vec::new(), HashMap::new());
    let mut keep = |Checkpoint { events, time, probability, .. }: Checkpoint<'_>| {
        let first = &events[0].1;
        if first.time().plus(query.within) <= end {
            checkpoints.push((first.order().source_event(), time, probability));
        }
    };
    for DivertedMatch { events, time, state, .. } in input {
        forecaster.advance(context, *time, &mut keep);
        match state {
            RunState::Open => forecaster.open(context, events),
            _ => forecaster.close(events, *state == RunState::Matched),
        }
        matched.insert(events[0].1.order().source_event(), *state == RunState::Matched);
    }
    forecaster.advance(context, Timestamp::END, &mut keep);
    checkpoints.into_iter().map(|(start, time, probability)| (time, probability, matched[&start])).collect()
}
