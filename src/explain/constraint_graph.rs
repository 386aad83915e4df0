//! The part of `surmise explain` that shows a `TIMING`'s constraint graph. Its nodes are the statement's roles, and
//! each edge is a bound on the time between two roles' events.

use std::io::{self, Write};

use surmise_engine::Statement;
use surmise_event::Duration;
use surmise_lang::plan::{Edge, Member, Output, Pruned, Timing};

use crate::explain::quoted;

/// A view of one `TIMING` statement, for printing.
pub(crate) struct ConstraintGraph<'a> {
    name: &'a str,
    roles: &'a [Member],
    timing: &'a Timing,
}

impl<'a> ConstraintGraph<'a> {
    /// Returns `None` if the statement is not a `TIMING`.
    pub(crate) fn of(statement: &'a Statement) -> Option<Self> {
        let template = &statement.query()?.template;
        let Output::Timing(timing) = &template.output else { return None };
        Some(Self { name: statement.name(), roles: &template.patterns[0].members, timing })
    }

    pub(crate) fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nconstraint graph of {}", self.name)?;
        for edge in &self.timing.edges {
            let pruned = match edge.pruned {
                None => "",
                Some(Pruned::Longer) => " (pruned: another is never longer)",
                Some(Pruned::Preempted) => " (pruned: a part of it is violated first)",
            };
            let from = &self.roles[edge.from].label;
            let to = &self.roles[edge.to].label;
            writeln!(out, "  {from} -> {to}: {}, {}{pruned}", format_window(edge), self.origin(edge))?;
        }
        Ok(())
    }

    /// Writes a Graphviz subgraph, in which implied edges are dashed and pruned ones are grey. `number` makes its ids
    /// unique in the whole graph.
    pub(crate) fn write_dot(&self, number: usize, out: &mut impl Write) -> io::Result<()> {
        let title = quoted(&format!("constraint graph of {}", self.name));
        writeln!(out, "  subgraph cluster_timing_{number} {{\n    label={title};")?;
        for (index, role) in self.roles.iter().enumerate() {
            writeln!(out, "    t{number}_{index} [label={}];", quoted(&role.label))?;
        }
        for edge @ Edge { from, to, .. } in &self.timing.edges {
            let label = quoted(&format!("{}\n{}", format_window(edge), self.origin(edge)));
            let style = if edge.path.len() > 1 { ", style=dashed" } else { "" };
            let colour = if edge.pruned.is_some() { ", color=grey, fontcolor=grey" } else { "" };
            writeln!(out, "    t{number}_{from} -> t{number}_{to} [label={label}{style}{colour}];")?;
        }
        writeln!(out, "  }}")
    }

    /// Names the constraints that an edge comes from.
    fn origin(&self, edge: &Edge) -> String {
        let names: Vec<_> = edge.path.iter().map(|&index| self.timing.constraints[index].name.as_str()).collect();
        format!("{} {}", if names.len() == 1 { "from" } else { "implied by" }, names.join(", "))
    }
}

fn format_window(edge: &Edge) -> String {
    let min = format_micros(edge.window.min);
    let max = format_micros(edge.window.max);
    if min == max { max } else { format!("{min} to {max}") }
}

fn format_micros(micros: i64) -> String {
    match micros.unsigned_abs() {
        magnitude if magnitude < 1_000 || magnitude.is_multiple_of(1_000_000) => {
            Duration::from_micros(micros).to_string()
        }
        ..1_000_000 => format!("{}ms", micros as f64 / 1e3),
        _ => format!("{}s", micros as f64 / 1e6),
    }
}
