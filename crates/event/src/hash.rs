//! Partition keys, and the stable hashes that assign keys to shards and give rows their ids.

use std::net::IpAddr;

use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use crate::{Value, fold_case};

/// The values of a statement's `PARTITION BY` columns.
pub type Key = SmallVec<[Value; 1]>;

/// The hash that assigns a key to a shard. It is the same on every machine and in every release, and equal values hash
/// alike whatever their type.
#[inline]
pub fn key_hash<'a>(key: impl IntoIterator<Item = &'a Value>) -> u64 {
    key.into_iter().fold(0, |seed, value| {
        let number = match value {
            Value::Text(text) => return xxh3_64_with_seed(text.as_bytes(), seed),
            Value::Int(number) => *number as u64,
            Value::Float(number) => Value::exact_int(*number).map_or(number.to_bits(), |whole| whole as u64),
            other => StableHasher::default().value(other).finish(),
        };
        xxh3_64_with_seed(&number.to_le_bytes(), seed)
    })
}

/// A hasher whose result is the same on every machine and in every release, since row ids and stored state depend on
/// it. Append the parts with `number`, `text`, `name` and `value`, and then call `finish`. The result is the XXH3 hash
/// of all the appended bytes.
pub struct StableHasher {
    /// The appended bytes, as long as they fit. This spares most hashes an allocation.
    inline: [u8; INLINE_BYTES],
    /// How many bytes have been appended.
    length: usize,
    /// All the appended bytes, once they no longer fit in `inline`.
    spilled: Vec<u8>,
}

const INLINE_BYTES: usize = 128;

impl Default for StableHasher {
    #[inline]
    fn default() -> Self {
        Self { inline: [0; INLINE_BYTES], length: 0, spilled: Vec::new() }
    }
}

impl StableHasher {
    /// Returns the copy of `bytes` in the buffer, which the caller may still change.
    #[inline(always)]
    fn append(&mut self, bytes: &[u8]) -> &mut [u8] {
        let start = self.length;
        self.length += bytes.len();
        if self.length <= INLINE_BYTES {
            self.inline[start..self.length].copy_from_slice(bytes);
            return &mut self.inline[start..self.length];
        }
        if start <= INLINE_BYTES {
            self.spilled.reserve(8 * INLINE_BYTES);
            self.spilled.extend_from_slice(&self.inline[..start]);
        }
        self.spilled.extend_from_slice(bytes);
        &mut self.spilled[start..]
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        self.inline.get(..self.length).unwrap_or(&self.spilled)
    }

    #[inline]
    pub fn number(&mut self, number: u64) -> &mut Self {
        self.append(&number.to_le_bytes());
        self
    }

    /// Appends the length first, so that the texts `ab`, `c` do not hash like `a`, `bc`.
    #[inline]
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.number(text.len() as u64).append(text.as_bytes());
        self
    }

    /// Names that differ only in letter case hash alike.
    pub fn name(&mut self, name: &str) -> &mut Self {
        if !name.is_ascii() {
            return self.text(&fold_case(name));
        }
        self.number(name.len() as u64).append(name.as_bytes()).make_ascii_lowercase();
        self
    }

    /// Equal values hash alike, whatever their type.
    #[inline]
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
            Value::Compiled(compiled) => self.tag(4).text(compiled.source()),
            Value::Timestamp(time) => self.tag(5).number(time.micros() as u64),
            Value::Duration(length) => self.tag(6).number(length.micros() as u64),
            Value::List(items) => self.tag(7).number(items.len() as u64).values(items.iter()),
            Value::Object(fields) => {
                fields.iter().fold(self.tag(8).number(fields.len() as u64), |hasher, (name, number)| {
                    hasher.text(name).value(&Value::Float(*number))
                })
            }
            Value::Inet(inet) => {
                match inet.addr() {
                    IpAddr::V4(address) => self.tag(9).append(&address.octets()),
                    IpAddr::V6(address) => self.tag(10).append(&address.octets()),
                };
                self.number(inet.prefix_len().into())
            }
        }
    }

    pub fn values<'a>(&mut self, values: impl IntoIterator<Item = &'a Value>) -> &mut Self {
        values.into_iter().fold(self, Self::value)
    }

    /// Appends a byte that tells the types of values apart.
    #[inline]
    fn tag(&mut self, tag: u8) -> &mut Self {
        self.append(&[tag]);
        self
    }

    pub fn finish(&self) -> u64 {
        xxh3_64(self.bytes())
    }

    pub fn finish_128(&self) -> u128 {
        xxh3_128(self.bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_keys_hash_alike_and_reordered_keys_differ() {
        assert_eq!(key_hash(&[Value::Int(0), Value::Int(3)]), key_hash(&[Value::Float(-0.0), Value::Float(3.0)]));
        assert_ne!(key_hash(&[Value::Int(0), Value::Int(3)]), key_hash(&[Value::Int(3), Value::Int(0)]));
    }

    #[test]
    fn an_inet_hashes_as_its_family_address_and_length() {
        let inet = Value::Inet("10.0.0.1/8".parse().unwrap());
        assert_eq!(StableHasher::default().value(&inet).finish(), xxh3_64(&[9, 10, 0, 0, 1, 8, 0, 0, 0, 0, 0, 0, 0]));
    }

    #[test]
    fn the_stable_hash_is_xxh3_of_its_parts_at_any_length() {
        for length in [0, 100, 111, 112, 113, 119, 120, 121, 5_000] {
            let upper = "A".repeat(length);
            let lower = "a".repeat(length);
            let bytes = [&(length as u64).to_le_bytes()[..], lower.as_bytes(), &7_u64.to_le_bytes()].concat();
            let hash = StableHasher::default().name(&upper).number(7).finish();
            assert_eq!(hash, xxh3_64(&bytes), "{length}");
        }
    }
}
