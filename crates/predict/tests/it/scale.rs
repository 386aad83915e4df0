//! Many sensors, many steps, and large tables.

use crate::rig::Rig;

const STILL: &str = "VARIABLE coin (bent, fair) RULES (IF PREV(coin) IS bent THEN bent, ELSE fair)";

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
        let mut rig = Rig::new(&format!("{STILL} {sensors} PREDICT coin IS bent"));
        let (odds, (probability, _)) = (1.2_f64.powi(count as i32), rig.step(0, None, "heads", 1.0));
        assert!((probability - odds / (1.0 + odds)).abs() < 1e-11);
        rig.predictor.operations().unwrap()
    });
    assert!(twenty > one && twenty <= 20 * one, "{one} operations for one sensor, and {twenty} for twenty");
}

#[test]
fn a_million_observations_are_undone_by_a_million_more() {
    let mut rig = Rig::new(&format!("{STILL} {} PREDICT coin", sensor(0, [0.51, 0.49])));
    let mut toss = |word, times| (0..times).map(|_| rig.step(0, None, word, 1.0).1).last().unwrap();
    assert_eq!(toss("heads", 1_000_000), [1.0, 0.0]);
    assert!(toss("tails", 1_000_000).iter().all(|chance| (chance - 0.5).abs() < 1e-6));
}

#[test]
fn evidence_too_unlikely_for_a_float_is_not_impossible() {
    let sensors: String = (0..200).map(|number| sensor(number, [1.01e-9, 1e-9])).collect();
    let (odds, mut rig) = (1.01_f64.powi(200), Rig::new(&format!("{STILL} {sensors} PREDICT coin")));
    assert!((rig.step(0, None, "heads", 1.0).0 - odds / (1.0 + odds)).abs() < 1e-9);
}

#[test]
fn what_is_long_forgotten_can_be_learned_again() {
    let mut rig = Rig::new("VARIABLE sky (sun, rain) FROM word LEARN GIVEN (PREV(sky)) FORGET 0.5 PREDICT NEXT sky");
    (0..10_000).for_each(|_| _ = rig.step(0, None, "sun", 1.0));
    // The row for rain has faded evenly, to what it was after the first step.
    assert_eq!(rig.step(0, None, "rain", 1.0).1, [0.666_666_666_667, 0.333_333_333_333]);
    assert!(rig.step(0, None, "rain", 1.0).1[1] > 0.99);
}

#[test]
fn pages_have_each_learned_row_once() {
    let states = Vec::from_iter((0..40).map(|state| format!("s{state}"))).join(", ");
    let mut rig = Rig::new(&format!(
        "VARIABLE a ({states}) FROM word LEARN GIVEN (PREV(a)) VARIABLE b ({states}) LEARN GIVEN (a) SHARED PREDICT a"
    ));
    assert!(rig.portrait(0, 0).belief.is_none());
    ["s3", "s39"].iter().for_each(|word| _ = rig.step(0, None, word, 1.0));
    let pages: Vec<_> =
        std::iter::successors(Some(rig.portrait(0, 0)), |page| Some(rig.portrait(0, page.next?))).collect();
    let tables = || pages.iter().flat_map(|page| &page.learned);
    let places =
        tables().flat_map(|table| (table.first..table.first + table.rows.len()).map(|row| 40 * table.variable + row));
    assert_eq!((pages.len(), Vec::from_iter(places)), (4, Vec::from_iter(0..80)));
    let (count, chances) = tables().flat_map(|table| &table.rows).nth(3).unwrap();
    assert!((count - 41.025).abs() < 1e-9 && (chances[39] - 2.0 / 41.025).abs() < 1e-9);
    assert_eq!(pages[0].belief.as_ref().unwrap().marginals[0][39], 1.0);
}
