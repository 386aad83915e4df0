//! Says which rows need an event: one for each key by which its stream is read, and those of keyless readers.

use foldhash::HashMap;
use surmise_event::{EventRef, StreamId};
use surmise_matcher::Shard;

use crate::catalog::{Change, Statement};
use crate::grid::Grid;

#[derive(PartialEq, Eq)]
enum Route {
    ByKey(Vec<usize>),
    ToRow(u32),
}

pub struct Router {
    grid: Grid,
    /// Each with the number of members that need it.
    routes: HashMap<StreamId, Vec<(Route, usize)>>,
}

impl Router {
    pub fn new(grid: Grid) -> Self {
        Self { grid, routes: HashMap::default() }
    }

    pub fn apply(&mut self, change: &Change) {
        change.removed.iter().for_each(|statement| self.count(statement, -1));
        change.added.iter().for_each(|statement| self.count(statement, 1));
    }

    fn count(&mut self, statement: &Statement, step: isize) {
        let Some(query) = statement.query() else { return };
        let home_row = self.grid.home_row(query);
        for member in query.template.members() {
            let route = home_row.map_or_else(|| Route::ByKey(member.key.clone()), Route::ToRow);
            let routes = self.routes.entry(member.input.id).or_default();
            match routes.iter_mut().find(|(known, _)| *known == route) {
                Some((_, users)) => *users = users.saturating_add_signed(step),
                None => routes.push((route, 1)),
            }
            routes.retain(|(_, users)| *users > 0);
            if routes.is_empty() {
                self.routes.remove(&member.input.id);
            }
        }
    }

    /// Fills `rows`, each once. Returns whether a null in a key keeps the event from some statement.
    #[inline]
    pub fn route(&self, event: &EventRef<'_>, rows: &mut Vec<u32>) -> bool {
        rows.clear();
        let mut has_null_key = false;
        for (route, _) in self.routes.get(&event.stream()).into_iter().flatten() {
            let row = match route {
                Route::ToRow(row) => *row,
                Route::ByKey(columns) if columns.iter().any(|&column| event.values()[column].is_null()) => {
                    has_null_key = true;
                    continue;
                }
                Route::ByKey(columns) => {
                    Shard::row_of_key(columns.iter().map(|&column| &event.values()[column]), self.grid.rows)
                }
            };
            if !rows.contains(&row) {
                rows.push(row);
            }
        }
        has_null_key
    }
}
