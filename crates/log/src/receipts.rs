//! Receipts make requests idempotent. A receipt is a small value that is committed in the same transaction as its
//! request, under a key that can be committed at most once. Both logs index their receipts in memory with this module.
//!
//! Invariant: a receipt is kept for [`RECEIPT_TTL`], unless all receipts together exceed [`MAX_BYTES`]. Then only the
//! scopes that hold more than an equal share lose any, oldest first, so one scope cannot evict another's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// How long a receipt is kept after its commit.
pub const RECEIPT_TTL: Duration = Duration::from_secs(3_600);
const MAX_BYTES: usize = 128 << 20;
/// About what the index takes for a receipt, beside its value.
const ENTRY_BYTES: usize = 144;

/// Identifies a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReceiptKey {
    /// The receipts of one scope count against one share of the storage.
    pub scope: u64,
    pub digest: [u8; 16],
}

/// What a node knows of a receipt key. A node may lag behind others, so only a commit proves that a key was free.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReceiptLookup {
    /// The key was committed with this value.
    Stored(Arc<[u8]>),
    /// A transaction with this key has yet to commit or abort.
    Pending,
    /// The node has not read far enough in the receipts to tell.
    Loading,
    Absent,
}

/// The wall-clock time, in microseconds since the epoch.
pub(crate) fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

/// The receipts of one scope.
#[derive(Default)]
struct Scope {
    /// Each value with the time of its commit.
    by_digest: BTreeMap<[u8; 16], (i64, Arc<[u8]>)>,
    by_time: BTreeSet<(i64, [u8; 16])>,
    bytes: usize,
}

impl Scope {
    fn remove(&mut self, digest: [u8; 16]) {
        if let Some((time, value)) = self.by_digest.remove(&digest) {
            self.by_time.remove(&(time, digest));
            self.bytes -= ENTRY_BYTES + value.len();
        }
    }
}

/// The committed receipts, in memory.
#[derive(Default)]
pub(crate) struct Receipts {
    scopes: BTreeMap<u64, Scope>,
}

impl Receipts {
    pub(crate) fn get(&self, key: ReceiptKey) -> Option<Arc<[u8]>> {
        self.scopes.get(&key.scope)?.by_digest.get(&key.digest).map(|(_, value)| value.clone())
    }

    /// `time` is that of the commit. An expired key may be used again, so a later value replaces an earlier one.
    pub(crate) fn insert(&mut self, key: ReceiptKey, time: i64, value: &[u8]) {
        let scope = self.scopes.entry(key.scope).or_default();
        scope.remove(key.digest);
        scope.by_digest.insert(key.digest, (time, value.into()));
        scope.by_time.insert((time, key.digest));
        scope.bytes += ENTRY_BYTES + value.len();
    }

    /// Removes the receipts that are too old or exceed their scope's share, and returns their keys. Visits every scope.
    pub(crate) fn expire(&mut self, now: i64) -> Vec<ReceiptKey> {
        let oldest_kept = now - RECEIPT_TTL.as_micros() as i64;
        let max_share = self.max_share();
        let mut removed = Vec::new();
        self.scopes.retain(|&id, scope| {
            while let Some(&(time, digest)) = scope.by_time.first()
                && (time < oldest_kept || scope.bytes > max_share)
            {
                scope.remove(digest);
                removed.push(ReceiptKey { scope: id, digest });
            }
            scope.bytes > 0
        });
        removed
    }

    /// The largest limit on a scope's bytes under which all scopes together fit in [`MAX_BYTES`].
    fn max_share(&self) -> usize {
        let mut sizes = Vec::from_iter(self.scopes.values().map(|scope| scope.bytes));
        sizes.sort_unstable();
        let mut remaining_bytes = MAX_BYTES;
        for (index, &size) in sizes.iter().enumerate() {
            let share = remaining_bytes / (sizes.len() - index);
            if size > share {
                return share;
            }
            remaining_bytes -= size;
        }
        MAX_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(scope: u64, number: u128) -> ReceiptKey {
        ReceiptKey { scope, digest: number.to_be_bytes() }
    }

    #[test]
    fn a_receipt_expires_one_ttl_after_its_latest_commit() {
        let ttl = RECEIPT_TTL.as_micros() as i64;
        let mut receipts = Receipts::default();
        receipts.insert(key(1, 1), 0, b"once");
        receipts.insert(key(1, 2), 0, b"first");
        receipts.insert(key(1, 2), 10, b"second");
        assert_eq!(receipts.expire(ttl), []);
        assert_eq!(receipts.expire(ttl + 1), [key(1, 1)]);
        assert_eq!(receipts.get(key(1, 1)), None);
        assert_eq!(receipts.get(key(1, 2)).as_deref(), Some(&b"second"[..]));
        assert_eq!(receipts.expire(ttl + 11), [key(1, 2)]);
        assert!(receipts.scopes.is_empty());
    }

    #[test]
    fn a_scope_that_floods_loses_only_its_own_oldest() {
        let mebibyte = vec![0; (1 << 20) - ENTRY_BYTES];
        let mut receipts = Receipts::default();
        for number in 0..8 {
            receipts.insert(key(1, number), 0, &mebibyte);
        }
        for number in 0..130 {
            receipts.insert(key(2, number), 1 + number as i64, &mebibyte);
        }
        assert_eq!(receipts.expire(1_000), Vec::from_iter((0..10).map(|number| key(2, number))));
    }
}
