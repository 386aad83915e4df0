//! An arithmetic circuit: a fixed list of sums, products and quotients over one array. A model's inference step is
//! compiled into one, so that running it looks nothing up and allocates nothing.

use std::ops::Range;

use crate::wide_float::WideFloat;

/// An operation that updates a target number in place, with one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Add,
    Multiply,
    Divide,
}

/// A circuit is built once, with `with_inputs`, `add_table` and `push_operations`. For each step the caller writes the
/// inputs into `numbers`, calls `run`, and reads the results from `numbers`.
#[derive(Debug, Default)]
pub(crate) struct Circuit {
    /// The inputs, followed by the working tables.
    pub(crate) numbers: Vec<WideFloat>,
    /// The contents of the working tables at the start of each run.
    initial_tables: Vec<WideFloat>,
    /// Runs of one operation, in order. Each pair has the indexes in `numbers` of a target and of its operand.
    passes: Vec<(Operation, Vec<[u32; 2]>)>,
}

impl Circuit {
    pub(crate) fn with_inputs(count: usize) -> Self {
        Self { numbers: vec![WideFloat::ONE; count], ..Self::default() }
    }

    /// Adds a working table, which each run resets to `contents`. Returns its range in `numbers`.
    pub(crate) fn add_table(&mut self, contents: impl IntoIterator<Item = WideFloat>) -> Range<usize> {
        let first = self.numbers.len();
        let first_initial = self.initial_tables.len();
        self.initial_tables.extend(contents);
        self.numbers.extend(&self.initial_tables[first_initial..]);
        first..self.numbers.len()
    }

    /// Appends the operation once for each `[target, operand]` pair of indexes.
    pub(crate) fn push_operations(&mut self, operation: Operation, pairs: impl Iterator<Item = [usize; 2]>) {
        let pairs = pairs.map(|pair| pair.map(|index| index as u32));
        match self.passes.last_mut() {
            Some((last, last_pairs)) if *last == operation => last_pairs.extend(pairs),
            _ => self.passes.push((operation, pairs.collect())),
        }
    }

    pub(crate) fn operation_count(&self) -> usize {
        self.passes.iter().map(|(_, pairs)| pairs.len()).sum()
    }

    pub(crate) fn run(&mut self) {
        let inputs = self.numbers.len() - self.initial_tables.len();
        self.numbers[inputs..].copy_from_slice(&self.initial_tables);
        for (operation, pairs) in &self.passes {
            match operation {
                Operation::Add => apply(&mut self.numbers, pairs, |a, b| a + b),
                Operation::Multiply => apply(&mut self.numbers, pairs, |a, b| a * b),
                Operation::Divide => apply(&mut self.numbers, pairs, |a, b| a / b),
            }
        }
    }
}

#[inline(always)]
fn apply(numbers: &mut [WideFloat], pairs: &[[u32; 2]], operation: impl Fn(WideFloat, WideFloat) -> WideFloat) {
    for &[target, operand] in pairs {
        numbers[target as usize] = operation(numbers[target as usize], numbers[operand as usize]);
    }
}
