//! Tests the embedded log through the interface that the actors use.

use std::sync::Arc;

use surmise_log::{
    Archive, Batch, EmbeddedLog, GridSize, Log, LogError, MetadataKey, OffsetSpec, Operation, Producers, Retention,
    RetentionRules, Topic, WriterId, WriterScope,
};
use surmise_log::{CompressedBatch, ReceiptKey, ReceiptLookup};

const WRITER: WriterId = WriterId { name: "test", scope: WriterScope::Node };

fn key(index: u32) -> MetadataKey {
    MetadataKey { kind: 1, id: 0, index }
}

fn open(directory: &tempfile::TempDir) -> Result<EmbeddedLog, LogError> {
    EmbeddedLog::open(directory.path(), GridSize::SINGLE)
}

fn commit(log: &EmbeddedLog, transaction: Vec<Operation>) {
    log.writer(WRITER, &[]).unwrap().commit(&Arc::new(transaction)).unwrap();
}

fn retained(log: &EmbeddedLog, topic: &Topic) -> std::ops::Range<u64> {
    log.offset(topic, OffsetSpec::Start).unwrap()..log.offset(topic, OffsetSpec::End).unwrap()
}

/// Appends one record of 1,000 bytes for each number, filled with that number.
fn append(topic: Topic, numbers: std::ops::Range<u8>) -> Operation {
    let mut batch = Batch::default();
    numbers.for_each(|number| batch.push(&[number; 1_000]));
    Operation::Append(topic, batch)
}

/// Reads from an offset to the end, and returns the number that `append` filled each record with.
fn numbers(log: &EmbeddedLog, topic: &Topic, from: u64) -> Vec<u8> {
    log.read(topic, from, usize::MAX).unwrap().records().map(|record| record.bytes[0]).collect()
}

#[test]
fn records_and_metadata_survive_reopening() {
    let directory = tempfile::tempdir().unwrap();
    let log = open(&directory).unwrap();
    let shard = Topic::Shard(0);
    commit(&log, vec![append(Topic::Shard(0), 0..100), Operation::Set(key(0), vec![7])]);
    commit(&log, vec![append(Topic::Shard(1), 0..1), append(Topic::Shard(0), 100..200)]);
    assert!(matches!(open(&directory), Err(LogError::InUse(_))));
    drop(log);

    let log = open(&directory).unwrap();
    assert_eq!(numbers(&log, &shard, 45), (45..200).collect::<Vec<_>>());
    assert_eq!((log.metadata().get(key(0)), log.metadata().get(key(1))), (Some([7].into()), None));
    let small_read = log.read(&shard, 45, 0).unwrap();
    assert!(small_read.len() < 40 && small_read.get(0).unwrap().offset == 45);
    let second_commit = log.read(&shard, 100, 0).unwrap().get(0).unwrap().time;
    assert_eq!(
        [0, second_commit, i64::MAX].map(|time| log.offset(&shard, OffsetSpec::Time(time)).unwrap()),
        [0, 100, 200]
    );
}

#[test]
fn compressed_records_read_as_plain_ones_from_any_offset() {
    let directory = tempfile::tempdir().unwrap();
    let log = open(&directory).unwrap();
    let topic = Topic::Source(1);
    let Operation::Append(_, batch) = append(topic.clone(), 10..200) else { unreachable!() };
    let compressed = Operation::AppendCompressed(topic.clone(), CompressedBatch::of(&batch));
    commit(&log, vec![append(topic.clone(), 0..10), compressed, append(topic.clone(), 200..210)]);
    assert_eq!(numbers(&log, &topic, 0), Vec::from_iter(0..210));
    assert_eq!(numbers(&log, &topic, 150), Vec::from_iter(150..210));
    let small_read = log.read(&topic, 45, 0).unwrap();
    assert!(small_read.len() < 40 && small_read.next_offset == 45 + small_read.len() as u64);
}

#[test]
fn a_key_is_committed_once_and_its_receipt_outlives_the_process() {
    let directory = tempfile::tempdir().unwrap();
    let key = ReceiptKey { scope: 1, digest: [2; 16] };
    let transaction = |value| vec![Operation::Receipt(key, vec![value]), append(Topic::Source(1), 0..1)];
    commit(&open(&directory).unwrap(), transaction(7));
    let log = open(&directory).unwrap();
    let again = log.writer(WRITER, &[]).unwrap().commit(&Arc::new(transaction(8)));
    assert!(matches!(again, Err(LogError::Refused(refusal)) if refusal.concerns_receipts()));
    assert_eq!(log.receipt(key), ReceiptLookup::Stored([7].into()));
    assert_eq!(retained(&log, &Topic::Source(1)), 0..1);
}

#[test]
fn trimming_keeps_offsets_and_deleting_does_not() {
    let directory = tempfile::tempdir().unwrap();
    let log = open(&directory).unwrap();
    let topic = Topic::Output(3);
    commit(&log, vec![append(topic.clone(), 0..200), Operation::Trim(topic.clone(), 100)]);
    let after_trim = retained(&log, &topic);
    assert!((60..=100).contains(&after_trim.start) && after_trim.end == 200, "{after_trim:?}");
    assert_eq!(numbers(&log, &topic, 0), (after_trim.start as u8..200).collect::<Vec<_>>());
    let mut feed = log.reader(Arc::new(|| {})).open(topic.clone(), 0).unwrap();
    assert!(matches!(feed.read(0), Err(LogError::Gap { wanted: 0, kept }) if kept == after_trim));
    commit(&log, vec![Operation::Delete(topic.clone())]);
    assert_eq!((retained(&log, &topic), numbers(&log, &topic, 0)), (0..0, vec![]));
}

/// The first source has been read up to an offset. Statements 0 to 9 have one owner, 10 to 19 another, and so on.
struct Rules(u64);

impl RetentionRules for Rules {
    fn may_remove(&mut self, topic: &Topic, before: u64) -> bool {
        *topic != Topic::Source(0) || before <= self.0
    }

    fn account_of(&self, topic: &Topic) -> Option<u64> {
        if let Topic::Output(id) | Topic::Outbox(id) = topic { Some(id / 10) } else { None }
    }
}

#[test]
fn retention_removes_the_old_but_nothing_unread_or_internal() {
    let directory = tempfile::tempdir().unwrap();
    let log = open(&directory).unwrap();
    let topics = [Topic::Source(0), Topic::Shard(0), Topic::Output(1), Topic::DeadLetters];
    for topic in &topics {
        commit(&log, vec![append(topic.clone(), 0..10)]);
    }
    let starts = || log.offsets(&topics, OffsetSpec::Start).unwrap();
    let everything = Retention { before: i64::MAX, max_bytes: u64::MAX };
    assert!(log.expire(everything, &mut Rules(9)).unwrap() > 0);
    assert_eq!(starts(), [0, 0, 10, 10]);
    assert_eq!(log.expire(everything, &mut Rules(10)).unwrap(), 0);
    assert_eq!(starts(), [10, 0, 10, 10]);
}

#[test]
fn a_full_log_cuts_the_largest_owner_and_spares_rows_that_wait_for_webhooks() {
    let directory = tempfile::tempdir().unwrap();
    let log = open(&directory).unwrap();
    let write = |topic: Topic, chunks| (0..chunks).for_each(|_| commit(&log, vec![append(topic.clone(), 0..1)]));
    let expire = |max_bytes| log.expire(Retention { before: 0, max_bytes }, &mut Rules(u64::MAX)).unwrap();
    write(Topic::Source(0), 1);
    let chunk_bytes = expire(u64::MAX);
    write(Topic::Output(10), 10);
    write(Topic::Outbox(20), 28);
    // Each of these is smaller than the other owner's statement, but together they are larger.
    (0..9).for_each(|id| write(Topic::Output(id), 9));
    assert_eq!(expire(64 * chunk_bytes), 60 * chunk_bytes);
    let kept = |topic: Topic| retained(&log, &topic).count();
    assert_eq!([Topic::Source(0), Topic::Output(10), Topic::Outbox(20)].map(kept), [1, 10, 28]);
    assert_eq!(Vec::from_iter((0..9).map(Topic::Output).map(kept)), [0, 0, 0, 0, 0, 0, 3, 9, 9]);
}

#[test]
fn a_later_format_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let database = redb::Database::create(directory.path().join("log.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction.open_table(redb::TableDefinition::<&str, u64>::new("counts")).unwrap().insert("format", 3).unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert!(matches!(open(&directory), Err(LogError::FormatTooNew { found: 3, .. })));
}

#[test]
fn a_large_trim_is_spread_over_later_commits_and_survives_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let log = open(&directory).unwrap();
    let topic = Topic::Snapshots(0);
    commit(&log, vec![Operation::Append(topic.clone(), Batch::of(&[0; 1_000_000])); 12]);
    commit(&log, vec![Operation::Trim(topic.clone(), 10)]);
    assert_eq!(retained(&log, &topic), 4..12);
    drop(log);
    let log = open(&directory).unwrap();
    (0..3).for_each(|_| commit(&log, vec![append(Topic::DeadLetters, 0..1)]));
    assert_eq!(retained(&log, &topic), 10..12);
}
