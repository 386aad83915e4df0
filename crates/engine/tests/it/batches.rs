//! Events that are fed from batches, in their turn or not, give the rows of events that are pushed one by one.

use fastrand::Rng;
use surmise_engine::{Budget, Catalog, Engine, Marks, Output, Turn};
use surmise_event::{Batch, Event, Timestamp};

use crate::drive::Cluster;
use crate::generate::Profile::{Alerting, Chain, Crowd, HotKey, Layered, Mixed};
use crate::properties::{assert_same, for_scripts, steady};
use crate::rig::{Rig, json};

/// The sorted rows of a fresh engine, which `give` gives events and, through its last argument, marks.
fn rows(catalog: &Catalog, give: impl FnOnce(&mut Engine, &mut Output, &dyn Fn(Timestamp) -> Marks)) -> Vec<String> {
    let (mut engine, mut output) = (Engine::new(Budget::default()), Output::default());
    engine.apply(&catalog.as_change(), &mut output);
    let sources = || catalog.after(None).filter(|statement| statement.source().is_some());
    let marks = |time| Marks::of_sources(sources().map(|source| (source.id, time)).collect());
    give(&mut engine, &mut output, &marks);
    engine.advance(&marks(Timestamp::END), &mut output);
    let mut lines: Vec<_> = output.rows.iter().map(json).collect();
    lines.sort();
    lines
}

fn pushed(catalog: &Catalog, events: &[Event]) -> Vec<String> {
    rows(catalog, |engine, output, _| events.iter().for_each(|event| engine.push(event.clone(), output)))
}

/// `events` are in order.
fn fed(catalog: &Catalog, mut events: &[Event], dice: &mut Rng) -> Vec<String> {
    rows(catalog, |engine, output, marks| {
        let mut batch = Batch::default();
        while let Some(first) = events.first() {
            let alike =
                events.iter().take(dice.usize(1..150)).take_while(|it| it.values().len() == first.values().len());
            batch.reset(first.values().len());
            alike.for_each(|event| batch.push(*event.header(), event.values()));
            let turn = if dice.u8(..4) == 0 { Turn::Unknown } else { Turn::Now };
            let taken = engine.feed(&batch, &(0..batch.len() as u32).collect::<Vec<_>>(), turn, output);
            events = &events[taken..];
            if let Some(next) = events.first().filter(|_| dice.bool()) {
                engine.advance(&marks(next.time()), output);
            }
        }
    })
}

#[test]
fn batches_give_the_rows_of_single_events() {
    let plan = [(Mixed, 300), (Chain, 100), (Layered, 100), (HotKey, 30), (Crowd, 20), (Alerting, 300)];
    let tally = for_scripts(&plan, |seed, script, tally| {
        let Cluster { catalog, log, .. } = Cluster::single().play(&steady(script).1)?;
        let is_published = |event: &Event| catalog.get(event.stream()).is_some_and(|stream| stream.source().is_some());
        let mut events: Vec<_> = log.into_iter().map(|(_, event)| event).filter(is_published).collect();
        events.sort_by_key(|event| *event.order());
        let expected = pushed(&catalog, &events);
        assert_same(&expected, &fed(&catalog, &events, &mut Rng::with_seed(seed)));
        tally.add("rows", expected.len());
        Some(())
    });
    tally.expect("rows", 30_000);
}

/// So many finds that a lookup for several events gives up, and so many rows that work pauses between events.
#[test]
fn events_that_concern_hundreds_of_subscriptions_lose_no_row() {
    let statement = |n| {
        format!(
            "CREATE SUBSCRIPTION f{n} AS SELECT x FROM s WHERE x BETWEEN -{n} AND 9;
             CREATE SUBSCRIPTION p{n} AS SELECT a.x FROM s a WHERE x BETWEEN -{n} AND 9 THEN NOT s WHERE x = 11 WITHIN 1s;"
        )
    };
    let mut rig = Rig::new(&(0..300).map(statement).collect::<String>());
    let events: Vec<_> = (0..200).map(|n| rig.event(n / 70 * 5_000, 0, n % 11)).collect();
    let expected = pushed(&rig.catalog, &events);
    assert_eq!(expected.len(), 600 * events.iter().zip(0..).filter(|(_, n)| n % 11 <= 9).count());
    assert_same(&expected, &fed(&rig.catalog, &events, &mut Rng::with_seed(1)));
}
