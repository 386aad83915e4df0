//! The route that helps to find out why a statement gives no rows. It shows how many events have passed each step, and
//! the counts of the statement's inputs.

use actix_web::web::{Data, Json, Path};
use surmise_engine::{Statement, StepCounts};
use surmise_lang::expr::{Expr, ExprPrinter};
use surmise_lang::plan::{Output, Purpose, Query, Recognition};

use crate::Api;
use crate::auth::Subscriber;
use crate::wire::{ApiError, ErrorCode, InputCounts, StepProgress, StepRole, StepStatus, StepsResponse};

impl StepProgress {
    pub(crate) fn of(statement: &Statement, step_counts: &StepCounts) -> Self {
        let steps = statement.query().map(|query| steps_of(query, step_counts));
        Self { steps: steps.unwrap_or_default(), waiting_events: step_counts.waiting_events }
    }
}

/// Describes each member of each step. `step_counts` has an entry for each member of each pattern, in their order.
fn steps_of(query: &Query, step_counts: &StepCounts) -> Vec<StepStatus> {
    if let Some(recognition) = query.template.recognition() {
        return variables_of(query, recognition, step_counts);
    }
    let mut steps = Vec::new();
    let mut requirement = 0;
    let mut counts = step_counts.members.iter().copied();
    for (pattern_index, pattern) in query.template.patterns.iter().enumerate() {
        for (step_index, step) in pattern.steps.iter().enumerate() {
            let role = match (&pattern.purpose, &query.template.output) {
                (Purpose::Lookup { .. }, _) => Some(StepRole::LooksUp),
                (Purpose::Precedent { .. }, _) => Some(StepRole::Precedes),
                // The pattern that ends an episode is generated, so it is not shown.
                (_, Output::Episode(_)) if pattern_index > 0 => None,
                _ if !step.binds() => Some(StepRole::Forbids),
                _ => Some(StepRole::Takes),
            };
            let is_needed = matches!(role, Some(StepRole::Takes)) && pattern.needs(step_index);
            let members = pattern.members[step.members.clone()].iter().zip(&mut counts);
            for (index, (member, (events, waiting))) in members.enumerate() {
                let Some(role) = role else { continue };
                // Each member of an `ALL OF` is a requirement of its own. The members of any other step share one.
                if is_needed && (step.all_of || index == 0) {
                    requirement += 1;
                }
                let printer = ExprPrinter { schema: &member.input.schema, pattern, constants: Some(&query.constants) };
                steps.push(StepStatus {
                    name: member.label.to_string(),
                    stream: member.input.name.to_string(),
                    role: role.into(),
                    need: is_needed.then_some(requirement),
                    condition: condition_of(&member.conjuncts, &printer),
                    events,
                    waiting,
                });
            }
        }
    }
    steps
}

/// Describes each variable of a `MATCH_RECOGNIZE` as a step.
fn variables_of(query: &Query, recognition: &Recognition, step_counts: &StepCounts) -> Vec<StepStatus> {
    let mut requirements = 1..;
    let variables = recognition.variables.iter().enumerate().zip(&step_counts.members);
    let steps = variables.map(|((index, variable), &(events, waiting))| StepStatus {
        name: variable.name.to_string(),
        stream: query.template.patterns[0].members[0].input.name.to_string(),
        role: StepRole::Takes.into(),
        need: recognition.automaton.needs(index).then(|| requirements.next()).flatten(),
        condition: variable.text.and_then(|text| query.constants[text].as_text()).map(str::to_owned),
        events,
        waiting,
    });
    steps.collect()
}

/// A step's condition as CEPSL, or `None` if it has none.
fn condition_of(conjuncts: &[Expr], printer: &ExprPrinter<'_>) -> Option<String> {
    match conjuncts {
        [] => None,
        [only] => Some(printer.show(only)),
        parts => Some(printer.show(&Expr::And(parts.to_vec()))),
    }
}

/// Show how far events have come through a statement's steps
#[utoipa::path(
    get,
    path = "/v1/statements/{name}/steps",
    params(("name" = String, Path)),
    responses(
        (status = 200, description = "The counts, summed over the cells", body = StepsResponse),
        (status = 404, description = "No such statement", body = ApiError),
        (status = 409, description = "The statement is a stream", body = ApiError),
    )
)]
pub(crate) async fn show(
    caller: Subscriber,
    api: Data<Api>,
    name: Path<String>,
) -> Result<Json<StepsResponse>, ApiError> {
    let statement = api.find_traceable(&name, &caller).await?;
    let busy = || ApiError::new(ErrorCode::Unavailable, "a cell is moving, or too busy to say");
    let progress = StepProgress::of(&statement, &api.node.step_counts(&statement).await.ok_or_else(busy)?);
    let input_statements =
        Vec::from_iter(statement.inputs().into_iter().filter_map(|id| api.node.catalog().get(id).cloned()));
    let mut inputs = Vec::new();
    for input in input_statements {
        let counts = api.node.counts(&input).await?;
        inputs.push(InputCounts {
            name: input.name().to_owned(),
            events: counts.records,
            null_keys: counts.null_keys,
            dead_letters: counts.dead_letters,
            late: counts.late,
            time_mark: counts.watermark.map(|watermark| watermark.to_string()),
        });
    }
    Ok(Json(StepsResponse { progress, inputs }))
}
