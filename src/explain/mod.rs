//! `surmise explain`: shows what a program compiles to, as text or as a Graphviz graph. The output has the matchers'
//! predicate groups, which it calls clusters, their automata, and the constraint graph of each `TIMING`.

mod constraint_graph;
mod recognition;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use surmise_engine::{Budget, Engine, Output, Statement};
use surmise_event::StreamId;
use surmise_lang::plan;
use surmise_matcher::{AutomatonView, Matcher, PredicateGroupView, Tag};

use crate::failure::{Failure, count_noun};
use crate::program::Program;
use constraint_graph::ConstraintGraph;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file of CEPSL statements
    program: PathBuf,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Show only this statement, and those that it reads. May be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    /// For Graphviz: surmise explain --format dot PROGRAM | dot -Tsvg
    #[value(alias = "graphviz")]
    Dot,
}

/// A list of statements shows this many names, and then counts the rest.
const MAX_NAMES_SHOWN: usize = 8;

/// What an engine's matchers hold after the program has been applied, in order of first statement.
struct Explanation<'a> {
    statements: BTreeMap<StreamId, &'a Statement>,
    predicate_groups: Vec<PredicateGroupView>,
    automata: Vec<AutomatonView>,
}

pub(crate) fn explain(arguments: &Arguments) -> Result<(), Failure> {
    let mut program = Program::load(&arguments.program)?;
    program.retain_needed(&arguments.only)?;
    let mut engine = Engine::new(Budget::default());
    engine.apply(&program.change, &mut Output::default());
    let mut explanation = Explanation {
        statements: program.change.added.iter().map(|statement| (statement.id, &**statement)).collect(),
        predicate_groups: engine.matchers().flat_map(Matcher::predicate_groups).collect(),
        automata: engine.matchers().flat_map(Matcher::automata).collect(),
    };
    explanation.show_recognitions();
    explanation.predicate_groups.sort_by_key(|group| group.subscriptions[0]);
    explanation.automata.sort_by_key(|automaton| automaton.subscriptions[0]);
    let mut out = BufWriter::new(io::stdout().lock());
    match arguments.format {
        Format::Text => explanation.write_text(&mut out),
        Format::Dot => explanation.write_dot(&mut out),
    }
    .and_then(|()| out.flush())
    .map_err(Failure::from_output_error)
}

impl Explanation<'_> {
    /// Gives each `MATCH_RECOGNIZE` its own automaton, in place of those of its patterns.
    fn show_recognitions(&mut self) {
        let recognition_of = |id: &StreamId| {
            let query = self.statements[id].query()?;
            Some((query, query.template.recognition()?))
        };
        for group in &mut self.predicate_groups {
            group.subscriptions.retain(|tag| tag.pattern == 0 || recognition_of(&tag.statement).is_none());
        }
        for automaton in &mut self.automata {
            automaton.subscriptions.retain(|tag| recognition_of(&tag.statement).is_none());
        }
        self.predicate_groups.retain(|group| !group.subscriptions.is_empty());
        self.automata.retain(|automaton| !automaton.subscriptions.is_empty());
        self.automata.extend(self.statements.keys().filter_map(|&statement| {
            let (query, plan) = recognition_of(&statement)?;
            Some(recognition::view(query, plan, vec![Tag { statement, pattern: 0 }]))
        }));
    }

    /// Lists the names of the statements that the tags belong to.
    fn names(&self, tags: &[Tag]) -> String {
        let named: Vec<_> =
            tags.iter().take(MAX_NAMES_SHOWN).map(|tag| self.statements[&tag.statement].name()).collect();
        match tags.len() - named.len() {
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        }
    }

    /// A short note on how the automaton holds its runs, or, if it has one step and serves only one pattern, on what
    /// its events are used for.
    fn remark(&self, automaton: &AutomatonView) -> &'static str {
        let tag = automaton.subscriptions[0];
        let Some(template) = self.statements[&tag.statement].query().map(|query| &*query.template) else { return "" };
        let pattern = &template.patterns[usize::from(tag.pattern)];
        match pattern.purpose {
            _ if !pattern.is_filter() || template.recognition().is_some() => automaton.merging,
            _ if automaton.subscriptions.len() > 1 => "one step, so it holds no runs",
            plan::Purpose::Lookup { .. } => "the latest of its events are looked up",
            plan::Purpose::Precedent { .. } => "its events keep later ones from starting",
            plan::Purpose::Output => template.output.describe_pattern(tag.pattern.into()),
        }
    }

    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let subscriptions = self.statements.values().filter(|statement| statement.query().is_some()).count();
        let automata = if self.automata.len() == 1 {
            "1 automaton".to_owned()
        } else {
            format!("{} automata", self.automata.len())
        };
        writeln!(
            out,
            "{} in {}, on {automata}",
            count_noun(subscriptions as u64, "subscription"),
            count_noun(self.predicate_groups.len() as u64, "cluster")
        )?;
        for (number, group) in (1..).zip(&self.predicate_groups) {
            writeln!(out, "\ncluster {number}, on {}", group.stream)?;
            writeln!(
                out,
                "  access predicate: {}",
                group.access.as_deref().unwrap_or("none, so it sees every event of the stream")
            )?;
            writeln!(out, "  evaluated once:   {}", group.guard.as_deref().unwrap_or("nothing"))?;
            writeln!(out, "  starts:           {}", self.names(&group.subscriptions))?;
        }
        for (number, automaton) in (1..).zip(&self.automata) {
            writeln!(
                out,
                "\nautomaton {number}, for {} ({})",
                self.names(&automaton.subscriptions),
                self.remark(automaton)
            )?;
            write_states(automaton, out)?;
        }
        self.constraint_graphs().try_for_each(|graph| graph.write_text(out))
    }

    fn constraint_graphs(&self) -> impl Iterator<Item = ConstraintGraph<'_>> {
        self.statements.values().filter_map(|statement| ConstraintGraph::of(statement))
    }

    /// Writes each automaton as a subgraph, and each predicate group as a box that points to the automata that it
    /// starts.
    fn write_dot(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "digraph surmise {{\n  rankdir=LR;\n  node [fontname=Helvetica];\n  edge [fontname=Helvetica, fontsize=11];"
        )?;
        let mut automaton_of = BTreeMap::new();
        for (number, automaton) in self.automata.iter().enumerate() {
            automaton_of.extend(automaton.subscriptions.iter().map(|tag| (*tag, number)));
            writeln!(
                out,
                "  subgraph cluster_{number} {{\n    label={};",
                quoted(&self.names(&automaton.subscriptions))
            )?;
            for (state, name) in automaton.states.iter().enumerate() {
                let rings = if state + 1 == automaton.states.len() { 2 } else { 1 };
                writeln!(out, "    a{number}_{state} [label={}, peripheries={rings}];", quoted(name))?;
            }
            for edge in &automaton.edges {
                let from = edge.from;
                let label = quoted(&edge.label);
                for to in &edge.to {
                    writeln!(out, "    a{number}_{from} -> a{number}_{to} [label={label}];")?;
                }
                if edge.to.is_empty() {
                    writeln!(out, "    a{number}_end [label=\"the run ends\", shape=plaintext];")?;
                    writeln!(out, "    a{number}_{from} -> a{number}_end [label={label}, style=dashed];")?;
                }
            }
            writeln!(out, "  }}")?;
        }
        for (number, group) in self.predicate_groups.iter().enumerate() {
            let label = format!("{}\n{}", group.stream, group.access.as_deref().unwrap_or("every event"));
            writeln!(out, "  c{number} [label={}, shape=box];", quoted(&label))?;
            let mut started: Vec<_> = group.subscriptions.iter().map(|tag| automaton_of[tag]).collect();
            started.sort_unstable();
            started.dedup();
            for automaton in started {
                writeln!(out, "  c{number} -> a{automaton}_0;")?;
            }
        }
        self.constraint_graphs().enumerate().try_for_each(|(number, graph)| graph.write_dot(number, out))?;
        writeln!(out, "}}")
    }
}

/// Writes each state of an automaton with the edges that leave it. The last state is the match.
fn write_states(automaton: &AutomatonView, out: &mut impl Write) -> io::Result<()> {
    let target =
        |&to: &usize| if to + 1 == automaton.states.len() { "match".to_owned() } else { format!("state {to}") };
    for edges in automaton.edges.chunk_by(|a, b| a.from == b.from) {
        writeln!(out, "  state {}: {}", edges[0].from, automaton.states[edges[0].from])?;
        for edge in edges {
            let targets = edge.to.iter().map(target).collect::<Vec<_>>().join(", ");
            let targets = if targets.is_empty() { "the run ends" } else { &targets };
            writeln!(out, "    on {} -> {targets}", edge.label)?;
            if let Some(access) = &edge.access {
                writeln!(out, "      found by {access}")?;
            }
        }
    }
    Ok(())
}

/// Quotes a Graphviz label. Graphviz reads backslash escapes and HTML entities even between quotes.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n"))
}
