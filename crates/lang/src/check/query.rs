//! Assembles a query from what its kind of statement has checked, and from the clauses that all kinds share.

use std::sync::Arc;

use surmise_event::{Column, Duration, Schema, Text, Type};

use super::expression::Checker;
use super::{key, stream};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::{Allowance, Ends, Member, Output, Pattern, Query, Template};
use crate::syntax::ast::{Clauses, Destination, KeyPart, Name, Spanned};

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
    key::check_aliases(clauses.key(), &patterns)?;
    let confidence = clauses.confidence.as_ref().map_or(default_confidence, |confidence| confidence.value);
    Ok(Query {
        ends: ends(clauses)?,
        template: Arc::new(Template {
            patterns: patterns.into_iter().chain(checker.lookups.patterns()).map(Arc::new).collect(),
            output,
            schema: Arc::new(schema),
            uncertain: uncertain && confidence < 1.0,
            throttle: clauses.throttle,
        }),
        constants: std::mem::take(&mut checker.constants).into(),
        within: clauses.within.as_ref().map_or(Duration::ZERO, |within| within.value),
        confidence,
        affinity: clauses.first_step_wording,
    })
}

fn ends(clauses: &Clauses) -> Result<Option<Box<Ends>>> {
    let (topic, webhook) = match &clauses.into {
        Some((Destination::Topic, name)) => (Some(stream::topic(name)?), None),
        Some((Destination::Webhook, url)) => (None, Some(webhook(url)?)),
        None if clauses.start.is_none() && clauses.budget.is_none() => return Ok(None),
        None => (None, None),
    };
    let start = clauses.start.unwrap_or_default();
    let budget = clauses.budget.unwrap_or(Allowance::ANY);
    Ok(Some(Box::new(Ends { start, topic, webhook, cloud_events: clauses.cloud_events, budget })))
}

/// Which hosts may be named is for a server to say.
fn webhook(url: &Spanned<Text>) -> Result<Text> {
    let rest = url.value.strip_prefix("https://").or(url.value.strip_prefix("http://")).unwrap_or_default();
    let message = match rest.split(['/', '?', '#']).next().unwrap_or_default() {
        "" => "a webhook is a URL that begins with https:// or http://, and a host".to_owned(),
        host if host.contains('@') => {
            "a webhook's URL cannot have a user or a password; its requests are signed".to_owned()
        }
        _ if url.value.len() > limits::URL_BYTES => format!("this URL is too long: the limit is {}", limits::URL_BYTES),
        _ if !url.value.bytes().all(|byte| byte.is_ascii_graphic()) => {
            "spaces and characters beyond ASCII must be percent-encoded in a URL".to_owned()
        }
        _ => return Ok(url.value.clone()),
    };
    Err(Diagnostic::error(url.span, message))
}

pub(super) fn refuse_confidence(clauses: &Clauses, message: &str) -> Result<()> {
    clauses.confidence.as_ref().map_or(Ok(()), |confidence| Err(Diagnostic::error(confidence.span, message)))
}

/// For a kind of statement with no `SELECT`: the key, the columns that the statement names, and the kind's own.
pub(super) fn keyed_schema(
    key: &[KeyPart],
    members: &[Member],
    named: &[(Name, Type)],
    own: &[(&str, Type)],
    kind: &str,
) -> Result<Schema> {
    let key_type = |place: usize| {
        let kinds = members.iter().map(|member| member.input.schema.columns[member.key[place]].kind);
        kinds.fold(Type::Null, |so_far, kind| so_far.common(kind).unwrap_or(so_far))
    };
    let keys = key.iter().enumerate().map(|(place, part)| (part.name(), key_type(place)));
    let mut schema = Schema::default();
    for (name, its_type) in keys.chain(named.iter().map(|(name, kind)| (name, *kind))) {
        if own.iter().any(|(taken, _)| name.is(taken)) || schema.find(&name.text).is_some() {
            let error = Diagnostic::error(name.span, format!("a {kind}'s rows have a column {name} of their own"));
            return Err(error.help(match schema.columns.len() < key.len() {
                true => format!("in the stream, give the column another name: other TEXT FROM {}", name.text),
                false => "choose another name".to_owned(),
            }));
        }
        schema.columns.push(Column::plain(name.text.clone(), its_type));
    }
    schema.columns.extend(own.iter().map(|&(name, kind)| Column::plain(name, kind)));
    if schema.find("time").is_none() {
        schema.time = Some(schema.columns.len());
        schema.columns.push(Column::plain("time", Type::Timestamp));
    }
    Ok(schema)
}
