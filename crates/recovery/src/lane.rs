//! One key's ticks: when they fall, how long they wait, and what each gives.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use surmise_event::{Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Recovery;

use crate::diagnosis::{Residuals, Status, mode};
use crate::selection::Reports;

/// So many residuals take about the memory of one partial match, which is the unit of a budget.
const RESIDUALS_IN_A_UNIT: usize = 32;

/// The statement that a lane belongs to. Times are in microseconds.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub(crate) recovery: &'a Recovery,
    pub(crate) constants: &'a [Value],
    pub(crate) within: i64,
}

#[derive(Debug)]
pub struct Tick {
    pub time: Timestamp,
    /// Corrected, where the status says so.
    pub inputs: Vec<Value>,
    pub error: f64,
    /// The place of a signature.
    pub mode: Option<usize>,
    pub status: Status,
    pub likelihoods: Vec<f64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lane {
    inputs: Vec<Reports>,
    /// The time of the key's newest event.
    newest: i64,
    /// The tick that time has yet to pass.
    next: Option<i64>,
    /// Those that it has passed, and that wait for an input's next value.
    waiting: VecDeque<i64>,
    residuals: Residuals,
}

impl Lane {
    pub(crate) fn held(&self) -> usize {
        let reports: usize = self.inputs.iter().map(|reports| reports.len().saturating_sub(1)).sum();
        1 + reports + self.waiting.len() + self.residuals.len() / RESIDUALS_IN_A_UNIT
    }

    /// The time that must pass before it has more to do.
    pub(crate) fn due(&self, rules: Rules<'_>) -> Option<i64> {
        self.next.into_iter().chain(self.waiting.front().map(|tick| tick + rules.within)).min()
    }

    /// All that was due before the event has been done.
    pub(crate) fn take(&mut self, rules: Rules<'_>, member: usize, time: i64, event: &[Value], ticks: &mut Vec<Tick>) {
        let Rules { recovery, constants, .. } = rules;
        self.newest = time;
        self.schedule_from(time, rules);
        self.inputs.resize_with(recovery.inputs.len(), Reports::default);
        let first_tick = self.first_tick();
        for (input, reports) in recovery.inputs.iter().zip(&mut self.inputs).filter(|(input, _)| input.member == member)
        {
            reports.add(input, time, &Scope::over(event, constants), first_tick);
        }
        self.finish(rules, time - 1, ticks);
    }

    /// Every event up to and at this time has been given.
    pub(crate) fn pass(&mut self, rules: Rules<'_>, time: i64, ticks: &mut Vec<Tick>) {
        if let Some(tick) = self.next.take_if(|tick| *tick <= time) {
            self.waiting.push_back(tick);
            rules.recovery.every.iter().for_each(|_| self.schedule_from(tick + 1, rules));
        }
        self.finish(rules, time, ticks);
    }

    fn schedule_from(&mut self, time: i64, rules: Rules<'_>) {
        self.next = match rules.recovery.every.map(|every| every.micros()) {
            None => Some(time),
            Some(every) => Some(time + (-time).rem_euclid(every)).filter(|tick| tick - self.newest <= rules.within),
        };
        self.next.take_if(|tick| Timestamp::from_micros(*tick).is_none());
    }

    /// No tick that is still to give a row is earlier.
    fn first_tick(&self) -> i64 {
        self.waiting.front().copied().or(self.next).unwrap_or(self.newest)
    }

    /// Ends the ticks that need wait no longer, now that this time has passed.
    fn finish(&mut self, rules: Rules<'_>, passed: i64, ticks: &mut Vec<Tick>) {
        while let Some(&tick) = self.waiting.front() {
            let mut inputs = rules.recovery.inputs.iter().zip(&self.inputs);
            if tick + rules.within > passed && inputs.any(|(input, reports)| reports.awaits_next(input, tick)) {
                break;
            }
            self.waiting.pop_front();
            ticks.extend(self.tick(rules, tick));
        }
        let first_tick = self.first_tick();
        for (input, reports) in rules.recovery.inputs.iter().zip(&mut self.inputs) {
            reports.forget(input, first_tick, rules.within);
        }
    }

    fn tick(&mut self, Rules { recovery, constants, within }: Rules<'_>, time: i64) -> Option<Tick> {
        let mut inputs = Vec::with_capacity(recovery.inputs.len());
        for (input, reports) in recovery.inputs.iter().zip(&self.inputs) {
            inputs.push(reports.at(input, time, within, &Scope { slots: &inputs, constants, ..Scope::default() })?);
        }
        let (raw, time) = (Scope { slots: &inputs, constants, ..Scope::default() }, Timestamp::clamped(time));
        let error = recovery.error.value(&raw).position()?;
        let likelihoods = self.residuals.likelihoods((recovery, constants), recovery.window, time, error);
        let mode = mode(&likelihoods, recovery.threshold.0);
        let corrections = mode.iter().flat_map(|&mode| &recovery.signatures[mode].corrections);
        let corrected: Vec<_> = corrections.map(|(input, correction)| (*input, correction.value(&raw))).collect();
        corrected.into_iter().for_each(|(input, value)| inputs[input] = value);
        Some(Tick { time, inputs, error, mode, status: Status::of(recovery, mode), likelihoods })
    }
}
