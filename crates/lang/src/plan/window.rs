//! Checked windows and running functions.

use surmise_event::{Duration, Type};

use super::Number;
use crate::expr::Expr;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub bounds: Bounds,
    pub aggregates: Vec<Aggregate>,
    /// What `having` and `items` read.
    pub slots: Vec<WindowSlot>,
    pub having: Option<Expr>,
    pub items: Vec<Expr>,
    pub only_changes: bool,
    /// Whether it is uncertain which events it holds. Aggregates are then expected values, and `having` is a
    /// test of the true count.
    pub uncertain: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Bounds {
    /// `TUMBLE` hops by its size.
    Hop {
        size: Duration,
        every: Duration,
        /// How long after a key's last event its empty windows still end.
        empty_for: Duration,
    },
    Sliding(Duration),
    Rows(u32),
    Session(Duration),
    State(Expr),
    /// The length, over the event that opens the window.
    During(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WindowSlot {
    Key(usize),
    Start,
    End,
    State,
    Aggregate(usize),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Aggregate {
    pub function: Aggregation,
    pub argument: Expr,
    pub argument_type: Type,
    pub filter: Option<Expr>,
}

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
    Percentile(Number),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Running {
    Lag(Expr),
    Latest(Expr),
    /// These two have a period, in values.
    MovingAverage(Expr, usize),
    RelativeStrength(Expr, usize),
    Ewma {
        value: Expr,
        alpha: Expr,
    },
    /// Each zone is a name and its two bounds.
    Zone {
        value: Expr,
        zones: Vec<[Expr; 3]>,
    },
}
