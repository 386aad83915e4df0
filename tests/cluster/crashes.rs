//! Nodes are killed, frozen and robbed of their disks.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::rig::program::NEVER_IDLE;
use crate::rig::{Cluster, Load, Node, Reader, rows_of_run};
use crate::support::eventually;

fn loaded(nodes: usize, seed: u64) -> (Cluster, String, Load) {
    let mut cluster = Cluster::new("--rows 2 --columns 2 --snapshot-interval 500ms");
    cluster.create_sources([3, 2]);
    cluster.grow(nodes);
    let (program, load) = cluster.put_under_load(NEVER_IDLE, seed);
    (cluster, program, load)
}

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}

#[derive(Clone, Copy, Debug)]
enum Moment {
    InCommit,
    InSnapshot,
    /// This long after the last kill, so often in the rebalance or the recovery that it caused.
    After(Duration),
}

/// `scripts/soak` runs this with many more kills.
#[test]
fn kills_lose_and_repeat_no_row() {
    let (kills, seed) = (number_from("KILLS", 6), number_from("SEED", 3));
    let mut dice = fastrand::Rng::with_seed(seed);
    let (mut cluster, program, load) = loaded(2, seed);
    for kill in 0..kills {
        let moment = match kill % 3 {
            0 => Moment::InCommit,
            1 => Moment::InSnapshot,
            _ => Moment::After(Duration::from_millis(dice.u64(..6_000))),
        };
        if !matches!(moment, Moment::After(_)) {
            cluster.await_settled();
            cluster.await_progress(&load);
        }
        let victim = cluster.nodes.remove(dice.usize(..2));
        println!("seed {seed}, kill {} of {kills}: {}, {moment:?}", kill + 1, victim.name);
        match moment {
            Moment::InCommit => victim.signal_in_commit(Signal::SIGKILL),
            Moment::InSnapshot => victim.signal_in_snapshot(Signal::SIGKILL),
            Moment::After(delay) => sleep(delay),
        }
        let successor = if dice.bool() { victim.name.clone() } else { cluster.new_name() };
        drop(victim);
        cluster.start(&successor);
    }
    let events = load.finish();
    let wanted = rows_of_run(&program, &events);
    cluster.assert_gives(&wanted);
    let written = Reader::uncommitted(&cluster.broker, &cluster.topic("matches")).read_to_end().len();
    println!("{} events, {} rows, {} more in aborted transactions", events.len(), wanted.len(), written - wanted.len());
}

#[test]
fn a_node_frozen_past_its_session_writes_nothing_visible_when_thawed() {
    let (mut cluster, program, load) = loaded(2, 4);
    // Each is frozen with a transaction under way, and wakes to find that the other has done its work.
    for freeze in [Node::signal_in_commit, Node::signal_in_snapshot] {
        let frozen = cluster.nodes.remove(0);
        freeze(&frozen, Signal::SIGSTOP);
        cluster.await_settled();
        cluster.await_progress(&load);
        frozen.signal(Signal::SIGCONT);
        cluster.nodes.push(frozen);
        cluster.await_settled();
        cluster.await_progress(&load);
    }
    cluster.assert_gives(&rows_of_run(&program, &load.finish()));
}

#[test]
fn an_empty_disk_recovers_from_snapshots_once_the_row_logs_are_trimmed() {
    let (mut cluster, program, load) = loaded(1, 5);
    // Past the events whose deadlines are still pending, so that no replay could bring those back.
    let row_logs = cluster.topic("rows");
    let early = cluster.broker.offsets(&row_logs);
    assert!(early.len() == 2 && early.iter().all(|held| held.end > 0), "{early:?}");
    eventually("every row log to be trimmed", || {
        sleep(Duration::from_millis(500));
        cluster.broker.offsets(&row_logs).iter().zip(&early).all(|(now, early)| now.start >= early.end).then_some(())
    });
    cluster.nodes.clear();
    cluster.grow(1);
    cluster.await_progress(&load);
    cluster.assert_gives(&rows_of_run(&program, &load.finish()));
}
