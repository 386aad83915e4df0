//! Makes rows of a `TIMING`'s verdicts.

use surmise_event::{Key, Timestamp, Value};
use surmise_lang::plan::{Output, Query};
use surmise_ptmon::{Judgement, Monitor, Verdict};

use super::memory::{Drafts, Found, data_of};
use crate::lineage::Basis;
use crate::row::Draft;

pub(super) fn take(monitor: &mut Monitor, query: &Query, key: &Key, found: &Found, drafts: Drafts<'_>) {
    monitor.take(query, key, found.member, &found.event, &mut |judgement| draft(query, judgement, drafts));
}

pub(super) fn advance(monitor: &mut Monitor, query: &Query, mark: Timestamp, drafts: Drafts<'_>) {
    monitor.advance(query, mark, &mut |judgement| draft(query, judgement, drafts));
}

fn draft(query: &Query, Judgement { key, opened, time, origin, verdict }: Judgement<'_>, drafts: Drafts<'_>) {
    let Output::Timing(timing) = &query.template.output else { return };
    let (verdict, constraint, satisfaction) = match verdict {
        Verdict::Satisfied => ("satisfied", None, None),
        Verdict::Violated { constraint, satisfaction } => ("violated", constraint, satisfaction),
        Verdict::Unknown => ("unknown", None, None),
    };
    let own = [
        Value::Text(verdict.into()),
        constraint.map_or(Value::Null, |index| Value::Text(timing.constraints[index].name.clone())),
        satisfaction.map_or(Value::Null, Value::Float),
    ];
    drafts(Draft::in_order(key, time, origin, 1.0, data_of(query, key, own)).resting_on(Basis::Since(opened)));
}
