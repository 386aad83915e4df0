//! The limits on one statement. Each limit is checked before the work that it bounds.

pub const MAX_STATEMENT_BYTES: usize = 1 << 20;
pub const MAX_NAME_BYTES: usize = 255;
pub const MAX_EXPRESSION_DEPTH: usize = 64;
/// Nodes in all the expressions of a statement.
pub const MAX_EXPRESSION_TERMS: usize = 100_000;
/// Columns of a stream, or items of a `SELECT`.
pub const MAX_COLUMNS: usize = 1_000;
/// Steps in the path of a column's `FROM`, such as `order.items[0]`.
pub const MAX_FIELD_DEPTH: usize = 32;
/// Steps of a pattern, with each member of a group counted.
pub const MAX_MEMBERS: usize = 64;
/// Members of an `ALL OF`, whose automaton has a state for each subset of them.
pub const MAX_ALL_OF_MEMBERS: usize = 16;
/// The bounds of a quantifier, and the size of a `ROWS` window.
pub const MAX_REPEATS: u32 = 1_000_000;
/// Steps or variables of a pattern, with the counts of its sequences and its `PERMUTE`s written out.
pub const MAX_POSITIONS: usize = 10_000;
/// Sequences in parentheses, one inside the other.
pub const MAX_SEQUENCE_DEPTH: usize = 8;
/// The offset of a navigation in `MATCH_RECOGNIZE`.
pub const MAX_ROW_OFFSET: i64 = 1_000;
/// Noisy columns that a pattern tests. Each may double the cost of computing a condition's exact probability.
pub const MAX_NOISY_COLUMNS: usize = 12;
/// How many `HOP` windows may cover one instant, and how many empty ones may follow an event.
pub const MAX_HOP_OVERLAP: i64 = 100_000;
/// Roles of a `TIMING`.
pub const MAX_ROLES: usize = 16;
pub const MAX_TIMING_CONSTRAINTS: usize = 64;
/// Sensors listed in a `DELAY BY`.
pub const MAX_SENSORS: usize = 1_000;
/// The kappa of a Gaussian delay: by how many standard deviations an event precedes its detection on average.
pub(crate) const MAX_KAPPA: u8 = 100;
/// How many pairs of delays a `TIMING` or a `JOIN` may have to compare before it can judge events.
pub const MAX_DELAY_PAIRS: u64 = 1_000_000;
pub const MAX_DURATION_DAYS: i64 = 36_525;
/// Regular expressions in a statement. Compiling them is the most expensive check.
pub const MAX_REGEXES: usize = 100;
/// The total length of a statement's regular expressions.
pub const MAX_REGEX_TEXT_BYTES: usize = 1 << 16;
/// Character classes in a statement's case-insensitive regular expressions. Each may take a pass over all Unicode.
pub const MAX_CASELESS_REGEX_CLASSES: usize = 200;
/// The compiled size of one regular expression.
pub const MAX_COMPILED_REGEX_BYTES: usize = 1 << 20;
/// The length of a text that `CONCAT`, `||` or `REPLACE` computes. A longer result is null.
pub const MAX_COMPUTED_TEXT_BYTES: usize = 1 << 20;
pub const MAX_MODEL_VARIABLES: usize = 256;
/// States of one variable of a model.
pub const MAX_MODEL_STATES: usize = 1_000;
/// Products and sums in one step of a model, with the steps that it looks ahead or back.
pub const MAX_MODEL_STEP_COST: usize = 4_000_000;
/// The steps that a model looks ahead with `NEXT`, or back with `AFTER`.
pub const MAX_MODEL_HORIZON: usize = 1_000;
/// How many times the `EVERY` of a `FORECAST` fits in its `WITHIN`.
pub const MAX_CHECKPOINTS: i64 = 1_000;
/// The rows that `TOP` gives for one window.
pub const MAX_RANKS: usize = 10_000;
/// The distributions in a model's tables that its rules apply to, added up over the rules.
pub const MAX_MODEL_RULE_DISTRIBUTIONS: usize = 20_000_000;
pub const MAX_LOOKUPS: usize = 16;
/// The events that `MOVING_AVG` or `RSI` looks back over.
pub const MAX_RUNNING_PERIOD: usize = 1_000;
pub const MAX_MONITOR_CONSTRAINTS: usize = 1_000;
pub const MAX_RECOVERY_INPUTS: usize = MAX_MEMBERS;
pub const MAX_SIGNATURES: usize = 64;
/// The numbers that a signature's constant is compared with.
pub const MAX_SIGNATURE_BOUNDS: usize = 64;
/// The ticks in a recovery's `WINDOW`. Each tick goes through the window once for each signature.
pub const MAX_RECOVERY_WINDOW: usize = 10_000;
/// How many times the `EVERY` of a recovery or a model fits in its `WITHIN`.
pub const MAX_TICKS_WITHIN: i64 = 100_000;
/// How many pairs of delays a `TIMING` may have to compare for each event that carries its own delay.
pub(crate) const MAX_DELAY_PAIRS_PER_EVENT: u64 = 100_000;
/// The length of a webhook's URL.
pub(crate) const MAX_URL_BYTES: usize = 2_048;
