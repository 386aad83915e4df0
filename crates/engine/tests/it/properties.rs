//! What must hold of every random script.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;
use surmise_engine::{Grid, Load};
use surmise_event::Timestamp;

use crate::drive::{Cluster, Life};
use crate::generate::Profile::{Alerting, Chain, Crowd, HotKey, Layered, Mixed, Repeats};
use crate::generate::{Action, Profile, Script};
use crate::model::{Connector, Fact, Subscription};
use crate::naive;

/// Counts of what the scripts did, so that a generator that goes quiet fails its tests.
#[derive(Debug, Default)]
pub(crate) struct Tally(BTreeMap<String, usize>);

impl Tally {
    pub(crate) fn add(&mut self, what: &str, count: usize) {
        *self.0.entry(what.to_owned()).or_default() += count;
    }

    fn get(&self, what: &str) -> usize {
        self.0.get(what).copied().unwrap_or(0)
    }

    /// One replayed seed cannot be expected to cover everything.
    #[track_caller]
    pub(crate) fn expect(&self, what: &str, least: usize) {
        assert!(chosen_seeds().is_some() || self.get(what) >= least, "under {least} of {what}: {self:?}");
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("PROPERTY_SEEDS").ok()?;
    let (from, to) = text.split_once("..").expect("PROPERTY_SEEDS is a range, such as 7..8");
    Some(from.parse().unwrap()..to.parse().unwrap())
}

/// `check` gives `None` for a script that is too big to judge.
pub(crate) fn for_scripts(plan: &[(Profile, u64)], check: impl Fn(u64, &Script, &mut Tally) -> Option<()>) -> Tally {
    let mut tally = Tally::default();
    for &(profile, count) in plan {
        for seed in chosen_seeds().unwrap_or(0..count) {
            let script = Script::new(seed, profile);
            match catch_unwind(AssertUnwindSafe(|| check(seed, &script, &mut tally))) {
                Ok(judged) => tally.add(judged.map_or("scripts too big", |()| "scripts"), 1),
                Err(panic) => {
                    eprintln!("{script}\nfailed for {profile:?} with PROPERTY_SEEDS={seed}..{}", seed + 1);
                    resume_unwind(panic);
                }
            }
        }
    }
    println!("{tally:?}");
    tally.expect("scripts", 8 * tally.get("scripts too big"));
    tally
}

/// A reader is judged on the rows that its inputs really gave, each of which is judged in its own turn.
pub(crate) fn compare_with_naive(cluster: &Cluster, life: &Life) -> Option<usize> {
    let Life { subscription, statement, end } = life;
    let is_plain = subscription.is_plain_filter();
    let (logged, mark) = end.unwrap_or((cluster.log.len(), Timestamp::END));
    let mut seen: Vec<_> = cluster.log[..logged].iter().filter(|(stream, _)| subscription.reads(stream)).collect();
    seen.retain(|(_, event)| event.header().version >= statement.version && (is_plain || !event.header().late));
    seen.sort_by_key(|(_, event)| naive::turn(event));
    let seen: Vec<_> = seen.into_iter().map(|(stream, event)| Fact::of(stream, event)).collect();
    let mut expected = naive::rows(subscription, &seen)?;

    let own = cluster.rows.iter().filter(|row| row.statement.version == statement.version);
    let mut actual: Vec<_> = own
        .map(|row| Fact {
            values: row.data().iter().map(Into::into).collect(),
            origin: Some(row.event.order().origin).filter(|origin| origin.source != statement.id),
            ..Fact::of(statement.name(), &row.event)
        })
        .collect();
    if !is_plain {
        assert!(actual.is_sorted_by_key(|row| row.time), "rows are out of order in:\n{subscription}");
        expected.retain(|row| row.time < mark.micros());
        // A window that ends at the mark itself may close, but need not.
        actual.retain(|row| row.time != mark.micros() || subscription.window.is_none());
        expected.sort_by_key(|row| row.time);
    }
    if let Some(difference) = naive::difference(&expected, &actual) {
        panic!("{subscription}\ngave {} rows, of {} expected\n{difference}", actual.len(), expected.len());
    }
    Some(actual.len())
}

pub(crate) fn forms(subscription: &Subscription) -> BTreeSet<String> {
    let text = subscription.to_string();
    let spelled = FORMS.iter().chain(ALERTING_FORMS).filter(|form| text.contains(*form)).map(|form| (*form).to_owned());
    let traits = [
        ("trailing NOT", subscription.steps.last().is_some_and(|step| step.connector == Connector::ThenNot)),
        ("lasting", subscription.alerting.lasts.is_some() && subscription.steps.len() == 1),
        ("own deadline", subscription.alerting.lasts.is_some() && subscription.steps.len() > 1),
        ("two keys", !subscription.alerting.keyed_by_x.is_empty()),
        ("uncertain", subscription.has_uncertain_members()),
        ("derived", subscription.members().any(|member| member.stream.name.starts_with('q'))),
    ];
    spelled.chain(traits.into_iter().filter(|(_, has)| *has).map(|(name, _)| name.to_owned())).collect()
}

#[rustfmt::skip]
const FORMS: &[&str] = &[
    "NEXT", "THEN ANY", "THEN NOT", "CONSECUTIVE", "ONE OF", "ALL OF", "EMIT FIRST", "EMIT LATEST", "EMIT DISJOINT",
    "EMIT CHANGES", "PREV", "REPORTED", "TUMBLE", "HOP", "SLIDING", "ROWS", "SESSION", "STATE", "DURING", "HAVING",
    "DISTINCT", "STDDEV", "SAMPLE", "EXTRAPOLATE", "LAG", "EWMA", "ZONE",
];

const ALERTING_FORMS: &[&str] = &["UNLESS", "LOOKUP", "THROTTLE", "EMIT EMPTY", "FILTER", "PERCENTILE"];

fn equals_naive(profile: Profile, scripts: u64) -> Tally {
    for_scripts(&[(profile, scripts)], |_, script, tally| {
        let cluster = Cluster::single().play(script)?;
        let ids: BTreeSet<_> = cluster.rows.iter().map(|row| row.id).collect();
        assert_eq!(ids.len(), cluster.rows.len(), "two rows share an id");
        for life in &cluster.lives {
            let rows = compare_with_naive(&cluster, life)?;
            tally.add("rows", rows);
            tally.add("rows of ended statements", life.end.map_or(0, |_| rows));
            forms(&life.subscription).iter().for_each(|form| tally.add(form, rows));
        }
        tally.add("scripts with 50 runs at once", usize::from(cluster.most_runs >= 50));
        Some(())
    })
}

#[test]
fn every_form_gives_the_naive_rows() {
    let tally = equals_naive(Mixed, 1_500);
    for form in FORMS.iter().chain(&["trailing NOT", "uncertain", "rows of ended statements"]) {
        tally.expect(form, 500);
    }
}

#[test]
fn the_forms_for_alerting_give_the_naive_rows() {
    let tally = equals_naive(Alerting, 1_500);
    for form in ALERTING_FORMS.iter().chain(&["lasting", "own deadline", "two keys", "uncertain"]) {
        tally.expect(form, 1_000);
    }
}

#[test]
fn then_any_chains_give_the_naive_rows() {
    let tally = equals_naive(Chain, 600);
    ["EMIT FIRST", "EMIT LATEST", "EMIT DISJOINT", "uncertain"].iter().for_each(|form| tally.expect(form, 500));
}

#[test]
fn long_repetitions_and_overlapping_windows_give_the_naive_rows() {
    let tally = equals_naive(Repeats, 600);
    let emits = ["EMIT FIRST", "EMIT LATEST", "EMIT DISJOINT"];
    for form in emits.iter().chain(&["CONSECUTIVE", "trailing NOT", "own deadline", "uncertain", "DURING"]) {
        tally.expect(form, 500);
    }
}

#[test]
fn derived_streams_give_the_naive_rows() {
    equals_naive(Layered, 600).expect("derived", 10_000);
}

#[test]
fn a_hot_key_gives_the_naive_rows() {
    let tally = equals_naive(HotKey, 200);
    tally.expect("rows", 20_000);
    tally.expect("scripts with 50 runs at once", 50);
}

#[test]
fn a_crowd_of_subscriptions_gives_the_naive_rows() {
    equals_naive(Crowd, 100).expect("rows", 30_000);
}

#[track_caller]
pub(crate) fn assert_same(expected: &[String], actual: &[String]) {
    let place = expected.iter().zip(actual).take_while(|(a, b)| a == b).count();
    assert_eq!(expected.get(place), actual.get(place), "row {place}, of {} and {}", expected.len(), actual.len());
}

/// The script with no changes after its first event.
pub(crate) fn steady(script: &Script) -> (Vec<String>, Script) {
    let created = script.actions.iter().map_while(|action| match action {
        Action::Create(subscription) => Some(subscription.name.clone()),
        _ => None,
    });
    let names: Vec<_> = created.collect();
    let mut script = script.clone();
    let rest = script.actions.split_off(names.len());
    script.actions.extend(rest.into_iter().filter(|action| matches!(action, Action::Push(_) | Action::Advance(_))));
    (names, script)
}

#[test]
fn deleting_some_subscriptions_leaves_the_others_alone() {
    let tally = for_scripts(&[(Mixed, 200), (Crowd, 30)], |seed, script, tally| {
        let (mut rng, (names, mut script)) = (Rng::with_seed(seed), steady(script));
        let doomed: BTreeSet<_> = names.iter().filter(|_| rng.bool()).cloned().collect();
        let survivors = |script: &Script| {
            let mut cluster = Cluster::single().play(script)?;
            cluster.rows.retain(|row| !doomed.contains(row.statement.name()));
            Some(cluster.lines())
        };
        let undisturbed = survivors(&script)?;
        for name in &doomed {
            script.actions.insert(rng.usize(names.len()..script.actions.len()), Action::Delete(name.clone()));
        }
        assert_same(&undisturbed, &survivors(&script)?);
        tally.add("rows", undisturbed.len());
        Some(())
    });
    tally.expect("rows", 10_000);
}

#[test]
fn deleting_every_subscription_empties_the_engine() {
    let plan = [(Mixed, 200), (Layered, 100), (HotKey, 30), (Crowd, 30), (Alerting, 100), (Repeats, 50)];
    let tally = for_scripts(&plan, |_, script, tally| {
        let mut script = script.clone();
        script.actions.truncate(script.actions.len() * 3 / 4);
        let mut cluster = Cluster::single().play(&script)?;
        tally.add("runs", cluster.load().runs);
        tally.add("index entries", cluster.load().index_entries);
        let live = cluster.lives.iter().filter(|life| life.end.is_none());
        let mut live: Vec<_> = live.map(|life| life.statement.clone()).collect();
        live.sort_by_key(|statement| statement.timeline.depth);
        live.iter().rev().for_each(|statement| cluster.act(&Action::Delete(statement.name().to_owned())));
        assert_eq!(Load { visits: 0, starts: 0, ..cluster.load() }, Load::default());
        Some(())
    });
    tally.expect("runs", 1_000);
    tally.expect("index entries", 1_000);
}

#[test]
fn restoring_from_snapshots_changes_no_row() {
    let plan = [(Mixed, 200), (Chain, 100), (Layered, 100), (HotKey, 30), (Crowd, 10), (Alerting, 300), (Repeats, 200)];
    let tally = for_scripts(&plan, |seed, script, tally| {
        let expected = Cluster::single().play(script)?.lines();
        let restarted = Cluster::new(Grid::SINGLE, seed, 0.1).play(script)?;
        assert_same(&expected, &restarted.lines());
        tally.add("rows", expected.len());
        tally.add("restarts", restarted.restarts);
        Some(())
    });
    tally.expect("rows", 30_000);
    tally.expect("restarts", 3_000);
}

#[test]
fn any_grid_gives_the_rows_of_a_single_engine() {
    let plan = [(Mixed, 100), (Layered, 400), (Crowd, 15), (Alerting, 300)];
    let tally = for_scripts(&plan, |seed, script, tally| {
        let mut rng = Rng::with_seed(!seed);
        let grid = Grid { rows: rng.u32(1..=4), columns: rng.u32(1..=3) };
        let mut expected = Cluster::single().play(script)?.lines();
        let spread = Cluster::new(grid, seed, if rng.bool() { 0.005 } else { 0.0 }).play(script)?;
        let mut actual = spread.lines();
        expected.sort();
        actual.sort();
        assert_same(&expected, &actual);
        tally.add("rows", expected.len());
        tally.add("rows forwarded", spread.forwarded);
        Some(())
    });
    tally.expect("rows", 30_000);
    tally.expect("rows forwarded", 10_000);
}
