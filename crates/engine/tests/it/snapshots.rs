//! Tests that `Engine::restore` refuses damaged and mismatched snapshots, and never panics on them.

use surmise_engine::{Budget, Cell, Engine, Grid, Output, RestoreError};

use crate::harness::Harness;

const STATEMENTS: &str = "
    CREATE SUBSCRIPTION rise AS SELECT a.x FROM s a THEN ANY s b+ WHERE x > a.x THEN NOT s n PARTITION BY key WITHIN 1m;
    CREATE SUBSCRIPTION mean AS SELECT AVG(x) AS mean FROM s PARTITION BY key WINDOW SLIDING(1m);";

/// Returns a harness whose engine has runs, windows and buffered events, and a valid snapshot of that engine.
fn harness_with_snapshot() -> (Harness, Vec<u8>) {
    let mut harness = Harness::new(STATEMENTS);
    for n in 0..12 {
        harness.push(n, n % 2, n % 5);
    }
    harness.advance(9);
    assert!(harness.engine.stats().runs > 0 && harness.engine.stats().waiting_events > 0);
    let snapshot = harness.engine.snapshot();
    harness.new_engine().restore(&snapshot).unwrap();
    (harness, snapshot)
}

#[test]
fn other_bytes_are_not_a_snapshot() {
    let (harness, mut snapshot) = harness_with_snapshot();
    snapshot[0] ^= 1;
    for bytes in [&snapshot[..], b"", b"{\"stream\":\"rise\"}"] {
        assert!(matches!(harness.new_engine().restore(bytes), Err(RestoreError::NotASnapshot)));
    }
}

#[test]
fn a_future_format_is_refused_by_its_number() {
    let (harness, mut snapshot) = harness_with_snapshot();
    snapshot[4..6].copy_from_slice(&999_u16.to_le_bytes());
    assert!(matches!(harness.new_engine().restore(&snapshot), Err(RestoreError::UnknownFormat(999))));
}

#[test]
fn a_snapshot_cut_short_anywhere_is_refused() {
    let (harness, snapshot) = harness_with_snapshot();
    for length in 0..snapshot.len() {
        assert!(harness.new_engine().restore(&snapshot[..length]).is_err(), "{length} of {} bytes", snapshot.len());
    }
}

/// Not every change is refused. Only a checksum can catch a changed value, and that is up to the code that stores the
/// bytes.
#[test]
fn a_changed_byte_never_makes_restore_panic() {
    let (harness, snapshot) = harness_with_snapshot();
    let mut refused = 0;
    for index in 0..snapshot.len() {
        for flipped_bits in [1, 2, 0x40, 0x80, 0xff] {
            let mut damaged = snapshot.clone();
            damaged[index] ^= flipped_bits;
            refused += usize::from(harness.new_engine().restore(&damaged).is_err());
        }
    }
    assert!(refused > snapshot.len(), "only {refused} were refused");
}

#[test]
fn a_snapshot_of_another_catalog_or_grid_is_refused() {
    let (mut harness, snapshot) = harness_with_snapshot();
    let mut cell = Engine::for_cell(
        Grid { shards: 2, statement_groups: 1 },
        Cell { shard: 0, statement_group: 0 },
        Budget::default(),
    );
    cell.apply(&harness.catalog.as_change(), &mut Output::default());
    assert!(matches!(cell.restore(&snapshot), Err(RestoreError::OtherStatements)));

    let other_statements = Harness::new("CREATE SUBSCRIPTION every AS SELECT x FROM s;");
    assert!(matches!(other_statements.new_engine().restore(&snapshot), Err(RestoreError::OtherStatements)));

    let proposal = harness.catalog.propose("CREATE SUBSCRIPTION every AS SELECT x FROM s;").unwrap();
    harness.catalog.apply(&proposal.change);
    assert!(matches!(harness.new_engine().restore(&snapshot), Err(RestoreError::OtherVersion { .. })));
}

#[test]
fn addresses_survive_as_keys_and_as_values() {
    let mut harness = Harness::new(
        "CREATE SUBSCRIPTION hosts AS SELECT ('::' || key)::INET AS src, ('10.0.0.' || x || '/8')::INET AS dst FROM s;
         CREATE SUBSCRIPTION lowest AS SELECT src, MIN(dst) AS dst FROM hosts PARTITION BY src WINDOW TUMBLE(1s);",
    );
    harness.push(1, 7, 9);
    harness.advance(2);
    harness.restart();
    harness.push(3, 7, 10);
    harness.advance(2_000);
    assert_eq!(harness.data("lowest"), [serde_json::json!({"src": "::7", "dst": "10.0.0.9/8"})]);
}
