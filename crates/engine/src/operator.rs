//! What each kind of statement does with the matches of its patterns, and with the passing of time.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Output, Projection, Query};
use surmise_matcher::{Match, Overrun, Subscription, Tag};
use surmise_window::{Changes, Context, RunningFunctions, WindowRow, Windows};

use crate::catalog::{Statement, Timeline};
use crate::row::{Draft, Row, RowMaker};

/// A window leaves out an event whose chance of being in it is less.
const LEAST_CHANCE_IN_A_WINDOW: f64 = 1e-9;

/// What a matcher must find for this statement.
pub(crate) fn subscriptions(statement: &Statement) -> impl Iterator<Item = Subscription> {
    statement.query().into_iter().flat_map(move |query| {
        query.template.patterns.iter().enumerate().map(move |(index, pattern)| Subscription {
            tag: Tag { statement: statement.id, pattern: index as u8 },
            pattern: pattern.clone(),
            constants: query.constants.clone(),
            within: query.within,
            confidence: match query.template.output {
                Output::Windows(_) if index == 0 => LEAST_CHANCE_IN_A_WINDOW,
                // An opener under the confidence could only give a row under it.
                Output::Windows(_) | Output::Matches(_) => query.confidence,
            },
            since: statement.version,
        })
    })
}

/// What a statement remembers beside its runs. Stored in snapshots, so new kinds go at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Memory {
    Filter(RunningFunctions, Changes),
    Windows(Windows, Changes),
}

impl Memory {
    pub(crate) fn held(&self) -> usize {
        match self {
            Self::Filter(running, changes) => running.held().max(changes.held()),
            Self::Windows(windows, changes) => windows.held() + changes.held(),
        }
    }

    /// It must be advanced once the mark is past this many microseconds from the epoch.
    pub(crate) fn next_due(&self) -> Option<i64> {
        match self {
            Self::Filter(..) => None,
            Self::Windows(windows, _) => windows.next_due(),
        }
    }
}

pub(crate) struct Operator {
    pub(crate) statement: Arc<Statement>,
    /// Made when it is first needed, since most statements never have any.
    pub(crate) memory: Option<Box<Memory>>,
}

/// The statements that run in one engine, and the rows that they have just made.
#[derive(Default)]
pub(crate) struct Operators {
    pub(crate) all: HashMap<StreamId, Operator>,
    pub(crate) suspended: BTreeMap<StreamId, Overrun>,
    pub(crate) maker: RowMaker,
    pub(crate) fresh: Vec<Row>,
    slots: Vec<Value>,
    running: Vec<Value>,
}

impl Operators {
    /// Returns the statement's memory, if it has one. `is_behind` says whether a timeline has passed the event.
    pub(crate) fn take(&mut self, found: Match<'_>, is_behind: &dyn Fn(&Timeline) -> bool) -> Option<&Memory> {
        let Operator { statement, memory } = self.all.get_mut(&found.tag.statement)?;
        let query = statement.query()?;
        let (member, event) = found.events.last()?;
        let key = query.template.patterns[usize::from(found.tag.pattern)].members[*member].key_of(event.values());
        match &query.template.output {
            Output::Matches(projection) => {
                projection.readings.over(found.events, &query.constants, &mut self.slots);
                let scope = Scope { slots: &self.slots, ..Scope::of(event, &query.constants) };
                let remembered = projection.remembers_keys().then(|| {
                    &mut **memory.get_or_insert_with(|| {
                        Box::new(Memory::Filter(RunningFunctions::default(), Changes::default()))
                    })
                });
                let data = match remembered {
                    Some(Memory::Filter(functions, changes)) => {
                        functions.step(&projection.running, &key, scope, &mut self.running);
                        Some(select(projection, &Scope { running: &self.running, ..scope }))
                            .filter(|data| !projection.only_changes || changes.admits(&key, data))
                    }
                    _ => Some(select(projection, &scope)),
                };
                let (late, Match { time, origin, probability, .. }) = (event.header().late, found);
                let salt = (late || is_behind(&statement.timeline)).then_some(*event.order());
                let draft =
                    data.map(|data| Draft { key: &key, time, origin, probability, data, member: *member, late, salt });
                self.fresh.extend(draft.map(|draft| self.maker.make(statement, draft)));
            }
            Output::Windows(_) => {
                let memory =
                    memory.get_or_insert_with(|| Box::new(Memory::Windows(Windows::default(), Changes::default())));
                drive_windows(
                    statement,
                    query,
                    memory,
                    (&mut self.maker, &mut self.fresh),
                    |windows, context, rows| match found.tag.pattern {
                        0 => windows.add(context, &key, event, found.probability, rows),
                        _ => windows.open(context, &key, event, rows),
                    },
                );
            }
        }
        memory.as_deref()
    }

    /// Tells one statement that all events before `mark` have been given.
    pub(crate) fn advance(&mut self, id: StreamId, mark: Timestamp) -> Option<&Memory> {
        let Operator { statement, memory } = self.all.get_mut(&id)?;
        let (query, memory) = (statement.query()?, memory.as_deref_mut()?);
        drive_windows(statement, query, memory, (&mut self.maker, &mut self.fresh), |windows, context, rows| {
            windows.advance(context, mark, rows)
        });
        Some(memory)
    }
}

fn select(projection: &Projection, scope: &Scope<'_>) -> Vec<Value> {
    // One more, for the row's time.
    let mut data = Vec::with_capacity(projection.items.len() + 1);
    data.extend(projection.items.iter().map(|item| item.value(scope)));
    data
}

fn drive_windows(
    statement: &Arc<Statement>,
    query: &Query,
    memory: &mut Memory,
    (maker, fresh): (&mut RowMaker, &mut Vec<Row>),
    drive: impl FnOnce(&mut Windows, &Context<'_>, &mut dyn FnMut(WindowRow<'_>)),
) {
    let (Output::Windows(window), Memory::Windows(windows, changes)) = (&query.template.output, memory) else { return };
    let context = Context { window, constants: &query.constants, confidence: query.confidence };
    drive(windows, &context, &mut |WindowRow { key, time, origin, probability, data }| {
        if !window.only_changes || changes.admits(key, &data) {
            fresh.push(
                maker.make(
                    statement,
                    Draft { key, time, origin, probability, data, member: 0, late: false, salt: None },
                ),
            );
        }
    });
}
