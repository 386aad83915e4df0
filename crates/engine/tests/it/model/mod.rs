//! The tests' own model of a program. It prints as CEPSL, and shares no code with the language crate. Every stream,
//! derived or not, has the columns `k`, `g`, `x`, `y` and `n`, so any statement can read any other.

mod expr;

use std::fmt::{self, Display, Formatter};

pub(crate) use expr::{Aggregate, Datum, Expr, Operator};
use surmise_event::{Event, Origin};

pub(crate) const SECOND: i64 = 1_000_000;

/// The columns of a source stream. A derived stream has the first five. `k` and `g` are keys, `n` numbers the events,
/// `z` and `w` may be noisy, `sd` is the standard deviation of `z`, and `p` may be the event's probability. `t`,
/// `tags` and `ip` are for tests of text.
pub(crate) const COLUMNS: [&str; 13] = ["k", "g", "x", "y", "n", "z", "w", "sd", "t", "tags", "ip", "p", "ts"];
/// The width of the uniform noise of the column `w`.
pub(crate) const UNIFORM_WIDTH: f64 = 4.0;

/// What a statement must know about a stream that it reads.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stream {
    pub(crate) name: String,
    /// Whether the stream's events can have a probability below 1.
    pub(crate) is_uncertain: bool,
    /// Whether the columns `z` and `w` are declared with noise.
    pub(crate) is_noisy: bool,
}

impl Stream {
    pub(crate) fn declaration(&self) -> String {
        let (z, w) = if self.is_noisy {
            (" NOISE GAUSSIAN(sd)", format!(" NOISE UNIFORM({UNIFORM_WIDTH})"))
        } else {
            ("", String::new())
        };
        format!(
            "CREATE STREAM {} (k TEXT, g INT, x INT, y FLOAT, n INT, z FLOAT{z}, w FLOAT{w}, sd FLOAT, t TEXT, \
             tags LIST, ip INET, p FLOAT, ts TIMESTAMP){};",
            self.name,
            if self.is_uncertain { " WITH (probability = p)" } else { "" }
        )
    }
}

/// An event or a row, as the naive evaluator reads it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub(crate) stream: String,
    /// The time in microseconds.
    pub(crate) time: i64,
    pub(crate) probability: f64,
    pub(crate) values: Vec<Datum>,
    /// The event that the statement's `LOOKUP` finds for this event.
    pub(crate) looked_up: Option<Box<Record>>,
    /// The aliases of the members for which this event's key differs from the key being evaluated.
    pub(crate) other_key_members: Vec<usize>,
    /// For an event, its index among all the statement's events. For a row, the index of the event that triggered it,
    /// if any.
    pub(crate) index: Option<usize>,
    /// For a row, the origin of the event that completed it, or `None` if the passing of time did.
    pub(crate) origin: Option<Origin>,
}

impl Record {
    pub(crate) fn of(stream: &str, event: &Event) -> Self {
        let values = event.values().iter().map(Datum::from).collect();
        Self {
            stream: stream.to_owned(),
            time: event.time().micros(),
            probability: event.probability(),
            values,
            origin: Some(event.order().origin),
            ..Self::default()
        }
    }

    pub(crate) fn get(&self, column: &str) -> Datum {
        self.values[COLUMNS.iter().position(|name| *name == column).unwrap()].clone()
    }
}

/// One event of a pattern: a stream and a condition.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    /// Members are numbered through the statement, and member 2 is written `m2`.
    pub(crate) alias: usize,
    pub(crate) stream: Stream,
    pub(crate) condition: Option<Expr>,
}

/// The keyword that joins a step to the step before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Connector {
    Next,
    Then,
    ThenAny,
    ThenNot,
}

/// How many times a step repeats. A `max` of `None` means no limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Repeat {
    pub(crate) min: usize,
    pub(crate) max: Option<usize>,
    pub(crate) is_consecutive: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    /// `Then` for a first step.
    pub(crate) connector: Connector,
    /// Several members form a `ONE OF`, or an `ALL OF` if `is_all_of` is set.
    pub(crate) members: Vec<Member>,
    pub(crate) is_all_of: bool,
    pub(crate) repeat: Option<Repeat>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Emit {
    All,
    First,
    Latest,
    Disjoint,
    Changes,
}

/// A `WINDOW` clause. Lengths are in seconds.
#[derive(Clone, Debug)]
pub(crate) enum Window {
    Tumble(i64),
    /// The size, and the interval between starts.
    Hop(i64, i64),
    Sliding(i64),
    Rows(usize),
    Session(i64),
    State(Expr),
    /// The stream whose events open windows, and the length of each window.
    During(Stream, Expr),
}

#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    pub(crate) name: String,
    /// The `SELECT` list. The first five items become the columns that every stream has.
    pub(crate) items: Vec<Expr>,
    pub(crate) steps: Vec<Step>,
    pub(crate) key: Vec<&'static str>,
    /// The length of `WITHIN`, in seconds.
    pub(crate) within: Option<i64>,
    pub(crate) window: Option<Window>,
    pub(crate) having: Option<Expr>,
    pub(crate) confidence: Option<f64>,
    pub(crate) emit: Emit,
    pub(crate) alerting: Alerting,
}

/// A subscription's clauses for alerting. Lengths are in seconds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Alerting {
    /// The length of the last step's `FOR`.
    pub(crate) for_seconds: Option<i64>,
    /// The member and the length of `UNLESS PRECEDED BY`.
    pub(crate) unless: Option<(Member, i64)>,
    /// The aliases of the members whose key has the column `x` where the other members' key has `g`.
    pub(crate) keyed_by_x: Vec<usize>,
    /// The stream of the `LOOKUP`, which has the alias `l` and is looked up by `g`.
    pub(crate) lookup: Option<Stream>,
    pub(crate) throttle: Option<i64>,
    /// The length of `EMIT EMPTY FOR`.
    pub(crate) empty_for: Option<i64>,
}

impl Subscription {
    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> {
        self.steps.iter().flat_map(|step| &step.members)
    }

    /// The stream whose events open the subscription's `DURING` windows.
    fn opening_stream(&self) -> Option<&Stream> {
        if let Some(Window::During(stream, _)) = &self.window { Some(stream) } else { None }
    }

    pub(crate) fn reads(&self, name: &str) -> bool {
        let streams = self.members().chain(self.unless_member()).map(|member| &member.stream);
        streams.chain(self.opening_stream()).chain(&self.alerting.lookup).any(|stream| stream.name == name)
    }

    /// The member of `UNLESS PRECEDED BY`.
    pub(crate) fn unless_member(&self) -> Option<&Member> {
        self.alerting.unless.as_ref().map(|(member, _)| member)
    }

    /// The key columns of the member with this alias.
    pub(crate) fn key_of(&self, alias: usize) -> impl Iterator<Item = &'static str> {
        let is_by_x = self.alerting.keyed_by_x.contains(&alias);
        self.key.iter().map(move |&column| if column == "g" && is_by_x { "x" } else { column })
    }

    /// Whether each match consists of exactly one event.
    pub(crate) fn has_one_event(&self) -> bool {
        matches!(&self.steps[..], [Step { is_all_of: false, repeat: None, .. }])
    }

    /// Whether the subscription sees events as they come, without waiting for a watermark or skipping late events.
    pub(crate) fn is_plain_filter(&self) -> bool {
        let is_running = |part: &&Expr| matches!(part, Expr::Lag(_) | Expr::Ewma(..) | Expr::Zone(..));
        let has_running_function = self.items.iter().flat_map(Expr::parts).any(|part| is_running(&part));
        let Alerting { for_seconds, unless, lookup, throttle, .. } = &self.alerting;
        let has_alerting = for_seconds.is_some() || unless.is_some() || lookup.is_some() || throttle.is_some();
        !has_alerting
            && self.has_one_event()
            && self.window.is_none()
            && self.emit != Emit::Changes
            && !has_running_function
    }

    pub(crate) fn has_uncertain_members(&self) -> bool {
        let is_noisy = |condition: &Expr| condition.parts().iter().any(|part| matches!(part, Expr::Noisy(_)));
        self.members()
            .chain(self.unless_member())
            .any(|member| member.stream.is_uncertain || member.condition.as_ref().is_some_and(is_noisy))
    }

    /// The stream of the subscription's rows.
    pub(crate) fn as_stream(&self) -> Stream {
        let is_uncertain = self.opening_stream().is_some_and(|opening_stream| opening_stream.is_uncertain)
            || self.has_uncertain_members() && (self.window.is_none() || self.having.is_some());
        Stream { name: self.name.clone(), is_uncertain, is_noisy: false }
    }
}

fn comma_separated(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Repeat {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (self.min, self.max) {
            (0, None) => write!(f, "*"),
            (1, None) => write!(f, "+"),
            (0, Some(1)) => write!(f, "?"),
            (min, None) => write!(f, "{{{min},}}"),
            (min, Some(max)) if min == max => write!(f, "{{{min}}}"),
            (min, Some(max)) => write!(f, "{{{min},{max}}}"),
        }?;
        f.write_str(if self.is_consecutive { " CONSECUTIVE" } else { "" })
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let repeat = self.repeat.map(|repeat| repeat.to_string()).unwrap_or_default();
        let members = comma_separated(self.members.iter().map(|Member { alias, stream, condition }| {
            let condition = condition.as_ref().map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
            format!("{} m{alias}{repeat}{condition}", stream.name)
        }));
        match (self.is_all_of, self.members.len()) {
            (true, _) => write!(f, "ALL OF ({members})"),
            (false, 1) => write!(f, "{members}"),
            (false, _) => write!(f, "ONE OF ({members})"),
        }
    }
}

impl Display for Window {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tumble(size) => write!(f, "TUMBLE({size}s)"),
            Self::Hop(size, every) => write!(f, "HOP({size}s, {every}s)"),
            Self::Sliding(size) => write!(f, "SLIDING({size}s)"),
            Self::Rows(count) => write!(f, "ROWS({count})"),
            Self::Session(gap) => write!(f, "SESSION({gap}s)"),
            Self::State(state) => write!(f, "STATE({state})"),
            Self::During(stream, length) => write!(f, "DURING({}, {length})", stream.name),
        }
    }
}

impl Display for Subscription {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let items = self.items.iter().enumerate().map(|(index, item)| match index {
            ..5 => format!("{item} AS {}", COLUMNS[index]),
            _ => format!("{item} AS e{index}"),
        });
        write!(
            f,
            "CREATE OR REPLACE SUBSCRIPTION {} AS SELECT {}\n  FROM {}",
            self.name,
            comma_separated(items),
            self.steps[0]
        )?;
        let Alerting { for_seconds, unless, keyed_by_x, lookup, throttle, empty_for } = &self.alerting;
        if let Some((member, seconds)) = unless {
            let step =
                Step { connector: Connector::Then, members: vec![member.clone()], is_all_of: false, repeat: None };
            write!(f, "\n  UNLESS PRECEDED BY {step} FOR {seconds}s")?;
        }
        for step in &self.steps[1..] {
            let connector = match step.connector {
                Connector::Next => "NEXT",
                Connector::Then => "THEN",
                Connector::ThenAny => "THEN ANY",
                Connector::ThenNot => "THEN NOT",
            };
            write!(f, "\n  {connector} {step}")?;
        }
        let others: String = keyed_by_x.iter().map(|alias| format!(" = m{alias}.x")).collect();
        let key = self.key.iter().map(|&column| format!("{column}{}", if column == "g" { &others } else { "" }));
        let clauses = [
            for_seconds.map(|seconds| format!("FOR {seconds}s")),
            (!self.key.is_empty()).then(|| format!("PARTITION BY {}", comma_separated(key))),
            lookup.as_ref().map(|stream| format!("LOOKUP {} l ON g", stream.name)),
            throttle.map(|seconds| format!("THROTTLE {seconds}s")),
            empty_for.map(|seconds| format!("EMIT EMPTY FOR {seconds}s")),
            self.within.map(|within| format!("WITHIN {within}s")),
            self.window.as_ref().map(|window| format!("WINDOW {window}")),
            self.having.as_ref().map(|having| format!("HAVING {having}")),
            self.confidence.map(|confidence| format!("CONFIDENCE {confidence}")),
            (self.emit != Emit::All).then(|| format!("EMIT {:?}", self.emit).to_uppercase()),
        ];
        write!(f, "\n  {};", clauses.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}
