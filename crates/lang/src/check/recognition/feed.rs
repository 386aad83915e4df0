//! Makes the patterns by which a `MATCH_RECOGNIZE` gets its rows from the matcher.
//!
//! Where it can, the statement is **gated**: it gets only the events that may start a match, and those of the same key
//! that follow within `WITHIN`. The shared index then spares it all other events.

use surmise_event::{Formula, StableHasher, Value};

use crate::expr::Expr;
use crate::plan::{
    ComputedKey, Connector, Emit, KeyPart, Member, Pattern, Read, Recognition, RowsPerMatch, Target, VariableSet,
};

/// The variables that a match can begin with.
fn first_variables(recognition: &Recognition) -> VariableSet {
    let automaton = &recognition.automaton;
    automaton.first_targets.iter().fold(0, |set, target| match *target {
        Target::Position(position) => set | 1 << automaton.positions[position as usize].variable,
        Target::Match | Target::MatchAtEnd => set,
    })
}

/// The slot and the shift of each navigation, with the variable in whose condition it stands.
fn navigations(recognition: &Recognition) -> impl Iterator<Item = (Option<usize>, Option<usize>, i32)> {
    let variables = recognition.variables.iter().enumerate();
    let conditions = variables.flat_map(|(index, variable)| variable.conjuncts.iter().map(move |it| (Some(index), it)));
    let readings = conditions.chain(recognition.measures.iter().map(|measure| (None, measure)));
    readings.flat_map(|(variable, reading)| {
        reading.accessors.iter().filter_map(move |accessor| match accessor.read {
            Read::Row { slot, shift, .. } => Some((variable, slot, shift)),
            _ => None,
        })
    })
}

/// How many rows before a match's first can be read.
pub(super) fn lookbehind(recognition: &Recognition) -> u32 {
    let first = first_variables(recognition);
    let reach = |(variable, slot, shift): (Option<usize>, Option<usize>, i32)| {
        let follows_a_row = slot.is_none() && variable.is_some_and(|variable| first >> variable & 1 == 0);
        (-shift - i32::from(follows_a_row)).max(0) as u32
    };
    navigations(recognition).map(reach).max().unwrap_or(0)
}

/// The conjuncts that every row which starts a match satisfies. `None` if rows outside the matches can matter.
fn gate(recognition: &Recognition) -> Option<Vec<Expr>> {
    let automaton = &recognition.automaton;
    let mut later_targets = automaton.positions.iter().flat_map(|position| &position.targets);
    if recognition.lookbehind > 0
        || recognition.rows_per_match == RowsPerMatch::AllAndUnmatched
        || automaton.first_targets != automaton.start_targets
        || automaton.first_targets.iter().any(|target| !matches!(target, Target::Position(_)))
        || later_targets.any(|target| *target == Target::MatchAtEnd)
        || navigations(recognition).any(|(.., shift)| shift > 0)
    {
        return None;
    }
    let first = first_variables(recognition);
    let mut guards = Vec::new();
    for (_, variable) in recognition.variables.iter().enumerate().filter(|(index, _)| first >> index & 1 == 1) {
        let parts = variable.conjuncts.iter().map(|part| &part.expr);
        let guard = Vec::from_iter(parts.filter(|part| !part.reads_slots()).cloned());
        guards.push(Some(guard).filter(|guard| !guard.is_empty())?);
    }
    if guards.len() > 1 { Some(vec![Expr::Or(guards.into_iter().map(Expr::And).collect())]) } else { guards.pop() }
}

/// A key part in which null is a value like any other. An empty list stands for it, since no key has that type.
fn nullable(part: KeyPart, member: &Member) -> KeyPart {
    let schema = &member.input.schema;
    let (kind, text, inputs) = (part.kind(schema), part.text(schema).into(), part.columns().to_vec());
    let hash = StableHasher::default().text("nullable").number(part.stable_hash()).finish();
    let formula = Formula::new(hash, inputs, move |columns| match part.value(columns).into_owned() {
        Value::Null => Value::List([].into()),
        value => value,
    });
    KeyPart::Computed(Box::new(ComputedKey { formula, kind, text }))
}

/// The last event of each match of these patterns is a row. Under a gate, both patterns may end in the same event.
pub(super) fn patterns(recognition: &Recognition, member: &Member, may_be_gated: bool) -> Vec<Pattern> {
    let key = member.key.iter().map(|part| nullable(part.clone(), member)).collect();
    let any = Member { key, ..member.clone() };
    let Some(conjuncts) = gate(recognition).filter(|_| may_be_gated) else { return vec![Pattern::of_one(any)] };
    let opener = Member { conjuncts, ..any.clone() };
    let followers = Pattern { emit: Emit::Latest, ..Pattern::of_each(Connector::ThenAny, vec![opener.clone(), any]) };
    vec![Pattern::of_one(opener), followers]
}
