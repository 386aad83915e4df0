//! Tests of models with many sensors, many steps and large tables, whose results are known in closed form.

use crate::harness::TestModel;

/// A hidden coin that is bent or fair, and never changes.
const COIN: &str = "VARIABLE coin (bent, fair) RULES (IF PREV(coin) IS bent THEN bent, ELSE fair)";

/// A variable that observes a toss of the coin, with these probabilities of heads.
fn sensor(number: usize, [if_bent, if_fair]: [f64; 2]) -> String {
    format!(
        "VARIABLE toss{number} (heads, tails) FROM word RULES (IF coin IS bent THEN (heads = {if_bent}, tails = {}), \
         ELSE (heads = {if_fair}, tails = {}))\n",
        1.0 - if_bent,
        1.0 - if_fair
    )
}

#[test]
fn sensors_add_to_the_cost_and_do_not_multiply_it() {
    let [one, twenty] = [1, 20].map(|count| {
        let sensors: String = (0..count).map(|number| sensor(number, [0.6, 0.5])).collect();
        let mut model = TestModel::new(&format!("{COIN} {sensors} PREDICT coin IS bent"));
        let odds = 1.2_f64.powi(count as i32);
        let (probability, _) = model.step(0, None, "heads", 1.0);
        assert!((probability - odds / (1.0 + odds)).abs() < 1e-11);
        model.predictor.operation_count().unwrap()
    });
    assert!(twenty > one && twenty <= 20 * one, "{one} operations for one sensor, and {twenty} for twenty");
}

#[test]
fn a_million_observations_are_undone_by_a_million_more() {
    let mut model = TestModel::new(&format!("{COIN} {} PREDICT coin", sensor(0, [0.51, 0.49])));
    let mut toss = |word, times| (0..times).map(|_| model.step(0, None, word, 1.0).1).last().unwrap();
    assert_eq!(toss("heads", 1_000_000), [1.0, 0.0]);
    assert!(toss("tails", 1_000_000).iter().all(|probability| (probability - 0.5).abs() < 1e-6));
}

#[test]
fn evidence_too_unlikely_for_a_float_is_not_impossible() {
    let sensors: String = (0..200).map(|number| sensor(number, [1.01e-9, 1e-9])).collect();
    let odds = 1.01_f64.powi(200);
    let mut model = TestModel::new(&format!("{COIN} {sensors} PREDICT coin"));
    assert!((model.step(0, None, "heads", 1.0).0 - odds / (1.0 + odds)).abs() < 1e-9);
}

#[test]
fn what_is_long_forgotten_can_be_learned_again() {
    let mut model =
        TestModel::new("VARIABLE sky (sun, rain) FROM word LEARN GIVEN (PREV(sky)) FORGET 0.5 PREDICT NEXT sky");
    for _ in 0..10_000 {
        model.step(0, None, "sun", 1.0);
    }
    // The counts that follow rain have all decayed alike, so their ratio is what it was after the first step.
    assert_eq!(model.step(0, None, "rain", 1.0).1, [0.666_666_666_667, 0.333_333_333_333]);
    assert!(model.step(0, None, "rain", 1.0).1[1] > 0.99);
}

#[test]
fn pages_have_each_learned_distribution_once() {
    let states = Vec::from_iter((0..40).map(|state| format!("s{state}"))).join(", ");
    let mut model = TestModel::new(&format!(
        "VARIABLE a ({states}) FROM word LEARN GIVEN (PREV(a)) VARIABLE b ({states}) LEARN GIVEN (a) SHARED PREDICT a"
    ));
    assert!(model.view(0, 0).belief.is_none());
    for word in ["s3", "s39"] {
        model.step(0, None, word, 1.0);
    }
    let pages: Vec<_> = std::iter::successors(Some(model.view(0, 0)), |page| Some(model.view(0, page.next?))).collect();
    let tables = || pages.iter().flat_map(|page| &page.learned);
    let indexes = tables().flat_map(|table| {
        (table.first..table.first + table.distributions.len()).map(|index| 40 * table.variable + index)
    });
    assert_eq!((pages.len(), Vec::from_iter(indexes)), (4, Vec::from_iter(0..80)));
    let (count, probabilities) = tables().flat_map(|table| &table.distributions).nth(3).unwrap();
    assert!((count - 41.025).abs() < 1e-9 && (probabilities[39] - 2.0 / 41.025).abs() < 1e-9);
    assert_eq!(pages[0].belief.as_ref().unwrap().marginals[0][39], 1.0);
}
