//! Tests that no row is lost or repeated when nodes are killed, are frozen or lose their disks.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::rig::program::NEVER_IDLE;
use crate::rig::{Cluster, Load, Node, Reader, rows_of_run};
use crate::support::eventually;

/// Starts a cluster under load. Also returns the text of its program.
fn start_under_load(nodes: usize, seed: u64) -> (Cluster, String, Load) {
    let mut cluster = Cluster::new("--rows 2 --columns 2 --snapshot-interval 500ms");
    cluster.create_sources([3, 2]);
    cluster.add_nodes(nodes);
    let (program, load) = cluster.put_under_load(NEVER_IDLE, seed);
    (cluster, program, load)
}

fn number_from_env(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}

/// When a node is killed.
#[derive(Clone, Copy, Debug)]
enum KillMoment {
    InCommit,
    InSnapshot,
    /// This long after the last kill, so often in the rebalance or the recovery that it caused.
    After(Duration),
}

/// `scripts/soak` runs this with many more kills.
#[test]
fn kills_lose_and_repeat_no_row() {
    let kills = number_from_env("KILLS", 6);
    let seed = number_from_env("SEED", 3);
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut cluster, program, load) = start_under_load(2, seed);
    for kill in 0..kills {
        let moment = match kill % 3 {
            0 => KillMoment::InCommit,
            1 => KillMoment::InSnapshot,
            _ => KillMoment::After(Duration::from_millis(rng.u64(..6_000))),
        };
        if !matches!(moment, KillMoment::After(_)) {
            cluster.await_settled();
            cluster.await_latest_rows(&load);
        }
        let victim = cluster.nodes.remove(rng.usize(..2));
        println!("seed {seed}, kill {} of {kills}: {}, {moment:?}", kill + 1, victim.name);
        match moment {
            KillMoment::InCommit => victim.signal_in_commit(Signal::SIGKILL),
            KillMoment::InSnapshot => victim.signal_in_snapshot(Signal::SIGKILL),
            KillMoment::After(delay) => sleep(delay),
        }
        let successor = if rng.bool() { victim.name.clone() } else { cluster.new_name() };
        drop(victim);
        cluster.start(&successor);
    }
    let events = load.finish();
    let wanted = rows_of_run(&program, &events);
    cluster.finish_and_assert_rows(&wanted);
    let written = Reader::uncommitted(&cluster.broker, &cluster.topic("matches")).read_to_end().len();
    println!("{} events, {} rows, {} more in aborted transactions", events.len(), wanted.len(), written - wanted.len());
}

#[test]
fn a_node_frozen_past_its_session_writes_nothing_visible_when_thawed() {
    let (mut cluster, program, load) = start_under_load(2, 4);
    // Each node is frozen with a transaction under way, and wakes to find that the other has taken over its work.
    for freeze in [Node::signal_in_commit, Node::signal_in_snapshot] {
        let frozen = cluster.nodes.remove(0);
        freeze(&frozen, Signal::SIGSTOP);
        cluster.await_settled();
        cluster.await_latest_rows(&load);
        frozen.signal(Signal::SIGCONT);
        cluster.nodes.push(frozen);
        cluster.await_settled();
        cluster.await_latest_rows(&load);
    }
    cluster.finish_and_assert_rows(&rows_of_run(&program, &load.finish()));
}

#[test]
fn an_empty_disk_recovers_from_snapshots_once_the_shard_logs_are_trimmed() {
    let (mut cluster, program, load) = start_under_load(1, 5);
    // The logs must be trimmed past the events whose deadlines are still pending, so that only a snapshot can restore
    // those.
    let shard_logs = cluster.topic("rows");
    let early = cluster.broker.offsets(&shard_logs);
    assert!(early.len() == 2 && early.iter().all(|range| range.end > 0), "{early:?}");
    eventually("every shard log to be trimmed", || {
        sleep(Duration::from_millis(500));
        cluster.broker.offsets(&shard_logs).iter().zip(&early).all(|(now, early)| now.start >= early.end).then_some(())
    });
    cluster.nodes.clear();
    cluster.add_nodes(1);
    cluster.await_latest_rows(&load);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &load.finish()));
}
