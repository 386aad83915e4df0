//! Says which rows need an event: for each member whose gate it passes, the row of its key or the statement's own.

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::{StreamId, Value};
use surmise_matcher::Shard;

use crate::catalog::{Change, Statement};
use crate::gate::{Columns, Gate, Slot};
use crate::grid::Grid;

/// Each set of gated columns costs an event a hash. Past this many, letting every event through is cheaper.
const MOST_SETS_OF_GATES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Row(u32),
    /// A place in the stream's list of keys.
    RowOfKey(u32),
    /// For what any key may look up.
    EveryRow,
}

/// Each with the number of members that need it.
#[derive(Default)]
struct Targets(SmallVec<[(Target, u32); 1]>);

impl Targets {
    fn count(&mut self, target: Target, step: i32) {
        match self.0.iter_mut().find(|(known, _)| *known == target) {
            Some((_, members)) => *members = members.saturating_add_signed(step),
            None => self.0.push((target, 1)),
        }
        self.0.retain(|(_, members)| *members > 0);
    }
}

/// Those of one stream.
#[derive(Default)]
struct Routes {
    /// The columns of each key that it is read by, and how many members have it. An unused place is taken again.
    keys: Vec<(Vec<usize>, u32)>,
    all: Targets,
    ungated: Targets,
    /// By the gates' columns.
    gated: Vec<(Columns, HashMap<Slot, Targets>)>,
}

impl Routes {
    fn count_key(&mut self, key: &[usize], step: i32) -> u32 {
        let known = self.keys.iter().position(|(columns, _)| columns == key);
        let place = known.unwrap_or_else(|| {
            let place = self.keys.iter().position(|(_, members)| *members == 0).unwrap_or(self.keys.len());
            self.keys.resize(self.keys.len().max(place + 1), Default::default());
            self.keys[place].0 = key.to_vec();
            place
        });
        self.keys[place].1 = self.keys[place].1.saturating_add_signed(step);
        place as u32
    }

    fn count(&mut self, gate: Option<Gate>, target: Target, step: i32) {
        self.all.count(target, step);
        let Some(Gate { columns, slots }) = gate else { return self.ungated.count(target, step) };
        let place = self.gated.iter().position(|(known, _)| *known == columns).unwrap_or_else(|| {
            self.gated.push((columns, HashMap::default()));
            self.gated.len() - 1
        });
        let (_, by_slot) = &mut self.gated[place];
        for slot in slots {
            let targets = by_slot.entry(slot).or_default();
            targets.count(target, step);
            if targets.0.is_empty() {
                by_slot.remove(&slot);
            }
        }
        if by_slot.is_empty() {
            self.gated.remove(place);
        }
    }

    /// Gives the rows that need an event. `add` returns `None` for one that it has had.
    #[inline(always)]
    fn find(&self, values: &[Value], grid: Grid, mut add: impl FnMut(u32) -> Option<()>) {
        let (mut targets, gated) = match self.gated.len() {
            ..=MOST_SETS_OF_GATES => (Some(&self.ungated), &self.gated[..]),
            _ => (Some(&self.all), &[][..]),
        };
        let (mut gated, mut left) = (gated.iter(), self.all.0.len().min(grid.rows as usize));
        loop {
            for &(target, _) in targets.map_or(&[][..], |targets| &targets.0) {
                let row = match target {
                    Target::Row(row) => row,
                    Target::EveryRow => return (0..grid.rows).for_each(|row| _ = add(row)),
                    Target::RowOfKey(place) => match &self.keys[place as usize].0 {
                        key if has_null(key, values) => continue,
                        key => Shard::row_of_key(key.iter().map(|&column| &values[column]), grid.rows),
                    },
                };
                left -= usize::from(add(row).is_some());
            }
            let Some((columns, by_slot)) = gated.next().filter(|_| left > 0) else { return };
            targets = by_slot.get(&Slot::of(columns.iter().map(|&column| &values[column])));
        }
    }

    fn is_empty(&self) -> bool {
        self.all.0.is_empty()
    }
}

pub struct Router {
    grid: Grid,
    /// Statements that are less deep are passed over.
    least_depth: u8,
    routes: HashMap<StreamId, Routes>,
}

impl Router {
    pub fn new(grid: Grid) -> Self {
        Self { grid, least_depth: 1, routes: HashMap::default() }
    }

    /// One that is only given statements' rows, and so need not know of the statements that read only sources.
    pub(crate) fn of_rows(grid: Grid) -> Self {
        Self { least_depth: 2, ..Self::new(grid) }
    }

    pub fn apply(&mut self, change: &Change) {
        change.removed.iter().for_each(|statement| self.count(statement, -1));
        change.added.iter().for_each(|statement| self.count(statement, 1));
    }

    fn count(&mut self, statement: &Statement, step: i32) {
        let Some(query) = statement.running().filter(|_| statement.timeline.depth >= self.least_depth) else { return };
        let home_row = self.grid.home_row(query);
        for (index, pattern) in query.template.patterns.iter().enumerate() {
            for member in &pattern.members {
                let routes = self.routes.entry(member.input.id).or_default();
                let target = match home_row {
                    Some(row) => Target::Row(row),
                    None if member.key.is_empty() => Target::EveryRow,
                    None => Target::RowOfKey(routes.count_key(&member.key, step)),
                };
                // A shared model's key places nothing, but a null in it is counted all the same.
                if let Some(model) = query.template.model().filter(|model| index == 0 && model.is_shared()) {
                    routes.count_key(&model.key, step);
                }
                routes.count(Gate::of(pattern, member, &query.constants), target, step);
                if routes.is_empty() {
                    self.routes.remove(&member.input.id);
                }
            }
        }
    }

    /// The columns of the stream in which a null keeps an event from some statement.
    pub fn key_columns(&self, stream: StreamId) -> Vec<usize> {
        let keys = self.routes.get(&stream).into_iter().flat_map(|routes| &routes.keys);
        keys.filter(|(_, members)| *members > 0).flat_map(|(columns, _)| columns).copied().collect()
    }

    /// Fills `rows`, each once. Returns whether a null in a key keeps the event from some statement.
    #[inline]
    pub fn route(&self, stream: StreamId, values: &[Value], rows: &mut Vec<u32>) -> bool {
        rows.clear();
        let Some(routes) = self.routes.get(&stream) else { return false };
        routes.find(values, self.grid, |row| (!rows.contains(&row)).then(|| rows.push(row)));
        routes.keys.iter().any(|(key, members)| *members > 0 && has_null(key, values))
    }

    /// Gives for each event a bit for each row that needs it. The grid has at most 64.
    pub fn route_all<'a>(
        &self,
        stream: StreamId,
        events: impl Iterator<Item = &'a [Value]>,
    ) -> impl Iterator<Item = u64> {
        let routes = self.routes.get(&stream);
        events.map(move |values| {
            let mut rows = 0;
            if let Some(routes) = routes {
                routes.find(values, self.grid, |row| {
                    let is_new = rows >> row & 1 == 0;
                    rows |= 1 << row;
                    is_new.then_some(())
                });
            }
            rows
        })
    }
}

#[inline(always)]
fn has_null(columns: &[usize], values: &[Value]) -> bool {
    columns.iter().any(|&column| values[column].is_null())
}
