//! The naive evaluator of expressions, with SQL's rules for nulls.

use super::text;
use crate::model::{Aggregate, Datum, Expr, Operator, Record};

/// Everything that an expression can read.
#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'a> {
    /// The events so far, of which the last is the current event. Running functions read the earlier ones.
    pub(super) history: &'a [&'a Record],
    /// The run's bound events, each with the alias of its member.
    pub(super) bound: &'a [(usize, &'a Record)],
    /// The true values of the noisy columns, in one possible world.
    pub(super) true_values: &'a [(&'static str, Datum)],
    pub(super) window: Option<&'a WindowContents<'a>>,
}

/// One window. Its bounds are in microseconds.
pub(super) struct WindowContents<'a> {
    pub(super) start: i64,
    pub(super) end: i64,
    /// The events, each with its probability of being in the window.
    pub(super) events: Vec<(&'a Record, f64)>,
    /// The value of `COUNT(*)`: the count in one possible world, or else the expected count.
    pub(super) count: f64,
}

impl<'a> Scope<'a> {
    pub(super) fn of(event: &'a &'a Record) -> Self {
        Self { history: std::slice::from_ref(event), ..Self::default() }
    }

    /// Whether the condition is true. A missing condition is.
    pub(super) fn holds(self, condition: Option<&Expr>) -> bool {
        condition.is_none_or(|condition| self.value(condition) == Datum::Bool(true))
    }

    fn bound_to(self, alias: usize) -> impl Iterator<Item = &'a Record> {
        self.bound.iter().filter(move |(own, _)| *own == alias).map(|(_, event)| *event)
    }

    /// The expression's value at each event so far.
    fn series(self, expr: &Expr) -> impl DoubleEndedIterator<Item = Datum> {
        (0..self.history.len()).map(move |last| Self { history: &self.history[..=last], ..self }.value(expr))
    }

    pub(super) fn value(self, expr: &Expr) -> Datum {
        let column_of = |event: Option<&Record>, column| event.map_or(Datum::Null, |event| event.get(column));
        match expr {
            Expr::Number(number) => Datum::Number(*number),
            Expr::Text(text) => Datum::Text(text.clone()),
            Expr::Bool(truth) => Datum::Bool(*truth),
            Expr::Seconds(seconds) => Datum::Number(*seconds as f64),
            Expr::Column(column) | Expr::Reported(column) => self.history.last().unwrap().get(column),
            Expr::Noisy(column) => self.true_values.iter().find(|(name, _)| name == column).unwrap().1.clone(),
            Expr::Alias(alias, column) => column_of(self.bound_to(*alias).last(), column),
            Expr::Prev(column) => column_of(self.bound.last().map(|(_, event)| *event), column),
            Expr::LookedUp(column) => {
                let last =
                    self.window.map_or(self.history.last().copied(), |window| window.events.last().map(|last| last.0));
                column_of(last.and_then(|event| event.looked_up.as_deref()), column)
            }
            Expr::Filtered(parts) => {
                let mut events = self.window.unwrap().events.clone();
                events.retain(|(event, _)| Scope::of(event).holds(Some(&parts[1])));
                let count = events.iter().map(|(_, probability)| probability).sum();
                Scope { window: Some(&WindowContents { events, count, ..*self.window.unwrap() }), ..self }
                    .value(&parts[0])
            }
            Expr::CountOf(alias) => Datum::Number(self.bound_to(*alias).count() as f64),
            Expr::OverAlias(function, alias, column) => {
                let inputs = self.bound_to(*alias).map(|event| AggregateInput {
                    value: event.get(column),
                    age: 0.0,
                    weight: 1.0,
                });
                aggregate(*function, &inputs.collect::<Vec<_>>())
            }
            Expr::Binary(left, operator, right) => binary(&self.value(left), operator, &self.value(right)),
            Expr::Not(inner) => binary(&self.value(inner), "=", &Datum::Bool(false)),
            Expr::IsNull(inner) => Datum::Bool(self.value(inner) == Datum::Null),
            Expr::Between(parts) => {
                let [tested, low, high] = parts.each_ref().map(|part| self.value(part));
                binary(&binary(&tested, ">=", &low), "AND", &binary(&tested, "<=", &high))
            }
            Expr::In(tested, choices) => choices.iter().fold(Datum::Bool(false), |found, choice| {
                binary(&found, "OR", &binary(&self.value(tested), "=", &self.value(choice)))
            }),
            Expr::Call(name, arguments) => {
                let values: Vec<_> = arguments.iter().map(|argument| self.value(argument)).collect();
                call(name, &values).unwrap_or(Datum::Null)
            }
            Expr::Case(arms) => {
                arms.iter().find(|[when, _]| self.holds(Some(when))).map_or(Datum::Null, |[_, then]| self.value(then))
            }
            Expr::CountAll => Datum::Number(self.window.unwrap().count),
            Expr::OverWindow(function, argument) => {
                let WindowContents { events, end, .. } = self.window.unwrap();
                let inputs = events.iter().map(|(event, weight)| AggregateInput {
                    value: Scope::of(event).value(argument),
                    age: (end - event.time) as f64,
                    weight: *weight,
                });
                aggregate(*function, &inputs.collect::<Vec<_>>())
            }
            Expr::WindowStart => Datum::seconds(self.window.unwrap().start),
            Expr::WindowEnd => Datum::seconds(self.window.unwrap().end),
            Expr::Lag(inner) => self.series(inner).nth_back(1).unwrap_or(Datum::Null),
            Expr::Ewma(inner, alpha) => {
                let non_null = self.series(inner).filter_map(|value| value.number());
                non_null.reduce(|mean, new| alpha * new + (1.0 - alpha) * mean).map_or(Datum::Null, Datum::Number)
            }
            Expr::Zone(inner, zones) => {
                let zone_of = |value: f64| zones.iter().find(|(_, low, high)| (*low..=*high).contains(&value));
                let last = self.series(inner).rev().find_map(|value| zone_of(value.number()?));
                last.map_or(Datum::Null, |(name, ..)| Datum::Text((*name).to_owned()))
            }
        }
    }
}

/// Evaluates a scalar function, with `None` for null.
fn call(name: &str, arguments: &[Datum]) -> Option<Datum> {
    let mut numbers = arguments.iter().filter_map(Datum::number);
    match name {
        "COALESCE" => arguments.iter().find(|argument| **argument != Datum::Null).cloned(),
        "ABS" => numbers.next().map(f64::abs).map(Datum::Number),
        "FLOOR" => numbers.next().map(f64::floor).map(Datum::Number),
        "LEAST" => numbers.reduce(f64::min).map(Datum::Number),
        "GREATEST" => numbers.reduce(f64::max).map(Datum::Number),
        _ => text::apply(name, arguments),
    }
}

fn binary(left: &Datum, operator: Operator, right: &Datum) -> Datum {
    let either_is = |value: Datum| *left == value || *right == value;
    let arithmetic = |apply: fn(f64, f64) -> f64| {
        let result = apply(left.number().unwrap(), right.number().unwrap());
        if result.is_finite() { Datum::Number(result) } else { Datum::Null }
    };
    match operator {
        "AND" if either_is(Datum::Bool(false)) => Datum::Bool(false),
        "OR" if either_is(Datum::Bool(true)) => Datum::Bool(true),
        "IS" => Datum::Bool(left == right),
        "IS NOT" => Datum::Bool(left != right),
        _ if either_is(Datum::Null) => Datum::Null,
        "AND" | "OR" => left.clone(),
        "=" => Datum::Bool(left == right),
        "<>" => Datum::Bool(left != right),
        "<" => Datum::Bool(left < right),
        "<=" => Datum::Bool(left <= right),
        ">" => Datum::Bool(left > right),
        ">=" => Datum::Bool(left >= right),
        "+" => arithmetic(|a, b| a + b),
        "-" => arithmetic(|a, b| a - b),
        "*" => arithmetic(|a, b| a * b),
        "/" => arithmetic(|a, b| a / b),
        "%" => arithmetic(|a, b| a % b),
        _ => text::apply(operator, &[left.clone(), right.clone()]).unwrap(),
    }
}

struct AggregateInput {
    value: Datum,
    /// How long before the window's end the event was, in microseconds.
    age: f64,
    /// The event's probability of being in the window.
    weight: f64,
}

fn aggregate(function: Aggregate, inputs: &[AggregateInput]) -> Datum {
    let all = || inputs.iter().map(|input| input.value.clone());
    let non_null: Vec<_> = inputs.iter().filter(|input| input.value != Datum::Null).collect();
    let mut sorted: Vec<_> = non_null.iter().map(|input| input.value.clone()).collect();
    sorted.sort_by(|a, b| a.partial_cmp(b).unwrap());
    let value = |input: &AggregateInput| input.value.number().unwrap();
    let sum =
        |term: &dyn Fn(&AggregateInput) -> f64| non_null.iter().map(|input| input.weight * term(input)).sum::<f64>();
    let mean = |term: &dyn Fn(&AggregateInput) -> f64| sum(term) / sum(&|_| 1.0);
    match function {
        Aggregate::First => all().next().unwrap_or(Datum::Null),
        Aggregate::Last => all().next_back().unwrap_or(Datum::Null),
        Aggregate::List => Datum::List(all().collect()),
        Aggregate::Count => Datum::Number(non_null.len() as f64),
        Aggregate::CountDistinct => Datum::Number(sorted.chunk_by(|a, b| a == b).count() as f64),
        _ if non_null.is_empty() => Datum::Null,
        Aggregate::Sum => Datum::Number(sum(&value)),
        Aggregate::Avg => Datum::Number(mean(&value)),
        Aggregate::Min => sorted[0].clone(),
        Aggregate::Max => sorted[sorted.len() - 1].clone(),
        Aggregate::Percentile(percent) => sorted[(percent * sorted.len()).div_ceil(100).max(1) - 1].clone(),
        Aggregate::Sample => Datum::AnyOf(sorted),
        Aggregate::Stddev if non_null.len() < 2 => Datum::Null,
        Aggregate::Stddev => {
            let centre = mean(&value);
            Datum::Number((sum(&|input| (value(input) - centre).powi(2)) / (non_null.len() - 1) as f64).sqrt())
        }
        Aggregate::Extrapolate if non_null.iter().all(|input| input.age == non_null[0].age) => Datum::Null,
        Aggregate::Extrapolate => {
            let age = mean(&|input| input.age);
            let centre = mean(&value);
            let slope =
                sum(&|input| (input.age - age) * (value(input) - centre)) / sum(&|input| (input.age - age).powi(2));
            Datum::Number(centre - slope * age)
        }
    }
}
