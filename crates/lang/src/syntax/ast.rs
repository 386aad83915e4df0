//! Statements as they were written.

use std::mem::discriminant;

use surmise_event::{Duration, NoiseShape, Text, Type, Value, same_name};

use super::delay::Delay;
use super::timing::Timing;
use crate::diagnostic::Span;
use crate::expr::{Arithmetic, Comparison};
use crate::plan::{Connector, Repeat, Start, Thinning};

#[derive(Clone, Debug)]
pub(crate) struct Spanned<T> {
    pub(crate) value: T,
    pub(crate) span: Span,
}

/// Names are equal whatever their case and place.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub(crate) text: Text,
    pub(crate) span: Span,
}

impl Name {
    pub(crate) fn is(&self, other: &str) -> bool {
        same_name(&self.text, other)
    }

    pub(crate) fn is_quoted(&self) -> bool {
        self.span.end - self.span.start > self.text.len()
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.is(&other.text)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}`", self.text)
    }
}

#[derive(Debug)]
pub(crate) enum Body {
    Stream(Box<Stream>),
    Subscription(Box<Subscription>),
    Timing(Box<Timing>),
    Model(Box<super::model::Model>),
    Monitor(Box<super::monitor::Monitor>),
    Recovery(Box<super::recovery::Recovery>),
}

impl Body {
    pub(crate) fn clauses(&self) -> Option<&Clauses> {
        match self {
            Self::Stream(_) => None,
            Self::Subscription(subscription) => Some(&subscription.clauses),
            Self::Timing(timing) => Some(&timing.clauses),
            Self::Model(model) => Some(&model.clauses),
            Self::Monitor(monitor) => Some(&monitor.clauses),
            Self::Recovery(recovery) => Some(&recovery.clauses),
        }
    }

    /// The streams that it reads.
    pub(crate) fn inputs(&self) -> Vec<&Name> {
        let lookups = self.clauses().into_iter().flat_map(|clauses| &clauses.lookups);
        self.subjects().into_iter().chain(lookups.map(|lookup| &lookup.stream)).collect()
    }

    /// The same, without those that it only looks up.
    pub(crate) fn subjects(&self) -> Vec<&Name> {
        match self {
            Self::Stream(_) => Vec::new(),
            Self::Subscription(subscription) => subscription.inputs().collect(),
            Self::Timing(timing) => timing.roles.members.iter().map(|role| &role.stream).collect(),
            Self::Model(model) => vec![&model.source.stream],
            Self::Monitor(monitor) => vec![&monitor.source.stream],
            Self::Recovery(recovery) => recovery.inputs.iter().map(|input| &input.stream).collect(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Stream {
    pub(crate) columns: Vec<Column>,
    pub(crate) time: Option<Name>,
    pub(crate) probability: Option<Name>,
    pub(crate) topic: Option<Spanned<Text>>,
    pub(crate) start: Option<Start>,
    pub(crate) lateness: Option<Duration>,
    /// The inner `None` is `NEVER`.
    pub(crate) idle: Option<Option<Duration>>,
    pub(crate) thinning: Option<Thinning>,
    pub(crate) heartbeat: Option<Spanned<Duration>>,
    pub(crate) has_header: Option<bool>,
    pub(crate) delimiter: Option<Spanned<Text>>,
    pub(crate) decimal: Option<Spanned<Text>>,
    pub(crate) encoding: Option<Spanned<Text>>,
    pub(crate) missing: Option<Spanned<Text>>,
    pub(crate) schema: Option<Spanned<Text>>,
    pub(crate) message: Option<Spanned<Text>>,
    pub(crate) cloud_events: Option<()>,
}

/// What follows a column's `FROM` or `AS`.
#[derive(Debug)]
pub(crate) enum Origin {
    Field(Vec<Text>),
    Key(Vec<Text>),
    Header(Text),
    RecordTime,
    /// With a hash of its words.
    Computed(Node, u64),
}

#[derive(Debug)]
pub(crate) struct Column {
    pub(crate) name: Name,
    pub(crate) kind: Type,
    pub(crate) origin: Option<Spanned<Origin>>,
    pub(crate) format: Option<Spanned<Text>>,
    pub(crate) noise: Option<(NoiseShape, Node)>,
    pub(crate) delay: Option<Delay>,
}

/// Those that any statement which reads streams may have.
#[derive(Debug, Default)]
pub(crate) struct Clauses {
    pub(crate) key: Option<Vec<KeyPart>>,
    pub(crate) lookups: Vec<Lookup>,
    pub(crate) throttle: Option<Duration>,
    pub(crate) within: Option<Spanned<Duration>>,
    pub(crate) confidence: Option<Spanned<f64>>,
    pub(crate) start: Option<Start>,
    pub(crate) into: Option<(Destination, Spanned<Text>)>,
    pub(crate) cloud_events: bool,
    pub(crate) budget: Option<crate::plan::Allowance>,
    /// A hash of the first step's words.
    pub(crate) first_step_wording: u64,
}

/// One column of a key: the names that it goes by, each perhaps for one step only. There is at least one.
#[derive(Debug)]
pub(crate) struct KeyPart(pub(crate) Vec<(Option<Name>, Name)>);

impl KeyPart {
    /// What a row calls it.
    pub(crate) fn name(&self) -> &Name {
        &self.0[0].1
    }
}

#[derive(Debug)]
pub(crate) struct Lookup {
    pub(crate) stream: Name,
    /// Its alias, or else its stream's name.
    pub(crate) label: Name,
    /// The column of the statement's event, and the column of this stream that must equal it.
    pub(crate) own: Name,
    pub(crate) other: Name,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Destination {
    Topic,
    Webhook,
}

impl Clauses {
    pub(crate) fn key(&self) -> &[KeyPart] {
        self.key.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Subscription {
    pub(crate) items: Vec<Item>,
    pub(crate) steps: Vec<Step>,
    /// Where `JOIN` stands between the first two steps.
    pub(crate) join: Option<Span>,
    pub(crate) clauses: Clauses,
    /// `UNLESS PRECEDED BY`, and its `FOR`.
    pub(crate) unless: Option<Spanned<(Member, Duration)>>,
    pub(crate) emit: Option<Spanned<Policy>>,
    pub(crate) emit_empty: Option<Spanned<Duration>>,
    pub(crate) window: Option<Spanned<Window>>,
    pub(crate) having: Option<Node>,
}

impl Subscription {
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Name> {
        let opener = match &self.window {
            Some(Spanned { value: Window::During(stream, _), .. }) => Some(stream),
            _ => None,
        };
        let members = self.steps.iter().flat_map(|step| &step.members);
        members.chain(self.unless.iter().map(|unless| &unless.value.0)).map(|member| &member.stream).chain(opener)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    All,
    First,
    Latest,
    Disjoint,
    Changes,
}

#[derive(Debug)]
pub(crate) enum Item {
    /// `*`, or `alias.*`.
    Everything(Option<Name>, Span),
    One(Node, Option<Name>),
}

#[derive(Debug)]
pub(crate) struct Step {
    pub(crate) connector: Connector,
    pub(crate) members: Vec<Member>,
    pub(crate) group: Option<Group>,
    pub(crate) repeat: Option<Spanned<Repeat>>,
    /// Its `FOR`.
    pub(crate) lasts: Option<Spanned<Duration>>,
    pub(crate) span: Span,
}

impl Step {
    /// The only step of a statement that takes events one by one.
    pub(crate) fn any_of(members: Vec<Member>) -> Self {
        let span = members[0].stream.span;
        let group = (members.len() > 1).then_some(Group::OneOf);
        Self { connector: Connector::Then, members, group, repeat: None, lasts: None, span }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Group {
    OneOf,
    AllOf,
}

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub(crate) stream: Name,
    pub(crate) alias: Option<Name>,
    pub(crate) condition: Option<Node>,
}

#[derive(Debug)]
pub(crate) enum Window {
    Hop { size: Duration, every: Duration },
    Sliding(Duration),
    Rows(u32),
    Session(Duration),
    State(Node),
    During(Name, Node),
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) form: Form,
    pub(crate) operands: Vec<Node>,
    pub(crate) span: Span,
    pub(super) depth: usize,
    pub(super) terms: usize,
}

/// `BETWEEN`, the negated forms and `CASE x WHEN` are spelt out in these by the parser.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Form {
    Literal(Value),
    Column {
        alias: Option<Name>,
        name: Name,
    },
    /// The argument of `COUNT(*)`.
    Star,
    Not,
    And,
    Or,
    Negate,
    Compare(Comparison),
    Arithmetic(Arithmetic),
    Concatenate,
    IsNull,
    IsDistinct,
    In,
    Like {
        ignore_case: bool,
    },
    Matches,
    /// Conditions and results in turn, then the result for `ELSE`.
    Case,
    Cast(Type),
    /// A call, and the condition of its `FILTER`.
    Filtered,
    Call {
        name: Name,
        distinct: bool,
    },
}

impl Node {
    /// Whether `other` is the same expression over the event named `label`, with or without that name.
    pub(crate) fn same_as(&self, other: &Node, label: &str) -> bool {
        let same_form = || match (&self.form, &other.form) {
            (Form::Column { name, .. }, Form::Column { alias, name: other }) => {
                name == other && alias.as_ref().is_none_or(|alias| alias.is(label))
            }
            // 1 equals 1.0, but they give an expression different types.
            (Form::Literal(ours), Form::Literal(theirs)) => {
                discriminant(ours) == discriminant(theirs) && ours == theirs
            }
            (form, other) => form == other,
        };
        self.terms == other.terms
            && self.operands.len() == other.operands.len()
            && same_form()
            && self.operands.iter().zip(&other.operands).all(|(ours, theirs)| ours.same_as(theirs, label))
    }

    pub(crate) fn find_alias(&self, is_wanted: &impl Fn(&Name) -> bool) -> Option<&Name> {
        match &self.form {
            Form::Column { alias, .. } => alias.as_ref().filter(|alias| is_wanted(alias)),
            _ => self.operands.iter().find_map(|operand| operand.find_alias(is_wanted)),
        }
    }

    /// Another name for a column that this node reads.
    pub(crate) fn renamed(&self, text: Text) -> Self {
        Self { form: Form::Column { alias: None, name: Name { text, span: self.span } }, ..self.clone() }
    }

    pub(crate) fn first_alias(&self) -> Option<&Name> {
        self.find_alias(&|_| true)
    }

    pub(crate) fn number(&self) -> Option<f64> {
        match self.form {
            Form::Literal(Value::Int(number)) => Some(number as f64),
            Form::Literal(Value::Float(number)) => Some(number),
            _ => None,
        }
    }
}
