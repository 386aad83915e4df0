//! The state of one key of a `RECOVERY`: it schedules the key's ticks, and evaluates each once its inputs are known.
//!
//! A tick is first scheduled. When the watermark passes it, it waits until every interpolated input has a value at or
//! after it, or until `WITHIN` has passed too. Then it is evaluated. Times are microseconds.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use surmise_event::{Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Recovery;

use crate::diagnosis::{Residuals, Status, select_mode};
use crate::selection::InputHistory;

/// This many residuals take about the memory of one partial match, which is the unit of a statement's budget.
const RESIDUALS_PER_BUDGET_UNIT: usize = 32;

/// The parts of the statement that a key's state needs.
#[derive(Clone, Copy)]
pub(crate) struct RecoveryContext<'a> {
    pub(crate) recovery: &'a Recovery,
    pub(crate) constants: &'a [Value],
    pub(crate) within: i64,
}

/// The result of one tick, of which the engine makes a row.
#[derive(Debug)]
pub struct Tick {
    pub time: Timestamp,
    /// The inputs' values. If the status is `Recovered`, they have been corrected.
    pub inputs: Vec<Value>,
    /// The value of the `ERROR` expression before any correction.
    pub error: f64,
    /// The index of the signature that fits. `None` if no signature is clearly the best.
    pub mode: Option<usize>,
    pub status: Status,
    /// The likelihood of each signature.
    pub likelihoods: Vec<f64>,
}

/// One key's inputs, pending ticks and residuals. The operator calls `process` for each event, and `advance` when the
/// watermark passes `next_due`. Both append the ticks that they evaluate to `ticks`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KeyState {
    /// The recent values of each input.
    inputs: Vec<InputHistory>,
    /// The time of the key's newest event.
    newest_event_time: i64,
    /// The scheduled tick, which the watermark has not passed yet.
    next_tick: Option<i64>,
    /// The ticks that the watermark has passed, and that wait for an interpolated input's next value.
    waiting_ticks: VecDeque<i64>,
    residuals: Residuals,
}

impl KeyState {
    /// The size in budget units: one for the key, and more for what it stores beyond each input's latest value.
    pub(crate) fn state_size(&self) -> usize {
        let older_values: usize = self.inputs.iter().map(|history| history.len().saturating_sub(1)).sum();
        1 + older_values + self.waiting_ticks.len() + self.residuals.len() / RESIDUALS_PER_BUDGET_UNIT
    }

    /// The time that the watermark must pass before `advance` has work to do.
    pub(crate) fn next_due(&self, context: RecoveryContext<'_>) -> Option<i64> {
        self.next_tick.into_iter().chain(self.waiting_ticks.front().map(|tick| tick + context.within)).min()
    }

    /// Processes an event of the stream with the index `member`. Everything due before `time` must have been done.
    pub(crate) fn process(
        &mut self,
        context: RecoveryContext<'_>,
        member: usize,
        time: i64,
        event: &[Value],
        ticks: &mut Vec<Tick>,
    ) {
        let RecoveryContext { recovery, constants, .. } = context;
        self.newest_event_time = time;
        self.schedule_from(time, context);
        self.inputs.resize_with(recovery.inputs.len(), InputHistory::default);
        let earliest_pending_tick = self.earliest_pending_tick();
        for (input, history) in recovery.inputs.iter().zip(&mut self.inputs).filter(|(input, _)| input.member == member)
        {
            history.add(input, time, &Scope::over(event, constants), earliest_pending_tick);
        }
        self.evaluate_ready_ticks(context, time - 1, ticks);
    }

    /// Does the work that is due at `time`. Every event up to and including `time` must have been processed.
    pub(crate) fn advance(&mut self, context: RecoveryContext<'_>, time: i64, ticks: &mut Vec<Tick>) {
        if let Some(tick) = self.next_tick.take_if(|tick| *tick <= time) {
            self.waiting_ticks.push_back(tick);
            if context.recovery.every.is_some() {
                self.schedule_from(tick + 1, context);
            }
        }
        self.evaluate_ready_ticks(context, time, ticks);
    }

    /// Schedules the next tick: at `time`, or with `EVERY` at the first multiple of the period from `time` on. Periodic
    /// ticks stop once the key has had no event for `WITHIN`.
    fn schedule_from(&mut self, time: i64, context: RecoveryContext<'_>) {
        let tick = match context.recovery.every.map(|every| every.micros()) {
            None => Some(time),
            Some(every) => {
                Some(time + (-time).rem_euclid(every)).filter(|tick| tick - self.newest_event_time <= context.within)
            }
        };
        self.next_tick = tick.filter(|&tick| Timestamp::from_micros(tick).is_some());
    }

    /// A lower bound on the time of every tick that is still to be evaluated.
    fn earliest_pending_tick(&self) -> i64 {
        self.waiting_ticks.front().copied().or(self.next_tick).unwrap_or(self.newest_event_time)
    }

    /// Evaluates the waiting ticks that are ready, and drops the input values that no later tick needs. Every event up
    /// to and including `passed` has been processed.
    fn evaluate_ready_ticks(&mut self, context: RecoveryContext<'_>, passed: i64, ticks: &mut Vec<Tick>) {
        while let Some(&tick) = self.waiting_ticks.front() {
            let mut inputs = context.recovery.inputs.iter().zip(&self.inputs);
            if tick + context.within > passed && inputs.any(|(input, history)| history.awaits_next(input, tick)) {
                break;
            }
            self.waiting_ticks.pop_front();
            if let Some(evaluated) = self.evaluate(context, tick) {
                ticks.push(evaluated);
            }
        }
        let earliest_pending_tick = self.earliest_pending_tick();
        for (input, history) in context.recovery.inputs.iter().zip(&mut self.inputs) {
            history.trim(input, earliest_pending_tick, context.within);
        }
    }

    /// Selects the inputs at `time`, diagnoses their error and corrects them. `None` if an input or the error has no
    /// value.
    fn evaluate(
        &mut self,
        RecoveryContext { recovery, constants, within }: RecoveryContext<'_>,
        time: i64,
    ) -> Option<Tick> {
        let mut inputs = Vec::with_capacity(recovery.inputs.len());
        for (input, history) in recovery.inputs.iter().zip(&self.inputs) {
            let earlier_inputs = Scope { slots: &inputs, constants, ..Scope::default() };
            let value = history.value_at(input, time, within, &earlier_inputs)?;
            inputs.push(value);
        }
        let uncorrected = Scope { slots: &inputs, constants, ..Scope::default() };
        let time = Timestamp::clamped(time);
        let error = recovery.error.value(&uncorrected).as_f64()?;
        let likelihoods = self.residuals.likelihoods(recovery, constants, recovery.window, time, error);
        let mode = select_mode(&likelihoods, recovery.threshold.0);
        let corrections = mode.iter().flat_map(|&mode| &recovery.signatures[mode].corrections);
        let corrected: Vec<_> =
            corrections.map(|(input, correction)| (*input, correction.value(&uncorrected))).collect();
        for (input, value) in corrected {
            inputs[input] = value;
        }
        Some(Tick { time, inputs, error, mode, status: Status::of(recovery, mode), likelihoods })
    }
}
