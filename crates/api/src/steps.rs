//! Why a statement is silent: how far events have come through its steps, and what became of its inputs.

use actix_web::web::{Data, Json, Path};
use serde::Serialize;
use surmise_engine::{Funnel, Statement};
use surmise_lang::expr::Labels;
use surmise_lang::plan::{Connector, Output, Purpose};
use utoipa::ToSchema;

use crate::Api;
use crate::error::{ApiError, Code};
use crate::permit::Subscriber;

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum StepRole {
    Takes,
    /// `THEN NOT`
    Forbids,
    /// `UNLESS PRECEDED BY`
    Precedes,
    /// `LOOKUP`
    LooksUp,
}

#[derive(Serialize, ToSchema)]
struct Step {
    /// Its alias.
    name: String,
    stream: String,
    role: StepRole,
    /// A match needs an event of some step of each such number. The members of a `ONE OF` share one. Null if it is optional.
    need: Option<usize>,
    condition: Option<String>,
    /// Events that satisfied it when it was due, surely enough for the confidence, since the statement began.
    events: u64,
    /// Partial matches that wait for it now, or for the end of its absence.
    waiting: u64,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Progress {
    steps: Vec<Step>,
    /// Events that it cannot take until their streams' time has passed them.
    waiting_events: u64,
}

impl Progress {
    pub(crate) fn of(statement: &Statement, funnel: &Funnel) -> Self {
        let (mut steps, mut needs, mut counts) = (Vec::new(), 0, funnel.members.iter().copied());
        for (query, (place, pattern)) in statement
            .query()
            .into_iter()
            .flat_map(|query| std::iter::repeat(query).zip(query.template.patterns.iter().enumerate()))
        {
            let members = pattern
                .steps
                .iter()
                .flat_map(|step| std::iter::repeat(step).zip(&pattern.members[step.members.clone()]));
            for ((step, member), (events, waiting)) in members.zip(&mut counts) {
                let role = match (pattern.purpose, &query.template.output) {
                    (Purpose::Lookup { .. }, _) => StepRole::LooksUp,
                    (Purpose::Precedent { .. }, _) => StepRole::Precedes,
                    // The pattern that ends an episode is not one that was written.
                    (_, Output::Episode(_)) if place > 0 => continue,
                    _ if step.connector == Connector::ThenNot => StepRole::Forbids,
                    _ => StepRole::Takes,
                };
                let labels = Labels { schema: &member.input.schema, pattern, constants: Some(&query.constants) };
                let condition = match &member.conjuncts[..] {
                    [] => None,
                    [only] => Some(labels.show(only)),
                    parts => Some(labels.show(&surmise_lang::expr::Expr::And(parts.to_vec()))),
                };
                let is_needed = matches!(role, StepRole::Takes) && !step.may_bind_nothing();
                let is_first = step.all_of || std::ptr::eq(member, &pattern.members[step.members.start]);
                needs += usize::from(is_needed && is_first);
                let need = is_needed.then_some(needs);
                let (name, stream) = (member.label.to_string(), member.input.name.to_string());
                steps.push(Step { name, stream, role, need, condition, events, waiting });
            }
        }
        Self { steps, waiting_events: funnel.waiting_events }
    }
}

#[derive(Serialize, ToSchema)]
struct Intake {
    name: String,
    /// A stream's events or a statement's rows, ever. Null, as is the next, if a cell cannot say now.
    events: Option<u64>,
    null_keys: Option<u64>,
    dead_letters: u64,
    /// Those of them that were late.
    late: u64,
    time_mark: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Steps {
    #[serde(flatten)]
    progress: Progress,
    inputs: Vec<Intake>,
}

/// Show how far events have come through a statement's steps
#[utoipa::path(
    get,
    path = "/v1/statements/{name}/steps",
    params(("name" = String, Path)),
    responses(
        (status = 200, description = "Added up over the cells", body = Steps),
        (status = 404, description = "No such statement", body = ApiError),
        (status = 409, description = "It is a stream", body = ApiError),
    )
)]
pub(crate) async fn show(caller: Subscriber, api: Data<Api>, name: Path<String>) -> Result<Json<Steps>, ApiError> {
    let statement = api.find_traceable(&name, &caller).await?;
    let busy = || ApiError::new(Code::Unavailable, "a cell is moving, or too busy to say");
    let progress = Progress::of(&statement, &api.node.funnel(&statement).await.ok_or_else(busy)?);
    let read = Vec::from_iter(statement.inputs().into_iter().filter_map(|id| api.node.catalog().get(id).cloned()));
    let mut inputs = Vec::new();
    for input in read {
        let counts = api.node.counts(&input).await?;
        inputs.push(Intake {
            name: input.name().to_owned(),
            events: counts.records,
            null_keys: counts.null_keys,
            dead_letters: counts.dead_letters,
            late: counts.late,
            time_mark: counts.mark.map(|mark| mark.to_string()),
        });
    }
    Ok(Json(Steps { progress, inputs }))
}
