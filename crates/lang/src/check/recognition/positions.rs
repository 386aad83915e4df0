//! Makes the position automaton of a row pattern.

use crate::plan::regular::{Program, Regular, TooLarge};
use crate::plan::{Position, RowAutomaton, Target};
use crate::syntax::ast::Name;
use crate::syntax::recognition::RowPattern;

#[derive(Clone, Copy)]
enum Anchor {
    Start,
    End,
}

/// A position is a variable, and whether its rows are excluded.
type RowProgram = Program<(usize, bool), Anchor>;

pub(super) fn compile(pattern: &RowPattern, variable_of: &dyn Fn(&Name) -> usize) -> Result<RowAutomaton, TooLarge> {
    let mut program = Program::of(&regular(pattern, false, variable_of))?;
    let mut positions = Vec::new();
    for ((variable, is_excluded), next) in program.positions.clone() {
        positions.push(Position { variable, is_excluded, targets: targets(&mut program, next, false)? });
    }
    let (first_targets, start_targets) = (targets(&mut program, 0, true)?, targets(&mut program, 0, false)?);
    Ok(RowAutomaton { first_targets, start_targets, positions })
}

fn regular(
    pattern: &RowPattern,
    is_excluded: bool,
    variable_of: &dyn Fn(&Name) -> usize,
) -> Regular<(usize, bool), Anchor> {
    let each = |parts: &[RowPattern]| parts.iter().map(|part| regular(part, is_excluded, variable_of)).collect();
    match *pattern {
        RowPattern::Variable(ref name) => Regular::Position((variable_of(name), is_excluded)),
        RowPattern::Start => Regular::Mark(Anchor::Start),
        RowPattern::End(_) => Regular::Mark(Anchor::End),
        RowPattern::Excluded(ref inner) => regular(&inner.value, true, variable_of),
        RowPattern::Sequence(ref parts) => Regular::Sequence(each(parts)),
        RowPattern::Alternation(ref parts) => Regular::Alternation(each(parts)),
        RowPattern::Permutation(ref parts) => Regular::Permutation(each(parts)),
        RowPattern::Repeat { ref body, min, max, is_greedy } => {
            Regular::Repeat { body: Box::new(regular(body, is_excluded, variable_of)), min, max, is_greedy }
        }
    }
}

fn targets(program: &mut RowProgram, instruction: usize, is_at_start: bool) -> Result<Vec<Target>, TooLarge> {
    let pass = |is_at_end, anchor| match anchor {
        Anchor::Start => is_at_start.then_some(is_at_end),
        Anchor::End => Some(true),
    };
    let mut targets = Vec::new();
    for reached in program.walk(instruction, false, pass)? {
        match reached {
            (Some(position), false) => targets.push(Target::Position(position as u32)),
            (Some(_), true) => {}
            (None, true) => targets.push(Target::MatchAtEnd),
            // Nothing that is less preferred than a match can win.
            (None, false) => {
                targets.push(Target::Match);
                break;
            }
        }
    }
    Ok(targets)
}
