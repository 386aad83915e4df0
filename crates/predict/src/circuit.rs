//! A fixed list of sums, products and quotients over one array, so that a step looks nothing up and allocates nothing.

use std::ops::Range;

use crate::wide::Wide;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Add,
    Multiply,
    Divide,
}

#[derive(Debug, Default)]
pub(crate) struct Circuit {
    /// The inputs, and then what is worked out.
    pub(crate) numbers: Vec<Wide>,
    /// What all that follows the inputs is at the start.
    blank: Vec<Wide>,
    /// Each pair is the place that changes, and the place of its operand.
    passes: Vec<(Operation, Vec<[u32; 2]>)>,
}

impl Circuit {
    pub(crate) fn with_inputs(count: usize) -> Self {
        Self { numbers: vec![Wide::ONE; count], ..Self::default() }
    }

    pub(crate) fn add_table(&mut self, start: impl IntoIterator<Item = Wide>) -> Range<usize> {
        let (first, first_blank) = (self.numbers.len(), self.blank.len());
        self.blank.extend(start);
        self.numbers.extend(&self.blank[first_blank..]);
        first..self.numbers.len()
    }

    pub(crate) fn then(&mut self, operation: Operation, pairs: impl Iterator<Item = [usize; 2]>) {
        let pairs = pairs.map(|pair| pair.map(|place| place as u32));
        match self.passes.last_mut() {
            Some((last, known)) if *last == operation => known.extend(pairs),
            _ => self.passes.push((operation, pairs.collect())),
        }
    }

    pub(crate) fn operations(&self) -> usize {
        self.passes.iter().map(|(_, pairs)| pairs.len()).sum()
    }

    pub(crate) fn run(&mut self) {
        let inputs = self.numbers.len() - self.blank.len();
        self.numbers[inputs..].copy_from_slice(&self.blank);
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
fn apply(numbers: &mut [Wide], pairs: &[[u32; 2]], operation: impl Fn(Wide, Wide) -> Wide) {
    for &[target, operand] in pairs {
        numbers[target as usize] = operation(numbers[target as usize], numbers[operand as usize]);
    }
}
