//! Finds the shards that need an event.
//!
//! A **member** is one event of a statement's pattern, and its **gate** is the equalities with constants that the event
//! must satisfy. For each member whose gate an event passes, the event goes to the shard of its key, or to the home
//! shard of a statement that has no key.
//!
//! A member may also have a **text gate**. The event then goes there only if it also passes that, or the text gate of
//! another member with the same target.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::{StreamId, Value};
use surmise_lang::plan::KeyPart;
use surmise_matcher::{Entry, Shard};

use crate::catalog::{Change, Statement};
use crate::gate::{Columns, Gate, Slot};
use crate::grid::Grid;
use crate::tally::Tally;
use crate::text_gate::{TextGate, TextGates};

/// Each set of gated columns costs one hash for each event. Past this many sets, it is cheaper to ignore the gates.
const MAX_GATE_COLUMN_SETS: usize = 8;

/// Where one member needs its events.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Target {
    /// The home shard of a statement with no key.
    Shard(u32),
    /// The shard of the event's key. The number is an index in `StreamRoutes::keys`.
    ShardOfKey(u32),
    /// For a member with no key in a keyed statement, such as a `LOOKUP`, whose events any key may need.
    EveryShard,
}

/// Where an event goes that passes a member's gate.
#[derive(Clone, Copy, PartialEq)]
struct Route {
    target: Target,
    /// Whether the event must also pass one of the target's text gates.
    has_text_gate: bool,
}

/// The shards that have been found for an event.
trait ShardSet {
    fn has(&self, shard: u32) -> bool;

    /// Returns whether the shard is new.
    fn add(&mut self, shard: u32) -> bool;
}

impl ShardSet for Vec<u32> {
    #[inline(always)]
    fn has(&self, shard: u32) -> bool {
        self.contains(&shard)
    }

    #[inline(always)]
    fn add(&mut self, shard: u32) -> bool {
        let is_new = !self.has(shard);
        if is_new {
            self.push(shard);
        }
        is_new
    }
}

impl ShardSet for u64 {
    #[inline(always)]
    fn has(&self, shard: u32) -> bool {
        self >> shard & 1 == 1
    }

    #[inline(always)]
    fn add(&mut self, shard: u32) -> bool {
        let is_new = !self.has(shard);
        *self |= 1 << shard;
        is_new
    }
}

/// The routes of one stream's events.
#[derive(Default)]
struct StreamRoutes {
    /// The columns of each key by which the stream is read, and how many members use that key. An unused entry is
    /// reused.
    keys: Vec<(Vec<KeyPart>, u32)>,
    /// The routes of all members, with or without a gate.
    all: Tally<Route>,
    /// The routes of the members that have no gate.
    ungated: Tally<Route>,
    /// For each set of gated columns, the routes by the hash slot of those columns' values.
    gated: Vec<(Columns, HashMap<Slot, Tally<Route>>)>,
    text_gates: TextGates<Target>,
}

impl StreamRoutes {
    /// Counts a use of the key in (1) or out (-1). Returns the key's index in `keys`.
    fn count_key(&mut self, key: &[KeyPart], delta: i32) -> u32 {
        let known = self.keys.iter().position(|(columns, _)| columns == key);
        let index = known.unwrap_or_else(|| {
            let index = self.keys.iter().position(|(_, member_count)| *member_count == 0).unwrap_or(self.keys.len());
            self.keys.resize(self.keys.len().max(index + 1), Default::default());
            self.keys[index].0 = key.to_vec();
            index
        });
        self.keys[index].1 = self.keys[index].1.saturating_add_signed(delta);
        index as u32
    }

    /// Counts a member in (1) or out (-1).
    fn count(&mut self, gate: Option<Gate>, text_gate: Option<&TextGate>, target: Target, delta: i32) {
        if let Some(text_gate) = text_gate {
            self.text_gates.count(text_gate, target, delta);
        }
        let route = Route { target, has_text_gate: text_gate.is_some() };
        self.all.count(route, delta);
        let Some(Gate { columns, slots }) = gate else { return self.ungated.count(route, delta) };
        let index = self.gated.iter().position(|(known, _)| *known == columns).unwrap_or_else(|| {
            self.gated.push((columns, HashMap::default()));
            self.gated.len() - 1
        });
        let (_, by_slot) = &mut self.gated[index];
        for slot in slots {
            let routes = by_slot.entry(slot).or_default();
            routes.count(route, delta);
            if routes.is_empty() {
                by_slot.remove(&slot);
            }
        }
        if by_slot.is_empty() {
            self.gated.remove(index);
        }
    }

    /// Adds each shard that needs an event to `shards`, which must be empty.
    #[inline(always)]
    fn find(&self, values: &[Value], grid: Grid, shards: &mut impl ShardSet) {
        let (mut routes, gated) = match self.gated.len() {
            ..=MAX_GATE_COLUMN_SETS => (Some(&self.ungated), &self.gated[..]),
            _ => (Some(&self.all), &[][..]),
        };
        let mut gated = gated.iter();
        // Once every possible shard has been found, the remaining gates need no hashing.
        let mut unfound = self.all.len().min(grid.shards as usize);
        let mut undecided = SmallVec::new();
        loop {
            for Route { target, has_text_gate } in routes.into_iter().flat_map(Tally::iter) {
                if has_text_gate && self.text_gates.pay_for(target) {
                    undecided.push(target);
                    continue;
                }
                for shard in self.shards_of(target, values, grid) {
                    unfound = unfound.saturating_sub(shards.add(shard).into());
                }
            }
            let Some((columns, by_slot)) = gated.next().filter(|_| unfound > 0) else { break };
            routes = by_slot.get(&Slot::of(columns.iter().map(|&column| &values[column])));
        }
        if !undecided.is_empty() {
            self.find_by_text(undecided, values, grid, shards);
        }
    }

    /// Adds the shards of those `targets` that have a text gate which the event passes. It scans nothing if the event
    /// goes to all their shards anyway.
    #[inline(never)]
    fn find_by_text(
        &self,
        mut targets: SmallVec<[Target; 16]>,
        values: &[Value],
        grid: Grid,
        shards: &mut impl ShardSet,
    ) {
        if targets.iter().all(|&target| self.shards_of(target, values, grid).all(|shard| shards.has(shard))) {
            return;
        }
        self.text_gates.find(values, |passed| {
            if let Some(index) = targets.iter().position(|&target| target == passed) {
                for shard in self.shards_of(targets.swap_remove(index), values, grid) {
                    shards.add(shard);
                }
            }
        });
    }

    #[inline(always)]
    fn shards_of(&self, target: Target, values: &[Value], grid: Grid) -> Range<u32> {
        let shard = match target {
            Target::Shard(shard) => shard,
            Target::EveryShard => return 0..grid.shards,
            Target::ShardOfKey(index) => match &self.keys[index as usize].0 {
                key if let Some(shard) = shard_of(key, values, grid) => shard,
                _ => return 0..0,
            },
        };
        shard..shard + 1
    }

    fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}

/// Says which shards of a grid need an event, so that the event is sent only to those.
///
/// # Order of calls
///
/// 1. Create the router with [`new`](Self::new).
/// 2. [`apply`](Self::apply) every change of the catalog, in order.
/// 3. Between changes, call [`route`](Self::route) for an event or [`route_all`](Self::route_all) for a batch, and send
///    each event to every cell of the shards that result. An event may need no shard at all.
///
/// Routing changes nothing in the router, and depends only on the grid and the running statements.
pub struct Router {
    grid: Grid,
    /// Statements of a lesser depth are ignored.
    min_depth: u8,
    gates_on_text: bool,
    routes: HashMap<StreamId, StreamRoutes>,
    /// The routes of the entries of each table's stream. `None` if entries go with the events, in `routes`.
    entry_routes: Option<HashMap<StreamId, StreamRoutes>>,
}

impl Router {
    pub fn new(grid: Grid) -> Self {
        Self {
            grid,
            min_depth: 1,
            gates_on_text: true,
            routes: HashMap::default(),
            entry_routes: Some(HashMap::default()),
        }
    }

    /// Creates a router for engines that share the caller's memory. Handing them an event costs less than scanning its
    /// text, so this router has no text gates. It routes a table's entries as events.
    pub fn in_process(grid: Grid) -> Self {
        Self { gates_on_text: false, entry_routes: None, ..Self::new(grid) }
    }

    /// Creates a router for statements' rows only. It ignores the statements that read nothing but source streams.
    /// Every cell has one, so it is spared the memory of text gates.
    pub(crate) fn for_derived_rows(grid: Grid) -> Self {
        Self { min_depth: 2, gates_on_text: false, ..Self::new(grid) }
    }

    pub fn apply(&mut self, change: &Change) {
        let mut text_gated = BTreeSet::new();
        for (statement, delta) in change.counted() {
            self.count(statement, delta, &mut text_gated);
        }
        for stream in text_gated {
            self.routes.entry(stream).and_modify(|routes| routes.text_gates.flush());
        }
    }

    /// Adds (1) or removes (-1) the routes of a statement, if it is running. The streams on which it has text gates are
    /// added to `text_gated`.
    fn count(&mut self, statement: &Statement, delta: i32, text_gated: &mut BTreeSet<StreamId>) {
        let Some(query) = statement.running_query().filter(|_| statement.timeline.depth >= self.min_depth) else {
            return;
        };
        let home_shard = self.grid.home_shard(query);
        for table in statement.tables() {
            let by_stream = self.entry_routes.as_mut().unwrap_or(&mut self.routes);
            let routes = by_stream.entry(table.input.id).or_default();
            let target = if table.is_divisible && self.grid.shards > 1 {
                Target::ShardOfKey(routes.count_key(&table.key, delta))
            } else {
                Target::EveryShard
            };
            routes.count(None, None, target, delta);
            if routes.is_empty() {
                by_stream.remove(&table.input.id);
            }
        }
        for pattern in &query.template.patterns {
            for member in &pattern.members {
                let routes = self.routes.entry(member.input.id).or_default();
                let target = match home_shard {
                    Some(shard) => Target::Shard(shard),
                    None if member.key.is_empty() => Target::EveryShard,
                    None => Target::ShardOfKey(routes.count_key(&member.key, delta)),
                };
                // Such a key chooses no shard, but a null in it must still be reported.
                if pattern.is_undivided && !member.key.is_empty() {
                    routes.count_key(&member.key, delta);
                }
                let text_gate = self.gates_on_text.then(|| TextGate::of(pattern, member, &query.constants)).flatten();
                if text_gate.is_some() {
                    text_gated.insert(member.input.id);
                }
                routes.count(Gate::of(pattern, member, &query.constants), text_gate.as_ref(), target, delta);
                if routes.is_empty() {
                    self.routes.remove(&member.input.id);
                }
            }
        }
    }

    /// The parts of the keys by which statements read the stream. Each skips an event with a null in one of its own.
    pub fn key_parts(&self, stream: StreamId) -> Vec<&KeyPart> {
        let keys = self.routes.get(&stream).into_iter().flat_map(|routes| &routes.keys);
        keys.filter(|(_, member_count)| *member_count > 0).flat_map(|(parts, _)| parts).collect()
    }

    /// Whether some table has the stream's entries.
    pub fn has_table(&self, stream: StreamId) -> bool {
        self.entry_routes.as_ref().is_some_and(|routes| routes.contains_key(&stream))
    }

    /// Replaces the contents of `shards` with the shards whose tables need the entry. Any may need a tombstone.
    pub fn route_entry(&self, entry: &Entry, shards: &mut Vec<u32>) {
        shards.clear();
        match self.entry_routes.as_ref().and_then(|routes| routes.get(&entry.event.stream())) {
            Some(_) if entry.is_tombstone() => shards.extend(0..self.grid.shards),
            Some(routes) => routes.find(entry.event.values(), self.grid, shards),
            None => {}
        }
    }

    /// Replaces the contents of `shards` with the shards that need the event, each once. Returns whether some statement
    /// will skip the event because of a null in its key.
    #[inline]
    pub fn route(&self, stream: StreamId, values: &[Value], shards: &mut Vec<u32>) -> bool {
        shards.clear();
        let Some(routes) = self.routes.get(&stream) else { return false };
        routes.find(values, self.grid, shards);
        routes.keys.iter().any(|(key, member_count)| *member_count > 0 && has_null(key, values))
    }

    /// Returns a bit mask for each event, in which bit `n` is set if shard `n` needs the event. The grid must have at
    /// most 64 shards.
    pub fn route_all<'a>(
        &self,
        stream: StreamId,
        events: impl Iterator<Item = &'a [Value]>,
    ) -> impl Iterator<Item = u64> {
        let routes = self.routes.get(&stream);
        events.map(move |values| {
            let mut shards = 0;
            if let Some(routes) = routes {
                routes.find(values, self.grid, &mut shards);
            }
            shards
        })
    }
}

#[inline(always)]
fn has_null(key: &[KeyPart], values: &[Value]) -> bool {
    key.iter().any(|part| part.value(values).is_null())
}

/// The shard of an event's key, or `None` if the key has a null.
#[inline(always)]
fn shard_of(key: &[KeyPart], values: &[Value], grid: Grid) -> Option<u32> {
    if let [KeyPart::Column(column)] = key {
        return (!values[*column].is_null()).then(|| Shard::index_of_key([&values[*column]], grid.shards));
    }
    let key = SmallVec::<[_; 4]>::from_iter(key.iter().map(|part| part.value(values)));
    key.iter().all(|value| !value.is_null()).then(|| Shard::index_of_key(key.iter().map(|value| &**value), grid.shards))
}
