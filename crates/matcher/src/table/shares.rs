//! Divides a table among cells, and merges the tables of several cells, when the grid changes.

use std::collections::BTreeSet;

use smallvec::SmallVec;
use surmise_event::Value;
use surmise_keyed::{KeyedStore, ShareOf};
use surmise_lang::plan::KeyPart;

use super::{Table, Version, parts_of, record_key_of};

impl Table {
    /// Divides the keys, which have these columns, among `count` tables.
    pub fn divide(mut self, key: &[KeyPart], count: usize, share_of: ShareOf<'_>) -> Vec<Self> {
        let (versions, expiries) = (std::mem::take(&mut self.versions), std::mem::take(&mut self.expiries));
        let of_arrivals = self.arrivals.iter().map(|(&arrival, earlier)| ((earlier.newest, arrival), Vec::new()));
        let empty =
            Self { by_record_key: KeyedStore::default(), expiries: of_arrivals.collect(), expiry_count: 0, ..self };
        let mut shares = vec![empty; count];
        for (value, versions) in versions.into_entries() {
            shares[share_of(parts_of(&value, key))].put(&value, versions);
        }
        for (due, values) in expiries {
            for value in values {
                let share = &mut shares[share_of(parts_of(&value, key))];
                share.expiries.entry(due).or_default().push(value);
                share.expiry_count += 1;
            }
        }
        shares
    }

    /// Adds another cell's table, which has had the same entries of any key that both have. The cells may have kept
    /// different old versions, each for its own waiting events, and all of those stay.
    pub fn merge(&mut self, other: Self) {
        if self.arrival == 0 {
            return *self = other;
        }
        let shift = self.arrival;
        self.arrival += other.arrival;
        self.first = self.first.or(other.first.map(|(arrival, published)| (arrival + shift, published)));
        self.arrivals.extend(other.arrivals.into_iter().map(|(arrival, earlier)| (arrival + shift, earlier)));
        self.expiries.extend(other.expiries.into_iter().map(|((time, arrival), keys)| ((time, arrival + shift), keys)));
        self.expiry_count += other.expiry_count;
        let mut joined = BTreeSet::new();
        for (key, mut theirs) in other.versions.into_entries() {
            theirs.iter_mut().for_each(|version| version.arrival += shift);
            let own = self.versions.remove(&key).unwrap_or_default();
            self.refile(&key, record_key_of(&own), None);
            let (mut longer, shorter) = if own.len() >= theirs.len() { (own, theirs) } else { (theirs, own) };
            for twin in &shorter {
                if let Some(version) = longer.iter_mut().find(|it| it.entry.cmp_publishing(&twin.entry).is_eq()) {
                    version.arrival = self.join_arrivals([version.arrival, twin.arrival], &mut joined);
                }
            }
            self.put(&key, longer);
        }
    }

    /// Returns an arrival that is hidden from the earlier events of both. `joined` has the pairs that are done.
    fn join_arrivals(&mut self, mut pair: [u64; 2], joined: &mut BTreeSet<[u64; 2]>) -> u64 {
        pair.sort_by_key(|arrival| self.arrivals.get(arrival).map(|earlier| earlier.newest));
        let [brief, lasting] = pair;
        if let Some(ends) = self.arrivals.get(&brief).filter(|_| joined.insert(pair)).map(|it| it.ends.clone())
            && let Some(earlier) = self.arrivals.get_mut(&lasting)
        {
            for (partition, end) in ends {
                earlier.ends.entry(partition).and_modify(|known| *known = end.max(*known)).or_insert(end);
            }
        }
        lasting
    }

    /// Adds a key that the table does not have.
    fn put(&mut self, key: &Value, versions: SmallVec<[Version; 1]>) {
        self.refile(key, None, record_key_of(&versions));
        self.versions.adopt(key, versions);
    }
}
