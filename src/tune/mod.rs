//! `surmise tune`: scores how well a `RECOVERY` finds the true modes of a recording, for each pair of a window and a
//! threshold. The engine runs once, to get the error at each tick. Only the choice of a mode is repeated for each pair.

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
use surmise_lang::limits::MAX_RECOVERY_WINDOW;
use surmise_lang::plan::Recovery;
use surmise_recovery::{Residuals, select_mode};

use crate::failure::{Failure, count_noun, print_stderr};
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
    /// The true modes. Each record has the first stream's time column, the key if there is one, and the mode from then
    /// on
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
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_RECOVERY_WINDOW as i64))]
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

/// The score of one window and threshold. This is also a line of the output of `--json`.
#[derive(Serialize)]
struct Trial {
    window: u16,
    threshold: f64,
    accuracy: f64,
    response_seconds: f64,
}

/// Returns the named recovery, or with no name the program's only one.
fn choose_recovery(program: &Program, name: Option<&str>) -> Result<Arc<Statement>, Failure> {
    let is_recovery =
        |statement: &&Arc<Statement>| statement.query().is_some_and(|query| query.template.recovery().is_some());
    let candidates = match name {
        Some(name) => vec![program.find(name)?],
        None => program.change.added.iter().collect(),
    };
    match candidates.into_iter().filter(is_recovery).collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        [] => Err(Failure::Refused(anyhow!(
            "there is no RECOVERY{}",
            name.map_or(String::new(), |name| format!(" `{name}`"))
        ))),
        _ => Err(Failure::Refused(anyhow!("the program has several recoveries; choose one with --only"))),
    }
}

/// Returns each time at which one key's true mode changes, with the new mode. A name that matches no signature means
/// `unknown`, and is added to `unmatched_names`.
fn mode_changes(
    truth: &[(Timestamp, Value)],
    recovery: &Recovery,
    unmatched_names: &mut BTreeSet<String>,
) -> Vec<(Timestamp, Mode)> {
    let mode_named = |(time, name): &(Timestamp, Value)| {
        let name = name.as_text().unwrap_or_default();
        let mode = recovery.signatures.iter().position(|signature| same_name(&signature.name, name));
        if mode.is_none() && !same_name(name, Recovery::UNKNOWN) {
            unmatched_names.insert(name.to_owned());
        }
        (*time, mode)
    };
    let mut changes: Vec<_> = truth.iter().map(mode_named).collect();
    changes.dedup_by_key(|(_, mode)| *mode);
    changes
}

pub(crate) fn tune(arguments: &Arguments) -> Result<(), Failure> {
    let mut program = Program::load(&arguments.program)?;
    let statement = choose_recovery(&program, arguments.only.as_deref())?;
    let Some((query, recovery)) = statement.query().and_then(|query| Some((query, query.template.recovery()?))) else {
        return Ok(());
    };
    program.retain_needed(&[statement.name().to_owned()])?;
    let errors = recording::errors(&program, &statement, &arguments.inputs)?;
    let first_stream = program.find(&arguments.inputs[0].0)?;
    let truth = recording::truth(&arguments.truth, first_stream, &statement, &arguments.mode_column)?;
    let mut unmatched_names = BTreeSet::new();
    let keys =
        errors.by_key.iter().map(|(key, ticks)| (ticks, mode_changes(truth.get(key), recovery, &mut unmatched_names)));
    let keys: Vec<_> = keys.collect();
    for name in unmatched_names.iter().take(10) {
        print_stderr(format_args!(
            "warning: the true mode {name:?} is no signature's, so the right answer for it is `unknown`"
        ));
    }

    let mut trials = Vec::new();
    // These two counts are the same for every window and threshold.
    let mut scored_ticks = 0;
    let mut scored_changes = 0;
    for &window in &arguments.windows {
        let mut scores: Vec<_> = arguments.thresholds.iter().map(|_| Score::default()).collect();
        for (ticks, changes) in &keys {
            let mut residuals = Residuals::default();
            let mut likelihoods_at =
                |time, error| residuals.likelihoods(recovery, &query.constants, window.into(), time, error);
            let likelihoods: Vec<_> = ticks.iter().map(|&(time, error)| (time, likelihoods_at(time, error))).collect();
            for (score, &threshold) in scores.iter_mut().zip(&arguments.thresholds) {
                let found =
                    Vec::from_iter(likelihoods.iter().map(|(time, by_mode)| (*time, select_mode(by_mode, threshold))));
                score.add(&found, changes);
            }
        }
        for (score, &threshold) in scores.iter().zip(&arguments.thresholds) {
            trials.push(Trial {
                window,
                threshold,
                accuracy: score.accuracy(),
                response_seconds: score.response_seconds(),
            });
            scored_ticks = score.ticks as u64;
            scored_changes = score.changes as u64;
        }
    }
    if scored_ticks == 0 {
        let cause = match errors.by_key.len() {
            0 => "the recording gives no tick; every input needs a value",
            _ => "no tick has a true mode; check the times and keys in the file of true modes",
        };
        return Err(Failure::Refused(anyhow!(cause)));
    }
    let unscored_changes = keys.iter().map(|(_, changes)| changes.len() as u64).sum::<u64>() - scored_changes;
    if unscored_changes > 0 {
        print_stderr(format_args!(
            "warning: no tick falls in {}; check the truth's times",
            count_noun(unscored_changes, "true mode")
        ));
    }
    let text = if arguments.json { format_json(&trials) } else { format_table(&trials, scored_ticks, scored_changes) };
    io::stdout().write_all(text.as_bytes()).map_err(Failure::from_output_error)
}

fn format_json(trials: &[Trial]) -> String {
    trials.iter().map(|trial| serde_json::to_string(trial).expect("memory takes any trial") + "\n").collect()
}

/// Formats the trials, and marks the best: the most accurate, and of those the quickest to respond. `ticks` and
/// `changes` are the numbers of ticks and true modes that were scored.
fn format_table(trials: &[Trial], ticks: u64, changes: u64) -> String {
    let rank = |trial: &&Trial| (-trial.accuracy, trial.response_seconds);
    let best = trials.iter().min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal));
    let mut text = format!("{}, {}\n", count_noun(ticks, "tick"), count_noun(changes, "true mode"));
    text += "window  threshold  accuracy  response, s\n";
    for trial @ Trial { window, threshold, accuracy, response_seconds } in trials {
        let remark = if best.is_some_and(|best| std::ptr::eq(best, trial)) { "  best" } else { "" };
        text += &format!("{window:>6}  {threshold:>9}  {accuracy:>8.3}  {response_seconds:>11.2}{remark}\n");
    }
    text
}
