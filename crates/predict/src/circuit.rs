//! An arithmetic circuit: a fixed list of sums, products and quotients over one array. A model's inference step is
//! compiled into one, so that running it looks nothing up and allocates nothing.

use std::ops::Range;

use crate::wide_float::WideFloat;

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
    /// The inputs, followed by the working tables and their initial contents.
    pub(crate) numbers: Vec<WideFloat>,
    /// For each number, the index from which the next operation reads it. Until one has written a working number, that
    /// is its initial content, so a run needs no reset.
    sources: Vec<u32>,
    /// Runs of one operation, in order. Each triple has the indexes in `numbers` of a result and of its two operands.
    passes: Vec<(Operation, Vec<[u32; 3]>)>,
}

impl Circuit {
    pub(crate) fn with_inputs(count: usize) -> Self {
        Self { numbers: vec![WideFloat::ONE; count], sources: (0..count as u32).collect(), passes: Vec::new() }
    }

    /// Adds a working table, which starts each run as `contents`. Returns its range in `numbers`.
    pub(crate) fn add_table(&mut self, contents: impl IntoIterator<Item = WideFloat>) -> Range<usize> {
        let first = self.numbers.len();
        self.numbers.extend(contents);
        let table = first..self.numbers.len();
        for index in table.clone() {
            // Most tables are full of zeros or ones, which can share one copy.
            if index == first || self.numbers[index] != self.numbers[index - 1] {
                self.numbers.push(self.numbers[index]);
            }
            self.sources.push(self.numbers.len() as u32 - 1);
        }
        self.sources.extend(table.end as u32..self.numbers.len() as u32);
        table
    }

    /// Appends `target = target <operation> operand` for each `[target, operand]` pair of indexes.
    pub(crate) fn push_operations(&mut self, operation: Operation, pairs: impl Iterator<Item = [usize; 2]>) {
        let triples = pairs.map(|[target, operand]| {
            let operand = self.sources[operand];
            [target as u32, std::mem::replace(&mut self.sources[target], target as u32), operand]
        });
        match self.passes.last_mut() {
            Some((last, last_triples)) if *last == operation => last_triples.extend(triples),
            _ => self.passes.push((operation, triples.collect())),
        }
    }

    pub(crate) fn operation_count(&self) -> usize {
        self.passes.iter().map(|(_, triples)| triples.len()).sum()
    }

    #[inline]
    pub(crate) fn run(&mut self) {
        for (operation, triples) in &self.passes {
            match operation {
                Operation::Add => apply(&mut self.numbers, triples, |a, b| a + b),
                Operation::Multiply => apply(&mut self.numbers, triples, |a, b| a * b),
                Operation::Divide => apply(&mut self.numbers, triples, |a, b| a / b),
            }
        }
    }
}

#[inline(always)]
fn apply(numbers: &mut [WideFloat], triples: &[[u32; 3]], operation: impl Fn(WideFloat, WideFloat) -> WideFloat) {
    for &[result, left, right] in triples {
        numbers[result as usize] = operation(numbers[left as usize], numbers[right as usize]);
    }
}
