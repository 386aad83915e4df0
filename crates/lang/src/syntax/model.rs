//! The grammar and syntax tree of `CREATE MODEL`, which declares a dynamic Bayesian network over one stream.

use surmise_event::{Duration, Value};

use super::ast::{Clauses, ExprNode, MemberDecl, Name, SelectItem, Spanned};
use super::lexer::TokenKind;
use super::over_limit;
use super::parser::Parser;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;

/// `CREATE MODEL`.
#[derive(Debug)]
pub(crate) struct ModelDecl {
    /// The items of the `SELECT`, which may be left out.
    pub(crate) items: Vec<SelectItem>,
    pub(crate) source: MemberDecl,
    /// The source text of `source`.
    pub(crate) source_text: Box<str>,
    pub(crate) clauses: Clauses,
    pub(crate) variables: Vec<VariableDecl>,
    /// The column of `EACH`.
    pub(crate) each: Option<Name>,
    /// The duration of `EVERY`.
    pub(crate) every: Option<Spanned<Duration>>,
    pub(crate) prediction: PredictionDecl,
    /// The count of `AFTER n STEPS`.
    pub(crate) lag: Option<Spanned<usize>>,
}

/// A `VARIABLE` clause.
#[derive(Debug)]
pub(crate) struct VariableDecl {
    pub(crate) name: Name,
    /// Each state's name, with the corners of its membership function if it has one.
    pub(crate) states: Vec<(Name, Option<Spanned<[Value; 4]>>)>,
    /// The expression of `FROM`, with the source text of the variable's name, states and `FROM`.
    pub(crate) observed: Option<(ExprNode, Box<str>)>,
    pub(crate) initial: Option<DistributionDecl>,
    pub(crate) rules: Option<Vec<RuleDecl>>,
    pub(crate) learning: Option<LearnDecl>,
    /// Whether it stands inside `EACH`.
    pub(crate) is_inner: bool,
}

/// States with their probabilities.
pub(crate) type DistributionDecl = Spanned<Vec<(Name, f64)>>;

/// `LEARN GIVEN (parents) WEIGHT weight FORGET forgetting_factor SHARED`.
#[derive(Debug)]
pub(crate) struct LearnDecl {
    pub(crate) parents: Vec<ParentDecl>,
    /// It is there exactly if the variable has `RULES` too.
    pub(crate) weight: Option<f64>,
    pub(crate) forgetting_factor: Option<f64>,
    pub(crate) is_shared: bool,
}

/// `variable`, or `PREV(variable)`.
#[derive(Debug)]
pub(crate) struct ParentDecl {
    pub(crate) name: Name,
    pub(crate) is_previous: bool,
}

/// `IF parent IS state AND ... THEN distribution`, or `ELSE distribution`.
#[derive(Debug)]
pub(crate) struct RuleDecl {
    /// Each parent with the state that it must have. Empty for `ELSE`.
    pub(crate) conditions: Vec<(ParentDecl, Name)>,
    pub(crate) distribution: DistributionDecl,
}

/// `PREDICT [NEXT [n]] variable [IS state]`, or `PREDICT [NEXT [n]] VALUE OF variable, ...`.
#[derive(Debug)]
pub(crate) struct PredictionDecl {
    /// There is one, unless `is_of_values`.
    pub(crate) variables: Vec<Name>,
    pub(crate) state: Option<Name>,
    pub(crate) is_of_values: bool,
    /// How many steps `NEXT` looks ahead, or 0.
    pub(crate) horizon: usize,
}

/// The words that an error offers in place of an unknown clause.
const CLAUSES: [&str; 15] = [
    "VARIABLE",
    "PREDICT",
    "EACH",
    "EVERY",
    "WITHIN",
    "AFTER",
    "PARTITION",
    "LOOKUP",
    "THROTTLE",
    "FORGET",
    "CONFIDENCE",
    "START",
    "INTO",
    "BUDGET",
    ";",
];
const VARIABLE_CLAUSES: [&str; 4] = ["FROM", "INITIAL", "RULES", "LEARN"];

impl Parser<'_, '_> {
    pub(super) fn model(&mut self) -> Result<Box<ModelDecl>> {
        self.expect_word("AS")?;
        let has_items = self.expect_one_of(&[("SELECT", true), ("FROM", false)])?;
        let items = if has_items { self.items_up_to_from()? } else { Vec::new() };
        let start = self.span();
        let first_token = self.position();
        let stream = self.name("a stream's name")?;
        let has_alias = self.eat("AS") || self.is_name_at(0) && self.is_model_clause_at(1);
        let alias = has_alias.then(|| self.name("an alias")).transpose()?;
        let condition = self.eat("WHERE").then(|| self.expression()).transpose()?;
        let source = MemberDecl { stream, alias, condition };
        let source_text = self.text(start.to(self.last_span())).into();
        let first_step_hash = self.hash_tokens_since(first_token);
        let mut clauses = Clauses { first_step_hash, ..Clauses::default() };
        let mut variables = Vec::new();
        let (mut each, mut every, mut prediction, mut lag) = (None, None, None, None);
        let mut follows_variable = false;
        while self.kind() != TokenKind::End {
            let is_variable = self.eat("VARIABLE");
            if is_variable {
                self.add_variable(false, &mut variables)?;
            } else if self.eat("EACH") {
                self.parse_once(&mut each, |parser| parser.each(&mut variables))?;
            } else if self.eat("EVERY") {
                self.parse_once(&mut every, |parser| parser.spanned(Self::duration))?;
            } else if self.eat("AFTER") {
                self.parse_once(&mut lag, |parser| {
                    let lag = parser.spanned(|parser| parser.count_from_one("AFTER", limits::MAX_MODEL_HORIZON))?;
                    parser.expect_word("STEPS").map(|()| lag)
                })?;
            } else if self.eat("PREDICT") {
                self.parse_once(&mut prediction, Self::prediction)?;
            } else if self.eat("CONFIDENCE") {
                self.parse_once(&mut clauses.confidence, |parser| {
                    parser.spanned(|parser| parser.probability("CONFIDENCE"))
                })?;
            } else if !self.shared_clause(&mut clauses)? {
                return Err(self.unexpected_model_clause(follows_variable));
            }
            follows_variable = is_variable;
        }
        let prediction = prediction.ok_or_else(|| {
            Diagnostic::error(self.last_span(), "this model predicts nothing").help("add PREDICT and a variable's name")
        })?;
        Ok(Box::new(ModelDecl { items, source, source_text, clauses, variables, each, every, prediction, lag }))
    }

    /// Parses what follows `EACH`, and returns its column.
    fn each(&mut self, variables: &mut Vec<VariableDecl>) -> Result<Name> {
        let column = self.name("a column's name")?;
        self.expect_word("(")?;
        self.expect_word("VARIABLE")?;
        loop {
            self.add_variable(true, variables)?;
            if self.eat(")") {
                return Ok(column);
            } else if !self.eat("VARIABLE") {
                return Err(self.unexpected_word(&[&VARIABLE_CLAUSES[..], &["VARIABLE", ")"]].concat()));
            }
        }
    }

    fn add_variable(&mut self, is_inner: bool, variables: &mut Vec<VariableDecl>) -> Result<()> {
        self.check_limit(variables.len(), "variables", limits::MAX_MODEL_VARIABLES)?;
        variables.push(VariableDecl { is_inner, ..self.variable()? });
        Ok(())
    }

    /// The error for a token that starts no clause. After a variable, the variable's own clauses are offered too.
    fn unexpected_model_clause(&self, follows_variable: bool) -> Diagnostic {
        if ["EMIT", "WINDOW", "THEN", "NEXT"].iter().any(|word| self.next_is(word)) {
            return self
                .unexpected("a clause of a model")
                .help("a model reads one stream and has a row for each event; put a subscription before or after it");
        }
        if self.next_is("WHERE") {
            return self.unexpected("a clause of a model").help("WHERE comes right after FROM and its stream");
        }
        self.unexpected_word(&[if follows_variable { &VARIABLE_CLAUSES[..] } else { &[] }, &CLAUSES].concat())
    }

    /// Fails if there is no room for one more after the `so_far` that have been parsed.
    fn check_limit(&self, so_far: usize, what: &str, max: usize) -> Result<()> {
        if so_far < max { Ok(()) } else { Err(over_limit(self.last_span(), &format!("too many {what}"), max)) }
    }

    /// Whether a clause of a model starts `distance` tokens ahead. If so, the word before it is a name.
    fn is_model_clause_at(&self, distance: usize) -> bool {
        let word = |offset, word| self.peek_is(distance + offset, word);
        let next = self.peek(distance + 1).kind;
        let named = self.is_name_at(distance + 1);
        word(0, "WHERE")
            || word(0, "VARIABLE") && named && word(2, "(")
            || word(0, "PREDICT") && named
            || word(0, "PARTITION") && word(1, "BY")
            || word(0, "EACH") && named && word(2, "(") && word(3, "VARIABLE")
            || (word(0, "CONFIDENCE") || word(0, "AFTER")) && next == TokenKind::Number
            || (word(0, "EVERY") || word(0, "WITHIN")) && next == TokenKind::Duration
            || self.is_contextual_clause_at(distance)
    }

    /// Parses what follows `PREDICT`. A variable may itself be named `next` or `value`.
    fn prediction(&mut self) -> Result<PredictionDecl> {
        let has_count = self.peek(1).kind == TokenKind::Number || self.peek_is(1, "-");
        let next_is_a_name = !self.is_name_at(1) || self.peek_is(1, "IS") || self.is_model_clause_at(1);
        let horizon = match (has_count || !next_is_a_name) && self.eat("NEXT") {
            true if has_count => self.count_from_one("NEXT", limits::MAX_MODEL_HORIZON)?,
            has_next => has_next.into(),
        };
        let name = |parser: &mut Self| parser.name("a variable's name");
        let is_of_values = self.eat_words(&["VALUE", "OF"]);
        let variables = if is_of_values { self.list(name)? } else { vec![name(self)?] };
        if is_of_values && self.next_is("IS") {
            return Err(Diagnostic::error(self.span(), "VALUE OF gives a number, so it takes no IS"));
        }
        let state = self.eat("IS").then(|| self.state()).transpose()?;
        Ok(PredictionDecl { variables, state, is_of_values, horizon })
    }

    fn state(&mut self) -> Result<Name> {
        self.any_name("a state's name").map_err(|error| match self.kind() {
            TokenKind::Text | TokenKind::Number => error.help("a state is a name: bare, or in double quotes"),
            _ => error,
        })
    }

    fn variable(&mut self) -> Result<VariableDecl> {
        let name = self.name("a variable's name")?;
        let mut count = 0;
        let states = self.parenthesized(|parser| {
            parser.list(|parser| {
                parser.check_limit(count, "states", limits::MAX_MODEL_STATES)?;
                count += 1;
                let state = parser.state()?;
                let membership = parser.eat("=").then(|| parser.spanned(Self::membership)).transpose()?;
                Ok((state, membership))
            })
        })?;
        let heading = self.text(name.span.to(self.last_span()));
        let mut variable =
            VariableDecl { name, states, observed: None, initial: None, rules: None, learning: None, is_inner: false };
        loop {
            let start = self.span();
            if self.eat("FROM") {
                self.parse_once(&mut variable.observed, |parser| {
                    let value = parser.expression()?;
                    Ok((value, format!("{heading} {}", parser.text(start.to(parser.last_span()))).into()))
                })?;
            } else if self.eat("INITIAL") {
                self.parse_once(&mut variable.initial, Self::distribution)?;
            } else if let Some(is_learned) = self.eat_one_of(&[("RULES", false), ("LEARN", true)]) {
                if variable.learning.is_some() || variable.rules.is_some() && !is_learned {
                    return Err(Diagnostic::error(start, "a variable has one table: from RULES, or from LEARN")
                        .help("to learn from a prior, write RULES (...) LEARN WEIGHT 10"));
                }
                if is_learned {
                    variable.learning = Some(self.learning(variable.rules.is_some())?);
                } else {
                    variable.rules = Some(self.parenthesized(Self::rules)?);
                }
            } else {
                return Ok(variable);
            }
        }
    }

    fn rules(&mut self) -> Result<Vec<RuleDecl>> {
        let rules = self.list(Self::rule)?;
        if self.next_is("IF") || self.next_is("ELSE") {
            Err(self.unexpected("`,` between two rules"))
        } else {
            Ok(rules)
        }
    }

    /// Parses `TRIANGLE(...)` or `TRAPEZOID(...)` into four corners. A triangle is a trapezoid whose top has no width.
    fn membership(&mut self) -> Result<[Value; 4]> {
        let start = self.span();
        let wanted = self.expect_one_of(&[("TRIANGLE", 3), ("TRAPEZOID", 4)])?;
        match &self.parenthesized(|parser| parser.list(Self::corner))?[..] {
            [a, b, c] if wanted == 3 => Ok([a, b, b, c].map(Value::clone)),
            [a, b, c, d] if wanted == 4 => Ok([a, b, c, d].map(Value::clone)),
            corners => {
                let message = format!("{} takes {wanted} corners, not {}", self.text(start), corners.len());
                Err(Diagnostic::error(start.to(self.last_span()), message))
            }
        }
    }

    /// Parses a signed number or duration.
    fn corner(&mut self) -> Result<Value> {
        let negative = self.eat_one_of(&[("-", true), ("+", false)]).unwrap_or_default();
        if self.kind() != TokenKind::Duration {
            return self.number(negative);
        }
        let micros = self.duration()?.micros();
        Ok(Value::Duration(Duration::from_micros(if negative { -micros } else { micros })))
    }

    /// Parses a number from 0 to 1. `what` describes it in an error.
    pub(super) fn probability(&mut self, what: &str) -> Result<f64> {
        let start = self.span();
        let negative = self.eat("-");
        let probability = self.number(negative)?.as_f64().filter(|probability| (0.0..=1.0).contains(probability));
        probability.ok_or_else(|| Diagnostic::error(start.to(self.last_span()), format!("{what} must be from 0 to 1")))
    }

    /// Parses `(state = probability, ...)`, or a single state, which then has probability 1.
    fn distribution(&mut self) -> Result<DistributionDecl> {
        let entry = |parser: &mut Self| {
            let state = parser.state()?;
            parser.expect_word("=")?;
            Ok((state, parser.probability("a probability")?))
        };
        self.spanned(|parser| {
            if parser.next_is("(") {
                parser.parenthesized(|parser| parser.list(entry))
            } else {
                Ok(vec![(parser.state()?, 1.0)])
            }
        })
    }

    fn parent(&mut self) -> Result<ParentDecl> {
        let name = |parser: &mut Self| parser.name("a variable's name");
        let is_previous = self.peek_is(1, "(") && self.eat("PREV");
        Ok(ParentDecl { name: if is_previous { self.parenthesized(name)? } else { name(self)? }, is_previous })
    }

    fn rule(&mut self) -> Result<RuleDecl> {
        let mut conditions = Vec::new();
        let mut has_more = self.expect_one_of(&[("IF", true), ("ELSE", false)])?;
        while has_more {
            let parent = self.parent()?;
            self.expect_word("IS")?;
            if self.next_is("NOT") && !self.peek_is(1, "THEN") && !self.peek_is(1, "AND") {
                return Err(unsupported_rule_condition(self.span()));
            }
            conditions.push((parent, self.state()?));
            if self.next_is("OR") {
                return Err(unsupported_rule_condition(self.span()));
            }
            has_more = self.expect_one_of(&[("AND", true), ("THEN", false)])?;
        }
        Ok(RuleDecl { conditions, distribution: self.distribution()? })
    }

    /// Parses what follows `LEARN`. `has_prior` says that the variable's `RULES` came before it.
    fn learning(&mut self, has_prior: bool) -> Result<LearnDecl> {
        let start = self.last_span();
        if has_prior && self.next_is("GIVEN") {
            return Err(Diagnostic::error(self.span(), "the RULES name the parents, so this LEARN takes no GIVEN"));
        }
        let parents = if self.eat("GIVEN") {
            self.parenthesized(|parser| if parser.next_is(")") { Ok(Vec::new()) } else { parser.list(Self::parent) })?
        } else if self.next_is("(") {
            return Err(self.unexpected_word(&["GIVEN"]));
        } else {
            Vec::new()
        };
        let (mut weight, mut forgetting_factor, mut shared) = (None, None, None);
        loop {
            if !self.peek_is(1, "AFTER") && self.eat("FORGET") {
                self.parse_once(&mut forgetting_factor, |parser| {
                    let negative = parser.eat("-");
                    parser.number(negative)?.as_f64().filter(|&factor| factor > 0.0 && factor <= 1.0).ok_or_else(|| {
                        Diagnostic::error(parser.last_span(), "FORGET must be above 0 and at most 1")
                            .help("counts are multiplied by it at each step, so 1 forgets nothing")
                    })
                })?;
            } else if self.eat("SHARED") {
                self.parse_once(&mut shared, |_| Ok(()))?;
            } else if self.eat("WEIGHT") {
                self.parse_once(&mut weight, |parser| parser.weight(has_prior))?;
            } else if has_prior && weight.is_none() {
                return Err(Diagnostic::error(start, "a LEARN that follows RULES needs a WEIGHT")
                    .help("say how many steps the rules count for, as in LEARN WEIGHT 10"));
            } else {
                return Ok(LearnDecl { parents, weight, forgetting_factor, is_shared: shared.is_some() });
            }
        }
    }

    /// Parses the number after `WEIGHT`.
    fn weight(&mut self, has_prior: bool) -> Result<f64> {
        if !has_prior {
            return Err(Diagnostic::error(self.last_span(), "WEIGHT is that of a prior, and this variable has none")
                .help("write the prior first: RULES (...) LEARN WEIGHT 10"));
        }
        let negative = self.eat("-");
        let weight = self.number(negative)?.as_f64().filter(|&weight| weight > 0.0);
        weight.ok_or_else(|| Diagnostic::error(self.last_span(), "WEIGHT must be above 0"))
    }
}

fn unsupported_rule_condition(span: Span) -> Diagnostic {
    Diagnostic::error(span, "a rule only joins `variable IS state` with AND")
        .help("write a rule for each case: the first that applies counts, and ELSE takes the rest")
}
