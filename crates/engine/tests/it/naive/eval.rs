//! Evaluates the model's expressions, with SQL's nulls.

use crate::model::{Aggregate, Datum, Expr, Fact, Operator};

#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'a> {
    /// The event at hand is the last. Running functions read those before it.
    pub(super) history: &'a [&'a Fact],
    /// Each with its alias.
    pub(super) bound: &'a [(usize, &'a Fact)],
    /// What the noisy columns really are, in one possible world.
    pub(super) truth: &'a [(&'static str, Datum)],
    pub(super) window: Option<&'a Contents<'a>>,
}

pub(super) struct Contents<'a> {
    pub(super) start: i64,
    pub(super) end: i64,
    /// Each with its chance of being in.
    pub(super) events: Vec<(&'a Fact, f64)>,
    /// In one possible world, or else expected.
    pub(super) count: f64,
}

impl<'a> Scope<'a> {
    pub(super) fn of(event: &'a &'a Fact) -> Self {
        Self { history: std::slice::from_ref(event), ..Self::default() }
    }

    pub(super) fn holds(self, condition: Option<&Expr>) -> bool {
        condition.is_none_or(|condition| self.value(condition) == Datum::Bool(true))
    }

    fn under(self, alias: usize) -> impl Iterator<Item = &'a Fact> {
        self.bound.iter().filter(move |(own, _)| *own == alias).map(|(_, event)| *event)
    }

    /// The expression's value at each event so far.
    fn series(self, expr: &Expr) -> impl DoubleEndedIterator<Item = Datum> {
        (0..self.history.len()).map(move |last| Self { history: &self.history[..=last], ..self }.value(expr))
    }

    pub(super) fn value(self, expr: &Expr) -> Datum {
        let column_of = |event: Option<&Fact>, column| event.map_or(Datum::Null, |event| event.get(column));
        match expr {
            Expr::Number(number) => Datum::Number(*number),
            Expr::Text(text) => Datum::Text((*text).to_owned()),
            Expr::Seconds(seconds) => Datum::Number(*seconds as f64),
            Expr::Column(column) | Expr::Reported(column) => self.history.last().unwrap().get(column),
            Expr::Noisy(column) => self.truth.iter().find(|(name, _)| name == column).unwrap().1.clone(),
            Expr::Alias(alias, column) => column_of(self.under(*alias).last(), column),
            Expr::Prev(column) => column_of(self.bound.last().map(|(_, event)| *event), column),
            Expr::LookedUp(column) => {
                let last =
                    self.window.map_or(self.history.last().copied(), |window| window.events.last().map(|last| last.0));
                column_of(last.and_then(|event| event.looked_up.as_deref()), column)
            }
            Expr::Filtered(parts) => {
                let mut events = self.window.unwrap().events.clone();
                events.retain(|(event, _)| Scope::of(event).holds(Some(&parts[1])));
                let count = events.iter().map(|(_, chance)| chance).sum();
                Scope { window: Some(&Contents { events, count, ..*self.window.unwrap() }), ..self }.value(&parts[0])
            }
            Expr::CountOf(alias) => Datum::Number(self.under(*alias).count() as f64),
            Expr::OverAlias(function, alias, column) => {
                let readings =
                    self.under(*alias).map(|event| Reading { value: event.get(column), age: 0.0, weight: 1.0 });
                aggregate(*function, &readings.collect::<Vec<_>>())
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
                let known = arguments.iter().filter_map(|argument| self.value(argument).number());
                call(name, known).map_or(Datum::Null, Datum::Number)
            }
            Expr::Case(arms) => {
                arms.iter().find(|[when, _]| self.holds(Some(when))).map_or(Datum::Null, |[_, then]| self.value(then))
            }
            Expr::CountAll => Datum::Number(self.window.unwrap().count),
            Expr::OverWindow(function, argument) => {
                let Contents { events, end, .. } = self.window.unwrap();
                let readings = events.iter().map(|(event, weight)| Reading {
                    value: Scope::of(event).value(argument),
                    age: (end - event.time) as f64,
                    weight: *weight,
                });
                aggregate(*function, &readings.collect::<Vec<_>>())
            }
            Expr::WindowStart => Datum::seconds(self.window.unwrap().start),
            Expr::WindowEnd => Datum::seconds(self.window.unwrap().end),
            Expr::Lag(inner) => self.series(inner).nth_back(1).unwrap_or(Datum::Null),
            Expr::Ewma(inner, alpha) => {
                let known = self.series(inner).filter_map(|value| value.number());
                known.reduce(|mean, new| alpha * new + (1.0 - alpha) * mean).map_or(Datum::Null, Datum::Number)
            }
            Expr::Zone(inner, zones) => {
                let zone_of = |value: f64| zones.iter().find(|(_, low, high)| (*low..=*high).contains(&value));
                let last = self.series(inner).rev().find_map(|value| zone_of(value.number()?));
                last.map_or(Datum::Null, |(name, ..)| Datum::Text((*name).to_owned()))
            }
        }
    }
}

/// `known` has the arguments that are not null.
fn call(name: &str, mut known: impl Iterator<Item = f64>) -> Option<f64> {
    match name {
        "ABS" => known.next().map(f64::abs),
        "FLOOR" => known.next().map(f64::floor),
        "COALESCE" => known.next(),
        "LEAST" => known.reduce(f64::min),
        "GREATEST" => known.reduce(f64::max),
        _ => unreachable!("{name}"),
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
        _ => unreachable!("{operator}"),
    }
}

struct Reading {
    value: Datum,
    /// How long before the window's end.
    age: f64,
    weight: f64,
}

fn aggregate(function: Aggregate, readings: &[Reading]) -> Datum {
    let all = || readings.iter().map(|reading| reading.value.clone());
    let known: Vec<_> = readings.iter().filter(|reading| reading.value != Datum::Null).collect();
    let mut sorted: Vec<_> = known.iter().map(|reading| reading.value.clone()).collect();
    sorted.sort_by(|a, b| a.partial_cmp(b).unwrap());
    let value = |reading: &Reading| reading.value.number().unwrap();
    let sum = |term: &dyn Fn(&Reading) -> f64| known.iter().map(|reading| reading.weight * term(reading)).sum::<f64>();
    let mean = |term: &dyn Fn(&Reading) -> f64| sum(term) / sum(&|_| 1.0);
    match function {
        Aggregate::First => all().next().unwrap_or(Datum::Null),
        Aggregate::Last => all().next_back().unwrap_or(Datum::Null),
        Aggregate::List => Datum::List(all().collect()),
        Aggregate::Count => Datum::Number(known.len() as f64),
        Aggregate::CountDistinct => Datum::Number(sorted.chunk_by(|a, b| a == b).count() as f64),
        _ if known.is_empty() => Datum::Null,
        Aggregate::Sum => Datum::Number(sum(&value)),
        Aggregate::Avg => Datum::Number(mean(&value)),
        Aggregate::Min => sorted[0].clone(),
        Aggregate::Max => sorted[sorted.len() - 1].clone(),
        Aggregate::Percentile(share) => sorted[(share * sorted.len()).div_ceil(100).max(1) - 1].clone(),
        Aggregate::Sample => Datum::AnyOf(sorted),
        Aggregate::Stddev if known.len() < 2 => Datum::Null,
        Aggregate::Stddev => {
            let centre = mean(&value);
            Datum::Number((sum(&|reading| (value(reading) - centre).powi(2)) / (known.len() - 1) as f64).sqrt())
        }
        Aggregate::Extrapolate if known.iter().all(|reading| reading.age == known[0].age) => Datum::Null,
        Aggregate::Extrapolate => {
            let (age, centre) = (mean(&|reading| reading.age), mean(&value));
            let slope = sum(&|reading| (reading.age - age) * (value(reading) - centre))
                / sum(&|reading| (reading.age - age).powi(2));
            Datum::Number(centre - slope * age)
        }
    }
}
