//! Why a statement is silent: how far events have come through its steps, and what became of its inputs.

use actix_web::web::{Data, Json, Path};
use serde::Serialize;
use surmise_engine::{Funnel, Statement};
use surmise_lang::expr::{Expr, Labels};
use surmise_lang::plan::{Connector, Output, Purpose, Query};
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
        let steps = statement.query().map(|query| steps_of(query, funnel));
        Self { steps: steps.unwrap_or_default(), waiting_events: funnel.waiting_events }
    }
}

/// The funnel has a count for each member of each pattern, in their order.
fn steps_of(query: &Query, funnel: &Funnel) -> Vec<Step> {
    let (mut steps, mut needs, mut counts) = (Vec::new(), 0, funnel.members.iter().copied());
    for (place, pattern) in query.template.patterns.iter().enumerate() {
        for step in &pattern.steps {
            let role = match (pattern.purpose, &query.template.output) {
                (Purpose::Lookup { .. }, _) => Some(StepRole::LooksUp),
                (Purpose::Precedent { .. }, _) => Some(StepRole::Precedes),
                // The pattern that ends an episode is not one that was written.
                (_, Output::Episode(_)) if place > 0 => None,
                _ if step.connector == Connector::ThenNot => Some(StepRole::Forbids),
                _ => Some(StepRole::Takes),
            };
            let is_needed = matches!(role, Some(StepRole::Takes)) && !step.may_bind_nothing();
            let members = pattern.members[step.members.clone()].iter().zip(&mut counts);
            for (index, (member, (events, waiting))) in members.enumerate() {
                let Some(role) = role else { continue };
                needs += usize::from(is_needed && (step.all_of || index == 0));
                let labels = Labels { schema: &member.input.schema, pattern, constants: Some(&query.constants) };
                steps.push(Step {
                    name: member.label.to_string(),
                    stream: member.input.name.to_string(),
                    role,
                    need: is_needed.then_some(needs),
                    condition: condition_of(&member.conjuncts, &labels),
                    events,
                    waiting,
                });
            }
        }
    }
    steps
}

fn condition_of(conjuncts: &[Expr], labels: &Labels<'_>) -> Option<String> {
    match conjuncts {
        [] => None,
        [only] => Some(labels.show(only)),
        parts => Some(labels.show(&Expr::And(parts.to_vec()))),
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
