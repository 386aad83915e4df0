//! `surmise tune`: how well a recovery finds the true modes of a recording, for each window and threshold.

mod recording;
mod score;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use serde::Serialize;
use surmise_engine::Statement;
use surmise_event::{Timestamp, Value, same_name};
use surmise_lang::limits::RECOVERY_WINDOW;
use surmise_lang::plan::Recovery;
use surmise_recovery::{Residuals, mode};

use crate::failure::{Failure, counted, tell};
use crate::program::Program;
use crate::run::parse_input;
use score::{Mode, Score};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file of CEPSL statements
    program: PathBuf,
    /// A stream's recorded events, as JSON Lines or CSV
    #[arg(value_name = "STREAM=FILE", required = true, value_parser = parse_input)]
    inputs: Vec<(String, PathBuf)>,
    /// The true modes. Each record has the first stream's time column, the key if there is one, and the mode from then on
    #[arg(long, value_name = "FILE")]
    truth: PathBuf,
    /// The column of that file that names the mode
    #[arg(long, value_name = "NAME", default_value = "mode")]
    mode_column: String,
    /// The recovery, if the program has several
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
    /// The windows to try, in ticks
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "5,10,15,20")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=RECOVERY_WINDOW as i64))]
    windows: Vec<u16>,
    /// The thresholds to try
    #[arg(long, value_name = "P,...", value_delimiter = ',', default_value = "0.2,0.4,0.6,0.8", value_parser = parse_threshold)]
    thresholds: Vec<f64>,
    /// Write a line of JSON for each window and threshold, instead of a table
    #[arg(long)]
    json: bool,
}

fn parse_threshold(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|threshold| (0.0..=1.0).contains(threshold)).ok_or("a threshold is from 0 to 1")
}

#[derive(Serialize)]
struct Trial {
    window: u16,
    threshold: f64,
    accuracy: f64,
    response_seconds: f64,
}

fn choose(program: &Program, name: Option<&str>) -> Result<Arc<Statement>, Failure> {
    let is_recovery =
        |statement: &&Arc<Statement>| statement.query().is_some_and(|it| it.template.recovery().is_some());
    let candidates = name.map_or(Ok(program.0.added.iter().collect()), |name| program.find(name).map(|it| vec![it]))?;
    match candidates.into_iter().filter(is_recovery).collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        [] => Err(Failure::Refused(anyhow!(
            "there is no RECOVERY{}",
            name.map_or(String::new(), |it| format!(" `{it}`"))
        ))),
        _ => Err(Failure::Refused(anyhow!("the program has several recoveries; choose one with --only"))),
    }
}

/// The times at which the mode changes. A name that is no signature's is added to `strangers`, and means `unknown`.
fn changes(
    truth: &[(Timestamp, Value)],
    recovery: &Recovery,
    strangers: &mut BTreeSet<String>,
) -> Vec<(Timestamp, Mode)> {
    let mode_named = |(time, name): &(Timestamp, Value)| {
        let name = name.as_text().unwrap_or_default();
        let mode = recovery.signatures.iter().position(|signature| same_name(&signature.name, name));
        strangers.extend((mode.is_none() && !same_name(name, Recovery::UNKNOWN)).then(|| name.to_owned()));
        (*time, mode)
    };
    let mut changes: Vec<_> = truth.iter().map(mode_named).collect();
    changes.dedup_by_key(|(_, mode)| *mode);
    changes
}

pub(crate) fn tune(arguments: &Arguments) -> Result<(), Failure> {
    let mut program = Program::load(&arguments.program)?;
    let statement = choose(&program, arguments.only.as_deref())?;
    let Some((query, recovery)) = statement.query().and_then(|it| Some((it, it.template.recovery()?))) else {
        return Ok(());
    };
    program.narrow(&[statement.name().to_owned()])?;
    let errors = recording::errors(&program, &statement, &arguments.inputs)?;
    let first = program.find(&arguments.inputs[0].0)?;
    let (truth, mut strangers) =
        (recording::truth(&arguments.truth, first, &statement, &arguments.mode_column)?, BTreeSet::new());
    let keys = errors.by_key.iter().map(|(key, ticks)| (ticks, changes(truth.get(key), recovery, &mut strangers)));
    let keys: Vec<_> = keys.collect();
    for name in strangers.iter().take(10) {
        tell(format_args!(
            "warning: the true mode {name:?} is no signature's, so the right answer for it is `unknown`"
        ));
    }

    let (mut trials, mut extent) = (Vec::new(), (0, 0));
    for &window in &arguments.windows {
        let mut scores: Vec<_> = arguments.thresholds.iter().map(|_| Score::default()).collect();
        for (ticks, changes) in &keys {
            let mut residuals = Residuals::default();
            let mut weigh =
                |time, error| residuals.likelihoods((recovery, &query.constants), window.into(), time, error);
            let likelihoods: Vec<_> = ticks.iter().map(|&(time, error)| (time, weigh(time, error))).collect();
            for (score, &threshold) in scores.iter_mut().zip(&arguments.thresholds) {
                score
                    .add(&Vec::from_iter(likelihoods.iter().map(|(time, all)| (*time, mode(all, threshold)))), changes);
            }
        }
        for (score, &threshold) in scores.iter().zip(&arguments.thresholds) {
            trials.push(Trial {
                window,
                threshold,
                accuracy: score.accuracy(),
                response_seconds: score.response_seconds(),
            });
            extent = (score.ticks as u64, score.changes as u64);
        }
    }
    if extent.0 == 0 {
        let cause = match errors.by_key.len() {
            0 => "the recording gives no tick; every input needs a value",
            _ => "no tick has a true mode; check the times and keys in the file of true modes",
        };
        return Err(Failure::Refused(anyhow!(cause)));
    }
    let idle = keys.iter().map(|(_, changes)| changes.len() as u64).sum::<u64>() - extent.1;
    if idle > 0 {
        tell(format_args!("warning: no tick falls in {}; check the truth's times", counted(idle, "true mode")));
    }
    let text = if arguments.json { as_json(&trials) } else { as_table(&trials, extent) };
    io::stdout().write_all(text.as_bytes()).map_err(Failure::of_output)
}

fn as_json(trials: &[Trial]) -> String {
    trials.iter().map(|trial| serde_json::to_string(trial).expect("memory takes any trial") + "\n").collect()
}

/// The best is the most accurate, and of those the quickest.
fn as_table(trials: &[Trial], (ticks, changes): (u64, u64)) -> String {
    let rank = |trial: &&Trial| (-trial.accuracy, trial.response_seconds);
    let best = trials.iter().min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal));
    let mut text = format!("{}, {}\n", counted(ticks, "tick"), counted(changes, "true mode"));
    text += "window  threshold  accuracy  response, s\n";
    for trial @ Trial { window, threshold, accuracy, response_seconds } in trials {
        let remark = if best.is_some_and(|best| std::ptr::eq(best, trial)) { "  best" } else { "" };
        text += &format!("{window:>6}  {threshold:>9}  {accuracy:>8.3}  {response_seconds:>11.2}{remark}\n");
    }
    text
}
