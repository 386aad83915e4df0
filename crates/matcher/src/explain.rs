//! Describes the clusters and automata that a matcher really has, in CEPSL's words.

use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::Value;
use surmise_lang::expr::{Expr, Labels};
use surmise_lang::plan::Connector;

use crate::access::Access;
use crate::automaton::{Automaton, State, Test, each_bit};
use crate::matcher::Matcher;
use crate::merging::Merging;
use crate::subscription::Tag;

/// Subscriptions that the same condition starts.
#[derive(Debug)]
pub struct ClusterView {
    pub stream: String,
    /// What the index looks up. With none, every event of the stream is tested.
    pub access: Option<String>,
    pub guard: Option<String>,
    pub subscriptions: Vec<Tag>,
}

#[derive(Debug)]
pub struct AutomatonView {
    /// The first is the start, and the last the match.
    pub states: Vec<String>,
    pub edges: Vec<Edge>,
    pub merging: &'static str,
    pub subscriptions: Vec<Tag>,
}

#[derive(Debug)]
pub struct Edge {
    pub from: usize,
    /// Where runs go on. With none, the edge ends the run.
    pub to: Vec<usize>,
    pub label: String,
    /// How an event finds the runs that wait for it.
    pub access: Option<String>,
}

impl Matcher {
    pub fn clusters(&self) -> impl Iterator<Item = ClusterView> {
        self.clusters.all.values().map(|cluster| {
            let labels = cluster.automaton.labels(cluster.test(), Some(&cluster.constants));
            let test = cluster.test();
            ClusterView {
                stream: cluster.automaton.pattern.members[cluster.member].input.name.to_string(),
                access: describe_access(&test.start_access, labels),
                guard: conjunction(&test.guard, labels),
                subscriptions: cluster.subscribers.iter().map(|(key, _)| self.subscribers[*key].tag).collect(),
            }
        })
    }

    /// Constants are shown where one subscription has the automaton to itself, and else numbered.
    pub fn automata(&self) -> Vec<AutomatonView> {
        let mut places = HashMap::default();
        let mut groups = Vec::new();
        for subscriber in self.subscribers.values().filter(|subscriber| !subscriber.is_retired()) {
            let place = *places.entry(Arc::as_ptr(&subscriber.automaton)).or_insert_with(|| {
                groups.push((subscriber, Vec::new()));
                groups.len() - 1
            });
            groups[place].1.push(subscriber.tag);
        }
        groups
            .into_iter()
            .map(|(first, tags)| first.automaton.view((tags.len() == 1).then_some(&first.constants), tags))
            .collect()
    }
}

impl Automaton {
    fn labels<'a>(&'a self, test: &Test, constants: Option<&'a [Value]>) -> Labels<'a> {
        Labels { schema: &self.pattern.members[test.member].input.schema, pattern: &self.pattern, constants }
    }

    fn view(&self, constants: Option<&[Value]>, subscriptions: Vec<Tag>) -> AutomatonView {
        let matched = self.states.len();
        let mut edges = Vec::new();
        for (from, state) in self.states.iter().enumerate() {
            for member in each_bit(state.wanted | state.forbidden) {
                let test = &self.tests[member];
                let written = &self.pattern.members[member];
                let labels = self.labels(test, constants);
                let mut to = Vec::new();
                if let Some(exits) =
                    state.step.filter(|_| state.wanted >> member & 1 == 1).map(|step| &self.exits[step])
                {
                    to.extend(exits.again.iter().chain(&exits.onward).copied().chain(exits.accepts.then_some(matched)));
                }
                let alias =
                    if written.label == written.input.name { String::new() } else { format!(" {}", written.label) };
                let condition = conjunction(&written.conjuncts, labels)
                    .map_or(String::new(), |condition| format!(" WHERE {condition}"));
                let access = (from > 0).then(|| self.describe_wait(state, test, labels));
                edges.push(Edge { from, to, label: format!("{}{alias}{condition}", written.input.name), access });
            }
            if state.step.is_none() {
                edges.push(Edge { from, to: vec![matched], label: "the deadline".to_owned(), access: None });
            }
        }
        let names = self.states[1..].iter().map(|state| self.describe_state(state));
        let merging = match self.policy.merging {
            Merging::Never => "runs share their prefixes",
            _ if self.policy.only_long_runs => "alike runs are merged once they are long",
            Merging::WithinAStart if !self.searches() => "alike runs of one start are merged",
            Merging::WithinAStart | Merging::AcrossStarts => "alike runs are merged",
        };
        let states = ["start".to_owned()].into_iter().chain(names).chain(["match".to_owned()]).collect();
        AutomatonView { states, edges, merging, subscriptions }
    }

    fn describe_state(&self, state: &State) -> String {
        let Some(step) = state.step.map(|step| &self.pattern.steps[step]) else {
            return "await the deadline".to_owned();
        };
        let connector = match state.connector {
            Connector::Next => "NEXT",
            Connector::Then => "THEN",
            Connector::ThenAny | Connector::ThenNot => "THEN ANY",
        };
        let members = self.pattern.members[step.members.clone()]
            .iter()
            .map(|member| member.label.as_str())
            .collect::<Vec<_>>()
            .join(", ");
        match step.repeat {
            Some(repeat) => format!(
                "{connector} {members}{{{},{}}}",
                repeat.least,
                repeat.most.map_or(String::new(), |most| most.to_string())
            ),
            None if step.all_of => format!("{connector} ALL OF ({members})"),
            None if step.members.len() > 1 => format!("{connector} ONE OF ({members})"),
            None => format!("{connector} {members}"),
        }
    }

    fn describe_wait(&self, state: &State, test: &Test, labels: Labels<'_>) -> String {
        let column = |index: usize| labels.show(&Expr::Column(index));
        let mut parts: Vec<_> = self.pattern.members[test.member]
            .key
            .iter()
            .map(|&index| format!("hash({} = the key)", column(index)))
            .collect();
        if state.connector != Connector::Next {
            parts.extend(
                test.joins.iter().map(|(index, value)| format!("hash({} = {})", column(*index), labels.show(value))),
            );
            parts.extend(describe_access(&test.wait_access, labels));
            parts.extend(
                test.threshold.iter().map(|threshold| {
                    format!("heap({} by {})", column(threshold.column), labels.show(&threshold.bound))
                }),
            );
        }
        if parts.is_empty() { "every event of the stream".to_owned() } else { parts.join(" and ") }
    }
}

fn conjunction(parts: &[Expr], labels: Labels<'_>) -> Option<String> {
    let show = |part: &Expr| {
        if matches!(part, Expr::Or(_)) && parts.len() > 1 { labels.nested(part) } else { labels.show(part) }
    };
    (!parts.is_empty()).then(|| parts.iter().map(show).collect::<Vec<_>>().join(" AND "))
}

fn describe_access(ways: &[Access], labels: Labels<'_>) -> Option<String> {
    let column = |index: usize| labels.show(&Expr::Column(index));
    let describe = |way: &Access| {
        let equal =
            way.equalities.iter().map(|(index, value)| format!("hash({} = {})", column(*index), labels.show(value)));
        let listed = way
            .listed
            .map(|(index, list)| format!("hash({} IN {})", column(index), labels.show(&Expr::Constant(list))));
        let ranges = way.ranges.iter().map(|range| {
            let lower: String = range.lower.iter().map(|bound| format!(" from {}", labels.show(bound))).collect();
            let upper: String = range.upper.iter().map(|bound| format!(" up to {}", labels.show(bound))).collect();
            format!("range({}{lower}{upper})", column(range.column))
        });
        equal.chain(listed).chain(ranges).collect::<Vec<_>>().join(" and ")
    };
    Some(ways.iter().map(describe).collect::<Vec<_>>().join(", or ")).filter(|text| !text.is_empty())
}
