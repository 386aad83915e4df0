//! The embedded log, through the interface that the actors use.

use surmise_log::{Batch, EmbeddedLog, Log, LogError, Operation, Position, Retention, Topic};

/// Records of a kilobyte, each filled with its number.
fn append(topic: Topic, numbers: std::ops::Range<u8>) -> Operation {
    let mut batch = Batch::default();
    numbers.for_each(|number| batch.push(&[number; 1_000]));
    Operation::Append(topic, batch)
}

fn numbers(log: &dyn Log, topic: Topic, from: u64) -> Vec<u8> {
    log.read(topic, from, usize::MAX).unwrap().records().map(|record| record.bytes[0]).collect()
}

#[test]
fn records_and_positions_outlive_the_process() {
    let directory = tempfile::tempdir().unwrap();
    let log = EmbeddedLog::open(directory.path()).unwrap();
    let first = vec![append(Topic::Row(0), 0..100), Operation::Set(Position::Cell(0), vec![7])];
    log.commit(&[first, vec![append(Topic::Row(1), 0..1), append(Topic::Row(0), 100..200)]], 5).unwrap();
    assert!(matches!(EmbeddedLog::open(directory.path()), Err(LogError::InUse(_))));
    drop(log);

    let log = EmbeddedLog::open(directory.path()).unwrap();
    assert_eq!(numbers(&log, Topic::Row(0), 45), (45..200).collect::<Vec<_>>());
    assert_eq!(
        (log.position(Position::Cell(0)).unwrap(), log.position(Position::Cell(1)).unwrap()),
        (Some(vec![7]), None)
    );
    let little = log.read(Topic::Row(0), 45, 0).unwrap();
    assert!(
        little.records().count() < 40
            && little.records().next().is_some_and(|first| (first.offset, first.time) == (45, 5))
    );
}

#[test]
fn trimming_keeps_offsets_and_deleting_does_not() {
    let directory = tempfile::tempdir().unwrap();
    let (log, topic) = (EmbeddedLog::open(directory.path()).unwrap(), Topic::Output(3));
    log.commit(&[vec![append(topic, 0..200), Operation::Trim(topic, 100)]], 0).unwrap();
    let kept = log.kept(topic).unwrap();
    assert!((60..=100).contains(&kept.start) && kept.end == 200, "{kept:?}");
    assert_eq!(numbers(&log, topic, 0), (kept.start as u8..200).collect::<Vec<_>>());
    log.commit(&[vec![Operation::Delete(topic)]], 0).unwrap();
    assert_eq!((log.kept(topic).unwrap(), numbers(&log, topic, 0)), (0..0, vec![]));
}

#[test]
fn retention_takes_the_oldest_but_nothing_unread_or_internal() {
    let directory = tempfile::tempdir().unwrap();
    let log = EmbeddedLog::open(directory.path()).unwrap();
    let topics = [Topic::Source(0), Topic::Row(0), Topic::Output(1), Topic::DeadLetters];
    for (time, topic) in (1..).zip(topics) {
        log.commit(&[vec![append(topic, 0..10)]], time).unwrap();
    }
    let starts = || topics.map(|topic| log.kept(topic).unwrap().start);
    let source_is_unread = |topic| if topic == Topic::Source(0) { 9 } else { u64::MAX };
    let all = log.expire(Retention { before: 0, bytes: u64::MAX }, &source_is_unread).unwrap();
    assert!(log.expire(Retention { before: 0, bytes: all - 1 }, &source_is_unread).unwrap() < all);
    assert_eq!(starts(), [0, 0, 10, 0]);
    assert_eq!(log.expire(Retention { before: 5, bytes: u64::MAX }, &|_| u64::MAX).unwrap(), 0);
    assert_eq!(starts(), [10, 0, 10, 10]);
}

#[test]
fn a_later_format_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let database = redb::Database::create(directory.path().join("log.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction.open_table(redb::TableDefinition::<&str, u64>::new("counts")).unwrap().insert("format", 2).unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert!(matches!(EmbeddedLog::open(directory.path()), Err(LogError::FormatTooNew { found: 2, .. })));
}
