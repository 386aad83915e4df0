//! Tests that a watermark that releases very many rows is processed in slices of bounded size.

use surmise_engine::Watermarks;
use surmise_event::{StreamId, Timestamp};

use crate::harness::Harness;

#[test]
fn neither_rows_nor_their_readers_inboxes_pile_up() {
    let mut harness = Harness::new(
        "CREATE SUBSCRIPTION hops AS SELECT COUNT(*) AS n FROM s PARTITION BY key WINDOW HOP(20s, 1ms);
         CREATE SUBSCRIPTION pairs AS SELECT a.x FROM s a THEN ANY s b WITHIN 1s;
         CREATE SUBSCRIPTION total AS SELECT COUNT(*) AS n FROM hops WINDOW TUMBLE(1d);",
    );
    for event in 0..400 {
        harness.push(100_000 + event / 100, event % 5, event);
    }
    let mut advance = harness.engine.begin_advance(&Watermarks::of_sources(vec![(StreamId(0), Timestamp::END)]));
    let mut rows = 0;
    let mut floor = Timestamp::BEGINNING;
    while let Some(next_floor) = harness.engine.continue_advance(&mut advance, &mut harness.output) {
        assert!(harness.output.rows.len() < 11_000 && harness.engine.stats().waiting_events < 11_000);
        assert!(harness.output.rows.iter().all(|row| row.event.time() >= floor));
        rows += std::mem::take(&mut harness.output.rows).len();
        floor = next_floor;
    }
    assert_eq!(harness.data("total"), [serde_json::json!({"n": 5 * 20_003})]);
    assert_eq!(rows + harness.output.rows.len(), 5 * 20_003 + 400 * 399 / 2 + 1);
}

#[test]
fn a_few_large_rows_fill_a_slice() {
    let mut harness = Harness::new("CREATE SUBSCRIPTION lists AS SELECT LIST(x) AS l FROM s WINDOW SLIDING(1h)");
    for event in 0..2_500 {
        harness.push(event, 0, event);
    }
    let mut advance = harness.engine.begin_advance(&Watermarks::of_sources(vec![(StreamId(0), Timestamp::END)]));
    let mut slices = Vec::new();
    while harness.engine.continue_advance(&mut advance, &mut harness.output).is_some() {
        slices.push(std::mem::take(&mut harness.output.rows).len());
    }
    // The first 1,447 lists have a million values together.
    assert_eq!((slices[0], slices.iter().sum::<usize>() + harness.output.rows.len()), (1_447, 2_500));
}
