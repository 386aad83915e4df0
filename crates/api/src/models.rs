//! `GET /v1/models/{name}`: shows what a model believes about a key, and the tables that it has learned.

use std::collections::BTreeMap;

use actix_web::web::{Data, Json, Path, Query};
use serde::Serialize;
use surmise_engine::Statement;
use surmise_event::{Column, Key, Text, Type, Value};
use surmise_format::as_json;
use surmise_lang::expr::{Expr, Scope};
use surmise_lang::plan::tables::states_of_entry;
use surmise_lang::plan::{Model, Parent, Table, carried_nodes};
use surmise_predict::{self as predict, Omissions, Subject};
use utoipa::ToSchema;

use crate::Api;
use crate::auth::Subscriber;
use crate::wire::{ApiError, ErrorCode};

/// The probability of each state, by its name.
type Distribution = BTreeMap<String, f64>;

/// A model's belief about a key, and a page of its learned tables.
#[derive(Serialize, ToSchema)]
pub(crate) struct ModelState {
    /// Null if the model has a key and the request gives none.
    belief: Option<Belief>,
    /// The evidence that the key's steps have done without, for each variable and cause.
    left_out: Vec<LeftOut>,
    /// A page of the entries of the key's own tables, of the member's, and of the tables that all keys share.
    tables: Vec<LearnedTable>,
    /// The `after` of the next page, or null on the last.
    next: Option<String>,
}

/// The values of one variable that were left out for one cause.
#[derive(Serialize, ToSchema)]
struct LeftOut {
    variable: String,
    /// `unknown` if a value fits no state, or `impossible` if the step's evidence cannot occur under the model.
    cause: &'static str,
    count: u64,
    /// The last such value.
    value: serde_json::Value,
    /// That value's member, or null for a variable outside `EACH`.
    member: serde_json::Value,
    /// The time of that value's step.
    time: String,
}

impl LeftOut {
    fn of(model: &Model, Omissions { count, last, time }: Omissions) -> Self {
        Self {
            variable: model.variables[last.variable].name.to_string(),
            cause: last.cause.label(),
            count,
            value: as_json(&last.value),
            member: as_json(&last.member),
            time: time.to_string(),
        }
    }
}

/// The probabilities that a model holds for a key after that key's last step.
#[derive(Serialize, ToSchema)]
struct Belief {
    /// The number of steps that the key has taken.
    steps: u64,
    /// The time of the key's last step.
    time: String,
    /// The distribution of the first variable of `PREDICT` at that step. It is empty for one inside `EACH`.
    distribution: BTreeMap<String, f64>,
    /// The distribution of each variable that `PREV` names, as the next step will find it.
    variables: BTreeMap<String, BTreeMap<String, f64>>,
    /// The joint distribution of those variables. Null if they have over 1,024 combinations.
    joint: Option<Vec<Combination>>,
}

/// A state for each of several variables, and the probability of those states together.
#[derive(Serialize, ToSchema)]
struct Combination {
    states: BTreeMap<String, String>,
    probability: f64,
}

/// A part of a variable's learned table.
#[derive(Serialize, ToSchema)]
struct LearnedTable {
    variable: String,
    /// Whether all keys share the table.
    shared: bool,
    rows: Vec<LearnedEntry>,
}

/// A variable's learned distribution for one combination of its parents' states.
#[derive(Serialize, ToSchema)]
#[schema(as = LearnedRow)]
struct LearnedEntry {
    /// The parents' states.
    given: BTreeMap<String, String>,
    distribution: BTreeMap<String, f64>,
    /// The sum of the entry's counts, each of which began at 1 or at its prior.
    count: f64,
}

fn distribution(states: &[Text], probabilities: Vec<f64>) -> Distribution {
    states.iter().map(Text::to_string).zip(probabilities).collect()
}

/// The state of each variable of `scope` at one entry of a table over those variables.
fn states(model: &Model, scope: &[Parent], entry: usize) -> BTreeMap<String, String> {
    let names = scope.iter().map(|member| member.display_name(&model.variables));
    names.zip(states_of_entry(model, scope, entry).map(str::to_owned)).collect()
}

impl Belief {
    fn of(model: &Model, belief: predict::Belief) -> Self {
        let carried = carried_nodes(&model.carried, false);
        let variables = model.carried.iter().map(|&variable| &model.variables[variable]);
        let combination = |(entry, probability)| Combination { states: states(model, &carried, entry), probability };
        Self {
            steps: belief.steps,
            time: belief.time.to_string(),
            distribution: distribution(&model.target().states, belief.distribution),
            variables: variables
                .zip(belief.marginals)
                .map(|(variable, probabilities)| {
                    (variable.name.to_string(), distribution(&variable.states, probabilities))
                })
                .collect(),
            joint: belief.joint.map(|joint| joint.into_iter().enumerate().map(combination).collect()),
        }
    }
}

impl LearnedTable {
    fn of(model: &Model, learned: predict::LearnedDistributions) -> Self {
        let variable = &model.variables[learned.variable];
        let entries =
            (learned.first..).zip(learned.distributions).map(|(entry, (count, probabilities))| LearnedEntry {
                given: states(model, &variable.parents, entry),
                distribution: distribution(&variable.states, probabilities),
                count,
            });
        let shared = matches!(variable.table, Table::Learned { is_shared: true, .. });
        Self { variable: variable.name.to_string(), shared, rows: entries.collect() }
    }
}

/// Converts the `key` parameters to the types of the key columns. Returns `None` if a shared model is asked about no
/// key, which selects only the shared tables.
fn parse_key(statement: &Statement, model: &Model, given: &[&str]) -> Result<Option<Key>, ApiError> {
    let columns = &statement.definition.schema().columns[..model.key.len()];
    if given.len() != columns.len() {
        if given.is_empty() && model.is_shared() {
            return Ok(None);
        }
        let wanted: Vec<_> = columns.iter().map(|column| format!("key=<{}>", column.name)).collect();
        let cause = if wanted.is_empty() {
            format!("`{}` has no PARTITION BY, so it takes no `key`", statement.name())
        } else {
            format!("`{}` is asked about one key: ?{}", statement.name(), wanted.join("&"))
        };
        return Err(ApiError::new(ErrorCode::BadRequest, cause));
    }
    columns.iter().zip(given).map(|(column, text)| parse_value(column, text)).collect::<Result<_, _>>().map(Some)
}

fn parse_member(statement: &Statement, model: &Model, text: &str) -> Result<Value, ApiError> {
    let (each, query) = model.each.as_ref().zip(statement.query()).ok_or_else(|| {
        ApiError::new(ErrorCode::BadRequest, format!("`{}` has no EACH, so it takes no `member`", statement.name()))
    })?;
    parse_value(&query.template.patterns[0].members[0].input.schema.columns[each.column], text)
}

fn parse_value(column: &Column, text: &str) -> Result<Value, ApiError> {
    let cast = Expr::Cast(Box::new(Expr::Constant(0)), column.kind);
    // A row shows a duration as a number of seconds, so one may be given in that form.
    let is_seconds = column.kind == Type::Duration && text.parse::<f64>().is_ok();
    let literal = Value::Text(if is_seconds { format!("{text}s").into() } else { text.into() });
    Some(cast.value(&Scope::over(&[], &[literal]))).filter(|value| !value.is_null()).ok_or_else(|| {
        let cause = format!("the column `{}` is {}, but {text:?} is not", column.name, column.kind);
        ApiError::new(ErrorCode::BadRequest, cause)
    })
}

/// Show what a model believes of a key, and what it has learned
#[utoipa::path(
    get,
    path = "/v1/models/{name}",
    params(
        ("name" = String, Path),
        ("key" = Option<Vec<String>>, Query, description = "One for each column of PARTITION BY, in its order"),
        ("member" = Option<String>, Query, description = "A member of EACH, whose own tables are shown too"),
        ("after" = Option<String>, Query, description = "The `next` of an earlier page"),
    ),
    responses(
        (status = 200, description = "The belief, and a page of the tables", body = ModelState),
        (status = 400, description = "The key does not fit", body = ApiError),
        (status = 404, description = "No such model, or the key has had no event", body = ApiError),
        (status = 409, description = "The model is paused or suspended", body = ApiError),
        (status = 503, description = "The key's cell does not reply", body = ApiError),
    )
)]
pub(crate) async fn show(
    caller: Subscriber,
    api: Data<Api>,
    name: Path<String>,
    query: Query<Vec<(String, String)>>,
) -> Result<Json<ModelState>, ApiError> {
    let statement = api.find_readable(&name, &caller).await?;
    let model = statement
        .definition
        .model()
        .ok_or_else(|| ApiError::new(ErrorCode::NotFound, format!("`{name}` is not a model")))?;
    let given = |wanted| query.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let key = parse_key(&statement, model, &Vec::from_iter(given("key")))?;
    let after = given("after").next_back().filter(|after| !after.is_empty()).map_or(Ok(0), str::parse::<u32>);
    let after =
        after.map_err(|_| ApiError::new(ErrorCode::BadRequest, "`after` must be the `next` of an earlier page"))?;
    if statement.status.is_paused() {
        return Err(ApiError::new(ErrorCode::Conflict, format!("`{name}` is paused")));
    }
    if let Some(suspension) = api.node.suspension(&statement) {
        return Err(ApiError::new(ErrorCode::Conflict, format!("`{name}` is suspended: {suspension}")));
    }
    let has_key = key.is_some();
    let member = given("member").next_back().map(|text| parse_member(&statement, model, text)).transpose()?;
    let view = api.node.model_view(&statement, Subject { key, member }, after as usize).await?;
    if has_key && view.belief.is_none() {
        return Err(ApiError::new(ErrorCode::NotFound, format!("`{name}` has taken no step for this key"))
            .with_help("an event is taken once its stream's time has passed it"));
    }
    Ok(Json(ModelState {
        belief: view.belief.map(|belief| Belief::of(model, belief)),
        left_out: view.omissions.into_iter().map(|omissions| LeftOut::of(model, omissions)).collect(),
        tables: view.learned.into_iter().map(|learned| LearnedTable::of(model, learned)).collect(),
        next: view.next.map(|next| next.to_string()),
    }))
}
