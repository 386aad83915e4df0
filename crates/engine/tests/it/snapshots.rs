//! Snapshots that must be refused.

use surmise_engine::{Budget, Cell, Engine, Grid, Output, RestoreError};

use crate::rig::Rig;

const STATEMENTS: &str = "
    CREATE SUBSCRIPTION rise AS SELECT a.x FROM s a THEN ANY s b+ WHERE x > a.x THEN NOT s n PARTITION BY key WITHIN 1m;
    CREATE SUBSCRIPTION mean AS SELECT AVG(x) AS mean FROM s PARTITION BY key WINDOW SLIDING(1m);";

/// It has runs, windows, and events that wait for a mark.
fn busy() -> (Rig, Vec<u8>) {
    let mut rig = Rig::new(STATEMENTS);
    (0..12).for_each(|n| rig.push(n, n % 2, n % 5));
    rig.advance(9);
    assert!(rig.engine.load().runs > 0 && rig.engine.load().waiting_events > 0);
    let snapshot = rig.engine.snapshot();
    rig.fresh_engine().restore(&snapshot).unwrap();
    (rig, snapshot)
}

#[test]
fn other_bytes_are_not_a_snapshot() {
    let (rig, mut snapshot) = busy();
    snapshot[0] ^= 1;
    for bytes in [&snapshot[..], b"", b"{\"stream\":\"rise\"}"] {
        assert!(matches!(rig.fresh_engine().restore(bytes), Err(RestoreError::NotASnapshot)));
    }
}

#[test]
fn a_future_format_is_refused_by_its_number() {
    let (rig, mut snapshot) = busy();
    snapshot[4..6].copy_from_slice(&999_u16.to_le_bytes());
    assert!(matches!(rig.fresh_engine().restore(&snapshot), Err(RestoreError::UnknownFormat(999))));
}

#[test]
fn a_snapshot_cut_short_anywhere_is_refused() {
    let (rig, snapshot) = busy();
    for length in 0..snapshot.len() {
        assert!(rig.fresh_engine().restore(&snapshot[..length]).is_err(), "{length} of {} bytes", snapshot.len());
    }
}

/// A changed value can only be caught by a checksum, which is for whoever stores the bytes.
#[test]
fn a_changed_byte_never_makes_restore_panic() {
    let (rig, snapshot) = busy();
    let mut refused = 0;
    for place in 0..snapshot.len() {
        for flipped in [1, 2, 0x40, 0x80, 0xff] {
            let mut damaged = snapshot.clone();
            damaged[place] ^= flipped;
            refused += usize::from(rig.fresh_engine().restore(&damaged).is_err());
        }
    }
    assert!(refused > snapshot.len(), "only {refused} were refused");
}

#[test]
fn a_snapshot_of_another_catalog_or_grid_is_refused() {
    let (mut rig, snapshot) = busy();
    let mut cell = Engine::for_cell(Grid { rows: 2, columns: 1 }, Cell { row: 0, column: 0 }, Budget::default());
    cell.apply(&rig.catalog.as_change(), &mut Output::default());
    assert!(matches!(cell.restore(&snapshot), Err(RestoreError::OtherStatements)));

    let stranger = Rig::new("CREATE SUBSCRIPTION every AS SELECT x FROM s;");
    assert!(matches!(stranger.fresh_engine().restore(&snapshot), Err(RestoreError::OtherStatements)));

    let proposal = rig.catalog.propose("CREATE SUBSCRIPTION every AS SELECT x FROM s;").unwrap();
    rig.catalog.apply(&proposal.change);
    assert!(matches!(rig.fresh_engine().restore(&snapshot), Err(RestoreError::OtherVersion { .. })));
}
