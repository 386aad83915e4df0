//! `surmise apply`: creates a file's statements on a node, and shows the node's errors and warnings in the file's text.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use surmise_api::wire::{CreateOutcome, CreateResponse, ErrorCode, Problem, StatementOutcome};
use surmise_lang::{Diagnostic, Span};

use super::output::{display, print};
use super::{Client, ClientOptions};
use crate::failure::{Failure, print_stderr, wants_colour};
use crate::remote::parse_json;
use crate::run::{is_standard_input, label_of};
use crate::terminal::escape_controls;

#[derive(clap::Args)]
pub(crate) struct ApplyArguments {
    /// CEPSL statements, of which all are created or none; - is standard input
    file: PathBuf,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: ClientOptions,
}

/// The span of the word at a problem's line and column. A node reports only where a problem begins.
fn span_of(problem: &Problem, source: &str) -> Option<Span> {
    let lines_before = problem.line?.checked_sub(1)? as usize;
    let chars_before = problem.column?.checked_sub(1)? as usize;
    let line_start: usize = source.split_inclusive('\n').take(lines_before).map(str::len).sum();
    let start = line_start + source[line_start..].chars().take(chars_before).map(char::len_utf8).sum::<usize>();
    let word = source[start..].split(|c: char| !c.is_alphanumeric() && c != '_').next()?;
    Some(Span { start, end: start + word.len() })
}

pub(super) fn apply(ApplyArguments { file, dry_run, options }: &ApplyArguments) -> Result<(), Failure> {
    let label = label_of(file);
    let source = if is_standard_input(file) {
        surmise_format::read_text(std::io::stdin())
    } else {
        File::open(file).and_then(surmise_format::read_text)
    };
    let source = source.with_context(|| format!("cannot read {label}")).map_err(Failure::Refused)?;
    let show_in_source = |problems: &[Problem], new_diagnostic: fn(Span, String) -> Diagnostic| {
        for problem in problems {
            let Some(span) = span_of(problem, &source) else { continue };
            let help = problem.help.as_deref().map(str::to_owned);
            let diagnostic = Diagnostic { help, ..new_diagnostic(span, problem.cause.clone()) };
            print_stderr(diagnostic.render(&source, &label, wants_colour()) + "\n");
        }
    };
    let client = Client::new(options);
    let url = client.url(if *dry_run { "/v1/statements?dry_run=true" } else { "/v1/statements" });
    let response = client.send(|agent| agent.post(&url).content_type("text/plain; charset=utf-8").send(&source));
    let response = response.map_err(|error| {
        if options.json {
            client.failure(&error)
        } else if error.problem.line.is_some() {
            show_in_source(&error.all_problems, Diagnostic::error);
            Failure::Refused(anyhow!("{label} is refused, and nothing was changed"))
        } else if error.has_code(ErrorCode::InvalidStatement) {
            Failure::Refused(anyhow!("{label} is refused: {}", escape_controls(&error.problem.cause)))
        } else {
            client.failure(&error)
        }
    })?;
    let CreateResponse { statements, warnings, .. } = parse_json(&response).map_err(|error| client.failure(&error))?;
    if options.json {
        return print(response);
    }
    show_in_source(&warnings, Diagnostic::warning);
    for StatementOutcome { name, kind, outcome, .. } in &statements {
        let would_be = if *dry_run && !outcome.is(CreateOutcome::Unchanged) { "would be " } else { "" };
        print(format_args!("{} {}: {would_be}{}", display(kind), display(name), display(outcome)))?;
    }
    Ok(())
}
