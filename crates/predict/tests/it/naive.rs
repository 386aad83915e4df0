//! Checks random networks against a naive filter, which enumerates every combination of states in two consecutive
//! steps.

use std::collections::HashMap;

use fastrand::Rng;

use crate::harness::TestModel;

/// A variable's index, and whether its state in the previous step is meant.
type Parent = (usize, bool);
/// The states of all variables in the previous step, and in the current one.
type World<'a> = (&'a [usize], &'a [usize]);

/// The states that a rule requires of parents, and the distribution that it then gives.
type Rule = (Vec<(Parent, usize)>, Vec<f64>);

/// How a variable is observed: not at all, through the column `word`, or through the column `x`.
#[derive(Clone, Copy)]
enum Observation {
    Hidden,
    Word,
    /// State `i` is the triangle from `i - 1` to `i + 1`.
    Number,
}

/// A random variable of a test network.
struct Variable {
    states: usize,
    observation: Observation,
    initial: Vec<f64>,
    rules: Vec<Rule>,
    /// If set, the variable's table is learned, and `rules` is ignored.
    learned: Option<Learning>,
}

/// The parts of a `LEARN` clause.
struct Learning {
    parents: Vec<Parent>,
    /// The factor of `FORGET`.
    decay: f64,
    is_shared: bool,
}

/// Identifies the counts of one learned distribution: the key (`None` if shared), the variable and the parents' states.
type CountsId = (Option<usize>, usize, Vec<usize>);

/// A random distribution in eighths, so that it often has zeros.
fn random_distribution(rng: &mut Rng, states: usize) -> Vec<f64> {
    let mut distribution = vec![0.0; states];
    let eighths = rng.choice([1, 1, 4]).unwrap();
    for _ in 0..8 / eighths {
        distribution[rng.usize(..states)] += f64::from(eighths) / 8.0;
    }
    distribution
}

fn random_network(rng: &mut Rng) -> Vec<Variable> {
    let sizes: Vec<_> = (0..rng.usize(1..=5)).map(|_| rng.choice([1, 2, 2, 2, 2, 3]).unwrap()).collect();
    // Within a step, a parent has a lower rank than its child, so the network has no cycle.
    let mut rank: Vec<_> = (0..sizes.len()).collect();
    rng.shuffle(&mut rank);
    let variable = |index: usize| {
        let all = (0..sizes.len()).flat_map(|other| [(other, true), (other, false)]);
        let parents: Vec<_> = all
            .filter(|&(other, before)| {
                (before || rank[other] < rank[index]) && rng.u8(..if before { 5 } else { 2 }) == 0
            })
            .collect();
        let rule = |rng: &mut Rng| {
            let drawn = parents.iter().map(|&parent| (parent, rng.usize(..2 * sizes[parent.0])));
            let conditions = drawn.filter(|&(parent, state)| state < sizes[parent.0]);
            (conditions.collect(), random_distribution(rng, sizes[index]))
        };
        Variable {
            states: sizes[index],
            observation: rng.choice([Observation::Hidden, Observation::Word, Observation::Number]).unwrap(),
            initial: random_distribution(rng, sizes[index]),
            rules: (0..rng.usize(..5)).map(|_| rule(rng)).collect(),
            learned: (rng.u8(..3) == 0).then(|| Learning {
                parents,
                decay: rng.choice([1.0, 0.7]).unwrap(),
                is_shared: rng.bool(),
            }),
        }
    };
    (0..sizes.len()).map(variable).collect()
}

fn join(items: impl IntoIterator<Item = String>, between: &str) -> String {
    Vec::from_iter(items).join(between)
}

/// The CEPSL `VARIABLE` clause of the variable with this index.
fn variable_clause(index: usize, variable: &Variable) -> String {
    let parent = |&(other, before): &Parent| if before { format!("PREV(v{other})") } else { format!("v{other}") };
    let format_distribution = |distribution: &[f64]| {
        join(distribution.iter().enumerate().map(|(state, probability)| format!("s{state} = {probability}")), ", ")
    };
    let rule = |(conditions, distribution): &Rule| {
        if conditions.is_empty() {
            return format!("ELSE ({})", format_distribution(distribution));
        }
        let conditions = join(conditions.iter().map(|(of, state)| format!("{} IS s{state}", parent(of))), " AND ");
        format!("IF {conditions} THEN ({})", format_distribution(distribution))
    };
    let table = match &variable.learned {
        Some(Learning { parents, decay, is_shared }) => {
            format!(
                "LEARN GIVEN ({}) FORGET {decay} {}",
                join(parents.iter().map(parent), ", "),
                if *is_shared { "SHARED" } else { "" }
            )
        }
        None if variable.rules.is_empty() => String::new(),
        None => format!("RULES ({})", join(variable.rules.iter().map(rule), ", ")),
    };
    let states = join(
        (0..variable.states as i32).map(|state| format!("s{state} = TRIANGLE({}, {state}, {})", state - 1, state + 1)),
        ", ",
    );
    let from = ["", "FROM word", "FROM x"][variable.observation as usize];
    format!("VARIABLE v{index} ({states}) {from} INITIAL ({}) {table}\n", format_distribution(&variable.initial))
}

/// The reference implementation, for the keys 0 and 1.
struct NaiveFilter<'a> {
    network: &'a [Variable],
    /// Every combination of all variables' states.
    combinations: Vec<Vec<usize>>,
    /// For each key, the probability of each combination. Only the variables that `PREV` names matter.
    beliefs: [Vec<f64>; 2],
    /// What the steps have added to each count, after decay.
    counts: HashMap<CountsId, Vec<f64>>,
    /// By key (`None` if shared) and variable, what decay has left of the 1 at which each count began.
    initial_counts: HashMap<(Option<usize>, usize), f64>,
    /// How many steps had impossible evidence.
    impossible: usize,
}

fn state_of((before, now): World<'_>, (variable, is_before): Parent) -> usize {
    if is_before { before[variable] } else { now[variable] }
}

impl<'a> NaiveFilter<'a> {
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
            initial_counts: HashMap::new(),
            impossible: 0,
        }
    }

    /// The counts that the variable uses in this world. `None` if the variable is not learned.
    fn counts_id(&self, key: usize, index: usize, world: World<'_>) -> Option<CountsId> {
        let Learning { parents, is_shared, .. } = self.network[index].learned.as_ref()?;
        Some((Some(key).filter(|_| !is_shared), index, parents.iter().map(|&parent| state_of(world, parent)).collect()))
    }

    /// The probability of the variable's state in this world, given its parents' states.
    fn probability(&self, key: usize, index: usize, world: World<'_>) -> f64 {
        let variable = &self.network[index];
        let state = world.1[index];
        if let Some(counts_id) = self.counts_id(key, index, world) {
            let start = self.initial_counts.get(&(counts_id.0, index)).unwrap_or(&1.0);
            let (count, sum) =
                self.counts.get(&counts_id).map_or((0.0, 0.0), |counts| (counts[state], counts.iter().sum()));
            return (start + count) / (start * variable.states as f64 + sum);
        }
        let applies =
            |conditions: &[(Parent, usize)]| conditions.iter().all(|&(parent, state)| state_of(world, parent) == state);
        let rule = variable.rules.iter().find(|(conditions, _)| applies(conditions));
        rule.map_or(1.0 / variable.states as f64, |(_, distribution)| distribution[state])
    }

    /// Each world, as the indexes of its previous and current combination and its posterior probability. `None` if the
    /// evidence is impossible. `evidence` has the weights of each variable's states, and is empty for no evidence.
    fn posterior(&self, key: usize, evidence: &[Vec<f64>]) -> Option<Vec<(usize, usize, f64)>> {
        let mut worlds = Vec::new();
        for (from, before) in self.combinations.iter().enumerate().filter(|(from, _)| self.beliefs[key][*from] > 0.0) {
            for (to, now) in self.combinations.iter().enumerate() {
                let weight = |index: usize| {
                    self.probability(key, index, (before, now))
                        * evidence.get(index).map_or(1.0, |weights| weights[now[index]])
                };
                worlds.push((from, to, self.beliefs[key][from] * (0..now.len()).map(weight).product::<f64>()));
            }
        }
        let sum: f64 = worlds.iter().map(|world| world.2).sum();
        (sum > 0.0).then(|| worlds.iter().map(|&(from, to, weight)| (from, to, weight / sum)).collect())
    }

    /// Takes one step, and returns the distribution of the variable `target`: one step ahead if `is_next`.
    fn step(&mut self, key: usize, evidence: &[Vec<f64>], probability: f64, target: usize, is_next: bool) -> Vec<f64> {
        let mut worlds = self.posterior(key, evidence).unwrap_or_else(|| {
            self.impossible += 1;
            self.posterior(key, &[]).unwrap()
        });
        for belief in &mut self.beliefs[key] {
            *belief *= 1.0 - probability;
        }
        for &(_, to, weight) in &worlds {
            self.beliefs[key][to] += probability * weight;
        }
        for (index, variable) in self.network.iter().enumerate() {
            let Some(Learning { decay, is_shared, .. }) = variable.learned else { continue };
            let owner = (Some(key).filter(|_| !is_shared), index);
            *self.initial_counts.entry(owner).or_insert(1.0) *= decay;
            let owned = self.counts.iter_mut().filter(|(counts_id, _)| (counts_id.0, counts_id.1) == owner);
            for count in owned.flat_map(|(_, counts)| counts) {
                *count *= decay;
            }
            for &(from, to, weight) in &worlds {
                let before = &self.combinations[from];
                let now = &self.combinations[to];
                let counts_id = self.counts_id(key, index, (before, now)).unwrap();
                self.counts.entry(counts_id).or_insert(vec![0.0; variable.states])[now[index]] += probability * weight;
            }
        }
        if is_next {
            worlds = self.posterior(key, &[]).unwrap();
        }
        let mut distribution = vec![0.0; self.network[target].states];
        for &(_, to, weight) in &worlds {
            distribution[self.combinations[to][target]] += weight;
        }
        distribution
    }
}

/// The evidence that an event with these values gives each state of the variable.
fn weights(variable: &Variable, x: Option<f64>, word: usize) -> Vec<f64> {
    let weight = |state: usize| match variable.observation {
        Observation::Hidden => 0.0,
        Observation::Word => f64::from(state == word),
        Observation::Number => x.map_or(0.0, |x| (1.0 - (x - state as f64).abs()).max(0.0)),
    };
    let weights: Vec<_> = (0..variable.states).map(weight).collect();
    if weights.iter().any(|&weight| weight > 0.0) { weights } else { vec![1.0; variable.states] }
}

#[test]
fn every_step_agrees_with_the_full_joint_distribution() {
    let mut impossible = 0;
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let network = random_network(&mut rng);
        let target = rng.usize(..network.len());
        let is_next = rng.bool();
        let variables = join(network.iter().enumerate().map(|(index, variable)| variable_clause(index, variable)), "");
        let clauses = format!("{variables} PREDICT {} v{target}", if is_next { "NEXT" } else { "" });
        let mut model = TestModel::new(&clauses);
        let mut naive = NaiveFilter::new(&network);
        for step in 0..12 {
            let key = rng.usize(..2);
            let word = rng.usize(..4);
            let x = (rng.u8(..5) > 0).then(|| f64::from(rng.i8(-4..12)) / 4.0);
            let probability = rng.choice([1.0, 1.0, 1.0, 0.6, 0.0]).unwrap();
            let evidence: Vec<_> = network.iter().map(|variable| weights(variable, x, word)).collect();
            let expected = naive.step(key, &evidence, probability, target, is_next);
            let (row_probability, actual) = model.step(key as i64, x, &format!("S{word}"), probability);
            let best = expected.iter().copied().fold(0.0, f64::max);
            let is_near = actual
                .iter()
                .zip(&expected)
                .chain([(&row_probability, &(probability * best))])
                .all(|(a, b)| (a - b).abs() < 1e-9);
            assert!(is_near, "seed {seed}, step {step}: {row_probability}, {actual:?} for {expected:?}\n{clauses}");
            if rng.u8(..4) == 0 {
                model.snapshot_and_restore();
            }
        }
        impossible += naive.impossible;
    }
    assert!(impossible > 50, "only {impossible} steps had impossible evidence");
}
