//! Tests that a derived row has the same position in the order of events as in `surmise run`, even when it crosses
//! between nodes.

use nix::sys::signal::Signal;
use regex::Regex;

use crate::rig::Cluster;
use crate::support::LiveCase;

/// Appends the number to the names of the case's streams and statements, so that all cases can share a cluster.
fn numbered(mut case: LiveCase, number: usize) -> LiveCase {
    let mut names = case.statements();
    for (stream, _) in &mut case.inputs {
        names.push(stream.clone());
        *stream = format!("{stream}_{number}");
    }
    let any_name = Regex::new(&format!(r"\b({})\b", names.join("|"))).unwrap();
    case.program = any_name.replace_all(&case.program, format!("${{1}}_{number}")).into_owned();
    case
}

#[test]
fn the_cases_give_the_rows_of_run_across_a_handover_and_a_kill() {
    let cases = Vec::from_iter(LiveCase::all().into_iter().enumerate().map(|(number, case)| numbered(case, number)));
    let mut cluster = Cluster::new("--rows 2 --columns 2");
    for (stream, _) in cases.iter().flat_map(|case| &case.inputs) {
        cluster.broker.create_topic(&cluster.topic(stream), 1);
    }
    cluster.add_nodes(2);
    let programs = Vec::from_iter(cases.iter().map(|case| case.live_program(&cluster.topic(""))));
    for (case, program) in cases.iter().zip(&programs) {
        cluster.nodes[0].create(program);
        case.publish_half(&cluster.nodes[0], false);
    }
    assert_eq!(cluster.nodes.remove(0).stop(), 0);
    cluster.add_nodes(1);
    cluster.nodes.remove(0).signal(Signal::SIGKILL);
    cluster.add_nodes(1);
    for (case, program) in cases.iter().zip(&programs) {
        case.publish_half(&cluster.nodes[0], true);
        case.assert_rows_of_run(&cluster.nodes[1], program);
    }
}
