//! Checked windows, aggregates and running functions, which the `surmise-window` crate computes.

use surmise_event::{Duration, Type};

use super::{Number, Projection};
use crate::expr::Expr;

/// The output of a subscription that has a `WINDOW`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub bounds: Bounds,
    pub aggregates: Vec<Aggregate>,
    /// What each [`Expr::Slot`] in `having` and `items` stands for.
    pub slots: Vec<WindowSlot>,
    pub having: Option<Expr>,
    pub items: Vec<Expr>,
    /// Whether the statement has `EMIT CHANGES`.
    pub only_changes: bool,
    /// Whether it is uncertain which events a window holds. Aggregates are then expected values, and `having` is a test
    /// of the true count.
    pub uncertain: bool,
    /// The `TOP`. With one, there are no aggregates, slots or items.
    pub ranking: Option<Box<Ranking>>,
}

/// `TOP count BY by`: a row for each of a window's greatest events.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Ranking {
    pub count: usize,
    /// It reads the slots of the projection.
    pub by: Expr,
    /// Whether an event's `by` differs between windows, so that it is known only when one closes.
    pub depends_on_window: bool,
    /// In a row, `rank` follows its items.
    pub projection: Projection,
}

/// The kind of a window, which says where it starts and ends.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Bounds {
    /// `HOP`, or `TUMBLE`, for which `every` equals `size`.
    Hop {
        size: Duration,
        every: Duration,
        /// `EMIT EMPTY FOR`: how long after a key's last event its empty windows still give rows.
        empty_for: Duration,
    },
    Sliding(Duration),
    Rows(u32),
    /// A window ends after a gap of this length.
    Session(Duration),
    /// A window lasts while this expression keeps its value.
    State(Expr),
    /// An event of another stream opens a window. The expression, evaluated on that event, is the length.
    During(Expr),
}

/// A value that `SELECT` or `HAVING` reads of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WindowSlot {
    /// The column at this index of `PARTITION BY`.
    Key(usize),
    Start,
    End,
    /// The value of a `STATE` window's expression.
    State,
    /// An index into [`Window::aggregates`].
    Aggregate(usize),
    /// The row's probability, which only `SELECT` can read.
    Probability,
}

/// A call of an aggregate function in a window's `SELECT` or `HAVING`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Aggregate {
    pub function: Aggregation,
    pub argument: Expr,
    pub argument_type: Type,
    /// The condition of `FILTER (WHERE ...)`.
    pub filter: Option<Expr>,
}

/// An aggregate function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Aggregation {
    CountAll,
    Count,
    CountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    Stddev,
    First,
    Last,
    List,
    Sample,
    Extrapolate,
    /// The share is from 0 to 1.
    Percentile(Number),
}

/// A function in a filter's `SELECT` whose result depends on the earlier events of the key.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum RunningFunction {
    Lag(Expr),
    Latest(Expr),
    /// `MOVING_AVG`, with its period as a number of values.
    MovingAverage(Expr, usize),
    /// `RSI`, with its period as a number of values.
    RelativeStrength(Expr, usize),
    Ewma {
        value: Expr,
        alpha: Expr,
    },
    /// Each zone is a name, a lower bound and an upper bound.
    Zone {
        value: Expr,
        zones: Vec<[Expr; 3]>,
    },
}
