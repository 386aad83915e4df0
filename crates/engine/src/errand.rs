//! Work that an engine hands out. A stage finds a specialist statement's events, and an errand then takes them, with
//! the statement's memory, to another thread. Between two slices every memory is back, so snapshots are as ever.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use surmise_event::{Key, StreamId, Timestamp};
use surmise_matcher::{Budget, Overrun};

use crate::catalog::Statement;
use crate::lineage::Basis;
use crate::operator::{Cause, Found, Memory, Operators, Outlet, Specialty};
use crate::row::Draft;
use crate::stage::{Overruns, ROWS_IN_A_SLICE, Stage};

pub trait Specialists: Send + Sync {
    /// Calls [`Errand::run`] on each, and gives them all back, in any order.
    fn run(&self, errands: Vec<Errand>) -> Vec<Errand>;
}

/// What one statement has to do in one slice.
pub struct Errand {
    statement: Arc<Statement>,
    specialty: Specialty,
    memory: Option<Box<Memory>>,
    found: VecDeque<Found>,
    /// No other event comes before this.
    until: Timestamp,
    most_held: usize,
    most_rows: usize,
    rows: Vec<(Key, Draft<'static>, Cause)>,
    /// If rows get a lineage: the events that it has taken, each after so many rows.
    taken: Option<Vec<(usize, Found)>>,
    /// The time before which all is done, if it stopped short.
    paused_at: Option<Timestamp>,
}

impl Errand {
    pub fn specialty(&self) -> Specialty {
        self.specialty
    }

    /// The tracer hears of events and rows in the order that it would with no errand.
    fn hand_in(&mut self, outlet: &mut Outlet) {
        let mut taken = self.taken.take().into_iter().flatten().peekable();
        for (place, row) in self.rows.drain(..).map(Some).chain([None]).enumerate() {
            while let Some((_, found)) = taken.next_if(|(after, _)| *after <= place) {
                outlet.tracer.iter_mut().for_each(|tracer| tracer.note(&self.statement, &found));
            }
            if let Some((key, draft, cause)) = row {
                outlet.add(&self.statement, Draft { key: &key, ..draft }, cause);
            }
        }
    }

    pub fn run(&mut self) {
        let Some(query) = self.statement.query() else { return };
        let memory = self.memory.get_or_insert_with(|| Memory::new(query));
        self.paused_at = None;
        while memory.held() <= self.most_held {
            let next = self.found.front().map_or(self.until, |found| found.event.time());
            let due = memory.next_due().filter(|&due| due < next.micros());
            let is_full = self.rows.len() >= self.most_rows;
            let cause = self.found.front().filter(|_| due.is_none()).map(|found| *found.event.order());
            let made = self.rows.len();
            let mut keep = |Draft { key, time, origin, probability, data, basis, .. }: Draft<'_>| {
                let draft = Draft::in_order(&[], time, origin, probability, data).resting_on(Basis::into_owned(basis));
                self.rows.push((key.into(), draft, cause));
            };
            match due {
                None if self.found.is_empty() => break,
                _ if is_full => return self.paused_at = Some(due.map_or(next, |due| Timestamp::just_after(due - 1))),
                Some(due) => memory.advance(query, Timestamp::just_after(due), &mut keep),
                None => {
                    let Some(found) = self.found.pop_front() else { break };
                    memory.take(query, &found, &mut keep);
                    if let Some(taken) = &mut self.taken {
                        taken.push((made, found));
                    }
                }
            }
        }
    }
}

/// Those of one stage.
#[derive(Default)]
pub(crate) struct Errands {
    all: BTreeMap<StreamId, Errand>,
    size: usize,
}

impl Errands {
    /// Counts an event or an alarm, by its effort. Returns the statement's queue of events, if it has a specialty.
    pub(crate) fn add(&mut self, statement: &Arc<Statement>) -> Option<&mut VecDeque<Found>> {
        let query = statement.query()?;
        let specialty = Specialty::of(query)?;
        self.size += query.template.effort();
        let errand = self.all.entry(statement.id).or_insert_with(|| Errand {
            statement: statement.clone(),
            specialty,
            memory: None,
            found: VecDeque::new(),
            until: Timestamp::BEGINNING,
            most_held: 0,
            most_rows: 0,
            rows: Vec::new(),
            taken: None,
            paused_at: None,
        });
        Some(&mut errand.found)
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Does what [`Stage::advance`] does. The stage goes on only once the errands of its last slice are done.
    pub(crate) fn advance(
        &mut self,
        stage: &mut Stage,
        until: Timestamp,
        budget: Budget,
        operators: &mut Operators,
        specialists: &dyn Specialists,
    ) -> (Option<Timestamp>, Overruns) {
        let (mut paused_at, mut overruns) = (self.all.values().next().map(|errand| errand.until), Overruns::new());
        if self.all.is_empty() {
            operators.errands = Some(Self::default());
            (paused_at, overruns) = stage.advance(until, budget, operators);
            *self = operators.errands.take().unwrap_or_default();
            self.all.values_mut().for_each(|errand| errand.until = paused_at.unwrap_or(until));
        }
        if self.all.is_empty() {
            return (paused_at, overruns);
        }
        let share = ROWS_IN_A_SLICE.div_ceil(self.all.len());
        let equip = |(id, errand): (StreamId, Errand)| {
            let memory = operators.all.get_mut(&id)?.memory.take();
            let most_held = budget.within(errand.statement.query()?.allowance()).runs;
            let taken = operators.outlet.tracer.is_some().then(Vec::new);
            Some(Errand { memory, taken, most_held, most_rows: share + errand.found.len(), ..errand })
        };
        for mut errand in specialists.run(std::mem::take(&mut self.all).into_iter().filter_map(equip).collect()) {
            errand.hand_in(&mut operators.outlet);
            let (id, memory) = (errand.statement.id, errand.memory.take());
            stage.alarms.set(id, memory.as_deref().and_then(Memory::next_due));
            if memory.as_ref().is_some_and(|memory| memory.held() > errand.most_held) {
                overruns.push((id, Overrun::Runs(errand.most_held)));
            } else if let Some(own) = errand.paused_at {
                paused_at = Some(paused_at.map_or(own, |other| other.min(own)));
                self.all.insert(id, errand);
            }
            operators.all.entry(id).and_modify(|operator| operator.memory = memory);
        }
        (paused_at, overruns)
    }
}
