//! What a model believes of a key, and what it has learned.

use std::collections::BTreeMap;

use actix_web::web::{Data, Json, Path, Query};
use serde::Serialize;
use surmise_engine::Statement;
use surmise_event::{Key, Text, Type, Value};
use surmise_lang::expr::{Expr, Scope};
use surmise_lang::plan::{Model, Parent, Table, joint};
use surmise_predict::{self as predict, states_in_row};
use utoipa::ToSchema;

use crate::Api;
use crate::error::{ApiError, Code};
use crate::permit::Subscriber;

/// By state.
type Distribution = BTreeMap<String, f64>;

#[derive(Serialize, ToSchema)]
pub(crate) struct ModelState {
    /// Null where a model with a key is asked about none.
    belief: Option<Belief>,
    /// A page of the rows of the key's own tables, and of those that all keys share.
    tables: Vec<LearnedTable>,
    /// The `after` of the next page, or null on the last.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Belief {
    /// How many events the key has had, and the time of the last.
    steps: u64,
    time: String,
    /// What `PREDICT` gave at that event.
    distribution: BTreeMap<String, f64>,
    /// Each variable that `PREV` names, as the next step will find it.
    variables: BTreeMap<String, BTreeMap<String, f64>>,
    /// Those variables together. Null if they have over 1,024 combinations.
    joint: Option<Vec<Combination>>,
}

#[derive(Serialize, ToSchema)]
struct Combination {
    states: BTreeMap<String, String>,
    probability: f64,
}

#[derive(Serialize, ToSchema)]
struct LearnedTable {
    variable: String,
    shared: bool,
    rows: Vec<LearnedRow>,
}

#[derive(Serialize, ToSchema)]
struct LearnedRow {
    /// The parents' states.
    given: BTreeMap<String, String>,
    distribution: BTreeMap<String, f64>,
    /// The sum of the row's counts, each of which began at 1.
    count: f64,
}

fn distribution(states: &[Text], chances: Vec<f64>) -> Distribution {
    states.iter().map(Text::to_string).zip(chances).collect()
}

fn states(model: &Model, scope: &[Parent], row: usize) -> BTreeMap<String, String> {
    let names = scope.iter().map(|member| member.spelt(&model.variables));
    names.zip(states_in_row(model, scope, row).map(str::to_owned)).collect()
}

impl Belief {
    fn of(model: &Model, belief: predict::Belief) -> Self {
        let (carried, variables) =
            (joint(&model.carried, false), model.carried.iter().map(|&own| &model.variables[own]));
        let combination = |(row, probability)| Combination { states: states(model, &carried, row), probability };
        Self {
            steps: belief.steps,
            time: belief.time.to_string(),
            distribution: distribution(&model.variables[model.prediction.variable].states, belief.distribution),
            variables: variables
                .zip(belief.marginals)
                .map(|(variable, chances)| (variable.name.to_string(), distribution(&variable.states, chances)))
                .collect(),
            joint: belief.joint.map(|joint| joint.into_iter().enumerate().map(combination).collect()),
        }
    }
}

impl LearnedTable {
    fn of(model: &Model, learned: predict::LearnedRows) -> Self {
        let variable = &model.variables[learned.variable];
        let rows = (learned.first..).zip(learned.rows).map(|(row, (count, chances))| LearnedRow {
            given: states(model, &variable.parents, row),
            distribution: distribution(&variable.states, chances),
            count,
        });
        let shared = matches!(variable.table, Table::Learned { is_shared: true, .. });
        Self { variable: variable.name.to_string(), shared, rows: rows.collect() }
    }
}

/// `None` asks only for the tables that all keys share.
fn key_of(statement: &Statement, model: &Model, given: &[&str]) -> Result<Option<Key>, ApiError> {
    let columns = &statement.definition.schema().columns[..model.key.len()];
    if given.len() != columns.len() {
        let wanted: Vec<_> = columns.iter().map(|column| format!("key=<{}>", column.name)).collect();
        let cause = match wanted.is_empty() {
            true => format!("`{}` has no PARTITION BY, so it takes no `key`", statement.name()),
            false => format!("`{}` is asked about one key: ?{}", statement.name(), wanted.join("&")),
        };
        return if given.is_empty() && model.is_shared() {
            Ok(None)
        } else {
            Err(ApiError::new(Code::BadRequest, cause))
        };
    }
    let values = columns.iter().zip(given).map(|(column, &text)| {
        let cast = Expr::Cast(Box::new(Expr::Constant(0)), column.kind);
        // A row spells a duration as a number of seconds.
        let is_seconds = column.kind == Type::Duration && text.parse::<f64>().is_ok();
        let spelt = Value::Text(if is_seconds { format!("{text}s").into() } else { text.into() });
        Some(cast.value(&Scope::over(&[], &[spelt]))).filter(|value| !value.is_null()).ok_or_else(|| {
            ApiError::new(
                Code::BadRequest,
                format!("the key column `{}` is {}, but {text:?} is not", column.name, column.kind),
            )
        })
    });
    values.collect::<Result<_, _>>().map(Some)
}

/// Show what a model believes of a key, and what it has learned
#[utoipa::path(
    get,
    path = "/v1/models/{name}",
    params(
        ("name" = String, Path),
        ("key" = Option<Vec<String>>, Query, description = "One for each column of PARTITION BY, in its order"),
        ("after" = Option<String>, Query, description = "The `next` of an earlier page"),
    ),
    responses(
        (status = 200, description = "The belief, and a page of the tables", body = ModelState),
        (status = 400, description = "The key does not fit", body = ApiError),
        (status = 404, description = "No such model, or the key has had no event", body = ApiError),
        (status = 409, description = "The model is paused or suspended", body = ApiError),
        (status = 503, description = "The key's cell cannot say now", body = ApiError),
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
        .ok_or_else(|| ApiError::new(Code::NotFound, format!("`{name}` is not a model")))?;
    let given = |wanted| query.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let key = key_of(&statement, model, &Vec::from_iter(given("key")))?;
    let after = given("after").next_back().filter(|after| !after.is_empty()).map_or(Ok(0), str::parse::<u32>);
    let after = after.map_err(|_| ApiError::new(Code::BadRequest, "`after` must be the `next` of an earlier page"))?;
    if statement.status.is_paused() {
        return Err(ApiError::new(Code::Conflict, format!("`{name}` is paused")));
    }
    if let Some(suspension) = api.node.suspension(&statement) {
        return Err(ApiError::new(Code::Conflict, format!("`{name}` is suspended: {suspension}")));
    }
    let portrait = api.node.portrait(&statement, key.clone(), after as usize).await?;
    if key.is_some() && portrait.belief.is_none() {
        return Err(ApiError::new(Code::NotFound, format!("`{name}` has taken no step for this key"))
            .help(Some("an event is taken once its stream's time has passed it".to_owned())));
    }
    Ok(Json(ModelState {
        belief: portrait.belief.map(|belief| Belief::of(model, belief)),
        tables: portrait.learned.into_iter().map(|learned| LearnedTable::of(model, learned)).collect(),
        next: portrait.next.map(|next| next.to_string()),
    }))
}
