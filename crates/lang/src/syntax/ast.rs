//! The syntax tree: statements as they were written, with spans for diagnostics and with names not yet resolved.
//!
//! A type whose name ends in `Decl` is the unchecked form of something that the checker turns into a plan. The trees of
//! delays, timings, models, monitors and recoveries are beside their grammars.

use std::mem::discriminant;

use surmise_event::{Duration, NoiseShape, Text, Type, Value, same_name};

use super::delay::DelayDecl;
use super::timing::TimingDecl;
use crate::diagnostic::Span;
use crate::expr::{Arithmetic, Comparison};
use crate::plan::{Connector, EdgeFiltering, Repeat, Sequence, Skip, Start};

/// A value, and where the program has it.
#[derive(Clone, Debug)]
pub(crate) struct Spanned<T> {
    pub(crate) value: T,
    pub(crate) span: Span,
}

/// An identifier, without its quotes. Two names are equal if they differ only in letter case or span.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub(crate) text: Text,
    pub(crate) span: Span,
}

impl Name {
    /// Whether this is the name `other`, ignoring letter case.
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

/// What follows a statement's name, for each kind of statement.
#[derive(Debug)]
pub(crate) enum StatementDecl {
    Stream(Box<StreamDecl>),
    Subscription(Box<SubscriptionDecl>),
    Timing(Box<TimingDecl>),
    Model(Box<super::model::ModelDecl>),
    Monitor(Box<super::monitor::MonitorDecl>),
    Recovery(Box<super::recovery::RecoveryDecl>),
}

impl StatementDecl {
    /// The clauses that all queries share. A stream has none.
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

    /// The names of all the streams that the statement reads.
    pub(crate) fn inputs(&self) -> Vec<&Name> {
        let lookups = self.clauses().into_iter().flat_map(|clauses| &clauses.lookups);
        self.main_inputs().into_iter().chain(lookups.map(|lookup| &lookup.stream)).collect()
    }

    /// The names of the streams that the statement reads, other than through a `LOOKUP`.
    pub(crate) fn main_inputs(&self) -> Vec<&Name> {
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

/// `CREATE STREAM`: the columns, and each option of `WITH` that was given.
#[derive(Debug, Default)]
pub(crate) struct StreamDecl {
    pub(crate) columns: Vec<ColumnDecl>,
    pub(crate) time: Option<Name>,
    pub(crate) probability: Option<Name>,
    pub(crate) alternatives: Option<Name>,
    pub(crate) topic: Option<Spanned<Text>>,
    pub(crate) start: Option<Start>,
    pub(crate) lateness: Option<Duration>,
    /// `Some(None)` is `idle = NEVER`.
    pub(crate) idle: Option<Option<Duration>>,
    pub(crate) thinning: Option<EdgeFiltering>,
    pub(crate) heartbeat: Option<Spanned<Duration>>,
    pub(crate) has_header: Option<bool>,
    pub(crate) delimiter: Option<Spanned<Text>>,
    pub(crate) decimal: Option<Spanned<Text>>,
    pub(crate) encoding: Option<Spanned<Text>>,
    pub(crate) missing: Option<Spanned<Text>>,
    pub(crate) schema: Option<Spanned<Text>>,
    pub(crate) message: Option<Spanned<Text>>,
    /// `Some` if the stream has `envelope = CLOUDEVENTS`.
    pub(crate) cloud_events: Option<()>,
}

/// Where a column's value comes from: what follows its `FROM` or `AS`.
#[derive(Debug)]
pub(crate) enum ColumnSourceDecl {
    /// A path into the record's value.
    Field(Vec<Text>),
    /// A path into the record's key.
    Key(Vec<Text>),
    Header(Text),
    RecordTime,
    RecordText,
    /// An expression, and a stable hash of its tokens.
    Computed(ExprNode, u64),
}

/// One column of `CREATE STREAM`.
#[derive(Debug)]
pub(crate) struct ColumnDecl {
    pub(crate) name: Name,
    pub(crate) kind: Type,
    pub(crate) source: Option<Spanned<ColumnSourceDecl>>,
    pub(crate) format: Option<Spanned<Text>>,
    /// The shape of the noise, and its spread.
    pub(crate) noise: Option<(NoiseShape, ExprNode)>,
    pub(crate) delay: Option<DelayDecl>,
}

/// The clauses that any statement which reads streams may have.
#[derive(Debug, Default)]
pub(crate) struct Clauses {
    /// The columns of `PARTITION BY`.
    pub(crate) key: Option<Vec<KeyPart>>,
    pub(crate) lookups: Vec<LookupDecl>,
    pub(crate) throttle: Option<Duration>,
    pub(crate) forget_after: Option<Spanned<Duration>>,
    pub(crate) within: Option<Spanned<Duration>>,
    pub(crate) confidence: Option<Spanned<f64>>,
    pub(crate) start: Option<Start>,
    /// The kind of destination, with the topic's name or the webhook's URL.
    pub(crate) into: Option<(Destination, Spanned<Text>)>,
    /// Whether `INTO` ends in `AS CLOUDEVENTS`.
    pub(crate) cloud_events: bool,
    pub(crate) budget: Option<crate::plan::StatementBudget>,
    /// A stable hash of the first step's tokens, which places the statement on the grid.
    pub(crate) first_step_hash: u64,
}

/// A column or an expression in a key.
#[derive(Clone, Debug)]
pub(crate) struct KeyExpr {
    pub(crate) node: ExprNode,
    /// The first column that it reads.
    pub(crate) first_column: Name,
    pub(crate) text: Text,
    /// A stable hash of its tokens, without any alias.
    pub(crate) token_hash: u64,
}

impl KeyExpr {
    pub(crate) fn is_column(&self) -> bool {
        matches!(self.node.kind, ExprKind::Column { .. })
    }
}

/// One part of `PARTITION BY`, such as `a.id = order_id`.
#[derive(Clone, Debug)]
pub(crate) struct KeyPart {
    /// The part as each step has it. There is at least one.
    pub(crate) forms: Vec<KeyExpr>,
    /// The name after `AS`.
    pub(crate) given_name: Option<Name>,
}

impl KeyPart {
    /// The part's name in a row.
    pub(crate) fn name(&self) -> &Name {
        self.given_name.as_ref().unwrap_or(&self.forms[0].first_column)
    }
}

/// `LOOKUP stream label ON event_side = lookup_side, ...`.
#[derive(Debug)]
pub(crate) struct LookupDecl {
    pub(crate) stream: Name,
    /// The alias, or else the stream's name.
    pub(crate) label: Name,
    pub(crate) event_key: Vec<KeyExpr>,
    pub(crate) lookup_key: Vec<KeyExpr>,
}

/// What `INTO` sends rows to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Destination {
    Topic,
    Webhook,
}

impl Clauses {
    /// The columns of `PARTITION BY`, or none if there is no such clause.
    pub(crate) fn key(&self) -> &[KeyPart] {
        self.key.as_deref().unwrap_or_default()
    }
}

/// `CREATE SUBSCRIPTION`.
#[derive(Debug, Default)]
pub(crate) struct SubscriptionDecl {
    pub(crate) items: Vec<SelectItem>,
    pub(crate) steps: Vec<StepDecl>,
    pub(crate) sequences: Vec<Sequence>,
    /// The span of the word `JOIN`, if it stands between the first two steps.
    pub(crate) join: Option<Span>,
    pub(crate) clauses: Clauses,
    /// The member of `UNLESS PRECEDED BY`, and the duration of its `FOR`.
    pub(crate) unless: Option<Spanned<(MemberDecl, Duration)>>,
    pub(crate) emit: Option<Spanned<EmitPolicy>>,
    /// What follows `EMIT SKIP`.
    pub(crate) skip: Option<Skip<Name>>,
    /// The duration of `EMIT EMPTY FOR`.
    pub(crate) emit_empty: Option<Spanned<Duration>>,
    pub(crate) window: Option<Spanned<WindowDecl>>,
    pub(crate) having: Option<ExprNode>,
    /// The count and the expression of `TOP n BY x`.
    pub(crate) top: Option<Spanned<(usize, ExprNode)>>,
    /// The duration of `FORECAST EVERY`.
    pub(crate) forecast_every: Option<Spanned<Duration>>,
    /// The `MATCH_RECOGNIZE` over the stream of the only step.
    pub(crate) recognition: Option<Box<super::recognition::RecognitionDecl>>,
}

impl SubscriptionDecl {
    /// The streams of the steps, of `UNLESS PRECEDED BY` and of a `DURING` window.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Name> {
        let opener = match &self.window {
            Some(Spanned { value: WindowDecl::During(stream, _), .. }) => Some(stream),
            _ => None,
        };
        let members = self.steps.iter().flat_map(|step| &step.members);
        members.chain(self.unless.iter().map(|unless| &unless.value.0)).map(|member| &member.stream).chain(opener)
    }
}

/// The word after `EMIT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EmitPolicy {
    All,
    First,
    Latest,
    Disjoint,
    Skip,
    Changes,
}

/// One item of a `SELECT`.
#[derive(Debug)]
pub(crate) enum SelectItem {
    /// `*`, or `alias.*`.
    Wildcard(Option<Name>, Span),
    /// An expression, and the name after its `AS`.
    Expr(ExprNode, Option<Name>),
}

/// One step of a `FROM` clause.
#[derive(Debug)]
pub(crate) struct StepDecl {
    pub(crate) connector: Connector,
    pub(crate) members: Vec<MemberDecl>,
    /// `None` for a plain step, which has one member.
    pub(crate) group: Option<Group>,
    pub(crate) repeat: Option<Spanned<Repeat>>,
    /// The duration of the step's `FOR`.
    pub(crate) for_duration: Option<Spanned<Duration>>,
    /// The duration of the step's `GAP`.
    pub(crate) gap: Option<Spanned<Duration>>,
    pub(crate) span: Span,
}

impl StepDecl {
    /// A step that takes one event of any of these members, for a statement that takes events one at a time.
    pub(crate) fn any_of(members: Vec<MemberDecl>) -> Self {
        let span = members[0].stream.span;
        let group = (members.len() > 1).then_some(Group::OneOf);
        Self { connector: Connector::Then, members, group, repeat: None, for_duration: None, gap: None, span }
    }
}

/// `ONE OF (...)` or `ALL OF (...)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Group {
    OneOf,
    AllOf,
}

/// `stream alias WHERE condition`.
#[derive(Clone, Debug)]
pub(crate) struct MemberDecl {
    pub(crate) stream: Name,
    pub(crate) alias: Option<Name>,
    pub(crate) condition: Option<ExprNode>,
}

/// The argument of `WINDOW`. `TUMBLE` is a `Hop` whose `every` equals its `size`.
#[derive(Debug)]
pub(crate) enum WindowDecl {
    Hop {
        size: Duration,
        every: Duration,
    },
    Sliding(Duration),
    Rows(u32),
    Session(Duration),
    State(ExprNode),
    /// The stream whose events open windows, and the length of each window.
    During(Name, ExprNode),
}

/// A node of an expression's syntax tree.
#[derive(Clone, Debug)]
pub(crate) struct ExprNode {
    pub(crate) kind: ExprKind,
    pub(crate) operands: Vec<ExprNode>,
    pub(crate) span: Span,
    /// The height of this subtree, which the parser limits.
    pub(super) depth: usize,
    /// The size of this subtree, as it counts towards the statement's limit on terms.
    pub(super) terms: usize,
}

/// What an [`ExprNode`] does with its operands. The parser rewrites `BETWEEN`, `CASE x WHEN` and negated forms such as
/// `NOT IN` in terms of these kinds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ExprKind {
    Literal(Value),
    /// An item of an array such as `'{80,443}'`, which takes the type of what it is compared with.
    Untyped(Text),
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
    /// `~`.
    Complement,
    /// A bit operator or a subnet operator, by its symbol. Only the operands' types tell which `<<` and `>>` are.
    BitOrSubnet(&'static str),
    IsNull,
    IsDistinct,
    /// The first operand is the subject, and the rest are the list.
    In,
    /// `x = ANY (y)`, where `y` may be a list.
    EqualsAny,
    Like {
        ignore_case: bool,
    },
    Matches,
    /// Conditions and results in turn, then the result for `ELSE`.
    Case,
    Cast(Type),
    /// The operands are a call and the condition of its `FILTER`.
    Filtered,
    Call {
        name: Name,
        distinct: bool,
    },
}

impl ExprNode {
    /// Whether `other` is the same expression, where its columns may be qualified with the alias `label`.
    pub(crate) fn same_as(&self, other: &ExprNode, label: &str) -> bool {
        let same_form = || match (&self.kind, &other.kind) {
            (ExprKind::Column { name, .. }, ExprKind::Column { alias, name: other }) => {
                name == other && alias.as_ref().is_none_or(|alias| alias.is(label))
            }
            // 1 equals 1.0, but they give an expression different types.
            (ExprKind::Literal(ours), ExprKind::Literal(theirs)) => {
                discriminant(ours) == discriminant(theirs) && ours == theirs
            }
            (kind, other) => kind == other,
        };
        self.terms == other.terms
            && self.operands.len() == other.operands.len()
            && same_form()
            && self.operands.iter().zip(&other.operands).all(|(ours, theirs)| ours.same_as(theirs, label))
    }

    /// The first alias in the expression that qualifies a column and is wanted.
    pub(crate) fn find_alias(&self, is_wanted: &impl Fn(&Name) -> bool) -> Option<&Name> {
        match &self.kind {
            ExprKind::Column { alias, .. } => alias.as_ref().filter(|alias| is_wanted(alias)),
            _ => self.operands.iter().find_map(|operand| operand.find_alias(is_wanted)),
        }
    }

    /// A node with the same span that reads the bare column `text` instead.
    pub(crate) fn renamed(&self, text: Text) -> Self {
        Self { kind: ExprKind::Column { alias: None, name: Name { text, span: self.span } }, ..self.clone() }
    }

    pub(crate) fn columns(&self) -> Vec<&Name> {
        match &self.kind {
            ExprKind::Column { name, .. } => vec![name],
            _ => self.operands.iter().flat_map(Self::columns).collect(),
        }
    }

    pub(crate) fn first_alias(&self) -> Option<&Name> {
        self.find_alias(&|_| true)
    }

    /// The value of a numeric literal.
    pub(crate) fn number(&self) -> Option<f64> {
        match self.kind {
            ExprKind::Literal(Value::Int(number)) => Some(number as f64),
            ExprKind::Literal(Value::Float(number)) => Some(number),
            _ => None,
        }
    }
}
