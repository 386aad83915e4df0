//! The tree of JSON fields that a schema reads, prepared so that the JSON readers can match keys quickly.

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::{Column, EVERY_ITEM, Schema, Text, TimeFormat, Type, Unit, fold_case, same_name};
use wide::u8x16;

use crate::write_text;

/// The fields that a schema reads in one JSON object. A field that holds an object has `Fields` of its own.
#[derive(Debug, Default)]
pub(crate) struct Fields {
    /// The fields in the order of their columns, which is the order in which records usually have them.
    pub(crate) list: Vec<Field>,
    /// The indexes in `list`, by the `caseless_hash` of the field's name.
    by_name: HashMap<u64, SmallVec<[usize; 2]>>,
    /// The `name_bit` of each field that is read.
    pub(crate) read_name_bits: u128,
}

/// Up to this many fields, comparing a key with each name is quicker than hashing it.
const MAX_LINEAR_SEARCH_FIELDS: usize = 8;
const ODD_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// A hash that is the same for names that differ only in letter case.
#[inline(always)]
fn caseless_hash(name: &str) -> u64 {
    if name.is_ascii() { ascii_caseless_hash(name.as_bytes()) } else { ascii_caseless_hash(fold_case(name).as_bytes()) }
}

/// One bit that is the same for names that differ only in letter case.
pub(crate) fn name_bit(name: &str) -> u128 {
    1 << (caseless_hash(name).wrapping_mul(ODD_MULTIPLIER) >> (u64::BITS - u128::BITS.ilog2()))
}

/// Hashes eight bytes at a time, ignoring the bit that tells an ASCII letter's two cases apart.
#[inline(always)]
fn ascii_caseless_hash(name: &[u8]) -> u64 {
    const CASE_BITS: u64 = u64::from_le_bytes([0x20; 8]);
    let last = match name.last_chunk() {
        Some(eight) => u64::from_le_bytes(*eight),
        None => name.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    let words = name.as_chunks().0.iter().map(|eight| u64::from_le_bytes(*eight));
    words.fold(last | CASE_BITS, |hash, word| hash.wrapping_mul(ODD_MULTIPLIER).rotate_left(29) ^ (word | CASE_BITS))
}

/// One field, and the columns that read it or read within it.
#[derive(Debug, Default)]
pub(crate) struct Field {
    pub(crate) name: Text,
    /// The indexes of the columns that take this field's value.
    pub(crate) columns: Vec<usize>,
    /// The columns such as `items[*].sku`, which collect a value from every item of this field's array. Each is a
    /// column's index and the path within an item.
    pub(crate) array_columns: Vec<(usize, Vec<Text>)>,
    /// The fields, or the array indexes, that are read within this field.
    pub(crate) inner: Fields,
    /// The key as it is usually written, with its quotes and colon.
    pub(crate) key_literal: Literal,
    pub(crate) target: Target,
    /// Whether any column that is decoded reads this field or within it.
    pub(crate) is_read: bool,
    /// Whether some column, decoded or not, takes this field's value even if that is an object.
    pub(crate) has_lenient_column: bool,
}

impl Field {
    /// Adds to `found` the indexes of all columns that read this field or within it.
    pub(crate) fn collect_columns(&self, found: &mut Vec<usize>) {
        found.extend(&self.columns);
        found.extend(self.array_columns.iter().map(|(column, _)| column));
        for inner in &self.inner.list {
            inner.collect_columns(found);
        }
    }
}

impl Fields {
    pub(crate) fn of(schema: &Schema) -> Self {
        Self::of_columns(&schema.columns, schema.read_columns())
    }

    /// Builds the tree from pairs of a column's index and the path of its field.
    pub(crate) fn of_paths<'a>(columns: &[Column], paths: impl Iterator<Item = (usize, &'a [Text])>) -> Self {
        let mut fields = Self::default();
        for (index, path) in paths {
            fields.insert(path, index);
        }
        fields.build_index(columns);
        fields
    }

    /// Builds the tree for the columns whose indexes are `wanted`.
    pub(crate) fn of_columns(columns: &[Column], wanted: impl Iterator<Item = usize> + Clone) -> Self {
        // Flattened exports write `device.id` as one name.
        let nested = wanted.clone().filter(|&index| columns[index].path.len() > 1);
        let flat: Vec<(_, [Text; 1])> = nested.map(|index| (index, [columns[index].path.join(".").into()])).collect();
        let paths = wanted.map(|index| (index, columns[index].field_path()));
        Self::of_paths(columns, paths.chain(flat.iter().map(|(index, name)| (*index, &name[..]))))
    }

    /// Keeps only the columns that are decoded. Every field stays, so that a key names the same one whichever are.
    pub(crate) fn for_decoded(mut self, columns: &[Column], is_decoded: &[bool]) -> Self {
        self.retain_columns(is_decoded);
        self.build_index(columns);
        self
    }

    fn retain_columns(&mut self, is_kept: &[bool]) {
        for field in &mut self.list {
            field.columns.retain(|&column| is_kept[column]);
            field.array_columns.retain(|(column, _)| is_kept[*column]);
            field.inner.retain_columns(is_kept);
        }
    }

    /// Fills in what is derived from the names and columns, once all paths have been inserted.
    fn build_index(&mut self, columns: &[Column]) {
        self.by_name.clear();
        for (index, field) in self.list.iter_mut().enumerate() {
            self.by_name.entry(caseless_hash(&field.name)).or_default().push(index);
            field.key_literal = Literal::of_key(&field.name);
            field.target = Target::of(&field.columns, columns);
            field.has_lenient_column |= field.columns.iter().any(|&column| columns[column].is_lenient);
            field.inner.build_index(columns);
            let is_read_within = field.inner.list.iter().any(|inner| inner.is_read);
            field.is_read = !field.columns.is_empty() || !field.array_columns.is_empty() || is_read_within;
        }
        let read = self.list.iter().filter(|field| field.is_read);
        self.read_name_bits = read.fold(0, |bits, field| bits | name_bit(&field.name));
    }

    /// As `find`, but `None` unless the field is read. It first tries the field at `expected`, since keys mostly come
    /// in the order of the columns.
    #[inline]
    pub(crate) fn find_read(&self, key: &str, expected: usize) -> Option<(usize, bool)> {
        let is_expected = self.list.get(expected).is_some_and(|field| field.name == key);
        let found = if is_expected { Some((expected, true)) } else { self.find(key) };
        found.filter(|(index, _)| self.list[*index].is_read)
    }

    /// The index of the field that `key` names, and whether the letter case matches too. An exact match wins.
    #[inline]
    pub(crate) fn find(&self, key: &str) -> Option<(usize, bool)> {
        if self.list.len() <= MAX_LINEAR_SEARCH_FIELDS
            && let Some(index) = self.list.iter().position(|field| field.name == key)
        {
            return Some((index, true));
        }
        self.find_by_hash(key)
    }

    fn find_by_hash(&self, key: &str) -> Option<(usize, bool)> {
        let mut candidates = self.by_name.get(&caseless_hash(key))?.iter().copied();
        match candidates.clone().find(|&index| self.list[index].name == key) {
            Some(index) => Some((index, true)),
            None => candidates.find(|&index| same_name(&self.list[index].name, key)).map(|index| (index, false)),
        }
    }

    fn insert(&mut self, path: &[Text], column: usize) {
        let Some((name, rest)) = path.split_first() else { return };
        // Paths through one object share its field, in whatever case each writes it.
        let shares = |field: &Field| !rest.is_empty() && !field.inner.list.is_empty() && same_name(&field.name, name);
        let index = self.list.iter().position(|field| field.name == name || shares(field)).unwrap_or_else(|| {
            self.list.push(Field { name: name.clone(), ..Field::default() });
            self.list.len() - 1
        });
        match rest {
            [] => self.list[index].columns.push(column),
            [step, item_path @ ..] if step == EVERY_ITEM => {
                self.list[index].array_columns.push((column, item_path.to_vec()))
            }
            _ => self.list[index].inner.insert(rest, column),
        }
    }
}

/// The index and type of a field's column, for the common cases that the fast readers convert themselves.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Target {
    Text(usize),
    Int(usize),
    Float(usize),
    /// A TIMESTAMP that is written as a count of this unit.
    Epoch(usize, Unit),
    /// A TIMESTAMP with no `FORMAT`.
    Time(usize),
    /// The field has no column, several columns, or a column of another type.
    #[default]
    Other,
}

impl Target {
    pub(crate) fn column(self) -> Option<usize> {
        match self {
            Self::Text(column)
            | Self::Int(column)
            | Self::Float(column)
            | Self::Epoch(column, _)
            | Self::Time(column) => Some(column),
            Self::Other => None,
        }
    }

    fn of(reading_columns: &[usize], columns: &[Column]) -> Self {
        let &[only] = reading_columns else { return Self::Other };
        match (columns[only].kind, &columns[only].time_format) {
            (Type::Text, _) => Self::Text(only),
            (Type::Int, _) => Self::Int(only),
            (Type::Float, _) => Self::Float(only),
            (Type::Timestamp, Some(TimeFormat::Count(unit))) => Self::Epoch(only, *unit),
            (Type::Timestamp, None) => Self::Time(only),
            _ => Self::Other,
        }
    }
}

/// Fixed text that a reader expects next in the input. Up to 16 bytes are compared in one SIMD operation.
#[derive(Debug, Default)]
pub(crate) struct Literal {
    bytes: Vec<u8>,
    /// The first 16 bytes, padded with zeros.
    head: u8x16,
    /// One bit for each byte of `head` that is not padding.
    head_mask: u32,
}

impl Literal {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let head = u8x16::from(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)));
        Self { bytes: bytes.to_vec(), head, head_mask: (1 << bytes.len().min(16)) - 1 }
    }

    fn of_key(name: &str) -> Self {
        let mut bytes = Vec::new();
        write_text(name, &mut bytes);
        bytes.push(b':');
        Self::of(&bytes)
    }

    /// The rest of `text` after this literal, or `None` if `text` does not start with it.
    #[inline(always)]
    pub(crate) fn strip_prefix_of<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        match text.first_chunk() {
            Some(head) if self.bytes.len() <= 16 => {
                let equal = u8x16::from(*head).simd_eq(self.head).to_bitmask();
                (equal & self.head_mask == self.head_mask).then(|| &text[self.bytes.len()..])
            }
            _ => text.strip_prefix(&self.bytes[..]),
        }
    }
}
