//! Makes rows of a `RECOVERY`'s ticks.

use surmise_event::{Key, Origin, Value};
use surmise_lang::plan::{Query, Recovery};
use surmise_recovery::Tick;

use super::memory::{Drafts, data_of};
use crate::row::Draft;

pub(super) fn rows<'a>(query: &'a Query, drafts: Drafts<'a>) -> impl FnMut(&Key, Tick) + 'a {
    move |key, Tick { time, inputs, error, mode, status, likelihoods }| {
        let Some(Recovery { signatures, .. }) = query.template.recovery() else { return };
        let own = [
            Value::Float(error),
            Value::Text(mode.map_or(Recovery::UNKNOWN.into(), |mode| signatures[mode].name.clone())),
            Value::Text(status.label().into()),
            Value::Object(signatures.iter().map(|signature| signature.name.clone()).zip(likelihoods).collect()),
        ];
        drafts(Draft::in_order(key, time, Origin::DEADLINE, 1.0, data_of(query, key, inputs.into_iter().chain(own))));
    }
}
