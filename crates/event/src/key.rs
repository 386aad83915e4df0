//! Partition keys, and the hash that places keys and names rows.

use smallvec::SmallVec;

use crate::Value;

/// The values of a statement's `PARTITION BY` columns.
pub type Key = SmallVec<[Value; 1]>;

/// A hash that is the same on every machine and in every release: row ids and stored state depend on it.
#[derive(Default)]
pub struct StableHasher {
    bytes: SmallVec<[u8; 128]>,
}

impl StableHasher {
    pub fn number(&mut self, number: u64) -> &mut Self {
        self.bytes.extend_from_slice(&number.to_le_bytes());
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.number(text.len() as u64).bytes.extend_from_slice(text.as_bytes());
        self
    }

    /// Equal values hash alike, whatever their type.
    pub fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Null => self.tag(0),
            Value::Bool(truth) => self.tag(1).tag(u8::from(*truth)),
            Value::Int(number) => self.tag(2).number(*number as u64),
            Value::Float(number) => match Value::exact_int(*number) {
                Some(whole) => self.value(&Value::Int(whole)),
                None => self.tag(3).number(number.to_bits()),
            },
            Value::Text(text) => self.tag(4).text(text),
            Value::Timestamp(time) => self.tag(5).number(time.micros() as u64),
            Value::Duration(length) => self.tag(6).number(length.micros() as u64),
            Value::List(items) => self.tag(7).number(items.len() as u64).values(items.iter()),
        }
    }

    pub fn values<'a>(&mut self, values: impl IntoIterator<Item = &'a Value>) -> &mut Self {
        values.into_iter().fold(self, Self::value)
    }

    fn tag(&mut self, tag: u8) -> &mut Self {
        self.bytes.push(tag);
        self
    }

    pub fn finish(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.bytes)
    }

    pub fn finish_wide(&self) -> u128 {
        xxhash_rust::xxh3::xxh3_128(&self.bytes)
    }
}
