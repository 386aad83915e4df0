//! A mark that releases very many rows is worked through in slices.

use surmise_engine::Marks;
use surmise_event::{StreamId, Timestamp};

use crate::rig::Rig;

#[test]
fn neither_rows_nor_their_readers_inboxes_pile_up() {
    let mut rig = Rig::new(
        "CREATE SUBSCRIPTION hops AS SELECT COUNT(*) AS n FROM s PARTITION BY key WINDOW HOP(20s, 1ms);
         CREATE SUBSCRIPTION pairs AS SELECT a.x FROM s a THEN ANY s b WITHIN 1s;
         CREATE SUBSCRIPTION total AS SELECT COUNT(*) AS n FROM hops WINDOW TUMBLE(1d);",
    );
    (0..400).for_each(|event| rig.push(100_000 + event / 100, event % 5, event));
    let mut advance = rig.engine.begin_advance(&Marks::of_sources(vec![(StreamId(0), Timestamp::END)]));
    let (mut rows, mut floor) = (0, Timestamp::BEGINNING);
    while let Some(next_floor) = rig.engine.continue_advance(&mut advance, &mut rig.output) {
        assert!(rig.output.rows.len() < 11_000 && rig.engine.load().waiting_events < 11_000);
        assert!(rig.output.rows.iter().all(|row| row.event.time() >= floor));
        (rows, floor) = (rows + std::mem::take(&mut rig.output.rows).len(), next_floor);
    }
    assert_eq!(rig.data("total"), [serde_json::json!({"n": 5 * 20_003})]);
    assert_eq!(rows + rig.output.rows.len(), 5 * 20_003 + 400 * 399 / 2 + 1);
}

#[test]
fn a_few_large_rows_fill_a_slice() {
    let mut rig = Rig::new("CREATE SUBSCRIPTION lists AS SELECT LIST(x) AS l FROM s WINDOW SLIDING(1h)");
    (0..2_500).for_each(|event| rig.push(event, 0, event));
    let mut advance = rig.engine.begin_advance(&Marks::of_sources(vec![(StreamId(0), Timestamp::END)]));
    let mut slices = Vec::new();
    while rig.engine.continue_advance(&mut advance, &mut rig.output).is_some() {
        slices.push(std::mem::take(&mut rig.output.rows).len());
    }
    // The first 1,447 lists have a million values together.
    assert_eq!((slices[0], slices.iter().sum::<usize>() + rig.output.rows.len()), (1_447, 2_500));
}
