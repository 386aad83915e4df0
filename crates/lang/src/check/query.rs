//! Assembles a query from what its kind of statement has checked, and from the clauses that all kinds share.

use std::sync::Arc;

use surmise_event::{Column, Duration, Schema, Text, Type};

use super::expression::Checker;
use super::{key, stream};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::{Member, Output, Pattern, Query, QueryOptions, ReadColumns, StatementBudget, Template};
use crate::syntax::ast::{Clauses, Destination, KeyPart, Name, Spanned};

/// The minimum probability of a row, or the confidence of a constraint, where the statement gives none.
pub(super) const DEFAULT_CONFIDENCE: f64 = 0.5;

/// What the checker of one kind of statement hands to [`assemble`].
pub(super) struct QueryParts {
    pub(super) patterns: Vec<Pattern>,
    pub(super) output: Output,
    pub(super) schema: Schema,
    /// Whether a row's probability can be under 1 before the confidence is applied.
    pub(super) uncertain: bool,
    /// The confidence to use if there is no `CONFIDENCE` clause.
    pub(super) default_confidence: f64,
}

/// Builds the query. It adds the patterns of the lookups, and takes the constants out of `checker`.
pub(super) fn assemble(parts: QueryParts, clauses: &Clauses, checker: &mut Checker) -> Result<Query> {
    let QueryParts { patterns, output, schema, uncertain, default_confidence } = parts;
    let looked_up = clauses.lookups.iter().flat_map(|lookup| &lookup.event_key);
    key::check_aliases(clauses.key().iter().flat_map(|part| &part.forms).chain(looked_up), &patterns)?;
    let confidence = clauses.confidence.as_ref().map_or(default_confidence, |confidence| confidence.value);
    let is_undivided = output.is_undivided();
    let patterns = patterns.into_iter().chain(checker.lookups.patterns());
    let patterns = Vec::from_iter(patterns.map(|pattern| Pattern { is_undivided, ..pattern }));
    let read_columns = Arc::new(ReadColumns::new(checker.columns.read.take(), &patterns, &checker.lookups.streams()));
    let forget_after = forget_after(clauses, &output)?;
    Ok(Query {
        options: options(clauses)?,
        template: Arc::new(Template {
            tables: checker.lookups.tables(&patterns),
            patterns: patterns.into_iter().map(Arc::new).collect(),
            read_columns,
            output,
            schema: Arc::new(schema),
            uncertain: uncertain && confidence < 1.0,
            is_doubt_inherited: false,
            ignores_inheritance: false,
            throttle: clauses.throttle,
            forget_after,
        }),
        constants: std::mem::take(&mut checker.constants).into(),
        within: clauses.within.as_ref().map_or(Duration::ZERO, |within| within.value),
        confidence,
        first_step_hash: clauses.first_step_hash,
    })
}

fn forget_after(clauses: &Clauses, output: &Output) -> Result<Option<Duration>> {
    let Some(Spanned { value, span }) = clauses.forget_after else { return Ok(None) };
    let remembers_keys = match output {
        Output::Matches(projection) => projection.has_keyed_state(),
        Output::Windows(window) => window.only_changes,
        other => matches!(other, Output::Model(_) | Output::Recognition(_)),
    };
    if !remembers_keys {
        return Err(Diagnostic::error(span, "this statement has nothing to forget").help(
            "FORGET AFTER applies to EMIT CHANGES, to running functions such as LAG, to MATCH_RECOGNIZE and to models",
        ));
    }
    if value == Duration::ZERO {
        return Err(Diagnostic::error(span, "FORGET AFTER must be longer than zero"));
    }
    Ok(Some(value))
}

/// Checks `START FROM`, `INTO` and `BUDGET`. Returns `None` if the statement has none of them.
fn options(clauses: &Clauses) -> Result<Option<Box<QueryOptions>>> {
    let (topic, webhook) = match &clauses.into {
        Some((Destination::Topic, name)) => (Some(stream::topic(name)?), None),
        Some((Destination::Webhook, url)) => (None, Some(webhook(url)?)),
        None if clauses.start.is_none() && clauses.budget.is_none() => return Ok(None),
        None => (None, None),
    };
    let start = clauses.start;
    let budget = clauses.budget.unwrap_or(StatementBudget::UNLIMITED);
    Ok(Some(Box::new(QueryOptions { start, topic, webhook, cloud_events: clauses.cloud_events, budget })))
}

/// Checks the form of a webhook's URL. The server decides which hosts are allowed.
fn webhook(url: &Spanned<Text>) -> Result<Text> {
    let rest = url.value.strip_prefix("https://").or(url.value.strip_prefix("http://")).unwrap_or_default();
    let message = match rest.split(['/', '?', '#']).next().unwrap_or_default() {
        "" => "a webhook is a URL that begins with https:// or http://, and a host".to_owned(),
        host if host.contains('@') => {
            "a webhook's URL cannot have a user or a password; its requests are signed".to_owned()
        }
        _ if url.value.len() > limits::MAX_URL_BYTES => {
            format!("this URL is too long: the limit is {}", limits::MAX_URL_BYTES)
        }
        _ if !url.value.bytes().all(|byte| byte.is_ascii_graphic()) => {
            "spaces and characters beyond ASCII must be percent-encoded in a URL".to_owned()
        }
        _ => return Ok(url.value.clone()),
    };
    Err(Diagnostic::error(url.span, message))
}

/// Fails with `message` if the statement has a `CONFIDENCE` clause.
pub(super) fn refuse_confidence(clauses: &Clauses, message: &str) -> Result<()> {
    match &clauses.confidence {
        Some(confidence) => Err(Diagnostic::error(confidence.span, message)),
        None => Ok(()),
    }
}

/// The schema of the rows of a statement with no `SELECT`. It has the key, then the columns that the statement names,
/// then the fixed columns of its kind, and last the time. `keyword` names the kind in an error.
pub(super) fn keyed_schema(
    key: &[KeyPart],
    members: &[Member],
    named: &[(Name, Type)],
    fixed: &[(&str, Type)],
    keyword: &str,
) -> Result<Schema> {
    let key_type = |key_index: usize| {
        let kinds = members.iter().map(|member| member.key[key_index].kind(&member.input.schema));
        kinds.fold(Type::Null, |so_far, kind| so_far.common(kind).unwrap_or(so_far))
    };
    let keys = key.iter().enumerate().map(|(key_index, part)| (part.name(), key_type(key_index)));
    let mut schema = Schema::default();
    for (name, column_type) in keys.chain(named.iter().map(|(name, kind)| (name, *kind))) {
        if fixed.iter().any(|(taken, _)| name.is(taken)) || schema.find(&name.text).is_some() {
            let error = Diagnostic::error(name.span, format!("a {keyword}'s rows have a column {name} of their own"));
            let is_key_column = schema.columns.len() < key.len();
            return Err(error.help(if is_key_column {
                format!("in the stream, give the column another name: other TEXT FROM {}", name.text)
            } else {
                "choose another name".to_owned()
            }));
        }
        schema.columns.push(Column::plain(name.text.clone(), column_type));
    }
    schema.columns.extend(fixed.iter().map(|&(name, kind)| Column::plain(name, kind)));
    if schema.find("time").is_none() {
        schema.time = Some(schema.columns.len());
        schema.columns.push(Column::plain("time", Type::Timestamp));
    }
    Ok(schema)
}
