//! The `surmise` command.

mod explain;
mod failure;
mod program;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::Failure;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Publish/subscribe complex event processing, over events that may be uncertain
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program over files, and write its rows as JSON Lines
    Run(run::Arguments),
    /// Report a program's mistakes
    Check {
        /// A file of CEPSL statements
        program: PathBuf,
    },
    /// Show a program's clusters, access predicates and automata
    Explain(explain::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Check { program } => program::check(&program),
        Command::Explain(arguments) => explain::explain(&arguments),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
