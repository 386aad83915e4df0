//! The grammar of expressions, with PostgreSQL's precedence.

use surmise_event::{Timestamp, Value};

use super::ast::{Form, Name, Node};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::over_limit;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::{Arithmetic, Comparison};
use crate::limits;

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Start,
    Or,
    And,
    Not,
    Is,
    Compare,
    Test,
    Concatenate,
    Sum,
    Product,
    Power,
    Sign,
    Cast,
}

impl Cursor<'_, '_> {
    pub(super) fn expression(&mut self) -> Result<Node> {
        self.tighter_than(Level::Start)
    }

    /// One that ends before a comparison, an `AND` or an `OR`.
    pub(super) fn side_of_equality(&mut self) -> Result<Node> {
        self.tighter_than(Level::Test)
    }

    fn tighter_than(&mut self, floor: Level) -> Result<Node> {
        self.nesting += 1;
        if self.nesting > limits::EXPRESSION_DEPTH {
            return Err(too_deep(self.span()));
        }
        let mut left = self.prefixed()?;
        while let Some(level) = self.operator_level().filter(|&level| level > floor) {
            left = self.infix(left, level)?;
        }
        self.nesting -= 1;
        Ok(left)
    }

    fn operator_level(&self) -> Option<Level> {
        match (self.kind(), self.text(self.span())) {
            (Kind::Symbol, "=" | "<>" | "!=" | "<" | "<=" | ">" | ">=") => Some(Level::Compare),
            (Kind::Symbol, "||") => Some(Level::Concatenate),
            (Kind::Symbol, "+" | "-") => Some(Level::Sum),
            (Kind::Symbol, "*" | "/" | "%") => Some(Level::Product),
            (Kind::Symbol, "^") => Some(Level::Power),
            (Kind::Symbol, "::") => Some(Level::Cast),
            (Kind::Word, _) if self.sees("AND") => Some(Level::And),
            (Kind::Word, _) if self.sees("OR") => Some(Level::Or),
            (Kind::Word, _) if self.sees("IS") => Some(Level::Is),
            (Kind::Word, _) => {
                let tests = ["NOT", "BETWEEN", "IN", "LIKE", "ILIKE", "MATCHES"];
                tests.iter().any(|word| self.sees(word)).then_some(Level::Test)
            }
            _ => None,
        }
    }

    fn infix(&mut self, left: Node, level: Level) -> Result<Node> {
        let start = left.span;
        if level == Level::Test {
            let negated = self.eat("NOT");
            let test = self.test(left)?;
            return self.negated_if(negated, test);
        }
        let operator = self.advance();
        let form = match (level, self.text(operator)) {
            (Level::Is, _) => return self.is(left),
            (Level::And, _) => return self.chain(Form::And, "AND", level, left),
            (Level::Or, _) => return self.chain(Form::Or, "OR", level, left),
            (Level::Cast, _) => {
                return self.type_name().and_then(|kind| self.node(Form::Cast(kind), vec![left], start));
            }
            (_, "=") => Form::Compare(Comparison::Equal),
            (_, "<>" | "!=") => Form::Compare(Comparison::NotEqual),
            (_, "<") => Form::Compare(Comparison::Less),
            (_, "<=") => Form::Compare(Comparison::AtMost),
            (_, ">") => Form::Compare(Comparison::Greater),
            (_, ">=") => Form::Compare(Comparison::AtLeast),
            (_, "||") => Form::Concatenate,
            (_, "+") => Form::Arithmetic(Arithmetic::Add),
            (_, "-") => Form::Arithmetic(Arithmetic::Subtract),
            (_, "*") => Form::Arithmetic(Arithmetic::Multiply),
            (_, "/") => Form::Arithmetic(Arithmetic::Divide),
            (_, "%") => Form::Arithmetic(Arithmetic::Remainder),
            _ => call("POWER", operator),
        };
        let right = self.tighter_than(level)?;
        self.node(form, vec![left, right], start)
    }

    /// A long `AND` or `OR` is one node, so that its length does not count as nesting.
    fn chain(&mut self, form: Form, word: &str, level: Level, first: Node) -> Result<Node> {
        let start = first.span;
        let mut operands = vec![first, self.tighter_than(level)?];
        while self.eat(word) {
            operands.push(self.tighter_than(level)?);
        }
        self.node(form, operands, start)
    }

    fn is(&mut self, subject: Node) -> Result<Node> {
        let start = subject.span;
        let negated = self.eat("NOT");
        if self.eat_words(&["DISTINCT", "FROM"]) {
            let other = self.tighter_than(Level::Is)?;
            let test = self.node(Form::IsDistinct, vec![subject, other], start)?;
            return self.negated_if(negated, test);
        }
        let Some(truth) = self.one_of_words(&[("NULL", None), ("TRUE", Some(true)), ("FALSE", Some(false))])? else {
            let test = self.node(Form::IsNull, vec![subject], start)?;
            return self.negated_if(negated, test);
        };
        let truth = self.literal(Value::Bool(truth), self.last_span())?;
        let differs = self.node(Form::IsDistinct, vec![subject, truth], start)?;
        self.negated_if(!negated, differs)
    }

    fn test(&mut self, subject: Node) -> Result<Node> {
        let start = subject.span;
        if self.eat("BETWEEN") {
            let low = vec![self.copy(&subject)?, self.tighter_than(Level::Test)?];
            let low = self.node(Form::Compare(Comparison::AtLeast), low, start)?;
            self.expect_word("AND")?;
            let high = vec![subject, self.tighter_than(Level::Test)?];
            let high = self.node(Form::Compare(Comparison::AtMost), high, start)?;
            return self.node(Form::And, vec![low, high], start);
        }
        if self.eat("IN") {
            let mut operands = self.in_brackets(|cursor| cursor.list(Self::expression))?;
            operands.insert(0, subject);
            return self.node(Form::In, operands, start);
        }
        let form = match self.eat_one_of(&[("LIKE", Some(false)), ("ILIKE", Some(true)), ("MATCHES", None)]) {
            Some(Some(ignore_case)) => Form::Like { ignore_case },
            Some(None) => Form::Matches,
            None => return Err(self.unexpected_word(&["BETWEEN", "IN", "LIKE", "ILIKE", "MATCHES"])),
        };
        let pattern = self.tighter_than(Level::Test)?;
        self.node(form, vec![subject, pattern], start)
    }

    fn prefixed(&mut self) -> Result<Node> {
        let start = self.span();
        match self.kind() {
            Kind::Number => self.number(false).and_then(|number| self.literal(number, start)),
            Kind::Duration => self.duration().and_then(|length| self.literal(Value::Duration(length), start)),
            Kind::Text => self.quoted_text("text").and_then(|text| self.literal(Value::Text(text.value), start)),
            _ if self.sees("(") => {
                let inner = self.in_brackets(Self::expression)?;
                Ok(Node { span: start.to(self.last_span()), ..inner })
            }
            _ if self.eat("+") => self.tighter_than(Level::Sign),
            _ if self.eat("-") => match self.kind() {
                Kind::Number => self.number(true).and_then(|number| self.literal(number, start)),
                _ => self.tighter_than(Level::Sign).and_then(|operand| self.node(Form::Negate, vec![operand], start)),
            },
            _ if self.sees_name_at(0) => self.named(),
            _ if self.eat("NOT") => {
                self.tighter_than(Level::Not).and_then(|operand| self.node(Form::Not, vec![operand], start))
            }
            _ if self.eat("CASE") => self.case(start),
            _ => match self.eat_one_of(&[("NULL", None), ("TRUE", Some(true)), ("FALSE", Some(false))]) {
                Some(truth) => self.literal(truth.map_or(Value::Null, Value::Bool), start),
                None => Err(self.unexpected("an expression")),
            },
        }
    }

    fn named(&mut self) -> Result<Node> {
        let name = self.any_name("a name")?;
        let start = name.span;
        if self.sees("(") {
            let (form, operands) = self.in_brackets(|cursor| cursor.arguments(name))?;
            let call = self.node(form, operands, start)?;
            if !self.eat_words(&["FILTER", "(", "WHERE"]) {
                return Ok(call);
            }
            let condition = self.expression()?;
            self.expect_word(")")?;
            return self.node(Form::Filtered, vec![call, condition], start);
        }
        if name.is("TIMESTAMP") && self.kind() == Kind::Text {
            let text = self.quoted_text("a time")?;
            let time = Timestamp::parse(&text.value)
                .ok_or_else(|| Diagnostic::error(text.span, "this is not a time such as '2026-01-05T09:00:00Z'"))?;
            return self.literal(Value::Timestamp(time), start);
        }
        let form = match self.eat(".") {
            true => Form::Column { name: self.any_name("a column's name")?, alias: Some(name) },
            false => Form::Column { alias: None, name },
        };
        self.node(form, Vec::new(), start)
    }

    fn arguments(&mut self, name: Name) -> Result<(Form, Vec<Node>)> {
        let start = self.span();
        if name.is("CAST") {
            let operand = self.expression()?;
            self.expect_word("AS")?;
            return Ok((Form::Cast(self.type_name()?), vec![operand]));
        }
        let distinct = self.eat("DISTINCT");
        let operands = if self.sees(")") {
            Vec::new()
        } else if self.eat("*") {
            vec![self.node(Form::Star, Vec::new(), start)?]
        } else if name.is("ZONE") {
            self.zones()?
        } else if name.is("EXTRACT") {
            let field = self.any_name("a part of a time, such as HOUR")?;
            self.expect_word("FROM")?;
            vec![self.literal(Value::Text(field.text), start)?, self.expression()?]
        } else if name.is("POSITION") {
            let needle = self.tighter_than(Level::Test)?;
            self.expect_word("IN")?;
            return Ok((call("STRPOS", name.span), vec![self.expression()?, needle]));
        } else {
            let mut operands = self.list(Self::expression)?;
            if name.is("SUBSTRING") && operands.len() == 1 && (self.sees("FROM") || self.sees("FOR")) {
                operands.push(if self.eat("FROM") { self.expression()? } else { self.literal(Value::Int(1), start)? });
                if self.eat("FOR") {
                    operands.push(self.expression()?);
                }
            }
            operands
        };
        Ok((Form::Call { name, distinct }, operands))
    }

    /// The value, then each zone's name and bounds.
    fn zones(&mut self) -> Result<Vec<Node>> {
        let mut operands = vec![self.expression()?];
        self.expect_word(",")?;
        self.list(|cursor| {
            let name = cursor.quoted_text("a zone such as 'cold' = 0 TO 18")?;
            operands.push(cursor.literal(Value::Text(name.value), name.span)?);
            for word in ["=", "TO"] {
                cursor.expect_word(word)?;
                operands.push(cursor.tighter_than(Level::Test)?);
            }
            Ok(())
        })?;
        Ok(operands)
    }

    fn case(&mut self, start: Span) -> Result<Node> {
        let subject = if self.sees("WHEN") { None } else { Some(self.expression()?) };
        let mut operands = Vec::new();
        while operands.is_empty() || self.sees("WHEN") {
            self.expect_word("WHEN")?;
            let mut test = self.expression()?;
            if let Some(subject) = &subject {
                let span = test.span;
                let sides = vec![self.copy(subject)?, test];
                test = self.node(Form::Compare(Comparison::Equal), sides, span)?;
            }
            self.expect_word("THEN")?;
            operands.extend([test, self.expression()?]);
        }
        operands.push(if self.eat("ELSE") { self.expression()? } else { self.literal(Value::Null, self.last_span())? });
        self.expect_word("END")?;
        self.node(Form::Case, operands, start)
    }

    fn negated_if(&mut self, negated: bool, test: Node) -> Result<Node> {
        let start = test.span;
        if negated { self.node(Form::Not, vec![test], start) } else { Ok(test) }
    }

    fn literal(&mut self, value: Value, start: Span) -> Result<Node> {
        self.node(Form::Literal(value), Vec::new(), start)
    }

    /// Makes a node that runs from `start` to the last token read.
    fn node(&mut self, form: Form, operands: Vec<Node>, start: Span) -> Result<Node> {
        let span = start.to(self.last_span());
        let depth = 1 + operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        if depth > limits::EXPRESSION_DEPTH {
            return Err(too_deep(span));
        }
        // A long text counts for more, so that copies of it are bounded too.
        let own_terms = if let Form::Literal(Value::Text(text)) = &form { 1 + text.len() / 64 } else { 1 };
        self.spend(own_terms, span)?;
        let terms = own_terms + operands.iter().map(|operand| operand.terms).sum::<usize>();
        Ok(Node { form, operands, span, depth, terms })
    }

    fn copy(&mut self, node: &Node) -> Result<Node> {
        self.spend(node.terms, node.span).map(|()| node.clone())
    }

    fn spend(&mut self, terms: usize, span: Span) -> Result<()> {
        self.terms += terms;
        if self.terms > limits::EXPRESSION_TERMS {
            return Err(over_limit(span, "this statement's expressions have too many terms", limits::EXPRESSION_TERMS));
        }
        Ok(())
    }
}

fn call(function: &str, span: Span) -> Form {
    Form::Call { name: Name { text: function.into(), span }, distinct: false }
}

fn too_deep(span: Span) -> Diagnostic {
    over_limit(span, "this expression is nested too deeply", format!("{} levels", limits::EXPRESSION_DEPTH))
}
