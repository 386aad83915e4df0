//! The names that a schema looks for in a JSON object.

use surmise_event::{Column, EVERY_ITEM, Schema, Spelling, Text, Type, Unit, fold_case, same_name};
use wide::u8x16;

use crate::write_text;

/// The fields that a schema reads at one level of nesting.
#[derive(Debug, Default)]
pub(crate) struct Fields {
    pub(crate) list: Vec<Field>,
    /// Each field's folded name and place, sorted.
    by_name: Vec<(Text, usize)>,
}

/// Up to this many fields, going through them is quicker than folding a key and searching.
const FEW_FIELDS: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Field {
    pub(crate) name: Text,
    pub(crate) columns: Vec<usize>,
    /// The columns that take something from every item of its array, with the way there from an item.
    pub(crate) gatherers: Vec<(usize, Vec<Text>)>,
    pub(crate) inner: Fields,
    /// The key as it is usually written, with its quotes and colon.
    pub(crate) opening: Literal,
    pub(crate) target: Target,
}

impl Fields {
    pub(crate) fn of(schema: &Schema) -> Self {
        Self::of_some(&schema.columns, schema.read_columns())
    }

    pub(crate) fn of_paths<'a>(columns: &[Column], paths: impl Iterator<Item = (usize, &'a [Text])>) -> Self {
        let mut fields = Self::default();
        paths.for_each(|(index, path)| fields.insert(path, index));
        fields.index(columns);
        fields
    }

    pub(crate) fn of_some(columns: &[Column], wanted: impl Iterator<Item = usize> + Clone) -> Self {
        // Flattened exports write `device.id` as one name.
        let nested = wanted.clone().filter(|&index| columns[index].path.len() > 1);
        let flat: Vec<(_, [Text; 1])> = nested.map(|index| (index, [columns[index].path.join(".").into()])).collect();
        let paths = wanted.map(|index| (index, columns[index].field_path()));
        Self::of_paths(columns, paths.chain(flat.iter().map(|(index, name)| (*index, &name[..]))))
    }

    fn index(&mut self, columns: &[Column]) {
        self.by_name = self.list.iter().map(|field| fold_case(&field.name)).zip(0..).collect();
        self.by_name.sort_unstable();
        for field in &mut self.list {
            (field.opening, field.target) = (Literal::of_key(&field.name), Target::of(&field.columns, columns));
            field.inner.index(columns);
        }
    }

    /// The field that a key names, and whether it is spelt exactly.
    #[inline]
    pub(crate) fn find(&self, key: &str) -> Option<(usize, bool)> {
        let exact = |index: &usize| self.list[*index].name == key;
        let found = if self.list.len() <= FEW_FIELDS {
            (0..self.list.len()).find(exact).or_else(|| self.list.iter().position(|field| same_name(&field.name, key)))
        } else {
            let key = fold_case(key);
            let from = &self.by_name[self.by_name.partition_point(|(name, _)| *name < key)..];
            let mut alike = from.iter().take_while(|(name, _)| *name == key).map(|(_, index)| *index);
            alike.clone().find(exact).or_else(|| alike.next())
        };
        found.map(|index| (index, exact(&index)))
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
            [step, way @ ..] if step == EVERY_ITEM => self.list[index].gatherers.push((column, way.to_vec())),
            _ => self.list[index].inner.insert(rest, column),
        }
    }
}

/// A field's only column, if that takes the field as it stands.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Target {
    Text(usize),
    Int(usize),
    Float(usize),
    Epoch(usize, Unit),
    #[default]
    Other,
}

impl Target {
    pub(crate) fn column(self) -> Option<usize> {
        match self {
            Self::Text(column) | Self::Int(column) | Self::Float(column) | Self::Epoch(column, _) => Some(column),
            Self::Other => None,
        }
    }

    fn of(readers: &[usize], columns: &[Column]) -> Self {
        let &[only] = readers else { return Self::Other };
        match (columns[only].kind, &columns[only].spelling) {
            (Type::Text, _) => Self::Text(only),
            (Type::Int, _) => Self::Int(only),
            (Type::Float, _) => Self::Float(only),
            (Type::Timestamp, Some(Spelling::Count(unit))) => Self::Epoch(only, *unit),
            _ => Self::Other,
        }
    }
}

/// Text that is expected at some place.
#[derive(Debug, Default)]
pub(crate) struct Literal {
    bytes: Vec<u8>,
    /// The first 16 bytes, and a bit for each of them that there is.
    head: u8x16,
    present: u32,
}

impl Literal {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let head = u8x16::from(std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0)));
        Self { bytes: bytes.to_vec(), head, present: (1 << bytes.len().min(16)) - 1 }
    }

    fn of_key(name: &str) -> Self {
        let mut bytes = Vec::new();
        write_text(name, &mut bytes);
        bytes.push(b':');
        Self::of(&bytes)
    }

    /// What follows it, if the text starts with it.
    #[inline(always)]
    pub(crate) fn strip_from<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        match text.first_chunk() {
            Some(head) if self.bytes.len() <= 16 => {
                let equal = u8x16::from(*head).simd_eq(self.head).to_bitmask();
                (equal & self.present == self.present).then(|| &text[self.bytes.len()..])
            }
            _ => text.strip_prefix(&self.bytes[..]),
        }
    }
}
