//! Joins two hidden Markov models into one, as CEPSL, after chapter 8 of Evers's report on sensor data management.

use surmise_event::{Text, same_name};
use surmise_lang::plan::{Body, Definition, Model, Parent, Query, Table, Variable};
use surmise_lang::spelt_name;

use crate::chain::{self, Chain, Misfit};
use crate::tables;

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
    NoRoom([f64; 2]),
    #[error(
        "no valid combination: the chains enter their positive states so often that the state between them would \
         have to be left with probability {0:.6}"
    )]
    TooRestless(f64),
}

/// A model whose predicted variable is a chain, and the state that stands for none of its others: by default the last.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub definition: &'a Definition,
    pub negative: Option<&'a str>,
}

/// A part that has been checked.
struct Side<'a> {
    query: &'a Query,
    model: &'a Model,
    /// The chain's states, with the negative one moved to the end. `chain` and `shares` are in this order.
    order: Vec<usize>,
    chain: Chain,
    shares: Vec<f64>,
}

impl<'a> Side<'a> {
    fn of(Part { definition, negative }: Part<'a>) -> Result<Self, CombineError> {
        let name = || definition.name.clone();
        let (Body::Query(query), Some(model)) = (&definition.body, definition.model()) else {
            return Err(CombineError::NotAModel(name()));
        };
        if let Some(cause) = flaw(model) {
            return Err(CombineError::NotAChain { model: name(), cause });
        }
        let hidden = &model.variables[model.prediction.variable];
        let find = |state: &str| {
            let place = hidden.states.iter().position(|own| same_name(own, state));
            place.ok_or_else(|| CombineError::NoSuchState { model: name(), state: state.to_owned() })
        };
        let negative = negative.map_or(Ok(hidden.states.len() - 1), find)?;
        let order: Vec<_> = (0..hidden.states.len()).filter(|&state| state != negative).chain([negative]).collect();
        let rows = rows(model, hidden);
        let chain = order.iter().map(|&from| order.iter().map(|&to| rows[from][to]).collect()).collect();
        let shares = chain::stationary(&chain).map_err(|state| CombineError::NoWayBack {
            model: name(),
            state: hidden.states[order[state]].clone(),
            negative: hidden.states[negative].clone(),
        })?;
        Ok(Self { query, model, order, chain, shares })
    }

    fn hidden(&self) -> &'a Variable {
        &self.model.variables[self.model.prediction.variable]
    }

    fn positives(&self) -> impl Iterator<Item = (usize, &'a Text)> {
        self.order[..self.order.len() - 1].iter().map(|&state| (state, &self.hidden().states[state]))
    }

    fn sensors(&self) -> impl Iterator<Item = &'a Variable> {
        self.model.variables.iter().filter(|variable| variable.name != self.hidden().name)
    }

    /// In the other side's states, a sensor behaves as in its own negative one.
    fn sensor(&self, sensor: &Variable, hidden: &str) -> String {
        let rows = rows(self.model, sensor);
        let given = |(state, name): (usize, &Text)| {
            format!("IF {hidden} IS {} THEN {}", spelt_name(name), chances(&sensor.states, &rows[state]))
        };
        let otherwise = format!("ELSE {}", chances(&sensor.states, &rows[self.order[self.order.len() - 1]]));
        let heading = sensor.observation.as_ref().map_or("", |observation| &observation.text);
        format!("VARIABLE {heading}\n{}", rules(self.positives().map(given).chain([otherwise])))
    }
}

/// What keeps the model from being one hidden chain with sensors that depend on it alone.
fn flaw(model: &Model) -> Option<String> {
    let hidden = model.prediction.variable;
    let of_variable = |(own, Variable { name, parents, table, observation, .. }): (usize, &Variable)| {
        let parent = Parent { variable: hidden, is_previous: own == hidden };
        match (table, own == hidden, observation) {
            (Table::Learned { .. }, ..) => Some(format!("`{name}` is learned; write its table as RULES")),
            _ if parents[..] != [parent] => {
                Some(format!("`{name}` must depend on `{}`, and on nothing else", parent.spelt(&model.variables)))
            }
            (_, true, Some(_)) => Some(format!("`{name}` is observed; give its FROM to a variable that depends on it")),
            (_, false, None) => Some(format!("`{name}` is neither predicted nor observed")),
            _ => None,
        }
    };
    let lookup = model.has_lookups.then(|| "it has a LOOKUP".to_owned());
    lookup.or_else(|| model.variables.iter().enumerate().find_map(of_variable))
}

fn rows(model: &Model, variable: &Variable) -> Chain {
    let rules = if let Table::Rules(rules) = &variable.table { &rules[..] } else { &[] };
    tables::of_rules(model, variable, rules).chunks(variable.states.len()).map(<[f64]>::to_vec).collect()
}

fn chances(states: &[Text], row: &[f64]) -> String {
    let given = states.iter().zip(row).filter(|(_, chance)| **chance > 0.0);
    // Twelve significant digits hide rounding, and keep a tiny chance from becoming none.
    let spelt = |chance: f64| format!("{chance:.11e}").parse().unwrap_or(chance).min(1.0);
    let given: Vec<_> = given.map(|(state, &chance)| format!("{} = {:?}", spelt_name(state), spelt(chance))).collect();
    format!("({})", given.join(", "))
}

fn rules(rules: impl Iterator<Item = String>) -> String {
    format!("  RULES ({})\n", Vec::from_iter(rules).join(",\n         "))
}

fn refuse_clash<'a>(
    what: &'static str,
    first: &[Text],
    mut second: impl Iterator<Item = &'a Text>,
) -> Result<(), CombineError> {
    let clash = second.find(|name| first.iter().any(|other| same_name(other, name)));
    clash.map_or(Ok(()), |name| Err(CombineError::Clash(what, name.clone())))
}

/// The wanted name, with as many `_` as set it apart from those taken.
fn apart_from(taken: &[Text], wanted: &str) -> Text {
    let mut name = Text::from(wanted);
    while taken.iter().any(|other| same_name(other, &name)) {
        name.push('_');
    }
    name
}

/// The text of a model named `name`, which starts from its chain's stationary distribution.
pub fn combine([first, second]: [Part<'_>; 2], name: &str) -> Result<String, CombineError> {
    let sides = [Side::of(first)?, Side::of(second)?];
    let [first, second] = &sides;
    if (first.query.affinity, &first.model.key) != (second.query.affinity, &second.model.key) {
        return Err(CombineError::OtherEvents);
    }
    let mut states: Vec<_> = first.positives().map(|(_, name)| name.clone()).collect();
    refuse_clash("positive state", &states, second.positives().map(|(_, name)| name))?;
    states.extend(second.positives().map(|(_, name)| name.clone()));
    states.push(apart_from(&states, "neither"));
    let mut sensors: Vec<_> = first.sensors().map(|sensor| sensor.name.clone()).collect();
    refuse_clash("sensor", &sensors, second.sensors().map(|sensor| &sensor.name))?;
    sensors.extend(second.sensors().map(|sensor| sensor.name.clone()));
    let hidden = spelt_name(&apart_from(&sensors, "situation"));

    let (chain, shares) =
        chain::join([&first.chain, &second.chain], [&first.shares, &second.shares]).map_err(|misfit| match misfit {
            Misfit::NoRoom(busy) => CombineError::NoRoom(busy),
            Misfit::TooRestless(leaving) => CombineError::TooRestless(leaving),
        })?;
    let key =
        first.query.template.schema.columns[..first.model.key.len()].iter().map(|column| spelt_name(&column.name));
    let key = Vec::from_iter(key).join(", ");
    let transition = |(from, row): (&Text, &Vec<f64>)| {
        format!("IF PREV({hidden}) IS {} THEN {}", spelt_name(from), chances(&states, row))
    };
    Ok(format!(
        "CREATE MODEL {} AS\nFROM {}{}\nVARIABLE {hidden} ({})\n  INITIAL {}\n{}{}PREDICT {hidden};\n",
        spelt_name(name),
        first.model.source_text,
        if key.is_empty() { key } else { format!(" PARTITION BY {key}") },
        Vec::from_iter(states.iter().map(|state| spelt_name(state))).join(", "),
        chances(&states, &shares),
        rules(states.iter().zip(&chain).map(transition)),
        String::from_iter(sides.iter().flat_map(|side| side.sensors().map(|sensor| side.sensor(sensor, &hidden)))),
    ))
}
