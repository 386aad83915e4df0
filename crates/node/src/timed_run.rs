//! Runs a temporary engine until a deadline, for trials and cost estimates.

use std::time::Instant;

use surmise_dataflow::Allowance;
use surmise_engine::{Change, Output, Row, Watermarks};
use surmise_event::Timestamp;
use surmise_runtime::Driver;

/// Feeds the queued events, advances every source of `all_statements` to the watermark, and passes each resulting row
/// to `on_row`. Returns false if the deadline has passed or the allowance is spent, so that the work may be unfinished.
pub(crate) fn advance_to_watermark(
    (deadline, allowance): (Instant, &Allowance),
    driver: &mut Driver,
    all_statements: &Change,
    watermark: Timestamp,
    output: &mut Output,
    mut on_row: impl FnMut(Row),
) -> bool {
    let sources = all_statements.added.iter().take_while(|statement| statement.source().is_some());
    driver.advance(Watermarks::of_sources(sources.map(|statement| (statement.id, watermark)).collect()));
    loop {
        driver.step(output);
        output.rows.drain(..).for_each(&mut on_row);
        let is_in_time = Instant::now() <= deadline && !allowance.is_spent();
        if driver.is_idle() || !is_in_time {
            return is_in_time;
        }
    }
}
