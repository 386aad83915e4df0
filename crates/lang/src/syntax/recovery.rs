//! The grammar and syntax tree of `CREATE RECOVERY`, which detects faulty inputs and corrects them.

use surmise_event::Duration;

use super::ast::{Clauses, ExprNode, Name, Spanned};
use super::lexer::TokenKind;
use super::over_limit;
use super::parser::Parser;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

/// The words that an error offers in place of an unknown clause.
const CLAUSES: [&str; 12] = [
    "EVERY",
    "WITHIN",
    "ERROR",
    "SIGNATURE",
    "WINDOW",
    "THRESHOLD",
    "PARTITION",
    "LOOKUP",
    "THROTTLE",
    "START",
    "INTO",
    "BUDGET",
];

/// `CREATE RECOVERY`.
#[derive(Debug)]
pub(crate) struct RecoveryDecl {
    pub(crate) inputs: Vec<InputDecl>,
    pub(crate) every: Option<Spanned<Duration>>,
    pub(crate) error: ExprNode,
    pub(crate) signatures: Vec<SignatureDecl>,
    /// The number of ticks in `WINDOW ROWS(n)`.
    pub(crate) window: usize,
    pub(crate) threshold: f64,
    pub(crate) clauses: Clauses,
}

/// One input: `name = METHOD(value)`.
#[derive(Debug)]
pub(crate) struct InputDecl {
    pub(crate) name: Name,
    /// The stream that `value` qualifies its columns with.
    pub(crate) stream: Name,
    pub(crate) method: Spanned<MethodDecl>,
    pub(crate) value: ExprNode,
    /// For `NEAREST`: each coordinate of an event, and the target that it should be close to.
    pub(crate) position: Vec<[ExprNode; 2]>,
}

/// The function that selects an input's value at a tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MethodDecl {
    Latest,
    Interpolate,
    Nearest,
}

/// `name(constant): curve WHERE constant_condition CORRECT input = value AND ...`.
#[derive(Debug)]
pub(crate) struct SignatureDecl {
    pub(crate) name: Name,
    pub(crate) constant: Option<Name>,
    pub(crate) curve: ExprNode,
    pub(crate) constant_condition: Option<ExprNode>,
    /// The name of each corrected input, with its corrected value.
    pub(crate) corrections: Vec<(Name, ExprNode)>,
}

impl Parser<'_, '_> {
    pub(super) fn recovery(&mut self) -> Result<Box<RecoveryDecl>> {
        self.expect_word("AS")?;
        self.expect_word("INPUT")?;
        let start = self.position();
        let mut inputs = self.list(Self::input)?;
        if let Some(extra) = inputs.get(limits::MAX_RECOVERY_INPUTS) {
            return Err(over_limit(extra.name.span, "too many inputs", limits::MAX_RECOVERY_INPUTS));
        }
        let first_step_hash = self.hash_tokens_since(start);
        let mut clauses = Clauses { first_step_hash, ..Clauses::default() };
        let mut every = None;
        let mut error = None;
        let mut signatures = None;
        let mut window = None;
        let mut threshold = None;
        while self.kind() != TokenKind::End {
            if self.eat("EVERY") {
                self.parse_once(&mut every, |parser| parser.spanned(Self::duration))?;
            } else if self.eat("ERROR") {
                self.parse_once(&mut error, Self::expression)?;
            } else if self.eat("SIGNATURE") {
                self.parse_once(&mut signatures, |parser| parser.list(Self::signature))?;
            } else if self.eat("WINDOW") {
                self.parse_once(&mut window, Self::ticks)?;
            } else if self.eat("THRESHOLD") {
                self.parse_once(&mut threshold, Self::threshold)?;
            } else if !self.shared_clause(&mut clauses)? {
                return Err(self.unexpected_word(&[&CLAUSES[..], &[";"]].concat()));
            }
        }
        // The lookups are known only now, so each input's stream is found again among the aliases that are not theirs.
        for input in &mut inputs {
            let is_stream = |alias: &Name| clauses.lookups.iter().all(|lookup| lookup.label != *alias);
            input.stream = input.value.find_alias(&is_stream).cloned().ok_or_else(|| {
                Diagnostic::error(input.value.span, "this names only a lookup")
                    .help("a lookup is read beside a stream's event, as in LATEST(s.value - l.offset)")
            })?;
        }
        let error = self.required(error, "ERROR", "say how the inputs should agree, as in ERROR b - 2 * a")?;
        let signatures = self.required(signatures, "SIGNATURE", "the first is the normal one: SIGNATURE normal: 0")?;
        if let Some(extra) = signatures.get(limits::MAX_SIGNATURES) {
            return Err(over_limit(extra.name.span, "too many signatures", limits::MAX_SIGNATURES));
        }
        let window = self.required(window, "WINDOW", "say how many ticks are compared, as in WINDOW ROWS(10)")?;
        let threshold =
            self.required(threshold, "THRESHOLD", "say how likely the second best mode may be, as in THRESHOLD 0.8")?;
        Ok(Box::new(RecoveryDecl { inputs, every, error, signatures, window, threshold, clauses }))
    }

    fn input(&mut self) -> Result<InputDecl> {
        let with_example = |error: Diagnostic| error.help("an input is written as in `a = LATEST(stream.column)`");
        let name = self.name("a name for the input")?;
        self.expect_word("=").map_err(with_example)?;
        let methods = [
            ("LATEST", MethodDecl::Latest),
            ("INTERPOLATE", MethodDecl::Interpolate),
            ("NEAREST", MethodDecl::Nearest),
        ];
        let method = self.spanned(|parser| parser.expect_one_of(&methods))?;
        let (value, position) = self.parenthesized(|parser| {
            let value = parser.expression()?;
            Ok((value, if method.value == MethodDecl::Nearest { parser.coordinates()? } else { Vec::new() }))
        })?;
        let stream = value.first_alias().cloned();
        let stream = stream.ok_or_else(|| with_example(Diagnostic::error(value.span, "this names no stream")))?;
        Ok(InputDecl { name, stream, method, value, position })
    }

    /// Parses the arguments of `NEAREST` that follow its value.
    fn coordinates(&mut self) -> Result<Vec<[ExprNode; 2]>> {
        let with_example =
            |error: Diagnostic| error.help("give a position, as in NEAREST(s.temp, s.lat = lat, s.lon = lon)");
        self.expect_word(",").map_err(with_example)?;
        self.list(|parser| {
            let reported = parser.side_of_equality()?;
            parser.expect_word("=").map_err(with_example)?;
            Ok([reported, parser.side_of_equality()?])
        })
    }

    fn signature(&mut self) -> Result<SignatureDecl> {
        let with_example =
            |error: Diagnostic| error.help("a signature is written as in `normal: 0` or `drift(k): 2 * t + k`");
        let name = self.any_name("a name for the signature")?;
        let constant = if self.eat("(") { Some(self.name("a name for the constant")?) } else { None };
        if constant.is_some() && self.next_is(",") {
            return Err(Diagnostic::error(self.span(), "a signature has at most one constant"));
        }
        if constant.is_some() {
            self.expect_word(")")?;
        }
        self.expect_word(":").map_err(with_example)?;
        let curve = self.expression()?;
        let constant_condition = if self.eat("WHERE") { Some(self.expression()?) } else { None };
        let mut corrections = Vec::new();
        while self.eat(if corrections.is_empty() { "CORRECT" } else { "AND" }) {
            let input = self.name("an input's name")?;
            self.expect_word("=")?;
            corrections.push((input, self.side_of_equality()?));
        }
        if self.next_is("WHERE") {
            return Err(Diagnostic::error(
                self.span(),
                "a signature has at most one WHERE, which comes before CORRECT",
            ));
        }
        Ok(SignatureDecl { name, constant, curve, constant_condition, corrections })
    }

    /// Parses the `ROWS(n)` of a recovery's `WINDOW`.
    fn ticks(&mut self) -> Result<usize> {
        self.expect_word("ROWS")?;
        self.parenthesized(|parser| match parser.count("rows")? as usize {
            0 => Err(Diagnostic::error(parser.last_span(), "a window of ROWS holds at least 1")),
            count if count > limits::MAX_RECOVERY_WINDOW => {
                Err(over_limit(parser.last_span(), "too many rows for a RECOVERY", limits::MAX_RECOVERY_WINDOW))
            }
            count => Ok(count),
        })
    }

    fn threshold(&mut self) -> Result<f64> {
        let negative = self.eat("-");
        let threshold = self.number(negative)?.as_f64().filter(|threshold| (0.0..=1.0).contains(threshold));
        threshold.ok_or_else(|| Diagnostic::error(self.last_span(), "THRESHOLD must be from 0 to 1"))
    }
}
