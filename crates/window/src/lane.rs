//! One key's windows: which panes each kind holds, and when it closes.
//! Times here are plain microseconds, because a bound may lie outside the years that an event can have.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Bounds;

use crate::during::SharedPanes;
use crate::panes::{Contents, Pane, Queue, extend};
use crate::windows::Context;

/// Up to so many open `DURING` windows, adding an event to each is quicker than sharing panes, and holds less.
const MAX_SEPARATE_WINDOWS: usize = 8;

/// A window whose contents are settled.
pub(crate) struct Closed<'a> {
    pub(crate) contents: Contents<'a>,
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) state: &'a Value,
    /// The chance that the window itself happened.
    pub(crate) chance: f64,
}

impl<'a> Closed<'a> {
    fn new(panes: &'a Queue, start: i64, end: i64) -> Self {
        Self { contents: panes.contents(), start, end, state: &Value::Null, chance: 1.0 }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Opened {
    start: i64,
    pub(crate) end: i64,
    chance: f64,
    pane: Option<Pane>,
}

impl Opened {
    fn held(&self) -> usize {
        self.pane.as_ref().map_or(1, Pane::held)
    }

    pub(crate) fn closed<'a>(&self, contents: Contents<'a>) -> Closed<'a> {
        Closed { contents, start: self.start, end: self.end, state: &Value::Null, chance: self.chance }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) enum Lane {
    #[default]
    Empty,
    /// Panes are cut wherever a window starts or ends. A window that ends by `last_end` is given even if it is empty.
    Hop { sealed: Queue, open: Option<Pane>, next_end: i64, last_end: i64 },
    /// `SLIDING` and `ROWS`: a pane for each event.
    Trailing(Queue),
    /// `SESSION` and `STATE`.
    Spell { pane: Pane, state: Value },
    /// `instant` holds the events of the latest time, for a window that may yet open at that time.
    During { instant: Option<Pane>, open: Vec<Opened> },
    /// `DURING` with too many windows for that. The later ones are in `shared`, which is never empty.
    DuringShared { instant: Option<Pane>, open: Vec<Opened>, shared: Box<SharedPanes> },
}

impl Lane {
    pub(crate) fn held(&self) -> usize {
        let of = |pane: &Option<Pane>| pane.as_ref().map_or(1, Pane::held);
        match self {
            Self::Empty => 0,
            Self::Hop { sealed, open, .. } => of(open) + sealed.held,
            Self::Trailing(queue) => 1 + queue.held,
            Self::Spell { pane, .. } => pane.held(),
            Self::During { instant, open } => of(instant) + open.iter().map(Opened::held).sum::<usize>(),
            Self::DuringShared { instant, open, shared } => {
                of(instant) + open.iter().map(Opened::held).sum::<usize>() + shared.held()
            }
        }
    }

    /// The last instant whose events it must see before `expire` is called.
    pub(crate) fn due(&self, bounds: &Bounds) -> Option<i64> {
        match (self, bounds) {
            (Self::Hop { next_end, .. }, _) => Some(next_end - 1),
            (Self::Trailing(queue), Bounds::Sliding(size)) => {
                queue.newest().map(|pane| pane.last.micros() + size.micros())
            }
            (Self::Spell { pane, .. }, Bounds::Session(gap)) => Some(pane.last.micros() + gap.micros()),
            (Self::During { instant, open }, _) => due_during(instant, open),
            (Self::DuringShared { instant, open, shared }, _) => {
                due_during(instant, open).into_iter().chain(shared.next_end().map(|end| end - 1)).min()
            }
            _ => None,
        }
    }

    /// All that was due before the event's time must have expired.
    pub(crate) fn add(&mut self, event: &Event, chance: f64, context: &Context<'_>, close: &mut dyn FnMut(Closed<'_>)) {
        let now = event.time().micros();
        let new = Pane::of(event, chance, context);
        match (&context.window.bounds, &mut *self) {
            (Bounds::Hop { size, every, empty_for }, _) => {
                self.add_to_hop(new, size.micros(), every.micros(), now + empty_for.micros())
            }
            (Bounds::Sliding(size), Self::Trailing(queue)) => {
                queue.push(new);
                queue.drop_before(now - size.micros());
            }
            (Bounds::Rows(count), Self::Trailing(queue)) => {
                queue.push(new);
                if queue.len() > *count as usize {
                    queue.pop();
                }
            }
            (Bounds::Sliding(_) | Bounds::Rows(_), _) => *self = Self::Trailing(Queue::of(new)),
            (Bounds::Session(_), Self::Spell { pane, .. }) => pane.extend(&new),
            (Bounds::Session(_), _) => *self = Self::Spell { pane: new, state: Value::Null },
            (Bounds::State(expr), _) => match (expr.value(&Scope::of(event, context.constants)), &mut *self) {
                (value, Self::Spell { pane, state }) if value == *state => pane.extend(&new),
                (state, _) => std::mem::replace(self, Self::Spell { pane: new, state }).end_spell(now, close),
            },
            (Bounds::During(_), Self::During { instant, open } | Self::DuringShared { instant, open, .. }) => {
                open.iter_mut().map(|window| &mut window.pane).chain([instant]).for_each(|pane| extend(pane, &new));
            }
            (Bounds::During(_), _) => *self = Self::During { instant: Some(new), open: Vec::new() },
        }
        if let Self::Trailing(queue) = self {
            let start = match context.window.bounds {
                Bounds::Sliding(size) => now - size.micros(),
                _ => queue.oldest().map_or(now, |pane| pane.first.micros()),
            };
            close(Closed::new(queue, start, now));
        }
    }

    fn add_to_hop(&mut self, new: Pane, size: i64, every: i64, until: i64) {
        let now = new.first.micros();
        let starts_and_ends_until = |time: i64| (time.div_euclid(every), (time - size).div_euclid(every));
        if matches!(self, Self::Empty) {
            let next_end = (starts_and_ends_until(now).1 + 1) * every + size;
            *self = Self::Hop { sealed: Queue::default(), open: None, next_end, last_end: until };
        }
        let Self::Hop { sealed, open, last_end, .. } = self else { return };
        *last_end = until;
        match open {
            Some(pane) if starts_and_ends_until(pane.first.micros()) == starts_and_ends_until(now) => pane.extend(&new),
            // It falls between two windows.
            _ if size < every && now.rem_euclid(every) >= size => {}
            _ => open.replace(new).into_iter().for_each(|pane| sealed.push(pane)),
        }
    }

    /// Opens a `DURING` window.
    pub(crate) fn open(&mut self, event: &Event, chance: f64, length: Duration) {
        if matches!(self, Self::Empty) {
            *self = Self::During { instant: None, open: Vec::new() };
        }
        let start = event.time().micros();
        let end = start.saturating_add(length.micros());
        let window = Opened { start, end, chance, pane: None };
        match self {
            Self::During { instant, open } if open.len() < MAX_SEPARATE_WINDOWS => {
                open.push(Opened { pane: instant.clone(), ..window })
            }
            Self::During { instant, open } => {
                let mut shared = Box::<SharedPanes>::default();
                shared.open(window);
                *self = Self::DuringShared { instant: instant.take(), open: std::mem::take(open), shared };
            }
            Self::DuringShared { shared, .. } => shared.open(window),
            _ => {}
        }
    }

    /// Closes what is `due`.
    pub(crate) fn expire(&mut self, due: i64, bounds: &Bounds, close: &mut dyn FnMut(Closed<'_>)) {
        let is_spent = match (&mut *self, bounds) {
            (Self::Hop { sealed, open, next_end, last_end }, Bounds::Hop { size, every, .. }) => {
                open.take().into_iter().for_each(|pane| sealed.push(pane));
                if sealed.len() > 0 || next_end <= last_end {
                    close(Closed::new(sealed, *next_end - size.micros(), *next_end));
                }
                *next_end += every.micros();
                sealed.drop_before(*next_end - size.micros());
                sealed.len() == 0 && next_end > last_end
            }
            (Self::During { instant, open }, _) => {
                instant.take_if(|pane| pane.last.micros() <= due);
                close_separate(open, due, close);
                instant.is_none() && open.is_empty()
            }
            (Self::DuringShared { instant, open, shared }, _) => {
                instant.take_if(|pane| pane.last.micros() <= due).iter().for_each(|pane| shared.add(pane));
                close_separate(open, due, close);
                shared.expire(due, close);
                let is_spent = instant.is_none() && open.is_empty() && shared.next_end().is_none();
                if shared.next_end().is_none() {
                    *self = Self::During { instant: instant.take(), open: std::mem::take(open) };
                }
                is_spent
            }
            _ => true,
        };
        if is_spent {
            std::mem::take(self).end_spell(due, close);
        }
    }

    fn end_spell(self, end: i64, close: &mut dyn FnMut(Closed<'_>)) {
        if let Self::Spell { pane, state } = self {
            let start = pane.first.micros();
            close(Closed { state: &state, ..Closed::new(&Queue::of(pane), start, end) });
        }
    }
}

fn due_during(instant: &Option<Pane>, open: &[Opened]) -> Option<i64> {
    open.iter().map(|window| window.end - 1).chain(instant.iter().map(|pane| pane.last.micros())).min()
}

/// Closes the `DURING` windows with panes of their own whose last instant is `due` or earlier.
fn close_separate(open: &mut Vec<Opened>, due: i64, close: &mut dyn FnMut(Closed<'_>)) {
    for mut window in open.extract_if(.., |window| window.end - 1 <= due) {
        window.pane.take().map(Queue::of).iter().for_each(|panes| close(window.closed(panes.contents())));
    }
}
