//! The checker: resolves the names in a parsed statement, types its expressions, and builds its plan.
//!
//! [`check`] calls the module for the statement's kind. Each kind of query checks its `FROM` with `pattern` and its
//! expressions with `expression`, and ends in `query::assemble`. Checking stops at the first error.

mod alerting;
mod bound_events;
mod call;
mod constraint_graph;
mod delay;
mod expression;
mod forecast;
mod inheritance;
mod join;
mod key;
mod lints;
mod literal;
mod lookup;
mod model;
mod monitor;
mod numbering;
mod operator;
mod pattern;
mod query;
mod ranking;
mod recognition;
mod records;
mod recovery;
mod regular;
mod select;
mod stream;
mod subscription;
mod timing;
mod window;

use surmise_event::StableHasher;

use crate::diagnostic::{Diagnostic, Result};
use crate::plan::{Body, Definition, Input, LookupMode};
use crate::syntax::{Parsed, ast};

/// The streams that a statement may read.
pub trait Streams {
    /// The stream of this name, in any letter case. It may be a source or the rows of a query.
    fn find(&self, name: &str) -> Option<Input>;

    /// The names of all streams, from which a diagnostic suggests one for a misspelt name.
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;

    /// About how many streams there are, counting those that the statement may not read.
    fn count(&self) -> usize {
        self.names().count()
    }

    /// Where a statement that reads `main_inputs` finds the events of a `LOOKUP` of `looked_up`.
    fn lookup_mode(&self, _looked_up: &Input, _main_inputs: &[Input]) -> LookupMode {
        LookupMode::Ordered
    }

    /// Whether the streams come to an end, as files do.
    fn have_an_end(&self) -> bool {
        true
    }

    /// Whether the statement is already stored, so that it must go on running.
    fn is_stored(&self) -> bool {
        false
    }

    /// Whether the statement's stored state comes from reading the rows of filters as source events.
    fn ignores_inheritance(&self) -> bool {
        false
    }
}

/// A valid statement, and the warnings about it.
#[derive(Debug)]
pub struct Checked {
    pub definition: Definition,
    pub warnings: Vec<Diagnostic>,
    /// The memory of its compiled regular expressions, which can be thousands of times their text.
    pub compiled_regex_bytes: usize,
}

/// Checks one statement against the streams that exist, and returns its plan or its first error.
pub fn check(parsed: &Parsed<'_>, streams: &dyn Streams) -> std::result::Result<Checked, Diagnostic> {
    inheritance::check_with_most(parsed, streams, check_statement)
}

fn check_statement(parsed: &Parsed<'_>, streams: &dyn Streams) -> Result<Checked> {
    let mut checker = expression::Checker::default();
    checker.statements = streams.count();
    checker.lookups = lookup::Lookups::declare(&parsed.body, streams, &mut checker)?;
    let key = parsed.body.clauses().map_or(&[][..], ast::Clauses::key);
    if key.iter().any(|part| part.given_name.is_some() || !part.forms.iter().all(ast::KeyExpr::is_column)) {
        checker.key = key.to_vec();
    }
    let body = match &parsed.body {
        ast::StatementDecl::Stream(stream) => Body::Source(Box::new(stream::check(&parsed.name, stream)?)),
        ast::StatementDecl::Subscription(subscription) if let Some(decl) = &subscription.recognition => {
            Body::Query(recognition::check(subscription, decl, streams, &mut checker)?)
        }
        ast::StatementDecl::Subscription(subscription) => {
            Body::Query(subscription::check(subscription, streams, &mut checker)?)
        }
        ast::StatementDecl::Timing(timing) => Body::Query(timing::check(timing, streams, &mut checker)?),
        ast::StatementDecl::Model(model) => Body::Query(model::check(model, streams, &mut checker)?),
        ast::StatementDecl::Monitor(monitor) => Body::Query(monitor::check(monitor, streams, &mut checker)?),
        ast::StatementDecl::Recovery(recovery) => Body::Query(recovery::check(recovery, streams, &mut checker)?),
    };
    let name = parsed.name.text.clone();
    let mut definition = Definition { name, text: parsed.text.into(), fingerprint: 0, id_seed: 0, body };
    definition.fingerprint = fingerprint(parsed.token_hash, &definition);
    definition.id_seed = fingerprint(parsed.effective_token_hash, &definition);
    Ok(Checked { definition, warnings: checker.warnings, compiled_regex_bytes: checker.compiled_regex_bytes })
}

/// A stable hash of a definition. Row ids depend on it, so what is hashed and its order must never change.
///
/// `token_hash` ignores letter case, but rows show names as they were written, so those names are hashed too.
fn fingerprint(token_hash: u64, definition: &Definition) -> u64 {
    let mut hasher = StableHasher::default();
    hasher.number(token_hash).text(&definition.name);
    for column in &definition.schema().columns {
        hasher.text(&column.name);
    }
    if let Body::Query(query) = &definition.body {
        for label in query.template.output.row_labels() {
            hasher.text(label);
        }
    }
    hasher.finish()
}

fn find_stream(name: &ast::Name, streams: &dyn Streams) -> Result<Input> {
    streams.find(&name.text).ok_or_else(|| {
        Diagnostic::error(name.span, format!("there is no stream {name}"))
            .help("a stream must be created before a statement reads it")
            .suggest(&name.text, streams.names())
    })
}
