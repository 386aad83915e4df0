//! Scenarios in which statements are replaced, paused, resumed and started in the past while faults strike, and the
//! check that each then gives the rows of its text as if it had always had it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde::Deserialize;
use surmise_engine::{Change, Status};
use surmise_event::Timestamp;

use crate::broker::Broker;
use crate::check::{History, Published, expected_rows, numbers_in, rows_of};
use crate::scenario::{Action, Ending, Scenario, create_stream};

/// Each statement's name, the name of the statement that it reads, and its query. `#` stands for a digit from 1 to 3,
/// which a replace changes.
const QUERIES: [(&str, Option<&str>, &str); 20] = [
    ("rises", None, "SELECT a.n, b.n AS m FROM s a THEN s b WHERE v > a.v PARTITION BY k WITHIN #00ms"),
    (
        "first",
        None,
        "SELECT a.n, b.n AS m FROM s a WHERE v < 5 THEN s b WHERE v > # PARTITION BY k WITHIN 200ms EMIT FIRST",
    ),
    ("lull", None, "SELECT a.n FROM s a WHERE v > 5 THEN NOT s WHERE v < 2 PARTITION BY k WITHIN #00ms"),
    ("lone", None, "SELECT a.n FROM s a WHERE k >= 0 UNLESS PRECEDED BY t FOR #00ms PARTITION BY k"),
    ("sums", None, "SELECT k, SUM(v) AS total FROM s PARTITION BY k WINDOW HOP(#00ms, 100ms)"),
    ("slide", None, "SELECT LAST(n) AS n, COUNT(*) AS c FROM s PARTITION BY v % # WINDOW SLIDING(300ms)"),
    ("last", None, "SELECT k, SUM(v) AS total FROM s PARTITION BY k WINDOW ROWS(1#)"),
    ("calm", None, "SELECT n FROM s WHERE k >= 0 PARTITION BY k THROTTLE #00ms"),
    ("near", None, "SELECT a.n, b.n AS m FROM s a JOIN t b PARTITION BY k WITHIN #00ms"),
    ("counts", None, "SELECT k, COUNT(*) AS c FROM s WHERE v > # PARTITION BY k WINDOW TUMBLE(100ms)"),
    (
        "ties",
        Some("counts"),
        "SELECT a.k, b.k AS other FROM counts a THEN counts b WHERE k >= # - 1 PARTITION BY c WITHIN 200ms",
    ),
    ("tied", Some("ties"), "SELECT k, other FROM ties WHERE other >= #"),
    ("large", Some("last"), "SELECT k, total FROM last WHERE total > #0"),
    ("each_high", Some("high"), "SELECT n, # AS edition FROM high WHERE k >= -#"),
    ("by_value", Some("high"), "SELECT v, COUNT(*) AS c FROM high PARTITION BY v WINDOW TUMBLE(#00ms)"),
    ("named", None, "SELECT a.n, x.v FROM s a THEN s b LOOKUP names x ON k PARTITION BY k WITHIN #00ms"),
    ("priced", None, "SELECT n, x.v AS price FROM s LOOKUP prices x ON k WHERE k >= 0 PARTITION BY k THROTTLE #0ms"),
    ("again", None, "SELECT n, x.n AS earlier FROM s LOOKUP s x ON k WHERE v > #"),
    ("each", None, "SELECT n, # AS edition FROM s WHERE k >= 0"),
    ("each_priced", None, "SELECT n, x.v AS price, # AS edition FROM s LOOKUP prices x ON k WHERE k >= 0"),
];

fn definition(index: usize, clause: &str, rng: &mut Rng) -> String {
    let (name, _, query) = QUERIES[index];
    let budget = if rng.bool() { "BUDGET (runs = 100000)" } else { "" };
    format!(
        "CREATE OR REPLACE SUBSCRIPTION {name} AS {} {clause} {budget};",
        query.replace('#', &rng.u8(1..=3).to_string())
    )
}

impl Scenario {
    pub(crate) fn of_changes(rng: &mut Rng) -> Self {
        let base = Self::new(rng);
        let duration = base.duration;
        let lateness = [0, 20, 150][rng.usize(..3)];
        let is_learned = rng.u8(..8) == 0;
        let options = if is_learned { String::new() } else { format!("WITH (lateness = {lateness}ms, idle = NEVER)") };
        let mut program = format!("CREATE STREAM names (k INT, v INT); {}", create_stream("prices", ""));
        program.extend(["s", "t"].map(|name| create_stream(name, &options)));
        program.push_str("CREATE SUBSCRIPTION high AS SELECT n, k, v FROM s WHERE k >= 0 AND v > 4;");
        let mut actions = Vec::new();
        for _ in 0..rng.usize(10..40) {
            let events = (0..rng.usize(1..8)).map(|_| Some(-rng.i64(0..=1_000 * lateness))).collect();
            actions.push((
                rng.u64(..duration),
                Action::Publish { stream: ["s", "s", "t"][rng.usize(..3)], partition: None, events },
            ));
        }
        let mut created_at = BTreeMap::from([("high", 0_u64)]);
        for (index, &(name, input, _)) in QUERIES.iter().enumerate() {
            let Some(earliest) = input.map_or(Some(0), |input| created_at.get(input).copied()) else { continue };
            let is_read = QUERIES.iter().any(|(_, input, _)| *input == Some(name));
            if rng.u8(..if is_read || input.is_some() { 2 } else { 6 }) > 0 {
                continue;
            }
            let start = if earliest == 0 && rng.u8(..3) > 0 {
                0
            } else {
                rng.u64(earliest + 1..=earliest.midpoint(duration) + 1)
            };
            let clause = if start == 0 { "" } else { "START FROM EARLIEST" };
            match definition(index, clause, rng) {
                text if start == 0 => program.push_str(&text),
                text => actions.push((start, Action::Create(text))),
            }
            created_at.insert(name, start);
            for _ in 0..rng.usize(..3) {
                let time = rng.u64(start + 1..=duration + 1);
                if is_read || name.starts_with("each") || rng.u8(..4) > 0 {
                    actions.push((time, Action::Create(definition(index, clause, rng))));
                } else {
                    actions.push((time, Action::SetStatus(name, Status::PausedByOwner)));
                    actions.push((time.midpoint(duration) + 1, Action::SetStatus(name, Status::Running)));
                }
            }
        }
        let entries = |stream, rng: &mut Rng| {
            let events = (0..12).map(|_| Some(rng.i64(-1_000_000..3_000_000))).collect();
            Action::Publish { stream, partition: None, events }
        };
        Self {
            is_calm: true,
            ending: if is_learned { Ending::Completion } else { Ending::LastEvents },
            min_waiting_limit: if rng.bool() { 60 } else { 1_000_000 },
            max_future: surmise_event::Duration::from_secs(3_600),
            program,
            streams: vec![("s", rng.u32(1..=3)), ("t", 1), ("names", 1), ("prices", 2)],
            prelude: vec![entries("names", rng), entries("prices", rng)],
            actions,
            ..base
        }
    }
}

/// The statements as one of the user's changes has left them.
pub(crate) struct Edition {
    pub(crate) program: Change,
    /// The numbers of the events that are known to have come before the change.
    pub(crate) earlier_events: BTreeSet<usize>,
    /// When it was acknowledged, in microseconds since the epoch.
    pub(crate) acknowledged: Option<i64>,
}

/// Rows by their times, in microseconds since the epoch.
type ByTime = BTreeMap<i64, BTreeSet<String>>;

fn by_time(rows: impl IntoIterator<Item = String>) -> ByTime {
    #[derive(Deserialize)]
    struct Row {
        time: String,
    }
    let mut all = ByTime::new();
    for row in rows {
        let time = serde_json::from_str(&row).ok().and_then(|Row { time }| Timestamp::parse(&time));
        all.entry(time.expect("a row has a time").micros()).or_default().insert(row);
    }
    all
}

fn time_of(event: &Published) -> Option<i64> {
    Some(serde_json::from_str::<serde_json::Value>(&event.json).ok()?["ts"].as_i64()? * 1_000)
}

/// One edition's rows of one statement, and the times at which they may be the committed ones.
struct Expected {
    rows: ByTime,
    /// Set for a paused statement: the time of the earliest event that may have come after the change. The rows that a
    /// pause finishes from then on are right only for the events before it.
    paused_before: Option<i64>,
    after: i64,
    until: i64,
}

/// Checks that the rows are those of each edition in turn. Around a pause, some may be missing.
fn check_editions(rows: &ByTime, editions: &[Expected]) -> Result<(), String> {
    let none = BTreeSet::new();
    let mut current = 0;
    for &time in BTreeSet::from_iter(editions.iter().flat_map(|it| it.rows.keys()).chain(rows.keys())) {
        let found = rows.get(&time).unwrap_or(&none);
        let wanted = |index: usize| editions[index].rows.get(&time).unwrap_or(&none);
        let fits = |&index: &usize| match editions[index] {
            Expected { until, .. } if time > until => false,
            Expected { paused_before: Some(later_event), .. } => {
                (later_event..=editions[index - 1].until).contains(&time)
                    || found.iter().all(|row| (0..editions.len()).any(|it| wanted(it).contains(row)))
            }
            Expected { after, .. } => time > after && found == wanted(index),
        };
        current = (current..editions.len()).find(fits).ok_or_else(|| {
            let all = Vec::from_iter(
                (current..editions.len()).map(|it| (editions[it].after, editions[it].until, wanted(it))),
            );
            format!("the rows at {time} are {found:?}, and the editions from {current} on have {all:?}")
        })?;
    }
    Ok(())
}

pub(crate) fn check_changes(history: &History, editions: &[Edition], broker: &Broker) -> Result<(), String> {
    let fates = vec![None; history.events.len()];
    let mut expected = Vec::from_iter(editions.iter().map(|edition| expected_rows(history, &fates, &edition.program)));
    for statement in editions[editions.len() - 1].program.added.iter().filter(|it| it.query().is_some()) {
        let name = statement.name();
        let rows = rows_of(broker, statement);
        let mut distinct = BTreeSet::new();
        let mut own = Vec::new();
        for (index, edition) in editions.iter().enumerate() {
            let Some(defined) = edition.program.added.iter().find(|it| it.id == statement.id) else { continue };
            let events = || history.events.iter().enumerate().filter(|(_, event)| matches!(event.stream, "s" | "t"));
            let (earlier, later): (Vec<_>, Vec<_>) = events().partition(|(n, _)| edition.earlier_events.contains(n));
            let earlier = earlier.into_iter().map(|(_, event)| event).filter(|it| it.stream == "s" && !own.is_empty());
            let later_event = later.into_iter().filter_map(|(_, event)| time_of(event)).min().unwrap_or(i64::MAX);
            own.push(Expected {
                rows: by_time(expected[index].remove(name).unwrap_or_default()),
                paused_before: defined.status.is_paused().then_some(later_event),
                after: earlier.filter_map(time_of).max().unwrap_or(i64::MIN),
                // A node's clock may be ahead.
                until: editions
                    .get(index + 1)
                    .and_then(|next| next.acknowledged)
                    .map_or(i64::MAX, |time| time + 100_000),
            });
        }
        if name.starts_with("each") {
            // A filter changes at an offset, and not at a time.
            let is_known = |row: &String| own.iter().flat_map(|it| it.rows.values()).any(|rows| rows.contains(row));
            let count = own[0].rows.values().flatten().count();
            if let Some(row) = rows.iter().find(|row| !is_known(row)) {
                return Err(format!("a row is wrong: {row}"));
            } else if (rows.len(), numbers_in(&rows).len()) != (count, count) {
                return Err(format!("{name} has {} rows for {count} events", rows.len()));
            }
        } else if let Some(row) = rows.iter().find(|&row| !distinct.insert(row)) {
            return Err(format!("a row is repeated: {row}"));
        } else {
            check_editions(&by_time(rows.clone()), &own).map_err(|cause| format!("{name}: {cause}"))?;
        }
    }
    Ok(())
}
