//! Runs a `FORECAST`: tells the [`Forecaster`] what becomes of each run, and makes a row of each checkpoint.

use surmise_event::{Origin, Timestamp, Value};
use surmise_lang::plan::{Forecast, Output, Query};
use surmise_matcher::{Match, RunState};
use surmise_predict::{Checkpoint, ForecastContext, Forecaster};

use super::filter::Projector;
use super::state::DraftSink;
use crate::lineage::Basis;
use crate::row::RowDraft;

fn context(forecast: &Forecast, query: &Query) -> ForecastContext {
    ForecastContext { every: forecast.every, within: query.within }
}

pub(super) fn process(forecaster: &mut Forecaster, forecast: &Forecast, query: &Query, run: &Match<'_>) {
    match run.state {
        RunState::Open => forecaster.open(context(forecast, query), run.events),
        closed => forecaster.close(run.events, closed == RunState::Matched),
    }
}

pub(super) fn advance(forecaster: &mut Forecaster, query: &Query, watermark: Timestamp, emit: DraftSink<'_>) {
    let Output::Forecast(forecast) = &query.template.output else { return };
    let mut projector = Projector::default();
    let mut make_row = |Checkpoint { events, time, elapsed, support, probability }: Checkpoint<'_>| {
        let key = query.template.patterns[0].members[0].key_of(events[0].1.values());
        if probability >= query.confidence
            && let Some(mut data) =
                projector.project(&forecast.projection, &query.constants, &key, (events, probability), &mut None)
        {
            data.extend([Value::Int(events.len() as i64), Value::Duration(elapsed), Value::Int(support as i64)]);
            let draft = RowDraft::in_order(&key, time, Origin::DEADLINE, probability, data);
            emit(draft.with_basis(Basis::Bound(events.into())));
        }
    };
    forecaster.advance(context(forecast, query), watermark, &mut make_row);
}
