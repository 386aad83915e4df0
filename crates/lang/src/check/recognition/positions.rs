//! Compiles a row pattern into a position automaton, by way of a program in Thompson's construction.
//!
//! The order of a position's targets is that in which a depth-first walk of the program finds them, which is the
//! standard's order of preference. The walk passes each instruction once, so a loop whose body matches nothing ends.

use itertools::Itertools;

use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;
use crate::plan::{Position, RowAutomaton, Target};
use crate::syntax::ast::{Name, Spanned};
use crate::syntax::recognition::RowPattern;

/// How many parts may be written out and instructions walked, in all.
const MAX_WORK: usize = 100 * limits::MAX_ROW_POSITIONS;

#[derive(Clone, Copy)]
enum Instruction {
    Position(u32),
    /// Goes both ways, and prefers the first.
    Split(usize, usize),
    Jump(usize),
    AtStart,
    AtEnd,
    Match,
}

struct Compiler<'a> {
    variable_of: &'a dyn Fn(&Name) -> usize,
    span: Span,
    program: Vec<Instruction>,
    positions: Vec<Position>,
    work: usize,
    /// For each instruction, the last walk that passed it before a `$`, and the last that did so after one.
    passed: Vec<[usize; 2]>,
    walks: usize,
}

pub(super) fn compile(pattern: &Spanned<RowPattern>, variable_of: &dyn Fn(&Name) -> usize) -> Result<RowAutomaton> {
    let (program, positions, passed) = Default::default();
    let mut compiler = Compiler { variable_of, span: pattern.span, program, positions, work: 0, passed, walks: 0 };
    compiler.write(&pattern.value, false)?;
    compiler.program.push(Instruction::Match);
    compiler.passed = vec![[0; 2]; compiler.program.len()];
    for index in 0..compiler.program.len() {
        if let Instruction::Position(position) = compiler.program[index] {
            compiler.positions[position as usize].targets = compiler.targets_from(index + 1, false)?;
        }
    }
    let (first_targets, start_targets) = (compiler.targets_from(0, true)?, compiler.targets_from(0, false)?);
    Ok(RowAutomaton { first_targets, start_targets, positions: compiler.positions })
}

fn split(into_body: usize, onward: usize, is_greedy: bool) -> Instruction {
    if is_greedy { Instruction::Split(into_body, onward) } else { Instruction::Split(onward, into_body) }
}

impl Compiler<'_> {
    fn count_work(&mut self) -> Result<()> {
        self.work += 1;
        if self.work <= MAX_WORK && self.positions.len() <= limits::MAX_ROW_POSITIONS {
            return Ok(());
        }
        let limit = limits::MAX_ROW_POSITIONS;
        let message = format!(
            "this pattern is too large with its counts and PERMUTEs written out: the limit is {limit} variables, and fewer if most are optional"
        );
        Err(Diagnostic::error(self.span, message).help("repeat with + or *, and bound the count in DEFINE with COUNT"))
    }

    /// Leaves room for an instruction whose target is not yet known, and returns its index.
    fn reserve(&mut self) -> usize {
        self.program.push(Instruction::Match);
        self.program.len() - 1
    }

    fn write(&mut self, pattern: &RowPattern, is_excluded: bool) -> Result<()> {
        match pattern {
            RowPattern::Variable(name) => {
                self.program.push(Instruction::Position(self.positions.len() as u32));
                self.positions.push(Position { variable: (self.variable_of)(name), is_excluded, targets: Vec::new() });
            }
            RowPattern::Start => self.program.push(Instruction::AtStart),
            RowPattern::End(_) => self.program.push(Instruction::AtEnd),
            RowPattern::Excluded(inner) => self.write(&inner.value, true)?,
            RowPattern::Sequence(parts) => parts.iter().try_for_each(|part| self.write(part, is_excluded))?,
            RowPattern::Alternation(parts) => self.write_alternatives(parts.iter().map(|part| [part]), is_excluded)?,
            RowPattern::Permutation(parts) => {
                self.write_alternatives(parts.iter().permutations(parts.len()), is_excluded)?;
            }
            RowPattern::Repeat { body, min, max, is_greedy } => {
                self.write_repeat(body, (*min, *max), *is_greedy, is_excluded)?;
            }
        }
        self.count_work()
    }

    /// Each alternative is a sequence.
    fn write_alternatives<'p>(
        &mut self,
        alternatives: impl Iterator<Item = impl IntoIterator<Item = &'p RowPattern>>,
        is_excluded: bool,
    ) -> Result<()> {
        let mut alternatives = alternatives.peekable();
        let mut jumps = Vec::new();
        while let Some(sequence) = alternatives.next() {
            let fork = alternatives.peek().is_some().then(|| self.reserve());
            sequence.into_iter().try_for_each(|part| self.write(part, is_excluded))?;
            if let Some(fork) = fork {
                jumps.push(self.reserve());
                self.program[fork] = Instruction::Split(fork + 1, self.program.len());
            }
        }
        for jump in jumps {
            self.program[jump] = Instruction::Jump(self.program.len());
        }
        Ok(())
    }

    fn write_repeat(
        &mut self,
        body: &RowPattern,
        (min, max): (u32, Option<u32>),
        is_greedy: bool,
        is_excluded: bool,
    ) -> Result<()> {
        let mut last_copy = 0;
        let mut forks = Vec::new();
        for copy in 0..max.unwrap_or(min.max(1)) {
            if copy >= min {
                forks.push(self.reserve());
            }
            last_copy = self.program.len();
            self.write(body, is_excluded)?;
        }
        if max.is_none() {
            self.program.push(split(last_copy, self.program.len() + 1, is_greedy));
        }
        for fork in forks {
            self.program[fork] = split(fork + 1, self.program.len(), is_greedy);
        }
        Ok(())
    }

    /// All that the program can reach from an instruction without taking a row.
    fn targets_from(&mut self, instruction: usize, is_at_start: bool) -> Result<Vec<Target>> {
        self.walks += 1;
        let mut targets = Vec::new();
        let mut stack = vec![(instruction, false)];
        while let Some((index, is_at_end)) = stack.pop() {
            self.count_work()?;
            if std::mem::replace(&mut self.passed[index][usize::from(is_at_end)], self.walks) == self.walks {
                continue;
            }
            match self.program[index] {
                Instruction::Position(position) => targets.extend((!is_at_end).then_some(Target::Position(position))),
                Instruction::Split(first, second) => stack.extend([(second, is_at_end), (first, is_at_end)]),
                Instruction::Jump(next) => stack.push((next, is_at_end)),
                Instruction::AtStart => stack.extend(is_at_start.then_some((index + 1, is_at_end))),
                Instruction::AtEnd => stack.push((index + 1, true)),
                Instruction::Match if is_at_end => targets.push(Target::MatchAtEnd),
                // Nothing that is less preferred than a match can win.
                Instruction::Match => {
                    targets.push(Target::Match);
                    break;
                }
            }
        }
        Ok(targets)
    }
}
