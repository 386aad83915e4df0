//! Regular expressions, from which both a CEPSL pattern and a `MATCH_RECOGNIZE` get their position automata.
//!
//! An expression has **positions**, which take an event, and **marks**, which take none but change what is asked of the
//! next one. It is written out as a program in Thompson's construction. A depth-first walk of that finds what may
//! follow a position, in SQL's order of preference. A walk passes no instruction twice in the same context, so a loop
//! whose body takes nothing ends.

use std::hash::Hash;

use foldhash::HashSet;
use itertools::Itertools;

use crate::limits::MAX_POSITIONS;

/// How many parts may be written out and instructions walked, in all.
const MAX_WORK: usize = 100 * MAX_POSITIONS;

#[derive(Clone, Debug)]
pub(crate) enum Regular<P, M> {
    Position(P),
    Mark(M),
    Sequence(Vec<Self>),
    /// The first is preferred.
    Alternation(Vec<Self>),
    Permutation(Vec<Self>),
    Repeat {
        body: Box<Self>,
        min: u32,
        max: Option<u32>,
        is_greedy: bool,
    },
}

/// The expression is over a limit once its counts and permutations are written out.
#[derive(Debug)]
pub struct TooLarge;

#[derive(Clone, Copy)]
enum Instruction<M> {
    Position(usize),
    Mark(M),
    /// Goes both ways, and prefers the first.
    Split(usize, usize),
    Jump(usize),
    End,
}

pub(crate) struct Program<P, M> {
    instructions: Vec<Instruction<M>>,
    /// In the order written, each with the index of the instruction after it.
    pub(crate) positions: Vec<(P, usize)>,
    work: usize,
}

fn split<M>(into_body: usize, onward: usize, is_greedy: bool) -> Instruction<M> {
    if is_greedy { Instruction::Split(into_body, onward) } else { Instruction::Split(onward, into_body) }
}

impl<P: Copy, M: Copy> Program<P, M> {
    pub(crate) fn of(expression: &Regular<P, M>) -> Result<Self, TooLarge> {
        let mut program = Self { instructions: Vec::new(), positions: Vec::new(), work: 0 };
        program.write(expression)?;
        program.instructions.push(Instruction::End);
        Ok(program)
    }

    fn count_work(&mut self) -> Result<(), TooLarge> {
        self.work += 1;
        if self.work > MAX_WORK || self.positions.len() > MAX_POSITIONS { Err(TooLarge) } else { Ok(()) }
    }

    /// Leaves room for an instruction whose target is not yet known, and returns its index.
    fn reserve(&mut self) -> usize {
        self.instructions.push(Instruction::End);
        self.instructions.len() - 1
    }

    fn write(&mut self, expression: &Regular<P, M>) -> Result<(), TooLarge> {
        match expression {
            Regular::Position(position) => {
                self.instructions.push(Instruction::Position(self.positions.len()));
                self.positions.push((*position, self.instructions.len()));
            }
            Regular::Mark(mark) => self.instructions.push(Instruction::Mark(*mark)),
            Regular::Sequence(parts) => parts.iter().try_for_each(|part| self.write(part))?,
            Regular::Alternation(parts) => self.write_alternatives(parts.iter().map(|part| [part]))?,
            Regular::Permutation(parts) => self.write_alternatives(parts.iter().permutations(parts.len()))?,
            Regular::Repeat { body, min, max, is_greedy } => self.write_repeat(body, *min, *max, *is_greedy)?,
        }
        self.count_work()
    }

    /// Each alternative is a sequence.
    fn write_alternatives<'e>(
        &mut self,
        alternatives: impl Iterator<Item = impl IntoIterator<Item = &'e Regular<P, M>>>,
    ) -> Result<(), TooLarge>
    where
        P: 'e,
        M: 'e,
    {
        let mut alternatives = alternatives.peekable();
        let mut jumps = Vec::new();
        while let Some(sequence) = alternatives.next() {
            let fork = alternatives.peek().is_some().then(|| self.reserve());
            sequence.into_iter().try_for_each(|part| self.write(part))?;
            if let Some(fork) = fork {
                jumps.push(self.reserve());
                self.instructions[fork] = Instruction::Split(fork + 1, self.instructions.len());
            }
        }
        for jump in jumps {
            self.instructions[jump] = Instruction::Jump(self.instructions.len());
        }
        Ok(())
    }

    fn write_repeat(
        &mut self,
        body: &Regular<P, M>,
        min: u32,
        max: Option<u32>,
        is_greedy: bool,
    ) -> Result<(), TooLarge> {
        let mut last_copy = 0;
        let mut forks = Vec::new();
        for copy in 0..max.unwrap_or(min.max(1)) {
            if copy >= min {
                forks.push(self.reserve());
            }
            last_copy = self.instructions.len();
            self.write(body)?;
        }
        if max.is_none() {
            self.instructions.push(split(last_copy, self.instructions.len() + 1, is_greedy));
        }
        for fork in forks {
            self.instructions[fork] = split(fork + 1, self.instructions.len(), is_greedy);
        }
        Ok(())
    }

    /// The positions that can be reached from an instruction without taking an event, with `None` for the end. Each
    /// comes with the context that `apply` has made of the marks on the way. A mark for which that gives `None` cannot
    /// be passed.
    pub(crate) fn walk<C: Copy + Eq + Hash>(
        &mut self,
        instruction: usize,
        context: C,
        apply: impl Fn(C, M) -> Option<C>,
    ) -> Result<Vec<(Option<usize>, C)>, TooLarge> {
        let mut reached = Vec::new();
        let mut passed = HashSet::default();
        let mut stack = vec![(instruction, context)];
        while let Some((index, context)) = stack.pop() {
            self.count_work()?;
            if !passed.insert((index, context)) {
                continue;
            }
            match self.instructions[index] {
                Instruction::Position(position) => reached.push((Some(position), context)),
                Instruction::Mark(mark) => stack.extend(apply(context, mark).map(|context| (index + 1, context))),
                Instruction::Split(first, second) => stack.extend([(second, context), (first, context)]),
                Instruction::Jump(next) => stack.push((next, context)),
                Instruction::End => reached.push((None, context)),
            }
        }
        Ok(reached)
    }
}
