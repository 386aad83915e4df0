//! The grammar of `CREATE MODEL`, and its tree.

use surmise_event::{Duration, StableHasher, Value};

use super::ast::{Clauses, Item, Member, Name, Node, Spanned};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::over_limit;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;

#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) items: Vec<Item>,
    pub(crate) source: Member,
    pub(crate) source_text: Box<str>,
    pub(crate) clauses: Clauses,
    pub(crate) variables: Vec<Variable>,
    pub(crate) prediction: Prediction,
}

#[derive(Debug)]
pub(crate) struct Variable {
    pub(crate) name: Name,
    pub(crate) states: Vec<(Name, Option<Spanned<[Value; 4]>>)>,
    /// With the text that declares it as observed.
    pub(crate) observed: Option<(Node, Box<str>)>,
    pub(crate) initial: Option<Chances>,
    pub(crate) table: Option<Table>,
}

pub(crate) type Chances = Spanned<Vec<(Name, f64)>>;

#[derive(Debug)]
pub(crate) enum Table {
    Rules(Vec<Rule>),
    Learned { parents: Vec<Parent>, kept: Option<f64>, is_shared: bool },
}

#[derive(Debug)]
pub(crate) struct Parent {
    pub(crate) name: Name,
    pub(crate) is_previous: bool,
}

#[derive(Debug)]
pub(crate) struct Rule {
    /// Empty for `ELSE`.
    pub(crate) conditions: Vec<(Parent, Name)>,
    pub(crate) row: Chances,
}

#[derive(Debug)]
pub(crate) struct Prediction {
    pub(crate) variable: Name,
    pub(crate) state: Option<Name>,
    pub(crate) is_next: bool,
}

const CLAUSES: [&str; 10] =
    ["VARIABLE", "PREDICT", "PARTITION", "LOOKUP", "THROTTLE", "CONFIDENCE", "START", "INTO", "BUDGET", ";"];
const PARTS_OF_A_VARIABLE: [&str; 4] = ["FROM", "INITIAL", "RULES", "LEARN"];

impl Cursor<'_, '_> {
    pub(super) fn model(&mut self) -> Result<Box<Model>> {
        self.expect_word("AS")?;
        let has_items = self.one_of_words(&[("SELECT", true), ("FROM", false)])?;
        let items = if has_items { self.items_up_to_from()? } else { Vec::new() };
        let start = self.span();
        let first_token = self.position();
        let stream = self.name("a stream's name")?;
        let has_alias = self.eat("AS") || self.sees_name_at(0) && self.sees_after_model_alias_at(1);
        let alias = has_alias.then(|| self.name("an alias")).transpose()?;
        let condition = self.eat("WHERE").then(|| self.expression()).transpose()?;
        let source = Member { stream, alias, condition };
        let source_text = self.text(start.to(self.last_span())).into();
        let first_step_wording = self.wording_since(first_token, &mut StableHasher::default());
        let mut clauses = Clauses { first_step_wording, ..Clauses::default() };
        let mut variables = Vec::new();
        let mut prediction = None;
        let mut follows_variable = false;
        while self.kind() != Kind::End {
            let known_variables = variables.len();
            if self.eat("VARIABLE") {
                self.check_most(variables.len(), "variables", limits::MODEL_VARIABLES)?;
                variables.push(self.variable()?);
            } else if self.eat("PREDICT") {
                self.once(&mut prediction, Self::prediction)?;
            } else if self.eat("CONFIDENCE") {
                self.once(&mut clauses.confidence, |cursor| cursor.spanned(|cursor| cursor.chance("CONFIDENCE")))?;
            } else if !self.shared_clause(&mut clauses)? {
                return Err(self.not_a_model_clause(follows_variable));
            }
            follows_variable = variables.len() > known_variables;
        }
        let prediction = prediction.ok_or_else(|| {
            Diagnostic::error(self.last_span(), "this model predicts nothing").help("add PREDICT and a variable's name")
        })?;
        Ok(Box::new(Model { items, source, source_text, clauses, variables, prediction }))
    }

    fn not_a_model_clause(&self, follows_variable: bool) -> Diagnostic {
        if ["EMIT", "WINDOW", "THEN", "NEXT"].iter().any(|word| self.sees(word)) {
            return self
                .unexpected("a clause of a model")
                .help("a model reads one stream and has a row for each event; put a subscription before or after it");
        }
        if self.sees("WHERE") {
            return self.unexpected("a clause of a model").help("WHERE comes right after FROM and its stream");
        }
        self.unexpected_word(&[if follows_variable { &PARTS_OF_A_VARIABLE[..] } else { &[] }, &CLAUSES].concat())
    }

    fn check_most(&self, so_far: usize, what: &str, most: usize) -> Result<()> {
        if so_far < most { Ok(()) } else { Err(over_limit(self.last_span(), &format!("too many {what}"), most)) }
    }

    /// Whether what stands there could follow a name, which is then no keyword.
    fn sees_after_model_alias_at(&self, distance: usize) -> bool {
        let word = |offset, word| self.sees_at(distance + offset, word);
        let next = self.ahead(distance + 1).kind;
        let named = self.sees_name_at(distance + 1);
        word(0, "WHERE")
            || word(0, "VARIABLE") && named && word(2, "(")
            || word(0, "PREDICT") && named
            || word(0, "PARTITION") && word(1, "BY")
            || word(0, "CONFIDENCE") && next == Kind::Number
            || self.sees_closing_clause_at(distance)
    }

    fn prediction(&mut self) -> Result<Prediction> {
        let next_is_a_name = !self.sees_name_at(1) || self.sees_at(1, "IS") || self.sees_after_model_alias_at(1);
        let is_next = !next_is_a_name && self.eat("NEXT");
        let variable = self.name("a variable's name")?;
        Ok(Prediction { variable, state: self.eat("IS").then(|| self.state()).transpose()?, is_next })
    }

    fn state(&mut self) -> Result<Name> {
        self.any_name("a state's name").map_err(|error| match self.kind() {
            Kind::Text | Kind::Number => error.help("a state is a name: bare, or in double quotes"),
            _ => error,
        })
    }

    fn variable(&mut self) -> Result<Variable> {
        let name = self.name("a variable's name")?;
        let mut count = 0..;
        let states = self.in_brackets(|cursor| {
            cursor.list(|cursor| {
                cursor.check_most(count.next().unwrap_or_default(), "states", limits::MODEL_STATES)?;
                Ok((cursor.state()?, cursor.eat("=").then(|| cursor.spanned(Self::membership)).transpose()?))
            })
        })?;
        let heading = self.text(name.span.to(self.last_span()));
        let mut variable = Variable { name, states, observed: None, initial: None, table: None };
        loop {
            let start = self.span();
            if self.eat("FROM") {
                self.once(&mut variable.observed, |cursor| {
                    let value = cursor.expression()?;
                    Ok((value, format!("{heading} {}", cursor.text(start.to(cursor.last_span()))).into()))
                })?;
            } else if self.eat("INITIAL") {
                self.once(&mut variable.initial, Self::chances)?;
            } else if let Some(is_learned) = self.eat_one_of(&[("RULES", false), ("LEARN", true)]) {
                if variable.table.is_some() {
                    return Err(Diagnostic::error(start, "a variable has one table: from RULES, or from LEARN"));
                }
                variable.table = Some(match is_learned {
                    true => self.learning()?,
                    false => Table::Rules(self.in_brackets(Self::rules)?),
                });
            } else {
                return Ok(variable);
            }
        }
    }

    fn rules(&mut self) -> Result<Vec<Rule>> {
        let rules = self.list(Self::rule)?;
        if self.sees("IF") || self.sees("ELSE") { Err(self.unexpected("`,` between two rules")) } else { Ok(rules) }
    }

    /// A triangle is a trapezoid whose top has no width.
    fn membership(&mut self) -> Result<[Value; 4]> {
        let start = self.span();
        let wanted = self.one_of_words(&[("TRIANGLE", 3), ("TRAPEZOID", 4)])?;
        match &self.in_brackets(|cursor| cursor.list(Self::corner))?[..] {
            [a, b, c] if wanted == 3 => Ok([a, b, b, c].map(Value::clone)),
            [a, b, c, d] if wanted == 4 => Ok([a, b, c, d].map(Value::clone)),
            corners => {
                let message = format!("{} takes {wanted} corners, not {}", self.text(start), corners.len());
                Err(Diagnostic::error(start.to(self.last_span()), message))
            }
        }
    }

    fn corner(&mut self) -> Result<Value> {
        let negative = self.eat_one_of(&[("-", true), ("+", false)]).unwrap_or_default();
        if self.kind() != Kind::Duration {
            return self.number(negative);
        }
        let micros = self.duration()?.micros();
        Ok(Value::Duration(Duration::from_micros(if negative { -micros } else { micros })))
    }

    fn chance(&mut self, what: &str) -> Result<f64> {
        let start = self.span();
        let negative = self.eat("-");
        let chance = self.number(negative)?.position().filter(|chance| (0.0..=1.0).contains(chance));
        chance.ok_or_else(|| Diagnostic::error(start.to(self.last_span()), format!("{what} must be from 0 to 1")))
    }

    fn chances(&mut self) -> Result<Chances> {
        let one = |cursor: &mut Self| {
            let state = cursor.state()?;
            cursor.expect_word("=")?;
            Ok((state, cursor.chance("a probability")?))
        };
        self.spanned(|cursor| match cursor.sees("(") {
            true => cursor.in_brackets(|cursor| cursor.list(one)),
            false => Ok(vec![(cursor.state()?, 1.0)]),
        })
    }

    fn parent(&mut self) -> Result<Parent> {
        let name = |cursor: &mut Self| cursor.name("a variable's name");
        let is_previous = self.sees_at(1, "(") && self.eat("PREV");
        Ok(Parent { name: if is_previous { self.in_brackets(name)? } else { name(self)? }, is_previous })
    }

    fn rule(&mut self) -> Result<Rule> {
        let mut conditions = Vec::new();
        let mut has_more = self.one_of_words(&[("IF", true), ("ELSE", false)])?;
        while has_more {
            let parent = self.parent()?;
            self.expect_word("IS")?;
            if self.sees("NOT") && !self.sees_at(1, "THEN") && !self.sees_at(1, "AND") {
                return Err(rule_is_too_rich(self.span()));
            }
            conditions.push((parent, self.state()?));
            if self.sees("OR") {
                return Err(rule_is_too_rich(self.span()));
            }
            has_more = self.one_of_words(&[("AND", true), ("THEN", false)])?;
        }
        Ok(Rule { conditions, row: self.chances()? })
    }

    fn learning(&mut self) -> Result<Table> {
        let parents = match self.eat("GIVEN") {
            true => {
                self.in_brackets(|cursor| if cursor.sees(")") { Ok(Vec::new()) } else { cursor.list(Self::parent) })?
            }
            false if self.sees("(") => return Err(self.unexpected_word(&["GIVEN"])),
            false => Vec::new(),
        };
        let mut kept = None;
        let mut shared = None;
        loop {
            if self.eat("FORGET") {
                self.once(&mut kept, |cursor| {
                    let negative = cursor.eat("-");
                    cursor.number(negative)?.position().filter(|&kept| kept > 0.0 && kept <= 1.0).ok_or_else(|| {
                        Diagnostic::error(cursor.last_span(), "FORGET must be above 0 and at most 1")
                            .help("counts are multiplied by it at each step, so 1 forgets nothing")
                    })
                })?;
            } else if self.eat("SHARED") {
                self.once(&mut shared, |_| Ok(()))?;
            } else {
                return Ok(Table::Learned { parents, kept, is_shared: shared.is_some() });
            }
        }
    }
}

fn rule_is_too_rich(span: Span) -> Diagnostic {
    Diagnostic::error(span, "a rule only joins `variable IS state` with AND")
        .help("write a rule for each case: the first that applies counts, and ELSE takes the rest")
}
