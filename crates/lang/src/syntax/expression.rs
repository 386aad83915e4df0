//! The grammar of expressions, parsed by precedence climbing with PostgreSQL's precedence.

use surmise_event::{Timestamp, Value, inet};

use super::ast::{ExprKind, ExprNode, Name};
use super::lexer::TokenKind;
use super::over_limit;
use super::parser::Parser;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::{Arithmetic, Comparison};
use crate::limits;

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    /// Below every operator.
    Lowest,
    Or,
    And,
    Not,
    Is,
    Compare,
    /// `BETWEEN`, `IN`, `LIKE`, `ILIKE` and `MATCHES`, each perhaps after `NOT`.
    Test,
    /// `||`, the bit operators and the subnet operators.
    Other,
    Sum,
    Product,
    Power,
    Sign,
    Cast,
}

const BIT_AND_SUBNET_OPERATORS: [&str; 8] = ["&", "|", "#", "<<", ">>", "<<=", ">>=", "&&"];

impl Parser<'_, '_> {
    pub(super) fn expression(&mut self) -> Result<ExprNode> {
        self.expression_above(Precedence::Lowest)
    }

    /// Parses an expression that stops before a comparison, an `AND` or an `OR`.
    pub(super) fn side_of_equality(&mut self) -> Result<ExprNode> {
        self.expression_above(Precedence::Test)
    }

    /// Parses an expression whose outer operators all bind more tightly than `min`.
    fn expression_above(&mut self, min: Precedence) -> Result<ExprNode> {
        self.nesting += 1;
        if self.nesting > limits::MAX_EXPRESSION_DEPTH {
            return Err(too_deep(self.span()));
        }
        let mut left = self.prefix_expression()?;
        while let Some(precedence) = self.operator_precedence().filter(|&precedence| precedence > min) {
            left = self.infix(left, precedence)?;
        }
        self.nesting -= 1;
        Ok(left)
    }

    /// The precedence of the next token, if it is an infix or postfix operator.
    fn operator_precedence(&self) -> Option<Precedence> {
        match (self.kind(), self.text(self.span())) {
            (TokenKind::Symbol, "=" | "<>" | "!=" | "<" | "<=" | ">" | ">=") => Some(Precedence::Compare),
            (TokenKind::Symbol, "||") => Some(Precedence::Other),
            (TokenKind::Symbol, symbol) if BIT_AND_SUBNET_OPERATORS.contains(&symbol) => Some(Precedence::Other),
            (TokenKind::Symbol, "+" | "-") => Some(Precedence::Sum),
            (TokenKind::Symbol, "*" | "/" | "%") => Some(Precedence::Product),
            (TokenKind::Symbol, "^") => Some(Precedence::Power),
            (TokenKind::Symbol, "::") => Some(Precedence::Cast),
            (TokenKind::Word, _) if self.next_is("AND") => Some(Precedence::And),
            (TokenKind::Word, _) if self.next_is("OR") => Some(Precedence::Or),
            (TokenKind::Word, _) if self.next_is("IS") => Some(Precedence::Is),
            (TokenKind::Word, _) => {
                let tests = ["NOT", "BETWEEN", "IN", "LIKE", "ILIKE", "MATCHES"];
                tests.iter().any(|word| self.next_is(word)).then_some(Precedence::Test)
            }
            _ => None,
        }
    }

    /// Parses the next operator, and whatever it takes on its right.
    fn infix(&mut self, left: ExprNode, precedence: Precedence) -> Result<ExprNode> {
        let start = left.span;
        if precedence == Precedence::Test {
            let negated = self.eat("NOT");
            return self.test(left, negated);
        }
        let operator = self.advance();
        let kind = match (precedence, self.text(operator)) {
            (Precedence::Is, _) => return self.is_test(left),
            (Precedence::And, _) => return self.chain(ExprKind::And, "AND", precedence, left),
            (Precedence::Or, _) => return self.chain(ExprKind::Or, "OR", precedence, left),
            (Precedence::Cast, _) => {
                return self.type_name().and_then(|kind| self.node(ExprKind::Cast(kind), vec![left], start));
            }
            (_, "=") => ExprKind::Compare(Comparison::Equal),
            (_, "<>" | "!=") => ExprKind::Compare(Comparison::NotEqual),
            (_, "<") => ExprKind::Compare(Comparison::Less),
            (_, "<=") => ExprKind::Compare(Comparison::AtMost),
            (_, ">") => ExprKind::Compare(Comparison::Greater),
            (_, ">=") => ExprKind::Compare(Comparison::AtLeast),
            (_, "||") => ExprKind::Concatenate,
            (_, "+") => ExprKind::Arithmetic(Arithmetic::Add),
            (_, "-") => ExprKind::Arithmetic(Arithmetic::Subtract),
            (_, "*") => ExprKind::Arithmetic(Arithmetic::Multiply),
            (_, "/") => ExprKind::Arithmetic(Arithmetic::Divide),
            (_, "%") => ExprKind::Arithmetic(Arithmetic::Remainder),
            (_, symbol) if let Some(known) = BIT_AND_SUBNET_OPERATORS.iter().find(|known| **known == symbol) => {
                ExprKind::BitOrSubnet(known)
            }
            // The only operator left is `^`.
            _ => call("POWER", operator),
        };
        if matches!(kind, ExprKind::Compare(_) | ExprKind::BitOrSubnet("<<" | ">>" | "<<=" | ">>=" | "&&"))
            && let Some(needed) = self.any_or_all()
        {
            return self.test_of_each(left, kind, false, needed);
        }
        let right = self.expression_above(precedence)?;
        self.node(kind, vec![left, right], start)
    }

    /// Parses the rest of a chain of `AND`s or `OR`s into one node, so that its length does not count as nesting.
    fn chain(&mut self, kind: ExprKind, word: &str, precedence: Precedence, first: ExprNode) -> Result<ExprNode> {
        let start = first.span;
        let mut operands = vec![first, self.expression_above(precedence)?];
        while self.eat(word) {
            operands.push(self.expression_above(precedence)?);
        }
        self.node(kind, operands, start)
    }

    /// Parses what follows `IS`.
    fn is_test(&mut self, subject: ExprNode) -> Result<ExprNode> {
        let start = subject.span;
        let negated = self.eat("NOT");
        if self.eat_words(&["DISTINCT", "FROM"]) {
            let other = self.expression_above(Precedence::Is)?;
            let test = self.node(ExprKind::IsDistinct, vec![subject, other], start)?;
            return self.negated_if(negated, test);
        }
        let Some(truth) = self.expect_one_of(&[("NULL", None), ("TRUE", Some(true)), ("FALSE", Some(false))])? else {
            let test = self.node(ExprKind::IsNull, vec![subject], start)?;
            return self.negated_if(negated, test);
        };
        let truth = self.literal(Value::Bool(truth), self.last_span())?;
        let differs = self.node(ExprKind::IsDistinct, vec![subject, truth], start)?;
        self.negated_if(!negated, differs)
    }

    /// Parses `BETWEEN`, `IN`, `LIKE`, `ILIKE` or `MATCHES`, with its operands. `negated` says that `NOT` came first.
    fn test(&mut self, subject: ExprNode, negated: bool) -> Result<ExprNode> {
        let start = subject.span;
        if self.eat("BETWEEN") {
            let low = vec![self.copy(&subject)?, self.expression_above(Precedence::Test)?];
            let low = self.node(ExprKind::Compare(Comparison::AtLeast), low, start)?;
            self.expect_word("AND")?;
            let high = vec![subject, self.expression_above(Precedence::Test)?];
            let high = self.node(ExprKind::Compare(Comparison::AtMost), high, start)?;
            let test = self.node(ExprKind::And, vec![low, high], start)?;
            return self.negated_if(negated, test);
        }
        if self.eat("IN") {
            let mut operands = self.parenthesized(|parser| parser.list(Self::expression))?;
            operands.insert(0, subject);
            let test = self.node(ExprKind::In, operands, start)?;
            return self.negated_if(negated, test);
        }
        let kind = match self.eat_one_of(&[("LIKE", Some(false)), ("ILIKE", Some(true)), ("MATCHES", None)]) {
            Some(Some(ignore_case)) => ExprKind::Like { ignore_case },
            Some(None) => ExprKind::Matches,
            None => return Err(self.unexpected_word(&["BETWEEN", "IN", "LIKE", "ILIKE", "MATCHES"])),
        };
        if let Some(needed) = self.any_or_all() {
            return self.test_of_each(subject, kind, negated, needed);
        }
        let pattern = self.expression_above(Precedence::Test)?;
        let test = self.node(kind, vec![subject, pattern], start)?;
        self.negated_if(negated, test)
    }

    /// Parses an operand: a literal, a column, a call, a `CASE`, an expression in parentheses, or a prefix operator.
    fn prefix_expression(&mut self) -> Result<ExprNode> {
        let start = self.span();
        match self.kind() {
            TokenKind::Number => self.number(false).and_then(|number| self.literal(number, start)),
            TokenKind::Duration => self.duration().and_then(|length| self.literal(Value::Duration(length), start)),
            TokenKind::Text => self.quoted_text("text").and_then(|text| self.literal(Value::Text(text.value), start)),
            _ if self.next_is_interval() => self.duration().and_then(|it| self.literal(Value::Duration(it), start)),
            _ if self.next_is("(") => {
                let inner = self.parenthesized(Self::expression)?;
                Ok(ExprNode { span: start.to(self.last_span()), ..inner })
            }
            _ if self.eat("+") => self.expression_above(Precedence::Sign),
            _ if self.eat("-") => match self.kind() {
                TokenKind::Number => self.number(true).and_then(|number| self.literal(number, start)),
                _ => self
                    .expression_above(Precedence::Sign)
                    .and_then(|operand| self.node(ExprKind::Negate, vec![operand], start)),
            },
            _ if self.eat("~") => self
                .expression_above(Precedence::Other)
                .and_then(|operand| self.node(ExprKind::Complement, vec![operand], start)),
            _ if self.is_name_at(0) => self.name_or_call(),
            _ if self.eat("NOT") => self
                .expression_above(Precedence::Not)
                .and_then(|operand| self.node(ExprKind::Not, vec![operand], start)),
            _ if self.eat("CASE") => self.case(start),
            _ => match self.eat_one_of(&[("NULL", None), ("TRUE", Some(true)), ("FALSE", Some(false))]) {
                Some(truth) => self.literal(truth.map_or(Value::Null, Value::Bool), start),
                None => Err(self.unexpected("an expression")),
            },
        }
    }

    /// Parses what starts with a name: a call, a `TIMESTAMP '...'` or `INET '...'` literal, or a column.
    fn name_or_call(&mut self) -> Result<ExprNode> {
        let name = self.any_name("a name")?;
        let start = name.span;
        if self.next_is("(") {
            let (kind, operands) = self.parenthesized(|parser| parser.arguments(name))?;
            let call = self.node(kind, operands, start)?;
            if !self.eat_words(&["FILTER", "(", "WHERE"]) {
                return Ok(call);
            }
            let condition = self.expression()?;
            self.expect_word(")")?;
            return self.node(ExprKind::Filtered, vec![call, condition], start);
        }
        let is_over_a_match = ["FIRST", "LAST", "COUNT", "SUM", "AVG", "MIN", "MAX", "LIST"];
        if (name.is("RUNNING") || name.is("FINAL"))
            && is_over_a_match.iter().any(|function| self.next_is(function))
            && self.peek_is(1, "(")
        {
            let operand = self.name_or_call()?;
            return self.node(ExprKind::Call { name, distinct: false }, vec![operand], start);
        }
        if name.is("TIMESTAMP") && self.kind() == TokenKind::Text {
            let text = self.quoted_text("a time")?;
            let time = Timestamp::parse(&text.value)
                .ok_or_else(|| Diagnostic::error(text.span, "this is not a time such as '2026-01-05T09:00:00Z'"))?;
            return self.literal(Value::Timestamp(time), start);
        }
        if name.is("INET") && self.kind() == TokenKind::Text {
            let text = self.quoted_text("an address")?;
            return self.literal(inet_literal(&text.value, text.span)?, start);
        }
        let kind = if self.eat(".") {
            ExprKind::Column { name: self.any_name("a column's name")?, alias: Some(name) }
        } else {
            ExprKind::Column { alias: None, name }
        };
        self.node(kind, Vec::new(), start)
    }

    /// Parses the arguments of a call of `name`, including SQL's special forms such as `CAST(x AS INT)`.
    fn arguments(&mut self, name: Name) -> Result<(ExprKind, Vec<ExprNode>)> {
        let start = self.span();
        if name.is("CAST") {
            let operand = self.expression()?;
            self.expect_word("AS")?;
            return Ok((ExprKind::Cast(self.type_name()?), vec![operand]));
        }
        let distinct = self.eat("DISTINCT");
        let operands = if self.next_is(")") {
            Vec::new()
        } else if self.eat("*") {
            vec![self.node(ExprKind::Star, Vec::new(), start)?]
        } else if self.peek_is(1, ".") && self.peek_is(2, "*") {
            // `COUNT(A.*)` in a `MATCH_RECOGNIZE`.
            let alias = Some(self.name("a variable")?);
            self.eat_words(&[".", "*"]);
            let name = Name { text: "*".into(), span: self.last_span() };
            vec![self.node(ExprKind::Column { alias, name }, Vec::new(), start)?]
        } else if name.is("ZONE") {
            self.zones()?
        } else if name.is("EXTRACT") {
            let field = self.any_name("a part of a time, such as HOUR")?;
            self.expect_word("FROM")?;
            vec![self.literal(Value::Text(field.text), start)?, self.expression()?]
        } else if name.is("POSITION") {
            let needle = self.expression_above(Precedence::Test)?;
            self.expect_word("IN")?;
            return Ok((call("STRPOS", name.span), vec![self.expression()?, needle]));
        } else {
            let mut operands = self.list(Self::expression)?;
            if name.is("SUBSTRING") && operands.len() == 1 && (self.next_is("FROM") || self.next_is("FOR")) {
                operands.push(if self.eat("FROM") { self.expression()? } else { self.literal(Value::Int(1), start)? });
                if self.eat("FOR") {
                    operands.push(self.expression()?);
                }
            }
            operands
        };
        Ok((ExprKind::Call { name, distinct }, operands))
    }

    /// Parses the arguments of `ZONE` into a flat list: the value, and then each zone's name and two bounds.
    fn zones(&mut self) -> Result<Vec<ExprNode>> {
        let mut operands = vec![self.expression()?];
        self.expect_word(",")?;
        self.list(|parser| {
            let name = parser.quoted_text("a zone such as 'cold' = 0 TO 18")?;
            operands.push(parser.literal(Value::Text(name.value), name.span)?);
            for word in ["=", "TO"] {
                parser.expect_word(word)?;
                operands.push(parser.expression_above(Precedence::Test)?);
            }
            Ok(())
        })?;
        Ok(operands)
    }

    /// Parses what follows `CASE`. In `CASE x WHEN y`, each test becomes `x = y`.
    fn case(&mut self, start: Span) -> Result<ExprNode> {
        let subject = if self.next_is("WHEN") { None } else { Some(self.expression()?) };
        let mut operands = Vec::new();
        while operands.is_empty() || self.next_is("WHEN") {
            self.expect_word("WHEN")?;
            let mut test = self.expression()?;
            if let Some(subject) = &subject {
                let span = test.span;
                let sides = vec![self.copy(subject)?, test];
                test = self.node(ExprKind::Compare(Comparison::Equal), sides, span)?;
            }
            self.expect_word("THEN")?;
            operands.extend([test, self.expression()?]);
        }
        operands.push(if self.eat("ELSE") { self.expression()? } else { self.literal(Value::Null, self.last_span())? });
        self.expect_word("END")?;
        self.node(ExprKind::Case, operands, start)
    }

    pub(super) fn negated_if(&mut self, negated: bool, test: ExprNode) -> Result<ExprNode> {
        let start = test.span;
        if negated { self.node(ExprKind::Not, vec![test], start) } else { Ok(test) }
    }

    fn literal(&mut self, value: Value, start: Span) -> Result<ExprNode> {
        self.node(ExprKind::Literal(value), Vec::new(), start)
    }

    /// Makes a node that runs from `start` to the last token read.
    pub(super) fn node(&mut self, kind: ExprKind, operands: Vec<ExprNode>, start: Span) -> Result<ExprNode> {
        let span = start.to(self.last_span());
        let depth = 1 + operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        if depth > limits::MAX_EXPRESSION_DEPTH {
            return Err(too_deep(span));
        }
        // A long text counts as several terms, so that the memory of its copies is limited too.
        let own_terms = if let ExprKind::Literal(Value::Text(text)) | ExprKind::Untyped(text) = &kind {
            1 + text.len() / 64
        } else {
            1
        };
        self.count_terms(own_terms, span)?;
        let terms = own_terms + operands.iter().map(|operand| operand.terms).sum::<usize>();
        Ok(ExprNode { kind, operands, span, depth, terms })
    }

    /// Clones a node, and counts the copy's terms towards the limit.
    pub(super) fn copy(&mut self, node: &ExprNode) -> Result<ExprNode> {
        self.count_terms(node.terms, node.span)?;
        Ok(node.clone())
    }

    /// Adds to the statement's terms, and fails if they go over the limit.
    fn count_terms(&mut self, terms: usize, span: Span) -> Result<()> {
        self.terms += terms;
        if self.terms > limits::MAX_EXPRESSION_TERMS {
            return Err(over_limit(
                span,
                "this statement's expressions have too many terms",
                limits::MAX_EXPRESSION_TERMS,
            ));
        }
        Ok(())
    }
}

/// The INET that a text literal spells.
pub(crate) fn inet_literal(text: &str, span: Span) -> Result<Value> {
    inet::parse(text.trim()).map(Value::Inet).ok_or_else(|| {
        Diagnostic::error(span, "this is not an INET such as '192.0.2.1', '10.0.0.0/8' or '2001:db8::/32'")
    })
}

/// The node kind for a call that the parser writes in place of other syntax.
fn call(function: &str, span: Span) -> ExprKind {
    ExprKind::Call { name: Name { text: function.into(), span }, distinct: false }
}

fn too_deep(span: Span) -> Diagnostic {
    over_limit(span, "this expression is nested too deeply", format!("{} levels", limits::MAX_EXPRESSION_DEPTH))
}
