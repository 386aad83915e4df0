//! `surmise apply`.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use serde::Deserialize;
use surmise_lang::{Diagnostic, Span};

use super::{Client, Options, parsed, print};
use crate::failure::{Failure, tell, wants_colour};
use crate::remote::Reply;
use crate::run::{is_standard_input, label_of};
use crate::terminal::harmless;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// CEPSL statements, taken all or not at all; - is standard input
    file: PathBuf,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct Created {
    statements: Vec<Registered>,
    warnings: Vec<Reply>,
}

#[derive(Deserialize)]
struct Registered {
    name: String,
    kind: String,
    outcome: String,
}

/// A node gives the place where a remark begins. It is shown on the word there.
fn span_of(remark: &Reply, source: &str) -> Option<Span> {
    let line: usize = source.split_inclusive('\n').take(remark.line?.checked_sub(1)?).map(str::len).sum();
    let start = line + source[line..].chars().take(remark.column?.checked_sub(1)?).map(char::len_utf8).sum::<usize>();
    let word = source[start..].split(|c: char| !c.is_alphanumeric() && c != '_').next()?;
    Some(Span { start, end: start + word.len() })
}

pub(super) fn apply(Arguments { file, dry_run, options }: &Arguments) -> Result<(), Failure> {
    let label = label_of(file);
    let source = match is_standard_input(file) {
        true => surmise_format::read_text(std::io::stdin()),
        false => File::open(file).and_then(surmise_format::read_text),
    };
    let source = source.with_context(|| format!("cannot read {label}")).map_err(Failure::Refused)?;
    let show = |remarks: &[Reply], make: fn(Span, String) -> Diagnostic| {
        for (remark, span) in remarks.iter().filter_map(|remark| Some((remark, span_of(remark, &source)?))) {
            let diagnostic = Diagnostic { help: remark.help.clone(), ..make(span, remark.cause.clone()) };
            tell(diagnostic.render(&source, &label, wants_colour()) + "\n");
        }
    };
    let client = Client::new(options);
    let url = client.url(if *dry_run { "/v1/statements?dry_run=true" } else { "/v1/statements" });
    let answer = client.send(|agent| agent.post(&url).content_type("text/plain; charset=utf-8").send(&source));
    let answer = answer.map_err(|reply| match reply.line.filter(|_| !options.json) {
        None if reply.error == "invalid_statement" && !options.json => {
            Failure::Refused(anyhow!("{label} is refused: {}", harmless(&reply.cause)))
        }
        None => client.failure(&reply),
        Some(_) => {
            show(&reply.errors, Diagnostic::error);
            Failure::Refused(anyhow!("{label} is refused, and nothing was changed"))
        }
    })?;
    let Created { statements, warnings } = parsed(&answer).map_err(|reply| client.failure(&reply))?;
    if options.json {
        return print(answer);
    }
    show(&warnings, Diagnostic::warning);
    statements.iter().try_for_each(|Registered { name, kind, outcome }| {
        let mood = if *dry_run && outcome != "unchanged" { "would be " } else { "" };
        print(harmless(&format!("{kind} {name}: {mood}{outcome}")))
    })
}
