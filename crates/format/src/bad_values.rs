//! Works out what the values that do not fit their columns do to an event. Each spoils its own column and those that
//! depend on it. The event is lost to everyone only if its time, its delay or its probability is among those.
//!
//! Invariant: whether a column is bad does not depend on which other columns are decoded.

use surmise_event::{Audience, Event, Header, Value};

use crate::column_choice::essential_columns;
use crate::{DecodeError, Decoder};

/// The values of one record that did not fit, each as its column's index and the cause.
pub(crate) type ValueErrors = Vec<(usize, DecodeError)>;

/// The columns of an event that have no value because the record's was bad.
#[derive(Debug)]
pub struct BadValues {
    /// Their indexes, in ascending order.
    pub columns: Vec<usize>,
    /// Why the first bad value of a checked column does not fit. `None` if there is nothing to report.
    pub cause: Option<DecodeError>,
}

/// What decoding a record gives, besides its values.
#[derive(Debug)]
pub struct Decoded {
    pub header: Header,
    pub bad_values: Option<Box<BadValues>>,
}

impl Decoded {
    /// The event's header, or else the cause of a bad value that is to be reported.
    #[inline]
    pub fn strict(self) -> Result<Header, DecodeError> {
        self.bad_values.and_then(|bad| bad.cause).map_or(Ok(self.header), Err)
    }

    /// Takes the values, and returns the event and the cause of any bad value that is to be reported. An event with
    /// bad values is restricted to the statements that read none of them.
    #[inline]
    pub fn into_event(self, values: &mut [Value]) -> (Event, Option<DecodeError>) {
        let values = values.iter_mut().map(std::mem::take);
        match self.bad_values {
            None => (Event::new(self.header, values), None),
            Some(bad) => {
                let audience = Audience { bad_columns: &bad.columns, recipients: &[] };
                (audience.restricted_event(self.header, values.collect()), bad.cause)
            }
        }
    }
}

impl Decoder {
    /// Sets every column that the errors spoil to null. Fails if that leaves the event no time, delay or probability.
    #[cold]
    pub(crate) fn settle(&self, errors: &ValueErrors, values: &mut [Value]) -> Result<Box<BadValues>, DecodeError> {
        let mut causes = vec![None; values.len()];
        for (column, cause) in errors {
            let mut pending = vec![*column];
            while let Some(column) = pending.pop() {
                if causes[column].is_none() {
                    causes[column] = Some(cause);
                    values[column] = Value::Null;
                    pending.extend(&self.dependents[column]);
                }
            }
        }
        if let Some(cause) = essential_columns(&self.schema).find_map(|index| causes[index]) {
            return Err(cause.clone());
        }
        let columns = (0..causes.len()).filter(|&column| causes[column].is_some()).collect();
        let reported = errors.iter().find(|(column, _)| self.choice.is_checked[*column]);
        Ok(Box::new(BadValues { columns, cause: reported.map(|(_, cause)| cause.clone()) }))
    }
}
