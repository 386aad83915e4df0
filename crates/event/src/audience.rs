//! Says which statements may see an event that is not for all of them.
//!
//! Such an event is **restricted**. Its header has the version [`Version::RESTRICTED`], and one more value follows its
//! columns, which holds its true version and its audience. So it passes through shard logs and snapshots like any other
//! event, and an ordinary event pays one comparison.

use crate::{Event, EventRef, Header, StreamId, Value, Version};

/// The statements that may see a restricted event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Audience {
    /// The statements that read none of these columns, whose values were bad and are null.
    NotReading(Vec<usize>),
    /// The event is a second copy, for the statements that lost the first.
    Only(Recipients),
}

/// The statements that lost an event to its bad values. They can be too many to list, so only the first are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipients {
    /// All those whose ids are below `unlisted_from`.
    pub listed: Vec<StreamId>,
    /// A statement with this id or a higher one is a recipient if it reads one of `columns`.
    pub unlisted_from: StreamId,
    /// The columns whose values were bad.
    pub columns: Vec<usize>,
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

impl Audience {
    /// Restricts the event that has this header and these values.
    pub fn restrict(&self, header: &mut Header, values: &mut Vec<Value>) {
        let number = |number: u64| Value::Int(number as i64);
        let list_of = |columns: &[usize]| Value::List(columns.iter().map(|&column| number(column as u64)).collect());
        let version = number(header.version.0);
        values.push(Value::List(match self {
            Self::NotReading(columns) => [version, list_of(columns)].into(),
            Self::Only(Recipients { listed, unlisted_from, columns }) => {
                let listed = Value::List(listed.iter().map(|id| number(id.0)).collect());
                [version, list_of(columns), listed, number(unlisted_from.0)].into()
            }
        }));
        header.version = Version::RESTRICTED;
    }

    /// The restricted event that has this header and these values.
    pub fn restricted_event(&self, mut header: Header, mut values: Vec<Value>) -> Event {
        self.restrict(&mut header, &mut values);
        Event::new(header, values.into_iter())
    }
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
        let reads_one = numbers(columns).any(|column| reads(column as usize));
        let is_in_audience = match recipients {
            [Value::List(listed), Value::Int(unlisted_from)] => {
                numbers(listed).any(|id| id == statement.0) || (reads_one && statement.0 >= *unlisted_from as u64)
            }
            _ => !reads_one,
        };
        is_in_audience && *version as u64 >= since.0
    }

    /// Whether the column is null only because its value was bad.
    pub fn has_bad_value(&self, column: usize) -> bool {
        matches!(self.restriction(), [_, Value::List(columns)] if numbers(columns).any(|bad| bad == column as u64))
    }
}
