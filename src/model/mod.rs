//! `surmise model`: the commands that work on a program's models.

mod combine;
mod outcomes;
mod score;
mod statistics;

use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Join two hidden Markov models of states that exclude each other, and print the result as CEPSL
    Combine(combine::Combine),
    /// Score a model or a forecast on a recording, beside the naive forecasts
    Score(score::Arguments),
}

pub(crate) fn model(command: &Command) -> Result<(), Failure> {
    match command {
        Command::Combine(arguments) => combine::combine(arguments),
        Command::Score(arguments) => score::score(arguments),
    }
}
