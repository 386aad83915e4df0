//! Says which statements may see an event that is not for all of them.
//!
//! Such an event is **restricted**. Its header has the version [`Version::RESTRICTED`], and one more value follows its
//! columns, which holds its true version and its audience. So it passes through shard logs and snapshots like any other
//! event, and an ordinary event pays one comparison.

use serde::{Deserialize, Serialize};

use crate::{Event, EventRef, Header, StreamId, Value, Version};

/// The statements that may see a restricted event: the recipients that read none of the bad columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Audience<'a> {
    /// The columns whose values were bad, and are null.
    pub bad_columns: &'a [usize],
    pub recipients: &'a Recipients,
}

/// The statements that are owed an event, which are those that lost each of its earlier copies. If no statement has
/// seen a copy, the list is empty, and all are owed it.
pub type Recipients = [Losers];

/// The statements that lost one copy of an event to its bad values. They can be too many to list, so only the first
/// are. `C` identifies a column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losers<C = usize> {
    /// Half-open ranges of ids. They hold every loser below `unlisted_from`, and no statement that saw the copy.
    pub listed: Vec<(StreamId, StreamId)>,
    pub unlisted_from: StreamId,
    /// No statement with this id or a higher one was reading the stream.
    pub absent_from: StreamId,
    /// The catalog version of the loss.
    pub version: Version,
    /// The columns whose values were bad.
    pub columns: Vec<C>,
}

impl<C> Losers<C> {
    /// The same losers, with their columns identified in another way. A column that `convert` lacks is left out.
    pub fn map_columns<D>(&self, convert: impl FnMut(&C) -> Option<D>) -> Losers<D> {
        let Self { unlisted_from, absent_from, version, .. } = *self;
        let columns = self.columns.iter().filter_map(convert).collect();
        Losers { listed: self.listed.clone(), unlisted_from, absent_from, version, columns }
    }
}

impl Losers {
    /// Whether the statement is owed the event. The arguments are those of [`EventRef::admits`].
    pub fn includes(&self, statement: StreamId, since: Version, reads: impl Fn(usize) -> bool) -> bool {
        if statement < self.unlisted_from {
            return self.listed.iter().any(|&(start, end)| (start..end).contains(&statement));
        }
        // What a statement reads now says nothing of what an earlier definition of it saw.
        let may_have_seen = since > self.version && statement < self.absent_from;
        !may_have_seen && self.columns.iter().any(|&column| reads(column))
    }

    fn to_value(&self) -> Value {
        let listed = list_of(self.listed.iter().flat_map(|(start, end)| [start.0, end.0]));
        let bounds = [self.unlisted_from.0, self.absent_from.0, self.version.0];
        Value::List([listed, list_of(bounds.into_iter()), list_of_columns(&self.columns)].into())
    }

    fn from_value(value: &Value) -> Option<Self> {
        let Value::List(parts) = value else { return None };
        let [Value::List(listed), Value::List(bounds), Value::List(columns)] = &parts[..] else { return None };
        let ids = || numbers(listed).map(StreamId);
        let mut bounds = numbers(bounds);
        Some(Self {
            listed: ids().step_by(2).zip(ids().skip(1).step_by(2)).collect(),
            unlisted_from: StreamId(bounds.next()?),
            absent_from: StreamId(bounds.next()?),
            version: Version(bounds.next()?),
            columns: numbers(columns).map(|column| column as usize).collect(),
        })
    }
}

impl Version {
    /// The version in the header of a restricted event.
    pub const RESTRICTED: Self = Self(u64::MAX);
}

impl Header {
    #[inline(always)]
    pub fn is_restricted(&self) -> bool {
        self.version == Version::RESTRICTED
    }
}

impl Audience<'_> {
    /// Restricts the event that has this header and these values.
    pub fn restrict(&self, header: &mut Header, values: &mut Vec<Value>) {
        let own = [Value::Int(header.version.0 as i64), list_of_columns(self.bad_columns)];
        values.push(Value::List(own.into_iter().chain(self.recipients.iter().map(Losers::to_value)).collect()));
        header.version = Version::RESTRICTED;
    }

    /// The restricted event that has this header and these values.
    pub fn restricted_event(&self, mut header: Header, mut values: Vec<Value>) -> Event {
        self.restrict(&mut header, &mut values);
        Event::new(header, values.into_iter())
    }
}

fn list_of(numbers: impl Iterator<Item = u64>) -> Value {
    Value::List(numbers.map(|number| Value::Int(number as i64)).collect())
}

fn list_of_columns(columns: &[usize]) -> Value {
    list_of(columns.iter().map(|&column| column as u64))
}

/// The numbers in one of the lists that `restrict` makes.
fn numbers(list: &[Value]) -> impl Iterator<Item = u64> {
    list.iter().filter_map(|item| if let Value::Int(number) = item { Some(*number as u64) } else { None })
}

impl<'a> EventRef<'a> {
    /// The values of the event's columns, and the value that follows them if the event is restricted.
    #[inline]
    pub fn split_restriction(&self) -> (&'a [Value], Option<&'a Value>) {
        match self.values().split_last() {
            Some((restriction, columns)) if self.header().is_restricted() => (columns, Some(restriction)),
            _ => (self.values(), None),
        }
    }

    /// The parts that `restrict` stored. There are none if the event is not restricted.
    fn restriction(&self) -> &'a [Value] {
        if let Some(Value::List(parts)) = self.split_restriction().1 { parts } else { &[] }
    }

    /// Whether a statement may see this restricted event. `since` is the catalog version that added the statement, and
    /// `reads` says whether it reads a column of the event's stream.
    pub fn admits(&self, statement: StreamId, since: Version, reads: impl Fn(usize) -> bool) -> bool {
        let [Value::Int(version), Value::List(columns), recipients @ ..] = self.restriction() else { return false };
        let has_lost = |copy| Losers::from_value(copy).is_some_and(|losers| losers.includes(statement, since, &reads));
        *version as u64 >= since.0
            && !numbers(columns).any(|column| reads(column as usize))
            && recipients.iter().all(has_lost)
    }

    /// Whether the column is null only because its value was bad.
    pub fn has_bad_value(&self, column: usize) -> bool {
        matches!(self.restriction(), [_, Value::List(columns), ..] if numbers(columns).any(|bad| bad == column as u64))
    }
}
