//! Shows a `MATCH_RECOGNIZE` as an automaton. It stands in for the patterns that only fetch the statement's events.

use surmise_lang::plan::{Query, Recognition, Target};
use surmise_matcher::{AutomatonView, Edge, Tag};

/// State 0 is the start, each position is a state, and the last state is the match. Preferred targets come first.
pub(super) fn view(query: &Query, recognition: &Recognition, subscriptions: Vec<Tag>) -> AutomatonView {
    let automaton = &recognition.automaton;
    let state_of = |target: &Target| match *target {
        Target::Position(position) => position as usize + 1,
        Target::Match | Target::MatchAtEnd => automaton.positions.len() + 1,
    };
    let edge = |from, label, targets: &[Target]| Edge {
        from,
        to: targets.iter().map(state_of).collect(),
        label,
        access: None,
    };
    let mut states = vec!["start".to_owned()];
    let mut edges = vec![edge(0, "any row, before it is tested".to_owned(), &automaton.first_targets)];
    for position in &automaton.positions {
        let variable = &recognition.variables[position.variable];
        let condition = variable.text.and_then(|text| query.constants[text].as_text()).unwrap_or("any row");
        let label = Vec::from_iter(condition.split_whitespace()).join(" ");
        edges.push(edge(states.len(), label, &position.targets));
        states.push(if position.is_excluded {
            format!("{{- {} -}}", variable.name)
        } else {
            variable.name.to_string()
        });
    }
    states.push("match".to_owned());
    AutomatonView { states, edges, merging: "MATCH_RECOGNIZE, with the preferred state first", subscriptions }
}
