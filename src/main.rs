//! The `surmise` command. This file parses the arguments and calls the subcommand, each of which has its own module.

mod client;
mod edge;
mod explain;
mod failure;
mod infer;
mod model;
mod plan;
mod program;
mod recording;
mod remote;
mod run;
mod serve;
mod signals;
mod terminal;
mod token;
mod tune;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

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
    /// Run a program over files or Kafka topics, and write its rows
    Run(Box<run::Arguments>),
    /// Print a CREATE STREAM that reads a file, or a Kafka topic
    Infer(infer::Arguments),
    /// Report a program's mistakes
    Check {
        /// A file of CEPSL statements
        program: PathBuf,
    },
    /// Show a program's clusters, access predicates and automata
    Explain(explain::Arguments),
    /// Work on models
    #[command(subcommand)]
    Model(model::Command),
    /// Score a recovery against a recording's true modes, over a grid of windows and thresholds
    Tune(tune::Arguments),
    /// Publish a sensor's readings, but hold back those that can change no monitor's rows
    Edge(edge::EdgeArguments),
    /// Work out a load's loss, latency and memory, and the nodes that it needs
    Plan(plan::Arguments),
    /// Make an access token, and add its hash to a file of tokens
    Token(token::Arguments),
    /// Run a node: take statements and events over HTTP, and keep them in a data directory
    Serve(Box<serve::Arguments>),
    #[command(flatten)]
    Client(client::ClientCommand),
    /// Print a shell's script for completions
    Completions { shell: clap_complete::Shell },
}

/// Parses the command line. The arguments of `serve` are parsed twice: first to find the config file, and then with
/// that file's values as the defaults.
fn parse_arguments() -> Result<Arguments, Failure> {
    let arguments = Arguments::parse();
    let Command::Serve(serve) = &arguments.command else { return Ok(arguments) };
    let command = serve::with_config_file(Arguments::command(), serve.config.as_deref()).map_err(Failure::Refused)?;
    Ok(Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit()))
}

fn write_completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    // The script is buffered, since the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "surmise", &mut script);
    std::io::stdout().write_all(&script).map_err(Failure::from_output_error)
}

/// Points OpenSSL at the system's CA certificates, since a statically linked OpenSSL does not know their paths. Every
/// TLS client, including Kafka's, reads the environment variables that this sets.
#[expect(unsafe_code, reason = "it sets environment variables")]
fn use_system_certificates() {
    // SAFETY: no other thread has been started, so none can be reading the environment.
    unsafe { openssl_probe::try_init_openssl_env_vars() };
}

fn main() -> ExitCode {
    use_system_certificates();
    let outcome = parse_arguments().and_then(|arguments| match arguments.command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Infer(arguments) => infer::infer(&arguments),
        Command::Check { program } => program::check(&program),
        Command::Explain(arguments) => explain::explain(&arguments),
        Command::Model(command) => model::model(&command),
        Command::Tune(arguments) => tune::tune(&arguments),
        Command::Edge(arguments) => edge::edge(&arguments),
        Command::Plan(arguments) => plan::plan(&arguments),
        Command::Token(arguments) => token::token(arguments),
        Command::Serve(arguments) => serve::serve(&arguments),
        Command::Client(command) => client::run(&command),
        Command::Completions { shell } => write_completions(shell),
    });
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
