//! Tests that events fed in batches, whether declared in order or not, give the same rows as events fed one by one.

use fastrand::Rng;
use surmise_engine::{Budget, Catalog, Engine, FeedOrder, Output, Watermarks};
use surmise_event::{Batch, Event, Timestamp};

use crate::cluster::Cluster;
use crate::generate::Profile::{Alerting, Chain, HotKey, Layered, ManySimilar, Mixed};
use crate::harness::{Harness, advance_fully, feed_one, json};
use crate::properties::{assert_same, for_scripts, without_changes};

/// Lets `run` drive a new engine, ends the input, and returns the rows as sorted JSON. The last argument of `run` makes
/// watermarks for all sources.
fn sorted_rows(
    catalog: &Catalog,
    run: impl FnOnce(&mut Engine, &mut Output, &dyn Fn(Timestamp) -> Watermarks),
) -> Vec<String> {
    let mut engine = Engine::new(Budget::default());
    let mut output = Output::default();
    engine.apply(&catalog.as_change(), &mut output);
    let sources = || catalog.after(None).filter(|statement| statement.source().is_some());
    let watermarks = |time| Watermarks::of_sources(sources().map(|source| (source.id, time)).collect());
    run(&mut engine, &mut output, &watermarks);
    advance_fully(&mut engine, &watermarks(Timestamp::END), &mut output);
    let mut lines: Vec<_> = output.rows.iter().map(json).collect();
    lines.sort();
    lines
}

fn rows_one_by_one(catalog: &Catalog, events: &[Event]) -> Vec<String> {
    sorted_rows(catalog, |engine, output, _| {
        for event in events {
            feed_one(engine, event, output);
        }
    })
}

/// Feeds the events, which must be in order, in batches of random sizes with watermarks at random between them.
fn rows_when_fed(catalog: &Catalog, mut events: &[Event], rng: &mut Rng) -> Vec<String> {
    sorted_rows(catalog, |engine, output, watermarks| {
        let mut batch = Batch::default();
        while let Some(first) = events.first() {
            let same_width =
                events.iter().take(rng.usize(1..150)).take_while(|event| event.values().len() == first.values().len());
            batch.reset(first.values().len());
            for event in same_width {
                batch.push(*event.header(), event.values());
            }
            let order = if rng.u8(..4) == 0 { FeedOrder::Unordered } else { FeedOrder::InOrder };
            let consumed = engine.feed(&batch, &(0..batch.len() as u32).collect::<Vec<_>>(), order, output);
            events = &events[consumed..];
            if let Some(next) = events.first().filter(|_| rng.bool()) {
                advance_fully(engine, &watermarks(next.time()), output);
            }
        }
    })
}

#[test]
fn batches_give_the_rows_of_single_events() {
    let plan = [(Mixed, 300), (Chain, 100), (Layered, 100), (HotKey, 30), (ManySimilar, 20), (Alerting, 300)];
    let coverage = for_scripts(&plan, |seed, script, coverage| {
        let Cluster { catalog, log, .. } = Cluster::single().play(&without_changes(script).1)?;
        let is_published = |event: &Event| catalog.get(event.stream()).is_some_and(|stream| stream.source().is_some());
        let mut events: Vec<_> = log.into_iter().map(|(_, event)| event).filter(is_published).collect();
        events.sort_by_key(|event| *event.order());
        let expected = rows_one_by_one(&catalog, &events);
        assert_same(&expected, &rows_when_fed(&catalog, &events, &mut Rng::with_seed(seed)));
        coverage.add("rows", expected.len());
        Some(())
    });
    coverage.expect("rows", 30_000);
}

/// The index finds so many subscriptions that a probe for several events at once gives up, and the rows are so many
/// that a slice ends between two events.
#[test]
fn events_that_concern_hundreds_of_subscriptions_lose_no_row() {
    let statement = |n| {
        format!(
            "CREATE SUBSCRIPTION f{n} AS SELECT x FROM s WHERE x BETWEEN -{n} AND 9;
             CREATE SUBSCRIPTION p{n} AS SELECT a.x FROM s a WHERE x BETWEEN -{n} AND 9 THEN NOT s WHERE x = 11 WITHIN 1s;"
        )
    };
    let mut harness = Harness::new(&(0..300).map(statement).collect::<String>());
    let events: Vec<_> = (0..200).map(|n| harness.event(n / 70 * 5_000, 0, n % 11)).collect();
    let expected = rows_one_by_one(&harness.catalog, &events);
    assert_eq!(expected.len(), 600 * events.iter().zip(0..).filter(|(_, n)| n % 11 <= 9).count());
    assert_same(&expected, &rows_when_fed(&harness.catalog, &events, &mut Rng::with_seed(1)));
}
