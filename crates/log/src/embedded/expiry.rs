//! Chooses what the embedded log removes: first whatever is too old, and then, while the log is too large, the oldest
//! records of the largest accounts. So an account that is under its equal share loses nothing to the others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use redb::Error;

use super::tables::{ChunkInfo, Tables, topic_key};
use crate::{Retention, RetentionRules, Topic};

/// Finding the largest accounts visits every topic, so a log that is too large is cut by this fraction more.
const SLACK: u64 = 16;

#[derive(Default)]
struct Account {
    topics: Vec<Topic>,
    bytes: u64,
}

/// As [`crate::Archive::expire`].
pub(super) fn expire(
    tables: &mut Tables<'_>,
    retention: Retention,
    rules: &mut dyn RetentionRules,
) -> Result<u64, Error> {
    for topic in tables.topics_before(retention.before)? {
        remove_oldest(tables, std::slice::from_ref(&topic), rules, |chunk| chunk.time < retention.before)?;
        tables.update_age(&topic)?;
    }
    if tables.retained_bytes > retention.max_bytes {
        let target = retention.max_bytes - retention.max_bytes / SLACK;
        let (outboxes, others): (Vec<_>, Vec<_>) =
            tables.sizes()?.into_iter().partition(|(topic, _)| matches!(topic, Topic::Outbox(_)));
        // Rows that wait for webhooks have the first claim on half of the space.
        let spare = target.saturating_sub(others.iter().map(|(_, bytes)| bytes).sum());
        let outbox_bytes = share_out(tables, outboxes, spare.max(target / 2), rules)?;
        share_out(tables, others, target.saturating_sub(outbox_bytes), rules)?;
    }
    Ok(tables.retained_bytes)
}

/// Cuts the largest accounts of these topics down to one size, so that all fit in `space`. Returns what they then take.
fn share_out(
    tables: &mut Tables<'_>,
    sizes: Vec<(Topic, u64)>,
    space: u64,
    rules: &mut dyn RetentionRules,
) -> Result<u64, Error> {
    let mut accounts = BTreeMap::<_, Account>::new();
    for (topic, bytes) in sizes {
        let account = accounts.entry(rules.account_of(&topic).ok_or(topic_key(&topic))).or_default();
        account.topics.push(topic);
        account.bytes += bytes;
    }
    let mut accounts = Vec::from_iter(accounts.into_values());
    accounts.sort_by_key(|account| account.bytes);
    let mut taken = 0;
    let mut max_bytes = level(&accounts, space);
    while let Some(mut account) = accounts.pop_if(|account| account.bytes > max_bytes) {
        let Account { topics, bytes } = &mut account;
        remove_oldest(tables, topics, rules, |chunk| {
            let is_over = *bytes > max_bytes;
            *bytes -= if is_over { chunk.bytes } else { 0 };
            is_over
        })?;
        taken += account.bytes;
        // What a compaction has kept cannot go, so the others have less.
        if account.bytes > max_bytes {
            max_bytes = level(&accounts, space.saturating_sub(taken));
        }
    }
    Ok(taken + accounts.iter().map(|account| account.bytes).sum::<u64>())
}

/// The greatest size at which the accounts, which ascend, can be capped to fit in `space`.
fn level(accounts: &[Account], mut space: u64) -> u64 {
    for (index, account) in accounts.iter().enumerate() {
        let share = space / (accounts.len() - index) as u64;
        if account.bytes > share {
            return share;
        }
        space -= account.bytes;
    }
    u64::MAX
}

/// Goes through the topics' chunks, oldest first, for as long as they are due, and removes those that the rules allow.
fn remove_oldest(
    tables: &mut Tables<'_>,
    topics: &[Topic],
    rules: &mut dyn RetentionRules,
    mut is_due: impl FnMut(&ChunkInfo) -> bool,
) -> Result<(), Error> {
    let entry = |index: usize, chunk: ChunkInfo| Reverse((chunk.time, index, chunk.end, chunk.bytes));
    let mut oldest = BinaryHeap::new();
    for (index, topic) in topics.iter().enumerate() {
        oldest.extend(tables.chunk_from(topic, 0)?.map(|chunk| entry(index, chunk)));
    }
    while let Some(Reverse((time, index, end, bytes))) = oldest.pop()
        && is_due(&ChunkInfo { time, end, bytes })
    {
        let topic = &topics[index];
        if rules.may_remove(topic, end) {
            tables.trim(topic, end)?;
        }
        oldest.extend(tables.chunk_from(topic, end)?.map(|chunk| entry(index, chunk)));
    }
    Ok(())
}
