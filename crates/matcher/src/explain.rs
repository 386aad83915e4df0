//! Describes a matcher's predicate groups and automata in CEPSL's words, for `surmise explain`.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::Value;
use surmise_lang::expr::{Expr, ExprPrinter};
use surmise_lang::plan::Connector;

use crate::access::AccessPredicate;
use crate::automaton::{Automaton, Condition, State, each_bit};
use crate::guard::Guard;
use crate::matcher::Matcher;
use crate::merge_policy::MergeScope;
use crate::subscription::Tag;

/// A predicate group: the subscriptions whose first steps have the same guard.
#[derive(Debug)]
pub struct PredicateGroupView {
    pub stream: String,
    /// The access predicates by which the index finds the group. With `None`, every event of the stream is tested.
    pub access: Option<String>,
    /// The part of the condition that is evaluated once for the whole group.
    pub guard: Option<String>,
    pub subscriptions: Vec<Tag>,
}

/// An automaton as a graph, with the subscriptions that share it.
#[derive(Debug)]
pub struct AutomatonView {
    /// The states' names. The first is the start, and the last is the match.
    pub states: Vec<String>,
    pub edges: Vec<Edge>,
    /// A phrase that says which runs are merged.
    pub merging: &'static str,
    pub subscriptions: Vec<Tag>,
}

/// What one member's event, or the deadline, does to a run in the state `from`.
#[derive(Debug)]
pub struct Edge {
    pub from: usize,
    /// The states in which new runs go on. If there are none, the edge ends the run.
    pub to: Vec<usize>,
    pub label: String,
    /// How the waiting index finds the runs for an event. It is `None` for the start state and for the deadline.
    pub access: Option<String>,
}

impl Matcher {
    pub fn predicate_groups(&self) -> impl Iterator<Item = PredicateGroupView> {
        self.predicate_groups.all.values().map(|group| {
            let Guard { automaton, constants, .. } = &group.guard;
            let condition = group.guard.condition();
            let labels = automaton.labels(condition, Some(constants));
            PredicateGroupView {
                stream: automaton.pattern.members[condition.member].input.name.to_string(),
                access: describe_scan(condition, constants, labels)
                    .or_else(|| describe_access(&condition.start_access, labels)),
                guard: conjunction(&condition.guard, labels),
                subscriptions: group.subscribers.iter().map(|(key, _)| self.subscribers[*key].tag).collect(),
            }
        })
    }

    /// Describes each automaton. Its constants are shown if only one subscription has it, and are numbered otherwise.
    pub fn automata(&self) -> Vec<AutomatonView> {
        let mut indices = HashMap::default();
        let mut groups = Vec::new();
        for subscriber in self.subscribers.values().filter(|subscriber| !subscriber.is_retired()) {
            let index = *indices.entry(Arc::as_ptr(&subscriber.automaton)).or_insert_with(|| {
                groups.push((subscriber, Vec::new()));
                groups.len() - 1
            });
            groups[index].1.push(subscriber.tag);
        }
        groups.into_iter().map(|(first, tags)| first.automaton.view(&first.constants, tags)).collect()
    }
}

impl Automaton {
    fn labels<'a>(&'a self, condition: &Condition, constants: Option<&'a [Value]>) -> ExprPrinter<'a> {
        ExprPrinter { schema: &self.pattern.members[condition.member].input.schema, pattern: &self.pattern, constants }
    }

    /// `constants` are those of the first subscription.
    fn view(&self, constants: &[Value], subscriptions: Vec<Tag>) -> AutomatonView {
        let match_state = self.states.len();
        let mut edges = Vec::new();
        for (from, state) in self.states.iter().enumerate() {
            for member in each_bit(state.wanted | state.forbidden | state.vetoed) {
                let condition = &self.conditions[member];
                let source = &self.pattern.members[member];
                let labels = self.labels(condition, (subscriptions.len() == 1).then_some(constants));
                let mut to = Vec::new();
                if let Some(transitions) =
                    state.step.filter(|_| state.wanted >> member & 1 == 1).map(|_| &self.transitions[state.position])
                {
                    to.extend(
                        transitions
                            .again
                            .iter()
                            .chain(transitions.yielding.as_ref().unwrap_or(&transitions.onward))
                            .chain(transitions.onward.iter().filter(|_| transitions.yielding.is_some()))
                            .copied()
                            .chain(transitions.accepts.then_some(match_state)),
                    );
                }
                let alias =
                    if source.label == source.input.name { String::new() } else { format!(" {}", source.label) };
                let where_clause =
                    conjunction(&source.conjuncts, labels).map_or(String::new(), |text| format!(" WHERE {text}"));
                let access = (from >= self.starts).then(|| self.describe_wait(state, condition, constants, labels));
                edges.push(Edge { from, to, label: format!("{}{alias}{where_clause}", source.input.name), access });
            }
            let mut add =
                |to, label: &str| edges.push(Edge { from, to: vec![to], label: label.to_owned(), access: None });
            if state.step.is_none() {
                add(match_state, if self.held == Some(from) { "no earlier start is left" } else { "the deadline" });
            }
            state.after_next.into_iter().for_each(|to| add(to, "any other event"));
            state.releases.iter().for_each(|&(_, to)| add(to, "UNTIL"));
        }
        let names = self.states.iter().enumerate().map(|(index, state)| match index {
            _ if index < self.starts => "start".to_owned(),
            _ if self.held == Some(index) => "await earlier starts".to_owned(),
            _ => self.describe_state(state),
        });
        let merging = match self.policy.scope {
            MergeScope::Never => "runs share their prefixes",
            _ if self.policy.only_long_runs => "alike runs are merged once they are long",
            MergeScope::WithinAStart if !self.uses_search() => "alike runs of one start are merged",
            MergeScope::WithinAStart | MergeScope::AcrossStarts => "alike runs are merged",
        };
        let states = names.chain(["match".to_owned()]).collect();
        AutomatonView { states, edges, merging, subscriptions }
    }

    fn describe_state(&self, state: &State) -> String {
        let Some(step) = state.step.map(|step| &self.pattern.steps[step]) else {
            return "await the deadline".to_owned();
        };
        let connector = match state.connector {
            Connector::Next => "NEXT",
            Connector::Then => "THEN",
            _ => "THEN ANY",
        };
        let members = self.pattern.members[step.members.clone()]
            .iter()
            .map(|member| member.label.as_str())
            .collect::<Vec<_>>()
            .join(", ");
        match step.repeat {
            Some(repeat) => format!(
                "{connector} {members}{{{},{}}}",
                repeat.min,
                repeat.max.map_or(String::new(), |max| max.to_string())
            ),
            None if step.all_of => format!("{connector} ALL OF ({members})"),
            None if step.members.len() > 1 => format!("{connector} ONE OF ({members})"),
            None => format!("{connector} {members}"),
        }
    }

    /// Says how the waiting index finds the runs that wait in `state` for `condition`.
    fn describe_wait(
        &self,
        state: &State,
        condition: &Condition,
        constants: &[Value],
        labels: ExprPrinter<'_>,
    ) -> String {
        let column = |index: usize| labels.show(&Expr::Column(index));
        let mut parts: Vec<_> = self.pattern.members[condition.member]
            .key
            .iter()
            .map(|part| format!("hash({} = the key)", part.text(&self.pattern.members[condition.member].input.schema)))
            .collect();
        if state.connector != Connector::Next && state.after_next.is_none() {
            parts.extend(
                condition
                    .joins
                    .iter()
                    .map(|(index, value)| format!("hash({} = {})", column(*index), labels.show(value))),
            );
            parts.extend(
                describe_scan(condition, constants, labels).or_else(|| describe_access(&condition.wait_access, labels)),
            );
            parts.extend(
                condition.threshold.iter().map(|threshold| {
                    format!("heap({} by {})", column(threshold.column), labels.show(&threshold.bound))
                }),
            );
        }
        if parts.is_empty() { "every event of the stream".to_owned() } else { parts.join(" and ") }
    }
}

fn conjunction(parts: &[Expr], labels: ExprPrinter<'_>) -> Option<String> {
    let show = |part: &Expr| {
        if matches!(part, Expr::Or(_)) && parts.len() > 1 { labels.show_operand(part) } else { labels.show(part) }
    };
    (!parts.is_empty()).then(|| parts.iter().map(show).collect::<Vec<_>>().join(" AND "))
}

/// Names the columns that the text index scans for the condition, or returns `None` if that index does not serve it.
fn describe_scan(condition: &Condition, constants: &[Value], labels: ExprPrinter<'_>) -> Option<String> {
    let plan = condition.text_plan.as_deref()?;
    let mut columns = BTreeSet::new();
    plan.prefilter(constants)?.for_each_test(&mut |atom| columns.extend([atom.column]));
    let names: Vec<_> = columns.into_iter().map(|column| labels.show(&Expr::Column(column))).collect();
    let compared = describe_access(std::slice::from_ref(&plan.access), labels);
    Some(format!("scan({}){}", names.join(", "), compared.map_or(String::new(), |text| format!(" and {text}"))))
}

fn describe_access(predicates: &[AccessPredicate], labels: ExprPrinter<'_>) -> Option<String> {
    let column = |index: usize| labels.show(&Expr::Column(index));
    let describe = |predicate: &AccessPredicate| {
        let equal = predicate
            .equalities
            .iter()
            .map(|(index, value)| format!("hash({} = {})", column(*index), labels.show(value)));
        let in_list = predicate
            .in_list
            .map(|(index, list)| format!("hash({} IN {})", column(index), labels.show(&Expr::Constant(list))));
        let ranges = predicate.ranges.iter().map(|range| {
            let lower: String = range.lower.iter().map(|bound| format!(" from {}", labels.show(bound))).collect();
            let upper: String = range.upper.iter().map(|bound| format!(" up to {}", labels.show(bound))).collect();
            let margin = if range.margin > 0.0 { format!(", give or take {}", range.margin) } else { String::new() };
            format!("range({}{lower}{upper}{margin})", column(range.column))
        });
        equal.chain(in_list).chain(ranges).collect::<Vec<_>>().join(" and ")
    };
    Some(predicates.iter().map(describe).collect::<Vec<_>>().join(", or ")).filter(|text| !text.is_empty())
}
