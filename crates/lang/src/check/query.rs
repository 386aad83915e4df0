//! Assembles a query from what its kind of statement has checked, and from the clauses that all kinds share.

use std::sync::Arc;

use surmise_event::{Duration, Schema};

use super::expression::Checker;
use super::stream;
use crate::diagnostic::Result;
use crate::plan::{Ends, Output, Pattern, Query, Template};
use crate::syntax::ast::Clauses;

pub(super) const DEFAULT_CONFIDENCE: f64 = 0.5;

pub(super) struct Parts {
    pub(super) patterns: Vec<Pattern>,
    pub(super) output: Output,
    pub(super) schema: Schema,
    /// Whether a row's probability can be under 1, but for the confidence.
    pub(super) uncertain: bool,
    pub(super) default_confidence: f64,
}

pub(super) fn assemble(parts: Parts, clauses: &Clauses, checker: &mut Checker) -> Result<Query> {
    let Parts { patterns, output, schema, uncertain, default_confidence } = parts;
    let confidence = clauses.confidence.as_ref().map_or(default_confidence, |confidence| confidence.value);
    let (start, topic) = (clauses.start, clauses.topic.as_ref().map(stream::topic).transpose()?);
    Ok(Query {
        ends: (start.is_some() || topic.is_some()).then(|| Box::new(Ends { start: start.unwrap_or_default(), topic })),
        template: Arc::new(Template {
            patterns: patterns.into_iter().map(Arc::new).collect(),
            output,
            schema: Arc::new(schema),
            uncertain: uncertain && confidence < 1.0,
        }),
        constants: std::mem::take(&mut checker.constants).into(),
        within: clauses.within.as_ref().map_or(Duration::ZERO, |within| within.value),
        confidence,
        affinity: clauses.first_step_wording,
    })
}
