//! Gives names their meaning and expressions their types. It stops at a statement's first mistake.

mod advice;
mod alerting;
mod bound;
mod call;
mod delay;
mod expression;
mod implication;
mod join;
mod key;
mod lookup;
mod model;
mod monitor;
mod numbering;
mod pattern;
mod query;
mod records;
mod recovery;
mod select;
mod stream;
mod subscription;
mod timing;
mod window;

use surmise_event::StableHasher;

use crate::diagnostic::{Diagnostic, Result};
use crate::plan::{Body, Definition, Input};
use crate::syntax::{Parsed, ast};

/// The streams that a statement may read.
pub trait Streams {
    fn find(&self, name: &str) -> Option<Input>;

    /// For suggesting a near name.
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;
}

#[derive(Debug)]
pub struct Checked {
    pub definition: Definition,
    pub warnings: Vec<Diagnostic>,
}

pub fn check(parsed: &Parsed<'_>, streams: &dyn Streams) -> std::result::Result<Checked, Diagnostic> {
    let mut checker = expression::Checker::default();
    checker.lookups = lookup::Lookups::declare(&parsed.body, streams, &checker.columns)?;
    let body = match &parsed.body {
        ast::Body::Stream(stream) => Body::Source(Box::new(stream::check(&parsed.name, stream)?)),
        ast::Body::Subscription(subscription) => Body::Query(subscription::check(subscription, streams, &mut checker)?),
        ast::Body::Timing(timing) => Body::Query(timing::check(timing, streams, &mut checker)?),
        ast::Body::Model(model) => Body::Query(model::check(model, streams, &mut checker)?),
        ast::Body::Monitor(monitor) => Body::Query(monitor::check(monitor, streams, &mut checker)?),
        ast::Body::Recovery(recovery) => Body::Query(recovery::check(recovery, streams, &mut checker)?),
    };
    let mut definition = Definition { name: parsed.name.text.clone(), text: parsed.text.into(), fingerprint: 0, body };
    // Output keeps names as written, so their letter case is part of the definition.
    let mut hasher = StableHasher::default();
    hasher.number(parsed.wording).text(&definition.name);
    definition.schema().columns.iter().fold(&mut hasher, |hasher, column| hasher.text(&column.name));
    if let Body::Query(query) = &definition.body {
        query.template.output.labels().into_iter().fold(&mut hasher, |hasher, label| hasher.text(label));
    }
    definition.fingerprint = hasher.finish();
    Ok(Checked { definition, warnings: checker.warnings })
}

fn find_stream(name: &ast::Name, streams: &dyn Streams) -> Result<Input> {
    streams.find(&name.text).ok_or_else(|| {
        Diagnostic::error(name.span, format!("there is no stream {name}"))
            .help("a stream must be created before a statement reads it")
            .suggest(&name.text, streams.names())
    })
}
