//! The grammar of `CREATE RECOVERY`.

use surmise_event::{Duration, StableHasher};

use super::ast::{Clauses, Name, Node, Spanned};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::over_limit;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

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

#[derive(Debug)]
pub(crate) struct Recovery {
    pub(crate) inputs: Vec<Input>,
    pub(crate) every: Option<Spanned<Duration>>,
    pub(crate) error: Node,
    pub(crate) signatures: Vec<Signature>,
    pub(crate) window: usize,
    pub(crate) threshold: f64,
    pub(crate) clauses: Clauses,
}

#[derive(Debug)]
pub(crate) struct Input {
    pub(crate) name: Name,
    pub(crate) stream: Name,
    pub(crate) method: Spanned<Method>,
    pub(crate) value: Node,
    /// For `NEAREST`: each coordinate of a report, and what it should be close to.
    pub(crate) position: Vec<[Node; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Latest,
    Interpolate,
    Nearest,
}

#[derive(Debug)]
pub(crate) struct Signature {
    pub(crate) name: Name,
    pub(crate) constant: Option<Name>,
    pub(crate) curve: Node,
    pub(crate) confinement: Option<Node>,
    pub(crate) corrections: Vec<(Name, Node)>,
}

impl Cursor<'_, '_> {
    pub(super) fn recovery(&mut self) -> Result<Box<Recovery>> {
        self.expect_word("AS")?;
        self.expect_word("INPUT")?;
        let start = self.position();
        let mut inputs = self.list(Self::input)?;
        if let Some(extra) = inputs.get(limits::RECOVERY_INPUTS) {
            return Err(over_limit(extra.name.span, "too many inputs", limits::RECOVERY_INPUTS));
        }
        let first_step_wording = self.wording_since(start, &mut StableHasher::default());
        let mut clauses = Clauses { first_step_wording, ..Clauses::default() };
        let mut every = None;
        let mut error = None;
        let mut signatures = None;
        let mut window = None;
        let mut threshold = None;
        while self.kind() != Kind::End {
            if self.eat("EVERY") {
                self.once(&mut every, |cursor| cursor.spanned(Self::duration))?;
            } else if self.eat("ERROR") {
                self.once(&mut error, Self::expression)?;
            } else if self.eat("SIGNATURE") {
                self.once(&mut signatures, |cursor| cursor.list(Self::signature))?;
            } else if self.eat("WINDOW") {
                self.once(&mut window, Self::ticks)?;
            } else if self.eat("THRESHOLD") {
                self.once(&mut threshold, Self::threshold)?;
            } else if !self.shared_clause(&mut clauses)? {
                return Err(self.unexpected_word(&[&CLAUSES[..], &[";"]].concat()));
            }
        }
        for input in &mut inputs {
            let is_stream = |alias: &Name| clauses.lookups.iter().all(|lookup| lookup.label != *alias);
            input.stream = input.value.find_alias(&is_stream).cloned().ok_or_else(|| {
                Diagnostic::error(input.value.span, "this names only a lookup")
                    .help("a lookup is read beside a stream's event, as in LATEST(s.value - l.offset)")
            })?;
        }
        let error = self.required(error, "ERROR", "say how the inputs should agree, as in ERROR b - 2 * a")?;
        let signatures = self.required(signatures, "SIGNATURE", "the first is the normal one: SIGNATURE normal: 0")?;
        if let Some(extra) = signatures.get(limits::SIGNATURES) {
            return Err(over_limit(extra.name.span, "too many signatures", limits::SIGNATURES));
        }
        let window = self.required(window, "WINDOW", "say how many ticks are compared, as in WINDOW ROWS(10)")?;
        let threshold =
            self.required(threshold, "THRESHOLD", "say how likely the second best mode may be, as in THRESHOLD 0.8")?;
        Ok(Box::new(Recovery { inputs, every, error, signatures, window, threshold, clauses }))
    }

    fn input(&mut self) -> Result<Input> {
        let example = |error: Diagnostic| error.help("an input is written as in `a = LATEST(stream.column)`");
        let name = self.name("a name for the input")?;
        self.expect_word("=").map_err(example)?;
        let methods = [("LATEST", Method::Latest), ("INTERPOLATE", Method::Interpolate), ("NEAREST", Method::Nearest)];
        let method = self.spanned(|cursor| cursor.one_of_words(&methods))?;
        let (value, position) = self.in_brackets(|cursor| {
            let value = cursor.expression()?;
            Ok((value, if method.value == Method::Nearest { cursor.coordinates()? } else { Vec::new() }))
        })?;
        let stream = value.first_alias().cloned();
        let stream = stream.ok_or_else(|| example(Diagnostic::error(value.span, "this names no stream")))?;
        Ok(Input { name, stream, method, value, position })
    }

    fn coordinates(&mut self) -> Result<Vec<[Node; 2]>> {
        let example =
            |error: Diagnostic| error.help("give a position, as in NEAREST(s.temp, s.lat = lat, s.lon = lon)");
        self.expect_word(",").map_err(example)?;
        self.list(|cursor| {
            let reported = cursor.side_of_equality()?;
            cursor.expect_word("=").map_err(example)?;
            Ok([reported, cursor.side_of_equality()?])
        })
    }

    fn signature(&mut self) -> Result<Signature> {
        let example =
            |error: Diagnostic| error.help("a signature is written as in `normal: 0` or `drift(k): 2 * t + k`");
        let name = self.any_name("a name for the signature")?;
        let constant = if self.eat("(") { Some(self.name("a name for the constant")?) } else { None };
        if constant.is_some() && self.sees(",") {
            return Err(Diagnostic::error(self.span(), "a signature has at most one constant"));
        }
        constant.iter().try_for_each(|_| self.expect_word(")"))?;
        self.expect_word(":").map_err(example)?;
        let curve = self.expression()?;
        let confinement = if self.eat("WHERE") { Some(self.expression()?) } else { None };
        let mut corrections = Vec::new();
        while self.eat(if corrections.is_empty() { "CORRECT" } else { "AND" }) {
            let input = self.name("an input's name")?;
            self.expect_word("=")?;
            corrections.push((input, self.side_of_equality()?));
        }
        if self.sees("WHERE") {
            return Err(Diagnostic::error(
                self.span(),
                "a signature has at most one WHERE, which comes before CORRECT",
            ));
        }
        Ok(Signature { name, constant, curve, confinement, corrections })
    }

    fn ticks(&mut self) -> Result<usize> {
        self.expect_word("ROWS")?;
        self.in_brackets(|cursor| match cursor.count("rows")? as usize {
            0 => Err(Diagnostic::error(cursor.last_span(), "a window of ROWS holds at least 1")),
            count if count > limits::RECOVERY_WINDOW => {
                Err(over_limit(cursor.last_span(), "too many rows for a RECOVERY", limits::RECOVERY_WINDOW))
            }
            count => Ok(count),
        })
    }

    fn threshold(&mut self) -> Result<f64> {
        let negative = self.eat("-");
        let threshold = self.number(negative)?.position().filter(|threshold| (0.0..=1.0).contains(threshold));
        threshold.ok_or_else(|| Diagnostic::error(self.last_span(), "THRESHOLD must be from 0 to 1"))
    }
}
