//! The operator of `CREATE RECOVERY`, after the PILOTS paper. It samples several inputs at common times (**ticks**),
//! computes their error, finds the **signature** that the error follows, and corrects the inputs as that signature
//! says.
//!
//! The engine keeps one [`RecoveryOperator`] for each statement, gives it events and watermarks, and makes a row of
//! each [`Tick`]. `surmise tune` uses [`Residuals`] and [`select_mode`] directly, to try other windows and thresholds.

mod diagnosis;
mod key_state;
mod operator;
mod selection;

pub use diagnosis::{Residuals, Status, select_mode};
pub use key_state::Tick;
pub use operator::{Format1Recovery, RecoveryOperator};
