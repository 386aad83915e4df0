//! One key's windows: which panes each kind of window holds, and when it closes. `Windows` has one of these for each
//! key. Times here are plain microseconds, because a window's bound may lie outside the range of a `Timestamp`.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Bounds;

use crate::during::SharedPanes;
use crate::panes::{Pane, PaneQueue, WindowContents, extend_pane};
use crate::windows::WindowContext;

/// Up to this many open `DURING` windows, adding an event to each is quicker and smaller than sharing panes.
const MAX_SEPARATE_WINDOWS: usize = 8;

/// A window whose contents are final, from which a row is made.
pub(crate) struct ClosedWindow<'a> {
    pub(crate) contents: WindowContents<'a>,
    pub(crate) start: i64,
    pub(crate) end: i64,
    /// The value that a `STATE` window's events share. It is null for other kinds.
    pub(crate) state: &'a Value,
    /// The probability of the event that opened a `DURING` window. It is 1 for other kinds.
    pub(crate) probability: f64,
}

impl<'a> ClosedWindow<'a> {
    fn new(panes: &'a PaneQueue, start: i64, end: i64) -> Self {
        Self { contents: panes.contents(), start, end, state: &Value::Null, probability: 1.0 }
    }
}

/// A `DURING` window that is still open. `end` is exclusive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OpenWindow {
    start: i64,
    pub(crate) end: i64,
    /// The probability of the event that opened it.
    probability: f64,
    /// Its events so far. It is `None` if there are none, or if the window is in `SharedPanes`.
    pane: Option<Pane>,
}

impl OpenWindow {
    fn state_size(&self) -> usize {
        self.pane.as_ref().map_or(1, Pane::state_size)
    }

    pub(crate) fn closed<'a>(&self, contents: WindowContents<'a>) -> ClosedWindow<'a> {
        ClosedWindow { contents, start: self.start, end: self.end, state: &Value::Null, probability: self.probability }
    }
}

/// The open windows of one key. The variant follows from the statement's kind of window.
///
/// The owner calls `add` or `open` for each event, and `expire` once the watermark has passed the time that `due`
/// gives.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) enum KeyState {
    #[default]
    Empty,
    /// Tumbling and hopping windows. A new pane begins wherever a window starts or ends, and `open` is the newest.
    /// `next_end` is the end of the next window. A window that ends by `last_end` is reported even if it is empty.
    Hop { sealed: PaneQueue, open: Option<Pane>, next_end: i64, last_end: i64 },
    /// `SLIDING` and `ROWS`, which have a pane for each event and give a row at each event.
    Trailing(PaneQueue),
    /// `SESSION` and `STATE`, which have one window at a time. `state` is null for a session.
    SinglePane { pane: Pane, state: Value },
    /// `DURING`, with a pane for each open window. `instant` has the events of the latest time, for a window that may
    /// yet open at that time.
    During { instant: Option<Pane>, open: Vec<OpenWindow> },
    /// `DURING`, with too many windows for a pane each. The later ones are in `shared`, which always has at least one.
    DuringShared { instant: Option<Pane>, open: Vec<OpenWindow>, shared: Box<SharedPanes> },
}

impl KeyState {
    pub(crate) fn state_size(&self) -> usize {
        let of = |pane: &Option<Pane>| pane.as_ref().map_or(1, Pane::state_size);
        match self {
            Self::Empty => 0,
            Self::Hop { sealed, open, .. } => of(open) + sealed.state_size,
            Self::Trailing(queue) => 1 + queue.state_size,
            Self::SinglePane { pane, .. } => pane.state_size(),
            Self::During { instant, open } => of(instant) + open.iter().map(OpenWindow::state_size).sum::<usize>(),
            Self::DuringShared { instant, open, shared } => {
                of(instant) + open.iter().map(OpenWindow::state_size).sum::<usize>() + shared.state_size()
            }
        }
    }

    /// The time that the watermark must pass before `expire` is called, or `None` if time alone closes nothing.
    pub(crate) fn due(&self, bounds: &Bounds) -> Option<i64> {
        match (self, bounds) {
            (Self::Hop { next_end, .. }, _) => Some(next_end - 1),
            (Self::Trailing(queue), Bounds::Sliding(size)) => {
                queue.newest().map(|pane| pane.last.micros() + size.micros())
            }
            (Self::SinglePane { pane, .. }, Bounds::Session(gap)) => Some(pane.last.micros() + gap.micros()),
            (Self::During { instant, open }, _) => due_during(instant, open),
            (Self::DuringShared { instant, open, shared }, _) => {
                due_during(instant, open).into_iter().chain(shared.next_end().map(|end| end - 1)).min()
            }
            _ => None,
        }
    }

    /// Adds an event that is in the window with this probability, and gives `close` any window that the event
    /// completes. Everything that was due before the event's time must have been expired.
    pub(crate) fn add(
        &mut self,
        event: &Event,
        probability: f64,
        context: &WindowContext<'_>,
        close: &mut dyn FnMut(ClosedWindow<'_>),
    ) {
        let now = event.time().micros();
        let new = Pane::of(event, probability, context);
        match (&context.window.bounds, &mut *self) {
            (Bounds::Hop { size, every, empty_for }, _) => {
                self.add_to_hop(new, size.micros(), every.micros(), now + empty_for.micros())
            }
            // Alternatives must share a pane, since summaries take their panes as independent.
            (Bounds::Sliding(size), Self::Trailing(queue)) if context.has_alternatives() => {
                queue.drop_before(now - size.micros());
                queue.push_to_instant(new);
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
            (Bounds::Sliding(_) | Bounds::Rows(_), _) => *self = Self::Trailing(PaneQueue::of(new)),
            (Bounds::Session(_), Self::SinglePane { pane, .. }) => pane.extend(&new),
            (Bounds::Session(_), _) => *self = Self::SinglePane { pane: new, state: Value::Null },
            (Bounds::State(expr), _) => match (expr.value(&Scope::of(event, context.constants)), &mut *self) {
                (value, Self::SinglePane { pane, state }) if value == *state => pane.extend(&new),
                (state, _) => {
                    std::mem::replace(self, Self::SinglePane { pane: new, state }).close_single_pane(now, close)
                }
            },
            (Bounds::During(_), Self::During { instant, open } | Self::DuringShared { instant, open, .. }) => {
                for window in open {
                    extend_pane(&mut window.pane, &new);
                }
                extend_pane(instant, &new);
            }
            (Bounds::During(_), _) => *self = Self::During { instant: Some(new), open: Vec::new() },
        }
        if let Self::Trailing(queue) = self {
            let start = match context.window.bounds {
                Bounds::Sliding(size) => now - size.micros(),
                _ => queue.oldest().map_or(now, |pane| pane.first.micros()),
            };
            close(ClosedWindow::new(queue, start, now));
        }
    }

    /// Adds an event's pane to hopping windows. `until` is the latest end of a window that is reported even if empty.
    fn add_to_hop(&mut self, new: Pane, size: i64, every: i64, until: i64) {
        let now = new.first.micros();
        // Two times are in one pane if the same numbers of windows have started, and have ended, by each.
        let pane_id = |time: i64| (time.div_euclid(every), (time - size).div_euclid(every));
        if matches!(self, Self::Empty) {
            let next_end = (pane_id(now).1 + 1) * every + size;
            *self = Self::Hop { sealed: PaneQueue::default(), open: None, next_end, last_end: until };
        }
        let Self::Hop { sealed, open, last_end, .. } = self else { return };
        *last_end = until;
        match open {
            Some(pane) if pane_id(pane.first.micros()) == pane_id(now) => pane.extend(&new),
            // The event falls in the gap between two windows.
            _ if size < every && now.rem_euclid(every) >= size => {}
            _ => {
                if let Some(pane) = open.replace(new) {
                    sealed.push(pane);
                }
            }
        }
    }

    /// Opens a `DURING` window.
    pub(crate) fn open(&mut self, event: &Event, probability: f64, length: Duration) {
        if matches!(self, Self::Empty) {
            *self = Self::During { instant: None, open: Vec::new() };
        }
        let start = event.time().micros();
        let end = start.saturating_add(length.micros());
        let window = OpenWindow { start, end, probability, pane: None };
        match self {
            Self::During { instant, open } if open.len() < MAX_SEPARATE_WINDOWS => {
                open.push(OpenWindow { pane: instant.clone(), ..window })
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

    /// Closes the windows that are due at `due`, and becomes `Empty` if nothing is left to keep.
    pub(crate) fn expire(&mut self, due: i64, bounds: &Bounds, close: &mut dyn FnMut(ClosedWindow<'_>)) {
        let is_finished = match (&mut *self, bounds) {
            (Self::Hop { sealed, open, next_end, last_end }, Bounds::Hop { size, every, .. }) => {
                if let Some(pane) = open.take() {
                    sealed.push(pane);
                }
                if sealed.len() > 0 || next_end <= last_end {
                    close(ClosedWindow::new(sealed, *next_end - size.micros(), *next_end));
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
                if let Some(pane) = instant.take_if(|pane| pane.last.micros() <= due) {
                    shared.add(&pane);
                }
                close_separate(open, due, close);
                shared.expire(due, close);
                let is_finished = instant.is_none() && open.is_empty() && shared.next_end().is_none();
                if shared.next_end().is_none() {
                    *self = Self::During { instant: instant.take(), open: std::mem::take(open) };
                }
                is_finished
            }
            _ => true,
        };
        if is_finished {
            std::mem::take(self).close_single_pane(due, close);
        }
    }

    /// Reports the window of a `SinglePane` state. It does nothing for other variants.
    fn close_single_pane(self, end: i64, close: &mut dyn FnMut(ClosedWindow<'_>)) {
        if let Self::SinglePane { pane, state } = self {
            let start = pane.first.micros();
            close(ClosedWindow { state: &state, ..ClosedWindow::new(&PaneQueue::of(pane), start, end) });
        }
    }
}

/// The earliest of the windows' last instants and the time of `instant`.
fn due_during(instant: &Option<Pane>, open: &[OpenWindow]) -> Option<i64> {
    open.iter().map(|window| window.end - 1).chain(instant.iter().map(|pane| pane.last.micros())).min()
}

/// Closes the `DURING` windows with panes of their own whose last instant is `due` or earlier.
fn close_separate(open: &mut Vec<OpenWindow>, due: i64, close: &mut dyn FnMut(ClosedWindow<'_>)) {
    for mut window in open.extract_if(.., |window| window.end - 1 <= due) {
        if let Some(panes) = window.pane.take().map(PaneQueue::of) {
            close(window.closed(panes.contents()));
        }
    }
}
