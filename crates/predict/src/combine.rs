//! Combines two hidden Markov models into one, and writes it as CEPSL, for `surmise model combine`. The method is from
//! chapter 8 of Evers's report on sensor data management.
//!
//! Each model has one hidden variable, which is a Markov chain, and **sensors**: observed variables that depend only on
//! the hidden one. One state of each chain is **negative**, meaning "none of the others", and the rest are
//! **positive**.

use surmise_event::{Text, same_name};
use surmise_lang::plan::{Body, Definition, Model, Parent, Query, Table, Variable, tables};
use surmise_lang::quote_name;

use crate::chain::{self, Chain, JoinError};

/// Why two models cannot be combined.
#[derive(Debug, thiserror::Error)]
pub enum CombineError {
    #[error("`{0}` is not a model")]
    NotAModel(Text),
    #[error("`{model}` is not a plain hidden Markov model: {cause}")]
    NotAChain { model: Text, cause: String },
    #[error("the chain of `{model}` has no state `{state}`")]
    NoSuchState { model: Text, state: String },
    #[error("the two models must have the same FROM, with the same alias and WHERE, and the same PARTITION BY")]
    OtherEvents,
    #[error("both models have a {0} named `{1}`; rename one")]
    Clash(&'static str, Text),
    #[error("no valid combination: from `{state}`, the chain of `{model}` never gets back to `{negative}`")]
    NoWayBack { model: Text, state: Text, negative: Text },
    #[error(
        "no valid combination: the chains spend {:.1}% and {:.1}% of the time in their positive states, \
         which leaves none for the state between them", 100.0 * .0[0], 100.0 * .0[1]
    )]
    NoTimeInNeither([f64; 2]),
    #[error(
        "no valid combination: the chains enter their positive states so often that the state between them would \
         have to be left with probability {0:.6}"
    )]
    ExitsTooOften(f64),
}

/// One of the two models to combine.
#[derive(Clone, Copy)]
pub struct CombineInput<'a> {
    pub definition: &'a Definition,
    /// The name of the chain's negative state. The default is its last state.
    pub negative: Option<&'a str>,
}

/// An input that has been checked to be a plain hidden Markov model.
struct HiddenMarkovModel<'a> {
    query: &'a Query,
    model: &'a Model,
    /// The indexes of the hidden variable's states, with the negative state moved to the end. `chain` and `stationary`
    /// are in this order.
    order: Vec<usize>,
    chain: Chain,
    /// The chain's stationary distribution.
    stationary: Vec<f64>,
}

impl<'a> HiddenMarkovModel<'a> {
    fn of(CombineInput { definition, negative }: CombineInput<'a>) -> Result<Self, CombineError> {
        let name = || definition.name.clone();
        let (Body::Query(query), Some(model)) = (&definition.body, definition.model()) else {
            return Err(CombineError::NotAModel(name()));
        };
        if let Some(cause) = why_not_hidden_markov(model) {
            return Err(CombineError::NotAChain { model: name(), cause });
        }
        let hidden = model.target();
        let find = |state: &str| {
            let index = hidden.states.iter().position(|known| same_name(known, state));
            index.ok_or_else(|| CombineError::NoSuchState { model: name(), state: state.to_owned() })
        };
        let negative = negative.map_or(Ok(hidden.states.len() - 1), find)?;
        let order: Vec<_> = (0..hidden.states.len()).filter(|&state| state != negative).chain([negative]).collect();
        let table = conditional_table(model, hidden);
        let chain = order.iter().map(|&from| order.iter().map(|&to| table[from][to]).collect()).collect();
        let stationary = chain::stationary(&chain).map_err(|state| CombineError::NoWayBack {
            model: name(),
            state: hidden.states[order[state]].clone(),
            negative: hidden.states[negative].clone(),
        })?;
        Ok(Self { query, model, order, chain, stationary })
    }

    fn hidden(&self) -> &'a Variable {
        self.model.target()
    }

    /// The index and name of each positive state.
    fn positive_states(&self) -> impl Iterator<Item = (usize, &'a Text)> {
        self.order[..self.order.len() - 1].iter().map(|&state| (state, &self.hidden().states[state]))
    }

    fn sensors(&self) -> impl Iterator<Item = &'a Variable> {
        self.model.variables.iter().filter(|variable| variable.name != self.hidden().name)
    }

    /// The sensor's `VARIABLE` clause in the combined model, whose hidden variable is named `hidden`. In the other
    /// model's states, the sensor behaves as in its own model's negative state.
    fn sensor_clause(&self, sensor: &Variable, hidden: &str) -> String {
        let table = conditional_table(self.model, sensor);
        let given = |(state, name): (usize, &Text)| {
            format!("IF {hidden} IS {} THEN {}", quote_name(name), format_distribution(&sensor.states, &table[state]))
        };
        let otherwise =
            format!("ELSE {}", format_distribution(&sensor.states, &table[self.order[self.order.len() - 1]]));
        let heading = sensor.observation.as_ref().map_or("", |observation| &observation.text);
        format!("VARIABLE {heading}\n{}", rules_clause(self.positive_states().map(given).chain([otherwise])))
    }
}

/// Says why the model is not one hidden chain with sensors that depend on it alone. `None` if it is.
fn why_not_hidden_markov(model: &Model) -> Option<String> {
    let hidden = model.prediction.variables[0];
    let variable_problem = |(index, Variable { name, parents, table, observation, .. }): (usize, &Variable)| {
        let parent = Parent { variable: hidden, is_previous: index == hidden };
        match (table, index == hidden, observation) {
            (Table::Learned { .. }, ..) => Some(format!("`{name}` is learned; write its table as RULES")),
            _ if parents[..] != [parent] => Some(format!(
                "`{name}` must depend on `{}`, and on nothing else",
                parent.display_name(&model.variables)
            )),
            (_, true, Some(_)) => Some(format!("`{name}` is observed; give its FROM to a variable that depends on it")),
            (_, false, None) => Some(format!("`{name}` is neither predicted nor observed")),
            _ => None,
        }
    };
    let lookup = model.has_lookups.then(|| "it has a LOOKUP".to_owned());
    let clock = model.collects_events().then(|| "it has EACH or EVERY".to_owned());
    lookup.or(clock).or_else(|| model.variables.iter().enumerate().find_map(variable_problem))
}

/// The variable's distribution for each state of its one parent.
fn conditional_table(model: &Model, variable: &Variable) -> Vec<Vec<f64>> {
    tables::from_rules(model, variable).chunks(variable.states.len()).map(<[f64]>::to_vec).collect()
}

/// Writes a distribution as CEPSL, such as `(on = 0.25, off = 0.75)`, leaving out impossible states.
fn format_distribution(states: &[Text], distribution: &[f64]) -> String {
    let given = states.iter().zip(distribution).filter(|(_, probability)| **probability > 0.0);
    // Twelve significant digits hide rounding errors, and keep a tiny probability from becoming 0.
    let rounded = |probability: f64| format!("{probability:.11e}").parse().unwrap_or(probability).min(1.0);
    let given: Vec<_> =
        given.map(|(state, &probability)| format!("{} = {:?}", quote_name(state), rounded(probability))).collect();
    format!("({})", given.join(", "))
}

fn rules_clause(rules: impl Iterator<Item = String>) -> String {
    format!("  RULES ({})\n", Vec::from_iter(rules).join(",\n         "))
}

/// Fails if a name is in both lists. `what` says what the names are of, for the error.
fn check_no_clash<'a>(
    what: &'static str,
    first: &[Text],
    mut second: impl Iterator<Item = &'a Text>,
) -> Result<(), CombineError> {
    let clash = second.find(|name| first.iter().any(|other| same_name(other, name)));
    clash.map_or(Ok(()), |name| Err(CombineError::Clash(what, name.clone())))
}

/// The wanted name, with `_` appended until it differs from every taken name.
fn unique_name(taken: &[Text], wanted: &str) -> Text {
    let mut name = Text::from(wanted);
    while taken.iter().any(|other| same_name(other, &name)) {
        name.push('_');
    }
    name
}

/// Returns the `CREATE MODEL` statement of the combined model, under `name`. The model starts from its chain's
/// stationary distribution.
pub fn combine([first, second]: [CombineInput<'_>; 2], name: &str) -> Result<String, CombineError> {
    let models = [HiddenMarkovModel::of(first)?, HiddenMarkovModel::of(second)?];
    let [first, second] = &models;
    // Equal affinities mean that the two models have the same `FROM` clause.
    if (first.query.first_step_hash, &first.model.key) != (second.query.first_step_hash, &second.model.key) {
        return Err(CombineError::OtherEvents);
    }
    let mut states: Vec<_> = first.positive_states().map(|(_, name)| name.clone()).collect();
    check_no_clash("positive state", &states, second.positive_states().map(|(_, name)| name))?;
    states.extend(second.positive_states().map(|(_, name)| name.clone()));
    states.push(unique_name(&states, "neither"));
    let mut sensors: Vec<_> = first.sensors().map(|sensor| sensor.name.clone()).collect();
    check_no_clash("sensor", &sensors, second.sensors().map(|sensor| &sensor.name))?;
    sensors.extend(second.sensors().map(|sensor| sensor.name.clone()));
    let hidden = quote_name(&unique_name(&sensors, "situation"));

    let (chain, stationary) = chain::join([&first.chain, &second.chain], [&first.stationary, &second.stationary])
        .map_err(|error| match error {
            JoinError::NoTimeInNeither(time_positive) => CombineError::NoTimeInNeither(time_positive),
            JoinError::ExitsTooOften(leaving) => CombineError::ExitsTooOften(leaving),
        })?;
    let key =
        first.query.template.schema.columns[..first.model.key.len()].iter().map(|column| quote_name(&column.name));
    let key = Vec::from_iter(key).join(", ");
    let partition_by = if key.is_empty() { key } else { format!(" PARTITION BY {key}") };
    let state_list = Vec::from_iter(states.iter().map(|state| quote_name(state))).join(", ");
    let transition = |(from, distribution): (&Text, &Vec<f64>)| {
        format!("IF PREV({hidden}) IS {} THEN {}", quote_name(from), format_distribution(&states, distribution))
    };
    let initial = format_distribution(&states, &stationary);
    let transitions = rules_clause(states.iter().zip(&chain).map(transition));
    let sensor_clauses = String::from_iter(
        models.iter().flat_map(|model| model.sensors().map(|sensor| model.sensor_clause(sensor, &hidden))),
    );
    Ok(format!(
        "CREATE MODEL {} AS\nFROM {}{partition_by}\nVARIABLE {hidden} ({state_list})\n  INITIAL {initial}\n\
         {transitions}{sensor_clauses}PREDICT {hidden};\n",
        quote_name(name),
        first.model.source_text,
    ))
}
