//! Tests that running statements as jobs in a pool changes no row.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use surmise_engine::{Budget, Job, JobPool, Row, Watermarks};
use surmise_event::{StreamId, Timestamp};

use crate::harness::{Harness, json};

/// A job pool that runs and returns its jobs in reverse order, and counts them.
#[derive(Default)]
pub(crate) struct ReversingPool(AtomicUsize);

impl JobPool for ReversingPool {
    fn run(&self, jobs: Vec<Job>, finish: &mut dyn FnMut(Job)) {
        self.0.fetch_add(jobs.len(), Ordering::Relaxed);
        for mut job in jobs.into_iter().rev() {
            job.run();
            finish(job);
        }
    }
}

/// Plays the same random events with and without a pool, and asserts that the results are equal. Returns the names of
/// the statements that gave rows, and the ids of those that were suspended.
pub(crate) fn compare_with_and_without_pool(
    statements: &str,
    budget: Budget,
    keys: i64,
) -> (Vec<String>, Vec<StreamId>) {
    let pool = Arc::new(ReversingPool::default());
    let [without_pool, with_pool] = [false, true].map(|uses_pool| {
        let mut harness = Harness::with_budget(statements, budget);
        let mut rng = fastrand::Rng::with_seed(1);
        let mut lines = Vec::new();
        for (round, watermark) in [(0, Timestamp::clamped(14_000_000)), (1, Timestamp::END)] {
            harness.restart();
            if uses_pool {
                harness.engine.set_job_pool(pool.clone());
            }
            for event in 0..30_000 {
                harness.push(round * 15_000 + event / 2, rng.i64(0..keys), rng.i64(0..10));
            }
            let mut advance = harness.engine.begin_advance(&Watermarks::of_sources(vec![(StreamId(0), watermark)]));
            let mut floor = Some(Timestamp::BEGINNING);
            while let Some(last_floor) = floor {
                floor = harness.engine.continue_advance(&mut advance, &mut harness.output);
                let is_due = |row: &Row| row.event.time() >= last_floor.lagged_by(row.statement.lag());
                assert!(harness.output.rows.len() < 50_000 && harness.output.rows.iter().all(is_due));
                lines.extend(harness.output.rows.drain(..).map(|row| (row.statement.name().to_owned(), json(&row))));
            }
        }
        lines.sort();
        (lines, Vec::from_iter(harness.engine.suspended().map(|(id, _)| id)))
    });
    assert!(without_pool == with_pool && pool.0.load(Ordering::Relaxed) > 4);
    let (lines, suspended) = with_pool;
    let mut names: Vec<_> = lines.into_iter().map(|(name, _)| name).collect();
    names.dedup();
    (names, suspended)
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
    let (names, suspended) =
        compare_with_and_without_pool(&statements, Budget { runs: 7_000, ..Budget::default() }, 50);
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
    let (names, suspended) = compare_with_and_without_pool(statements, Budget::default(), 50);
    assert_eq!((names.join(" ").as_str(), suspended), ("after mended rare watch", vec![]));
}
