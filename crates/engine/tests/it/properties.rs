//! Properties that must hold for every random script, and the helpers that other property tests share.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;
use surmise_engine::{EngineStats, Grid};
use surmise_event::Timestamp;

use crate::cluster::{Cluster, StatementLifetime};
use crate::generate::Profile::{Alerting, Chain, HotKey, HotText, Layered, ManySimilar, Mixed, Repeats, Text};
use crate::generate::{Action, Profile, Script};
use crate::model::{Connector, Expr, Record, Subscription};
use crate::naive;

/// Named counts of what the scripts exercised, so that a test fails if the generator stops producing its cases.
#[derive(Debug, Default)]
pub(crate) struct Coverage(BTreeMap<String, usize>);

impl Coverage {
    pub(crate) fn add(&mut self, name: &str, count: usize) {
        *self.0.entry(name.to_owned()).or_default() += count;
    }

    fn get(&self, name: &str) -> usize {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Asserts that a count has reached `min`. The check is skipped under `PROPERTY_SEEDS`, whose seeds may cover
    /// little.
    #[track_caller]
    pub(crate) fn expect(&self, name: &str, min: usize) {
        assert!(chosen_seeds().is_some() || self.get(name) >= min, "under {min} of {name}: {self:?}");
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("PROPERTY_SEEDS").ok()?;
    let (from, to) = text.split_once("..").expect("PROPERTY_SEEDS is a range, such as 7..8");
    Some(from.parse().unwrap()..to.parse().unwrap())
}

/// Runs `check` on the given number of scripts of each profile, and prints the script and its seed if that panics.
/// `check` returns `None` for a script that is too big to check. Only a small share of the scripts may be too big.
pub(crate) fn for_scripts(
    plan: &[(Profile, u64)],
    check: impl Fn(u64, &Script, &mut Coverage) -> Option<()>,
) -> Coverage {
    let mut coverage = Coverage::default();
    for &(profile, count) in plan {
        for seed in chosen_seeds().unwrap_or(0..count) {
            let script = Script::new(seed, profile);
            match catch_unwind(AssertUnwindSafe(|| check(seed, &script, &mut coverage))) {
                Ok(checked) => coverage.add(checked.map_or("scripts too big", |()| "scripts"), 1),
                Err(panic) => {
                    eprintln!("{script}\nfailed for {profile:?} with PROPERTY_SEEDS={seed}..{}", seed + 1);
                    resume_unwind(panic);
                }
            }
        }
    }
    println!("{coverage:?}");
    coverage.expect("scripts", 8 * coverage.get("scripts too big"));
    coverage
}

/// Asserts that one definition gave the rows that the naive evaluator expects. Returns the number of rows, or `None` if
/// the input is too big. A statement that reads rows is checked against the rows that its inputs really gave.
pub(crate) fn compare_with_naive(cluster: &Cluster, lifetime: &StatementLifetime) -> Option<usize> {
    let StatementLifetime { subscription, statement, end } = lifetime;
    let is_plain = subscription.is_plain_filter();
    let (log_len, watermark) = end.unwrap_or((cluster.log.len(), Timestamp::END));
    let mut inputs: Vec<_> = cluster.log[..log_len].iter().filter(|(stream, _)| subscription.reads(stream)).collect();
    inputs.retain(|(_, event)| event.header().version >= statement.version && (is_plain || !event.header().late));
    // The naive evaluator takes events as independent. Related ones have a test of their own, in `worlds`.
    if statement.query()?.template.patterns[0].has_related_events() {
        return Some(0);
    }
    let mut sources = BTreeMap::new();
    for (_, event) in &cluster.log {
        let source = sources.entry(event.order().source_event()).or_insert(event.stream());
        *source = event.stream().min(*source);
    }
    inputs.sort_by_key(|(_, event)| naive::sort_key(event, sources[&event.order().source_event()]));
    let inputs: Vec<_> = inputs.into_iter().map(|(stream, event)| Record::of(stream, event)).collect();
    let mut expected = naive::rows(subscription, &inputs)?;

    let own_rows = cluster.rows.iter().filter(|row| row.statement.version == statement.version);
    let mut actual: Vec<_> = own_rows
        .map(|row| Record {
            values: row.data().iter().map(Into::into).collect(),
            origin: Some(row.event.order().origin).filter(|origin| origin.source != statement.id),
            ..Record::of(statement.name(), &row.event)
        })
        .collect();
    if !is_plain {
        assert!(actual.is_sorted_by_key(|row| row.time), "rows are out of order in:\n{subscription}");
        expected.retain(|row| row.time < watermark.micros());
        // A window that ends exactly at the watermark may close, but need not.
        actual.retain(|row| row.time != watermark.micros() || subscription.window.is_none());
        expected.sort_by_key(|row| row.time);
    }
    if let Some(difference) = naive::difference(&expected, &actual) {
        panic!("{subscription}\ngave {} rows, of {} expected\n{difference}", actual.len(), expected.len());
    }
    Some(actual.len())
}

/// The names of the language features that the subscription uses, for counting coverage.
pub(crate) fn forms(subscription: &Subscription) -> BTreeSet<String> {
    let text = subscription.to_string();
    let in_text = FORMS
        .iter()
        .chain(ALERTING_FORMS)
        .chain(TEXT_FORMS)
        .filter(|form| text.contains(*form))
        .map(|form| (*form).to_owned());
    let reads_count = |condition: &Expr| condition.parts().iter().any(|part| matches!(part, Expr::CountOf(_)));
    let features = [
        ("trailing NOT", subscription.steps.last().is_some_and(|step| step.connector == Connector::ThenNot)),
        ("lasting", subscription.alerting.for_seconds.is_some() && subscription.steps.len() == 1),
        ("own deadline", subscription.alerting.for_seconds.is_some() && subscription.steps.len() > 1),
        ("tested count", subscription.members().filter_map(|member| member.condition.as_ref()).any(reads_count)),
        ("two keys", !subscription.alerting.keyed_by_x.is_empty()),
        ("uncertain", subscription.has_uncertain_members()),
        ("derived", subscription.members().any(|member| member.stream.name.starts_with('q'))),
    ];
    in_text.chain(features.into_iter().filter(|(_, has)| *has).map(|(name, _)| name.to_owned())).collect()
}

#[rustfmt::skip]
const FORMS: &[&str] = &[
    "NEXT", "THEN ANY", "THEN NOT", "CONSECUTIVE", "ONE OF", "ALL OF", "EMIT FIRST", "EMIT LATEST", "EMIT DISJOINT",
    "EMIT CHANGES", "PREV", "REPORTED", "TUMBLE", "HOP", "SLIDING", "ROWS", "SESSION", "STATE", "DURING", "HAVING",
    "DISTINCT", "STDDEV", "SAMPLE", "EXTRAPOLATE", "LAG", "EWMA", "ZONE",
];

const ALERTING_FORMS: &[&str] = &["UNLESS", "LOOKUP", "THROTTLE", "EMIT EMPTY", "FILTER", "PERCENTILE"];

#[rustfmt::skip]
const TEXT_FORMS: &[&str] = &[
    " LIKE", "ILIKE", "MATCHES", "STARTS_WITH", "ENDS_WITH", "LIST_CONTAINS", "LOWER", "UPPER", "<<=", "IS NOT", "''", "Σ",
];

/// Checks every statement of this many scripts against the naive evaluator, on a single engine.
fn equals_naive(profile: Profile, scripts: u64) -> Coverage {
    for_scripts(&[(profile, scripts)], |_, script, coverage| {
        let cluster = Cluster::single().play(script)?;
        let ids: BTreeSet<_> = cluster.rows.iter().map(|row| row.id).collect();
        assert_eq!(ids.len(), cluster.rows.len(), "two rows share an id");
        for lifetime in &cluster.lifetimes {
            let rows = compare_with_naive(&cluster, lifetime)?;
            coverage.add("rows", rows);
            coverage.add("rows of ended statements", lifetime.end.map_or(0, |_| rows));
            for form in forms(&lifetime.subscription) {
                coverage.add(&form, rows);
            }
        }
        coverage.add("scripts with 50 runs at once", usize::from(cluster.max_runs >= 50));
        Some(())
    })
}

#[test]
fn every_form_gives_the_naive_rows() {
    let coverage = equals_naive(Mixed, 1_500);
    for form in FORMS.iter().chain(&["trailing NOT", "uncertain", "rows of ended statements"]) {
        coverage.expect(form, 500);
    }
}

#[test]
fn the_forms_for_alerting_give_the_naive_rows() {
    let coverage = equals_naive(Alerting, 1_500);
    for form in ALERTING_FORMS.iter().chain(&["lasting", "own deadline", "two keys", "uncertain"]) {
        coverage.expect(form, 1_000);
    }
}

#[test]
fn then_any_chains_give_the_naive_rows() {
    let coverage = equals_naive(Chain, 600);
    for form in ["EMIT FIRST", "EMIT LATEST", "EMIT DISJOINT", "uncertain"] {
        coverage.expect(form, 500);
    }
}

#[test]
fn long_repetitions_and_overlapping_windows_give_the_naive_rows() {
    let coverage = equals_naive(Repeats, 600);
    let emits = ["EMIT FIRST", "EMIT LATEST", "EMIT DISJOINT"];
    for form in emits.iter().chain(&["CONSECUTIVE", "trailing NOT", "own deadline", "uncertain", "DURING"]) {
        coverage.expect(form, 500);
    }
    coverage.expect("tested count", 500);
}

#[test]
fn derived_streams_give_the_naive_rows() {
    equals_naive(Layered, 600).expect("derived", 10_000);
}

#[test]
fn a_hot_key_gives_the_naive_rows() {
    let coverage = equals_naive(HotKey, 200);
    coverage.expect("rows", 20_000);
    coverage.expect("scripts with 50 runs at once", 50);
}

#[test]
fn many_similar_subscriptions_give_the_naive_rows() {
    equals_naive(ManySimilar, 100).expect("rows", 30_000);
}

#[test]
fn conditions_on_text_give_the_naive_rows() {
    let coverage = equals_naive(Text, 150);
    for form in TEXT_FORMS.iter().chain(&["uncertain", "rows of ended statements"]) {
        coverage.expect(form, 1_000);
    }
}

#[test]
fn conditions_on_text_in_a_hot_keys_later_steps_give_the_naive_rows() {
    let coverage = equals_naive(HotText, 100);
    coverage.expect("rows", 10_000);
    coverage.expect("scripts with 50 runs at once", 30);
}

/// Asserts that two lists of rows are equal, and shows only their first difference.
#[track_caller]
pub(crate) fn assert_same(expected: &[String], actual: &[String]) {
    let index = expected.iter().zip(actual).take_while(|(a, b)| a == b).count();
    assert_eq!(expected.get(index), actual.get(index), "row {index}, of {} and {}", expected.len(), actual.len());
}

/// Removes the catalog changes that follow the script's first event. Also returns the names of the remaining
/// subscriptions.
pub(crate) fn without_changes(script: &Script) -> (Vec<String>, Script) {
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
    let coverage = for_scripts(&[(Mixed, 200), (ManySimilar, 30), (Text, 30)], |seed, script, coverage| {
        let mut rng = Rng::with_seed(seed);
        let (names, mut script) = without_changes(script);
        let deleted: BTreeSet<_> = names.iter().filter(|_| rng.bool()).cloned().collect();
        let survivors = |script: &Script| {
            let mut cluster = Cluster::single().play(script)?;
            cluster.rows.retain(|row| !deleted.contains(row.statement.name()));
            Some(cluster.lines())
        };
        let undisturbed = survivors(&script)?;
        for name in &deleted {
            script.actions.insert(rng.usize(names.len()..script.actions.len()), Action::Delete(name.clone()));
        }
        assert_same(&undisturbed, &survivors(&script)?);
        coverage.add("rows", undisturbed.len());
        Some(())
    });
    coverage.expect("rows", 10_000);
}

#[test]
fn deleting_every_subscription_empties_the_engine() {
    let plan = [
        (Mixed, 200),
        (Layered, 100),
        (HotKey, 30),
        (ManySimilar, 30),
        (Alerting, 100),
        (Repeats, 50),
        (Text, 30),
        (HotText, 30),
    ];
    let coverage = for_scripts(&plan, |_, script, coverage| {
        let mut script = script.clone();
        script.actions.truncate(script.actions.len() * 3 / 4);
        let mut cluster = Cluster::single().play(&script)?;
        coverage.add("runs", cluster.stats().runs);
        coverage.add("index entries", cluster.stats().index_entries);
        let live = cluster.lifetimes.iter().filter(|lifetime| lifetime.end.is_none());
        let mut live: Vec<_> = live.map(|lifetime| lifetime.statement.clone()).collect();
        live.sort_by_key(|statement| statement.timeline.depth);
        for statement in live.iter().rev() {
            cluster.act(&Action::Delete(statement.name().to_owned()));
        }
        assert_eq!(EngineStats { visits: 0, starts: 0, ..cluster.stats() }, EngineStats::default());
        Some(())
    });
    coverage.expect("runs", 1_000);
    coverage.expect("index entries", 1_000);
}

#[test]
fn restoring_from_snapshots_changes_no_row() {
    let plan = [
        (Mixed, 200),
        (Chain, 100),
        (Layered, 100),
        (HotKey, 30),
        (ManySimilar, 10),
        (Alerting, 300),
        (Repeats, 200),
        (HotText, 15),
    ];
    let coverage = for_scripts(&plan, |seed, script, coverage| {
        let expected = Cluster::single().play(script)?.lines();
        let restarted = Cluster::new(Grid::SINGLE, seed, 0.1).play(script)?;
        assert_same(&expected, &restarted.lines());
        coverage.add("rows", expected.len());
        coverage.add("restarts", restarted.restarts);
        Some(())
    });
    coverage.expect("rows", 30_000);
    coverage.expect("restarts", 3_000);
}

#[test]
fn any_grid_gives_the_rows_of_a_single_engine() {
    let plan = [(Mixed, 100), (Layered, 400), (ManySimilar, 15), (Alerting, 300)];
    let coverage = for_scripts(&plan, |seed, script, coverage| {
        let mut rng = Rng::with_seed(!seed);
        let grid = Grid { shards: rng.u32(1..=4), statement_groups: rng.u32(1..=3) };
        let mut expected = Cluster::single().play(script)?.lines();
        let distributed = Cluster::new(grid, seed, if rng.bool() { 0.005 } else { 0.0 }).play(script)?;
        let mut actual = distributed.lines();
        expected.sort();
        actual.sort();
        assert_same(&expected, &actual);
        coverage.add("rows", expected.len());
        coverage.add("rows forwarded", distributed.forwarded);
        Some(())
    });
    coverage.expect("rows", 30_000);
    coverage.expect("rows forwarded", 10_000);
}

#[test]
fn a_change_of_grid_changes_no_row() {
    let plan = [(Mixed, 300), (Layered, 200), (Repeats, 150), (Chain, 30), (ManySimilar, 10), (Alerting, 300)];
    let coverage = for_scripts(&plan, |seed, script, coverage| {
        let mut expected = Cluster::single().play(script)?.lines();
        let rescaled = Cluster::new(Grid::SINGLE, seed, 0.002).rescaled(0.05).play(script)?;
        let mut actual = rescaled.lines();
        expected.sort();
        actual.sort();
        assert_same(&expected, &actual);
        coverage.add("rows", expected.len());
        coverage.add("rescales", rescaled.rescales);
        Some(())
    });
    coverage.expect("rows", 30_000);
    coverage.expect("rescales", 2_000);
}
