//! What one statement may hold. Each is checked before the work that it bounds.

pub const STATEMENT_BYTES: usize = 1 << 20;
pub const NAME_BYTES: usize = 255;
pub const EXPRESSION_DEPTH: usize = 64;
pub const EXPRESSION_TERMS: usize = 100_000;
/// Of a stream, or of a `SELECT`.
pub const COLUMNS: usize = 1_000;
pub const FIELD_DEPTH: usize = 32;
/// Steps, with each member of a group counted.
pub const MEMBERS: usize = 64;
/// An `ALL OF` has a state for each set of its members.
pub const ALL_OF_MEMBERS: usize = 16;
pub const REPEATS: u32 = 1_000_000;
/// The exact chance of a condition may cost twice as much for each.
pub const NOISY_COLUMNS: usize = 12;
/// How many `HOP` windows may cover one instant, and how many empty ones may follow an event.
pub const HOP_OVERLAP: i64 = 100_000;
/// Of a `TIMING`.
pub const ROLES: usize = 16;
pub const CONSTRAINTS: usize = 64;
/// Of a `DELAY BY`.
pub const SENSORS: usize = 1_000;
pub(crate) const KAPPA: u8 = 100;
/// How many pairs of delays a `TIMING` or a `JOIN` may have to compare before it can judge events.
pub const DELAY_PAIRS: u64 = 1_000_000;
pub const DURATION_DAYS: i64 = 36_525;
/// The regular expressions of one statement: how many, and their text in all. Compiling them is the dearest check.
pub const REGEXES: usize = 100;
pub const REGEX_TEXT_BYTES: usize = 1 << 16;
/// Character classes in those of them that ignore case. Each may take a pass over all of Unicode.
pub const CASELESS_REGEX_CLASSES: usize = 200;
pub const COMPILED_REGEX_BYTES: usize = 1 << 20;
/// A longer computed text is an overflow, and so null.
pub const COMPUTED_TEXT_BYTES: usize = 1 << 20;
pub const MODEL_VARIABLES: usize = 256;
/// Of one variable.
pub const MODEL_STATES: usize = 1_000;
/// Products and sums in one step of a model.
pub const MODEL_STEP_COST: usize = 4_000_000;
/// The rows of tables that a model's rules apply to, added up over the rules.
pub const MODEL_RULE_ROWS: usize = 20_000_000;
pub const LOOKUPS: usize = 16;
/// The events that `MOVING_AVG` or `RSI` looks back over.
pub const RUNNING_PERIOD: usize = 1_000;
/// The constraints of a `MONITOR`.
pub const BANDS: usize = 1_000;
pub const RECOVERY_INPUTS: usize = MEMBERS;
pub const SIGNATURES: usize = 64;
/// The numbers that a signature's constant is compared with.
pub const SIGNATURE_BOUNDS: usize = 64;
/// A tick goes through its window once for each signature.
pub const RECOVERY_WINDOW: usize = 10_000;
/// How many times `EVERY` fits in `WITHIN`.
pub const TICKS_WITHIN: i64 = 100_000;
/// The same as `DELAY_PAIRS`, for the searches that a `TIMING` makes for each event that brings its own delay.
pub(crate) const DELAY_PAIRS_FOR_AN_EVENT: u64 = 100_000;
/// Of a webhook.
pub(crate) const URL_BYTES: usize = 2_048;
