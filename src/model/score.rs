//! `surmise model score`: how well a model or a forecast predicts a recording, beside the naive ways to predict it.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::anyhow;
use serde::Serialize;
use surmise_engine::{Budget, DivertedMatch, Engine};
use surmise_event::{Timestamp, Type, Value};
use surmise_lang::expr::Expr;
use surmise_lang::plan::{Model, Output, Query, Variable};
use surmise_predict::state_of;

use super::outcomes::{self, Outcome};
use super::statistics::{Guess, StateScore, ValueScore, by_base_rate};
use crate::failure::Failure;
use crate::program::Program;
use crate::recording::play;
use crate::run::parse_input;
use crate::terminal::{TableAligner, escape_controls};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file of CEPSL statements
    program: PathBuf,
    /// The name of a model, or of a subscription with FORECAST
    name: String,
    /// A stream's recorded events, as JSON Lines or CSV
    #[arg(value_name = "STREAM=FILE", required = true, value_parser = parse_input)]
    inputs: Vec<(String, PathBuf)>,
    /// The column of the model's input that has the true state or value [default: the variable's FROM]
    #[arg(long, value_name = "COLUMN")]
    truth: Option<String>,
    /// Score only the steps from this time on. The earlier ones are still learned from
    #[arg(long, value_name = "TIME", value_parser = |text: &str| Timestamp::parse(text).ok_or("this is not a time"))]
    from: Option<Timestamp>,
    /// The value that means no change, such as 1 for a ratio of prices [default: the last value]
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    no_change: Option<f64>,
    /// Write a line of JSON for each score, instead of tables
    #[arg(long)]
    json: bool,
}

/// How one method has done on one variable. This is also a line of the output of `--json`.
#[derive(Serialize)]
struct Score {
    variable: String,
    method: &'static str,
    rows: usize,
    #[serde(flatten)]
    measures: Measures,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Measures {
    States(StateScore),
    Values(ValueScore),
}

fn refuse<T>(message: String) -> Result<T, Failure> {
    Err(Failure::Refused(anyhow!(message)))
}

pub(super) fn score(arguments: &Arguments) -> Result<(), Failure> {
    let mut program = Program::load(&arguments.program)?;
    let statement = program.find(&arguments.name)?.clone();
    let Some(query) =
        statement.query().filter(|it| matches!(it.template.output, Output::Model(_) | Output::Forecast(_)))
    else {
        return refuse(format!("`{}` is neither a model nor a subscription with FORECAST", statement.name()));
    };
    if query.template.model().is_none() && (arguments.truth.is_some() || arguments.no_change.is_some()) {
        return refuse("a FORECAST is scored by whether its runs match, so it takes no --truth or --no-change".into());
    }
    let truths = query.template.model().map(|model| truths(arguments, query, model)).transpose()?;
    program.retain_needed(std::slice::from_ref(&arguments.name))?;
    let mut engine = Engine::new(Budget::default());
    engine.divert(statement.id);
    let mut played = play(engine, &program, &arguments.inputs)?;
    let input = played.driver.idle_engine().map(Engine::take_diverted).unwrap_or_default();
    let from = arguments.from.unwrap_or(Timestamp::BEGINNING);
    let scores = match (&query.template.output, truths) {
        (Output::Model(model), Some(truths)) => score_model(arguments, query, model, &truths, &input, from),
        (Output::Forecast(forecast), _) => {
            let outcomes = outcomes::of_forecast(query, forecast, &input, played.end).into_iter();
            let guesses =
                outcomes.filter(|it| it.0 >= from).map(|(_, chance, matched)| Guess::of_event(chance, matched));
            score_states("match", &Vec::from_iter(guesses), None, true)
        }
        _ => Vec::new(),
    };
    if scores.iter().all(|score| score.rows == 0) {
        return refuse(format!("no row of `{}` has an outcome in the recording to compare it with", statement.name()));
    }
    let text = match arguments.json {
        true => scores.iter().filter_map(|score| serde_json::to_string(score).ok()).map(|line| line + "\n").collect(),
        false => tables(&scores),
    };
    io::stdout().write_all(text.as_bytes()).map_err(Failure::from_output_error)
}

/// The expression that gives each predicted variable's true value.
fn truths(arguments: &Arguments, query: &Query, model: &Model) -> Result<Vec<Expr>, Failure> {
    let (prediction, name) = (&model.prediction, &model.target().name);
    if arguments.no_change.is_some() && !prediction.is_of_values {
        return refuse("--no-change is for a model that predicts VALUE OF".into());
    }
    let Some(truth) = &arguments.truth else {
        let observed = |&index: &usize| Some(model.variables[index].observation.as_ref()?.value.clone());
        return match prediction.variables.iter().map(observed).collect() {
            None => refuse(format!("`{name}` is hidden; name the column that has its true state with --truth")),
            _ if prediction.horizon == 0 => {
                refuse(format!("the model sees `{name}` in the step that it predicts; name other labels with --truth"))
            }
            Some(truths) => Ok(truths),
        };
    };
    let input = &query.template.patterns[0].members[0].input;
    let has_shapes = model.target().observation.as_ref().is_some_and(|it| !it.memberships.is_empty());
    match input.schema.find(truth).map(|column| (column, input.schema.columns[column].kind)) {
        None => refuse(format!("`{}` has no column `{truth}`", input.name)),
        _ if prediction.variables.len() > 1 => refuse("--truth is for a model that predicts one variable".into()),
        Some((column, Type::Text)) if !prediction.is_of_values => Ok(vec![Expr::Column(column)]),
        Some((column, Type::Int | Type::Float | Type::Duration)) if has_shapes => Ok(vec![Expr::Column(column)]),
        Some((_, kind)) => refuse(format!(
            "`{truth}` is {kind}, which says nothing of `{name}`; a computed column can name the states, with CASE"
        )),
    }
}

fn score_model(
    arguments: &Arguments,
    query: &Query,
    model: &Model,
    truths: &[Expr],
    input: &[DivertedMatch],
    from: Timestamp,
) -> Vec<Score> {
    let mut outcomes = outcomes::of_model(query, model, truths, input);
    outcomes.retain(|outcome| outcome.time >= from);
    if model.prediction.is_of_values {
        let variables = model.prediction.variables.iter().map(|&variable| &model.variables[variable]).enumerate();
        return variables.flat_map(|(index, it)| score_values(it, index, &outcomes, arguments.no_change)).collect();
    }
    let (target, state) = (model.target(), model.prediction.state);
    // "No change" is no rival for a model of the present, which is never told the last true state.
    let looks_ahead = model.prediction.horizon > 0;
    let guess = |distribution: Vec<f64>, actual| match state {
        Some(state) => Guess::of_event(distribution[state], actual == state),
        None => Guess { distribution, actual },
    };
    let guesses = |outcome: &Outcome| {
        let [actual, last] = [&outcome.actual, &outcome.last_known].map(|values| state_of(target, &values[0]));
        let (actual, Value::Object(predicted)) = (actual?, outcome.predicted.last()?) else { return None };
        let last = if looks_ahead { last? } else { actual };
        let unchanged = (0..predicted.len()).map(|state| f64::from(state == last)).collect();
        Some((guess(predicted.iter().map(|it| it.1).collect(), actual), guess(unchanged, actual)))
    };
    let (own, unchanged): (Vec<_>, Vec<_>) = outcomes.iter().filter_map(guesses).unzip();
    score_states(&target.name, &own, looks_ahead.then_some(&unchanged), state.is_some())
}

fn score_states(variable: &str, own: &[Guess], unchanged: Option<&[Guess]>, of_one_state: bool) -> Vec<Score> {
    let base_rate = by_base_rate(own);
    let methods = [("model", Some(own)), ("no change", unchanged), ("base rate", Some(&base_rate))].into_iter();
    let score = |(method, guesses): (_, Option<&[Guess]>)| {
        let measures = Measures::States(StateScore::of(guesses?, of_one_state));
        Some(Score { variable: variable.to_owned(), method, rows: own.len(), measures })
    };
    methods.filter_map(score).collect()
}

/// Scores the variable at this index of a `VALUE OF`. A duration counts in seconds.
fn score_values(variable: &Variable, index: usize, outcomes: &[Outcome], no_change: Option<f64>) -> [Score; 2] {
    let number = |value: &Value| Some(value.as_f64()? / if let Value::Duration(_) = value { 1e6 } else { 1.0 });
    let numbers = |Outcome { predicted, actual, last_known, .. }: &Outcome| {
        let unchanged = no_change.or_else(|| number(&last_known[index]))?;
        Some(([number(&predicted[index])?, unchanged], number(&actual[index])?))
    };
    let rows = Vec::from_iter(outcomes.iter().filter_map(numbers));
    [(0, "model"), (1, "no change")].map(|(side, method)| Score {
        variable: variable.name.to_string(),
        method,
        rows: rows.len(),
        measures: Measures::Values(ValueScore::of(rows.iter().map(|(predicted, actual)| (predicted[side], *actual)))),
    })
}

/// The scores as a table, and after it the calibration of the model's probabilities.
fn tables(scores: &[Score]) -> String {
    let mut text = String::from(match scores[0].measures {
        Measures::States(_) => "variable\tmethod\trows\taccuracy\tBrier\tcalibration error\n",
        Measures::Values(_) => "variable\tmethod\trows\tMAPE\tMAE\n",
    });
    for Score { variable, method, rows, measures } in scores {
        let measures = match measures {
            Measures::States(it) => {
                format!("{:.1}%\t{:.4}\t{:.4}", 100.0 * it.accuracy, it.brier, it.calibration_error)
            }
            Measures::Values(it) => format!("{:.3}%\t{:.4}", it.mape, it.mae),
        };
        text += &format!(
            "{}\t{method}\t{rows}\t{}\n",
            escape_controls(variable),
            measures.replace("NaN%", "-").replace("NaN", "-")
        );
    }
    let Measures::States(own) = &scores[0].measures else { return TableAligner::default().align(&text) };
    let bins = own.calibration.iter().map(|bin| {
        format!("{:.1} to {:.1}\t{}\t{:.3}\t{:.3}\n", bin.from, bin.to, bin.rows, bin.predicted, bin.observed)
    });
    let calibration =
        String::from_iter(["probability\trows\tpredicted\tobserved\n".to_owned()].into_iter().chain(bins));
    format!("{}\n{}", TableAligner::default().align(&text), TableAligner::default().align(&calibration))
}
