//! Handing work to specialists changes no row.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use surmise_engine::{Budget, Errand, Marks, Row, Specialists};
use surmise_event::{StreamId, Timestamp};

use crate::rig::{Rig, json};

/// Gives the errands back in another order, and counts them.
#[derive(Default)]
pub(crate) struct Backwards(AtomicUsize);

impl Specialists for Backwards {
    fn run(&self, mut errands: Vec<Errand>) -> Vec<Errand> {
        self.0.fetch_add(errands.len(), Ordering::Relaxed);
        errands.reverse();
        errands.iter_mut().for_each(Errand::run);
        errands
    }
}

/// Plays the same events with and without specialists, and returns the statements with rows and those suspended.
pub(crate) fn gives_the_same_rows(statements: &str, budget: Budget, keys: i64) -> (Vec<String>, Vec<StreamId>) {
    let specialists = Arc::new(Backwards::default());
    let [alone, helped] = [false, true].map(|is_helped| {
        let (mut rig, mut dice, mut lines) =
            (Rig::with_budget(statements, budget), fastrand::Rng::with_seed(1), Vec::new());
        for (round, mark) in [(0, Timestamp::clamped(14_000_000)), (1, Timestamp::END)] {
            rig.restart();
            if is_helped {
                rig.engine.hand_out_to(specialists.clone());
            }
            (0..30_000).for_each(|event| rig.push(round * 15_000 + event / 2, dice.i64(0..keys), dice.i64(0..10)));
            let mut advance = rig.engine.begin_advance(&Marks::of_sources(vec![(StreamId(0), mark)]));
            let mut floor = Some(Timestamp::BEGINNING);
            while let Some(last_floor) = floor {
                floor = rig.engine.continue_advance(&mut advance, &mut rig.output);
                let is_due = |row: &Row| row.event.time() >= last_floor.held_back(row.statement.lag());
                assert!(rig.output.rows.len() < 50_000 && rig.output.rows.iter().all(is_due));
                lines.extend(rig.output.rows.drain(..).map(|row| (row.statement.name().to_owned(), json(&row))));
            }
        }
        lines.sort();
        (lines, Vec::from_iter(rig.engine.suspended().map(|(id, _)| id)))
    });
    assert!(alone == helped && specialists.0.load(Ordering::Relaxed) > 4);
    let mut names: Vec<_> = helped.0.into_iter().map(|(name, _)| name).collect();
    names.dedup();
    (names, helped.1)
}

#[test]
fn models_and_their_readers_give_the_same_rows() {
    let level = "VARIABLE level (low = TRIANGLE(0, 0, 9), high = TRIANGLE(0, 9, 9)) FROM x LEARN GIVEN (PREV(level))";
    let statements = format!(
        "CREATE MODEL each AS FROM s PARTITION BY key {level} PREDICT NEXT level;
         CREATE MODEL greedy AS FROM s PARTITION BY ts {level} PREDICT level;
         CREATE SUBSCRIPTION sure AS SELECT key, CHANCE(distribution, 'HIGH') * 9 AS x FROM each;
         CREATE MODEL second AS FROM sure {level} FORGET 0.9 PREDICT level IS high;"
    );
    let (names, suspended) = gives_the_same_rows(&statements, Budget { runs: 7_000, ..Budget::default() }, 50);
    assert_eq!((names.join(" ").as_str(), suspended), ("each greedy second sure", vec![StreamId(2)]));
}

/// `mended` gives its rows up to a second after their times, which its readers must wait for.
#[test]
fn monitors_recoveries_and_their_readers_give_the_same_rows() {
    let statements = "
        CREATE SUBSCRIPTION rare AS SELECT key, x FROM s WHERE x > 6;
        CREATE RECOVERY mended AS INPUT a = LATEST(s.x), b = INTERPOLATE(rare.x) PARTITION BY key EVERY 30ms WITHIN 1s
          ERROR b - a SIGNATURE normal(k): k WHERE ABS(k) < 2, low(k): k WHERE k > 4 CORRECT a = b
          WINDOW ROWS(3) THRESHOLD 0.8;
        CREATE MONITOR watch AS FROM mended VALUE a PER key REQUIRE high: EACH BETWEEN 5 AND 9, near: 1 - 2 BETWEEN -1 AND 1;
        CREATE SUBSCRIPTION after AS SELECT s.key FROM watch w WHERE verdict = 'violated' THEN s WHERE x = 0 AND key = w.object
          WITHIN 50ms;";
    let (names, suspended) = gives_the_same_rows(statements, Budget::default(), 50);
    assert_eq!((names.join(" ").as_str(), suspended), ("after mended rare watch", vec![]));
}
