//! Random networks, against a filter that goes through every world of two steps' variables.

use std::collections::HashMap;

use fastrand::Rng;

use crate::rig::Rig;

/// A variable, and whether it is that of the step before.
type Parent = (usize, bool);
/// The states of the step before, and of this one.
type World<'a> = (&'a [usize], &'a [usize]);

/// The states that it asks of parents, and its row.
type Rule = (Vec<(Parent, usize)>, Vec<f64>);

#[derive(Clone, Copy)]
enum Sensor {
    Hidden,
    Word,
    /// State `i` is the triangle from `i - 1` to `i + 1`.
    Number,
}

struct Variable {
    states: usize,
    sensor: Sensor,
    initial: Vec<f64>,
    rules: Vec<Rule>,
    /// The parents, what is kept, and whether it is shared.
    learned: Option<(Vec<Parent>, f64, bool)>,
}

/// In eighths, so that it often has zeros.
fn row(dice: &mut Rng, states: usize) -> Vec<f64> {
    let (mut row, lump) = (vec![0.0; states], dice.choice([1, 1, 4]).unwrap());
    (0..8 / lump).for_each(|_| row[dice.usize(..states)] += f64::from(lump) / 8.0);
    row
}

fn network(dice: &mut Rng) -> Vec<Variable> {
    let sizes: Vec<_> = (0..dice.usize(1..=5)).map(|_| dice.choice([1, 2, 2, 2, 2, 3]).unwrap()).collect();
    let mut rank: Vec<_> = (0..sizes.len()).collect();
    dice.shuffle(&mut rank);
    let variable = |own: usize| {
        let all = (0..sizes.len()).flat_map(|other| [(other, true), (other, false)]);
        let parents: Vec<_> = all
            .filter(|&(other, before)| {
                (before || rank[other] < rank[own]) && dice.u8(..if before { 5 } else { 2 }) == 0
            })
            .collect();
        let rule = |dice: &mut Rng| {
            let drawn = parents.iter().map(|&parent| (parent, dice.usize(..2 * sizes[parent.0])));
            let conditions = drawn.filter(|&(parent, state)| state < sizes[parent.0]);
            (conditions.collect(), row(dice, sizes[own]))
        };
        Variable {
            states: sizes[own],
            sensor: dice.choice([Sensor::Hidden, Sensor::Word, Sensor::Number]).unwrap(),
            initial: row(dice, sizes[own]),
            rules: (0..dice.usize(..5)).map(|_| rule(dice)).collect(),
            learned: (dice.u8(..3) == 0).then(|| (parents, dice.choice([1.0, 0.7]).unwrap(), dice.bool())),
        }
    };
    (0..sizes.len()).map(variable).collect()
}

fn list(items: impl IntoIterator<Item = String>, between: &str) -> String {
    Vec::from_iter(items).join(between)
}

fn text(own: usize, variable: &Variable) -> String {
    let parent = |&(other, before): &Parent| if before { format!("PREV(v{other})") } else { format!("v{other}") };
    let row = |row: &[f64]| list(row.iter().enumerate().map(|(state, chance)| format!("s{state} = {chance}")), ", ");
    let rule = |(conditions, chances): &Rule| match list(
        conditions.iter().map(|(of, state)| format!("{} IS s{state}", parent(of))),
        " AND ",
    )
    .as_str()
    {
        "" => format!("ELSE ({})", row(chances)),
        conditions => format!("IF {conditions} THEN ({})", row(chances)),
    };
    let table = match &variable.learned {
        Some((parents, kept, is_shared)) => {
            format!(
                "LEARN GIVEN ({}) FORGET {kept} {}",
                list(parents.iter().map(parent), ", "),
                if *is_shared { "SHARED" } else { "" }
            )
        }
        None if variable.rules.is_empty() => String::new(),
        None => format!("RULES ({})", list(variable.rules.iter().map(rule), ", ")),
    };
    let states = list(
        (0..variable.states as i32).map(|state| format!("s{state} = TRIANGLE({}, {state}, {})", state - 1, state + 1)),
        ", ",
    );
    let from = ["", "FROM word", "FROM x"][variable.sensor as usize];
    format!("VARIABLE v{own} ({states}) {from} INITIAL ({}) {table}\n", row(&variable.initial))
}

struct Naive<'a> {
    network: &'a [Variable],
    /// Every combination of all variables' states.
    combinations: Vec<Vec<usize>>,
    /// By key: the joint over all variables, of which only those that `PREV` names matter.
    beliefs: [Vec<f64>; 2],
    /// By key (none if shared), variable and parents' states: what has been added to each count, and faded since.
    counts: HashMap<(Option<usize>, usize, Vec<usize>), Vec<f64>>,
    /// By key and variable: what is left of the 1 at which each count began.
    faded: HashMap<(Option<usize>, usize), f64>,
    impossible: usize,
}

fn state_of((before, now): World<'_>, (variable, is_before): Parent) -> usize {
    if is_before { before[variable] } else { now[variable] }
}

impl<'a> Naive<'a> {
    fn new(network: &'a [Variable]) -> Self {
        let combinations = network.iter().fold(vec![Vec::new()], |all: Vec<Vec<usize>>, variable| {
            all.iter()
                .flat_map(|start| (0..variable.states).map(move |state| [&start[..], &[state]].concat()))
                .collect()
        });
        let initial = |states: &Vec<usize>| {
            network.iter().zip(states).map(|(variable, &state)| variable.initial[state]).product()
        };
        let belief: Vec<f64> = combinations.iter().map(initial).collect();
        Self {
            network,
            combinations,
            beliefs: [belief.clone(), belief],
            counts: HashMap::new(),
            faded: HashMap::new(),
            impossible: 0,
        }
    }

    fn place(&self, key: usize, own: usize, world: World<'_>) -> Option<(Option<usize>, usize, Vec<usize>)> {
        let (parents, _, is_shared) = self.network[own].learned.as_ref()?;
        Some((Some(key).filter(|_| !is_shared), own, parents.iter().map(|&parent| state_of(world, parent)).collect()))
    }

    fn chance(&self, key: usize, own: usize, world: World<'_>) -> f64 {
        let (variable, state) = (&self.network[own], world.1[own]);
        if let Some(place) = self.place(key, own, world) {
            let start = self.faded.get(&(place.0, own)).unwrap_or(&1.0);
            let (count, sum) = self.counts.get(&place).map_or((0.0, 0.0), |row| (row[state], row.iter().sum()));
            return (start + count) / (start * variable.states as f64 + sum);
        }
        let applies =
            |conditions: &[(Parent, usize)]| conditions.iter().all(|&(parent, state)| state_of(world, parent) == state);
        let rule = variable.rules.iter().find(|(conditions, _)| applies(conditions));
        rule.map_or(1.0 / variable.states as f64, |(_, row)| row[state])
    }

    /// By the combination before and the one now. `None` if the evidence is impossible.
    fn posterior(&self, key: usize, evidence: &[Vec<f64>]) -> Option<Vec<(usize, usize, f64)>> {
        let mut worlds = Vec::new();
        for (from, before) in self.combinations.iter().enumerate().filter(|(from, _)| self.beliefs[key][*from] > 0.0) {
            for (to, now) in self.combinations.iter().enumerate() {
                let weight = |own: usize| {
                    self.chance(key, own, (before, now)) * evidence.get(own).map_or(1.0, |weights| weights[now[own]])
                };
                worlds.push((from, to, self.beliefs[key][from] * (0..now.len()).map(weight).product::<f64>()));
            }
        }
        let sum: f64 = worlds.iter().map(|world| world.2).sum();
        (sum > 0.0).then(|| worlds.iter().map(|&(from, to, weight)| (from, to, weight / sum)).collect())
    }

    fn step(&mut self, key: usize, evidence: &[Vec<f64>], chance: f64, (target, is_next): (usize, bool)) -> Vec<f64> {
        let mut worlds = self.posterior(key, evidence).unwrap_or_else(|| {
            self.impossible += 1;
            self.posterior(key, &[]).unwrap()
        });
        self.beliefs[key].iter_mut().for_each(|belief| *belief *= 1.0 - chance);
        worlds.iter().for_each(|&(_, to, weight)| self.beliefs[key][to] += chance * weight);
        for (own, variable) in self.network.iter().enumerate() {
            let Some((_, kept, is_shared)) = variable.learned else { continue };
            let owner = (Some(key).filter(|_| !is_shared), own);
            *self.faded.entry(owner).or_insert(1.0) *= kept;
            let rows = self.counts.iter_mut().filter(|(place, _)| (place.0, place.1) == owner);
            rows.flat_map(|(_, row)| row).for_each(|count| *count *= kept);
            for &(from, to, weight) in &worlds {
                let (before, now) = (&self.combinations[from], &self.combinations[to]);
                let place = self.place(key, own, (before, now)).unwrap();
                self.counts.entry(place).or_insert(vec![0.0; variable.states])[now[own]] += chance * weight;
            }
        }
        if is_next {
            worlds = self.posterior(key, &[]).unwrap();
        }
        let mut distribution = vec![0.0; self.network[target].states];
        worlds.iter().for_each(|&(_, to, weight)| distribution[self.combinations[to][target]] += weight);
        distribution
    }
}

fn weights(variable: &Variable, x: Option<f64>, word: usize) -> Vec<f64> {
    let weight = |state: usize| match variable.sensor {
        Sensor::Hidden => 0.0,
        Sensor::Word => f64::from(state == word),
        Sensor::Number => x.map_or(0.0, |x| (1.0 - (x - state as f64).abs()).max(0.0)),
    };
    let weights: Vec<_> = (0..variable.states).map(weight).collect();
    if weights.iter().any(|&weight| weight > 0.0) { weights } else { vec![1.0; variable.states] }
}

#[test]
fn every_step_is_that_of_the_whole_joint() {
    let mut impossible = 0;
    for seed in 0..400 {
        let mut dice = Rng::with_seed(seed);
        let network = network(&mut dice);
        let (target, is_next) = (dice.usize(..network.len()), dice.bool());
        let variables = list(network.iter().enumerate().map(|(own, variable)| text(own, variable)), "");
        let clauses = format!("{variables} PREDICT {} v{target}", if is_next { "NEXT" } else { "" });
        let (mut rig, mut naive) = (Rig::new(&clauses), Naive::new(&network));
        for step in 0..12 {
            let (key, word, x) =
                (dice.usize(..2), dice.usize(..4), (dice.u8(..5) > 0).then(|| f64::from(dice.i8(-4..12)) / 4.0));
            let chance = dice.choice([1.0, 1.0, 1.0, 0.6, 0.0]).unwrap();
            let evidence: Vec<_> = network.iter().map(|variable| weights(variable, x, word)).collect();
            let wanted = naive.step(key, &evidence, chance, (target, is_next));
            let (probability, found) = rig.step(key as i64, x, &format!("S{word}"), chance);
            let best = wanted.iter().copied().fold(0.0, f64::max);
            let is_near =
                found.iter().zip(&wanted).chain([(&probability, &(chance * best))]).all(|(a, b)| (a - b).abs() < 1e-9);
            assert!(is_near, "seed {seed}, step {step}: {probability}, {found:?} for {wanted:?}\n{clauses}");
            if dice.u8(..4) == 0 {
                rig.restart();
            }
        }
        impossible += naive.impossible;
    }
    assert!(impossible > 50, "only {impossible} steps had impossible evidence");
}
